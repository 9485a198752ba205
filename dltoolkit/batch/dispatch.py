"""Hand tasks to an engine, and find out which of them kill their workers or never end."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from dltoolkit.batch import tasks
from dltoolkit.batch.engines.base import Engine, OverdueError, WorkerDiedError
from dltoolkit.batch.model import Refusal

T = TypeVar("T")

ATTEMPTS_ALONE = 2


class Dispatcher:
    def __init__(self, engine: Engine, context: tasks.Context, seconds: float) -> None:
        self._engine = engine
        self._context = context
        self._seconds = seconds
        self._running = 0
        self._idle = asyncio.Event()
        self._open = asyncio.Event()  # Not while a suspect runs.
        self._open.set()
        self._suspects = asyncio.Lock()

    async def run(self, task: Callable[..., T], *arguments: object) -> T | Refusal:
        """A task whose worker died is run again alone: a neighbour may have been the cause."""

        async def attempt() -> T | Refusal:
            try:
                return await self._engine.run(
                    tasks.attempt, self._context, task, *arguments, seconds=self._seconds
                )
            except OverdueError:
                return Refusal(
                    "crashed",
                    f"was given up after {self._seconds:,.0f} s. "
                    "To wait longer, use --retry with a larger --task-seconds.",
                )

        while not self._open.is_set():
            await self._open.wait()
        self._running += 1
        self._idle.clear()
        try:
            return await attempt()
        except WorkerDiedError as error:
            death = error
        finally:
            self._running -= 1
            if not self._running:
                self._idle.set()

        async with self._suspects:
            while self._running:
                await self._idle.wait()
            self._open.clear()
            try:
                for _ in range(ATTEMPTS_ALONE):
                    try:
                        return await attempt()
                    except WorkerDiedError as error:
                        death = error
            finally:
                self._open.set()
        return Refusal(
            "crashed", f"{death} on every attempt. Too little memory is the usual cause."
        )
