"""Share out the time from one step's end to the next between the step and what ran beside it."""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from typing import Literal

from dltoolkit.recording.clock.labels import RECORDING, Label, Labeller, preparing
from dltoolkit.recording.clock.series import Series
from dltoolkit.recording.clock.ways import Ways
from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.stacks import Stack
from dltoolkit.recording.syntax import Loop
from dltoolkit.store.clock import Line, Loader, Part, Steps, Stretch

# `plain` steps set the pace. A `disturbed` one waits for the recorder, or for another rank's.
Kind = Literal["warm-up", "timed", "disturbed", "plain"]
Seen = tuple[Stack | None, bool]  # And whether it compiles. None is the recorder's own work.

MAX_STRETCHES = 200
MAX_LOADERS = 32
RECENT_STEPS = 9
LEAST_PAUSE_NS = 2_000_000
LEAST_PAUSE_SHARE = 0.2  # Of a step. A smaller excess is noise.
SAMPLING_ERROR_NS = 25_000_000
RARE_SHARE = 0.6  # Of the steps. A statement that is seen in more of them is a part of the step.
USUAL_RATIO = 3  # A statement that takes at most this many times its usual time is of the step.


class Ledger:
    """The account of a job for one choice of its loop. `earlier` is the time before that choice."""

    def __init__(
        self, loop: Loop | None, steps: int, earlier: Mapping[Seen, int], user_files: UserFiles
    ) -> None:
        self.token = os.urandom(8).hex()
        self.loop = loop
        self.ways = Ways(loop.path if loop else ())
        self.series = Series()
        self.warm_up = Steps(count=steps)
        self.profiled = Steps()
        self.recording_ns = 0
        self.loaders: set[Loader] = set()
        self.waits: dict[Kind, deque[tuple[int, int]]] = defaultdict(lambda: deque(maxlen=16))
        self._steps = self._first_step = steps
        self._labeller = Labeller(loop, user_files)
        self._between: Counter[Label] = Counter()
        self._watched: Counter[Label] = Counter()  # Likewise, but under a profiler.
        self._runs: Counter[tuple[object, bool]] = Counter()  # Of each statement, plain or watched.
        self._before: Counter[Label] = Counter()  # Before the first step, in a loop around it.
        self._usual: Counter[object] = Counter()  # Each statement's time within the steps.
        self._seen: Counter[object] = Counter()  # The steps in which it was sampled.
        self._open: Counter[Label] = Counter()  # Since the last step's end.
        self._compiled: set[object] = set()
        self._starts_epoch = False
        self._behind_ns = 0  # Since the last step's end.
        self._recent: dict[Kind, deque[int]] = defaultdict(lambda: deque(maxlen=RECENT_STEPS))
        for (stack, compiles), ns in earlier.items():
            self._before_steps(stack, ns, compiles, user_files)

    def sample(self, stack: Stack | None, ns: int, compiles: bool = False) -> bool:
        """What a statement between the steps compiles in its first run is start-up. True if so."""
        label = self._label(stack)
        is_between = label.recurs and label.part != "steps"
        if compiles and is_between and label.statement not in self._compiled:
            label = label._replace(part="start-up", recurs=False)
        self._open[label] += ns
        return label.part == "start-up"

    def sample_behind(self, ns: int) -> None:
        """The host is between the steps, but the device is still at them."""
        self.sample(self.loop.path if self.loop else (), ns)
        self._behind_ns += ns

    def typical_ns(self, kind: Kind) -> int:
        """Of the last few steps; 0 if there was none."""
        recent = sorted(self._recent[kind])
        return recent[len(recent) // 3] if recent else 0

    def leaves_step(self, stack: Stack) -> bool:
        return self._label(stack).part != "steps"

    def open_loader(self, loader: Loader, stack: Stack) -> None:
        label = self._label(stack)
        feeds = label.recurs and label.part in ("steps", "epoch-start")
        self._starts_epoch |= feeds
        if len(self.loaders) < MAX_LOADERS:
            self.loaders.add(
                Loader(loader.made_at, loader.batch_size, loader.workers, loader.persistent, feeds)
            )

    def end_steps(self, kind: Kind, ns: int, count: int = 1) -> None:
        """The samples since the last call belong to these."""
        sampled, self._open = _scaled(self._open, ns), Counter()
        own_ns = sampled.pop(RECORDING, 0)
        self.recording_ns += own_ns
        between = self._pauses(kind, sampled, ns - own_ns) if sampled else {}
        if owed_ns := self.series.caught_up(sum(between.values()), ns - own_ns):
            between = _scaled(between, sum(between.values()) - owed_ns)
        (self._between if kind == "plain" else self._watched).update(between)
        self._runs.update({(label.statement, kind == "plain") for label in between})
        self._compiled.update(label.statement for label in sampled if label.part == "start-up")
        self._seen.update({label.statement for label in sampled})
        for label in sampled.keys() - between.keys():
            self._usual[label.statement] += sampled[label]
        self._starts_epoch, self._behind_ns = False, 0
        ns -= own_ns + sum(between.values())
        self._recent[kind].append((ns - owed_ns) // count)
        waited_ns = sum(v for k, v in sampled.items() if k.loads and k not in between)
        self.waits[kind].append((waited_ns, ns))
        if kind == "plain":
            self.series.add(Steps(self._steps, count, ns), is_regular=not between)
        else:
            total = self.warm_up if kind == "warm-up" else self.profiled
            total.count, total.ns = total.count + count, total.ns + ns
        self._steps += count

    def skip(self, ns: int) -> None:
        """The recorder took this long after the last step."""
        self._open.clear()
        self._behind_ns = 0
        self.recording_ns += ns

    def waited(self, kind: Kind, ns: int) -> None:
        if not self.series.waited(ns if kind == "plain" else 0) or kind != "plain":
            (self.warm_up if kind == "warm-up" else self.profiled).ns += ns

    def closing(self, ns: int) -> tuple[list[Stretch], int, int]:
        """The stretches, the time in the loop and the recorder's, if the job ended `ns` later."""
        tail = _scaled(self._open or {Label("other", None, statement=("", 0)): 1}, ns)
        own_ns = tail.pop(RECORDING, 0)
        inside = {label: part for label, part in tail.items() if label.in_loop}
        paused = self._pauses("plain", inside, sum(inside.values()), is_cut=True)
        paused |= {label: part for label, part in tail.items() if not label.in_loop}
        owed_ns = min(max(self.series.owed_ns - ns + sum(paused.values()), 0), sum(paused.values()))
        paused = _scaled(paused, sum(paused.values()) - owed_ns)
        between = self._between + Counter(paused)
        watched = self._at_plain_pace(between, {label.statement for label in paused})
        between.update(watched)
        slowed_ns = self._watched.total() - sum(watched.values())
        for label, before_ns in self._before.items():  # That loop may turn only once.
            recurs = label.statement in self._seen
            between[label if recurs else Label("start-up", label.line)] += before_ns
        in_loop_ns = ns - own_ns - sum(paused.values())
        return _stretches(between), in_loop_ns, self.recording_ns + own_ns + slowed_ns

    def _at_plain_pace(self, plain: Counter[Label], last: set[object]) -> dict[Label, int]:
        """A validation that fell among the profiled steps counts as long as its other runs took."""
        found = dict(self._watched)
        for statement in {label.statement for label in found if label.recurs}:
            own = {k: ns for k, ns in found.items() if k.statement == statement and k.recurs}
            if runs := self._runs[statement, True] + (statement in last):
                plain_ns = sum(
                    ns for k, ns in plain.items() if k.statement == statement and k.recurs
                )
                usual_ns = plain_ns * self._runs[statement, False] // runs
                found |= _scaled(own, min(usual_ns, sum(own.values())))
        return found

    def _label(self, stack: Stack | None) -> Label:
        return RECORDING if stack is None else self._labeller.label(self.ways.through_first(stack))

    def _before_steps(
        self, stack: Stack | None, ns: int, compiles: bool, user_files: UserFiles
    ) -> None:
        label = self._label(stack)
        if label is RECORDING:
            self.recording_ns += ns
        elif label.in_loop and label.part != "epoch-start":
            self.warm_up.ns += ns
        elif not self.loop:
            self._between[label] += ns
        elif label.recurs and self._labeller.has_epochs and not compiles:
            self._before[label] += ns
        else:
            computes = preparing(stack, user_files) if stack and not compiles else None
            self._between[Label("start-up", computes or label.line, prepares=bool(computes))] += ns

    def _pauses(
        self, kind: Kind, sampled: Mapping[Label, int], ns: int, is_cut: bool = False
    ) -> dict[Label, int]:
        """What did not belong to the step. A line that runs in every step is a part of it."""
        kinds = (self.typical_ns(each) for each in (kind, "plain", "timed", "warm-up"))
        typical_ns = next(filter(None, kinds), ns)
        excess_ns = ns - typical_ns * (not is_cut)
        if not self.series.is_ahead:  # Otherwise the series takes that time out.
            excess_ns -= self._behind_ns
        if excess_ns < max(LEAST_PAUSE_NS, LEAST_PAUSE_SHARE * typical_ns):
            return {}
        is_new_epoch = self._starts_epoch or any(not label.in_loop for label in sampled)
        found: Counter[Label] = Counter()
        for label, part in sampled.items():
            if label.loads and (is_new_epoch or label.part == "epoch-start"):
                found[label._replace(part="epoch-start")] += part
            elif label.part == "other" and self.series.is_ahead:
                continue  # A line such as `print(loss)` then only waits for the steps before it.
            elif label.part == "other" and kind in ("timed", "disturbed"):
                continue  # Profiling and tracing can make a line of every step many times as long.
            elif label.part != "steps" and self._is_rare(label.statement, sampled):
                found[label] += part
        # The step's length is exact, and the samples only say what filled it.
        is_all = (
            found.total() + max(SAMPLING_ERROR_NS, min(typical_ns, 2 * SAMPLING_ERROR_NS))
            > excess_ns
            and not is_cut
        )
        return _scaled(found, excess_ns) if is_all else dict(found)

    def _is_rare(self, statement: object, sampled: Mapping[Label, int]) -> bool:
        ns = sum(part for label, part in sampled.items() if label.statement == statement)
        steps = self._steps - self._first_step
        is_longer = ns * max(steps, 1) > USUAL_RATIO * self._usual[statement]
        # No step could hide so long a run from the sampler, however usual it has become.
        is_longer |= ns > SAMPLING_ERROR_NS
        return is_longer and self._seen[statement] <= RARE_SHARE * steps


def _scaled(times: Mapping[Label, int], total_ns: int) -> dict[Label, int]:
    whole = max(sum(times.values()), 1)
    return {label: ns * total_ns // whole for label, ns in times.items()}


def _stretches(between: Counter[Label]) -> list[Stretch]:
    # A statement that calls the model is validation also while it loads, or adds up errors.
    validating = {label.statement for label in between if label.part == "validation"}
    # One that also updates it is another stage of the training, and no cost of these steps.
    training = {label.statement for label in between if label.trains and not label.in_loop}
    sums: Counter[tuple[Part, Line | None, bool, bool]] = Counter()
    for place, (label, ns) in enumerate(between.most_common()):
        is_vague = label.part == "other" or (label.part == "epoch-start" and not label.in_loop)
        part = "validation" if is_vague and label.statement in validating else label.part
        is_stage = part in ("validation", "other") and label.statement in training
        part, recurs = ("other", False) if is_stage else (part, label.recurs)
        sums[part, label.line if place < MAX_STRETCHES else None, recurs, label.prepares] += ns
    return [Stretch(*key[:2], ns, *key[2:]) for key, ns in sums.most_common()]
