"""Facebook Pages, with their tokens, their lead forms and the forms' leads."""

import json
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time
from typing import Any, Literal

from meta_ads_dagster.demo.account import TIME_FORMAT, Node
from meta_ads_dagster.demo.errors import GraphError, invalid, no_such_object
from meta_ads_dagster.demo.settings import Settings
from meta_ads_dagster.demo.wire import Call, Response, page
from meta_ads_dagster.demo.world import World

LEAD_SCOPES = (
    *("ads_read", "ads_management", "leads_retrieval"),
    *("pages_show_list", "pages_read_engagement", "pages_manage_ads"),
)
QUESTIONS = {"email": "EMAIL", "phone_number": "PHONE", "full_name": "FULL_NAME", "plan": "CUSTOM"}

_SEEDED_PAGE, _SEEDED_FORM = "104000000000001", "108000000000001"
_FIRST_LEAD = 109_000_000_000_001
_KEPT_SECONDS = 90 * 86_400
_FORM_FIELDS = {"id", "name", "status", "locale", "page_id", "created_time", "questions"}
_LEAD_FIELDS = {
    *("id", "created_time", "form_id", "ad_id", "ad_name", "adset_id", "campaign_id"),
    *("is_organic", "platform", "field_data", "custom_disclaimer_responses"),
}


@dataclass
class Pages:
    """What Meta knows of leads. Unless a test adds a Page, the seeded ads' own has their leads."""

    world: World
    settings: Settings
    tokens: dict[str, str] = field(default_factory=dict)
    """By Page."""
    forms: dict[str, Node] = field(default_factory=dict)
    leads: dict[str, list[tuple[float, Node]]] = field(default_factory=dict)
    """By form, each with its time. Expired ones are here too."""
    refused: set[str] = field(default_factory=set)
    """The Pages and forms that the token's user may not read."""
    calls_left: dict[str, int] = field(default_factory=dict)
    """By Page, what is left of its quota for leads, if it has a limit."""
    in_development: bool = False
    """Whether the app gets only the leads of its own people, which are here the test leads."""

    # Where the evidence on Meta is unclear or mixed, these choose between its answers.
    leads_need_page_token: bool = False
    token_sources: tuple[Literal["me/accounts", "page"], ...] = ("me/accounts", "page")
    lists_archived_forms: bool = True
    obeys_time_filter: bool = True
    newest_first: bool = True

    _made: Counter[tuple[str, date]] = field(default_factory=Counter)
    _is_seeded: bool | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _count: int = 0

    def add_page(self, page_id: str | None = None) -> str:
        """Add a Page on which the token's user has a role."""
        page_id = page_id or str(int(_SEEDED_PAGE) + len(self.tokens))
        self.tokens[page_id] = f"EAAPageToken{page_id[::-1]}x9Kq"
        return page_id

    def add_form(
        self, page_id: str, questions: Mapping[str, str] = QUESTIONS, status: str = "ACTIVE"
    ) -> str:
        """Add a form, with the type of each question by its key."""
        form_id = str(int(_SEEDED_FORM) + len(self.forms))
        self.leads[form_id] = []
        self.forms[form_id] = {
            "id": form_id,
            "name": f"Form {len(self.forms) + 1}",
            "status": status,
            "locale": "en_US",
            "page_id": page_id,
            "created_time": f"{self.world.first_day}T00:00:00+0000",
            "questions": [
                {"key": key, "label": key.replace("_", " ").capitalize(), "type": type_}
                for key, type_ in questions.items()
            ],
        }
        return form_id

    def add_lead(
        self,
        form_id: str,
        ad: Node | None = None,
        answers: Mapping[str, Sequence[str] | None] | None = None,
        at: float | None = None,
    ) -> Node:
        """Add a lead, which is organic unless it came through an ad. The default time is now."""
        number, at = self._count, self.world.clock() if at is None else at
        self._count += 1
        answers = answers or {
            "email": [f"Person{number}@example.com"],
            "phone_number": [f"+1555{number:07}"],
            "full_name": [f"Person {number}"],
            "plan": ["this_month" if number % 3 else "next_year"],
        }
        lead = {
            "id": str(_FIRST_LEAD + number),
            "created_time": datetime.fromtimestamp(int(at), UTC).strftime(TIME_FORMAT),
            "form_id": form_id,
            "is_organic": ad is None,
            "platform": "fb" if number % 4 else "ig",
            "field_data": [
                {"name": name} | ({"values": list(values)} if values else {})
                for name, values in answers.items()
            ],
            "custom_disclaimer_responses": [
                {"checkbox_key": "newsletter", "is_checked": "1" if number % 2 else ""}
            ],
        }
        if ad:
            parents: Node = {name: ad[name] for name in ("adset_id", "campaign_id") if name in ad}
            lead |= {"ad_id": ad["id"], "ad_name": ad.get("name", ""), **parents}
        self.leads[form_id].append((int(at), lead))
        return lead

    def user_token(self, token: str) -> str:
        """The token that a Page's token stands for, or else the token itself."""
        return self.settings.token if token in self.tokens.values() else token

    def answer(self, call: Call) -> Response | None:
        """The answer to a call about Pages or forms, or None to any other."""
        if call.edge not in ("", "accounts", "leadgen_forms", "leads"):
            return None
        if call.edge or call.target in (_SEEDED_PAGE, _SEEDED_FORM):
            self._seed()
        if call.path == "/me/accounts":
            self._require("pages_show_list")
            ids = self.tokens.keys() - self.refused if "me/accounts" in self.token_sources else ()
            rows = [{"id": id_, "access_token": self.tokens[id_]} for id_ in sorted(ids)]
            return self._page(call, rows, {"id", "access_token"})
        form = self.forms.get(call.target)
        page_id = form["page_id"] if form else call.target
        if page_id not in self.tokens:
            return None
        has_page_token = call.token == self.tokens[page_id]
        if call.edge == "leadgen_forms" and not has_page_token:
            raise GraphError(
                190, message="(#190) This method must be called with a Page Access Token"
            )
        if not form:
            return self._of_page(call)
        if self.refused.intersection((page_id, call.target)):
            raise no_such_object(call.target)
        self._require("pages_manage_ads", "leads_retrieval")
        if self.leads_need_page_token and not has_page_token:
            raise GraphError(190, message="(#190) Invalid OAuth 2.0 Access Token")
        if not call.edge:
            return Response(_selected(call, _FORM_FIELDS)(form))
        if page_id in self.calls_left:
            if self.calls_left[page_id] <= 0:
                return _out_of_quota(page_id)
            self.calls_left[page_id] -= 1
        return self._page(call, self._listed_leads(call), _LEAD_FIELDS)

    def _of_page(self, call: Call) -> Response:
        id_ = call.target
        if call.edge:
            self._require("pages_manage_ads")
            forms = [form for form in self.forms.values() if form["page_id"] == id_]
            listed = [f for f in forms if self.lists_archived_forms or f["status"] == "ACTIVE"]
            return self._page(call, listed, _FORM_FIELDS)
        self._require("pages_read_engagement")
        is_given = "page" in self.token_sources and id_ not in self.refused
        return Response.of({"id": id_} | ({"access_token": self.tokens[id_]} if is_given else {}))

    def _listed_leads(self, call: Call) -> list[Node]:
        after = self.world.clock() - _KEPT_SECONDS
        for item in call.json("filtering", []):
            if (item["field"], item["operator"]) != ("time_created", "GREATER_THAN"):
                raise invalid(f"Filtering field '{item['field']}' is not supported")
            after = max(after, item["value"]) if self.obeys_time_filter else after
        leads = sorted(self.leads[call.target], key=lambda lead: lead[0], reverse=self.newest_first)
        return [
            lead
            for at, lead in leads
            if at > after and (not self.in_development or "<test lead:" in str(lead))
        ]

    def _page(self, call: Call, rows: Sequence[Node], known: set[str]) -> Response:
        select = _selected(call, known)
        return page(call, self.settings, lambda offset, n: [*rows[offset : offset + n]], select)

    def _require(self, *scopes: str) -> None:
        if not set(scopes).issubset(self.settings.scopes):
            raise invalid(f"Requires {' or '.join(scopes)} permission to manage the object")

    def _seed(self) -> None:
        """Gives the seeded form a lead for each that Insights count, as far as it has none yet."""
        with self._lock:
            if self._is_seeded is None:
                self._is_seeded = not self.tokens
                if self._is_seeded:
                    self.add_form(self.add_page())
            for id_ in self.world.account_ids if self._is_seeded else ():
                account = self.world.account(id_)
                for (ad, day), events in sorted(self.world.true_events(id_).items()):
                    at = datetime.combine(day, time(), account.zone).timestamp()
                    for _ in range(self._made[ad, day], events["leads"]):
                        self.add_lead(_SEEDED_FORM, account.objects["ads"][ad], at=at)
                        self._made[ad, day] += 1


def _selected(call: Call, known: set[str]) -> Callable[[Node], str]:
    fields = ("id", *call.names("fields"))
    if unknown := set(fields) - known:
        raise invalid(f"Tried accessing nonexisting field ({min(unknown)})")
    return lambda node: json.dumps({name: node[name] for name in fields if name in node})


def _out_of_quota(page_id: str) -> Response:
    error = GraphError(80005, message="(#80005) There have been too many leadgen api calls")
    usage: Any = [{"type": "leadgen", "call_count": 100, "estimated_time_to_regain_access": 240}]
    response = Response.of({"error": error.body}, error.status)
    response.headers["x-business-use-case-usage"] = json.dumps({page_id: usage})
    return response
