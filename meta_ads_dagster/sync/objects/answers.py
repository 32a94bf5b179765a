"""A lead's answers, from Meta's JSON to the personal columns, whatever the form calls them."""

import json
import re
from collections.abc import Iterator
from typing import Any

from meta_ads_dagster.catalog.table import Personal
from meta_ads_dagster.graph.http.bodies import Row
from meta_ads_dagster.sync.personal import PATTERNS

FIELDS = ("field_data", "custom_disclaimer_responses")

# By kind, Meta's types of question and their usual keys, with the best for the column first.
_TYPES = {
    Personal.EMAIL: ("email", "e-mail", "work_email"),
    Personal.PHONE: (
        *("phone", "phone_number", "user_provided_phone_number", "phone_otp"),
        *("whatsapp_number", "work_phone_number"),
    ),
    Personal.NAME: ("full_name", "name", "first_name", "last_name"),
}
_KINDS = {name: kind.value for kind, names in _TYPES.items() for name in names}
_ASKS_FOR_PHONE = re.compile(r"phone|t[eé]l[eé]f|\btel\b|mobil|m[oó]vil|celular|handy|whatsapp")
_TEST_ANSWER = "<test lead:"


def question_types(form: Row) -> dict[str, str]:
    """Meta's type of each of the form's contact questions, by its key and by its label."""
    return {
        _folded(question[name]): type_
        for question in _objects(form.get("questions"))
        if (type_ := _folded(question.get("type"))) in _KINDS
        for name in ("label", "key")
        if question.get(name)
    }


def with_answers(lead: Row, types: dict[str, str]) -> Row:
    """The lead with its `FIELDS` turned into the values of the table's own columns."""
    answers: list[Row] = []
    by_type: dict[str, str] = {}
    for question, value in _pairs(lead.get("field_data")):
        type_ = types.get(key := _folded(question), key)
        answers.append({"question": question, "kind": _KINDS.get(type_), "value": value})
        if value and value.strip():
            by_type.setdefault(type_, value.strip())
    if parts := [by_type[type_] for type_ in ("first_name", "last_name") if type_ in by_type]:
        by_type["first_name"] = " ".join(parts)
    columns = {
        kind.value: next((by_type[t] for t in order if t in by_type), None) or _guess(kind, answers)
        for kind, order in _TYPES.items()
    }
    consents = [
        {
            "checkbox_key": _text(box.get("checkbox_key")),
            "is_checked": str(box.get("is_checked")).lower() in ("1", "true"),
        }
        for box in _objects(lead.get("custom_disclaimer_responses"))
    ]
    is_test = any((each["value"] or "").startswith(_TEST_ANSWER) for each in answers)
    # Null keeps what is stored, should Meta give a lead again without its answers.
    lists = {"answers": answers or None, "consents": consents or None}
    return lead | columns | lists | {"is_test": is_test if answers else None}


def _guess(kind: Personal, answers: list[Row]) -> str | None:
    """The first answer to a custom question that is such a value, which gets this kind."""
    for each in answers if kind in PATTERNS else ():
        value: str = (each["value"] or "").strip()
        if not each["kind"] and PATTERNS[kind].fullmatch(value):
            # Digits alone may be a budget or a customer's number.
            is_asked_for = _ASKS_FOR_PHONE.search(_folded(each["question"]).replace("_", " "))
            if kind is Personal.EMAIL or value.startswith("+") or is_asked_for:
                each["kind"] = kind.value
                return value
    return None


def _pairs(field_data: Any) -> Iterator[tuple[str | None, str | None]]:
    """Each question with each of its values. What has another shape is kept, as JSON."""
    for field in _listed(field_data):
        name, values = (
            (field.get("name"), field.get("values")) if isinstance(field, dict) else (None, field)
        )
        for value in _listed(values) or [None]:
            yield _text(name), _text(value)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _objects(value: Any) -> list[Row]:
    return [each for each in _listed(value) if isinstance(each, dict)]


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _folded(name: Any) -> str:
    return str(name).strip().casefold().replace(" ", "_")
