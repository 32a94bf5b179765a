"""The messages on incidents: an urgent one at once, and the notices each morning."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta
from itertools import groupby
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.orchestration.automation.channels import Send
from meta_ads_dagster.planning.request import known_accounts
from meta_ads_dagster.tools.watch import Incident, OpenIncidents, notes, recent_incidents
from meta_ads_dagster.wording import count, short_digest

_PER_MESSAGE = 40
"""Slack cuts a message at 40,000 characters."""
_LONGEST_OUTAGE = timedelta(days=7)
"""An urgent incident that is over is still sent for this long, as after an outage of the daemon."""


class Told(BaseModel):
    """What one channel has been sent. Dagster stores it with every tick, so it holds no text."""

    since: date
    """A new channel does not get the incidents that were over before this day."""
    digests: set[str] = set()
    digest_on: date = date.min


def read_incidents(settings: Settings, lake: Lake, ledger: Ledger, now: datetime) -> OpenIncidents:
    """What may be news. Yesterday is often unjudged until the morning's refresh, which is none."""
    incidents = recent_incidents(settings, lake, ledger, (now - _LONGEST_OUTAGE).date())
    known = known_accounts(settings, ledger)
    accounts = [each for each in known if ledger.history(settings.totals.path, each).reads]
    return OpenIncidents(incidents, list(notes(settings, ledger, accounts, now, days=2)))


def tell(send: Send, settings: Settings, found: OpenIncidents, told: Told, now: datetime) -> None:
    """Sends what is due, and records each message that has gone. Raises `NotDelivered`."""
    incidents = {short_digest(each.key): each for each in found.incidents}
    doubts = {short_digest(note): note for note in found.notes}
    told.digests &= {*incidents, *doubts}
    new = [each for digest, each in incidents.items() if digest not in told.digests]
    urgent = [i for i in new if i.is_urgent and (i.closed_on or date.max) >= told.since]
    _send(send, urgent, "urgent incident", told)
    local = now.astimezone(ZoneInfo(settings.automation.timezone))
    if local.hour >= settings.alerts.digest_hour and local.date() != told.digest_on:
        _send(send, [i for i in new if not (i.is_urgent or i.closed_on)], "new notice", told)
        if doubts.keys() - told.digests:
            send("Some alerts cannot be judged", "\n".join(found.notes))
            told.digests |= set(doubts)
        told.digest_on = local.date()


def _send(send: Send, incidents: Sequence[Incident], noun: str, told: Told) -> None:
    by_client = sorted(incidents, key=lambda each: (each.client is None, each.client or ""))
    for start in range(0, len(by_client), _PER_MESSAGE):
        some = by_client[start : start + _PER_MESSAGE]
        lines = []
        for client, own in groupby(some, key=lambda each: each.client):
            if by_client[0].client:
                lines.append(f"\n{client or 'No client'}")
            lines += (f"- {each.heading}\n  {each.message}\n  {each.url}" for each in own)
        send(f"{count(len(some), noun)} in the ad accounts", "\n".join(lines).strip())
        told.digests |= {short_digest(each.key) for each in some}
