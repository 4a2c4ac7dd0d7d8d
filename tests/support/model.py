"""A seeded index kept in memory: its mapping, its documents, and the columns that a right read gives.

A document is a tree of dicts, lists and `Value`s. It shares no code with the product.
"""

import copy
import json
import re
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial

import numpy as np
import pyarrow as pa

from tests.support import leaves
from tests.support.leaves import Leaf, Value

NAMES = [
    "a",
    "b",
    "ab",
    "Name",
    "with space",
    "é",
    "@t",
    "it's",
    'q"',
    "a-b",
    "0",
    "x/y",
    "select",
    "_u",
    "[0]",
]
NULL = Value("null", None)


@dataclass
class Branch:
    members: dict
    nested: bool = False

    @property
    def mapping(self):
        properties = {name: member.mapping for name, member in self.members.items() if member.mapping}
        return {"properties": properties, **({"type": "nested"} if self.nested else {})}


def random_branch(rng, depth, size, unsupported):
    members = {}
    for name in rng.sample(NAMES, size):
        if depth and rng.random() < 0.25:
            members[name] = replace(
                random_branch(rng, depth - 1, rng.randint(1, 3), unsupported), nested=rng.random() < 0.3
            )
        else:
            members[name] = leaves.random_leaf(rng, unsupported)
    return Branch(members)


def draw_without(draw, kind, unsupported, rng):
    while leaves.names_any(f"{kind} {(value := draw(rng)).literal}", unsupported):
        pass
    return value


def walk(branch, above=()):
    """Each field's path, and the fields along it."""
    for name, member in branch.members.items():
        yield (name,), (*above, member)
        if isinstance(member, Branch):
            for rest, chain in walk(member, (*above, member)):
                yield (name, *rest), chain


def items(node):
    return [item for each in node for item in items(each)] if isinstance(node, list) else [node]


def cells(document, path):
    """What was written at a path, through any lists on the way."""
    found = [document]
    for name in path:
        found = [each[name] for each in items(found) if isinstance(each, dict) and name in each]
    return found


def are_several(field, values, merges_repeats):
    values = [value for value in values if value is not None]
    return len(set(values) if merges_repeats and field.type == pa.string() else values) > 1


def merges_repeats(leaf):
    """Whether `exact` takes ["a", "a"] for "a": where doc values, which cannot tell, may serve the field."""
    return leaf.mapping.get("type") in ("keyword", "ip") and leaf.mapping.keys().isdisjoint(
        ("ignore_above", "normalizer", "null_value", "doc_values")
    )


def as_written(leaf, value, has_fractions):
    """A number as a transfer reads it. One that its column cannot hold is left to `_unmapped`."""
    text = str(json.loads(value.literal, parse_float=str))
    if not re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", text):
        return None
    number = Decimal(text)
    if pa.types.is_floating(leaf.type) or has_fractions:
        is_rounded = text.lstrip("-").isdigit() and Decimal(float(number)) != number
        return None if is_rounded else float(number)
    limits = np.iinfo(leaf.type.to_pandas_dtype())
    return int(number) if limits.min <= number <= limits.max else None


class Model:
    def __init__(self, rng, unsupported=()):
        """No mapping, and no value after the name of its type, matches a pattern in `unsupported`."""
        self.rng = rng
        self.root = random_branch(rng, depth=2, size=12, unsupported=unsupported)
        self.documents = {}
        self.merges = True
        self.indexed_lists = set()
        members = self.root.members
        self.strict = rng.random() < 0.3
        """With `dynamic: false`, "late" is mapped only after documents have been written with it."""
        self.mapped_late = set()
        self.late_is_mapped = False
        members |= {"late": leaves.integer(rng)} if self.strict else leaves.dynamic_leaves()
        members["copied"] = Leaf(
            {"type": "keyword", "copy_to": "copy"}, pa.string(), leaves.text_value, order=str.encode
        )
        members["copy"] = replace(members["copied"], mapping={"type": "keyword"})
        members["rank"] = Leaf({"type": "long"}, pa.int64(), lambda rng: leaves.same(*[rng.randrange(9)] * 2))
        self.fields = dict(walk(self.root))
        for path in self.leaf_paths():
            leaf = self.fields[path][-1]
            leaf.draw = partial(draw_without, leaf.draw, leaf.type, unsupported)
        self.list_odds = {path: rng.choice([0, 0, 0.02, 0.3]) for path in self.fields}
        self.alias = rng.choice([path for path in self.leaf_paths() if self._may_be_aliased(path)])

    def leaf_paths(self):
        return [path for path, chain in self.fields.items() if isinstance(chain[-1], Leaf)]

    def is_nested(self, path):
        return any(getattr(field, "nested", False) for field in self.fields[path])

    def _may_be_aliased(self, path):
        mapping = self.fields[path][-1].mapping
        return mapping and "enabled" not in mapping and path != ("late",) and not self.is_nested(path)

    def first_mapping(self):
        mapping = self.root.mapping
        mapping["properties"].pop("late", None)
        mapping["properties"]["alias"] = {"type": "alias", "path": ".".join(self.alias)}
        return mapping | ({"dynamic": False} if self.strict else {})

    # ---- Writing

    def write(self, key):
        """Draws the document with this id, and returns its text."""
        self.documents[key] = self._draw(self.root, ())
        if self.late_is_mapped:
            self.mapped_late.add(key)
        style = self.rng.choice([(",", ":"), (",", ":"), (", ", ": "), (' /* " */ , ', "\t:")])
        return self._text(self.documents[key], self.root, style)

    def mapping_document(self):
        """A document from which the dynamic fields get their types."""
        guessed = {name: leaf for name, leaf in self.root.members.items() if not leaf.mapping}
        return self._text(
            {name: leaf.draw(self.rng) for name, leaf in guessed.items()}, self.root, (",", ":")
        )

    def _draw(self, field, path):
        if isinstance(field, Leaf):
            return field.draw(self.rng)
        names = self.rng.sample(list(field.members), len(field.members))
        return {
            name: self._cell(field.members[name], (*path, name)) for name in names if self.rng.random() < 0.8
        }

    def _cell(self, field, path):
        rng, is_leaf = self.rng, isinstance(field, Leaf)
        if rng.random() < 0.05:
            return NULL
        if is_leaf and not field.may_be_listed:
            return self._draw(field, path)
        if rng.random() < (0.6 if self.is_nested(path) and not is_leaf else self.list_odds[path]):
            drawn = [self._draw(field, path) for _ in range(rng.randint(2, 3))]
            drawn += drawn[:1] * (rng.random() < 0.2)
            if is_leaf and field.may_hold_nulls and rng.random() < 0.3:
                return [drawn[:1], NULL, *drawn[1:]]
            return drawn
        one = self._draw(field, path)
        return rng.choice([[], [one]]) if rng.random() < 0.06 else one

    def _text(self, node, field, style):
        comma, colon = style
        if isinstance(node, Value):
            return node.literal
        if isinstance(node, list):
            return f"[{comma.join(self._text(each, field, style) for each in node)}]"
        entries = (
            json.dumps(key, ensure_ascii=self.rng.random() < 0.5) + colon + self._text(value, member, style)
            for key, value, member in self._entries(node, field)
        )
        return f"{{{comma.join(entries)}}}"

    def _entries(self, node, branch):
        """Some members of an object are written beside it, with dotted keys."""
        for name, value in node.items():
            member = branch.members[name]
            if isinstance(value, dict) and not member.nested and self.rng.random() < 0.3:
                dotted = {key: each for key, each in value.items() if self.rng.random() < 0.7}
                for key, inner, field in self._entries(dotted, member):
                    yield f"{name}.{key}", inner, field
                value = {key: each for key, each in value.items() if key not in dotted}
                if dotted and not value:
                    continue
            yield name, value, member

    # ---- Reading

    def transferred(self):
        """The model of a read with `values="source"`."""
        model = copy.deepcopy(self, {id(NULL): NULL})
        model.merges = False
        # These stay lists, although the numbers that make them so may be left to `_unmapped`.
        model.indexed_lists = {path for name in self.root.members for path in self._lists_under(name)}
        for path, chain in model.fields.items():
            leaf = chain[-1]
            if isinstance(leaf, Leaf) and (pa.types.is_integer(leaf.type) or pa.types.is_floating(leaf.type)):
                written = [cell for document in model.documents.values() for cell in cells(document, path)]
                values = [each for each in items(written) if each.literal != "null"]
                has_fractions = any(re.search(r"\.\d*[1-9]", each.literal) for each in values)
                for each in values:
                    object.__setattr__(each, "exact", as_written(leaf, each, has_fractions))
                leaf.type = pa.float64() if has_fractions or pa.types.is_floating(leaf.type) else leaf.type
        return model

    def merges_at(self, path):
        return self.merges and merges_repeats(self.fields[path][-1]) and path != ("copy",)

    def whole_column(self, name, keys):
        """A top-level field's type and exact values."""
        field = self.root.members[name]
        lists = {*self._lists_under(name), *self.indexed_lists}
        values = [self._exact(field, (name,), self.documents[key].get(name), lists) for key in keys]
        return self._type(field, (name,), lists), values

    def _lists_under(self, name):
        written = [each.get(name) for each in self.documents.values()]
        return self._lists(self.root.members[name], (name,), written)

    def _lists(self, field, path, written):
        groups = [[each for each in items(cell) if each is not NULL] for cell in written if cell is not None]
        if isinstance(field, Leaf):
            if any(
                are_several(field, [each.exact for each in group], self.merges_at(path)) for group in groups
            ):
                yield path
            return
        if field.nested or any(len(group) > 1 for group in groups):
            yield path
        for name, member in field.members.items():
            yield from self._lists(member, (*path, name), [each.get(name) for each in items(groups)])

    def _type(self, field, path, lists):
        if isinstance(field, Leaf):
            one = field.type
        else:
            members = sorted(field.members.items())
            one = pa.struct({name: self._type(member, (*path, name), lists) for name, member in members})
        return pa.list_(one) if path in lists else one

    def _exact(self, field, path, cell, lists):
        def one(item):
            if isinstance(item, Value):
                return item.exact
            members = field.members.items()
            return {
                name: self._exact(member, (*path, name), item.get(name), lists) for name, member in members
            }

        values = [] if cell is None else [one(item) for item in items(cell)]
        return shaped(values, path in lists, isinstance(cell, list))

    def flat_values(self, path, key, indexed):
        """A leaf's values in one document, and whether they stand for a list even if there is none."""
        leaf = self.fields[path][-1]
        written = cells(self.documents[key], path)
        if not (indexed and leaf.doc_values and not self.is_nested(path)):
            written = [cell for cell in written if cell is not NULL]
            return [each.exact for each in items(written)], any(isinstance(cell, list) for cell in written)
        if path == ("copy",):
            written += cells(self.documents[key], ("copied",))
        if path == ("late",) and key not in self.mapped_late:
            written = []
        values = [leaf.indexed_null if each is NULL else each.indexed for each in items(written)]
        values = [value for value in values if value is not None]
        return sorted(set(values) if leaf.type == pa.string() else values, key=leaf.order), False


def shaped(values, is_list, written_as_list):
    present = [value for value in values if value is not None]
    if is_list:
        return values if present or written_as_list else None
    return present[0] if present else None
