"""Whole columns of shapes as WKB.

GEOS and OpenSearch read different dialects, so GEOS is given only texts in the grammar that they share.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

_NUMBER = r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?"


def _grammars(opener: str, comma: str, closer: str, position: str) -> dict[str, str]:
    """For each type of shape, what its coordinates look like."""

    def list_of(item: str, least: int = 1) -> str:
        return f"{opener}{item}(?:{comma}{item}){{{least - 1},}}{closer}"

    line, polygon = list_of(position, 2), list_of(list_of(position, 4))
    return {
        "multipoint": list_of(position),
        "linestring": line,
        "multilinestring": list_of(line),
        "polygon": polygon,
        "multipolygon": list_of(polygon),
    }


_WKT_POSITION = f"{_NUMBER} +{_NUMBER}"
_WKT_BODIES = _grammars(r" *\( *", " *, *", r" *\)", _WKT_POSITION) | {"point": rf" *\( *{_WKT_POSITION} *\)"}
_WKT = '^"(?:{})"$'.format("|".join(f"(?i:{name}){body}" for name, body in _WKT_BODIES.items()))

_GEOJSON_POSITION = rf"\[{_NUMBER},{_NUMBER}\]"
_GEOJSON_BODIES = _grammars(r"\[", ",", r"\]", _GEOJSON_POSITION) | {"point": _GEOJSON_POSITION}


def shapes_from_json(texts: pa.StringArray, *, ignore_malformed: bool = False) -> pa.BinaryArray:
    """Minified JSON values as `shape_wkb` converts them, or null: ask `shape_wkb`."""
    wkt = pc.if_else(pc.match_substring_regex(texts, _WKT), pc.ascii_trim(texts, '"'), None)
    shapes = shapely.from_wkt(wkt.to_numpy(zero_copy_only=False), on_invalid="ignore")
    west, south, east, north = shapely.bounds(shapes).T
    vouched = (west >= -180) & (east <= 180) & (south >= -90) & (north <= 90)
    if ignore_malformed:
        vouched &= shapely.get_dimensions(shapes) < 2
    wkb = shapely.to_wkb(np.where(vouched, shapes, None), byte_order=1, flavor="iso")
    return pa.array(wkb, pa.binary())
