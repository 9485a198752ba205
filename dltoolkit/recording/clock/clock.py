"""Time every step of a job, sample what it does, and keep a small file of that up to date."""

import contextlib
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator

from dltoolkit.recording import sources
from dltoolkit.recording.account.accountant import Accountant
from dltoolkit.recording.account.activities import compiles, is_in_xla_compiler
from dltoolkit.recording.clock.labels import down_to_model, is_loader, users_line
from dltoolkit.recording.clock.ledger import Kind, Ledger, Seen
from dltoolkit.recording.clock.sampler import FAST_SECONDS, PERIOD_SECONDS, Sampler
from dltoolkit.recording.folder import Folder
from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.stacks import Stack
from dltoolkit.recording.syntax import Loop
from dltoolkit.store.clock import ClockFile, Line, Loader, Steps
from dltoolkit.store.notes import Sampled, write

MAX_STACKS = 10_000  # Later ones are kept down to the user's last line only.
STEP_SHARE, JOB_SHARE = 0.7, 0.0005  # The time between samples grows with both, up to:
LONGEST_PERIOD_SECONDS = 0.05
OVERDUE_RATIO = 1.5
MAX_COMPILING = 8
MAX_SAMPLED = 20_000
FIRST_SAVE_NS = 1_000_000_000
LATEST_SAVE_NS = 30_000_000_000
SAVES = 100  # The file is out of date by at most this part of the job, within those two bounds.


class Clock:
    """All but `ticks` is shared with the sampler's thread, under one lock."""

    def __init__(self, folder: Folder, user_files: UserFiles, is_whole: bool) -> None:
        self.ticks: deque[int] = deque()  # Append the time at which a step ends.
        self.kind: Kind = "warm-up"  # Of the step that runs.
        self.is_whole = is_whole
        self.account = Accountant(user_files)  # Of the loop that is followed now.
        self.is_ours = False  # The recorder is at work, and not the program.
        self.may_save: Callable[[], bool] = lambda: True
        self.is_behind: Callable[[], bool | None] = lambda: None
        self._folder = folder
        self._user_files = user_files
        self._lock = threading.RLock()
        self._sampler = Sampler(self._on_sample)
        self._began_ns = self._sampled_ns = self._resumed_ns = time.perf_counter_ns()
        self._ended_ns: int | None = None
        self._compiling_ns = 0
        self._compiled_at: Counter[Line] = Counter()
        self._save_ns = self._began_ns + FIRST_SAVE_NS
        self._stacks: Counter[Seen] = Counter()  # For a loop that is found later.
        self._loaders: dict[tuple[Loader, Stack], None] = {}
        # The first is that of the saved trace. Each has the time of its last step's end.
        self._ledgers = {Ledger(None, 0, {}, user_files): self._began_ns}
        self._close_up: list[Sampled] | None = None
        self._step: tuple[int, int] | None = None  # Its number and start, during a close-up.

    @property
    def ledger(self) -> Ledger:
        """That of the loop that is followed now."""
        return next(reversed(self._ledgers))

    def start(self) -> None:
        self._sampler.start()

    def stop(self) -> None:
        self._sampler.stop()
        with self._lock:
            self._take_ticks()
            self._ended_ns = self._ended_ns or time.perf_counter_ns()

    def after_fork(self) -> None:
        """The sampler may have held the lock, and does not exist in the child."""
        self._lock = threading.RLock()

    def follow(self, loop: Loop | None, steps: int) -> None:
        """Count the turns of this loop from now on. So many of them have ended already."""
        with self._lock:
            self._take_ticks()
            now_ns = time.perf_counter_ns()
            earlier = self._stacks.copy()
            earlier[None, False] += now_ns - self._sampled_ns
            ledger = Ledger(loop, steps, earlier, self._user_files)
            for loader, stack in self._loaders:
                ledger.open_loader(loader, stack)
            jitted = self.account.jitted + self.account.jitted_before
            self.account = Accountant(self._user_files, loop.path if loop else ())
            self.account.jitted_before = jitted
            saved = {k: ns for k, ns in list(self._ledgers.items())[:1] if k.loop}
            self._ledgers, self.kind = saved | {ledger: now_ns}, "warm-up"

    def add_way(self, path: Stack) -> None:
        """Say that the followed loop makes steps under these callers."""
        self.ledger.ways.add(path)
        self.account.ways = self.ledger.ways.known

    def commit(self) -> str:
        """Say that the saved trace is now of the followed loop. Gives the token for its notes."""
        with self._lock:
            self._ledgers = {self.ledger: self._ledgers[self.ledger]}
            return self.ledger.token

    def forget_loop(self) -> str:
        """Like `commit`, for a trace without steps."""
        with self._lock:
            ledger = Ledger(None, 0, self._stacks, self._user_files)
            self._ledgers = {ledger: self._sampled_ns}
            return ledger.token

    @contextlib.contextmanager
    def between_steps(self) -> Iterator[None]:
        """The recorder's work after a step, which is no part of the next."""
        with self._lock:
            self._take_ticks()
            self._step = None
        try:
            yield
        finally:
            with self._lock:
                ledger, now_ns = self.ledger, time.perf_counter_ns()
                ledger.skip(now_ns - self._ledgers[ledger])
                self._ledgers[ledger] = self._resumed_ns = now_ns

    def wait(self, for_device: Callable[[], None]) -> None:
        """Within `between_steps`: that time is the steps', whose work was still queued."""
        began_ns = time.perf_counter_ns()
        for_device()
        with self._lock:
            waited_ns = time.perf_counter_ns() - began_ns
            self.ledger.waited(self.kind, waited_ns)
            self._ledgers[self.ledger] += waited_ns

    def open_loader(self, loader: Loader, stack: Stack) -> None:
        with self._lock:
            self._take_ticks()
            if len(self._loaders) < MAX_STACKS:
                self._loaders[loader, stack] = None
            self.ledger.open_loader(loader, stack)

    @contextlib.contextmanager
    def close_up(self) -> Iterator[list[Sampled]]:
        """Sample closely, and keep the lines of the steps that `begin_step` announces."""
        self._close_up, self._sampler.period_seconds = [], FAST_SECONDS
        try:
            yield self._close_up
        finally:
            with self._lock:
                self._close_up, self._sampler.period_seconds = None, PERIOD_SECONDS

    def begin_step(self, number: int) -> None:
        self._step = number, time.perf_counter_ns()

    def save(self) -> None:
        with self._lock:
            ledger, last_ns = next(iter(self._ledgers.items()))
            now_ns = self._ended_ns or time.perf_counter_ns()
            stretches, unticked_ns, recording_ns = ledger.closing(max(now_ns - last_ns, 0))
            path = (*ledger.loop.path[:-1], ledger.loop.header) if ledger.loop else ()
            loop = users_line(path, self._user_files)
            loaders = sorted(ledger.loaders, key=repr)
            compiled_at = self._compiled_at.most_common(MAX_COMPILING)
            places = [loop, *(s.line for s in stretches), *(each.made_at for each in loaders)]
            places += [line for line, _ in compiled_at]
            lines: dict[str, dict[int, str]] = {}
            sources.quote((place[:2] for place in places if place), lines)
            content = ClockFile(
                ledger.token,
                now_ns - self._began_ns,
                self.is_whole,
                self._ended_ns is not None,
                loop,
                ledger.series.entries,
                ledger.warm_up,
                ledger.profiled,
                Steps(0, ledger.series.unsure.count, ledger.series.unsure.ns + unticked_ns),
                recording_ns,
                stretches,
                loaders,
                lines,
                self._compiling_ns,
                compiled_at,
            )
            # A full disk may be only for now.
            with contextlib.suppress(OSError, UnicodeError):
                write(content, self._folder.clock)

    def _on_sample(self, now_ns: int, stack: Stack) -> None:
        with self._lock:
            if self._ended_ns:
                return
            self._take_ticks(now_ns)
            # A profiler imports the compiler, as the program's optimizer would have done.
            imports = self.is_ours and any(line[2] == "_find_and_load" for line in stack)
            seen = None if self.is_ours and not imports else down_to_model(stack)
            is_compiling = compiles(stack)
            is_start_up = False  # For the last ledger, whose loop is the account's.
            for ledger, last_ns in self._ledgers.items():
                if now_ns > last_ns:
                    # Whatever the host does then, the device's work on the steps takes this time.
                    is_apart = seen and ledger.loop and ledger.leaves_step(seen)
                    ns = now_ns - max(last_ns, self._sampled_ns)
                    if is_apart and not is_compiling and self.is_behind():
                        ledger.sample_behind(ns)
                        is_start_up = False
                    else:
                        is_start_up = ledger.sample(seen, ns, is_compiling)
            is_full = len(self._stacks) >= MAX_STACKS
            if seen and is_full and (seen, is_compiling) not in self._stacks:
                line = users_line(seen, self._user_files)
                seen = seen[: seen.index(line) + 1] if line else ()
            self._stacks[seen, is_compiling] += now_ns - self._sampled_ns
            self._compiling_ns += (now_ns - self._sampled_ns) * is_in_xla_compiler(stack)
            if is_compiling and seen and (call := users_line(seen, self._user_files)):
                self._compiled_at[call] += now_ns - self._sampled_ns
            if self.kind in ("timed", "plain") and not (self.is_ours or is_start_up):
                ns = now_ns - max(self._sampled_ns, self._resumed_ns)
                self.account.sample(stack, ns, self.is_behind() if self.kind == "plain" else None)
            self._sampled_ns = now_ns
            if self._close_up is not None:
                self._keep_line(self._close_up, now_ns, stack)
            else:
                self._sampler.period_seconds = self._period_seconds(now_ns)
        if now_ns > self._save_ns:
            wait_ns = min(max((now_ns - self._began_ns) // SAVES, FIRST_SAVE_NS), LATEST_SAVE_NS)
            self._save_ns = now_ns + wait_ns
            if self.may_save():
                self.save()

    def _period_seconds(self, now_ns: int) -> float:
        """An ordinary step needs few samples, and so does a long job. What delays a step, more."""
        step_ns = self.ledger.typical_ns("plain")
        if not step_ns or now_ns - self._ledgers[self.ledger] > OVERDUE_RATIO * step_ns:
            return PERIOD_SECONDS
        wanted_ns = max(step_ns * STEP_SHARE, (now_ns - self._began_ns) * JOB_SHARE)
        return min(max(wanted_ns / 1e9, PERIOD_SECONDS), LONGEST_PERIOD_SECONDS)

    def _keep_line(self, kept: list[Sampled], now_ns: int, stack: Stack) -> None:
        line = users_line(stack, self._user_files)
        if not (self._step and line and now_ns > self._step[1]) or len(kept) >= MAX_SAMPLED:
            return
        functions = [function for file, _, function in stack if self._user_files[file]]
        functions += ["DataLoader"] * any(map(is_loader, stack))
        sampled = Sampled(self._step[0], now_ns - self._step[1], *line, functions)
        if kept and (kept[-1].step, kept[-1].file, kept[-1].line) == (sampled.step, *line[:2]):
            kept.pop()
        kept.append(sampled)

    def _take_ticks(self, until_ns: int | None = None) -> None:
        """The first closes the step that the samples are of. The others had none."""
        ticks = [self.ticks.popleft() for _ in range(len(self.ticks))]
        while ticks and until_ns and ticks[-1] > until_ns:
            self.ticks.appendleft(ticks.pop())
        if not ticks:
            return
        self.account.end_step()
        ledger = self.ledger
        ledger.end_steps(self.kind, max(ticks[0] - self._ledgers[ledger], 0))
        if ticks[1:]:
            ledger.end_steps(self.kind, ticks[-1] - ticks[0], len(ticks) - 1)
        self._ledgers[ledger] = ticks[-1]
