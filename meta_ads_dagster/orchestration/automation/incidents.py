"""The alerts on incidents in the ad accounts: urgent ones at once, and notices each morning."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta
from itertools import groupby
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.orchestration.automation.delivery import Channel
from meta_ads_dagster.planning.request import known_accounts
from meta_ads_dagster.tools.watch import Incident, OpenIncidents, recent_incidents, unjudged_notes
from meta_ads_dagster.wording import count, short_digest

INCIDENTS = "incidents"
"""The topic of these alerts. Its subjects are hashes, since Dagster stores every tick's cursor."""
_PER_MESSAGE = 40
"""Slack cuts a message at 40,000 characters."""
_LONGEST_OUTAGE = timedelta(days=7)
"""An urgent incident that is over is still sent for this long, as after an outage of the daemon."""


class Subscription(BaseModel):
    """Since when a channel gets incidents, and the day of its last morning digest."""

    since: date
    """A new channel does not get the incidents that were over before this day."""
    digest_on: date = date.min


def read_incidents(settings: Settings, lake: Lake, ledger: Ledger, now: datetime) -> OpenIncidents:
    """The open and recent incidents, with notes on what the rules could not judge."""
    incidents = recent_incidents(settings, lake, ledger, (now - _LONGEST_OUTAGE).date())
    known = known_accounts(settings, ledger)
    accounts = [each for each in known if ledger.history(settings.totals.path, each).reads]
    # Yesterday is unjudged every day until the morning's refresh, so one day is worth no note.
    return OpenIncidents(incidents, list(unjudged_notes(settings, ledger, accounts, now, days=2)))


def send_incidents(
    channel: Channel,
    subscription: Subscription,
    settings: Settings,
    found: OpenIncidents,
    now: datetime,
) -> None:
    """Sends the new urgent incidents, and the morning's digest if that is due."""
    incidents = {short_digest(each.key): each for each in found.incidents}
    notes = set(map(short_digest, found.notes))
    unsent = channel.unsent(INCIDENTS, {*incidents, *notes})
    new = [each for subject, each in incidents.items() if subject in unsent]
    urgent = [i for i in new if i.is_urgent and (i.closed_on or date.max) >= subscription.since]
    _send(channel, urgent, "urgent incident")
    local = now.astimezone(ZoneInfo(settings.automation.timezone))
    if local.hour >= settings.alerts.digest_hour and local.date() != subscription.digest_on:
        _send(channel, [i for i in new if not (i.is_urgent or i.closed_on)], "new notice")
        if notes & unsent:
            channel.send(INCIDENTS, notes, "Some alerts cannot be judged", "\n".join(found.notes))
        subscription.digest_on = local.date()


def _send(channel: Channel, incidents: Sequence[Incident], noun: str) -> None:
    by_client = sorted(incidents, key=lambda each: (each.client is None, each.client or ""))
    for start in range(0, len(by_client), _PER_MESSAGE):
        some = by_client[start : start + _PER_MESSAGE]
        lines = []
        for client, own in groupby(some, key=lambda each: each.client):
            if by_client[0].client:
                lines.append(f"\n{client or 'No client'}")
            lines += (f"- {each.heading}\n  {each.message}\n  {each.url}" for each in own)
        title, text = f"{count(len(some), noun)} in the ad accounts", "\n".join(lines).strip()
        channel.send(INCIDENTS, (short_digest(each.key) for each in some), title, text)
