"""The distinctions between Arrow types that matter to a write."""

from __future__ import annotations

import pyarrow as pa

JSON, GEOMETRY, UUID, BOOL8 = "arrow.json", "geoarrow.wkb", "arrow.uuid", "arrow.bool8"


def unwrap(field: pa.Field) -> tuple[str, pa.DataType]:
    """The extension's name, registered or not, and the type of the values beneath every encoding."""
    extension = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode(errors="replace")
    kind = field.type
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


def decimal_field_type(kind: pa.DataType) -> str:
    """The narrowest field type that keeps every digit."""
    if kind.scale <= 0 and kind.precision - kind.scale <= 18:
        return "long"
    return "double" if kind.precision <= 15 else "keyword"
