"""An array of JSON texts converted to a field's type. Only the odd values go one by one."""

from __future__ import annotations

import binascii
from collections.abc import Callable
from functools import lru_cache, partial

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flight_server.core import geometry
from flight_server.core.addresses import address
from flight_server.core.buffers import (
    Mask,
    as_mask,
    first_bytes,
    holds_byte,
    offsets_and_bytes,
    patched,
    spread,
)
from flight_server.index.dates import DateParser
from flight_server.index.dates.formats import SIGNED_SECONDS
from flight_server.index.documents import scalars
from flight_server.index.documents.repair import decode, without_lone_surrogates
from flight_server.index.documents.splitting import elements
from flight_server.index.kinds import DATES, FLOATS, INTEGERS, LEAF_TYPES, Kind
from flight_server.index.mapping import Field
from shardflight.errors import DataError

_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"^({_OCTET}\.){{3}}{_OCTET}$"
_QUOTED_IPV4S = rf'^("({_OCTET}\.){{3}}{_OCTET}")+$'
_GROUP = r"(0|[1-9a-f][0-9a-f]{0,3})"
_IPV6 = rf"^(({_GROUP}:){{7}}{_GROUP}|({_GROUP}(:{_GROUP})*)?::({_GROUP}(:{_GROUP})*)?)$"
# Zeros that "::" should cover, or an IPv4 address.
_UNUSUAL_IPV6 = r"(^|:)0:(0(:|$)|:)|::0(:|$)|^::ffff:"
_BASE64 = r'^"([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"$'
_BOOLEANS = pa.array(["true", '"true"', "false", '"false"', '""'])
_HALF_FLOAT_OVERFLOW = 65520.0
_VECTOR_ELEMENT = Field("", Kind.FLOAT32, "float")
_strings = msgspec.json.Decoder(list[str])


def convert_leaves(field: Field, cells: pa.Array) -> pa.Array:
    """Converts minified JSON texts to the field's type. Only a point's coordinates may be an array."""
    kind = field.kind
    if kind is Kind.STRING:
        return unquote(cells)
    if kind in INTEGERS:
        return _numbers(field, cells, _odd_integers)
    if kind in FLOATS:
        return _floats(field, cells)
    if kind in DATES:
        parser, written = date_parser(field), unquote(cells)
        parse = parser.parse_bound if field.range_bound else parser.parse
        return completed(parser.parse_many(written), written, parse).view(LEAF_TYPES[kind])
    if kind is Kind.IP:
        if _are_all_ipv4(cells):
            return _inside_quotes(cells)
        written = unquote(cells)
        return completed(_canonical_addresses(written), written, address)
    if kind is Kind.BOOL:
        spelling = pc.index_in(cells, _BOOLEANS)
        return completed(pc.less(spelling, 2), cells, _escaped_boolean)
    if kind is Kind.BINARY:
        return completed(_from_base64(cells), cells, scalars.binary)
    options = {"ignore_malformed": field.ignore_malformed, "ignore_z_value": field.ignore_z_value}
    if kind is Kind.POINT:
        # A point off the globe came in under ignore_malformed, though that may be off now.
        options["ignore_malformed"] = True
        vectorised = geometry.points_from_json(cells)
        return completed(vectorised, cells, lambda cell: geometry.point_wkb(decode(cell), **options))
    vectorised = geometry.shapes_from_json(cells, ignore_malformed=field.ignore_malformed)
    options["coerce"] = field.coerce
    return completed(vectorised, cells, lambda cell: geometry.shape_wkb(decode(cell), **options))


def vectors(field: Field, cells: pa.Array) -> pa.Array:
    quoted = np.flatnonzero(first_bytes(cells) == ord('"'))
    if len(quoted):
        unpacked = [scalars.vector_text(field, cell) for cell in cells.take(quoted).to_pylist()]
        cells = patched(cells, quoted, pa.array(unpacked, pa.string()))
    if (first_bytes(cells) == ord("[")).all():
        lists = elements(cells)
        if (np.diff(lists.offsets.to_numpy()) == field.dimension).all():
            return pa.FixedSizeListArray.from_arrays(_floats(_VECTOR_ELEMENT, lists.values), field.dimension)
    raise DataError(
        f"A value of {field.path!r} in _source is not a list of {field.dimension} numbers; "
        "leave the column out."
    )


def date_parser(field: Field) -> DateParser:
    all_indexed = not field.ignore_malformed
    pattern = field.format
    if pattern and field.signs_fraction:
        pattern = pattern.replace("epoch_second", SIGNED_SECONDS)
    return _date_parser(pattern, field.locale, field.kind, field.old_locale_data, all_indexed)


@lru_cache(maxsize=256)
def _date_parser(
    pattern: str | None, locale: str | None, kind: Kind, compat: bool, all_indexed: bool
) -> DateParser:
    return DateParser(
        pattern,
        locale,
        "ms" if kind is Kind.DATE else "ns",
        "compat" if compat else "cldr",
        all_indexed=all_indexed,
    )


def unquote(cells: pa.Array) -> pa.Array:
    """Returns each string's content, and the literal of a number or boolean."""
    leading = first_bytes(cells)
    quoted = leading == ord('"')
    written = cells
    if quoted.any():
        inner = _inside_quotes(cells)
        written = inner if quoted.all() else pc.if_else(quoted, inner, cells)
        escaped = np.flatnonzero(quoted & holds_byte(cells, b"\\"))
        if len(escaped):
            written = patched(written, escaped, _unescape(cells.take(escaped)))
    valueless = (leading == ord("n")) | (leading == ord("{"))
    return pc.if_else(valueless, None, written) if valueless.any() else written


def _inside_quotes(cells: pa.Array) -> pa.Array:
    return pc.binary_slice(cells.view(pa.binary()), 1, -1).view(pa.string())


def _numbers(field: Field, cells: pa.Array, convert_odd: Callable[[Field, pa.Array], pa.Array]) -> pa.Array:
    """Casts bare numbers as they stand, so that only the other cells are looked at twice."""
    leading = first_bytes(cells)
    bare = (leading >= ord("-")) & (leading <= ord("9"))
    try:
        if bare.all():
            return cells.cast(LEAF_TYPES[field.kind])
        values = _masked(cells, bare).cast(LEAF_TYPES[field.kind])
    except pa.ArrowInvalid:
        return convert_odd(field, cells)
    odd = np.flatnonzero(~bare)
    return patched(values, odd, convert_odd(field, cells.take(odd)))


def _floats(field: Field, cells: pa.Array) -> pa.Array:
    values = _numbers(field, cells, _odd_floats)
    numbers = values.to_numpy(zero_copy_only=False)
    if (np.signbit(numbers) & (numbers == 0)).any():
        # The cluster reads -0 as an integer, which has no sign.
        values = pc.if_else(pc.equal(cells, "-0"), pa.scalar(0, values.type), values)
    fits = np.abs(numbers) < (_HALF_FLOAT_OVERFLOW if field.mapped_type == "half_float" else np.inf)
    return values if fits.all() else pc.if_else(fits, values, None)


def _odd_floats(field: Field, cells: pa.Array) -> pa.Array:
    written = unquote(cells) if field.coerce else cells
    plain = _matching(written, r"^-?\d+(\.\d+)?([eE][+-]?\d+)?$").cast(LEAF_TYPES[field.kind])
    return completed(plain, cells, partial(scalars.floating, field))


def _odd_integers(field: Field, cells: pa.Array) -> pa.Array:
    written = unquote(cells) if field.coerce else cells
    if field.coerce and field.kind is not Kind.UINT64:
        # With so few digits, a double has the same whole part as the text.
        written = pc.replace_substring_regex(written, r"^(-?\d{1,9})\.\d{1,6}$", r"\1")
    whole = _matching(written, r"^-?\d{1,18}$").cast(pa.int64())
    lowest, highest = scalars.INTEGER_RANGES[field.kind]
    inside = pc.and_(pc.greater(whole, lowest), pc.less(whole, min(highest, 2**63 - 1)))
    vectorised = pc.if_else(inside, whole, None).cast(LEAF_TYPES[field.kind])
    return completed(vectorised, cells, partial(scalars.integer, field))


def _masked(texts: pa.Array, kept: Mask) -> pa.Array:
    """Returns the texts with null where not `kept`, without copying their bytes."""
    buffers = [np.packbits(kept, bitorder="little"), *offsets_and_bytes(texts)]
    return pa.Array.from_buffers(pa.string(), len(texts), list(map(pa.py_buffer, buffers)))


def _are_all_ipv4(cells: pa.Array) -> bool:
    """Matches the cells as one text, as each match has a fixed cost. A cell can only end at its own quote."""
    if not len(cells):
        return False
    data = offsets_and_bytes(cells)[1]
    bounds = np.array([0, len(data)], np.int32)
    whole = pa.Array.from_buffers(pa.binary(), 1, [None, pa.py_buffer(bounds), pa.py_buffer(data)])
    return bool(pc.match_substring_regex(whole, _QUOTED_IPV4S).true_count)


def _canonical_addresses(texts: pa.Array) -> pa.Array:
    """Returns the addresses that are already spelled as the cluster prints them, and null for others."""
    canonical = pc.match_substring_regex(texts, _IPV4)
    if pc.all(canonical).as_py():
        return texts
    # "::" stands for two groups at least, which leaves six.
    overfull = pc.and_(pc.match_substring(texts, "::"), pc.match_substring_regex(texts, r"(\w+:+){6}\w"))
    unusual = pc.or_(overfull, pc.match_substring_regex(texts, _UNUSUAL_IPV6))
    return pc.if_else(
        pc.or_(canonical, pc.and_not(pc.match_substring_regex(texts, _IPV6), unusual)), texts, None
    )


def _from_base64(cells: pa.Array) -> pa.Array:
    """Decodes all padded texts at once, with zeros for their padding, which is then cut off."""
    regular = as_mask(pc.match_substring_regex(cells, _BASE64))
    texts = unquote(cells.filter(regular))
    if not len(texts):
        return pa.nulls(len(cells), pa.binary())
    bounds, data = offsets_and_bytes(texts)
    decoded = binascii.a2b_base64(data.tobytes().replace(b"=", b"A"))
    cuts = np.repeat(bounds // 4 * 3, 2)[1:]
    for padding in ("=", "=="):
        cuts[1::2] -= as_mask(pc.ends_with(texts, padding))
    pieces = pa.Array.from_buffers(
        pa.binary(), len(cuts) - 1, [None, pa.py_buffer(cuts), pa.py_buffer(decoded)]
    )
    return spread(pieces.take(np.arange(0, len(pieces), 2)), np.flatnonzero(regular), len(cells))


def _escaped_boolean(cell: str) -> bool | None:
    return {"true": True, "false": False}.get(scalars.text(cell) or "")


def _unescape(cells: pa.Array) -> pa.Array:
    try:
        return pa.array(_strings.decode(_as_json_array(cells)), pa.string())
    except msgspec.DecodeError:
        return pa.array(_strings.decode(_as_json_array(without_lone_surrogates(cells))), pa.string())


def _as_json_array(cells: pa.Array) -> bytes:
    return b"[%b]" % pc.binary_join(pa.ListArray.from_arrays([0, len(cells)], cells), ",")[0].as_buffer()


def _matching(texts: pa.Array, pattern: str) -> pa.Array:
    matches = pc.match_substring_regex(texts, pattern)
    return texts if pc.all(matches).as_py() else pc.if_else(matches, texts, None)


def completed(vectorised: pa.Array, texts: pa.Array, convert: Callable[[str], object]) -> pa.Array:
    """Fills the nulls that a vectorised conversion left, converting each distinct text once."""
    if vectorised.null_count == texts.null_count:
        return vectorised
    places = np.flatnonzero(as_mask(pc.and_(vectorised.is_null(), texts.is_valid())))
    distinct = texts.take(places).dictionary_encode()
    converted = pa.array([convert(text) for text in distinct.dictionary.to_pylist()], vectorised.type)
    return pc.coalesce(vectorised, spread(converted.take(distinct.indices), places, len(texts)))
