"""Makes sqlglot, a lenient translator between dialects, read SQL exactly as DuckDB would."""

from __future__ import annotations

import msgspec
from sqlglot import Token, TokenType, exp
from sqlglot.dialects.duckdb import DuckDB

from flight_server.operators.duck import ask_parser
from flight_server.operators.introspection import syntax_error

# Planning reasons about these. sqlglot would rewrite some of the others, and change their meaning.
_UNDERSTOOD = {
    *("STARTS_WITH", "ENDS_WITH", "CONTAINS", "LIST_CONTAINS", "LIST_HAS", "ARRAY_CONTAINS", "ARRAY_HAS"),
    *("COALESCE", "IFNULL", "GREATEST", "LEAST", "COLUMNS", "TODAY", "CAST", "TRY_CAST"),
    *("EXTRACT", "POSITION", "SUBSTRING", "TRIM", "OVERLAY", "STRING_AGG", "GROUP_CONCAT", "LISTAGG"),
    *(name for name, kind in exp.FUNCTION_BY_NAME.items() if issubclass(kind, exp.AggFunc)),
}
_VERBATIM = DuckDB.parser_class.FUNCTIONS.keys() - _UNDERSTOOD
_INTERVAL_CAST = DuckDB().tokenize("CAST(AS INTERVAL)")
_MASK = "\0"


class _ParseResult(msgspec.Struct):
    error_message: str = ""
    position: str = "0"


def masked(name: Token) -> Token:
    """Disguises a function's name, so that sqlglot does not know it and leaves the call alone."""
    if name.token_type is not TokenType.VAR or name.text.upper() not in _VERBATIM:
        return name
    return Token(TokenType.VAR, _MASK + name.text, name.line, name.col, name.start, name.end)


def interval_cast(text: Token) -> list[Token]:
    """Returns INTERVAL '5 mins' as a cast. sqlglot would write INTERVAL '5' MINS: 5 seconds, aliased."""
    cast, opening, as_, interval, closing = (
        Token(each.token_type, each.text, text.line, text.col, text.start, text.end)
        for each in _INTERVAL_CAST
    )
    return [cast, opening, text, as_, interval, closing]


def unmask(tree: exp.Expr) -> None:
    for node in tree.find_all(exp.Anonymous, exp.Identifier):
        if isinstance(node.this, str) and not node.args.get("quoted"):
            node.set("this", node.this.removeprefix(_MASK))


def syntax_fault(text: str, tree: exp.Expr) -> int | None:
    """Returns where DuckDB's parser stops in a query or a condition, allowing keywords as field names."""
    is_statement = isinstance(tree, exp.Query | exp.Describe | exp.Summarize)
    if not (is_statement or isinstance(tree, exp.Condition)):
        return None
    letters = list(text)
    for name in tree.find_all(exp.Identifier):
        if not name.quoted and "start" in name.meta:
            start, end = name.meta["start"], name.meta["end"] + 1
            letters[start:end] = "x" * (end - start)
    prefix = "" if is_statement else "SELECT "
    sql = (prefix + "".join(letters)).replace("\0", " ")
    if (answer := ask_parser(syntax_error, sql)) is None:
        return None
    result = msgspec.json.decode(answer, type=_ParseResult)
    if not result.error_message.startswith("syntax error"):
        return None
    return len(sql.encode()[: int(result.position)].decode(errors="ignore")) - len(prefix)
