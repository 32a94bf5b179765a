"""A lead's answers, from Meta's JSON to the personal columns, whatever the form calls them."""

import json
import re
from collections.abc import Iterator
from typing import Any

from meta_ads_dagster.catalog.table import Personal
from meta_ads_dagster.graph.http.bodies import Row
from meta_ads_dagster.sync.contacts import has_phone_digits, is_address, phone_number, visible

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
_ASKS_FOR_PHONE = re.compile(
    r"\b(?:(?:cell|t[eé]l[eé])?phone|t[eé]l[eé]f|t[eé]l\b|mobil(?:e?\b|[nft])|m[oó]vil\b|cell?ular"
    r"|handy(?:\b|n)|whatsapp)|rufnummer"
)
_DATE_OR_TIME = re.compile(r"\d:\d\d|^(?:\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4})$")
_CHOICE = "choice"
_LOCALES_OF_NO_COUNTRY = ("ar_ar", "es_la")
"""Meta's names for Arabic and for Latin American Spanish."""
_TEST_ANSWER = "<test lead:"


def question_types(form: Row) -> dict[str, str]:
    """Meta's type of each of the form's questions, by its key and by its label."""
    return {
        _folded(question[name]): _CHOICE if question.get("options") else type_
        for question in _objects(form.get("questions"))
        if (type_ := _folded(question.get("type"))) in _KINDS or question.get("options")
        for name in ("label", "key")
        if question.get(name)
    }


def country_of(locale: Any) -> str | None:
    """The country of a form's locale, such as `DE` for `de_DE`."""
    name = _folded(locale)
    return None if name in _LOCALES_OF_NO_COUNTRY else name.partition("_")[2].upper() or None


def with_answers(lead: Row, types: dict[str, str]) -> Row:
    """The lead with its `FIELDS` turned into the values of the table's own columns."""
    answers: list[Row] = []
    by_type: dict[str, str] = {}
    for question, value in _pairs(lead.get("field_data")):
        type_ = types.get(key := _folded(question), key)
        kind, text = _KINDS.get(type_), (value or "").strip()
        if not kind and type_ != _CHOICE and (kind := _custom_kind(key, text)):
            type_ = f"custom {kind}"
        answers.append({"question": question, "kind": kind, "value": value})
        if text and _can_be(kind, text):
            by_type.setdefault(type_, text)
    if parts := [by_type[type_] for type_ in ("first_name", "last_name") if type_ in by_type]:
        by_type["first_name"] = " ".join(parts)
    columns = {
        kind.value: next((by_type[t] for t in (*order, f"custom {kind}") if t in by_type), None)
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
    if not any((each["value"] or "").strip() for each in answers):
        return lead | {"consents": consents or None}  # A later read may still bring the answers.
    return lead | columns | {"answers": answers, "consents": consents or None, "is_test": is_test}


def _can_be(kind: str | None, text: str) -> bool:
    """Many people answer "none" or 0. In a column, that would make them one person to `purge`."""
    if kind == Personal.EMAIL:
        return "@" in visible(text)
    return kind != Personal.PHONE or has_phone_digits(text)


def _custom_kind(question: str, text: str) -> str | None:
    """Whether the answer to a question of the advertiser's own is an address or a phone number."""
    if is_address(text):
        return Personal.EMAIL.value
    if not has_phone_digits(text) or _DATE_OR_TIME.search(text):
        return None
    # Digits alone may be a budget or a customer's number.
    is_number = re.fullmatch(r"\+[\d\W]+", visible(text)) and phone_number(text)
    is_phone = is_number or _ASKS_FOR_PHONE.search(question.replace("_", " "))
    return Personal.PHONE.value if is_phone else None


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
