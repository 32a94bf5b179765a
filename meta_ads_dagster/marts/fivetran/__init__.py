"""The source tables of Fivetran's dbt package, under its names and with its types."""

from meta_ads_dagster.marts.fivetran.history import HISTORY_TABLES
from meta_ads_dagster.marts.fivetran.reports import REPORT_TABLES

FIVETRAN_FOLDER = "fivetran"
FIVETRAN_TABLES = (*HISTORY_TABLES, *REPORT_TABLES)
