"""Reading objects: one by its id, or an edge page by page."""

import json
import re
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime

from meta_ads_dagster.demo.account import MOVING_FIELDS, Account, Node
from meta_ads_dagster.demo.errors import GraphError, invalid
from meta_ads_dagster.demo.filtering import Filter, filters
from meta_ads_dagster.demo.pictures import PICTURES_PATH
from meta_ads_dagster.demo.settings import Settings
from meta_ads_dagster.demo.vocabulary import (
    EDGE_OF_LEVEL,
    FIELDS,
    HIDDEN_BY_DEFAULT,
    LEVEL_OF_EDGE,
    NODE_TYPES,
    SIGNED_FIELDS,
    STATUSES,
)
from meta_ads_dagster.demo.wire import Call, Response, page, split_names

_LINKED_EDGES = {"creative": "adcreatives", "campaign": "campaigns", "adset": "adsets"}
_WEEK = 7 * 86_400


def read_node(call: Call, settings: Settings, account: Account, edge: str, node: Node) -> Response:
    """`GET /<id>`, which reads deleted objects too."""
    return Response.of(_select(call, settings, account, edge, node, _fields(call, settings, edge)))


def list_accounts(call: Call, settings: Settings, accounts: Sequence[Account]) -> Response:
    """`GET /me/adaccounts`."""
    fields = _fields(call, settings, "account")
    rows = [
        json.dumps(_select(call, settings, one, "account", one.node, fields)) for one in accounts
    ]
    return page(call, settings, lambda offset, count: rows[offset : offset + count])


def list_edge(call: Call, settings: Settings, account: Account) -> Response:
    """`GET /<id>/<edge>`, for an account or for a campaign's or ad set's children."""
    edge, fields = call.edge, _fields(call, settings, call.edge)
    conditions = tuple(_conditions(call, settings, account))
    nodes = account.remember(
        (call.path, conditions),
        lambda: [
            node
            for node in account.listed(edge)
            if call.target in (account.node["id"], node.get("campaign_id"), node.get("adset_id"))
            and all(item.accepts(_relative(account, node, item.level)) for item in conditions)
        ],
    )
    response = page(
        call,
        settings,
        lambda offset, count: nodes[offset : offset + count],
        lambda node: json.dumps(_select(call, settings, account, edge, node, fields)),
    )
    if call.params.get("summary") in ("true", "total_count"):
        response.body = f'{response.body[:-1]},"summary":{{"total_count":{len(nodes)}}}}}'
    return response


def _conditions(call: Call, settings: Settings, account: Account) -> list[Filter]:
    if call.edge == "activities":
        since = _moment(call, "since", account.clock() // 60 * 60 - _WEEK)
        return [
            Filter("", "event_time", "GREATER_THAN", since - 1),
            Filter("", "event_time", "LESS_THAN", _moment(call, "until", float("inf")) + 1),
        ]
    level = LEVEL_OF_EDGE.get(call.edge)
    if level is None:
        return []  # The other edges ignore filters.
    found = filters(call, level)
    statuses = [item for item in found if item.name == "effective_status"]
    asks_for_deleted = any(item.operator == "IN" and "DELETED" in item.value for item in statuses)
    named = frozenset(call.names("effective_status", STATUSES[level]))
    if "DELETED" in named or (asks_for_deleted and not settings.lists_deleted_objects):
        raise GraphError(100, 1815001)
    if named:
        found.append(Filter(level, "effective_status", "IN", named))
    elif not statuses:
        found.append(Filter(level, "effective_status", "NOT_IN", HIDDEN_BY_DEFAULT))
    if "updated_since" in call.params and level != "campaign":
        found.append(
            Filter(level, "updated_time", "GREATER_THAN", _moment(call, "updated_since", 0))
        )
    return found


def _moment(call: Call, name: str, default: float) -> float:
    text = call.params.get(name)
    if text is None:
        return default
    try:
        if text.isdecimal():
            return int(text)
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise invalid(f"Param {name} must be a time") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _relative(account: Account, node: Node, level: str) -> Node:
    """The object's parent at `level`, or else the object itself."""
    parent = node.get(f"{level}_id")
    return account.objects[EDGE_OF_LEVEL[level]][parent] if parent else node


def _fields(call: Call, settings: Settings, edge: str) -> Sequence[str]:
    default = {"account": ["account_id"], "activities": ["event_time", "event_type"]}
    return _checked(call.names("fields") or default.get(edge, []), settings, edge)


def _checked(fields: Sequence[str], settings: Settings, edge: str) -> Sequence[str]:
    node_type = NODE_TYPES[edge]
    for name in (re.split("[.{]", field)[0] for field in fields):
        if settings.strict_fields and name not in FIELDS[node_type]:
            raise invalid(f"Tried accessing nonexisting field ({name}) on node type ({node_type})")
        if name in settings.forbidden_fields:
            message = "(#200) Requires business_management permission to manage the object"
            raise GraphError(200, message=message)
        if error := settings.refused_fields.get(name):
            raise error.with_traceback(None)
    return fields


def _select(
    call: Call, settings: Settings, account: Account, edge: str, node: Node, fields: Sequence[str]
) -> Node:
    if node.get("id") in settings.incomplete_creatives and set(fields) - {"id"}:
        raise GraphError(100, 2446289)
    if node.get("id") in settings.unreadable_creatives and "object_story_spec" in fields:
        raise GraphError(100, 2446211)
    if MOVING_FIELDS.intersection(fields):
        node = account.with_moving_fields(edge, node)
    shown: Node = {}
    for field in (*fields, "id"):
        head, _, inner = field.partition("{")
        name, _, modifiers = head.partition(".")
        if name in _LINKED_EDGES:
            linked_edge = _LINKED_EDGES[name]
            linked_id = node.get(f"{name}_id") or node.get(name, {}).get("id")
            if linked_id:
                linked = account.objects[linked_edge].get(linked_id, {"id": linked_id})
                wanted = _checked(split_names(inner[:-1]), settings, linked_edge)
                shown[name] = _select(call, settings, account, linked_edge, linked, wanted)
                width = re.search(r"thumbnail_width\((\d{1,3})\)", modifiers)
                if width and "thumbnail_url" in shown[name]:
                    link = f"{call.origin}{PICTURES_PATH}/{width[1]}/{linked_id}"
                    shown[name]["thumbnail_url"] = f"{link}?oh={secrets.token_hex(8)}"
        elif name in node:
            signed = name in SIGNED_FIELDS
            shown[name] = f"{node[name]}?oh={secrets.token_hex(8)}" if signed else node[name]
    return shown
