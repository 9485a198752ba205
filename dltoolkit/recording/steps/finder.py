"""Find a program's loop from the calls that it repeats, and report each turn as a step.

When a call comes again from the same place, the deepest frame that has lasted since the last time
is the one that loops. A turn of that loop is the first such call beneath each call that this frame
makes from that line.
"""

import time
from dataclasses import dataclass, field
from enum import IntEnum
from types import CodeType, FrameType

from dltoolkit.recording.backend import Backend
from dltoolkit.recording.lines import OnFrame
from dltoolkit.recording.recorder import Recorder
from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.stacks import HOME, Tag, call_end, frames, line_of, stack_of, tag
from dltoolkit.recording.syntax import VALIDATION, Loop, code_at

FEW_TURNS = 4  # So short a loop is a part of the step of the one around it.
FEW_BEFORE_OTHER = 10  # So is this, if the outer one goes on to another update, as in a GAN.
TINY_TURN_NS = 1_000_000  # And one whose turns are as short as this, unless it trains.
LONGEST_TURN_NS = 2_000_000_000  # An outer turn that takes longer is too much to profile.
SETTLED_TURNS = 2 * FEW_BEFORE_OTHER + 2
LONGER_RATIO = 1.2  # A later loop is the main one once it has run this many times as long.
SET_UP_RATIO = 10
SET_UP_NS = 1_000_000_000  # A loop that ends sooner may have been set-up.
IDLE_NS, IDLE_TURNS = 50_000_000, 3  # Only after both are other calls looked at again.
MAX_PLACES = 10_000


class Kind(IntEnum):
    """The more of training a call is, the better it marks the program's main loop."""

    CALL = 0  # Of a model, a jitted function or a CUDA graph; or just a turn of a loop.
    GRADIENT = 1
    UPDATE = 2


@dataclass(slots=True)
class Callee:
    backend: Backend
    key: object  # Tells it from others that are called from the same place.
    name: str
    kind: Kind
    is_step: bool = False  # Each call is a step, from wherever it comes.
    differentiates: bool = False  # Perhaps through all the turns of a loop before it.
    is_followed: bool = False  # Its calls mark the steps.


@dataclass(slots=True, eq=False)
class Repeat:
    """A loop, and the call that marks its turns."""

    callee: Callee
    loop: Loop
    code: CodeType | None = None  # Of the looping frame; None if the loop's own line marks them.
    is_sole: bool = True  # Nothing else is called from its place, so anything called there counts.
    has_ended: bool = False  # So lesser kinds of call are looked at too.
    count: int = 1
    total_ns: int = 0  # In turns during which the followed loop stood still.
    last_ns: int = field(default_factory=time.perf_counter_ns)
    frame: Tag | None = None
    call: Tag | None = None  # That the frame made in the last turn.
    offset: int | None = None  # Of the instruction that made that call.

    def also_runs(self, callers: list[FrameType]) -> bool:
        """Whether these frames are at a line of its turns other than the one that marks them."""
        lines = (line_of(frame) for frame in callers if frame.f_code is self.code)
        block, marking = self.loop.block, self.loop.path[-1][1]
        return any(block and line in block and line != marking for line in lines)

    def goes_on(self, looping: FrameType) -> bool:
        """Whether its line has come to a further call of the same turn, as in `g(f(x))`."""
        before, self.offset = self.offset, looping.f_lasti
        if before is None or before == self.offset or looping.f_trace is not self.frame:
            return False
        return call_end(looping.f_code, before) < call_end(looping.f_code, self.offset)


@dataclass(slots=True)
class _Sighting:
    tags: list[Tag]
    ns: int
    turns: int  # Of the followed loop.


class StepFinder:
    def __init__(self, recorder: Recorder, user_files: UserFiles) -> None:
        self.followed: Repeat | None = None
        self.calls = 0
        self._recorder = recorder
        self._user_files = user_files
        self._turns = 0
        self._has_failed = False
        self._covered: object = self  # A frame beneath the call that made the last step.
        self._sightings: dict[tuple[object, object], _Sighting] = {}
        self._known: set[object] = set()
        self._last_callees: dict[object, object] = {}
        self._repeats: dict[tuple[object, int, int], Repeat] = {}

    def on_call(self, callee: Callee, frame: FrameType) -> bool:
        """Say that this frame, of the main thread, calls that. True if it need not say so again."""
        if frame.f_trace is self._covered:
            return True
        try:
            if not (self._recorder.is_busy or self._has_failed):
                self.calls += 1
                if not (self.followed and self._is_step(self.followed, callee, frame)):
                    self._track(callee, frame)
        except Exception as error:
            self._has_failed = True
            self._recorder.fail(error)
        return False

    def turn(self, repeat: Repeat) -> None:
        """Say that the followed loop has turned."""
        now_ns = time.perf_counter_ns()
        repeat.total_ns += now_ns - repeat.last_ns
        repeat.count += 1
        self._turns += 1
        self._recorder.step(repeat.callee.backend)
        repeat.last_ns = time.perf_counter_ns()

    def offer(self, repeat: Repeat, on_line: OnFrame | None = None) -> bool:
        """Follow this loop if it has outlasted the followed one, or is more of a training loop."""
        old = self.followed
        is_better = not old or repeat.callee.kind > old.callee.kind or self._outlasts(repeat, old)
        return is_better and self._follow(repeat, on_line)

    def running_kind(self) -> Kind:
        """Of the followed loop, unless that has ended."""
        repeat = self.followed
        return repeat.callee.kind if repeat and not repeat.has_ended else Kind.CALL

    def has_left_training(self, frame: FrameType) -> bool:
        """Whether the program has gone on to other work, beside which that looks like set-up."""
        if not (repeat := self.followed) or repeat.callee.kind is not Kind.UPDATE:
            return False
        ratio = 1 if repeat.count <= FEW_TURNS else SET_UP_RATIO
        is_idle = time.perf_counter_ns() - repeat.last_ns > ratio * repeat.total_ns
        repeat.has_ended = is_idle and repeat.loop.is_left(stack_of(frame), self._user_files)
        return repeat.has_ended

    def forget(self) -> None:
        """What has been repeated so far was only set-up."""
        self.followed, self._covered = None, self
        self._sightings.clear()
        self._repeats.clear()

    def untrained_ns(self) -> int:
        """The time in the followed loop; 0 if it trains, or if there is none."""
        repeat = self.followed
        return repeat.total_ns if repeat and repeat.callee.kind is Kind.CALL else 0

    def leave_set_up(self) -> None:
        """Record as from the start. What was saved of the followed loop stays if little follows."""
        if self.followed:
            self._recorder.saver.left_loop_ns = self.followed.total_ns
        self.forget()
        self._recorder.leave_loop()

    def is_past_set_up(self, frame: FrameType) -> bool:
        """Whether any loop so far has ended, and was brief. One that trained is worth keeping."""
        if not (repeat := self.followed):
            return not self._recorder.steps
        loop, stack = repeat.loop, stack_of(frame)
        is_left = (
            loop.is_left(stack, self._user_files) if loop.block else loop.path[-1] not in stack
        )
        is_brief = repeat.callee.kind is Kind.CALL and repeat.total_ns < SET_UP_NS
        return is_left and (is_brief or not self._recorder.saver.notes)

    def _outlasts(self, new: Repeat, old: Repeat) -> bool:
        """Validation, or a lesser kind of call, must make the old loop look like set-up."""
        if old.loop.holds(new.loop):
            return False
        if not self._validates(new):
            if new.callee.kind is old.callee.kind:
                is_brief = old.count < min(new.count, FEW_TURNS)
                return is_brief or new.total_ns > LONGER_RATIO * old.total_ns
        elif old.callee.kind is not Kind.CALL:
            return False
        is_brief = old.count <= FEW_TURNS and new.count > FEW_TURNS * old.count
        return is_brief or new.total_ns > SET_UP_RATIO * old.total_ns

    def _follow(self, repeat: Repeat, on_line: OnFrame | None = None) -> bool:
        old, self.followed, self._covered = self.followed, repeat, self
        if not self._recorder.follow(repeat.callee.backend, repeat.loop, repeat.count, on_line):
            self.followed = old
        elif old is not repeat:
            self._turns += 1
            (old or repeat).callee.is_followed, repeat.callee.is_followed = False, True
        repeat.last_ns = time.perf_counter_ns()
        return self.followed is repeat

    def _is_step(self, repeat: Repeat, callee: Callee, frame: FrameType) -> bool:
        """True also if the call tells nothing new."""
        ours = repeat.callee
        is_alike = (callee.kind is Kind.UPDATE) == (ours.kind is Kind.UPDATE)
        if callee.is_step and ours.is_step and (callee.key == ours.key or repeat.is_sole):
            self.turn(repeat)
            return True
        if repeat.code and is_alike and (repeat.is_sole or callee.key == ours.key):
            looping: FrameType | None = frame
            line, call = repeat.loop.path[-1][1], None
            while looping and (looping.f_code is not repeat.code or looping.f_lineno != line):
                call, looping = looping, looping.f_back
            if looping:
                if call and call.f_trace is repeat.call:
                    self._covered = tag(frame)
                    return True
                repeat.call, repeat.callee.name = call and tag(call), callee.name
                if repeat.goes_on(looping):
                    return True
                if looping.f_trace is not repeat.frame or repeat.count < FEW_TURNS:
                    repeat.frame = tag(looping)
                    self._recorder.clock.add_way(stack_of(looping))
                    if callee.kind is Kind.UPDATE:
                        ours.key = callee.key  # Each training of a sweep has its own optimizer.
                    self._track(callee, frame)  # It may be a turn of a loop around this one.
                if self.followed is repeat:
                    self.turn(repeat)
                return True
        # A jitted function shows its kind only once it has been called.
        is_new = callee.key not in self._known and ours.kind is not Kind.UPDATE
        is_unsettled = repeat.has_ended or (repeat.count < SETTLED_TURNS and is_alike)
        ends_run = callee.differentiates and not (repeat.code or ours.is_step)  # Of a plain loop.
        if callee.kind > ours.kind or is_new or is_unsettled or ends_run:
            return False
        idle_ns = time.perf_counter_ns() - repeat.last_ns
        is_idle = idle_ns > max(IDLE_NS, IDLE_TURNS * repeat.total_ns // repeat.count)
        return not (is_idle and is_alike and self._recorder.is_open)

    def _track(self, callee: Callee, frame: FrameType) -> None:
        callers = frames(frame)
        place = tuple((id(each.f_code), each.f_lineno) for each in callers)
        now = _Sighting(list(map(tag, callers)), time.perf_counter_ns(), self._turns)
        if len(self._sightings) > MAX_PLACES:
            self._sightings.clear()
            self._last_callees.clear()
            self._known.clear()
        self._known.add(callee.key)
        before, self._sightings[callee.key, place] = self._sightings.get((callee.key, place)), now
        is_sole = self._last_callees.get(place) == callee.key
        self._last_callees[place] = callee.key
        if callee.is_step and not self.followed:
            self._follow(Repeat(callee, Loop.above(stack_of(frame))))
            return
        if not before:
            if callee.kind is Kind.UPDATE and not self.followed and not self._turns:
                self._turns += 1  # The warm-up can give lines, should the program end early.
                self._recorder.follow(callee.backend, Loop.above(stack_of(frame)), 1)
            return

        lasting = [n for n, mark in enumerate(now.tags) if mark is before.tags[n]]
        if not lasting or _is_inside_step(callers[: lasting[-1] + 1]):
            return
        looping = callers[depth := lasting[-1]]
        call = now.tags[depth + 1] if depth + 1 < len(callers) else None
        key = callee.key, id(looping.f_code), looping.f_lineno
        if not (repeat := self._repeats.get(key)):
            with self._recorder.working():
                # The innermost loop may be the comprehension that was called, or go through the
                # others that are called from the same line.
                is_inner = (
                    callers[depth + 1].f_code.co_name.endswith("comp>") if call else not is_sole
                )
                loop = Loop.at(stack_of(looping), outward=is_inner)
                self._repeats[key] = Repeat(callee, loop, looping.f_code, is_sole or bool(call))
            repeat = self._repeats[key]
        if repeat is self.followed or (call and call is repeat.call):
            return
        repeat.callee, repeat.frame, repeat.call = callee, now.tags[depth], call
        repeat.count, repeat.offset = repeat.count + 1, looping.f_lasti
        turns, turn_ns = now.turns - before.turns, now.ns - before.ns
        if self.followed and repeat.loop.holds(self.followed.loop):
            if self.followed.also_runs(callers) and _trains(self.followed):
                return  # A second optimizer of each step, at the start of another epoch.
            if self._is_part(self.followed, repeat, turns, turn_ns):
                repeat.total_ns = self.followed.total_ns
                self._follow(repeat)
                return
        elif not turns or not self.followed:
            repeat.total_ns += turn_ns
        elif callee.kind is Kind.GRADIENT and turns > FEW_BEFORE_OTHER:
            return  # A diagnostic that a simulation computes now and then.
        self.offer(repeat)

    def _is_part(self, inner: Repeat, outer: Repeat, turns: int, turn_ns: int) -> bool:
        """Whether so many turns of the inner loop make one step, and not an epoch."""
        is_other = outer.callee.key != inner.callee.key
        if not turns or (is_other and self._validates(outer, inside=False)):
            return False
        if is_other and turns <= FEW_BEFORE_OTHER:
            return inner.callee.kind is not Kind.UPDATE or outer.callee.kind is Kind.UPDATE
        if _trains(inner) or turn_ns > LONGEST_TURN_NS:
            return False
        if inner.loop.makes_list or (outer.callee.differentiates and is_other):
            return True
        is_hidden = not self._user_files[inner.loop.path[-1][0]]  # As the tokens of `generate` are.
        # The mean over all turns has the first ones too, which compile.
        is_tiny = min(inner.total_ns / inner.count, turn_ns / turns) < TINY_TURN_NS
        return is_tiny or (inner.callee.kind is Kind.CALL and (is_hidden or turns <= FEW_TURNS))

    def _validates(self, repeat: Repeat, inside: bool = True) -> bool:
        """By its names. `inside` counts that of the function which has the loop."""
        file, line, function = repeat.loop.path[-1]
        words = f"{repeat.callee.name} {function * inside} {code_at(file, line)}"
        return bool(VALIDATION.search(words))


def _trains(repeat: Repeat) -> bool:
    """In JAX, a comprehension of gradients goes through elements or samples, and updates none."""
    if repeat.callee.kind is not Kind.GRADIENT or not repeat.callee.backend.compiles_by_running:
        return repeat.callee.kind is not Kind.CALL
    return not repeat.loop.makes_list


def _is_inside_step(callers: list[FrameType]) -> bool:
    """An optimizer that drives another, as DeepSpeed's ZeRO does, may step it once a group."""
    codes = (frame.f_code for frame in callers if not frame.f_code.co_filename.startswith(HOME))
    return any(
        code.co_name == "step"
        and ("Optimizer" in code.co_qualname or "deepspeed" in code.co_filename)
        for code in codes
    )
