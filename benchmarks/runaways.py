"""Greedy, slow and endless requests on the sample logs, each with the outcome that it must have."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

import shardflight
from benchmarks.harness import WrongResult

TIMEOUT_SECONDS = 2.0
SLOW = "levenshtein(repeat(message, 40), repeat(host, 400)) < 5"

_PATIENCE_SECONDS = 240.0


@dataclass(frozen=True)
class Runaway:
    """A statement over the table `{}`. It may be refused for memory, unless it is `endless` or `fits`."""

    sql: str
    measure: Callable[[pa.RecordBatch], int] = len
    expected: Callable[[pa.Table], int] = len  # the sum of `measure`, from the index's rows
    fits: bool = False
    endless: bool = False

    def run(self, client: shardflight.Client, index: str, rows: pa.Table) -> str:
        """Returns its outcome in a word, and raises for a wrong result or a refusal that names no cause."""
        seconds = TIMEOUT_SECONDS if self.endless else _PATIENCE_SECONDS
        try:
            with closing(
                client.sql(self.sql.replace("{}", f'"{index}"'), timeout=seconds).to_reader()
            ) as reader:
                found = sum(map(self.measure, reader))
        except shardflight.TimedOut:
            if self.endless:
                return "timed out"
            raise
        except shardflight.InvalidRequest as error:
            if "--sql-memory" in str(error) and not (self.fits or self.endless):
                return "refused"
            raise WrongResult(f"{self.sql[:100]} was refused: {error}") from None
        if self.endless or found != self.expected(rows):
            raise WrongResult(f"{self.sql} gave {found:,}.")
        return "answered"


def _letters(batch: pa.RecordBatch) -> int:
    return int(pc.sum(pc.binary_length(batch.column(0))).as_py() or 0)


def _sum(batch: pa.RecordBatch) -> int:
    return int(pc.sum(batch.column(0)).as_py() or 0)


def _nested(template: str, inner: str) -> str:
    for _ in range(40):
        inner = template.format(inner)
    return inner


RUNAWAYS = {
    "a list of all rows in each": Runaway("SELECT host, list(bytes) OVER () FROM {}"),
    "a huge constant": Runaway("SELECT host FROM {} WHERE host = repeat('x', 1000000000)", len, lambda _: 0),
    "a huge value in each row": Runaway("SELECT repeat(message, 100000) FROM {}"),
    "a huge value in a condition": Runaway("SELECT host FROM {} WHERE length(repeat(message, 100000)) > 0"),
    "a long list in each row": Runaway("SELECT range(bytes) FROM {}"),
    "text that doubles": Runaway(f"SELECT {_nested('hex({})', 'message')} FROM {{}}"),
    "a huge join": Runaway(
        "SELECT count(DISTINCT a.message || b.message) > 0 FROM {} a, {} b", len, lambda _: 1
    ),
    "a huge sort": Runaway("SELECT repeat(message, 3000) AS m FROM {} ORDER BY m"),
    "wide rows": Runaway(
        "SELECT rpad(host, 20000, ' ') FROM {}", _letters, lambda rows: 20_000 * len(rows), fits=True
    ),
    "a window": Runaway(
        "SELECT row_number() OVER (ORDER BY bytes) FROM {}",
        _sum,
        lambda rows: len(rows) * (len(rows) + 1) // 2,
        fits=True,
    ),
    "a slow condition": Runaway(f"SELECT host FROM {{}} WHERE {SLOW}", endless=True),
    "a slow constant": Runaway(
        "SELECT host FROM {} WHERE bytes = levenshtein(repeat('a', 900000), repeat('b', 900000))",
        endless=True,
    ),
    "a pattern that backtracks": Runaway(
        "SELECT host FROM {} WHERE repeat('a', 6000) || host LIKE '%' || repeat('a_', 1000) || '#%'",
        endless=True,
    ),
    "an endless sum": Runaway("SELECT sum(n) FROM range(1000000000000) AS r(n)", endless=True),
}
