"""Reads single values as people type them. Each parser raises `SettingsError` with a hint."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from email.errors import HeaderParseError
from email.headerregistry import Address
from pathlib import Path
from urllib.parse import urlsplit
from zoneinfo import available_timezones

from cronsim import CronSim, CronSimError
from dateutil import parser as date_parser

from meta_ads_dagster.catalog.sent_reports import SENT_REPORTS
from meta_ads_dagster.config.errors import SettingsError, suggest
from meta_ads_dagster.config.table_config import WITHOUT_OPTIONS

ZONE_EXTREMES = (timedelta(hours=-12), timedelta(hours=14))
"""The offsets from UTC of the last and the first place to begin a day."""

_LAKE_SCHEMES = ("s3", "abfss", "gs")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T ].+)?|(\d{4})(\d\d)(\d\d)")
_CRON_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}


def split_list(text: str) -> list[str]:
    """Split on commas, semicolons and spaces, dropping the brackets and quotes of a pasted list."""
    words = (word.strip("'") for word in re.split(r"""[,;\s\[\]"]""", text))
    return list(filter(None, words))


def parse_account_ids(text: str) -> tuple[str, ...]:
    """Return the distinct ad account ids in `text`, without `act_`."""
    return tuple(dict.fromkeys(map(_account_id, split_list(text))))


def _account_id(word: str) -> str:
    if found := re.fullmatch(r"(?:act_)?([0-9]{1,20})", word, re.IGNORECASE):
        return found[1]
    if word.lower() == "all":
        raise SettingsError("'all' cannot be used here, or beside ids. List the account ids.")
    raise SettingsError(
        f"{word!r} is not an ad account id. "
        "Copy all its digits from Ads Manager, as in 1234567890 or act_1234567890."
    )


def parse_day(text: str) -> date:
    """Return the day that `text` names, refusing one that could be read in two ways."""
    text = text.strip()
    try:
        readings = _readings(text)
    except (ValueError, OverflowError):
        readings = set()
    if len(readings) == 1:
        return readings.pop()
    problem = "could mean more than one day" if readings else "is not a date"
    raise SettingsError(f"{text!r} {problem}. Write it as YYYY-MM-DD, as in 2025-01-31.")


def _readings(text: str) -> set[date]:
    if found := _YEAR_FIRST.fullmatch(text):
        return {date(*(int(part) for part in found.groups() if part))}
    if len(text) > 40 or not re.search(r"\b\d{4}\b", text):
        return set()
    # An ambiguous or incomplete date parses differently under another order and default.
    return {
        date_parser.parse(text, dayfirst=day_first, default=default, ignoretz=True).date()
        for day_first, default in [(False, datetime(2000, 1, 1)), (True, datetime(2004, 3, 3))]  # noqa: DTZ001
    }


def parse_start_date(text: str) -> date:
    """Return a first day to load, which must have begun somewhere on Earth."""
    day = parse_day(text)
    if day > (datetime.now(UTC) + ZONE_EXTREMES[1]).date():
        raise SettingsError(f"{day} is in the future. Give the first day to load.")
    return day


def parse_name(text: str) -> str:
    """Return a name that is safe as a folder, a column, an asset key part and in SQL."""
    name = text.strip().lower()
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,127}", name):
        raise SettingsError(
            f"{text!r} cannot be a name. "
            "Use up to 128 letters, digits and underscores, starting with a letter."
        )
    return name


def parse_folder_name(text: str) -> str:
    """Return a name for one folder of a table's path."""
    name = parse_name(text)
    if name in (*WITHOUT_OPTIONS, SENT_REPORTS.name):
        raise SettingsError(f"{name} is the name of a built-in table. Choose another.")
    return name


def parse_destination(text: str) -> str:
    """Return a table's folder in the lake, from `shop/campaigns` or `main.shop.campaigns`."""
    parts = re.split(r"[/\\.]", text.strip().rstrip("/\\"))
    if not all(parts):
        raise SettingsError(f"{text!r} is not inside the lake. Write it as in shop_a/campaigns.")
    return "/".join(map(parse_folder_name, parts))


def parse_lake(text: str, folder: Path) -> str:
    """Return a storage URI, or an absolute folder: a relative one starts from `folder`."""
    if re.search(r"[\x01-\x1f]", text):
        raise SettingsError(
            f"{text!r} holds a control character. Inside double quotes a backslash begins an "
            "escape, so write the path with single quotes or forward slashes."
        )
    # A scheme has two letters or more, which leaves C:\lake a folder.
    found = re.fullmatch(r"([A-Za-z][A-Za-z0-9+.-]+):(.*)", text, re.DOTALL)
    if not found:
        try:
            return str((folder / Path(text).expanduser()).resolve())
        except (RuntimeError, ValueError):
            raise SettingsError(f"{text!r} is not a folder. Write its full path.") from None
    scheme, rest = found[1].lower(), found[2].rstrip("/")
    if scheme not in _LAKE_SCHEMES or not re.match(r"//[^/]", rest):
        raise SettingsError(
            "not a folder or a supported URI. "
            "Write s3://bucket/path, gs://bucket/path or abfss://container@host/path."
        )
    if holds_credentials(text):
        raise SettingsError("the URI holds credentials. Set them in the store's usual variables.")
    return f"{scheme}:{rest}"


def holds_credentials(text: str) -> bool:
    """Whether `text` is a URL with a password, or with a query such as a signature."""
    return bool(re.search(r"://([^/@]*:.*@|.*\?)", text))


def parse_web_address(text: str) -> str:
    """Return an HTTP or HTTPS address that holds no secret."""
    if "@" in text or holds_credentials(text):
        raise SettingsError("the address holds credentials or a query. Give the host alone.")
    try:
        url = urlsplit(text)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise SettingsError(f"{text!r} is not an address such as https://graph.facebook.com.")
    return url.geturl().rstrip("/")


def parse_api_url(text: str) -> str:
    """Return the Graph API's address, without a version."""
    url = parse_web_address(text)
    if re.search(r"/v\d+\.\d+$", url):
        raise SettingsError("the address ends in a version. Move that to META_ADS_API_VERSION.")
    return url


def parse_api_version(text: str) -> str:
    """Return a Graph API version as Meta spells it."""
    if found := re.fullmatch(r"[vV]?([0-9]{1,3})(\.[0-9]{1,2})?", text):
        return f"v{found[1]}{found[2] or '.0'}"
    raise SettingsError(f"{text!r} is not a Graph API version. Write it as in v27.0.")


def parse_app_id(text: str) -> str:
    """Return a Meta app's id."""
    if not re.fullmatch(r"[0-9]{1,20}", text):
        raise SettingsError("not an app id. Copy the App ID, all digits, from the app's dashboard.")
    return text


def parse_currency(text: str) -> str:
    """Return a currency's code."""
    if not re.fullmatch(r"[A-Za-z]{3}", text):
        raise SettingsError(f"{text!r} is not a currency. Write its code, such as EUR.")
    return text.upper()


def parse_client_name(text: str) -> str:
    """Return a client's name without stray spaces."""
    name = " ".join(text.split())
    if not (0 < len(name) <= 128 and name.isprintable()):
        raise SettingsError(f"{text!r} cannot be a client's name. Use up to 128 plain characters.")
    return name


def parse_email(text: str) -> str:
    """Return a bare e-mail address that a message's header carries unchanged."""
    plain = re.sub(r"\w", "x", text)  # The parser refuses letters such as ö, which SMTP can carry.
    with suppress(ValueError, IndexError, AttributeError, HeaderParseError):
        if text.isprintable() and Address(addr_spec=plain).addr_spec == plain:
            return text
    raise SettingsError(f"{text!r} is not an e-mail address. Write it as in ops@example.com.")


def parse_cron(text: str) -> str:
    """Return a five-field cron expression that Dagster can schedule."""
    fields = _CRON_ALIASES.get(text.lower(), text).upper().split()
    # cronsim also knows a field for seconds and more uses of L, W and #, which Dagster does not.
    if len(fields) != 5 or re.search(r"W|L/", fields[2]) or re.search(r"L|#.*,|,.*#", fields[4]):
        problem = "Give minute, hour, day, month and weekday"
    else:
        try:
            CronSim(" ".join(fields), datetime.now(UTC))
        except CronSimError as error:
            problem = f"{error}. Write it"
        else:
            return " ".join(fields)
    raise SettingsError(f"{text!r} is not a cron schedule. {problem} as in '0 */6 * * *'.")


def parse_timezone(text: str) -> str:
    """Return the IANA name of a time zone."""
    zones = {zone.lower(): zone for zone in sorted(available_timezones())}
    if zone := zones.get(text.lower().replace(" ", "_")):
        return zone
    hint = suggest(text, zones.values(), otherwise="Use a name such as Europe/Berlin.")
    raise SettingsError(f"{text!r} is not a time zone. {hint}")
