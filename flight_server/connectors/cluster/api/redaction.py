"""A mapping as it holds for a caller from whom fields are hidden or masked."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

import msgspec

from flight_server.connectors.cluster.api import replies
from flight_server.connectors.cluster.api.callers import Rule
from flight_server.connectors.cluster.api.connection import Connection, Forbidden, segment
from flight_server.connectors.cluster.api.freshness import in_chunks
from flight_server.core.http import Json
from flight_server.index.mapping_parser import copy_targets
from flight_server.spi.wildcards import ancestors
from shardflight.errors import PermissionDenied

# Masking puts a hash in place of a string, which these types could not hold.
_TEXT_WHEN_MASKED = ("date", "date_nanos", "ip", "constant_keyword")
_NEVER_STRINGS = ("byte", "short", "integer", "long", "unsigned_long", "half_float", "float", "double")
# The index holds what the caller is not shown, so values and conditions are left to _source.
_SOURCE_ONLY = {"index": False, "doc_values": False}
_NOT = ("~", "!")


class _Capability(msgspec.Struct):
    indices: list[str] | None = None


class _Capabilities(msgspec.Struct):
    indices: list[str] = []
    fields: dict[str, dict[str, _Capability]] = {}


def redacted(
    connection: Connection, described: Mapping[str, replies.Described], rules: Sequence[Rule] | None
) -> dict[str, replies.Described]:
    """Returns the mappings as the caller sees them. With `rules` unknown, any field may be restricted."""
    applying = {name: _applying(rules, name, each) for name, each in described.items()}
    asked = [name for name, own in applying.items() if own is None or any(rule.fls for rule in own)]
    shown = _shown_fields(connection, asked, knows_rules=rules is not None)
    result = dict(described)
    for name, own in applying.items():
        if own is None or own:
            mapping = msgspec.json.decode(described[name].mappings)
            mapping["properties"] = _Redactor(mapping, shown.get(name), own).members(mapping, "")
            raw = msgspec.Raw(msgspec.json.encode(mapping))
            result[name] = msgspec.structs.replace(described[name], mappings=raw)
    return result


def _applying(rules: Sequence[Rule] | None, index: str, described: replies.Described) -> list[Rule] | None:
    if rules is None:
        return None
    names = [index, *described.aliases, described.data_stream or index]
    return [
        rule
        for rule in rules
        if (rule.fls or rule.masked_fields)
        and any(_is_opaque(pattern) or _matches(pattern, names) for pattern in rule.index_patterns)
    ]


def _shown_fields(
    connection: Connection, indexes: Sequence[str], *, knows_rules: bool
) -> dict[str, set[str]]:
    shown: dict[str, set[str]] = {name: set() for name in indexes}
    params = {"fields": "*", "include_unmapped": "true"}
    for names in in_chunks(indexes):
        try:
            reply = connection.send("GET", f"/{segment(names)}/_field_caps", params)
        except Forbidden as refusal:
            if knows_rules and refusal.status != 403:
                continue  # a `dls` with a terms lookup: the rules alone tell what `_source` shows
            reply = b"{}"
        found = replies.decode(reply, _Capabilities)
        if set(found.indices) != set(names.split(",")):
            raise PermissionDenied(
                "The cluster does not tell which fields you may see; ask for indices:data/read/field_caps*, "
                "which the action group 'read' has."
            )
        for path, types in found.fields.items():
            for mapped_type, capability in types.items():
                for index in () if mapped_type == "unmapped" else capability.indices or found.indices:
                    shown[index].add(path)
    return shown


class _Redactor:
    """Rewrites one mapping for a caller, who may query the fields `shown`, or all if that is None."""

    def __init__(self, mapping: Json, shown: Container[str] | None, rules: Sequence[Rule] | None) -> None:
        self._shown = shown
        self._known = rules is not None
        # The cluster pools the lists of all roles. Some may not apply, so the sure ones are pooled apart too.
        self._entries = [entry for rule in rules or () for entry in rule.fls]
        sure = (rule for rule in rules or () if not any(map(_is_opaque, rule.index_patterns)))
        self._sure_entries = [entry for rule in sure for entry in rule.fls] or self._entries
        self._masks = [mask.partition("::")[0] for rule in rules or () for mask in rule.masked_fields]
        self._copied_into = set(copy_targets(mapping))

    def members(self, options: Json, prefix: str) -> Json:
        fields = (
            (name, self._field(prefix + name, it)) for name, it in options.get("properties", {}).items()
        )
        return {name: field for name, field in fields if field is not None}

    def _field(self, path: str, options: Json) -> Json | None:
        if options.get("properties"):
            members = self.members(options, f"{path}.")
            return {**options, "properties": members} if members else None
        is_queried = self._shown is None or path in self._shown
        if options.get("type") == "alias":
            return (
                options
                if is_queried and not _excludes(self._entries, _path_and_parents(options["path"]))
                else None
            )
        # The cluster filters _source by whole objects, but the index by single names.
        is_listed = all(_lets_through(entries, path) for entries in (self._entries, self._sure_entries))
        if _excludes(self._entries, ancestors(path)) or not (is_queried or is_listed):
            return None
        is_masked = any(_is_opaque(mask) or _matches(mask, _path_and_parents(path)) for mask in self._masks)
        # A constant's value lies in the mapping, which the cluster has had no chance to mask.
        may_be_masked_constant = not self._known and options.get("type") == "constant_keyword"
        if may_be_masked_constant or (is_masked and options.get("type") in _TEXT_WHEN_MASKED):
            options = {"type": "keyword", "store": options.get("store", False)}
        is_masked |= not self._known and options.get("type") not in _NEVER_STRINGS
        # OpenSearch 3 may open the index to a member that only its object's name lets in, but not _source.
        is_queried &= all(_names_itself(entries, path) for entries in (self._entries, self._sure_entries))
        limits = _SOURCE_ONLY if is_masked or not is_queried or path in self._copied_into else {}
        multi_fields = {
            name: multi_field | limits
            for name, multi_field in options.get("fields", {}).items()
            if self._shown is None or f"{path}.{name}" in self._shown
        }
        return options | limits | {"fields": multi_fields}


def _excludes(entries: Sequence[str], paths: Sequence[str]) -> bool:
    return any(entry.startswith(_NOT) and _matches(entry[1:], paths) for entry in entries)


def _lets_through(entries: Sequence[str], path: str) -> bool:
    """Returns whether _source surely shows the field. Any exclusion makes the cluster ignore inclusions."""
    if any(_is_opaque(entry.lstrip("~!")) for entry in entries):
        return False
    if any(entry.startswith(_NOT) for entry in entries):
        return not _excludes(entries, _path_and_parents(path))
    return any(_matches(entry, _path_and_parents(path)) or entry.startswith(f"{path}.") for entry in entries)


def _names_itself(entries: Sequence[str], path: str) -> bool:
    """Returns False if these are inclusions, and none matches the field's own path."""
    return not entries or any(entry.startswith(_NOT) or _matches(entry, [path]) for entry in entries)


def _path_and_parents(path: str) -> list[str]:
    return [*ancestors(path), path]


def _matches(pattern: str, names: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern.replace("[", "[[]")) for name in names)


def _is_opaque(pattern: str) -> bool:
    """Returns whether only the cluster can match it: a regular expression, date math or user attribute."""
    return pattern.startswith(("/", "<")) or "${" in pattern
