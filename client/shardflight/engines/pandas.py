"""A table as a pandas or GeoPandas frame, with no value changed."""

from __future__ import annotations

from typing import Any

import pandas as pd
import pyarrow as pa

_NULLABLE = {
    pa.bool_(): pd.BooleanDtype(),
    **{pa.type_for_alias(f"int{bits}"): pd.api.types.pandas_dtype(f"Int{bits}") for bits in (8, 16, 32, 64)},
    **{
        pa.type_for_alias(f"uint{bits}"): pd.api.types.pandas_dtype(f"UInt{bits}") for bits in (8, 16, 32, 64)
    },
}


def data_frame(table: pa.Table) -> pd.DataFrame:
    for position, field in enumerate(table.schema):
        if isinstance(field.type, pa.BaseExtensionType):
            table = table.set_column(
                position, field.name, table.column(position).cast(field.type.storage_type)
            )
    return table.to_pandas(types_mapper=_dtype)


def geo_data_frame(table: pa.Table, shapes: list[str], active: str) -> pd.DataFrame:
    import geopandas

    frame = data_frame(table)
    for name in shapes:
        frame[name] = geopandas.GeoSeries.from_wkb(frame[name], crs="EPSG:4326")
    return geopandas.GeoDataFrame(frame, geometry=active)


def _dtype(kind: pa.DataType) -> Any:
    # NumPy would turn the integers of a list or a struct into floats, wherever one of them is null.
    return pd.ArrowDtype(kind) if pa.types.is_nested(kind) else _NULLABLE.get(kind)
