"""The runs of a store, and which of them a new run replaces. It never replaces a richer one."""

import contextlib
import os
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from os.path import realpath
from pathlib import Path

from dltoolkit.batch import losses
from dltoolkit.common.errors import StoreError
from dltoolkit.common.wording import count
from dltoolkit.ingest.discover import Plan, digest
from dltoolkit.store import layout
from dltoolkit.store.runs import Manifest, StoredRun, read_run

MAX_LISTED = 3


@dataclass(frozen=True)
class Outcome:
    run_id: str  # The run that now stands for the files.
    added: bool
    warnings: list[str]


class Holdings:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        stored = layout.read_runs(folder) if layout.is_store(folder) else []
        self.runs = {run.run_id: run for run in stored}
        self.damaged: dict[str, StoredRun] = {}

    def forget_damaged(self) -> None:
        """Forget them, so that each is made again, and replaced only then."""
        self.damaged = {run_id: run for run_id, run in self.runs.items() if not run.is_whole()}
        self.runs = {run_id: run for run_id, run in self.runs.items() if run_id not in self.damaged}

    def holding(self, plan: Plan) -> Outcome | None:
        """The run that makes this one needless for `batch`.

        That is itself; or one that `ingest` made of its files; or one with more files, of which
        some have since been purged.
        """
        with contextlib.suppress(StoreError):
            if same := self.runs.get(plan.run_id):
                # `rederive` reads loose files again by itself, but no member of an archive.
                read_again = plan.unpacked and not same.is_fresh and same.manifest.paths
                settled = is_unchanged(same, plan) and not read_again
                return Outcome(same.run_id, False, []) if settled else None
        wanted = {file.fingerprint for file in plan.inputs}
        for run in self._sharing([plan.inputs[0].fingerprint]):
            held = set(run.manifest.fingerprints)
            if wanted == held and not run.manifest.paths and is_unchanged(run, plan):
                return Outcome(run.run_id, False, [])
            if wanted < held and len(wanted) < len(run.manifest.trace_ids):
                gone = count(len(run.manifest.trace_ids) - len(wanted), "trace")
                return Outcome(run.run_id, False, [_kept(run, [f"it has lost {gone}"])])
        return None

    def add(self, staged: Path) -> Outcome:
        """Store a run, unless it is only what is left of one that is there."""
        new = read_run(staged)
        replaced, warnings = [], []
        for run, replaceable in self._related(new.manifest):
            namesake = run.run_id == new.run_id
            if namesake and _is_read_again(run, new):
                replaced.append(run)
            elif not (difference := losses.compare(run, new)).lost:
                replaced += [run] if replaceable else []
            elif namesake or not difference.has_other_traces:
                return Outcome(run.run_id, False, [_kept(run, difference.lost)])
            elif replaceable:
                warnings.append(f"{_kept(run, difference.lost)} What is new is run {new.run_id}.")
        replaced += filter(None, [self.damaged.pop(new.run_id, None)])
        layout.create(self._folder)
        for run in replaced:
            self.runs.pop(run.run_id, None)
        self.runs[new.run_id] = layout.add_run(self._folder, staged, replaced)
        for key in _keys(self.runs[new.run_id]):
            self._by_key[key].add(new.run_id)
        return Outcome(new.run_id, True, warnings)

    def _related(self, new: Manifest) -> list[tuple[StoredRun, bool]]:
        """The runs that were made of the same files, and whether the new one stands for each.

        For `batch` it does if a file was overwritten or moved. For `ingest` that is another run.
        """
        related = []
        for run in self._sharing([new.source, *_paths(new), *new.fingerprints]):
            old = run.manifest
            if run.run_id == new.run_id:
                continue
            if new.paths and (set(_paths(old)) & set(new.paths) or _grew(old, new)):
                related.append((run, bool(set(old.paths) & set(new.paths)) or _grew(old, new)))
            elif not new.paths and Path(old.source).is_relative_to(new.source):
                of_it = bool(old.paths) or old.source == new.source
                related.append((run, of_it and _grew(old, new)))
        if same := self.runs.get(new.run_id):
            return [(same, True), *related]
        return related or [(run, True) for run in self._moved(new)[:1]]

    def _moved(self, new: Manifest) -> list[StoredRun]:
        own = set(map(realpath, new.paths))  # The archive may be reached by way of a link, too.
        moved = [
            run
            for run in self._sharing(new.recordings[:1])
            if set(new.recordings) <= set(run.manifest.recordings)
            and all(_is_gone(path, own) for path in run.manifest.paths)
        ]
        return sorted(moved, key=lambda run: len(run.manifest.recordings))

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


def is_unchanged(run: StoredRun, plan: Plan) -> bool:
    """Whether files with the run's names, sizes and times also have its content."""
    files = plan.files
    return all(o.confirmed(files[o.path]) for o in run.manifest.origins or () if o.path in files)


def _is_read_again(old: StoredRun, new: StoredRun) -> bool:
    """Then this code's reading counts, even where it finds less than older code did."""
    if not old.is_whole():
        return True
    if old.manifest.origins is None:  # Nothing tells whether its files have since decayed.
        return not new.manifest.repairs
    return losses.contents(old.manifest) <= losses.contents(new.manifest)


def _kept(run: StoredRun, lost: list[str]) -> str:
    more = f"; and {len(lost) - MAX_LISTED:,} more" if lost[MAX_LISTED:] else ""
    return (
        f"{run.manifest.source}: holds less than the store does: "
        f"{'; '.join(lost[:MAX_LISTED])}{more}. Run {run.run_id} was kept as it is."
    )


def _grew(old: Manifest, new: Manifest) -> bool:
    """Whether all the old traces are among the new ones."""
    if old.origins:
        return losses.contents(old, "trace") <= losses.contents(new, "trace")
    # Format 1 knows a file only by its fingerprint, from which the id of its trace was made.
    ids = {digest(*run, file)[:16] for file in new.fingerprints for run in ([], [old.run_id])}
    return set(old.trace_ids) <= ids


def _paths(manifest: Manifest) -> list[str]:
    return manifest.paths or [o.path for o in manifest.origins or () if o.kind == "trace"]


def _keys(run: StoredRun) -> list[str]:
    with contextlib.suppress(StoreError):
        manifest = run.manifest
        return [manifest.source, *_paths(manifest), *manifest.fingerprints, *manifest.recordings]
    return []


def _is_gone(path: str, own: set[str]) -> bool:
    """Or is one of our own files. A member of an archive is there if the archive is."""
    found = next(filter(os.path.isfile, (Path(path), *Path(path).parents)), None)
    return found is None or bool({realpath(path), realpath(found)} & own)
