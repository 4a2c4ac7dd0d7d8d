"""Parses an index's mapping and settings into its fields."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec

from flight_server.index.date_marks import marked_kind
from flight_server.index.kinds import DATES, GEOMETRIES, KIND_OF_MAPPED_TYPE, TEXTS, Kind
from flight_server.index.mapping import OBJECT_TYPES, SPELLED_OBJECTS, Field, IndexMapping
from flight_server.index.topology import FIRST_MAPPING, SEQ_NOS_REPEAT, Engine, IndexMetadata
from flight_server.spi.wildcards import ancestors

_NUMBERS = {"byte", "short", "integer", "long", "unsigned_long", "float", "double"}
_KEPT_EXACTLY = _NUMBERS | {"keyword", "ip", "boolean", "date", "date_nanos"}
_MAY_HAVE_DOC_VALUES = _KEPT_EXACTLY | {"half_float", "scaled_float", "geo_point", "token_count", "wildcard"}
_RANGE_BOUNDS = ("gt", "gte", "lt", "lte")
_RANGES = {f"{bound}_range": bound for bound in ("integer", "long", "float", "double", "date", "ip")}
# Metadata columns whose names a mapping may use too, as where search hits were indexed again.
_TAKEN_NAMES = ("_score", "_primary_term", "_shard", "_unmapped")
_LOGSDB_IGNORE_ABOVE = 8191


@lru_cache(maxsize=128)
def parse_mapping(definition: IndexMetadata, engine: Engine) -> IndexMapping:
    mapping = msgspec.json.decode(definition.mapping)
    meta = mapping.get("_meta")
    hints = meta.get("shardflight") if isinstance(meta, dict) else None
    parser = _Parser(mapping, msgspec.json.decode(definition.settings), engine, _names(hints, "order"))
    parser.note_dynamic(mapping, "")
    fields = parser.properties(mapping, _Scope("", ""))
    by_path = dict(_walk(fields, ""))
    if "" not in parser.undynamic and parser.is_full(len(by_path)):
        parser.undynamic.append("")
    fields = _resolve_aliases(fields, by_path)
    renamed = {name: _free_name(name, fields) for name in _TAKEN_NAMES if name in fields}
    fields = {renamed.get(name, name): field for name, field in fields.items()}
    return IndexMapping(
        fields=fields,
        by_path=dict(_walk(fields, "")),
        has_source=parser.has_source,
        declared_lists=frozenset(_names(hints, "arrays") + _names(meta, "arrays")),
        column_order=_names(hints, "order"),
        undynamic=tuple(parser.undynamic),
        renamed=renamed,
        seq_nos_repeat=parser.seq_nos_repeat,
    )


@dataclass(frozen=True)
class _Scope:
    prefix: str
    nested_in: str


class _Parser:
    def __init__(
        self, mapping: Mapping[str, Any], settings: Mapping[str, Any], engine: Engine, order: tuple[str, ...]
    ) -> None:
        source = mapping.get("_source", {})
        self.has_source = _flag(source.get("enabled", True))
        self.seq_nos_repeat = SEQ_NOS_REPEAT in settings
        self.undynamic: list[str] = []
        # A disabled root keeps the fields that it lists, but indexes and checks none of them.
        self._indexes = _flag(mapping.get("enabled", True))
        self._may_be_unindexed = FIRST_MAPPING not in settings or not self._indexes
        self._derives_source = _derives_source(source, settings)
        # Queries and doc values of such a name give the script's values.
        self._runtime_fields = mapping.get("runtime", {}).keys()
        self._includes = _wildcards(source.get("includes"))
        self._excludes = _wildcards(source.get("excludes"))
        self._copy_targets = set(copy_targets(mapping))
        self._settings = settings
        self._engine = engine
        # Elasticsearch 8.19 and 9.1, to patch 4, hand a keyword on with JSON's backslashes still in it.
        self._may_keep_escapes = engine.elasticsearch and (engine.major, engine.minor) >= (8, 19)
        since = (8, 16) if engine.elasticsearch else (3, 0)
        self._has_old_locale_data = (engine.major, engine.minor) < since
        self._signs_fraction = engine.elasticsearch and (engine.major, engine.minor) >= (8, 2)
        self._ranks = {path: rank for rank, path in enumerate(order)}

    def note_dynamic(self, options: Mapping[str, Any], path: str) -> None:
        if leaves_unmapped(options):
            self.undynamic.append(path)

    def is_full(self, fields: int) -> bool:
        """Returns whether Elasticsearch may have stopped mapping new fields, yet takes their documents."""
        prefix, by_default = "index.mapping.total_fields", self._settings.get("index.mode") == "logsdb"
        ignores = _flag(self._settings.get(f"{prefix}.ignore_dynamic_beyond_limit", by_default))
        # A field is left out with its sub-fields and its new parents, which are at most 20 deep.
        return ignores and fields > int(self._settings.get(f"{prefix}.limit", 1000)) - 25

    def properties(self, options: Mapping[str, Any], scope: _Scope) -> dict[str, Field]:
        # A star-tree is listed among the fields, but holds none of a document's values.
        members = {
            name: each
            for name, each in options.get("properties", {}).items()
            if each.get("type") != "star_tree"
        }
        names = sorted(members, key=lambda name: self._ranks.get(scope.prefix + name, len(self._ranks)))
        fields = {name: self._field(scope.prefix + name, members[name], scope) for name in names}
        if _is_flat(options) or any("." in name for name in names):
            return {name: _flattened(each) for name, each in fields.items()}
        return fields

    def _field(self, path: str, options: Mapping[str, Any], scope: _Scope) -> Field:
        mapped_type = options.get("type", "object")
        if mapped_type == "alias":
            return Field(options["path"], Kind.JSON, "alias")
        if mapped_type in OBJECT_TYPES:
            return self._object(path, mapped_type, options, scope)
        field = self._leaf(path, path, options, scope)
        if mapped_type == "join":
            return _with_members(field, ("name", "parent"), "keyword")
        if mapped_type in _RANGES:
            return _with_members(field, _RANGE_BOUNDS, _RANGES[mapped_type])
        multi_fields = {
            name: self._leaf(f"{path}.{name}", path, member, scope)
            for name, member in options.get("fields", {}).items()
        }
        if field.kind in GEOMETRIES or field.kind is Kind.JSON:
            # Such a field hands on a value of its own making, as a point does its geohash.
            multi_fields = {
                name: msgspec.structs.replace(each, faithful=False, as_written=False, searchable=False)
                for name, each in multi_fields.items()
            }
        elif self._may_keep_escapes and field.kind in TEXTS and mapped_type != "text":
            multi_fields = {
                name: msgspec.structs.replace(each, faithful=False, searchable=False)
                for name, each in multi_fields.items()
            }
        return msgspec.structs.replace(field, multi_fields=multi_fields)

    def _object(self, path: str, mapped_type: str, options: Mapping[str, Any], scope: _Scope) -> Field:
        enabled = _flag(options.get("enabled", True))
        self.note_dynamic(options, path)
        inner = _Scope(f"{path}.", path if mapped_type == "nested" else scope.nested_in)
        children = self.properties(options, inner) if enabled else {}
        return Field(
            path,
            Kind.OBJECT if children else Kind.JSON,
            mapped_type if enabled else "disabled",
            nested_in=scope.nested_in,
            in_source=self._in_source(path) or any(child.in_source for child in children.values()),
            may_be_unindexed=self._may_be_unindexed,
            children=children,
        )

    def _leaf(self, path: str, written_at: str, options: Mapping[str, Any], scope: _Scope) -> Field:
        mapped_type = options.get("type", "")
        kind = KIND_OF_MAPPED_TYPE.get(mapped_type, Kind.JSON)
        dimension = _dimension(options)
        if kind is Kind.VECTOR and not dimension:
            kind = Kind.JSON
        copied_into = written_at in self._copy_targets
        rewrites = copied_into or any(
            options.get(key) is not None for key in ("null_value", "normalizer", "script")
        )
        # From version 8, Elasticsearch can drop long keywords by a setting, which may be hidden.
        hidden_limit = self._engine.elasticsearch and self._engine.major >= 8 and mapped_type == "keyword"
        hidden_limit &= "index.version.created" not in self._settings
        is_logsdb = self._settings.get("index.mode") == "logsdb"
        ignore_malformed = self._option(options, "ignore_malformed", default=is_logsdb)
        # Without ignore_malformed a refused value is never stored, so one in _source had laxer rules then.
        coerce = not ignore_malformed or self._option(options, "coerce", default=kind is not Kind.SHAPE)
        # The index keeps what it coerced before that was turned off.
        rewrites |= (not coerce and mapped_type in _NUMBERS) or not self._indexes
        parts = (f"{written_at}.lat", f"{written_at}.lon") if kind is Kind.POINT else ()
        in_source = all(map(self._in_source, (written_at, *parts))) and mapped_type != "token_count"
        # The search API takes such a name for a pattern, or for the score.
        addressable = self._indexes and (not in_source or ("*" not in path and path not in _TAKEN_NAMES))
        addressable &= not (in_source and path in self._runtime_fields)
        can_have_doc_values = addressable and mapped_type in _MAY_HAVE_DOC_VALUES
        doc_values = can_have_doc_values and _flag(options.get("doc_values", mapped_type != "wildcard"))
        prints_in_full = kind is Kind.DATE and options.keys().isdisjoint(("format", "print_format"))
        return Field(
            path,
            kind,
            mapped_type,
            parent_of_multi="" if written_at == path else written_at,
            nested_in=scope.nested_in,
            in_source=in_source,
            stored=self._indexes and _flag(options.get("store", False)),
            searchable=addressable and _flag(options.get("index", True)),
            doc_values=doc_values,
            faithful=(mapped_type in _KEPT_EXACTLY or _keeps_vectors(options, self._settings))
            and not (rewrites or hidden_limit),
            as_written=kind in GEOMETRIES and not rewrites,
            reprinted=self._derives_source and doc_values and kind in DATES and not prints_in_full,
            seq_nos_repeat=self.seq_nos_repeat,
            ignore_above=options.get("ignore_above", self._ignore_above(mapped_type)),
            may_be_unindexed=self._may_be_unindexed,
            copied_into=copied_into,
            has_null_value=options.get("null_value") is not None,
            coerce=coerce,
            is_metric=options.get("time_series_metric") in ("counter", "position"),
            ignore_malformed=ignore_malformed,
            ignore_z_value=not ignore_malformed or _flag(options.get("ignore_z_value", True)),
            format=options.get("format"),
            locale=self._locale(options),
            marked_as=marked_kind(options),
            old_locale_data="format" in options and self._has_old_locale_data,
            signs_fraction="format" in options and self._signs_fraction,
            scaling_factor=float(options.get("scaling_factor", 1.0)),
            is_shifted=self._engine.elasticsearch and mapped_type == "unsigned_long",
            dimension=dimension,
            constant=None if options.get("value") is None else str(options["value"]),
        )

    def _locale(self, options: Mapping[str, Any]) -> str | None:
        locale: str | None = options.get("locale")
        if self._has_old_locale_data or not self._engine.elasticsearch or "format" not in options:
            return locale
        if re.fullmatch(r"[a-z_|]*week[a-z_|]*", options["format"]):
            return None  # the built-in formats count ISO weeks in every locale
        # English is then the default, and the root locale has its weeks, which begin on Sunday.
        is_root = locale is not None and locale.upper() in ("", "ROOT")
        return "en" if locale is None or (is_root and "Y" in options["format"]) else locale

    def _ignore_above(self, mapped_type: str) -> int | None:
        by_mode = _LOGSDB_IGNORE_ABOVE if self._settings.get("index.mode") == "logsdb" else None
        limit = self._settings.get("index.mapping.ignore_above", by_mode)
        return int(limit) if limit is not None and mapped_type in ("keyword", "wildcard") else None

    def _option(self, options: Mapping[str, Any], name: str, default: bool) -> bool:
        return _flag(options.get(name, self._settings.get(f"index.mapping.{name}", default)))

    def _in_source(self, path: str) -> bool:
        chain = [*ancestors(path), path]
        if not self.has_source or (self._excludes and any(map(self._excludes.fullmatch, chain))):
            return False
        return self._includes is None or any(map(self._includes.fullmatch, chain))


def leaves_unmapped(options: Mapping[str, Any], inherited: str = "true") -> bool:
    """Returns whether an object takes members that its mapping will not list."""
    dynamic = str(options.get("dynamic", inherited)).lower()
    return dynamic in ("false", "runtime", "false_allow_templates") or bool(options.get("dynamic_properties"))


def _is_flat(options: Mapping[str, Any]) -> bool:
    return not _flag(options.get("subobjects", True)) or _flag(options.get("disable_objects"))


def _flattened(field: Field) -> Field:
    if field.children or field.mapped_type in (*OBJECT_TYPES, "disabled"):
        return field
    multi_fields = {name: _flattened(each) for name, each in field.multi_fields.items()}
    return msgspec.structs.replace(field, is_flat=True, multi_fields=multi_fields)


def _derives_source(source: Mapping[str, Any], settings: Mapping[str, Any]) -> bool:
    """Returns whether _source is rebuilt from the index, which Elasticsearch calls synthetic."""
    by_mode = "stored" if settings.get("index.mode", "standard") in ("standard", "lookup") else "synthetic"
    mode = settings.get("index.mapping.source.mode", source.get("mode", by_mode))
    return str(mode).lower() == "synthetic" or _flag(settings.get("index.derived_source.enabled"))


def _free_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _with_members(field: Field, names: tuple[str, ...], mapped_type: str) -> Field:
    """Returns a range or a join as a struct, whose members are kept in _source alone."""
    member = msgspec.structs.replace(
        field,
        kind=KIND_OF_MAPPED_TYPE[mapped_type],
        mapped_type=mapped_type,
        stored=False,
        searchable=False,
        range_bound=field.mapped_type in _RANGES,
        spelled_in=field.mapped_type if field.mapped_type in SPELLED_OBJECTS else "",
    )
    members = {name: msgspec.structs.replace(member, path=f"{field.path}.{name}") for name in names}
    return msgspec.structs.replace(field, kind=Kind.OBJECT, children=members)


def _dimension(options: Mapping[str, Any]) -> int:
    dimension = int(options.get("dimension", options.get("dims", 0)))
    packs_bits = options.get("data_type") == "binary" or options.get("element_type") == "bit"
    return dimension // 8 if packs_bits else dimension


def _keeps_vectors(options: Mapping[str, Any], settings: Mapping[str, Any]) -> bool:
    """Returns whether Lucene's vector file has the numbers as written: not clipped, not normalised."""
    if options.get("type") == "dense_vector":
        # Each segment tells whether any of its vectors was scaled for the cosine.
        return _flag(options.get("index")) and options.get("element_type", "float") == "float"
    if options.get("type") != "knn_vector":
        return False
    method = options.get("method") or {}
    encoder = (method.get("parameters") or {}).get("encoder") or {}
    if _flag((encoder.get("parameters") or {}).get("clip")):
        return False
    spaces = (options.get("space_type"), method.get("space_type"), settings.get("index.knn.space_type"))
    # Faiss always normalises, and Lucene does for its flat method and for one bit a dimension.
    quantises = encoder or options.get("compression_level") or options.get("mode") == "on_disk"
    is_plain_lucene = method.get("engine") == "lucene" and method.get("name") == "hnsw" and not quantises
    return is_plain_lucene or "cosinesimil" not in spaces


def _flag(value: object) -> bool:
    return str(value).lower() == "true"


def _names(holder: object, key: str) -> tuple[str, ...]:
    names = holder.get(key) if isinstance(holder, dict) else None
    return tuple(name for name in names if isinstance(name, str)) if isinstance(names, list) else ()


def _wildcards(patterns: list[str] | None) -> re.Pattern[str] | None:
    if not patterns:
        return None
    return re.compile("|".join(re.escape(pattern).replace(r"\*", ".*") for pattern in patterns), re.DOTALL)


def copy_targets(options: Mapping[str, Any]) -> Iterator[str]:
    for member in options.get("properties", {}).values():
        targets = member.get("copy_to", [])
        yield from [targets] if isinstance(targets, str) else targets
        yield from copy_targets(member)


def _walk(fields: Mapping[str, Field], prefix: str) -> Iterator[tuple[str, Field]]:
    for name, field in fields.items():
        yield prefix + name, field
        yield from _walk(field.children or field.multi_fields, f"{prefix}{name}.")


def _resolve_aliases(fields: Mapping[str, Field], by_path: Mapping[str, Field]) -> dict[str, Field]:
    resolved = {}
    for name, field in fields.items():
        if field.mapped_type == "alias":
            field = by_path.get(field.path, field)
        elif field.children:
            field = msgspec.structs.replace(field, children=_resolve_aliases(field.children, by_path))
        resolved[name] = field
    return resolved
