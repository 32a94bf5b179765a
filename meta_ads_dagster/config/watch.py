"""The settings of the alerts' rules, which are checked against the rules' own limits."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, WithJsonSchema

from meta_ads_dagster.config.errors import SettingsError, suggest
from meta_ads_dagster.config.sections import by_name, single, text_of
from meta_ads_dagster.marts.alerts.rules import RULES, Rule

_SWITCH = dict.fromkeys(("on", "true", "yes"), True) | dict.fromkeys(("off", "false", "no"), False)


def _number(text: str) -> float:
    # Three digits after a point or a comma may be thousands.
    if not re.fullmatch(r"[0-9]{1,15}(\.[0-9]{1,2})?|0?\.[0-9]+", text):
        raise SettingsError(f"{text!r} is not a plain number. Write it as in 20000 or 0.75.")
    return float(text)


def _rules(value: object) -> dict[str, Any]:
    named = by_name(value)
    for name in named.keys() - RULES.keys():
        raise SettingsError(f"there is no rule {name}. {suggest(name, RULES)}")
    return {name: _rule(RULES[name], own) for name, own in named.items() if own is not None}


def _rule(rule: Rule, value: object) -> bool | dict[str, float]:
    limits = f"Its thresholds are {', '.join(rule.limits)}." if rule.limits else "It has none."
    if not isinstance(value, Mapping):
        if (is_on := _SWITCH.get(text_of(value).lower())) is None:
            raise SettingsError(f"{rule.name} must be on, off, or lines of thresholds. {limits}")
        return is_on
    numbers = {}
    for name, text in by_name(value).items():
        if not (limit := rule.limits.get(name)):
            raise SettingsError(f"{rule.name} has no threshold {name}. {limits}")
        try:
            numbers[name] = _number(text_of(text))
        except SettingsError as error:
            raise SettingsError(f"{rule.name}.{name}: {error}") from None
        if not limit.above < numbers[name] < limit.below:
            below = f" and below {limit.below:g}" if limit.below < float("inf") else ""
            raise SettingsError(f"{rule.name}.{name} must be above {limit.above:g}{below}.")
    return numbers


def _object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _rule_schema(rule: Rule) -> dict[str, Any]:
    limits = {
        name: {"type": "number", "default": limit.default, "description": limit.meaning}
        for name, limit in rule.limits.items()
    }
    switch = {"enum": [True, False, *_SWITCH]}
    return {"description": rule.summary, "anyOf": [switch, _object_schema(limits)]}


Budget = Annotated[float, single(_number), Field(gt=0)]
RuleSettings = Annotated[
    dict[str, Any],
    BeforeValidator(_rules),
    WithJsonSchema(_object_schema({name: _rule_schema(rule) for name, rule in RULES.items()})),
]
