"""Recognizing, normalizing and hashing e-mail addresses, phone numbers and names.

`phonenumbers` is slow to import and few commands need it, so each function imports it itself.
"""

import hashlib
import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from meta_ads_dagster.catalog.table import Personal

if TYPE_CHECKING:
    from phonenumbers import PhoneNumber

_DOMAIN = r"@[\w-]+(?:\.[\w-]+)+"
_ADDRESS = re.compile(rf"[^\s@/:;,<>]+{_DOMAIN}\.?")
_ADDRESS_IN_TEXT = re.compile(rf"(?<!\w)\w[\w.%+'&=!#*~$-]{{0,99}}{_DOMAIN}")
_AROUND_ADDRESS = re.compile(r"^[^<>@]*<|mailto:|\s(?=@)|(?<=@)\s")
_SHA_256 = re.compile("[0-9a-f]{64}")
_SHORTEST = 6
"""A shorter name or number could stand in another answer by chance."""


def visible(text: str) -> str:
    """The text as it looks. Pasting brings invisible marks, and some keyboards wide characters."""
    if not text.isascii():
        characters = unicodedata.normalize("NFKC", text)
        text = "".join(each for each in characters if unicodedata.category(each) != "Cf")
    return text.strip()


def is_address(text: str) -> bool:
    """Whether the whole text is an e-mail address."""
    return bool(_ADDRESS.fullmatch(visible(text)))


def bare_address(text: str) -> str:
    """The address in lower case, without a name, quotes or punctuation around it."""
    return _AROUND_ADDRESS.sub("", visible(text).lower()).strip(" \"'()>.,;")


def has_phone_digits(text: str) -> bool:
    return sum(map(str.isdecimal, text)) >= _SHORTEST


@lru_cache(maxsize=1 << 15)
def phone_number(text: str, country: str | None = None) -> "PhoneNumber | None":
    """The number that the text is, if it has a country code or is a valid one of `country`."""
    import phonenumbers

    text = re.sub("^00", "+", visible(text))
    fits = phonenumbers.is_possible_number if "+" in text else phonenumbers.is_valid_number
    # 491701234567 is valid in Germany as it stands, but most likely it has lost its plus.
    code = phonenumbers.country_code_for_region(country or "")
    for candidate in (f"+{text}", text) if code and text.startswith(str(code)) else (text,):
        with suppress(phonenumbers.NumberParseException):
            if fits(number := phonenumbers.parse(candidate, country)):
                return number
    return None


def _e164(number: "PhoneNumber") -> str:
    import phonenumbers

    return phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)


def _with_country_code(text: str, country: str | None) -> str:
    return _e164(number) if (number := phone_number(text, country)) else text


def hashed(kind: str, value: str, country: str | None = None) -> str:
    """The SHA-256 of the normalized value. One that is a hash already stays as it is."""
    if _SHA_256.fullmatch(value):
        return value
    if kind == Personal.EMAIL:
        value = bare_address(value)
    elif kind == Personal.PHONE:
        value = re.sub(r"\D", "", _with_country_code(value, country)).lstrip("0") or value
    elif kind == Personal.NAME:
        value = " ".join(value.lower().split())
    return hashlib.sha256(value.encode()).hexdigest()


def hashed_answers(
    kinds: Collection[str], answers: list[dict[str, Any]], country: str | None = None
) -> list[dict[str, Any]]:
    """The answers with these kinds of values hashed, also where they stand in another answer."""
    own = [(e["kind"], e["value"].strip()) for e in answers if e["kind"] in kinds and e["value"]]
    own = [(k, _with_country_code(v, country) if k == Personal.PHONE else v) for k, v in own]
    for each in answers:
        kind, value = each["kind"], each["value"]
        if value and kind in kinds:
            each["value"] = hashed(kind, value, country)
        elif value:
            each["value"] = hashed_in(kinds, value, own)
    return answers


def hashed_in(kinds: Collection[str], text: str, own: Collection[tuple[str, str]] = ()) -> str:
    """The text with such values hashed. `own` has the kind and value of the lead's own ones."""
    if Personal.EMAIL in kinds and "@" in text:
        text = _ADDRESS_IN_TEXT.sub(lambda found: hashed(Personal.EMAIL, found[0]), text)
    if Personal.PHONE in kinds and has_phone_digits(text):
        text = _with_hashed_numbers(text, [value for kind, value in own if kind == Personal.PHONE])
    for kind, value in own:
        if len(value) >= _SHORTEST and value.lower() in text.lower():
            text = re.sub(f"(?i){re.escape(value)}", hashed(kind, value), text)
    return text


def _with_hashed_numbers(text: str, own: Collection[str]) -> str:
    """Hashes international numbers, those of the lead's own country, and the lead's own.

    Digits alone may be a budget or a date, and a hash cannot be undone.
    """
    import phonenumbers

    numbers = filter(None, map(phone_number, own))
    regions = {phonenumbers.region_code_for_country_code(n.country_code or 0) for n in numbers}
    for region in (None, *sorted(regions)):
        leniency = phonenumbers.Leniency.VALID if region else phonenumbers.Leniency.POSSIBLE
        for found in reversed(list(phonenumbers.PhoneNumberMatcher(text, region, leniency))):
            # Where numbers have no trunk prefix, as in India, 75000-90000 is a valid one.
            if not re.fullmatch(r"[1-9].*000", found.raw_string):
                digest = hashed(Personal.PHONE, _e164(found.number))
                text = text[: found.start] + digest + text[found.end :]
    for value in own:
        number = phone_number(value)
        digits = str(number.national_number) if number else re.sub(r"\D", "", value).lstrip("0")
        if len(digits) >= _SHORTEST:
            pattern = r"(?<!\w)\(?0?" + r"\W{0,3}".join(digits) + r"(?!\w)"
            text = re.sub(pattern, hashed(Personal.PHONE, value), text)
    return text
