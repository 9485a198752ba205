"""Propose which jobs share a GPU."""

from dataclasses import dataclass

from dltoolkit.batch.sharing import packing
from dltoolkit.batch.sharing.demands import Demand, demands
from dltoolkit.common.wording import count
from dltoolkit.db.database import Row
from dltoolkit.store.catalog import Catalog


@dataclass(frozen=True)
class SharingPlan:
    verdict: str
    gpus_freed: int
    max_throughput_gain: float | None
    jobs: list[Row]
    groups: list[Row]


def collocate(catalog: Catalog) -> SharingPlan:
    return plan(demands(catalog))


def plan(jobs: list[Demand]) -> SharingPlan:
    candidates = [job for job in jobs if job.obstacle is None]
    gpus = sorted(packing.pack(candidates), key=len, reverse=True)
    sharing, freed = sum(len(gpu) for gpu in gpus if gpu[1:]), len(candidates) - len(gpus)
    gain = sharing / (sharing - freed) if freed else None
    if gain:
        verdict = (
            f"{sharing:,} of {count(len(jobs), 'job')} could share "
            f"{count(sharing - freed, 'GPU')}, which frees {freed:,}. "
            f"A shared GPU's throughput would be up to {gain:.2g}× as high."
        )
    elif candidates:
        verdict = (
            f"{len(candidates):,} of {count(len(jobs), 'job')} could share a GPU, but the store "
            "has no partner that fits."
        )
    else:
        verdict = f"No job can share its GPU, of {count(len(jobs), 'job')} that used one."
    groups = [group for gpu in gpus if (group := _group(gpu))]
    return SharingPlan(verdict, freed, gain, list(map(_job, jobs)), groups)


def _job(job: Demand) -> Row:
    keys = ["job", "run_id", "user", "model", "gpus", "busy_share", "sm_share", "bandwidth_share"]
    keys += ["bound", "peak_bytes", "need_bytes", "memory_bytes"]
    profile, reason = job.profile, job.obstacle
    return {key: getattr(job, key) for key in keys} | {
        "mig_profile": profile and profile.name,
        "candidate": reason is None,
        "reason": reason,
    }


def _group(jobs: list[Demand]) -> Row | None:
    """A job without a partner gets the settings for running beside its like, as in a sweep."""
    together = jobs if jobs[1:] else jobs * packing.copies(jobs[0])
    way = packing.method(together)
    if way is None or len(together) == 1:
        return None
    node, each = packing.settings(together, way)
    hours = [job.gpu_hours for job in jobs if job.gpu_hours is not None]
    return {
        "jobs": [job.job for job in jobs],
        "model": jobs[0].model,
        "method": way,
        "gpus_freed": len(jobs) - 1,
        "max_gpu_hours_freed": sum(hours) - max(hours) if len(hours) == len(jobs) else None,
        "max_throughput_gain": len(together),
        "node_settings": node,
        "job_settings": {job.job: line for job, line in zip(together, each, strict=True)},
    }
