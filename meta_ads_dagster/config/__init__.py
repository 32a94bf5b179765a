"""Variables, `.env`, `meta_ads.yaml` and Lakeflow pipeline files, as one validated model."""

from meta_ads_dagster.config.accounts import Names, client_named, select_accounts
from meta_ads_dagster.config.credentials import (
    has_token,
    load_connection,
    load_lake,
    named_tokens,
    token_names,
    with_storage_credentials,
)
from meta_ads_dagster.config.derived import INPUT_TABLES, tables_of_client
from meta_ads_dagster.config.errors import SettingsError, suggest
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.config.model import Alerts, Automation
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import (
    ANALYST_TABLES,
    TOTALS_TABLE,
    TableConfig,
    is_config_of,
)
from meta_ads_dagster.config.values import ZONE_EXTREMES, parse_account_ids, parse_day, parse_lake
from meta_ads_dagster.config.variables import (
    ACCESS_TOKEN,
    ALERT_WEBHOOK_URL,
    API_URL,
    APP_ID,
    APP_SECRET,
    CONFIG,
    ENV_FILE,
    LAKE,
    NAMED_VARIABLE,
    SMTP_HOST,
    SMTP_PASSWORD,
    VARIABLES,
    address_conflict,
    export_env_file,
    note_address,
    read_env_file,
    read_variable,
    read_variables,
    variable_source,
    variables_from_file,
)

__all__ = [
    "ACCESS_TOKEN",
    "ALERT_WEBHOOK_URL",
    "ANALYST_TABLES",
    "API_URL",
    "APP_ID",
    "APP_SECRET",
    "CONFIG",
    "ENV_FILE",
    "INPUT_TABLES",
    "LAKE",
    "NAMED_VARIABLE",
    "SMTP_HOST",
    "SMTP_PASSWORD",
    "TOTALS_TABLE",
    "VARIABLES",
    "ZONE_EXTREMES",
    "Alerts",
    "Automation",
    "Names",
    "Settings",
    "SettingsError",
    "TableConfig",
    "address_conflict",
    "client_named",
    "export_env_file",
    "has_token",
    "is_config_of",
    "load_connection",
    "load_lake",
    "load_settings",
    "named_tokens",
    "note_address",
    "parse_account_ids",
    "parse_day",
    "parse_lake",
    "read_env_file",
    "read_variable",
    "read_variables",
    "select_accounts",
    "suggest",
    "tables_of_client",
    "token_names",
    "variable_source",
    "variables_from_file",
    "with_storage_credentials",
]
