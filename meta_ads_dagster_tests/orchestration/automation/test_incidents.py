"""Incidents in the ad accounts reach the alert channels, each once."""

from contextlib import suppress
from datetime import UTC, date, datetime

import pytest

from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.demo import fit_budgets, incidents
from meta_ads_dagster.operations.channels import NotDelivered
from meta_ads_dagster.orchestration.automation.delivery import Channel
from meta_ads_dagster.orchestration.automation.incidents import Subscription, send_incidents
from meta_ads_dagster.tools.watch import Incident, OpenIncidents
from meta_ads_dagster_tests.cli.test_watch import WATCHED
from meta_ads_dagster_tests.orchestration.automation.test_alerts import news, refresh


def incident(id_, severity="notice", client=None, closed_on=None):
    texts = dict.fromkeys(("account_id", "object_id", "object_name", "message", "url"), str(id_))
    return Incident(
        **dict.fromkeys(("account_name", "seen", "expected", "unit", "stake")) | texts,
        rule="rule",
        object_type="ad",
        opened_on=date(2027, 3, 1),
        severity=severity,
        client=client,
        closed_on=closed_on,
    )


def subscribed(since):
    """A new channel's part of the sensor's cursor."""
    return Subscription(since=since), {}


def due(told, day, hour, found, notes=(), most=99):
    """The titles and texts that go to a channel which fails after `most` messages."""
    settings, sent = load_settings({"automation": {"timezone": "Asia/Tokyo"}}), []

    def send(title, text):
        if len(sent) == most:
            raise NotDelivered("It is down.")
        sent.append((title.removeprefix("[us] "), text))

    with suppress(NotDelivered):
        now = datetime(2027, 3, day, hour, tzinfo=UTC)
        subscription, record = told
        channel = Channel("e-mail", send, "us", record)
        send_incidents(channel, subscription, settings, OpenIncidents(found, notes), now)
    return sent


def test_notices_wait_for_the_local_morning_and_are_grouped_by_client():
    told, found = (
        subscribed(date(2027, 3, 1)),
        [incident(1, client="B"), incident(2), incident(3, client="A")],
    )
    found += [incident(4, client="B"), incident(5, closed_on=date(2027, 3, 1))]
    assert not list(due(told, 1, 22, found))
    [(title, text)] = due(told, 1, 23, found)
    assert title == "4 new notices in the ad accounts"
    lines = [line[:12] for line in text.splitlines() if line and not line.startswith(" ")]
    assert lines == [
        "A",
        "- Account (3",
        "B",
        "- Account (1",
        "- Account (4",
        "No client",
        "- Account (2",
    ]

    assert not list(due(told, 2, 23, found))
    found.append(incident(6))
    assert not list(due(told, 3, 5, found))
    assert [title for title, _ in due(told, 3, 23, found)] == ["1 new notice in the ad accounts"]


def test_only_the_message_that_failed_is_sent_again():
    told, found = subscribed(date(2027, 3, 1)), [incident(n, "urgent") for n in range(45)]
    assert [title[:9] for title, _ in due(told, 1, 20, found, most=1)] == ["40 urgent"]
    assert [title[:9] for title, _ in due(told, 1, 20, found)] == ["5 urgent "]
    assert not list(due(told, 1, 20, found))


def test_an_incident_that_came_and_went_is_sent_unless_the_channel_is_newer():
    found = [incident(n, "urgent", closed_on=date(2027, 3, n)) for n in (2, 4)]
    [(title, text)] = due(subscribed(date(2027, 3, 3)), 8, 20, found)
    assert (title[:8], "to 2027-03-04" in text) == ("1 urgent", True)


def test_what_cannot_be_judged_is_told_once_in_the_morning():
    told = subscribed(date(2027, 3, 1))
    sent = [due(told, day, hour, [], ["No rates."]) for day, hour in ((1, 22), (1, 23), (2, 23))]
    assert sent == [[], [("Some alerts cannot be judged", "No rates.")], []]


@pytest.mark.slow
def test_an_urgent_incident_is_sent_once_after_the_refresh_that_finds_it(
    make_workspace, make_ticker, webhook
):
    workspace = make_workspace(days=10, steady=True, tables=WATCHED)
    world, account, ticker = workspace.world, workspace.account, make_ticker()
    fit_budgets(world)
    refresh(workspace, ticker)
    assert not news(ticker, webhook)
    assert ticker.tick.skip_message == "Nothing is wrong"

    incidents.reject_ad(world, account, workspace.ad)
    campaign = world.account(account).owner(workspace.ad, "campaign")["id"]
    incidents.end_schedule(world, account, campaign, workspace.day(-3))
    refresh(workspace, ticker)
    [alert] = news(ticker, webhook)
    assert alert.startswith("[meta_ads] 1 urgent incident in the ad accounts\n")
    assert "Unacceptable Business Practices" in alert
    assert "Unacceptable" not in ticker.tick.cursor
    assert ticker.tick.skip_message == "`meta-ads watch` lists 2 open incidents"

    refresh(workspace, ticker, days=1)
    [digest] = news(ticker, webhook)
    assert ("1 new notice" in digest, "budget_ending" in digest) == (True, True)
    workspace.wait(days=1)
    assert not news(ticker, webhook)
    workspace.wait(days=2)
    assert "Yesterday is not judged" in news(ticker, webhook)[0]
    assert "Yesterday is not judged" in ticker.tick.skip_message
