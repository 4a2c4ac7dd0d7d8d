"""One geo_shape value as WKB."""

import math
import struct
from collections.abc import Iterator

import shapely

from flight_server.schema.geometry.coordinates import MalformedError, Position, require, wrap_onto_globe
from flight_server.schema.geometry.geojson import read_geojson
from flight_server.schema.geometry.model import Kind, Shape
from flight_server.schema.geometry.wkt import read_wkt


def shape_wkb(
    value: object, *, ignore_malformed: bool = False, coerce: bool = False, ignore_z_value: bool = True
) -> bytes | None:
    """A decoded GeoJSON object or a WKT string, without heights; None if it is malformed.

    A polygon's topology is judged only under `ignore_malformed`: otherwise the cluster has accepted it.
    """
    try:
        shape = (read_wkt if isinstance(value, str) else read_geojson)(value, coerce=coerce)  # type: ignore[arg-type]
        require(ignore_z_value or not shape.has_z)
        wkb = _to_wkb(shape)
        require(not ignore_malformed or all(map(_can_be_indexed, _polygons(shape))))
    except MalformedError:
        return None
    return wkb


def _to_wkb(shape: Shape) -> bytes:
    header = struct.pack("<BI", 1, shape.kind)
    match shape.kind:
        case Kind.POINT:
            lon, lat = wrap_onto_globe(*shape.paths[0][0][:2]) if shape.paths else (math.nan, math.nan)
            return header + struct.pack("<2d", lon, lat)
        case Kind.LINESTRING:
            return header + _path_wkb(shape.paths[0] if shape.paths else [])
        case Kind.POLYGON:
            parts = [_path_wkb(ring) for ring in shape.paths]
        case _:
            parts = [_to_wkb(member) for member in shape.members]
    return b"".join([header, struct.pack("<I", len(parts)), *parts])


def _path_wkb(path: list[Position]) -> bytes:
    numbers = [number for position in path for number in position[:2]]
    require(all(map(math.isfinite, numbers)))
    return struct.pack(f"<I{len(numbers)}d", len(path), *numbers)


def _polygons(shape: Shape) -> Iterator[Shape]:
    if shape.kind is Kind.POLYGON and shape.paths:
        yield shape
    for member in shape.members:
        yield from _polygons(member)


def _can_be_indexed(polygon: Shape) -> bool:
    rings = [[position[:2] for position in ring] for ring in polygon.paths]
    if any(a == b for ring in rings for a, b in zip(ring, ring[1:], strict=False)):
        return False
    return bool(shapely.Polygon(rings[0], rings[1:]).is_valid)
