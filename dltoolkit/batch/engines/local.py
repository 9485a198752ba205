"""Worker processes on this machine, reached through pipes.

A `multiprocessing` pool breaks as a whole when one worker dies, outlives a killed parent, and
imports the caller's script again.
"""

import asyncio
import contextlib
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import wait
from pathlib import Path
from queue import LifoQueue
from typing import TypeVar, cast

from dltoolkit.batch.engines.base import OverdueError, WorkerDiedError, share
from dltoolkit.common import resources

T = TypeVar("T")

MAX_BY_DEFAULT = 16  # A login node is shared. An allocation, or the user, may give more.
MEMORY_BY_DEFAULT = 1_000_000_000  # Of a worker, when deciding how many fit.


def shares(workers: int | None) -> tuple[int, dict[str, str]]:
    """How many workers, and the settings that give each its part of the memory."""
    cores, granted = resources.allowed_cores(), resources.granted_memory()
    if workers is None:
        chosen = any(map(os.getenv, (resources.THREADS_VARIABLE, *resources.SLURM_CORES)))
        workers = cores if chosen else min(cores, MAX_BY_DEFAULT)
        workers = max(1, min(workers, granted // MEMORY_BY_DEFAULT if granted else workers))
    memory = granted // workers if granted else resources.DEFAULT_MEMORY
    if not os.getenv(resources.MEMORY_VARIABLE):
        memory = min(memory, resources.DEFAULT_MEMORY)
    return workers, share(memory)


class LocalEngine:
    def __init__(self, workers: int | None = None) -> None:
        self._count, settings = shares(workers)
        self._workers = [_Worker(settings) for _ in range(self._count)]
        self._free: LifoQueue[_Worker] = LifoQueue()
        for worker in self._workers:
            self._free.put(worker)
        self._pool = ThreadPoolExecutor(self._count)

    def tend(self, work: Path) -> int:
        return self._count

    async def run(self, function: Callable[..., T], *arguments: object, seconds: float) -> T:
        call = pickle.dumps((function, arguments))
        return cast(T, await asyncio.wrap_future(self._pool.submit(self._call, call, seconds)))

    def _call(self, call: bytes, seconds: float) -> object:
        worker = self._free.get()
        try:
            return worker.call(call, seconds)
        finally:
            self._free.put(worker)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.stop()
        self._pool.shutdown()
        for worker in self._workers:
            worker.reap()


class _Worker:
    """Its process starts with its first task, and again after a death."""

    def __init__(self, settings: dict[str, str]) -> None:
        self._settings = settings
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._stopped = False
        self._scratch = ""  # Its temporary folder, since a killed process cleans nothing up.

    def call(self, call: bytes, seconds: float) -> object:
        process = self._started()
        assert process.stdin and process.stdout
        try:
            process.stdin.write(call)
            process.stdin.flush()
            if not wait([process.stdout.fileno()], seconds):
                process.kill()
                self.reap()
                raise OverdueError
            succeeded, value = pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            code = self.reap()
            how = f"ended with code {code}" if code >= 0 else f"died ({signal.strsignal(-code)})"
            raise WorkerDiedError(f"its worker {how}") from None
        if not succeeded:
            raise value
        return value

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            if self._process:
                self._process.kill()

    def _started(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._stopped:
                raise WorkerDiedError("the batch was stopped")
            if self._process is None:
                # -P and the caller's own path: nothing is imported from the working folder.
                path = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
                self._scratch = tempfile.mkdtemp(prefix="dltoolkit-")
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "dltoolkit.batch.engines.worker", self._scratch],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=os.environ | self._settings | path,
                )
            return self._process

    def reap(self) -> int:
        """Close the pipes, and return the exit code."""
        with self._lock:
            process, self._process = self._process, None
        if process is None:
            return 0
        with contextlib.suppress(OSError), process:
            pass
        shutil.rmtree(self._scratch, ignore_errors=True)
        return process.wait()
