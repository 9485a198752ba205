"""The runs of a store, and which of them a new run replaces."""

import contextlib
import os
from collections import defaultdict
from functools import cached_property
from os.path import realpath
from pathlib import Path

from dltoolkit.common.errors import StoreError
from dltoolkit.ingest.discover import Plan
from dltoolkit.store import layout
from dltoolkit.store.layout import StoredRun


class Holdings:
    def __init__(self, folder: Path, work: Path) -> None:
        self._folder = folder
        self._work = work
        self.runs = {run.run_id: run for run in layout.read_runs(folder)}

    def forget_damaged(self) -> None:
        """Forget them, so that each is made again, and replaced only then."""
        self.runs = {run_id: run for run_id, run in self.runs.items() if run.is_whole()}

    def holding(self, plan: Plan) -> str | None:
        """The run that makes this one needless.

        That is itself; or one that `ingest` made of its files; or one with more files, of which
        some have since been purged.
        """
        if plan.run_id in self.runs:
            return plan.run_id
        wanted = {file.fingerprint for file in plan.inputs}
        for run in self._sharing([plan.inputs[0].fingerprint]):
            held = set(run.manifest.fingerprints)
            if wanted < held or (wanted == held and not run.manifest.paths):
                return run.run_id
        return None

    def add(self, staged: Path) -> None:
        """The runs that it replaces go first: a kill in between must not leave a trace twice."""
        new = layout.read_run(staged).manifest
        replaced = self._sharing(new.paths)
        replaced += [
            run
            for run in self._sharing(new.fingerprints)
            if set(run.manifest.fingerprints) <= set(new.fingerprints)
        ]
        own = set(map(realpath, new.paths))  # The archive may be reached by way of a link, too.
        moved = [
            run
            for run in self._sharing(new.recordings[:1])
            if run.manifest.recordings == new.recordings
            and not any(_exists(path) and realpath(path) not in own for path in run.manifest.paths)
        ]
        for run in replaced or moved[:1]:
            self._remove(run)
        target = self._folder / layout.RUNS / new.run_id
        if target.exists() and not StoredRun(target, new.run_id).is_whole():
            layout.remove(target, self._work)
        layout.publish(staged, target)
        self.runs[new.run_id] = StoredRun(target, new.run_id)
        for key in _keys(self.runs[new.run_id]):
            self._by_key[key].add(new.run_id)

    def _remove(self, run: StoredRun) -> None:
        layout.remove(run.folder, self._work)
        self.runs.pop(run.run_id, None)

    def _sharing(self, keys: list[str]) -> list[StoredRun]:
        ids = {run_id for key in keys for run_id in self._by_key.get(key, ())}
        return [self.runs[run_id] for run_id in sorted(ids) if run_id in self.runs]

    @cached_property
    def _by_key(self) -> defaultdict[str, set[str]]:
        """Opens every manifest, so a batch with nothing new never asks."""
        found = defaultdict(set)
        for run in self.runs.values():
            for key in _keys(run):
                found[key].add(run.run_id)
        return found


def _keys(run: StoredRun) -> list[str]:
    with contextlib.suppress(StoreError):
        return [*run.manifest.paths, *run.manifest.fingerprints, *run.manifest.recordings]
    return []


def _exists(path: str) -> bool:
    """A member of an archive does if the archive does."""
    return os.path.exists(path) or any(map(os.path.isfile, Path(path).parents))
