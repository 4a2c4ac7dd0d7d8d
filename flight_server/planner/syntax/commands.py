"""SHOW and EXPLAIN, which sqlglot does not parse, as the queries that they stand for."""

from __future__ import annotations

import re

from shardflight.errors import InvalidRequest

_SPACE = r"(?:\s|--[^\n]*+|/\*(?:[^*]|\*(?!/))*+\*/)"
_EXPLAIN = re.compile(rf"{_SPACE}*+explain\b{_SPACE}*+(analy[sz]e\b)?", re.IGNORECASE)
_SHOW = re.compile(rf"{_SPACE}*+show\b", re.IGNORECASE)
_SCHEMA = r"""(?: (?:from|in) (?:(?:"?shardflight"?\.)?"?main"?|"?shardflight"?))?"""
_FORMS = {
    rf"tables{_SCHEMA}": "SELECT table_name AS name FROM information_schema.tables ORDER BY 1",
    rf"tables{_SCHEMA} ((?:not )?i?like '(?:[^']|'')*+')": (
        "SELECT table_name AS name FROM information_schema.tables WHERE table_name {} ORDER BY 1"
    ),
    "all tables": """
        SELECT t.table_catalog AS database, t.table_schema AS schema, table_name AS name,
            list(column_name ORDER BY ordinal_position) FILTER (column_name IS NOT NULL) AS column_names,
            list(data_type ORDER BY ordinal_position) FILTER (column_name IS NOT NULL) AS column_types,
            false AS temporary
        FROM information_schema.tables t LEFT JOIN information_schema.columns c USING (table_name)
        GROUP BY 1, 2, 3 ORDER BY 3""",
    "databases": "SELECT DISTINCT catalog_name AS database_name FROM information_schema.schemata",
    "schemas": """
        SELECT catalog_name AS database_name, schema_name, true AS current
        FROM information_schema.schemata""",
    "columns (?:from|in) (.*)": "DESCRIBE {}",
}
_SHOWN = {
    re.compile(rf" {form}(?:;|{_SPACE})*+".replace(" ", f"{_SPACE}++"), re.IGNORECASE | re.DOTALL): query
    for form, query in _FORMS.items()
}


def explained_statement(sql: str) -> str | None:
    """Returns what follows EXPLAIN, at the line and column where it stood, or None for other SQL."""
    if (found := _EXPLAIN.match(sql)) is None:
        return None
    if found[1]:
        raise InvalidRequest("EXPLAIN plans a statement and does not run it; leave out ANALYZE.")
    statement = re.sub(".", " ", found[0]) + sql[found.end() :]
    if _EXPLAIN.match(statement) or not statement.strip():
        raise InvalidRequest("Write EXPLAIN once, before a SELECT.")
    return statement


def as_query(sql: str) -> str:
    """Returns the query that a SHOW stands for, the one that an EXPLAIN is about, or else the SQL itself."""
    sql = explained_statement(sql) or sql
    if (show := _SHOW.match(sql)) is None:
        return sql
    for form, query in _SHOWN.items():
        if found := form.fullmatch(sql, show.end()):
            return query.format(*found.groups())
    raise InvalidRequest(
        "SHOW takes TABLES, TABLES LIKE 'pattern', ALL TABLES, COLUMNS FROM a table, SCHEMAS or DATABASES."
    )
