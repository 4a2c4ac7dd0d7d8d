"""The checks of CSV that plain figures may skip give what they would have given."""

import random
from decimal import Decimal

import pyarrow as pa

from shardflight.formats.csv_parser import CsvTable
from shardflight.formats.numbers import first_rounded
from shardflight.formats.source import File, TextOptions


def test_an_untidy_row_is_dropped_among_rows_that_begin_with_figures(tmp_path):
    rng, options = random.Random(4), TextOptions(totals="skip", header_line=1)
    path = tmp_path / "rows.csv"
    path.write_text("day,n\n1,2\n3,4\n")
    file = File(str(path), path.name)
    table = CsvTable.find(file, options)
    for _ in range(200):
        days = [rng.choice(["7", "2025-01-02", "2025-01-02T03:04Z", "12.5"]) for _ in range(5)]
        lines = [f"{day},1" for day in days]
        untidy = rng.choice(["day,n", "Total,5", "2025 Total,5", "2025 Total ,5", " , ", ",", '"",""'])
        if rng.random() < 0.8:
            lines.insert(rng.randrange(6), untidy)
        cells, _ = table.cells(file, "\n".join([*lines, ""]).encode(), ["day"], options)
        assert cells["day"].to_pylist() == days


def test_a_number_that_a_double_changes_is_found_among_short_ones():
    rng = random.Random(5)
    for _ in range(200):
        texts = [f"{rng.uniform(-1e6, 1e6):.{rng.randrange(8)}f}" for _ in range(5)]
        texts[rng.randrange(5)] = rng.choice(["0.00000", "1e-400", "1E999", "9007199254740993", "1e3"])
        changed = [text for text in texts if Decimal(repr(float(text))) != Decimal(text)]
        assert first_rounded(pa.array(texts)) == next(iter(changed), None)
