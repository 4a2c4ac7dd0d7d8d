"""SQL text as a tree that can reach nothing but indexes, and that means the same whenever it runs."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from sqlglot import Token, TokenType, exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ParseError, SqlglotError

from flight_server.core.cancellation import current_cancellation
from flight_server.operators.database import SqlError
from flight_server.operators.duck import ask_parser
from flight_server.operators.introspection import expression_name
from flight_server.planner.syntax.budgets import LimitedParser, tokenize
from flight_server.planner.syntax.catalog_names import CATALOG
from flight_server.planner.syntax.fidelity import interval_cast, masked, syntax_fault, unmask
from flight_server.planner.syntax.variables import mark_columns
from shardflight.errors import InvalidRequest
from shardflight.protocol.request import MAX_NESTING

Node = exp.Expr

# sqlglot would read match(...) as MySQL's MATCH ... AGAINST.
MATCH = "match_text"
# In the meta of a parsed statement: its text depends on the time.
READS_CLOCK = "reads clock"

_DIALECT = DuckDB()
_OPENING = (TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE)
_CLOSING = (TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE)
_CLOCKS = {"now", "current_timestamp", "get_current_timestamp", "transaction_timestamp"}
_CLOCK_TYPES = {
    **dict.fromkeys((*_CLOCKS, "ago"), "TIMESTAMPTZ"),
    **dict.fromkeys(("localtimestamp", "current_localtimestamp"), "TIMESTAMP"),
    "current_date": "DATE",
}
_NODE_CLOCKS = ("current_time", "get_current_time", "localtime", "current_localtime", "today")
# DuckDB would give the name of its own database.
_CATALOG_NAMES = ("current_database", "current_catalog")
_VOLATILE = {"rand", "random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid"}
_FORBIDDEN = {"current_setting", "getenv", "getvariable", "setseed", "nextval", "currval", "write_log"}
_FORBIDDEN_PREFIXES = (
    "sleep",
    "pg_",
    "pragma_",
    "duckdb_",
    "json_serialize",
    "json_deserialize",
    "json_execute",
)


def parse(text: str, what: str, now: int, parameters: Sequence[Node] = ()) -> Node:
    """Parses SQL, and binds the clock and the constant `parameters`. `what` names the text in errors."""
    tree = parse_unbound(text, what)
    try:
        _name_outputs(tree)
        tree.meta[READS_CLOCK] = reads_clock(tree)
        return tree.transform(lambda node: _bound(node, now, parameters), copy=False)
    except RecursionError:
        raise _too_deep(what) from None


def parse_unbound(text: str, what: str) -> Node:
    """Parses SQL without binding it, and numbers every positional parameter, as in $1."""
    try:
        tokens = _tokens(text, what)
        trees = [tree for tree in LimitedParser(len(tokens), what).parse(tokens, text) if tree is not None]
    except ParseError as error:
        first = error.errors[0] if error.errors else {}
        cause = str(first.get("description", error)).partition(" for <class")[0].partition(" but got <")[0]
        cause = "something is missing here" if cause.startswith("Required keyword") else cause
        raise _syntax_error(
            what, first.get("line"), first.get("col"), first.get("highlight"), cause
        ) from None
    except SqlglotError as error:
        raise InvalidRequest(f"{what} cannot be read ({error}); check its quotes.") from None
    except RecursionError:
        raise _too_deep(what) from None
    trees = [tree for tree in trees if not isinstance(tree, exp.Semicolon)]
    if len(trees) != 1:
        raise InvalidRequest(f"{what} must be one statement, not {len(trees)}.")
    unmask(trees[0])
    if (offset := syntax_fault(text, trees[0])) is not None:
        at = next((token for token in tokens if token.end >= offset), tokens[-1])
        raise _syntax_error(what, at.line, at.col, text[at.start : at.end + 1], "DuckDB does not expect it")
    mark_columns(trees[0])
    _join_member_names(trees[0])
    return trees[0]


def _join_member_names(tree: Node) -> None:
    """Writes `(t.a).b` in a WHERE as `t.a.b`, which an index can test. Elsewhere it may name a column."""
    for dot in reversed([*tree.find_all(exp.Dot)]):
        if isinstance(dot.this, exp.Paren) and isinstance(dot.expression, exp.Identifier):
            owner = first = dot.this.this
            while isinstance(first, exp.Dot) and isinstance(first.expression, exp.Identifier):
                first = first.this
            is_name = isinstance(first, exp.Column) and bool(first.table) and not first.is_star
            clause = dot.find_ancestor(exp.Where, exp.Select) if is_name else None
            if isinstance(clause, exp.Where) and isinstance(clause.parent, exp.Select):
                dot.set("this", owner)


def render(node: Node) -> str:
    current_cancellation().check()
    return _DIALECT.generate(node, comments=False)


def default_name(expression: Node) -> str | None:
    """Returns what DuckDB calls a column that has no alias."""
    try:
        return ask_parser(expression_name, render(expression))
    except SqlError:
        return None


def function_name(node: Node) -> str:
    if isinstance(node, exp.Anonymous):
        return node.name.lower()
    return node.sql_name().lower() if isinstance(node, exp.Func) else ""


def is_volatile(tree: Node) -> bool:
    return any(function_name(node) in _VOLATILE for node in tree.find_all(exp.Func))


def moment(now: int) -> datetime:
    try:
        return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=now)
    except OverflowError:
        raise InvalidRequest("'now' must be milliseconds since 1970, before the year 10000.") from None


def reads_clock(tree: Node) -> bool:
    """Returns whether a tree that is not yet bound depends on the current time."""
    return any(
        function_name(node) in (*_CLOCK_TYPES, *_NODE_CLOCKS)
        or (function_name(node) == "age" and len(node.expressions) < 2)
        for node in tree.find_all(exp.Func)
    )


def conjuncts(condition: Node | None) -> list[Node]:
    found, waiting = [], [] if condition is None else [condition]
    while waiting:
        node = waiting.pop().unnest()
        if isinstance(node, exp.And):
            waiting += [node.right, node.left]
        else:
            found.append(node)
    return found


def _tokens(text: str, what: str) -> list[Token]:
    tokens = tokenize(text, what)
    depth, marks = 0, 0
    changed = []
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        depth += (token.token_type in _OPENING) - (token.token_type in _CLOSING)
        if depth > MAX_NESTING:
            raise _too_deep(what)
        place = (token.line, token.col, token.start, token.end)
        if following is not None and _is_at_name(text, token, following):
            raise InvalidRequest(
                f'{what} needs double quotes around a name with "@" in it: write "@{following.text[:200]}".'
            )
        calls = following is not None and following.token_type is TokenType.L_PAREN
        if calls and token.text.lower() == "match" and token.token_type is not TokenType.STRING:
            changed.append(Token(TokenType.VAR, MATCH, *place))
        elif token.token_type is TokenType.PLACEHOLDER:
            marks += 1
            changed += [Token(TokenType.PARAMETER, "$", *place), Token(TokenType.NUMBER, str(marks), *place)]
        elif changed and _is_spelt_interval(changed[-1], token):
            changed[-1:] = interval_cast(token)
        else:
            changed.append(masked(token) if calls else token)
    return changed


def _is_at_name(text: str, token: Token, following: Token) -> bool:
    """Returns whether the tokens spell a name like @timestamp, which DuckDB reads as abs(timestamp)."""
    is_sign = token.token_type is TokenType.PARAMETER and token.text == "@"
    return is_sign and following.start == token.end + 1 and text[following.start].isalpha()


def _is_spelt_interval(before: Token, token: Token) -> bool:
    kinds = (before.token_type, token.token_type)
    return kinds == (TokenType.INTERVAL, TokenType.STRING) and any(map(str.isalpha, token.text))


def _name_outputs(tree: Node) -> None:
    """Names columns after their text now, so that no clock, bound value or rewrite can change a name."""
    for item in [*tree.selects] if isinstance(tree, exp.Query) else ():
        varies = any(
            isinstance(each, exp.Placeholder | exp.Query)
            or function_name(each) in (*_CLOCK_TYPES, *_CATALOG_NAMES)
            for each in item.walk()
        )
        is_star = item.is_star and not isinstance(item, exp.Query)
        if varies and not (item.alias or is_star or item.find(exp.Columns)):
            name = exp.to_identifier(default_name(item) or render(item), quoted=True)
            item.replace(exp.Alias(this=item.copy(), alias=name))


def _bound(node: Node, now: int, parameters: Sequence[Node]) -> Node:
    if isinstance(node, exp.Placeholder):
        if not node.name.isdigit() or not 1 <= int(node.name) <= len(parameters):
            raise InvalidRequest(f"The parameter ${node.name} has no value; bind one, or write it in.")
        return parameters[int(node.name) - 1].copy()
    name = function_name(node)
    if name in _FORBIDDEN or name.startswith(_FORBIDDEN_PREFIXES):
        raise InvalidRequest(f"SQL here cannot call {name}(): it reads indexes and nothing else.")
    if name in _CATALOG_NAMES:
        return exp.cast(exp.Literal.string(CATALOG), "VARCHAR")
    if (kind := _CLOCK_TYPES.get(name)) is None:
        return node
    text = moment(now).replace(tzinfo=None).isoformat(" ")
    fixed = exp.cast(exp.Literal.string(text[:10] if kind == "DATE" else text), kind, dialect=_DIALECT)
    if name != "ago":
        return fixed
    if len(node.expressions) != 1:
        raise InvalidRequest("Write ago() with one interval, as in ago(INTERVAL 1 HOUR).")
    span = node.expressions[0].transform(lambda each: _bound(each, now, parameters))
    return exp.paren(exp.Sub(this=fixed, expression=exp.cast(exp.paren(span), "INTERVAL")))


def _syntax_error(what: str, line: object, column: object, near: object, cause: str) -> InvalidRequest:
    hint = ' A name with "-" or "*" in it needs double quotes.' if near in ("-", "*") else ""
    hint = " Quote a name with double quotes." if near == "`" else hint
    return InvalidRequest(
        f"{what} has a syntax error at line {line}, column {column}, near {near!r}: {cause}.{hint}"
    )


def _too_deep(what: str) -> InvalidRequest:
    return InvalidRequest(f"{what} is nested deeper than the limit of {MAX_NESTING}; flatten it.")
