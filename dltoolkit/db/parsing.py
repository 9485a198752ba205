"""Which tables and macros a piece of SQL names, according to DuckDB's parser."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

import duckdb

from dltoolkit.db.database import Connection, literal, scalar

# Among the names of SQL that lists what the database holds.
LISTING = {"show", "information_schema", "duckdb_tables", "duckdb_views", "duckdb_columns"}

_MAX_KEPT, _MAX_KEPT_LENGTH = 1000, 10_000
_kept: dict[str, frozenset[str]] = {}  # A batch asks the same of every run.


def names_in(db: Connection, sql: str) -> frozenset[str]:
    """In lower case. Columns, aliases, comments and the SQL's own WITH clauses are not names."""
    if sql in _kept:
        return _kept[sql]
    brief = "skip_empty := true, skip_null := true, skip_default := true"
    tree = json.loads(scalar(db, f"SELECT json_serialize_sql({literal(sql)}, {brief})"))
    if tree["error"]:
        return frozenset(() if tree["error_type"] == "parser" else _tokens(sql))
    names = frozenset(_names(db, tree, frozenset(), in_arguments=False))
    if len(_kept) < _MAX_KEPT and len(sql) < _MAX_KEPT_LENGTH:
        _kept[sql] = names
    return names


def _names(db: Connection, node: Any, own: frozenset[str], in_arguments: bool) -> Iterator[str]:
    """`own` are the WITH clauses in scope. A table function's arguments may name tables too."""
    if isinstance(node, dict):
        if "cte_map" in node:
            own, in_arguments = own | {node.get("cte_name", "").lower()}, False
            for clause in node.pop("cte_map").get("map", ()):
                yield from _names(db, clause["value"], own, in_arguments)
                own |= {clause["key"].lower()}
        match node:
            case {"show_type": "SHOW_SPECIAL" | "SHOW_FROM"}:
                yield "show"
            case {"table_name": name} if node.get("schema_name") or name.lower() not in own:
                yield from (str(node.get("schema_name", name)).lower(), name.lower())
            case {"function_name": "query", "arguments": [{"expression": {"literal": given}}]}:
                yield from names_in(db, given.get("text", ""))
            case {"function_name": name}:
                yield name.lower()
            case {"column_names": [*_, name]} | {"text": name} if in_arguments:
                yield from {name.lower().rpartition(".")[2]} - own
            case {"type": "TABLE_FUNCTION"}:
                in_arguments = True
        node = node.values()
    for child in node:
        if isinstance(child, dict | list):
            yield from _names(db, child, own, in_arguments)


def _tokens(sql: str) -> Iterator[str]:
    """DuckDB gives a tree only for SELECT. In COPY and the like, any token but an alias counts."""
    data = sql.encode(errors="replace")
    starts = [start for start, _ in duckdb.tokenize(data.decode())]
    spans = itertools.pairwise([0, *starts, len(data)])
    tokens = [data[start:end].decode().strip().lower() for start, end in spans]
    for before, token in itertools.pairwise(tokens):
        if before not in ("as", "by"):
            yield token.strip("\"'")
