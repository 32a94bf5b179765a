"""The examples, the JSON Schema and the reference say what the code does."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.config.variables import VARIABLES
from scripts.settings_schema import json_schema

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "docs/meta_ads.schema.json").read_text())
EXAMPLE = (ROOT / "examples/meta_ads.yaml").read_text()
REFERENCE = (ROOT / "docs/configuration.md").read_text()
SETTINGS_PAGES = [ROOT / f"docs/{name}.md" for name in ("getting-started", "migrating", "agencies")]
SNIPPETS = re.findall(
    r"```yaml\n(.*?)```",
    "".join(page.read_text(encoding="utf-8") for page in SETTINGS_PAGES),
    re.DOTALL,
)


def schema_errors(text):
    # Editors read dates as text.
    data = json.loads(json.dumps(yaml.safe_load(text), default=str))
    return list(jsonschema.Draft202012Validator(SCHEMA).iter_errors(data))


def test_the_schema_is_current():
    assert json_schema() == SCHEMA, "Run: make docs"


@pytest.mark.parametrize(
    "text",
    [EXAMPLE, re.sub(r"(?m)^# (\s*\w+:(?: \S+$| [\[{].*|$))", r"\1", EXAMPLE), *SNIPPETS],
    ids=lambda text: text[:20],
)
def test_examples_load_and_fit_the_schema(load, text):
    assert load(text).reports
    assert schema_errors(text) == []


@pytest.mark.parametrize(
    "text",
    ["acounts: 1", "tables: {ads: {colour: red}}", "custom_reports: {a: {level: ads}}"],
)
def test_the_schema_shows_mistakes(text):
    assert schema_errors(text)


def test_the_env_example_has_every_variable_and_sets_none(write):
    defaults = load_settings()
    text = (ROOT / "examples/.env.example").read_text()
    write(text, ".env")

    assert sorted(re.findall(r"(?m)^(\w+)=", text)) == sorted(VARIABLES)
    assert load_settings() == defaults


def test_the_reference_has_every_variable_and_key():
    models = [SCHEMA, *(each for each in SCHEMA["$defs"].values() if "title" in each)]
    names = {*VARIABLES, *(key for model in models for key in model["properties"])}
    assert [name for name in sorted(names) if f"`{name}`" not in REFERENCE] == []
