"""Sending an alert to each channel once, although a sensor finds it again at every tick."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import BaseModel

from meta_ads_dagster.operations.channels import NotDelivered, Send, channels
from meta_ads_dagster.orchestration.project import Project


class Sent(BaseModel):
    """When a channel last got an alert on one topic, and the subjects that it has been told of."""

    at: datetime
    subjects: list[str]


@dataclass(frozen=True)
class Channel:
    """E-mail or the webhook, with what it has been sent on each topic."""

    name: str
    transport: Send
    sender: str
    sent: dict[str, Sent]
    """By topic. It is part of the sensor's cursor, and is updated in place."""

    def unsent(self, topic: str, subjects: Collection[str]) -> set[str]:
        """Those of the topic's current subjects that the channel has not been told of.

        It forgets the subjects that are over, so one that comes back is sent again.
        """
        if not (sent := self.sent.get(topic)):
            return set(subjects)
        sent.subjects = sorted(set(subjects).intersection(sent.subjects))
        return set(subjects).difference(sent.subjects)

    def send(self, topic: str, subjects: Iterable[str], title: str, text: str) -> None:
        """Sends one alert, and then records its subjects. Raises `NotDelivered`."""
        self.transport(f"[{self.sender}] {title}", text)
        earlier = self.sent[topic].subjects if topic in self.sent else ()
        self.sent[topic] = Sent(at=datetime.now(UTC), subjects=sorted({*earlier, *subjects}))


def for_each_channel(
    project: Project, sent: dict[str, dict[str, Sent]], send_news: Callable[[Channel], None]
) -> list[str]:
    """Calls `send_news` for each channel that is set up, and returns an error for each that fails.

    It does not raise, since a tick that fails loses its cursor, and with it the record of what the
    other channel was sent.
    """
    sender, errors = "/".join(project.key_prefix), []
    for name, transport in channels(project.settings.alerts).items():
        try:
            send_news(Channel(name, transport, sender, sent.setdefault(name, {})))
        except NotDelivered as error:
            errors.append(f"The {name} alert will be tried again: {error}")
    return errors
