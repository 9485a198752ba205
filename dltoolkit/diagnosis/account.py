"""A recording's account of its lines, joined with the times of its trace."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import msgspec

from dltoolkit.common.places import Source
from dltoolkit.db.database import Row, literal
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.pace import comparable_ns, is_profiled, pace, unprofiled_ns
from dltoolkit.store.account import Account, Call, InnerLoop, Place, Sample, Switch, Visit
from dltoolkit.store.catalog import Catalog

OVERHEAD = ("launch", "python", "unexplained")  # The causes that a profiler lengthens.
LEAST_REAL = 0.3  # Of those causes' share of a profiled step, so much is there without a profiler.
WHOLE_SHARE, MAIN_SHARE = 0.8, 0.5
EVENT_NS = 1_000  # What XLA's profiler adds to an operator on the CPU.

_NAME = re.compile(r"[A-Za-z_][\w.]*")
_OPERATORS = f"""
SELECT sum(greatest(dur_ns - {EVENT_NS}, 0)) FROM steady(host_spans)
WHERE activity = 'operator' AND rank IS NOT DISTINCT FROM {{}}"""

Chain = tuple[Place, ...]  # Lines of the user's that called each other, the outermost first.


@dataclass(frozen=True)
class Loop:
    """A loop of the user's that turns several times in a step."""

    facts: InnerLoop
    ways: dict[Chain, float]  # The lines that led to its function, with the turns from there.

    def holds(self, chain: Chain) -> bool:
        return bool(self.body(chain))

    def body(self, chain: Chain) -> Chain:
        """The chain down to its line in this loop, if it has one."""
        file, first, function = self.facts.line
        for depth, line in enumerate(chain):
            is_inside = line[::2] == (file, function) and first <= line[1] <= self.facts.last
            if is_inside and chain[:depth] in self.ways:
                return chain[: depth + 1]
        return ()

    @property
    def turns(self) -> float:
        """In a step."""
        return sum(self.ways.values())

    def __str__(self) -> str:
        return f"the loop at {brief(self.facts.line)}"


class Lines:
    """Of one rank. Unless a name says otherwise, times are for a step without a profiler."""

    def __init__(self, run: MeasuredRun, rank: int | None, facts: Account) -> None:
        self.run, self.rank, self.facts = run, rank, facts
        self.profiled_ns: int = max(run.paces[rank]["mean_ns"], 1)
        self.step_ns = unprofiled_ns(run) or self.profiled_ns
        self.chains: list[Chain] = []  # One for each visit.
        for visit in facts.visits:
            self.chains.append((*self._above(visit.caller), visit.line))
        loops: dict[tuple[Place, int], Loop] = {}
        for loop in facts.loops:  # One fix serves all the calls of its function.
            above = self._above(loop.caller)
            nesting = above.count(loop.line)  # Comprehensions inside each other share their line.
            ways = loops.setdefault((loop.line, nesting), Loop(loop, {})).ways
            ways[above] = max(ways.get(above, 0), self.per_step(loop.turns))
        self.loops = list(loops.values())

    def per_step(self, count: int) -> float:
        return count / max(self.facts.steps, 1)

    def visits(self) -> Iterator[tuple[Chain, Visit]]:
        return zip(self.chains, self.facts.visits, strict=True)

    def calls(self, pattern: str = "") -> Iterator[tuple[Chain, Call]]:
        """Those that are made in every step, and whose name matches."""
        for chain, visit in self.visits():
            for call in visit.calls:
                if self.per_step(call.count) >= 1 and re.search(pattern, call.name):
                    yield chain, call

    def chains_at(self, line: tuple[str, int | None]) -> list[Chain]:
        """The ways in which the steps reach that line."""
        return [chain for chain in self.chains if chain[-1][:2] == line]

    def calls_at(self, chain: Chain) -> list[Call]:
        return self._visits[chain].calls if chain in self._visits else []

    def runs(self, chain: Chain) -> float:
        """In a step."""
        return self.per_step(self._visits[chain].runs if chain in self._visits else 0)

    def sampled_share(self, wanted: Callable[[Sample], object]) -> float:
        return sum(each.ns for each in self.facts.samples if wanted(each)) / self.sampled_ns

    def sampled(self, wanted: Callable[[Sample], object]) -> Counter[Chain]:
        """What the samples say that each line takes. They cover far more steps than the trace."""
        found: Counter[Chain] = Counter()
        for sample in filter(wanted, self.facts.samples):
            found[tuple(sample.lines)] += sample.ns * self._sampled_step_ns // self.sampled_ns
        return found

    def samples_at(self, line: tuple[str, int]) -> list[Sample]:
        """Those in which it is the innermost line of the user's."""
        return [each for each in self.facts.samples if _ends_at(each, line)]

    def sampled_at(self, line: tuple[str, int]) -> int:
        """What those say that it takes."""
        return self.sampled(lambda sample: _ends_at(sample, line)).total()

    def is_mostly(self, line: tuple[str, int], wanted: Callable[[Sample], object]) -> bool:
        """Whether such samples have most of that line's time."""
        there = self.samples_at(line)
        return sum(s.ns for s in there if wanted(s)) * 2 > sum(s.ns for s in there)

    def outermost(self, times: Counter[Chain]) -> Chain:
        """The first line, on the way to most of this time, that does little else in a step."""
        chain, everything = times.most_common(1)[0][0], self.sampled(bool)
        working = [each for each, _ in self.calls(r"^jitted$|\.backward$")]
        for outer in (chain[:depth] for depth in range(1, len(chain))):
            if any(each[: len(outer)] == outer for each in working):
                continue  # The step itself cannot be left out.
            own_ns, all_ns = (under(outer, each).total() for each in (times, everything))
            if self.runs(outer) >= 1 and own_ns >= WHOLE_SHARE * all_ns:
                return outer
        return chain

    def setting(self, *subjects: str) -> Switch | None:
        """Where the program decides on the first of these on which it says anything."""
        return next(filter(None, map(self._settings.get, subjects)), None)

    def set_at(self, subject: str) -> Place | None:
        found = self.setting(subject)
        return found.set_at if found else None

    def times(self, *causes: str, where: Callable[[Row], object] = bool) -> Counter[Chain]:
        """What these causes cost. A line that is reached in several ways is split by its runs."""
        found: Counter[Chain] = Counter()
        for site in filter(where, self.run.sites(self.rank, *causes)):
            if site["source_file"] is None or site["source_line"] is None:
                continue
            place = site["source_file"], site["source_line"], site["source_function"] or ""
            scale = self.overhead_scale if site["cause"] in OVERHEAD else self.scale
            for chain, part in self._ways.get(place[:2], [((place,), 1.0)]):
                found[chain] += round(site["per_step_ns"] * scale * part)
        return found

    def code(self, place: Place) -> str:
        return self.run.bare_code_at(Source(*place, exact=True))

    def finding(
        self,
        kind: Literal["model", "bound"],
        title: str,
        detail: str,
        fix: str,
        place: Place | None,
        saving_ns: float | None,
    ) -> Finding:
        """Its saving is at the job's pace already, which `pace_ns` in its evidence says."""
        file, line, _ = place or (None, None, None)
        query = (
            f"SELECT *, {self.step_ns}::BIGINT AS pace_ns FROM line_times WHERE rank IS NOT "
            f"DISTINCT FROM {literal(self.rank)} ORDER BY (source_file = {literal(file)} AND "
            f"source_line = {literal(line)}) IS NOT true, per_step_ns DESC, "
            "source_file, source_line"
        )
        saving = min(round(saving_ns or 0), self.step_ns) or None
        return Finding(
            title=title,
            detail=detail,
            fix=fix,
            source=Source(*place, exact=True) if place else None,
            saving_ns=saving,
            saving_kind=kind if saving else None,
            evidence=self.run.catalog.rows(f"{query} LIMIT 1")[0],
            query=query,
        )

    @property
    def scale(self) -> float:
        """From a profiled step's times, if every part keeps its share."""
        return comparable_ns(self.run, self.profiled_ns, self.step_ns) / self.profiled_ns

    @cached_property
    def overhead_scale(self) -> float:
        """The profiler lengthens calls and Python, and not the work, so they take what is left."""
        overhead_ns = max(self.run.cost(self.rank, *OVERHEAD), 1)
        left = (self.step_ns - (self.profiled_ns - overhead_ns)) / overhead_ns
        ratio = self.step_ns / self.profiled_ns
        return min(max(left, LEAST_REAL * ratio), ratio)

    @cached_property
    def spare_ns(self) -> float:
        """The part of the step in which nothing computes, which is the most a host's fix gains."""
        work_ns: float = self.run.cost(self.rank, "compute", "communication", "memory")
        if self.run.basis != "device" and self.run.is_xla:
            total_ns = self.run.catalog.scalar(_OPERATORS.format(literal(self.rank))) or 0
            work_ns = total_ns / self.run.paces[self.rank]["steps"]
        return max(self.step_ns - work_ns * self.scale, 0)

    @property
    def idle_ns(self) -> float:
        """The spare time, as far as the profiled steps show that share of it too."""
        computing = self.run.share(self.rank, self.run.cost(self.rank, "compute"))
        return min(self.spare_ns, self.step_ns * (1 - computing))

    @cached_property
    def sampled_ns(self) -> int:
        return max(sum(sample.ns for sample in self.facts.samples), 1)

    @cached_property
    def _sampled_step_ns(self) -> int:
        """Samples are also taken between the steps."""
        kept = pace(self.run)
        return kept.ns if kept else self.step_ns

    @cached_property
    def _settings(self) -> dict[str, Switch]:
        return {each.name: each for each in self.facts.settings if each.set_at}

    @cached_property
    def _visits(self) -> dict[Chain, Visit]:
        return dict(self.visits())

    @cached_property
    def _ways(self) -> dict[tuple[str, int], list[tuple[Chain, float]]]:
        """By file and line only, as a trace may name a comprehension after its function."""
        runs: dict[tuple[str, int], dict[Chain, int]] = {}
        for chain, visit in self.visits():
            runs.setdefault(visit.line[:2], {})[chain] = max(visit.runs, 1)
        return {
            place: [(chain, count / sum(ways.values())) for chain, count in ways.items()]
            for place, ways in runs.items()
        }

    def _above(self, caller: int | None) -> Chain:
        return self.chains[caller] if caller is not None and caller < len(self.chains) else ()


def _ends_at(sample: Sample, line: tuple[str, int]) -> bool:
    return bool(sample.lines) and sample.lines[-1][:2] == line


@dataclass(frozen=True)
class _Noted:
    account: Account
    rank: int | None = None


def account(run: MeasuredRun) -> Lines | None:
    """That of the first rank. None unless `dltoolkit record` made the trace, and found steps."""
    return run.catalog.shared(_account) if run.recordings else None


def of_all_ranks(run: MeasuredRun) -> list[Account]:
    return [noted.account for noted in run.catalog.shared(_noted)]


def _noted(catalog: Catalog) -> list[_Noted]:
    found = []
    for recording in MeasuredRun(catalog).recordings:
        try:
            found.append(msgspec.convert(recording, _Noted))
        except msgspec.ValidationError:  # It is older, or a header that only looks like ours.
            continue
    return found


def _account(catalog: Catalog) -> Lines | None:
    run = MeasuredRun(catalog)
    for noted in sorted(catalog.shared(_noted), key=lambda each: each.rank or 0):
        rank = next(iter(run.paces)) if len(run.paces) == 1 else noted.rank
        if rank in run.paces and run.basis != "missing":
            return Lines(run, rank, noted.account)
    return None


def setting_line(run: MeasuredRun, subject: str) -> Source | None:
    """The line on which a recorded program decides on it."""
    place = (lines := account(run)) and lines.set_at(subject)
    return Source(*place, exact=True) if place else None


def confirms(run: MeasuredRun, findings: list[Finding]) -> bool:
    """Whether a line that a fix takes most of the profiled steps from has as much of all steps."""
    main = max(findings, key=lambda finding: finding.saving_ns or 0, default=None)
    if not (main and main.source and (lines := account(run))):
        return False
    at, share = (main.source.file, main.source.line), (main.saving_ns or 0) / lines.profiled_ns
    sampled = lines.sampled_share(lambda sample: any(line[:2] == at for line in sample.lines))
    return is_profiled(main) and share >= MAIN_SHARE and sampled >= WHOLE_SHARE * share


def brief(place: Place) -> str:
    return f"{os.path.basename(place[0])}:{place[1]}"


def name_of(spelling: str) -> str | None:
    """Advice uses the program's names, but quotes no expression of it."""
    match = _NAME.fullmatch(spelling.partition("=")[0])
    return match[0] if match else None


def under(above: Chain, times: Counter[Chain]) -> Counter[Chain]:
    """Those of a line, and of the lines that it leads to."""
    return Counter({chain: ns for chain, ns in times.items() if chain[: len(above)] == above})
