"""Gather the account of one loop of steps."""

from collections import Counter
from collections.abc import Iterable, Iterator
from types import FrameType

from dltoolkit.common.resources import allowed_cores
from dltoolkit.recording import sources
from dltoolkit.recording.account import activities, itemwise, machine, switches
from dltoolkit.recording.account.activities import Seen
from dltoolkit.recording.account.results import ResultWatcher
from dltoolkit.recording.account.tree import CallTree
from dltoolkit.recording.account.values import Values
from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.stacks import Stack
from dltoolkit.recording.syntax import code_at
from dltoolkit.store.account import Account, Place, Sample, SparseMatrix, Switch, Visit

OFTEN = 4  # Times that a line puts a function under `jit`.
MAX_SAMPLES = 2000  # Kinds of them. Later kinds count without a line.
MAX_COSTLY, COSTLY_SHARE = 16, 0.05


class Accountant:
    """`path` leads to the loop. The sampler's thread calls `sample`, under the clock's lock."""

    def __init__(self, user_files: UserFiles, path: Stack = ()) -> None:
        self.tree = CallTree(user_files, self.read_switches)
        self.modules: dict[str, Place] = {}
        self.sparse: list[SparseMatrix] = []
        self.ways: tuple[Stack, ...] = ()  # The callers under which the loop made steps.
        self.results: ResultWatcher | None = None
        self.coordinates: dict[sources.Place, str] = {}
        self._user_files = user_files
        own = [line for line in path if user_files[line[0]]]
        self._driver = own[-1] if own and own[-1] != path[-1] else None
        self._samples: Counter[Seen] = Counter()
        self._open: Counter[Seen] = Counter()
        self._earlier = self._early = Counter[Seen]()  # The samples when they last doubled.
        self._sampled_ns = self._doubled_ns = 0
        self._idle, self._open_idle = Counter[bool](), Counter[bool]()
        self._switches: set[str] = set()
        self.jitted: Counter[tuple[Place, str]] = Counter()
        self.jitted_before: Counter[tuple[Place, str]] = Counter()  # Under earlier loops.

    def sample(self, stack: Stack, ns: int, is_behind: bool | None = None) -> None:
        """`is_behind` says whether the device is still at the steps so far, if that is known."""
        seen = activities.describe(stack, self._user_files)
        if len(self._samples) + len(self._open) >= MAX_SAMPLES and seen not in self._samples:
            seen = (), seen[1], "", "", ""
        self._open[seen] += max(ns, 0)
        if is_behind is not None:
            self._open_idle[not is_behind and seen[1] != "jitted"] += max(ns, 0)

    def end_step(self) -> None:
        """Samples count only now, as what follows the last step is no part of the loop."""
        self._samples.update(self._open)
        self._sampled_ns += self._open.total()
        self._open.clear()
        self._idle.update(self._open_idle)
        self._open_idle.clear()
        if self._sampled_ns > 2 * self._doubled_ns:
            self._earlier, self._early = self._early, self._samples.copy()
            self._doubled_ns = self._sampled_ns

    def costly_lines(self) -> set[sources.Place]:
        """Those under which the steps so far have spent a noticeable part of their time."""
        times: Counter[sources.Place] = Counter()
        for seen, ns in dict(self._samples).items():
            times.update({line[:2]: ns for line in seen[0]})
        costliest = times.most_common(MAX_COSTLY)
        return {place for place, ns in costliest if ns >= COSTLY_SHARE * self._sampled_ns}

    def note_jit(self, frame: FrameType, function: str) -> None:
        """Say that this frame puts a function of that name under `jit`."""
        if self._user_files[file := frame.f_code.co_filename]:
            self.jitted[(file, frame.f_lineno, frame.f_code.co_name), function] += 1

    def read_switches(self) -> None:
        self._switches.update(switches.on_now())

    def close(
        self,
        lines: dict[str, dict[int, str]],
        set_up: Iterable[sources.Place] = (),
        called: Iterable[sources.Place] = (),
    ) -> Account:
        """The account so far. The text of its lines is added to `lines`.

        Those of `set_up` ran before the steps, and those of `called` did so inside a function.
        """
        visits = self.tree.visits()
        ran = {visit.line[:2] for visit in visits}
        ever = ran.union(set_up)
        sampled = {line[:2] for seen in dict(self._samples) for line in seen[0]}
        files = sources.searched(self._user_files.seen(), ran | sampled, called)
        jitted_again = [made for made, times in dict(self.jitted).items() if times > 1]
        ever_jitted = Counter(dict(self.jitted)) + self.jitted_before
        jitted_often = [made for made, times in ever_jitted.items() if times >= OFTEN]
        known_ns = self._idle[True] + self._idle[False]
        account = Account(
            self.tree.steps,
            visits,
            self.tree.loops(),
            self._joined_samples(visits),
            [switches.locate(name, files, ran) for name in sorted(self._switches)],
            [
                *switches.settings(files, ever),
                *self._matrices_made(files, ran, ever),
                *(Switch(f"jit again {name}", place, name) for place, name in jitted_again),
                *(Switch(f"jit often {at[0]}:{at[1]}", at, name) for at, name in jitted_often),
                *self._embeddings(),
                *itemwise.of_lines(self.costly_lines() - ran, ran),
            ],
            allowed_cores(),
            self._driver,
            self.modules if self._driver else {},
            self.sparse,
            self.results.results() if self.results else [],
            machine.threads(),
            machine.without_gpus(),
            self._idle[True] / known_ns if 2 * known_ns > self._sampled_ns else None,
        )
        places = [each.set_at for each in account.switches + account.settings if each.set_at]
        places += [*account.modules.values(), *(loop.line for loop in account.loops)]
        places += [matrix.used_at for matrix in account.sparse]
        places += [line for sample in account.samples for line in sample.lines]
        sources.quote((place[:2] for place in [*places, *(v.line for v in visits)]), lines)
        return account

    def _joined_samples(self, visits: list[Visit]) -> list[Sample]:
        """The steps' samples get the callers under which their lines were counted."""
        ways = [tuple(line for line in way if self._user_files[line[0]]) for way in self.ways]
        chains: list[Stack] = []
        for visit in visits:
            chains.append((*(() if visit.caller is None else chains[visit.caller]), visit.line))
        counted = next((way for way in ways if way in chains), None)
        times, early = Counter[Seen](), Counter[Seen]()
        for seen, ns in dict(self._samples).items():
            lines = seen[0]
            way = next((way for way in ways if way and lines[: len(way)] == way), None)
            if counted and way and way not in chains:
                lines = counted + lines[len(way) :]
            times[lines, *seen[1:]] += ns
            early[lines, *seen[1:]] += self._earlier[seen]
        return [_sample(seen, ns, early[seen]) for seen, ns in times.items()]

    def _embeddings(self) -> Iterator[Switch]:
        for path, place in self.modules.items():
            if "Embedding(" in code_at(*place[:2]):
                yield Switch(f"embedding {path}", place, "Embedding")

    def _matrices_made(
        self, files: list[str], in_steps: set[sources.Place], ever: set[sources.Place]
    ) -> Iterator[Switch]:
        """Where each factor in COO form is set, before the steps."""
        values = Values(files if self.coordinates else (), ever)
        for (file, line), name in self.coordinates.items():
            made_at = values.assigned(name.rpartition(".")[2], but=in_steps)
            yield Switch(f"matrix {file}:{line}", made_at, name)


def _sample(seen: Seen, ns: int, early_ns: int) -> Sample:
    lines, activity, callee, inside, chore = seen
    if lines and activity == "python" and not callee:
        activity = activities.in_c(*lines[-1][:2])
    return Sample(list(lines), activity, callee, inside, ns, chore, early_ns)
