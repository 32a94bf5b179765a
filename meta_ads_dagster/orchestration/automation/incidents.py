"""The messages on incidents: an urgent one at once, and the notices each morning."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime
from itertools import groupby
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.tools.watch import Incident
from meta_ads_dagster.wording import count

_PER_MESSAGE = 40
"""Slack cuts a message at 40,000 characters."""


class Told(BaseModel):
    """What one channel has been sent."""

    keys: list[str] = []
    digest_on: date = date.min


def messages_due(
    settings: Settings, incidents: Sequence[Incident], told: Told, now: datetime
) -> Iterator[tuple[str, str]]:
    """Yields each title and text. A message counts as sent once the next one is asked for."""
    told.keys = sorted({each.key for each in incidents}.intersection(told.keys))
    known = set(told.keys)
    new = [each for each in incidents if each.key not in known]
    yield from _messages([each for each in new if each.is_urgent], "urgent incident", told)
    local = now.astimezone(ZoneInfo(settings.automation.timezone))
    if local.hour >= settings.alerts.digest_hour and local.date() != told.digest_on:
        notices = [each for each in new if not (each.is_urgent or each.closed_on)]
        yield from _messages(notices, "new notice", told)
        told.digest_on = local.date()


def _messages(incidents: Sequence[Incident], noun: str, told: Told) -> Iterator[tuple[str, str]]:
    by_client = sorted(incidents, key=lambda each: (each.client is None, each.client or ""))
    for start in range(0, len(by_client), _PER_MESSAGE):
        some = by_client[start : start + _PER_MESSAGE]
        lines = []
        for client, own in groupby(some, key=lambda each: each.client):
            if by_client[0].client:
                lines.append(f"\n{client or 'No client'}")
            lines += (f"- {each.heading}\n  {each.message}\n  {each.url}" for each in own)
        yield f"{count(len(some), noun)} in the ad accounts", "\n".join(lines).strip()
        told.keys += (each.key for each in some)
