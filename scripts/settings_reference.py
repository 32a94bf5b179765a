"""The settings reference, docs/configuration.md, from the docstrings of the settings model."""

import inspect
import json

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from meta_ads_dagster.config import lakeflow, model, variables
from meta_ads_dagster.marts.alerts.rules import RULES, Rule
from scripts.markdown import grid

_WITHOUT_A_KEY = {
    variables.ACCESS_TOKEN: "A token with `ads_read`. This and the app's two variables take a "
    "suffix `_<NAME>` for [further tokens](agencies.md#tokens)",
    variables.APP_SECRET: "The secret of your Meta app",
    variables.SMTP_PASSWORD: "The password at the mail server",
    variables.ALERT_WEBHOOK_URL: "An HTTPS webhook that takes alerts in Slack's format",
    variables.HEARTBEAT_URL: "An HTTPS address that is requested after each refresh that "
    "succeeds, for an [outside monitor](running.md#alerts)",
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

## `watch`

The rules that [open an incident](watching.md). Each is `on`, `off`, or a mapping of its thresholds.

{rules}

"Usual" is what the four same weekdays before had. For spend they are scaled to the last week's
level, and an idle account is compared with its last days of spend. Delivery has also stopped if new
ads have replaced the old and none delivers. A campaign's ads that are rejected for one reason on
one day are one incident.

The `min_` counts of conversions, clicks and results weigh the evidence: with `min_conversions: 20`,
0 of 20 expected opens an incident, and so does 4 of 42. `min_together` applies to purchases, leads
and installs taken together, and to all events taken together.

An open incident gives way to a new one only if it gets much worse: the cap is reached, the
account's status changes, a spike grows by `factor` again, or a further kind of conversion stops
days later.

## Lakeflow bundles

{lakeflow}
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
        rules=grid(("Rule", "Severity", "Opens when", "Thresholds"), map(_rule, RULES.values())),
        lakeflow=inspect.getdoc(lakeflow),
    )


def _rule(rule: Rule) -> tuple[str, ...]:
    limits = (f"`{name}: {each.default:g}` {each.meaning}" for name, each in rule.limits.items())
    return f"`{rule.name}`", rule.severity, rule.summary, "<br>".join(limits)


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
