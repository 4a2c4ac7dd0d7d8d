"""Names in SQL as the field paths that they mean."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import pyarrow as pa
from sqlglot import exp

from flight_server.core.cancellation import current_cancellation
from flight_server.operators.duck import internal_name
from flight_server.planner.semantics.scopes import Relation
from flight_server.planner.semantics.value_types import ValueType, field_type
from flight_server.planner.syntax.parsing import Node, render
from flight_server.spi.namespace import Namespace
from shardflight.errors import InvalidRequest, suggest


class Resolver:
    """Finds the columns that names in SQL mean. Letter case counts only where it tells two apart."""

    def __init__(self, namespace: Namespace, alias: str = "") -> None:
        self.names = namespace
        self._alias = alias.lower()

    def is_named_in(self, parts: Sequence[str]) -> bool:
        return len(parts) > 1 and parts[0].lower() == self._alias

    def find(self, parts: Sequence[str]) -> tuple[str, Sequence[str]] | None:
        """Returns the path that the parts name, and the keys that they go on to name inside its JSON."""
        for rest in (parts[1:], parts) if self.is_named_in(parts) else (parts,):
            for length in range(len(rest), 0, -1):
                path = self._path(".".join(rest[:length]))
                if path is not None and (length == len(rest) or self.names.is_json(path)):
                    return path, rest[length:]
        return None

    def meant_by(self, parts: Sequence[str]) -> list[str]:
        """Returns the longest path that the parts begin with, in any case of its letters."""
        starts = (".".join(parts[:length]).lower() for length in range(len(parts), 0, -1))
        return [*next(filter(None, map(self.names.by_lower_case.get, starts)), ())]

    def resolved(self, tree: Node) -> Node:
        """Returns a copy in which each column is named by its whole path alone."""

        cancellation = current_cancellation()

        def change(node: Node) -> Node:
            cancellation.check()
            parts = name_parts(node)
            if parts is None:
                return node
            found = self.find(parts)
            if found is None:
                in_place = node if node.parent else tree  # the copy of the root has no parent
                raise self.unknown(parts, quoting_hint(in_place))
            reference: Node = exp.column(found[0], quoted=True)
            for key in found[1]:
                reference = exp.Dot(this=reference, expression=exp.to_identifier(key, quoted=True))
            return reference

        return tree.transform(change)

    def value_type(self, field: pa.Field) -> ValueType:
        """Returns the type of a column that is named by its path."""
        return field_type(field, self.names)

    def columns(self, schema: pa.Schema) -> Relation:
        return Relation.of((field.name, self.value_type(field)) for field in schema)

    def unknown(self, parts: Sequence[str], hint: str = "") -> InvalidRequest:
        name = ".".join(parts[1:] if self.is_named_in(parts) else parts)
        return unknown_column(name, self.names.paths, hint)

    def _path(self, name: str) -> str | None:
        if name in self.names.paths:
            return name
        alike = self.names.by_lower_case.get(name.lower(), [])
        if len(alike) > 1:
            raise InvalidRequest(f"{name!r} could be {alike[0]!r} or {alike[1]!r}; write it in that case.")
        return alike[0] if alike else None


def unknown_column(name: str, known: Iterable[str], hint: str = "") -> InvalidRequest:
    return InvalidRequest(f"There is no column {name[:200]!r}.{suggest(name, known)}{hint}")


def quoting_hint(node: Node) -> str:
    """Returns a hint for an unknown name in double quotes that stands where a value would."""
    test = node.parent
    is_value = isinstance(test, exp.Predicate) and node is not test.this
    if not (is_value and isinstance(node, exp.Column) and not node.table and node.this.args.get("quoted")):
        return ""
    text = render(exp.Literal.string(node.name[:200]))
    return f" Double quotes name a column; text takes single quotes: {text}."


def name_parts(node: Node) -> list[str] | None:
    """Returns the parts of a dotted name, or None for anything else."""
    keys: list[str] = []
    while isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
        keys.insert(0, node.expression.name)
        node = node.this
    if not isinstance(node, exp.Column) or isinstance(node.this, exp.Star):
        return None
    return [*(part.name for part in node.parts), *keys]


def paths_in(*trees: Node) -> tuple[str, ...]:
    """Returns the columns that resolved trees name."""
    return tuple(dict.fromkeys(column.name for tree in trees for column in tree.find_all(exp.Column)))


def internal_sql(tree: Node, paths: Sequence[str]) -> str:
    """Returns a resolved tree as SQL over the internal names of `paths`."""
    return render(internal_tree(tree, paths))


def internal_tree(tree: Node, paths: Sequence[str]) -> Node:
    numbers = {path: number for number, path in enumerate(paths)}

    cancellation = current_cancellation()

    def change(node: Node) -> Node:
        cancellation.check()
        return exp.column(internal_name(numbers[node.name])) if isinstance(node, exp.Column) else node

    changed: Node = tree.transform(change)
    return changed
