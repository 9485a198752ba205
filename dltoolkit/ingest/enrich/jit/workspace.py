"""One trace's tables, open for reading and rewriting."""

import json
from collections.abc import Iterable, Mapping
from functools import cached_property

from dltoolkit import database
from dltoolkit.database import Connection, Row, literal
from dltoolkit.ingest.dialects.user_code import is_user_file
from dltoolkit.ingest.enrich.base import Linked
from dltoolkit.ingest.trace import Identity
from dltoolkit.schema import TABLES

# The tables of work that has attribution columns and an `event_id`.
ATTRIBUTED = ("ops", "runtime_calls", "device_events", "host_spans")


def select_rows(rows: Iterable[Mapping[str, object]], types: Mapping[str, str]) -> str:
    """A SELECT of these rows, with NULL where one lacks a column."""
    text = json.dumps(list(rows), ensure_ascii=False)
    return (
        f"SELECT unnest(from_json({literal(text)}, {literal(json.dumps([types]))}), max_depth := 2)"
    )


class Workspace:
    """Traces share the connection, so a working table lasts only while its trace is in hand."""

    def __init__(self, run: Linked, trace: Identity, db: Connection) -> None:
        self.run = run
        self.trace = trace
        self.db = db

    def __getitem__(self, table: str) -> str:
        """A table expression that reads the stored table as it now is."""
        return self.run.table(self.trace.trace_id, table)

    def rows(self, select: str) -> list[Row]:
        return database.rows(self.db, select)

    def define(self, name: str, select: str) -> None:
        self.db.execute(f"CREATE OR REPLACE TABLE {name} AS {select}")

    def write(self, table: str, select: str) -> None:
        self.run.replace(self.db, self.trace.trace_id, table, select)

    def write_rows(self, table: str, rows: list[Row]) -> None:
        if rows:
            self.write(table, select_rows(rows, TABLES[table].types))

    def update(self, table: str, changes: Mapping[str, str], joined: str = "") -> None:
        """Set columns of the table, `t`, to expressions that may read one joined row, `c`."""
        columns = ", ".join(f"{value} AS {name}" for name, value in changes.items())
        join = f"LEFT JOIN ({joined}) c USING (event_id)" if joined else ""
        self.write(
            table,
            f"SELECT t.* REPLACE ({columns}) FROM {self[table]} t {join} "
            "ORDER BY t.file_row_number",
        )

    def user_files(self, files: Iterable[str]) -> set[str]:
        """Those that hold the user's own code."""
        listed = f"SELECT unnest({literal(sorted(set(files)))}::VARCHAR[]) AS file"
        return {row["file"] for row in self.rows(f"FROM ({listed}) WHERE {is_user_file('file')}")}

    @cached_property
    def base_ns(self) -> int:
        return database.scalar(self.db, f"SELECT base_ns FROM {self['traces']}") or 0
