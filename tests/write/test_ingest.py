"""Flight SQL's ingest, through the real ADBC driver."""

import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi

from tests.write.manual import examples
from tests.write.stored import field_types, values


@pytest.fixture
def cursor(server3):
    with dbapi.connect(server3.uri, autocommit=True) as connection, connection.cursor() as cursor:
        yield cursor


def test_the_four_modes(cursor, missing3):
    def ingest(mode, *numbers, kind="int64"):
        return cursor.adbc_ingest(missing3.name, pa.table({"n": pa.array(numbers, kind)}), mode=mode)

    with pytest.raises(dbapi.Error, match="no index named"):
        ingest("append", 0)
    assert ingest("create", 1, 2) == 2
    with pytest.raises(dbapi.Error, match="already exists"):
        ingest("create", 0)
    assert (ingest("append", 3), ingest("create_append", 4), values(missing3)) == (1, 1, [1, 2, 3, 4])
    assert (ingest("replace", 5, kind="int8"), values(missing3), field_types(missing3)) == (
        1,
        [5],
        {"n": "byte"},
    )


def test_a_failed_row_fails_the_ingest(cursor, make_index3):
    index = make_index3({"n": "long"})
    with pytest.raises(dbapi.Error, match=r"Row 1 .*heavy"):
        cursor.adbc_ingest(index.name, pa.table({"n": ["1", "heavy"]}), mode="append")


def test_a_table_that_cannot_be_written_replaces_nothing(cursor, make_index3):
    index = make_index3(documents=[{"n": 1}])
    with pytest.raises(dbapi.Error, match="no field holds"):
        cursor.adbc_ingest(
            index.name, pa.table({"n": pa.nulls(1, pa.month_day_nano_interval())}), mode="replace"
        )
    assert values(index) == [1]


def test_the_manuals_example(server3, missing3):
    [code] = [code for _, code in examples(server3.uri, missing3.name) if "adbc" in code]
    exec(code, {"pa": pa})
    assert values(missing3, "sku") == ["E-5"]
