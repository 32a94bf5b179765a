"""The building blocks of the config models: sections, and the types of their values.

They accept any letter case and list style.
"""

import re
from collections.abc import Callable, Mapping
from datetime import date
from os import PathLike
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import ErrorDetails

from meta_ads_dagster.config import values
from meta_ads_dagster.config.documents import Document, fold
from meta_ads_dagster.config.errors import Mistakes, Place, SettingsError, suggest
from meta_ads_dagster.marts.naming import Pattern

_SECRET_KEY = re.compile(r"secret|password|token|webhook")
_NOT_A_MAPPING = "expected lines of `key: value` here. Check the colons and the indentation."

_SECRET_OPTION = re.compile(r"secret|password|token|credential|connection_string|sas|key$|key_id$")
_NAMES_A_LOCATION = re.compile(r"(_file|_path|_endpoint|application_credentials|kms_key_id)$")
_MOST_PATTERNS = 50
ID_SCHEMA = {"type": ["integer", "string"]}


class Section(BaseModel):
    """A mapping whose keys may be in any letter case, and where an empty value means unset."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True
    )

    ignored: ClassVar[frozenset[str]] = frozenset()
    """Keys that are allowed and mean nothing here."""

    @classmethod
    def read(cls, document: Document) -> Self:
        """Validate a document, raising one line for each mistake in it."""
        mistakes = Mistakes()
        try:
            section = cls.model_validate(document.data)
        except ValidationError as invalid:
            for error in invalid.errors():
                mistakes.add(_explain(error, document.place))
        mistakes.raise_any()
        return section

    @classmethod
    def where_it_belongs(cls, key: str) -> str | None:
        """Return a hint for an unknown key, if another section has it."""
        return None

    def stated(self) -> dict[str, Any]:
        """Return the values that were written, leaving out the defaults."""
        return {key: value for key, value in self if key in self.model_fields_set}

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, data: object) -> dict[str, Any]:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        return {
            # Pydantic hands an unknown key's value back in its error, so that carries the hint.
            key: value if key in known else cls.where_it_belongs(key) or _hint_for(key, known)
            for key, value in by_name(data).items()
            if key not in cls.ignored and not (key in known and value in (None, ""))
        }


def by_name(data: object) -> dict[str, Any]:
    """Return a mapping with its keys folded, refusing two that differ only in form."""
    if data is not None and not isinstance(data, Mapping):
        raise SettingsError(_NOT_A_MAPPING)
    return unique_keys(list((data or {}).items()))


def unique_keys(pairs: list[tuple[Any, Any]]) -> dict[str, Any]:
    """Return the pairs as a mapping with folded keys, refusing a repeated one."""
    named: dict[str, Any] = {}
    for key, value in pairs:
        if fold(key) in named:
            raise SettingsError(f"{fold(key)} is repeated. Keep one.")
        named[fold(key)] = value
    return named


def _hint_for(key: str, known: list[str]) -> str:
    if _SECRET_KEY.search(key):
        return "Secrets do not belong in this file. Set their META_ADS_ variables, or use .env."
    return suggest(key, known)


def _explain(error: ErrorDetails, place: Place) -> SettingsError:
    for key in error["loc"]:
        if key != "[key]":
            place /= key
    match error["type"]:
        case "value_error":
            return place.mistake(str(error["ctx"]["error"]))
        case "extra_forbidden":
            return place.mistake(f"unknown key. {error['input']}")
        case "missing":
            return place.mistake("is missing. Add it.")
        case "dict_type":
            return place.mistake(_NOT_A_MAPPING)
        case "tuple_type":
            return place.mistake("expected a list.")
        case "bool_parsing" | "bool_type":
            return place.mistake("must be true or false.")
        case "int_parsing" | "int_type" | "int_from_float":
            return place.mistake("must be a whole number, in digits alone.")
        case _:
            return place.mistake(error["msg"].replace("Input should", "must") + ".")


def text_of(value: object) -> str:
    """Return a single value as trimmed text. A mapping from Python may hold other types."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int | float | date | PathLike):
        return str(value).strip()
    raise SettingsError("expected a single value here. Check the colons and the indentation.")


def items_of(value: object, split: Callable[[str], list[str]] = values.split_list) -> list[str]:
    """Return the items of a list, or of text with separators."""
    parts = value if isinstance(value, list | tuple) else [value]
    return [item for part in parts if part is not None for item in split(text_of(part))]


def single(parse: Callable[[str], Any]) -> BeforeValidator:
    """Mark a field as one value, read by `parse`."""
    return BeforeValidator(lambda value: parse(text_of(value)))


def _several(parse: Callable[[str], Any]) -> BeforeValidator:
    """Mark a field as a list without repeats, each item read by `parse`."""
    return BeforeValidator(lambda value: tuple(dict.fromkeys(map(parse, items_of(value)))))


def one_of(*choices: str) -> BeforeValidator:
    """Mark a field as one of `choices`, in any letter case."""

    def choose(text: str) -> str:
        for choice in choices:
            if choice.lower() == text.lower():
                return choice
        raise SettingsError(f"{text!r} is not valid. {suggest(text, choices)}")

    return single(choose)


def _list_schema(item: dict[str, Any]) -> WithJsonSchema:
    """Tell editors that a field takes a list of `item`, or a single one, or text."""
    return WithJsonSchema({"anyOf": [{"type": "array", "items": item}, item, {"type": "string"}]})


Text = Annotated[str, single(str)]
Word = Annotated[str, single(str.lower)]
Words = Annotated[tuple[str, ...], _several(str.lower), _list_schema({"type": "string"})]
Emails = Annotated[tuple[str, ...], _several(values.parse_email), _list_schema({"type": "string"})]


def _account_ids(value: object) -> tuple[str, ...]:
    return values.parse_account_ids(" ".join(items_of(value)))


def _accounts_or_all(value: object) -> tuple[str, ...] | str:
    return "all" if [item.lower() for item in items_of(value)] == ["all"] else _account_ids(value)


def _action_types(value: object) -> list[str]:
    # Custom events keep their letter case, and may have spaces in their names.
    items = items_of(value, lambda text: re.split(r"[,;]", text))
    if types := [item.strip() for item in items if item.strip()]:
        return list(dict.fromkeys(types))
    raise SettingsError("needs at least one action type, as in [omni_purchase, purchase].")


def _patterns(value: object) -> tuple[str, ...]:
    parts = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(part, Mapping) for part in parts):
        raise SettingsError('a pattern needs quotes, as in "{funnel}_{market}".')
    if len(patterns := items_of(parts, lambda text: [text])) > _MOST_PATTERNS:
        raise SettingsError(f"has over {_MOST_PATTERNS} patterns. Give clients their own.")
    for pattern in patterns:
        for column in Pattern.parse(pattern).groups:
            values.parse_name(column)
    return tuple(patterns)


def _storage_key(key: str) -> str:
    if _SECRET_OPTION.search(key.lower()) and not _NAMES_A_LOCATION.search(key.lower()):
        raise SettingsError(
            "looks like a secret, which does not belong in this file. Set the store's usual "
            "variables, such as AWS_SECRET_ACCESS_KEY, AZURE_STORAGE_ACCOUNT_KEY or "
            "GOOGLE_APPLICATION_CREDENTIALS."
        )
    return key


def _storage_value(value: object) -> str:
    if values.holds_credentials(text := text_of(value)):
        raise SettingsError("the address holds credentials. Set the store's usual variables.")
    return text


AccountIds = Annotated[tuple[str, ...], BeforeValidator(_account_ids), _list_schema(ID_SCHEMA)]
ActionColumns = Annotated[Literal["struct", "json", "map"], one_of("struct", "json", "map")]
Conversions = Annotated[
    dict[
        Annotated[str, single(values.parse_name)],
        Annotated[
            tuple[str, ...], BeforeValidator(_action_types), _list_schema({"type": "string"})
        ],
    ],
    BeforeValidator(by_name),
]
Cron = Annotated[str, single(values.parse_cron)]
Lookback = Annotated[int, single(str), Field(ge=0, le=1200)]
Minutes = Annotated[float, single(str), Field(gt=0, le=7 * 24 * 60)]
Patterns = Annotated[tuple[str, ...], BeforeValidator(_patterns), _list_schema({"type": "string"})]
ScdType = Annotated[Literal["SCD_TYPE_1", "SCD_TYPE_2"], one_of("SCD_TYPE_1", "SCD_TYPE_2")]
StartDate = Annotated[date, single(values.parse_start_date)]
TimeZone = Annotated[str, single(values.parse_timezone)]


AccountsOrAll = Annotated[
    tuple[str, ...] | Literal["all"], BeforeValidator(_accounts_or_all), _list_schema(ID_SCHEMA)
]
StorageOptions = dict[
    Annotated[str, single(_storage_key)], Annotated[str, BeforeValidator(_storage_value)]
]
