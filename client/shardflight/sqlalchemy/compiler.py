"""SQLAlchemy's expressions in DuckDB's SQL, where that differs from the standard."""

# mypy: allow-untyped-calls, allow-untyped-defs, no-warn-return-any
# SQLAlchemy's compiler is untyped.

from __future__ import annotations

from datetime import date, datetime, time, timedelta
from math import isfinite

from sqlalchemy import types
from sqlalchemy.sql import compiler


class Preparer(compiler.IdentifierPreparer):
    """Quotes every name, since those of indexes and fields follow no rule of SQL's."""

    def quote(self, ident, force=None):
        return ident if getattr(ident, "quote", None) is False else self.quote_identifier(ident)


class Compiler(compiler.SQLCompiler):
    def limit_clause(self, select, **options):
        clauses = (("LIMIT", select._limit_clause), ("OFFSET", select._offset_clause))
        return "".join(f"\n {word} {self.process(it, **options)}" for word, it in clauses if it is not None)

    def visit_empty_set_op_expr(self, type_, expand_op, **options):
        return self.visit_empty_set_expr(type_)

    def visit_empty_set_expr(self, element_types, **options):
        return f"SELECT {', '.join('NULL' for _ in element_types or [None])} WHERE false"

    def visit_ilike_op_binary(self, binary, operator, **options):
        escape = binary.modifiers.get("escape")
        clause = "" if escape is None else f" ESCAPE {self.render_literal_value(escape, types.String())}"
        return self._generate_generic_binary(binary, " ILIKE ", **options) + clause

    def visit_not_ilike_op_binary(self, binary, operator, **options):
        return f"NOT ({self.visit_ilike_op_binary(binary, operator, **options)})"

    def visit_match_op_binary(self, binary, operator, **options):
        return self._call("match", binary, options)

    def visit_regexp_match_op_binary(self, binary, operator, **options):
        return self._call("regexp_matches", binary, options)

    def visit_not_regexp_match_op_binary(self, binary, operator, **options):
        return f"NOT {self._call('regexp_matches', binary, options)}"

    def visit_regexp_replace_op_binary(self, binary, operator, **options):
        return self._call("regexp_replace", binary, options)

    def visit_bitwise_xor_op_binary(self, binary, operator, **options):
        return self._call("xor", binary, options)

    def visit_floordiv_binary(self, binary, operator, **options):
        if all(isinstance(side.type, types.Integer) for side in (binary.left, binary.right)):
            return self._generate_generic_binary(binary, " // ", **options)  # `/` would round to a double
        return super().visit_floordiv_binary(binary, operator, **options)

    def visit_getitem_binary(self, binary, operator, **options):
        return f"as_list({self.process(binary.left, **options)})[{self.process(binary.right, **options)}]"

    def visit_now_func(self, function, **options):
        return "now()"

    def render_literal_value(self, value, type_):
        """Writes a value into the SQL, as Superset has it. SQLAlchemy 1.4 knows only text and numbers."""
        if isinstance(type_, types.TypeDecorator):
            return super().render_literal_value(value, type_)
        if isinstance(value, datetime) and isinstance(type_, types.Date):
            value = value.date()
        if isinstance(value, datetime):
            return f"{'TIMESTAMPTZ' if value.tzinfo else 'TIMESTAMP'} '{value.isoformat(' ')}'"
        if isinstance(value, date | time):
            return f"{'DATE' if isinstance(value, date) else 'TIME'} '{value.isoformat()}'"
        if isinstance(value, timedelta):
            return f"to_microseconds({value // timedelta(microseconds=1)})"
        if isinstance(value, bytes):
            return f"from_hex('{value.hex()}')"
        if isinstance(value, float) and not isfinite(value):
            return f"CAST('{value}' AS DOUBLE)"
        if isinstance(value, list) and isinstance(type_, types.ARRAY):
            items = ((it, type_ if isinstance(it, list) else type_.item_type) for it in value)
            return f"[{', '.join(self.render_literal_value(*each) for each in items)}]"
        return "NULL" if value is None else super().render_literal_value(value, type_)

    def _call(self, name, binary, options):
        arguments = [self.process(binary.left, **options), self.process(binary.right, **options)]
        if flags := binary.modifiers.get("flags"):
            arguments.append(self.render_literal_value(flags, types.String()))
        return f"{name}({', '.join(arguments)})"
