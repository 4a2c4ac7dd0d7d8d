"""Whole columns of points as WKB."""

import functools
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flight_server.core.buffers import offsets_and_bytes, validity
from flight_server.core.digit_masks import mask_digits
from flight_server.core.geometry.model import WkbType

POINT_RECORD = np.dtype([("byte_order", "u1"), ("kind", "<u4"), ("lon", "<f8"), ("lat", "<f8")])

_NUMBER = r"-?1{1,24}(?:\.1{1,40})?(?:[eE][-+]?1{1,2})?"
_SPELLINGS = [
    re.compile(spelling.replace("LON", f"(?P<lon>{_NUMBER})").replace("LAT", f"(?P<lat>{_NUMBER})").encode())
    for spelling in (
        r'\{"lat":("?)LAT\1,"lon":("?)LON\3\}',
        r'\{"lon":("?)LON\1,"lat":("?)LAT\3\}',
        r"\[LON,LAT\]",
        r'" *LAT *, *LON *"',
        r'"(?i:point) *\( *LON +LAT *\)"',
        r'\{"type":"(?i:point)","coordinates":\[LON,LAT\]\}',
        r'\{"coordinates":\[LON,LAT\],"type":"(?i:point)"\}',
    )
]
# The commonest spellings, by how they begin: what stands before each of the two numbers.
_KEYS = {keys[0]: keys for keys in ((b'{"lat":', b',"lon":'), (b'{"lon":', b',"lat":'))}
_KEY_BYTES = 7
_LONGEST_SPELLING = 200
_UNKNOWN_SPELLING = (0, 0, 0, 0)


def points_from_coordinates(
    lon: NDArray[np.float64], lat: NDArray[np.float64], valid: NDArray[np.bool_] | None
) -> pa.BinaryArray:
    """Returns the points as WKB, with null where `valid` is false."""
    points = np.empty(len(lon), POINT_RECORD)
    points["byte_order"], points["kind"], points["lon"], points["lat"] = 1, WkbType.POINT, lon, lat
    offsets = np.arange(0, points.nbytes + 1, POINT_RECORD.itemsize, dtype=np.int32)
    buffers = [validity(valid), pa.py_buffer(offsets), pa.py_buffer(points.view(np.uint8))]
    return pa.Array.from_buffers(pa.binary(), len(lon), buffers)


def points_from_json(texts: pa.StringArray) -> pa.BinaryArray:
    """Converts minified JSON as `point_wkb` would under any mapping. A null is left to `point_wkb`."""
    if not len(texts):
        return pa.array([], pa.binary())
    if (points := _from_objects(texts)) is not None:
        return points
    data, offsets, masks, mask_of_row = mask_digits(texts)
    spans = np.array(
        [_find_numbers(mask) if len(mask) <= _LONGEST_SPELLING else _UNKNOWN_SPELLING for mask in masks]
    )
    known = (spans[:, 1] > 0).take(mask_of_row)
    lon_first = (spans[:, 0] < spans[:, 2]).take(mask_of_row)

    # Cut each text in four, over the same bytes: a number, a gap, a number, and on to the next text's number.
    cuts = np.empty(4 * len(texts) + 1, np.int64)
    np.add(np.sort(spans).take(mask_of_row, axis=0), offsets[:-1, None], out=cuts[:-1].reshape(-1, 4))
    cuts[-1] = offsets[-1]
    first, second = _number_pairs(data, cuts, known)
    lon, lat = np.where(lon_first, first, second), np.where(lon_first, second, first)
    return points_from_coordinates(lon, lat, known & _on_globe(lon, lat))


def _from_objects(texts: pa.StringArray) -> pa.BinaryArray | None:
    """Returns None unless every text is an object of just two numbers, whose keys are in the same order."""
    if texts.null_count or texts.type != pa.string():
        return None
    bounds, data = offsets_and_bytes(texts)
    if (keys := _KEYS.get(data[:_KEY_BYTES].tobytes())) is None:
        return None
    starts, ends, commas = bounds[:-1], bounds[1:] - 1, np.flatnonzero(data == ord(","))
    if len(commas) != len(texts) or ((commas <= starts + _KEY_BYTES) | (commas >= ends - _KEY_BYTES)).any():
        return None
    words = np.ndarray(len(data) - _KEY_BYTES, "<u8", data, strides=(1,))
    for places, key in zip((starts, commas), keys, strict=True):
        if (words[places] << np.uint64(8) != np.uint64(int.from_bytes(key, "little") << 8)).any():
            return None
    cuts = np.empty(4 * len(texts) + 1, np.int64)
    cuts[0:-1:4], cuts[1::4], cuts[2::4], cuts[3::4] = starts + _KEY_BYTES, commas, commas + _KEY_BYTES, ends
    cuts[-1] = len(data)
    try:
        first, second = _number_pairs(data, cuts, np.ones(len(texts), np.bool_))
    except pa.ArrowInvalid:
        return None
    lon, lat = (first, second) if b"lon" in keys[0] else (second, first)
    return points_from_coordinates(lon, lat, _on_globe(lon, lat))


def _number_pairs(
    data: NDArray[np.uint8], cuts: NDArray[np.int64], known: NDArray[np.bool_]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Parses the first and the third of the four pieces of each text that is `known`."""
    is_number = np.zeros(4 * len(known), np.bool_)
    is_number[0::4] = is_number[2::4] = known
    buffers = [validity(is_number), pa.py_buffer(cuts), pa.py_buffer(data)]
    pieces = pc.cast(pa.Array.from_buffers(pa.large_string(), len(is_number), buffers), pa.float64())
    numbers = np.frombuffer(pieces.buffers()[1], np.float64, len(pieces))
    return numbers[0::4] + 0.0, numbers[2::4] + 0.0  # without -0, as in point_wkb


def _on_globe(lon: NDArray[np.float64], lat: NDArray[np.float64]) -> NDArray[np.bool_]:
    return (np.abs(lon) <= 180) & (np.abs(lat) <= 90)


@functools.lru_cache(maxsize=8192)
def _find_numbers(mask: bytes) -> tuple[int, int, int, int]:
    """Returns where the longitude starts and ends, then the latitude."""
    for spelling in _SPELLINGS:
        if match := spelling.fullmatch(mask):
            return (*match.span("lon"), *match.span("lat"))
    return _UNKNOWN_SPELLING
