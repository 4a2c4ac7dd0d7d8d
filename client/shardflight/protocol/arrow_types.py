"""Tells Arrow's types apart, and recognises extension types whether or not they are registered."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

GEOMETRY = "geoarrow.wkb"
JSON = "arrow.json"
UUID = "arrow.uuid"
BOOL8 = "arrow.bool8"
EXTENSION_KEY = "ARROW:extension:name"
# On a field of shapes whose CRS is left unsaid.
WKB_METADATA = {EXTENSION_KEY.encode(): GEOMETRY.encode()}
GEOMETRY_METADATA = {
    **WKB_METADATA,
    b"ARROW:extension:metadata": b'{"crs":"OGC:CRS84","crs_type":"authority_code"}',
}
# On the Arrow field of a string that holds addresses, so that an engine does not push text order down.
ADDRESS_METADATA = {b"shardflight:type": b"ip"}
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def leaf_fields(fields: Iterable[pa.Field], above: str = "") -> Iterator[tuple[str, pa.Field]]:
    """Yields each field with its path, and a struct's members in its place."""
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from leaf_fields(field.type, f"{above}{field.name}.")
        else:
            yield above + field.name, field


def extension_name(field: pa.Field) -> str | None:
    if isinstance(field.type, pa.BaseExtensionType):
        return str(field.type.extension_name)
    name: bytes | None = (field.metadata or {}).get(EXTENSION_KEY.encode())
    return None if name is None else name.decode(errors="replace")


def geometry_columns(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if extension_name(field) == GEOMETRY]


def holds_addresses(field: pa.Field) -> bool:
    """Whether the server compares and sorts these strings as IP addresses."""
    return bool((field.metadata or {}).get(b"shardflight:type") == b"ip")


def unwrap(field: pa.Field) -> tuple[str, pa.DataType]:
    """The extension's name, registered or not, and the type of the values beneath every encoding."""
    extension, kind = extension_name(field) or "", field.type
    while True:
        if isinstance(kind, pa.BaseExtensionType):
            extension, kind = kind.extension_name, kind.storage_type
        elif pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
            kind = kind.value_type
        else:
            return extension, pa.bool_() if extension == BOOL8 else kind


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_bytes(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def is_list(kind: pa.DataType) -> bool:
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
    return isinstance(kind, lists) and not pa.types.is_map(kind)


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def list_items(lists: pa.Array) -> pa.Array:
    """Returns the items of lists, also where `flatten` fails: for none, of a type with an extension in it."""
    return (
        lists.flatten()
        if pc.any(pc.greater(pc.list_value_length(lists), 0)).as_py()
        else lists.values.slice(0, 0)
    )


def decoded(values: pa.Array) -> pa.Array:
    """The values without extension, dictionary or run-end encoding."""
    if isinstance(values, pa.ExtensionArray):
        return decoded(values.storage)
    if isinstance(values, pa.DictionaryArray):
        entries = decoded(values.dictionary)
        return (entries.cast(pa.large_string()) if is_text(entries.type) else entries).take(values.indices)
    if isinstance(values, pa.RunEndEncodedArray):
        return decoded(pc.run_end_decode(values))
    return values


def type_name(field: pa.Field) -> str:
    """A short spelling for people."""
    if name := extension_name(field):
        return name
    kind = field.type
    if pa.types.is_struct(kind):
        return f"struct<{', '.join(f'{member.name}: {type_name(member)}' for member in kind)}>"
    if is_list(kind):
        size = f"[{kind.list_size}]" if pa.types.is_fixed_size_list(kind) else ""
        return f"list<{type_name(kind.value_field)}>{size}"
    return {pa.float32(): "float32", pa.float64(): "float64"}.get(kind, str(kind))
