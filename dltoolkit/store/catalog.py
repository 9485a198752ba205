"""A database over stored runs, in which every table and every query is a view.

Views are defined when SQL first names them: defining all of them takes longer than most queries.
"""

import contextlib
import os
import pkgutil
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import duckdb

from dltoolkit.common.errors import QueryError, StoreError, TraceError, reason
from dltoolkit.common.resources import Resources
from dltoolkit.db import database
from dltoolkit.db.database import Row
from dltoolkit.db.threads import SharedDatabase
from dltoolkit.store import library
from dltoolkit.store.analysis import Analysis
from dltoolkit.store.layout import StoredRun
from dltoolkit.store.schema import TABLES
from dltoolkit.store.schema.fleet import FLEET_TABLES

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")
R = TypeVar("R")
FleetTables = Callable[[database.Connection, str], str]  # The SELECT of one. They need the rules.

MAX_WARNED = 20  # Runs. Past that, nobody reads the warnings, and finding them opens every trace.
MEMORY_PER_STORED_BYTE = 20  # With this much room, several queries can run at once.

# Keeps the rows of a table `x` that belong to steady steps.
STEADY = """SEMI JOIN windows w ON w.role = 'steady' AND w.trace_id = x.trace_id
        AND w.rank IS NOT DISTINCT FROM x.rank AND w.step IS NOT DISTINCT FROM x.step"""

_ALIAS = re.compile(r"\b(as|by)\s+(runs|findings)\b")  # As tables, these analyze each run.
_FILE = re.compile(r"'[^'\n]*\.parquet'")  # In a store, it is below the folder `runs`.
_LISTING = {"show", "information_schema", "duckdb_tables", "duckdb_views", "duckdb_columns"}


def names_in(sql: str) -> set[str]:
    """Every word of the SQL. A word that is no table costs nothing, so no parser is needed."""
    return set(re.findall(r"\w+", _ALIAS.sub("", _FILE.sub("", sql.lower()))))


def lists_tables(sql: str) -> bool:
    return bool(names_in(sql) & _LISTING)


def _no_fleet(db: database.Connection, name: str) -> str:
    return database.empty(FLEET_TABLES[name].types)


class Catalog:
    def __init__(
        self,
        runs: Sequence[StoredRun],
        analyses: Mapping[str, Analysis],
        fleet: FleetTables = _no_fleet,
    ) -> None:
        self.runs = runs
        self._analyses = analyses
        self._fleet = fleet
        self._spill = tempfile.TemporaryDirectory(prefix="dltoolkit-")
        self._resources = Resources()
        self.db = database.connect(self._resources, Path(self._spill.name))
        self._shared_db = SharedDatabase(self.db, self._resources.threads)

    def close(self) -> None:
        self.db.close()
        self._spill.cleanup()

    def rows(self, select: str) -> list[Row]:
        """The result of the project's own SQL."""
        with self.reading(), self._refusing_overflow():
            self.prepare(select)
            with self._shared_db.turn() as db:
                return database.rows(db, select)

    def scalar(self, select: str) -> Any:
        return next((value for row in self.rows(select) for value in row.values()), None)

    def arrow(self, select: str) -> "pa.Table":
        with self.reading(), self._refusing_overflow():
            self.prepare(select)
            with self._shared_db.turn() as db:
                return db.sql(select).to_arrow_table()

    def shared(self, build: "Callable[[Catalog], T]") -> T:
        """What `build` makes of these tables. It is called once, however many ask."""
        return self._shared_db.once(build, lambda: build(self))

    def each(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """`function` of each item; side by side if the tables are too small to fill the cores."""
        room = self._resources.memory_bytes // MEMORY_PER_STORED_BYTE
        if self._resources.threads > 1 and sum(run.size() for run in self.runs) < room:
            return self._shared_db.each(function, items)
        return [function(item) for item in items]

    def warnings(self) -> list[str]:
        """What was repaired, lost or left out when the files were read."""
        if len(self.runs) > MAX_WARNED:
            return []
        found = [warning for run in self.runs for warning in run.manifest.warnings]
        traces = self.rows("SELECT path, warnings FROM traces ORDER BY rank, path")
        files: dict[str, list[str]] = {}
        for trace in traces:
            for warning in trace["warnings"]:
                files.setdefault(warning, []).append(os.path.basename(trace["path"]))
        for warning, names in files.items():
            others = f" and {len(names) - 1} more" if names[1:] else ""
            found.append(f"{names[0]}{others}: {warning}" if traces[1:] else warning)
        return found

    def prepare(self, sql: str) -> None:
        """Define the tables and queries that the SQL names."""
        known = TABLES.keys() | FLEET_TABLES.keys() | library.paths().keys() | self._analyses.keys()
        named = known & names_in(sql)
        for name in sorted(named):
            self._define(name)
        if lists_tables(sql):
            for name in sorted(known - named):
                self._define(name)

    def _define(self, name: str) -> None:
        self._shared_db.once(name, lambda: self._create(name))

    def _create(self, name: str) -> None:
        if name in self._analyses:
            kind, select = "TABLE", self._compute(name, self._analyses[name])
        elif name in FLEET_TABLES:
            kind, select = "TABLE" if name == "runs" else "VIEW", self._fleet(self.db, name)
        elif name in TABLES:
            files = [path for run in self.runs for path in run.files(name)]
            kind = "VIEW"
            select = f"FROM {database.read_parquet(files)}" if files else ""
            select = select or database.empty(TABLES[name].types)
        else:
            query = library.load(name)
            for needed in query.reads:
                self._define(needed)
            kind, select = "TABLE" if query.cached else "VIEW", query.select()
        with self._shared_db.turn() as db:
            # An attempt that was interrupted may have got this far.
            db.execute(f"CREATE OR REPLACE {kind} {name} AS {select}")
            if name in self._analyses:
                db.execute(f"DROP TABLE IF EXISTS _{name}; DROP VIEW IF EXISTS _{name}_stream")

    def _compute(self, name: str, analysis: Analysis) -> str:
        made = pkgutil.resolve_name(analysis.builder)(self)
        if isinstance(made, list):
            return database.from_rows(made, analysis.types)
        if isinstance(made, str):
            self.prepare(made)
        with self._shared_db.turn() as db:
            if not isinstance(made, str):
                database.load_table(db, f"_{name}", made)
                made = f"FROM _{name}"
            return database.conform(db, made, analysis.types)

    @contextlib.contextmanager
    def _refusing_overflow(self) -> Iterator[None]:
        """No sum of true times or sizes passes 64 bits."""
        try:
            yield
        except (duckdb.OutOfRangeException, duckdb.ConversionException) as error:
            if self.runs[1:] or "out of range" not in str(error).lower():
                raise
            raise TraceError(
                f"{self.runs[0].manifest.source}: holds impossible values: {reason(error)}"
            ) from error

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Turns a database error into one of ours, and blames the store if it is damaged."""
        try:
            yield
        except duckdb.InterruptException:
            raise KeyboardInterrupt from None
        except duckdb.Error as error:
            for run in self.runs:
                if not run.is_whole():
                    raise StoreError(
                        f"{run.folder}: is damaged: {reason(error)}. Ingest the run again."
                    ) from error
            hint = ""
            if self.runs and type(error) is duckdb.Error:  # As Parquet's decoders raise it.
                where = self.runs[0].folder.parent if self.runs[1:] else self.runs[0].folder
                hint = f"\nA file in {where} may be damaged. Remove its run, and ingest it again."
            raise QueryError(f"SQL failed. {str(error).strip()}{hint}") from error
