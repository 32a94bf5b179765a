"""Translates Lakeflow Connect pipelines into the choices that `meta_ads.yaml` would make.

The models have Databricks' own keys.
"""

import re
from dataclasses import replace
from typing import Annotated, Any

from pydantic import ConfigDict, Field

from meta_ads_dagster.catalog.objects import OBJECTS
from meta_ads_dagster.config import values
from meta_ads_dagster.config.documents import Document, fold
from meta_ads_dagster.config.errors import Mistakes, Place, SettingsError, suggest
from meta_ads_dagster.config.lakeflow.bundle import Resources
from meta_ads_dagster.config.lakeflow.jobs import read_jobs
from meta_ads_dagster.config.model import Config, ReportShape, TableOptions
from meta_ads_dagster.config.sections import (
    Emails,
    Lookback,
    ScdType,
    Section,
    StartDate,
    Text,
    Word,
    Words,
    single,
)
from meta_ads_dagster.config.table_config import BUILT_IN
from meta_ads_dagster.config.tables import (
    CONFIGURABLE_REPORT,
    DEFAULT_TABLES,
    SHAPE_OPTIONS,
    Choice,
    build_table,
)

# Each option with the place where it was written.
_Options = dict[str, tuple[Any, Place]]

_CUSTOM_REPORT = "custom_report"
_COLUMN_LISTS = ("include_columns", "exclude_columns")
_DAYS_OPTIONS = ("start_date", "custom_insights_lookback_window")


def _resolved(text: str) -> str:
    if "${" in text:
        raise SettingsError(
            f"{text!r} has no value outside Databricks. Write the value in its place, "
            "or give the variable a default in databricks.yml or as BUNDLE_VAR_<name>."
        )
    return text


def _source_accounts(text: str) -> tuple[str, ...] | None:
    # Lakeflow lists ad_accounts under the schema `default`, which belongs to no one account.
    return None if text.lower() == "default" else values.parse_account_ids(_resolved(text))


def _folder(text: str) -> str:
    # Unity Catalog allows hyphens, which would need quoting in every query here.
    return values.parse_folder_name(_resolved(text).replace("-", "_"))


Folder = Annotated[str, single(_folder)]


class MetaAdsOptions(ReportShape):
    """`meta_ads_options`. The nested `custom_report_options` supersede the flat ones."""

    start_date: StartDate | None = None
    custom_insights_lookback_window: Lookback | None = None
    custom_report_options: ReportShape | None = None


class ConnectorOptions(Section):
    """`connector_options`."""

    meta_ads_options: MetaAdsOptions = Field(default_factory=MetaAdsOptions)


class TableConfiguration(Section):
    """`table_configuration`, of a pipeline, a schema or a table."""

    ignored = frozenset(
        {
            "auto_full_refresh_policy",
            "clustering_columns",
            "enable_auto_clustering",
            "primary_keys",
            "sequence_by",
            "table_properties",
        }
    )

    scd_type: ScdType | None = None
    include_columns: Words | None = None
    exclude_columns: Words | None = None
    row_filter: Text | None = None


class SchemaSpec(Section):
    """A `schema` object: every default table of an account."""

    ignored = frozenset({"source_catalog"})

    source_schema: Annotated[tuple[str, ...] | None, single(_source_accounts)]
    destination_catalog: Folder
    destination_schema: Folder
    table_configuration: TableConfiguration = Field(default_factory=TableConfiguration)
    connector_options: ConnectorOptions = Field(default_factory=ConnectorOptions)


class TableSpec(SchemaSpec):
    """A `table` object."""

    source_table: Word
    destination_table: Folder | None = None


class Notification(Section):
    """One entry of a pipeline's own `notifications`."""

    model_config = ConfigDict(extra="ignore")

    email_recipients: Emails = ()
    alerts: Words = ()


def translate(
    resources: Resources, place: Place, notices: list[str]
) -> tuple[Config, list[Choice]]:
    """Return the settings and the tables that the pipelines and their jobs ask for."""
    notices += resources.notices
    pipelines = _meta_ads_pipelines(resources, place, notices)
    mistakes = Mistakes()
    choices: list[Choice] = []
    recipients: list[str] = []
    for _, pipeline in pipelines:
        with mistakes.gather():
            choices += _pipeline_choices(pipeline, notices)
        with mistakes.gather():
            recipients += _failure_recipients(pipeline)
    with mistakes.gather():
        automation, of_jobs = read_jobs(resources.jobs, {key for key, _ in pipelines}, notices)
    mistakes.raise_any()
    data = {
        "accounts": [each for choice in choices for each in choice.options.accounts or ()] or None,
        "action_columns": "json",
        "automation": automation,
        "alerts": {"email_to": [*of_jobs, *recipients] or None},
    }
    return Config.read(Document(data, place)), choices


def _meta_ads_pipelines(
    resources: Resources, place: Place, notices: list[str]
) -> list[tuple[str, Document]]:
    """Leave out a bundle's pipelines for other sources. A lone one is read, to show its faults."""
    ours = []
    for key, pipeline in resources.pipelines:
        if len(resources.pipelines) == 1 or _reads_meta_ads(pipeline):
            ours.append((key, pipeline))
        else:
            notices.append(f"{pipeline.place}: skipped, as it does not seem to read Meta Ads.")
    if not ours:
        raise place.mistake(
            "holds no Meta Ads pipeline with an ingestion_definition. "
            "Name the pipeline's file, or the folder of its bundle."
        )
    return ours


def _reads_meta_ads(pipeline: Document) -> bool:
    """A file names only a connection, so the source has to be told from what is read."""
    definition = pipeline / "ingestion_definition"
    if source_type := (definition / "source_type").data:
        return fold(source_type).startswith("meta")
    specs = [spec for entry in (definition / "objects").items() for spec in entry.parts().values()]
    schemas = [fold((spec / "source_schema").data) for spec in specs]
    tables = {fold(name) for spec in specs if (name := (spec / "source_table").data)}
    connectors = {key for spec in specs for key in (spec / "connector_options").parts()}
    if connectors:
        return "meta_ads_options" in connectors
    # Other ad platforms have numbered accounts too, but no act_ before them.
    return any(schema.startswith("act_") for schema in schemas) or (
        any(re.fullmatch(r"\d+|default|\$\{.*", schema) for schema in schemas)
        and tables <= {*BUILT_IN, _CUSTOM_REPORT}
    )


def _failure_recipients(pipeline: Document) -> list[str]:
    notifications = map(Notification.read, (pipeline / "notifications").items())
    return [
        address
        for notification in notifications
        if any("failure" in alert for alert in notification.alerts)
        for address in notification.email_recipients
    ]


def _pipeline_choices(pipeline: Document, notices: list[str]) -> list[Choice]:
    definition = pipeline / "ingestion_definition"
    objects = definition / "objects"
    if not objects.items():
        raise objects.place.mistake("expected a list of `- table:` or `- schema:` entries.")
    shared = definition / "table_configuration"
    for_all = _configuration(TableConfiguration.read(shared), shared.place, notices)
    destination = {
        "destination_catalog": (pipeline / "catalog").data,
        "destination_schema": (pipeline / "schema").data or (pipeline / "target").data,
    }

    mistakes = Mistakes()
    choices: list[Choice] = []
    for entry in objects.items():
        with mistakes.gather():
            match list(entry.parts().items()):
                case [("table", spec)]:
                    table = TableSpec.read(spec.with_defaults(destination))
                    choices.append(_table_choice(table, spec.place, notices))
                case [("schema", spec)]:
                    schema = SchemaSpec.read(spec.with_defaults(destination))
                    choices += _schema_choices(schema, spec.place, notices)
                case _:
                    raise entry.place.mistake(
                        "expected `table:` or `schema:` alone. Indent the rest."
                    )
    mistakes.raise_any()
    return _inherit(choices, for_all)


def _table_choice(spec: TableSpec, place: Place, notices: list[str]) -> Choice:
    name = spec.source_table
    if name not in (sources := [*BUILT_IN, _CUSTOM_REPORT]):
        hint = suggest(name, sources, otherwise="See docs/tables.md.")
        raise (place / "source_table").mistake(f"{name!r} is not a table. {hint}")
    folder = spec.destination_table or name
    if name == _CUSTOM_REPORT and folder not in BUILT_IN:
        name = folder
    options = _connector_options(spec, place)
    if _is_snapshot(name):
        # Lakeflow accepts these on an object, where they do nothing.
        options = _without(options, _DAYS_OPTIONS)
    options |= _configuration(spec.table_configuration, place / "table_configuration", notices)
    return _choice(name, folder, spec, place, options)


def _schema_choices(spec: SchemaSpec, place: Place, notices: list[str]) -> list[Choice]:
    own = _configuration(spec.table_configuration, place / "table_configuration", notices)
    options = _connector_options(spec, place)
    choices = []
    for name in DEFAULT_TABLES:
        fitting = options if name == CONFIGURABLE_REPORT else _without(options, SHAPE_OPTIONS)
        choices.append(_choice(name, name, spec, place, {} if name in OBJECTS else fitting))
    return _inherit(choices, own)


def _choice(name: str, folder: str, spec: SchemaSpec, place: Place, options: _Options) -> Choice:
    stated: dict[str, Any] = {
        "accounts": spec.source_schema,
        "destination": f"{spec.destination_catalog}/{spec.destination_schema}/{folder}",
    }
    if name == CONFIGURABLE_REPORT or name not in BUILT_IN:
        stated["time_increment"] = "all_days"
    return _with(Choice(name, TableOptions.model_construct(**stated), place), options)


def _inherit(choices: list[Choice], shared: _Options) -> list[Choice]:
    """Give each table as much of a configuration for many as fits it and is not its own."""
    for option, (value, place) in shared.items():
        if option in _COLUMN_LISTS:
            choices = _inherit_columns(choices, option, value, place)
        else:
            choices = [
                _with(choice, {option: (value, place)})
                if _is_snapshot(choice.name) and not choice.options.scd_type
                else choice
                for choice in choices
            ]
    return choices


def _inherit_columns(
    choices: list[Choice], option: str, names: tuple[str, ...], place: Place
) -> list[Choice]:
    known: set[str] = set()
    inheriting = []
    for choice in choices:
        bare = replace(
            choice, options=choice.options.model_copy(update=dict.fromkeys(_COLUMN_LISTS))
        )
        columns = set(map(fold, build_table(bare, Config()).schema))
        known |= columns
        if choice.options.stated().keys().isdisjoint(_COLUMN_LISTS):
            choice = _with(choice, {option: (tuple(n for n in names if n in columns), place)})
        inheriting.append(choice)
    for name in names:
        if name not in known:
            hint = suggest(name, sorted(known), otherwise="See docs/tables.md.")
            raise place.mistake(f"{name!r} is not a column of any of these tables. {hint}")
    return inheriting


def _is_snapshot(name: str) -> bool:
    """Whether a table holds objects as they are now, and not days or events."""
    return name in OBJECTS and OBJECTS[name].can_keep_history


def _with(choice: Choice, options: _Options) -> Choice:
    values = {option: value for option, (value, _) in options.items()}
    places = {option: place for option, (_, place) in options.items()}
    return replace(
        choice,
        options=choice.options.model_copy(update=values),
        option_places={**choice.option_places, **places},
    )


def _connector_options(spec: SchemaSpec, place: Place) -> _Options:
    flat = spec.connector_options.meta_ads_options
    place = place / "connector_options" / "meta_ads_options"
    options = _without(_stated(flat, place), ("custom_report_options",))
    if flat.custom_report_options:
        options |= _stated(flat.custom_report_options, place / "custom_report_options")
    return options


def _configuration(section: TableConfiguration, place: Place, notices: list[str]) -> _Options:
    if section.row_filter:
        notices.append(f"{place / 'row_filter'}: not applied. Every row is loaded.")
    if section.include_columns and section.exclude_columns:
        raise place.mistake("give include_columns or exclude_columns, not both.")
    return _without(_stated(section, place), ("row_filter",))


def _stated(section: Section, place: Place) -> _Options:
    # Databricks' API writes an option that is unset as an empty list.
    return {key: (value, place / key) for key, value in section.stated().items() if value != ()}


def _without(options: _Options, names: tuple[str, ...]) -> _Options:
    return {name: value for name, value in options.items() if name not in names}
