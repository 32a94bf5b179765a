"""The shape of `meta_ads.yaml`. Its docstrings are what editors show, through the JSON Schema."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.config import values
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.sections import (
    ID_SCHEMA,
    AccountIds,
    AccountsOrAll,
    ActionColumns,
    Conversions,
    Cron,
    Emails,
    Lookback,
    Minutes,
    Patterns,
    ScdType,
    Section,
    StartDate,
    StorageOptions,
    Text,
    TimeZone,
    Word,
    Words,
    by_name,
    items_of,
    one_of,
    single,
    unique_keys,
)
from meta_ads_dagster.config.table_config import BUILT_IN, WITHOUT_OPTIONS
from meta_ads_dagster.config.watch import Budget, RuleSettings
from meta_ads_dagster.graph.http.connection import Connection
from meta_ads_dagster.marts.naming import NAME_COLUMNS, Convention, Pattern

ANALYSTS_SOURCE = "basic_ad_report"
"""The one prebuilt report that takes further attribution windows."""
ECB_URL = "https://www.ecb.europa.eu/stats/eurofxref/eurofxref-hist.zip"


class _FileSection(Section):
    @classmethod
    def where_it_belongs(cls, key: str) -> str | None:
        return misplaced_key_hint(key)


class ReportShape(_FileSection):
    """What decides the rows of `ad_insights` and of each entry of `custom_reports`.

    A near miss of a known field or breakdown is a mistake. Any other name is sent as written, with
    a notice, and stored as text. A combination that Meta refuses fails only that table.
    """

    level: Word | None = None
    """What a row is about: account, campaign, adset or ad. Default: ad."""
    breakdowns: Words | None = None
    """Meta's breakdowns, such as `age` and `gender`. Default: none.

    `placement` stands for `publisher_platform` and `platform_position`, and `dma` for
    `comscore_market`. `impression_device` alone gains `publisher_platform`, as Meta requires.
    """
    action_breakdowns: Words | None = None
    """How action lists are split. Default: `action_type`, and `[]` under `media_type`."""
    time_increment: Annotated[Word, WithJsonSchema(ID_SCHEMA)] | None = None
    """Days per row, from 1 to 90, or `monthly`, or `all_days`. Default: 1.

    Buckets lie on a fixed grid, on which 7 days run from Monday to Sunday. `all_days` runs from
    `start_date`, or 37 months ago, to today. A day that is due makes its whole bucket due.
    """
    action_report_time: Word | None = None
    """`impression`, `conversion`, `mixed` or `lifetime`. It is sent, but Meta ignores it."""
    action_attribution_windows: Words | None = None
    """Windows to report beside the value that Ads Manager shows, such as `7d_click`.

    `basic_ad_report` takes further ones too. Meta has retired `7d_view` and `28d_view`. If a
    lookback is set, the default is `1d_view` and the longest of the 1, 7 and 28-day click windows
    that fits in it; `[]` turns that off.
    """


class ReportOptions(ReportShape):
    """The options of a report."""

    fields: Words | None = None
    """Meta's fields: added to a built-in table, or the metrics of a configurable report.

    A table cannot have both `results` and `objective_results`, which Meta returns under one key.
    """
    include_columns: Words | None = None
    """The only columns to keep, besides the keys. Other fields are not requested."""
    exclude_columns: Words | None = None
    """Columns to leave out. Give this or `include_columns`."""
    action_columns: ActionColumns | None = None
    """For reports: how action lists are stored, in place of the top-level setting."""
    accounts: AccountIds | None = None
    """This table's accounts, in place of the top-level ones."""
    start_date: StartDate | None = None
    """For reports and `ad_activities`: the first day, in place of the top-level one."""
    custom_insights_lookback_window: Lookback | None = None
    """For reports: the lookback, in place of the top-level one."""
    destination: Annotated[str, single(values.parse_destination)] | None = None
    """The table's folder in the lake, as `shop_a/ads` or `main.shop_a.ads`. Default: its name.

    Each part, like a custom report's name, starts with a letter and has up to 128 letters, digits
    and underscores. A table cannot lie inside another. Analyst tables are built beside each
    `basic_ad_report` and `ads`, from the inputs in that folder.
    """


class TableOptions(ReportOptions):
    """The options of a table under `tables`, `extra_tables` or `custom_reports`."""

    scd_type: ScdType | None = None
    """For objects: `SCD_TYPE_2` keeps a row per version. Default: `SCD_TYPE_1`.

    A version opens when a sync finds other content. Expiring links and running counters open none.
    """
    hash: Words | None = None
    """For `leads`: which of `email`, `phone` and `name` to store only as SHA-256.

    It also reaches the stored rows, for good. Inside other answers it hashes any address, the
    lead's own number, any number that begins with `+` or is valid in that one's country, and the
    lead's own name if it has 6 letters or more.
    """
    keep_days: Annotated[int, single(str), Field(ge=1, le=36_500)] | None = None
    """For `leads`: the days after which a lead's answers, consents and contact columns go.

    The next UTC day's first sync removes them for good, even if Meta does not answer.
    """


class Automation(_FileSection):
    """When Dagster syncs by itself.

    A schedule has five cron fields, or is `@hourly`, `@daily`, `@weekly` or `@monthly`.
    Put it in quotes, as in `"*/10 * * * *"`, since YAML takes no other text that starts with `@`
    or `*`.

    After a failure, the repair sensor waits 10 minutes, and twice as long after each further one,
    up to 21 hours. Each tick says what it is waiting for. An asset's freshness policy follows
    `refresh_cron`: by default it warns after 8 hours, and fails after 14.
    """

    enabled: bool = True
    """Whether the schedules and sensors start out running, and assets have a freshness policy."""
    refresh_cron: Cron = "0 */6 * * *"
    """When to load what is due."""
    today_cron: Cron | None = None
    """When to read just today's totals and `basic_ad_report` again. Default: never."""
    leads_cron: Cron | None = None
    """When `meta_ads_leads` reads just the new leads, without waiting for other runs. It may be
    every few minutes. Default: never."""
    audit_cron: Cron = "0 3 * * 0"
    """When to reconcile all of history with Meta's totals."""
    maintenance_cron: Cron = "0 3 * * 6"
    """When to compact and vacuum the tables."""
    timezone: TimeZone = "UTC"
    """The time zone of the schedules, such as Europe/Berlin."""
    accounts_per_run: Annotated[int, single(str), Field(ge=1)] = 25
    """More accounts than this are spread over several runs."""


class Alerts(_FileSection):
    """Who gets alerts by e-mail.

    On any channel, each cause gives one alert, and at most one more a day if it spreads. A problem
    that a command meets is alerted within 30 minutes. A channel that fails is tried again every
    minute.
    """

    email_to: Emails = ()
    """The recipients."""
    email_from: Annotated[str, single(values.parse_email)] | None = None
    """The sender. Default: the first recipient."""
    smtp_host: Text | None = None
    """The mail server. Its password goes in META_ADS_SMTP_PASSWORD."""
    smtp_port: Annotated[int, single(str), Field(ge=1, le=65535)] = 587
    """The mail server's port. 465 uses TLS, and any other STARTTLS."""
    smtp_user: Text | None = None
    """The user name at the mail server."""
    digest_hour: Annotated[int, single(str), Field(ge=0, le=23)] = 8
    """When the day's new notices go to the alert channels, in `automation.timezone`."""


class Naming(_FileSection):
    """Patterns that turn names into columns of `ad_performance_daily` and `ad_directory`.

    Put each pattern in quotes. The first that fits a name counts, and a name that fits none gives
    nulls. If two levels give one column, the ad's value counts before the ad set's and the
    campaign's. See [names as columns](agencies.md#names-as-columns).

    The last placeholder takes the rest of the name, and `{_}` skips a part. Patterns and aliases
    match in any letter case, repeated spaces count as one, and spaces beside a pipe or bracket are
    optional. A value keeps its letter case, unless an alias such as `us: US` gives it one. A
    pattern with named groups is a regular expression in Polars' syntax, which has no look-around,
    and may match anywhere in the name.

    Examples:

    - Names with two or three parts: `["{market}_{product}_{theme}", "{market}_{product}"]`
    - `[BR][COLD] Kettle`: `"[{market}][{audience}] {_}"`
    - `DE_Kettle - Copy 2`: `["{market}_{product} - Copy{_}", "{market}_{product}"]`
    - `fmt-video_hook-price`, in any order:
      `'(?:(?:fmt-(?P<format>[^_]*)|hook-(?P<hook>[^_]*))_?)+'`
    - A keyword anywhere, or else a default: `['(?i)(?P<funnel>cold|warm)', '(?P<funnel>)']`, with
      the alias `funnel: {"": other}`
    """

    campaign: Patterns = ()
    """Patterns for campaigns' names, such as `"{funnel}_{market}"`, or regular expressions."""
    ad_set: Patterns = ()
    """Patterns for ad sets' names."""
    ad: Patterns = ()
    """Patterns for ads' names."""
    aliases: Annotated[
        dict[str, Annotated[dict[str, Text], BeforeValidator(by_name)]], BeforeValidator(by_name)
    ] = Field(default_factory=dict)
    """By column, what to store for a value in any letter case, as in `market: {GER: DE}`."""

    def before(self, common: "Naming") -> Convention:
        """The convention that tries these patterns and aliases first, and then the common ones."""
        texts = {level: (*getattr(self, level), *getattr(common, level)) for level in NAME_COLUMNS}
        return Convention(
            {level: list(map(Pattern.parse, own)) for level, own in texts.items() if own},
            {
                column: common.aliases.get(column, {}) | self.aliases.get(column, {})
                for column in common.aliases | self.aliases
            },
        )


class Agency(_FileSection):
    """Who the clients' reports are from."""

    name: Annotated[str, single(lambda text: " ".join(text.split()))] | None = None
    """The agency's name, in each report and as the sender's name."""
    logo: Text | None = None
    """A PNG, JPEG, GIF, WebP or SVG file of up to 2 MB, relative to this file."""
    email: Annotated[str, single(values.parse_email)] | None = None
    """The address that reports are sent from. Default: the alerts' sender."""


class Client(_FileSection):
    """One client of an agency. A plain list of accounts will do too."""

    accounts: AccountIds = ()
    """The client's ad accounts."""
    conversions: Conversions = Field(default_factory=dict)
    """Conversion columns on top of the top-level ones. They are null for other clients."""
    monthly_budget: Budget | None = None
    """A month's budget, in the accounts' currency, or in `reporting_currency` if they differ."""
    watch: RuleSettings = Field(default_factory=dict)
    """The client's own thresholds and switches, on top of the top-level `watch`."""
    naming: Naming = Field(default_factory=Naming)
    """Patterns that are tried before the top-level ones."""
    report_to: Emails = ()
    """The addresses that [its report is mailed](reports.md#sending) to."""
    report_every: Annotated[Literal["week", "month"], one_of("week", "month")] = "week"
    """What its report covers: a `week` from Monday to Sunday, or a calendar `month`."""
    report_format: (
        Annotated[Literal["pdf", "html", "xlsx"], one_of("pdf", "html", "xlsx")] | None
    ) = None
    """The mail's attachment. Default: `pdf` if that extra is installed, or else `html`."""
    report_by: Word | None = None
    """A column from the naming patterns, by which its report also sums."""
    currency: Annotated[str, single(values.parse_currency)] | None = None
    """The currency of its report's totals. Default: its accounts', or `reporting_currency`."""
    logo: Text | None = None
    """Its logo for the report, as for the agency's."""


def _clients_by_name(value: object) -> dict[str, Any]:
    """A client's name keeps its letter case, since people read it in reports."""
    by_name(value)
    assert isinstance(value, Mapping)
    return {
        values.parse_client_name(str(name)): (
            client if isinstance(client, Mapping) else {"accounts": client}
        )
        for name, client in value.items()
    }


def _one_client_each(clients: dict[str, Client]) -> dict[str, Client]:
    owners: dict[str, str] = {}
    for name, client in clients.items():
        if not client.accounts:
            raise SettingsError(f"{name} has no account. List its accounts, or remove it.")
        for account in client.accounts:
            if owners.setdefault(account, name) != name:
                raise SettingsError(
                    f"Account {account} is under both {owners[account]} and {name}. Keep one."
                )
    return clients


def _tables_by_name(value: object) -> dict[str, Any]:
    pairs: list[tuple[Any, Any]] = []
    for entry in value if isinstance(value, list | tuple) else [value]:
        if isinstance(entry, Mapping):
            pairs += entry.items()
        else:
            pairs += [(name, None) for name in items_of(entry)]
    # A misindented key is reported once, by its name, whatever its value.
    return {
        name: options
        if name in (*BUILT_IN, *WITHOUT_OPTIONS) or not misplaced_key_hint(name)
        else None
        for name, options in unique_keys(pairs).items()
    }


Tables = Annotated[dict[str, TableOptions], BeforeValidator(_tables_by_name)]


class Options(_FileSection):
    """The keys that `Settings` has just as the file or the variables give them."""

    storage_options: StorageOptions = Field(default_factory=dict)
    """Options for the object store, such as AWS_REGION. Credentials go in its usual variables."""
    start_date: StartDate | None = None
    """The first day to load. Default: 36 months before the first sync.

    A day past Meta's 37 months moves up to the oldest that Meta has.
    """
    conversions: Conversions = Field(default_factory=dict)
    """Conversion columns of `ad_performance_daily`, with action types in order of fallback."""
    clients: Annotated[
        dict[str, Client], BeforeValidator(_clients_by_name), AfterValidator(_one_client_each)
    ] = Field(default_factory=dict)
    """Each client's ad accounts, by the client's name. Analyst tables get a client column."""
    naming: Naming = Field(default_factory=Naming)
    """Patterns that turn names into columns."""
    agency: Agency = Field(default_factory=Agency)
    """Who the clients' reports are from."""
    thumbnails: bool = False
    """Whether to store each creative's picture, in the table `creative_thumbnails`.

    Meta's own links expire within days. A sync fetches up to 500 pictures an account, of about 600
    pixels and at most 5 MB. Downloads carry no token, and go only to Meta's hosts or to `api_url`.
    """
    reporting_currency: Annotated[str, single(values.parse_currency)] | None = None
    """A currency such as EUR. Analyst tables get a `_reporting` twin of each amount."""
    exchange_rates: Text | None = None
    """A CSV file of date, currency and rate, relative to this file. Default: the ECB's rates.

    It may have 32 MiB, semicolons or tabs, decimal commas, local dates, a title and further
    columns. A file whose dates or numbers are ambiguous is refused.

    A corrected rate rebuilds its days. If the source cannot be read, the stored rates stay. The
    assistant and file exports name the days that have no rate.
    """
    ecb_url: Annotated[str, single(values.parse_web_address)] = ECB_URL
    """The address of the ECB's history of rates, or of a mirror of it."""
    fivetran_schema: bool = False
    """Whether to keep the source tables of Fivetran's dbt package, in the folder fivetran."""
    mirror_schema: Annotated[str, single(values.parse_name), Field(max_length=63)] = "meta_ads"
    """The schema that holds the mirror, in the database of META_ADS_MIRROR_URL."""
    mirror_tables: Words = ()
    """Tables to mirror besides the analyst tables. Personal data goes only while it is named.

    With any, a sync or purge that lacks META_ADS_MIRROR_URL exits with 1.
    """
    automation: Automation = Field(default_factory=Automation)
    """When Dagster syncs by itself."""
    alerts: Alerts = Field(default_factory=Alerts)
    """Who gets alerts by e-mail."""
    watch: RuleSettings = Field(default_factory=dict)
    """For each rule of `ad_alerts`: `off`, or thresholds, as in `spend_spike: {factor: 4}`."""
    account_minutes: Minutes = 30
    """How long one account may take in one run. What is left stays due."""
    max_wait_minutes: Annotated[float, single(str), Field(ge=0, le=7 * 24 * 60)] = 20
    """The longest wait for Meta's quota. Past it, the account stays due for the next sync."""
    api_url: Annotated[str, single(values.parse_api_url)] = Connection.api_url
    """The Graph API's address. It must be HTTPS, unless it is this machine."""
    api_version: Annotated[str, single(values.parse_api_version)] = Connection.api_version
    """The Graph API's version."""
    app_id: Annotated[str, single(values.parse_app_id), WithJsonSchema(ID_SCHEMA)] | None = None
    """The id of your Meta app. Its secret goes in META_ADS_APP_SECRET."""

    def naming_of(self, client: str | None) -> Convention:
        """How names are read in this client's accounts, or in those without a client."""
        return (self.clients[client].naming if client else Naming()).before(self.naming)


class Config(Options):
    """The settings of meta-ads-dagster. They hold no secret, and the variables override them.

    Every key is optional, and may be in any letter case. A list may be text with commas, semicolons
    or spaces. An unknown or repeated key, or an ambiguous date such as 01/02/2026, is reported with
    its line before any call to Meta. A file may have 1 MiB, and about 100,000 values once its
    aliases are expanded.
    """

    ignored = frozenset({"$schema"})

    accounts: AccountsOrAll = ()
    """Ad account ids, with or without `act_`, or `all` for every account that a token can read.

    Dagster then looks for new ones hourly.
    """
    exclude_accounts: AccountIds = ()
    """Accounts that are never loaded, even if a table names them."""
    lake: Text | None = None
    """A folder, relative to this file, or an s3://, abfss:// or gs:// URI. Default: `./lake`."""
    custom_insights_lookback_window: Lookback | None = None
    """How many days before the last one synced each sync reads again. Default: 7."""
    action_columns: ActionColumns = "struct"
    """How action lists are stored: `struct`, `json` (arrays of JSON text) or `map`."""
    tables: Tables | None = None
    """The only built-in tables to load, as names or names with options. Default: the usual ones.

    Name the analyst tables and their inputs too, if you want them. `account_totals` is always on.
    """
    extra_tables: Tables = Field(default_factory=dict)
    """Tables to load on top of the others, or options for one of those. Written as `tables` is."""
    exclude_tables: Words = ()
    """Tables to turn off, with the analyst tables that take their rows. Stored rows stay."""
    custom_reports: Annotated[
        dict[Annotated[str, single(values.parse_folder_name)], ReportOptions],
        BeforeValidator(by_name),
    ] = Field(default_factory=dict)
    """Reports of your own, by table name."""

    @property
    def named_tables(self) -> set[str]:
        """The names under `tables` and `extra_tables` that are not excluded."""
        return {*(self.tables or ()), *self.extra_tables}.difference(self.exclude_tables)

    def enables(self, table: Table) -> bool:
        """Whether this built-in table is to be kept."""
        by_default = table.default and self.tables is None and table.name not in self.exclude_tables
        return by_default or table.name in self.named_tables


def misplaced_key_hint(key: str) -> str | None:
    """Return where a key of `meta_ads.yaml` belongs. One in the wrong place is misindented."""
    homes = {
        "at the top level": Config.model_fields,
        "under a table's name": TableOptions.model_fields,
        "under automation": Automation.model_fields,
        "under a client's name": Client.model_fields,
        "under naming": Naming.model_fields,
        "under agency": Agency.model_fields,
        "under alerts": Alerts.model_fields,
        "directly under tables": (*BUILT_IN, *WITHOUT_OPTIONS),
    }
    found = " or ".join(home for home, keys in homes.items() if key in keys)
    return f"It belongs {found}. Check this line's indentation." if found else None
