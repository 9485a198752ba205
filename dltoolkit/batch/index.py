"""The fleet tables of a store: STORE/fleet/<table>.parquet, gathered from the runs' summaries.

Each file lists the runs that it covers. A reader drops the rows of runs that are gone and adds the
summaries of the others, so a file that is old, damaged or missing costs time and is never wrong.
"""

import contextlib
import json
import os
import tempfile
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import duckdb
import msgspec

from dltoolkit.batch import jobs, summary
from dltoolkit.batch.result import Failure, Group
from dltoolkit.batch.summary import Summaries
from dltoolkit.common.errors import StoreError, reason
from dltoolkit.common.files import replacing
from dltoolkit.common.version import __version__
from dltoolkit.db import database
from dltoolkit.db.database import Connection, Row, exact_path, literal
from dltoolkit.store import layout
from dltoolkit.store.layout import StoredRun
from dltoolkit.store.schema.fleet import FAILURES, FLEET_TABLES, JOBS, SUMMARIES

_ENCODER = msgspec.json.Encoder()


def _path(folder: Path, table: str) -> Path:
    return folder / "fleet" / f"{table}.parquet"


class Reader:
    """Gives the SELECT of a fleet table. `folder` is the store; None for a raw trace."""

    def __init__(self, folder: Path | None, runs: Sequence[StoredRun], whole: bool) -> None:
        """`whole`: these are all of the store's runs, not one that was picked."""
        self._folder = folder
        self._runs = runs
        self._whole = whole
        self._unkept: dict[str, Summaries] = {}

    def __call__(self, db: Connection, table: str) -> str:
        if table == "runs":
            return jobs.joined(self._summaries(db, table), self(db, "jobs"))
        if table in SUMMARIES:
            return self._summaries(db, table)
        return _stored(db, self._folder if self._whole or table == "jobs" else None, table)

    def _summaries(self, db: Connection, table: str) -> str:
        if self._folder is None or len(self._runs) == 1:  # As `analyze` has it now.
            rows = [row for run in self._runs for row in self._of(run, kept=False)[table]]
            return database.from_rows(rows, SUMMARIES[table].types)
        covered = {table: _covered(db, self._folder, table)[1]}
        return _gather(db, self._folder, self._runs, covered, self._of)[table][0]

    def _of(self, run: StoredRun, kept: bool = True) -> Summaries:
        """A run that `ingest` added is analyzed now, and the result is kept if we may write."""
        if found := self._unkept.get(run.run_id) or (summary.load(run) if kept else None):
            return found
        text = summary.encode(run)
        if kept:
            with contextlib.suppress(StoreError):
                with replacing(run.folder / summary.FILE) as file:
                    file.write(text)
                return dict(json.loads(text))
        return self._unkept.setdefault(run.run_id, json.loads(text))


def unsummarized(folder: Path, runs: Sequence[StoredRun]) -> list[StoredRun]:
    with database.temporary() as db:
        covered = _current(db, folder, "runs")
    return [run for run in runs if run.run_id not in covered and not summary.load(run)]


def update(folder: Path) -> None:
    """Add the summaries that each file lacks, and drop the runs that are gone."""
    with database.temporary() as db:
        covered = {table: _current(db, folder, table) for table in SUMMARIES}
        gathered = _gather(db, folder, layout.read_runs(folder), covered, summary.load)
        for table, (select, ids) in gathered.items():
            if ids != covered[table] or not ids:
                _write(db, folder, table, select, json.dumps([__version__, sorted(ids)]))


def write_failures(folder: Path, failures: list[Failure]) -> None:
    with database.temporary() as db:
        _write(db, folder, "failures", database.from_rows(map(vars, failures), FAILURES.types))


def add_jobs(folder: Path, told: list[Row]) -> None:
    """What is said later of a job counts. What is not said again stays."""
    rows = [row | {"place": place} for place, row in enumerate(told)]
    given = database.from_rows(rows, JOBS.types | {"place": "BIGINT"})
    latest = ", ".join(f'arg_max("{name}", place) AS "{name}"' for name in list(JOBS.types)[1:])
    with database.temporary() as db:
        earlier = f"SELECT *, -1 FROM ({_stored(db, folder, 'jobs')})"
        select = f"SELECT job_id, {latest} FROM ({given} UNION ALL {earlier}) GROUP BY job_id"
        _write(db, folder, "jobs", f"{select} ORDER BY job_id")


def with_jobs(folder: Path, groups: list[Group]) -> list[Group]:
    """The runs of a dry run, with the ids that the store's job data would give them."""
    rows = [
        {"run_id": place, "source": os.path.commonpath(g.paths), "job_id": g.job_id}
        for place, g in enumerate(groups)
    ]
    runs = database.from_rows(rows, {"run_id": "BIGINT", "source": "VARCHAR", "job_id": "VARCHAR"})
    with database.temporary() as db:
        ids = dict(db.execute(jobs.matched(runs, _stored(db, folder, "jobs"))).fetchall())
    return [replace(g, job_id=ids.get(place, g.job_id)) for place, g in enumerate(groups)]


def _gather(
    db: Connection,
    folder: Path,
    runs: Sequence[StoredRun],
    covered: dict[str, set[str]],
    load: Callable[[StoredRun], Summaries | None],
) -> dict[str, tuple[str, set[str]]]:
    """For each table in `covered`, the SELECT of these runs' rows, and the runs that it holds.

    The summaries pass through one file a table: DuckDB is slow to read thousands of small ones.
    """
    loose: dict[str, set[str]] = {table: set() for table in covered}
    with tempfile.TemporaryDirectory(prefix="dltoolkit-") as scratch:
        with contextlib.ExitStack() as stack:
            files = {t: stack.enter_context(Path(scratch, t).open("wb")) for t in covered}
            for run in runs:
                lacking = [table for table, ids in covered.items() if run.run_id not in ids]
                if lacking and (tables := load(run)):
                    for table in lacking:
                        files[table].write(_ENCODER.encode_lines(tables[table]))
                        loose[table].add(run.run_id)
        found, present = {}, {run.run_id for run in runs}
        for table, ids in covered.items():
            select = _stored(db, folder if ids else None, table)
            if gone := ids - present:
                listed = f"SELECT unnest(string_split({literal('/'.join(gone))}, '/'))"
                select = f"FROM ({select}) WHERE run_id NOT IN ({listed})"
            if loose[table]:
                select += f" UNION ALL FROM {_load_lines(db, Path(scratch, table), table)}"
            found[table] = select, ids & present | loose[table]
    return found


def _load_lines(db: Connection, path: Path, table: str) -> str:
    columns = ", ".join(f"{literal(k)}: {literal(v)}" for k, v in SUMMARIES[table].types.items())
    db.execute(f"""
        CREATE SCHEMA IF NOT EXISTS loose;
        CREATE OR REPLACE TABLE loose.{table} AS FROM read_ndjson(
            {literal(exact_path(path))}, columns = {{{columns}}}, hive_partitioning = false)""")
    return f"loose.{table}"


def _stored(db: Connection, folder: Path | None, table: str) -> str:
    types = (FLEET_TABLES | SUMMARIES)[table].types
    if folder is None or not _path(folder, table).exists():
        return database.empty(types)
    return database.conform(db, f"FROM {database.read_parquet([_path(folder, table)])}", types)


def _covered(db: Connection, folder: Path, table: str) -> tuple[str | None, set[str]]:
    """The version that analyzed a file's runs, and their ids."""
    path = literal(exact_path(_path(folder, table)))
    try:
        select = f"SELECT value FROM parquet_kv_metadata({path}) WHERE key = 'covers'"
        version, ids = json.loads(database.scalar(db, select))
    except (duckdb.Error, TypeError, ValueError):
        return None, set()
    return version, set(ids)


def _current(db: Connection, folder: Path, table: str) -> set[str]:
    version, ids = _covered(db, folder, table)
    return ids if version == __version__ else set()


def _write(db: Connection, folder: Path, table: str, select: str, covers: str = "") -> None:
    target = _path(folder, table)
    target.parent.mkdir(exist_ok=True)
    partial = folder / "batch" / "work" / f"{uuid.uuid4().hex}.parquet"
    try:
        options = f"FORMAT parquet, COMPRESSION zstd, KV_METADATA {{covers: {literal(covers)}}}"
        db.execute(f"COPY ({select}) TO {literal(partial)} ({options})")
        partial.replace(target)
    except duckdb.Error as error:
        raise StoreError(f"{target}: cannot be written: {reason(error)}.") from error
    finally:
        partial.unlink(missing_ok=True)
