"""The settings reference, docs/configuration.md, from the docstrings of the settings model."""

import inspect
import json

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from meta_ads_dagster.config import model, variables
from scripts.markdown import grid

_WITHOUT_A_KEY = {
    variables.ACCESS_TOKEN: "A token with `ads_read`. This and the app's two variables take a "
    "suffix `_<NAME>` for [further tokens](agencies.md#tokens)",
    variables.APP_SECRET: "The secret of your Meta app",
    variables.SMTP_PASSWORD: "The password at the mail server",
    variables.ALERT_WEBHOOK_URL: "An HTTPS webhook that takes alerts in Slack's format",
    variables.HEARTBEAT_URL: "An HTTPS address that is requested after each refresh that "
    "succeeds, for an [outside monitor](automation.md#heartbeat)",
    variables.MIRROR_URL: "A PostgreSQL database that gets a copy of the analyst tables",
    variables.SEND_REPORTS: "`1` lets Dagster [mail the clients' reports](reports.md#sending)",
    variables.CONFIG: "The settings file, or a [Lakeflow bundle](migrating.md#lakeflow-connect). "
    "Default: `./meta_ads.yaml` or `./meta_ads.yml`",
}

_PAGE = """\
# Settings

<!-- Generated from the settings model by `make docs`. -->

Start from [.env.example](../examples/.env.example) and [meta_ads.yaml](../examples/meta_ads.yaml).
Editors can check the file against [its schema](meta_ads.schema.json).

## Variables

{variables}

Any other `META_ADS_` name in `.env` is refused. An empty value counts as unset. `.env` may also
hold the lake's credentials. Commands export its other lines, such as `DAGSTER_HOME`; Python leaves
`os.environ` alone.

## Which value wins

1. Settings passed from Python or to the component.
2. The environment.
3. `./.env`. Under `dagster dev` and `dg dev` it wins over the environment, and a new token in it
   needs no restart. A bare `dagster-daemon` copies the file at its start, so restart that.
4. The settings file. A notice says when a variable overrides it.

Dagster keeps the lines that you delete from `.env` until it is restarted. So that a new secret
cannot reach an old address, set `META_ADS_API_URL` in the same place as the tokens, and
`META_ADS_SMTP_HOST` in the same place as its password. A secret that is apart from its address, or
newer than an address in the settings file, is not sent, and the error says why.

{sections}
"""

# Each section lists the keys of its model that the model beside it does not have.
_SECTIONS: dict[str, tuple[type[BaseModel], type[BaseModel] | None]] = {
    "meta_ads.yaml": (model.Config, None),
    "Table options": (model.TableOptions, model.ReportShape),
    "Custom reports": (model.ReportShape, None),
    "`clients`": (model.Client, None),
    "`agency`": (model.Agency, None),
    "`automation`": (model.Automation, None),
    "`naming`": (model.Naming, None),
    "`alerts`": (model.Alerts, None),
}


def settings_reference() -> str:
    """The reference, as Markdown."""
    rows = [
        (f"`{name}`", _WITHOUT_A_KEY.get(name) or f"Sets `{variables.FILE_KEYS[name]}`")
        for name in sorted(variables.VARIABLES)
    ]
    return _PAGE.format(
        variables=grid(("Variable", "Meaning"), rows),
        sections="\n\n".join(_section(title, *models) for title, models in _SECTIONS.items()),
    )


def _section(title: str, section: type[BaseModel], without: type[BaseModel] | None) -> str:
    rows = [
        (f"`{key}`", _meaning(field))
        for key, field in sorted(section.model_fields.items())
        if without is None or key not in without.model_fields
    ]
    return f"## {title}\n\n{inspect.getdoc(section)}\n\n{grid(('Key', 'Meaning'), rows)}"


def _meaning(field: FieldInfo) -> str:
    default = field.default
    if not isinstance(default, str | int | float):
        return field.description or ""
    shown = default if isinstance(default, str) else json.dumps(default)
    return f"{field.description} Default: `{shown}`."


if __name__ == "__main__":
    print(settings_reference(), end="")
