"""Dask workers as Slurm jobs, started by dask-jobqueue and replaced when they end."""

import contextlib
import logging
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import dask
from dask_jobqueue.slurm import SLURMCluster

from dltoolkit.batch.engines import tls
from dltoolkit.batch.engines.base import Slurm
from dltoolkit.batch.engines.dask import DaskEngine
from dltoolkit.common.errors import DLToolkitError, reason
from dltoolkit.common.resources import parse_size

LOOPBACK = "127.0.0.1"
ANY_LOCAL_PORT = f"{LOOPBACK}:0"  # For the HTTP servers, which Dask opens in any case.
JOBS_BY_DEFAULT = 4
MEMORY_A_CORE = 3 << 30
FIRST_POLL_SECONDS, LAST_POLL_SECONDS = 1, 60  # `squeue` burdens the site's controller.
MAX_STILLBORN = 3  # Times the number of jobs.
ORPHAN_SECONDS = 60  # A worker that cannot reach the scheduler ends after this.


class SlurmEngine(DaskEngine):
    def __init__(self, options: Slurm, jobs: int | None) -> None:
        super().__init__("Slurm")
        if not shutil.which("sbatch"):
            raise DLToolkitError("There is no sbatch here. Use --slurm on a cluster's login node.")
        self._options = options
        self._memory = (
            parse_size(options.memory) if options.memory else MEMORY_A_CORE * options.cores
        )
        self._jobs = jobs or JOBS_BY_DEFAULT
        self._cluster: Any = None
        self._cleanup = contextlib.ExitStack()
        self._logs = Path()
        self._stillborn = 0  # Jobs that have ended since a worker was last seen.
        self._poll_seconds: float = FIRST_POLL_SECONDS
        self._next_poll = 0.0

    def connect(self, work: Path) -> Any:
        self._logs = work.parent.parent / "logs"
        self._logs.mkdir(exist_ok=True)
        # Any user of this node could read the scheduler's pages, which have no login.
        with dask.config.set({"distributed.scheduler.http.routes": []}):
            self._cluster = self._start(self._cleanup.enter_context(tls.credentials(work)))
        self._submit([])
        return self.client(self._cluster)

    def _start(self, security: Any) -> Any:
        options = self._options
        # Without a host or an interface, Dask listens everywhere and probes a public address.
        where = {"interface": options.interface} if options.interface else {"host": LOOPBACK}
        worker = [f"--{key}={shlex.quote(value)}" for key, value in where.items()]
        log = str(self._logs).replace("%", "%%").replace('"', '\\"')
        return SLURMCluster(
            job_name="dltoolkit",
            queue=options.partition,
            account=options.account,
            walltime=options.time,
            cores=options.cores,
            processes=options.cores,
            memory=f"{self._memory}B",
            interface="",  # Not the one in Dask's settings.
            python=f"{shlex.quote(sys.executable)} -P",
            death_timeout=ORPHAN_SECONDS,
            job_extra_directives=[f'--output="{log}/%j.log"', *options.sbatch],
            worker_extra_args=[*worker, "--no-dashboard", "--dashboard-address", ANY_LOCAL_PORT],
            security=security,
            scheduler_options=where
            | {"dashboard": False, "dashboard_address": ANY_LOCAL_PORT, "allowed_failures": 0},
            silence_logs=logging.CRITICAL,
        )

    def tend(self, work: Path) -> int:
        slots = super().tend(work)
        if slots >= self._jobs * self._options.cores:
            self._poll_seconds, self._next_poll = FIRST_POLL_SECONDS, 0
        elif time.monotonic() >= self._next_poll:
            self._replace_ended()
            self._next_poll = time.monotonic() + self._poll_seconds
            self._poll_seconds = min(self._poll_seconds * 1.25, LAST_POLL_SECONDS)
        if slots:
            self._stillborn = 0
        return slots

    def _replace_ended(self) -> None:
        """Dask replaces no job, and never hears of one that ends before its worker connects."""
        command = ["squeue", "--noheader", "--format=%i", f"--user={os.getuid()}"]
        listed = subprocess.run(command, capture_output=True, text=True, check=False)
        if listed.returncode:  # The controller is busy; ask again later.
            return
        alive, jobs = set(listed.stdout.split()), dict(self._cluster.workers)
        ended = [name for name, job in jobs.items() if job.job_id not in alive]
        self._stillborn += len(ended)
        if self._stillborn > MAX_STILLBORN * self._jobs:
            hint = "" if self._options.interface else " Workers on other nodes need --interface."
            raise self._lost(f"its jobs end before a worker connects.{hint} See {self._logs}")
        self._submit(ended)

    def _submit(self, ended: list[str]) -> None:
        async def scale() -> None:
            await self._cluster.scale_down(ended)
            self._cluster.scale(jobs=self._jobs)
            await self._cluster  # Otherwise a refusal by sbatch is only logged.

        try:
            self._cluster.sync(scale)
        except RuntimeError as error:
            said = str(error).rpartition("stderr:")[2].strip() or reason(error)
            raise self._lost(" ".join(said.split())) from error

    def close(self) -> None:
        with self._cleanup:
            super().close()
            if self._cluster is not None:
                with contextlib.suppress(AssertionError, RuntimeError):  # After sbatch refused one.
                    self._cluster.close()
