"""A filter as a value, and its spelling in each engine's language."""

import operator
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

COMPARISONS = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
TEXT_TESTS = ("starts_with", "ends_with", "contains")


@dataclass(frozen=True)
class Leaf:
    """Beside comparisons and text tests: `in`, `between`, `null`, and `opaque`, which none translates."""

    path: tuple[str, ...]
    operator: str
    values: tuple[pa.Scalar, ...]


@dataclass(frozen=True)
class Both:
    left: object
    right: object


@dataclass(frozen=True)
class Either:
    left: object
    right: object


@dataclass(frozen=True)
class Not:
    inner: object


def leaves(node):
    if isinstance(node, Leaf):
        return [node]
    return [] if node is None else [leaf for child in vars(node).values() for leaf in leaves(child)]


def sql(node):
    """In DuckDB's dialect, which is also that of `where`."""
    match node:
        case Both(left, right) | Either(left, right):
            return f"({sql(left)} {'AND' if isinstance(node, Both) else 'OR'} {sql(right)})"
        case Not(inner):
            return f"(NOT {sql(inner)})"
    column = ".".join(map(identifier, node.path))
    values = [_sql_literal(value) for value in node.values]
    if node.operator in COMPARISONS:
        return f"({column} {node.operator} {values[0]})"
    if node.operator in TEXT_TESTS:
        return f"{node.operator}({column}, {values[0]})"
    return {
        "in": f"({column} IN ({', '.join(values)}))",
        "between": f"({column} BETWEEN {' AND '.join(values)})",
        "null": f"({column} IS NULL)",
        "opaque": f"({column} * {column} < 90000)",
    }[node.operator]


def identifier(name):
    return '"' + name.replace('"', '""') + '"'


def _sql_literal(value):
    if pa.types.is_timestamp(value.type):
        return f"TIMESTAMPTZ '{_moment(value).isoformat()}'"
    if pa.types.is_floating(value.type):
        return f"'{value.as_py()!r}'::{'FLOAT' if value.type == pa.float32() else 'DOUBLE'}"
    return "'" + value.as_py().replace("'", "''") + "'" if value.type == pa.string() else str(value.as_py())


def _moment(value):
    return value.cast(pa.timestamp("us", "UTC")).as_py()


def _spell(node, spell_leaf):
    match node:
        case Both(left, right):
            return _spell(left, spell_leaf) & _spell(right, spell_leaf)
        case Either(left, right):
            return _spell(left, spell_leaf) | _spell(right, spell_leaf)
        case Not(inner):
            return ~_spell(inner, spell_leaf)
    return spell_leaf(node)


def _test(leaf, column, values, **own):
    """What all engines spell with Python's operators; `own` has a function for each of the rest."""
    if leaf.operator in own:
        return own[leaf.operator]()
    if leaf.operator == "between":
        return (column >= values[0]) & (column <= values[1])
    return (
        column * column < 90000 if leaf.operator == "opaque" else COMPARISONS[leaf.operator](column, *values)
    )


def arrow(node):
    def spell(leaf):
        column, texts = pc.field(*leaf.path), [value.as_py() for value in leaf.values]
        own = {
            "in": lambda: column.isin(pa.array(leaf.values)),
            "null": column.is_null,
            "starts_with": lambda: pc.starts_with(column, *texts),
            "ends_with": lambda: pc.ends_with(column, *texts),
            "contains": lambda: pc.match_substring(column, *texts),
        }
        return _test(leaf, column, leaf.values, **own)

    return _spell(node, spell)


def polars(node):
    import polars as pl

    def spell(leaf):
        column = reduce(lambda parent, name: parent.struct.field(name), leaf.path[1:], pl.col(leaf.path[0]))
        series = pl.Series(pa.array(leaf.values))
        # Plain Python values, as users write them, where those mean the same.
        is_time = series.dtype == pl.Datetime
        values = [pl.lit(each, series.dtype) if is_time else each for each in series]
        own = {
            "in": lambda: column.is_in(series.implode()),
            "between": lambda: column.is_between(*(each if is_time else pl.lit(each) for each in values)),
            "null": column.is_null,
            "starts_with": lambda: column.str.starts_with(*values),
            "ends_with": lambda: column.str.ends_with(*values),
            "contains": lambda: column.str.contains(*values, literal=True),
        }
        return _test(leaf, column, values, **own)

    return _spell(node, spell)


def pandas(node, frame):
    """A mask that is NA where SQL's answer is null."""

    def spell(leaf):
        column = reduce(lambda parent, name: parent.struct.field(name), leaf.path[1:], frame[leaf.path[0]])
        values = [value.as_py() for value in leaf.values]
        own = {
            "in": lambda: reduce(operator.or_, (column == value for value in values)),
            "null": column.isna,
            "starts_with": lambda: column.str.startswith(*values),
            "ends_with": lambda: column.str.endswith(*values),
            "contains": lambda: column.str.contains(*values, regex=False),
        }
        mask = _test(leaf, column, values, **own).astype("boolean")
        return mask if leaf.operator == "null" else mask.mask(column.isna())

    return _spell(node, spell)


def spark(node):
    from pyspark.sql import functions

    def literal(value):
        if pa.types.is_timestamp(value.type):
            return functions.lit(_moment(value).isoformat()).cast("timestamp")
        if value.type == pa.uint64():
            return functions.lit(str(value.as_py())).cast("decimal(20,0)")
        plain = functions.lit(value.as_py())
        return plain.cast("float") if value.type == pa.float32() else plain

    def spell(leaf):
        column = functions.col(".".join(f"`{name}`" for name in leaf.path))
        values = [literal(value) for value in leaf.values]
        own = {
            "in": lambda: column.isin(*values),
            "null": column.isNull,
            "starts_with": lambda: column.startswith(*values),
            "ends_with": lambda: column.endswith(*values),
            "contains": lambda: column.contains(*values),
        }
        return _test(leaf, column, values, **own)

    return _spell(node, spell)
