"""What each job asks of a GPU, and whether that leaves room for another."""

import re
from dataclasses import dataclass

from dltoolkit.batch.sharing import mig
from dltoolkit.common.wording import percent, size
from dltoolkit.store.catalog import Catalog

MAX_LOAD = 0.6  # Of one job that shares.
HEADROOM = 1.1  # On the peak of the traced steps.
CONTEXT_BYTES = 10**9  # The driver's context and the libraries' workspaces, which no trace shows.

# A job with several runs is judged by the worst of each measure, and one unknown spoils it.
# The profiler slows the host, which makes the device look idler than it is.
_JOBS = """
WITH corrected AS (
    SELECT *, greatest(1, mean_step_ns / nullif(unprofiled_step_ns, 0)) AS pace FROM runs
)
SELECT coalesce(job_id, run_id) AS job, min(run_id) AS run_id, min(r.user) AS user,
    max(greatest(gpus, traced_gpus)) AS gpus, sum(gpu_hours) AS gpu_hours,
    min(coalesce(model, device)) AS model, min(device) AS device,
    count(DISTINCT device) > 1 AS mixed, min(memory_bytes) AS memory_bytes,
    if(count(busy_share) = count(*), max(least(1, busy_share * pace)), NULL) AS busy_share,
    if(count(sm_share) = count(*), max(least(1, sm_share * pace)), NULL) AS sm_share,
    max(if(bandwidth_share IS NULL, NULL, least(1, bandwidth_share * pace))) AS bandwidth_share,
    arg_max(bound, (busy_share, run_id)) AS bound,
    if(count(peak_bytes) = count(*), max(peak_bytes), NULL) AS peak_bytes,
    max(reserved_bytes) AS reserved_bytes, count(recoverable_share) = 0 AS warming
FROM corrected r WHERE basis <> 'host' GROUP BY 1 ORDER BY 1"""

_NVIDIA = re.compile(r"NVIDIA|Tesla|GeForce|Quadro|^A100")


@dataclass(frozen=True)
class Demand:
    job: str  # Its id, else its run's.
    run_id: str
    user: str | None
    gpus: int | None
    gpu_hours: float | None
    model: str | None
    device: str | None
    mixed: bool  # Its runs were on different kinds of device.
    memory_bytes: int | None
    busy_share: float | None
    sm_share: float | None
    bandwidth_share: float | None
    bound: str | None
    peak_bytes: int | None
    reserved_bytes: int | None
    warming: bool  # Its only traces are of a warm-up, in which any GPU is idle.

    @property
    def is_nvidia(self) -> bool:
        return bool(_NVIDIA.search(self.device or ""))

    @property
    def need_bytes(self) -> int | None:
        if self.peak_bytes is None:
            return None
        return max(round(self.peak_bytes * HEADROOM), self.reserved_bytes or 0) + CONTEXT_BYTES

    @property
    def time(self) -> float:
        """The share of a GPU's time that it takes when jobs take turns."""
        return 1 if self.busy_share is None else self.busy_share

    @property
    def space(self) -> float:
        """The share of its multiprocessors when kernels run side by side."""
        return self.time if self.sm_share is None or not self.is_nvidia else self.sm_share

    @property
    def bandwidth(self) -> float:
        """Without a model of its operators, its blocks are taken to use all that they can."""
        return self.space if self.bandwidth_share is None else self.bandwidth_share

    @property
    def load(self) -> float:
        return max(self.space, self.bandwidth)

    @property
    def profile(self) -> mig.Profile | None:
        """The smallest MIG profile with room for its memory and its load."""
        if self.need_bytes is None or self.busy_share is None or self.warming:
            return None
        return mig.smallest(self.model, self.need_bytes, self.space, self.bandwidth)

    @property
    def obstacle(self) -> str | None:
        """Why it cannot share. None if it can."""
        if self.busy_share is None:
            return "device records are missing"
        if (self.gpus or 1) > 1:
            return f"uses {self.gpus} GPUs"
        if self.load > MAX_LOAD:
            return f"uses {percent(self.load)} of its GPU"
        if self.need_bytes is None:
            return "memory use is unknown"
        if self.warming:
            return "traced while warming up"
        if self.memory_bytes is None or self.mixed:
            return "its GPU is unknown"
        if " MIG " in (self.device or ""):
            return "has a MIG slice already"
        if self.need_bytes + 2 * CONTEXT_BYTES > self.memory_bytes:
            return f"needs {size(self.need_bytes)} of {size(self.memory_bytes)}"
        return None


def demands(catalog: Catalog) -> list[Demand]:
    return [Demand(**row) for row in catalog.rows(_JOBS)]
