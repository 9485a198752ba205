"""Tasks on a Dask cluster. The client only connects: it listens nowhere."""

import asyncio
import os
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import distributed

from dltoolkit.batch.engines.base import OverdueError, WorkerDiedError, share
from dltoolkit.common import resources
from dltoolkit.common.errors import DLToolkitError, reason

T = TypeVar("T")

CONNECT_SECONDS = 10
COUNT_SECONDS = 1
USABLE_MEMORY = 0.8  # Past this part of its limit, a Dask worker pauses.

_ADDRESS = re.compile(r"((?!inproc)\w+://)?[^/\s]+:\d+/?")


class DaskEngine:
    def __init__(self, scheduler: str) -> None:
        """`scheduler` is an address, or the file that `dask scheduler --scheduler-file` wrote."""
        self._scheduler = scheduler
        self._client: Any = None
        self._slots = 0
        self._next_count = 0.0

    def connect(self, work: Path) -> Any:
        if os.path.isfile(self._scheduler):
            return self.client(scheduler_file=self._scheduler)
        if not _ADDRESS.fullmatch(self._scheduler):  # Dask would guess, or start a cluster.
            raise ValueError("expected tcp://HOST:PORT, or a scheduler file")
        return self.client(self._scheduler)

    @staticmethod
    def client(*arguments: object, **options: object) -> Any:
        make: Any = distributed.Client
        return make(*arguments, timeout=CONNECT_SECONDS, set_as_default=False, **options)

    def tend(self, work: Path) -> int:
        try:
            if self._client is None:
                self._client = self.connect(work)
            if time.monotonic() >= self._next_count:
                self._slots = sum(self._client.nthreads().values())
                self._next_count = time.monotonic() + COUNT_SECONDS
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise self._lost(reason(error)) from error
        return self._slots

    async def run(self, function: Callable[..., T], *arguments: object, seconds: float) -> T:
        async def on_cluster() -> Any:
            # As one opaque value, or Dask would look inside the arguments for tasks and futures.
            call = partial(function, *arguments)
            return await self._client.submit(_in_worker, call, seconds, pure=False)

        future = asyncio.run_coroutine_threadsafe(on_cluster(), self._client.loop.asyncio_loop)
        try:
            return cast(T, await asyncio.wrap_future(future))
        except distributed.KilledWorker:
            raise WorkerDiedError("its worker died") from None
        except ImportError as error:
            raise self._lost(f"{reason(error)}. Its processes need DLToolkit too") from error
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise self._lost("it dropped the batch's tasks") from None

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    def _lost(self, cause: str) -> DLToolkitError:
        return DLToolkitError(
            f"{self._scheduler}: the Dask cluster cannot be used: {cause}. What is stored stays, "
            "and the next batch goes on from there."
        )


def _in_worker(call: Callable[[], T], seconds: float) -> T:
    """A task has one thread, and that thread's part of the worker's memory."""
    worker = distributed.get_worker()
    threads = worker.state.nthreads
    limit = worker.memory_manager.memory_limit or resources.DEFAULT_MEMORY * threads
    os.environ.update(share(int(limit * USABLE_MEMORY) // threads))
    return within(seconds, call)


def within(seconds: float, call: Callable[[], T]) -> T:
    """An overdue call is left running: no thread can be killed, and the worker may be shared."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(seconds)
    if not outcome.done():
        raise OverdueError
    return outcome.result()
