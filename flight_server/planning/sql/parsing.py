"""SQL text as a tree that can reach nothing but indexes, and that means the same whenever it runs."""

from __future__ import annotations

from collections.abc import Sequence

from sqlglot import Token, TokenType, exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ParseError, SqlglotError

from flight_server.planning.clock import moment
from flight_server.planning.sql.variables import mark_columns
from shardflight.errors import InvalidRequest
from shardflight.request import MAX_NESTING

Node = exp.Expr

MAX_SQL_TOKENS = 250_000
# sqlglot would read match(...) as MySQL's MATCH ... AGAINST.
MATCH = "match_text"

_DIALECT = DuckDB()
_OPENING = (TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE)
_CLOSING = (TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE)
_CLOCKS = {"now", "current_timestamp", "get_current_timestamp", "transaction_timestamp"}
_LOCAL_CLOCKS = {"localtimestamp", "current_localtimestamp"}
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
    """`what` names the text in errors. Each of `parameters` is a constant."""
    tree = parse_unbound(text, what)
    try:
        return tree.transform(lambda node: _settled(node, now, parameters), copy=False)
    except RecursionError:
        raise _too_deep(what) from None


def parse_unbound(text: str, what: str) -> Node:
    """Every positional parameter is numbered, as in $1."""
    try:
        trees = [tree for tree in _DIALECT.parser().parse(_tokens(text, what), text) if tree is not None]
    except ParseError as error:
        first = error.errors[0] if error.errors else {}
        cause = str(first.get("description", error)).partition(" for <class")[0].partition(" but got <")[0]
        place = f"line {first.get('line')}, column {first.get('col')}, near {first.get('highlight')!r}"
        hint = (
            ' A name with "-" or "*" in it needs double quotes.'
            if first.get("highlight") in ("-", "*")
            else ""
        )
        raise InvalidRequest(f"{what} has a syntax error at {place}: {cause}.{hint}") from None
    except SqlglotError as error:
        raise InvalidRequest(f"{what} cannot be read ({error}); check its quotes.") from None
    except RecursionError:
        raise _too_deep(what) from None
    trees = [tree for tree in trees if not isinstance(tree, exp.Semicolon)]
    if len(trees) != 1:
        raise InvalidRequest(f"{what} must be one statement, not {len(trees)}.")
    mark_columns(trees[0])
    return trees[0]


def render(node: Node) -> str:
    return _DIALECT.generate(node, comments=False)


def function_name(node: Node) -> str:
    if isinstance(node, exp.Anonymous):
        return node.name.lower()
    return node.sql_name().lower() if isinstance(node, exp.Func) else ""


def is_volatile(tree: Node) -> bool:
    return any(function_name(node) in _VOLATILE for node in tree.find_all(exp.Func))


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
    tokens = _DIALECT.tokenize(text)
    if len(tokens) > MAX_SQL_TOKENS:
        raise InvalidRequest(f"{what} has {len(tokens):,} tokens, over the limit of {MAX_SQL_TOKENS:,}.")
    depth, marks = 0, 0
    changed = []
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        depth += (token.token_type in _OPENING) - (token.token_type in _CLOSING)
        if depth > MAX_NESTING:
            raise _too_deep(what)
        place = (token.line, token.col, token.start, token.end)
        if following is not None and _is_split_shift(token, following):
            raise InvalidRequest(
                f"{what} has a syntax error at line {following.line}, column {following.col}: "
                f"{token.text!r} is repeated."
            )
        calls = following is not None and following.token_type is TokenType.L_PAREN
        if calls and token.text.lower() == "match" and token.token_type is not TokenType.STRING:
            changed.append(Token(TokenType.VAR, MATCH, *place))
        elif token.token_type is TokenType.PLACEHOLDER:
            marks += 1
            changed += [Token(TokenType.PARAMETER, "$", *place), Token(TokenType.NUMBER, str(marks), *place)]
        else:
            changed.append(token)
    return changed


def _is_split_shift(token: Token, following: Token) -> bool:
    """sqlglot would read `a > > 1` as a shift of bits."""
    repeated = token.token_type is following.token_type and token.token_type in (TokenType.GT, TokenType.LT)
    return repeated and following.start > token.end + 1


def _settled(node: Node, now: int, parameters: Sequence[Node]) -> Node:
    if isinstance(node, exp.Placeholder):
        if not node.name.isdigit() or not 1 <= int(node.name) <= len(parameters):
            raise InvalidRequest(f"The parameter ${node.name} has no value; bind one, or write it in.")
        return parameters[int(node.name) - 1].copy()
    name = function_name(node)
    if name in _FORBIDDEN or name.startswith(_FORBIDDEN_PREFIXES):
        raise InvalidRequest(f"SQL here cannot call {name}(): it reads indexes and nothing else.")
    if name in _CLOCKS or name in _LOCAL_CLOCKS or name == "current_date":
        kind = "TIMESTAMPTZ" if name in _CLOCKS else "DATE" if name == "current_date" else "TIMESTAMP"
        text = moment(now).replace(tzinfo=None).isoformat(" ")
        return exp.cast(exp.Literal.string(text[:10] if kind == "DATE" else text), kind, dialect=_DIALECT)
    return node


def _too_deep(what: str) -> InvalidRequest:
    return InvalidRequest(f"{what} is nested deeper than the limit of {MAX_NESTING}; flatten it.")
