"""Before a store is read: bring its runs up to date with this code, and hold them to `--strict`."""

import contextlib
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

from dltoolkit.common.errors import StoreError, TraceError
from dltoolkit.common.wording import printable
from dltoolkit.store import access, cache, layout
from dltoolkit.store.runs import StoredRun, read_run
from dltoolkit.store.staging import staging, temporary

MAX_UPDATED = 20  # Runs. More would keep a reader waiting, and are work for `batch`.


def up_to_date(
    store: Path, runs: list[StoredRun], cleanup: contextlib.ExitStack, on_terminal: bool
) -> list[StoredRun]:
    if len(runs) <= MAX_UPDATED:
        return [_updated(store, run, cleanup) for run in runs]
    if not layout.is_current(store):
        warn(
            f"{store}: another version of DLToolkit made some of its tables and findings, which "
            "are shown as they were stored, with NULL in newer columns. To derive them again, "
            f"run `dltoolkit batch {store}`.",
            on_terminal,
        )
    return runs


def warn(message: str, on_terminal: bool) -> None:
    """For what concerns a call rather than a run, and so is not among the run's warnings."""
    if on_terminal:
        print(f"warning: {printable(message)}", file=sys.stderr)
    else:
        warnings.warn(printable(message), stacklevel=3)


def refuse_damaged(run: StoredRun) -> None:
    if run.manifest.repairs is None:
        raise TraceError(
            f"{run.folder}: does not say yet whether its files were damaged, so --strict refuses "
            "it. Run `dltoolkit batch` on the store, or pick the run with --run."
        )
    if run.manifest.repairs:
        raise TraceError(f"{run.manifest.repairs[0]} Refused because of --strict.")


def _updated(store: Path, run: StoredRun, cleanup: contextlib.ExitStack) -> StoredRun:
    """In the store if that is ours to change; else a copy in the cache, or a temporary one."""
    try:
        if not run.is_outdated:
            return run
    except StoreError:
        return run  # Its damage is reported to whoever reads it, and concerns no other run.
    ways: list[Callable[[StoredRun], StoredRun]]
    ways = [_in_cache, partial(_in_temporary_folder, cleanup)]
    with contextlib.suppress(OSError):
        if all(map(access.may_change, (store, run.folder.parent, run.folder))):
            ways.insert(0, partial(_in_store, store))
    for way in ways:
        with contextlib.suppress(OSError, StoreError):
            return way(run)
    return StoredRun(run.folder, run.run_id)


def _rederive(run: StoredRun, folder: Path) -> None:
    from dltoolkit.ingest.rederive import rederive

    rederive(StoredRun(run.folder, run.run_id), folder)


def _in_store(store: Path, run: StoredRun) -> StoredRun:
    from dltoolkit.batch import index

    index.seal_facts(store)
    with staging(store) as folder:
        _rederive(run, folder)
        return layout.update_run(store, folder, run)


def _in_cache(run: StoredRun) -> StoredRun:
    return cache.fetch(ascii((run.folder, run.manifest)), partial(_rederive, run), {})


def _in_temporary_folder(cleanup: contextlib.ExitStack, run: StoredRun) -> StoredRun:
    folder = cleanup.enter_context(temporary())
    _rederive(run, folder)
    return read_run(folder)
