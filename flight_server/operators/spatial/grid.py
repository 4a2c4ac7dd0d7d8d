"""Lucene's grid, and the points for which it could change an answer.

The index moves a point south and west by less than a cell. A point that is farther than that from every
edge and vertex of a shape lies in the same part of the plane either way: inside it, or outside.
"""

from __future__ import annotations

import numpy as np
import shapely

from flight_server.operators.spatial.boxes import Flags, Floats, simple_parts
from flight_server.operators.spatial.geometries import Geometries

# In degrees: more than twice a cell's diagonal.
MARGIN = 2e-7


def edges_of(geometries: Geometries) -> Floats:
    """Rows of x, y, x, y. A point is an edge of no length."""
    if geometries.points is not None:
        return geometries.boxes[~np.isnan(geometries.boxes[:, 0])]
    parts = simple_parts(geometries.shapes)
    dimensions = shapely.get_dimensions(parts)
    paths = np.concatenate([parts[dimensions == 1], shapely.get_rings(parts[dimensions == 2])])
    vertices, owners = shapely.get_coordinates(paths, return_index=True)
    edges = np.hstack([vertices[:-1], vertices[1:]])[owners[:-1] == owners[1:]]
    return np.concatenate([edges, shapely.bounds(parts[dimensions == 0])])


class Edges:
    def __init__(self, edges: Floats) -> None:
        starts, ends = edges[:, :2], edges[:, 2:]
        self._boxes = np.hstack([np.minimum(starts, ends) - MARGIN, np.maximum(starts, ends) + MARGIN])
        self._x, self._y = np.ascontiguousarray(starts.T)
        self._across, self._up = np.ascontiguousarray((ends - starts).T)
        self._reach = np.hypot(self._across, self._up) * MARGIN

    def near(self, on_grid: Geometries) -> Flags:
        assert on_grid.points is not None
        x, y = on_grid.points
        found = np.zeros(len(x), np.bool_)
        for rows, edges in on_grid.point_index.inside(self._boxes):
            side = (x[rows] - self._x[edges]) * self._up[edges] - (y[rows] - self._y[edges]) * self._across[
                edges
            ]
            found[rows[np.abs(side) <= self._reach[edges]]] = True
        return found
