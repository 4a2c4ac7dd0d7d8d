"""Writes one plan's `now` into Query DSL, so that every shard, page and path means the same moment."""

from __future__ import annotations

import re
from typing import Any

from flight_server.index.kinds import DATES
from flight_server.index.mapping import Field, IndexMapping
from flight_server.planner.syntax.parsing import moment

_BOUNDS = ("gt", "gte", "lt", "lte", "from", "to")
_EQUALITIES = ("term", "terms", "match", "match_phrase")
_DEFAULT_FORMAT = "strict_date_optional_time||epoch_millis"
# The keys under which a compound query holds other queries.
_INNER = {"must", "filter", "should", "must_not", "query", "queries", "positive", "negative", "functions"}
# An escape or base64 can hide the word, and a script or a decay function needs none.
_NOW_OR_ITS_DISGUISES = re.compile(r"now|\\|wrapper|script|function_score")
_PHRASE_OR_TIME = re.compile(
    r'"(?:[^"\\]|\\.)*"|(?<![\w.@\\])([\w.@][\w.@-]*):(?:([\[{][^\]}]*[\]}])|([<>]=?|)now(?![a-zA-Z]))'
)


def may_depend_on_now(query: Any) -> bool:
    return _NOW_OR_ITS_DISGUISES.search(repr(query)) is not None


def with_fixed_now(query: Any, mapping: IndexMapping, now: int) -> Any:
    if isinstance(query, list):
        return [with_fixed_now(each, mapping, now) for each in query]
    if not isinstance(query, dict):
        return query
    query = _as_ranges(query, mapping)
    return {kind: _fixed(kind, body, mapping, now) for kind, body in query.items()}


def _as_ranges(query: dict[str, Any], mapping: IndexMapping) -> dict[str, Any]:
    """A date that must equal `now...` is a range to the cluster too, and only a range takes a format."""
    kind, body = next(iter(query.items()), ("", None))
    if len(query) != 1 or kind not in _EQUALITIES or not isinstance(body, dict):
        return query
    options = {key: each for key, each in body.items() if key in ("boost", "_name")}
    name, *others = body.keys() - options.keys() or [""]
    field, value = mapping.by_path.get(name), body.get(name)
    if others or field is None or field.kind not in DATES:
        return query
    if isinstance(value, dict) and kind != "terms":
        options = {key: each for key, each in value.items() if key in ("boost", "_name")}
        value = value.get("value", value.get("query"))
    values = value if isinstance(value, list) and kind == "terms" else [value]
    if not any(isinstance(each, str) and each.startswith("now") for each in values):
        return query
    ranges = [{"range": {name: {"gte": each, "lte": each}}} for each in values]
    return {"constant_score": {"filter": {"bool": {"should": ranges}}, **options}}


def _fixed(kind: str, body: Any, mapping: IndexMapping, now: int) -> Any:
    if not isinstance(body, dict):
        return body
    if kind == "range":
        return {name: _range(bounds, mapping.by_path.get(name), now) for name, bounds in body.items()}
    if kind == "query_string" and isinstance(body.get("query"), str):
        return {**body, "query": _PHRASE_OR_TIME.sub(lambda match: _term(match, mapping, now), body["query"])}
    if kind == "filter":  # of a scoring function
        return with_fixed_now(body, mapping, now)
    return {key: with_fixed_now(each, mapping, now) if key in _INNER else each for key, each in body.items()}


def _range(bounds: Any, field: Field | None, now: int) -> Any:
    if not isinstance(bounds, dict) or field is None:
        return bounds
    if field.kind not in DATES and field.mapped_type != "date_range":
        return bounds
    given = {key: bounds[key] for key in _BOUNDS if bounds.get(key) is not None}
    anchor = moment(now).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    fixed = {key: f"{anchor}||{text[3:]}" for key, text in given.items() if str(text).startswith("now")}
    if not fixed:
        return bounds
    formats = "strict_date_time"
    if len(fixed) < len(given):
        if field.locale and "format" not in bounds:
            return bounds  # naming a format would drop the locale that the other bound needs
        formats += f"||{bounds.get('format') or field.format or _DEFAULT_FORMAT}"
    return {**bounds, **fixed, "format": formats}


def _term(match: re.Match[str], mapping: IndexMapping, now: int) -> str:
    name, interval, comparison = match.groups()
    field = mapping.by_path.get(name or "")
    if field is None or field.kind not in DATES or field.format not in (None, _DEFAULT_FORMAT):
        return match[0]
    if interval:
        return f"{name}:" + re.sub(r"(?<=[\[{\s])now", f"{now}||", interval)
    return rf"{name}:{comparison}{now}\|\|"
