"""Put jobs together on GPUs, and say how to set each one up."""

from collections import defaultdict
from typing import Literal

from dltoolkit.batch.sharing import mig
from dltoolkit.batch.sharing.demands import CONTEXT_BYTES, Demand

MAX_SHARED_LOAD = 0.9
MAX_JOBS = 7  # As many as MIG allows. Each also needs cores of the node.
OPEN_GPUS = 16  # Older ones are nearly full, and trying them all would take quadratic time.

Method = Literal["MPS", "MIG", "time slicing"]


def method(jobs: list[Demand]) -> Method | None:
    """The best way for these candidates, all of one kind of GPU, to share one."""
    memory = min(job.memory_bytes or 0 for job in jobs)
    if len(jobs) > MAX_JOBS or sum(job.need_bytes or memory for job in jobs) > memory:
        return None
    load = max(sum(job.space for job in jobs), sum(job.bandwidth for job in jobs))
    # An MPS server belongs to one user, and one client's fault can end the others.
    if jobs[0].is_nvidia and len({job.user for job in jobs}) == 1 and load <= MAX_SHARED_LOAD:
        return "MPS"
    slices = [profile for job in jobs if (profile := job.profile)]
    if len(slices) == len(jobs) and mig.fit_together(slices):
        return "MIG"
    return "time slicing" if sum(job.time for job in jobs) <= MAX_SHARED_LOAD else None


def pack(candidates: list[Demand]) -> list[list[Demand]]:
    """First fit, with a user's jobs together and the heaviest of them first."""
    gpus: defaultdict[str | None, list[list[Demand]]] = defaultdict(list)
    for job in sorted(candidates, key=lambda job: (job.user or "", -job.load, job.job)):
        recent = gpus[job.model][-OPEN_GPUS:]
        recent.sort(key=lambda jobs: jobs[0].user != job.user)
        if shared := next((jobs for jobs in recent if method([*jobs, job])), None):
            shared.append(job)
        else:
            gpus[job.model].append([job])
    return [jobs for kind in gpus.values() for jobs in kind]


def copies(job: Demand) -> int:
    """How many jobs like it fit on one GPU."""
    return max(number for number in range(1, MAX_JOBS + 1) if number == 1 or method([job] * number))


def settings(jobs: list[Demand], way: Method) -> tuple[list[str], list[str]]:
    """What to do on the node, and in each job. A job's memory is capped, spare memory included."""
    if way == "MIG":
        slices = [profile for job in jobs if (profile := job.profile)]
        names = ",".join(p.name for p in sorted(slices, key=lambda p: (-p.memory, -p.compute)))
        node = ["nvidia-smi -i 0 -mig 1", f"nvidia-smi mig -i 0 -cgi {names} -C"]
        return node, [f"sbatch --gres=gpu:{profile.name}:1" for profile in slices]
    memory, needs = (
        min(job.memory_bytes or 0 for job in jobs),
        [job.need_bytes or 0 for job in jobs],
    )
    spare = (memory - sum(needs)) // len(jobs)
    caps = [need + spare for need in needs]
    if way == "MPS":
        limits = [f"export CUDA_MPS_PINNED_DEVICE_MEM_LIMIT=0={cap >> 20}MB" for cap in caps]
        return ["nvidia-cuda-mps-control -d"], limits
    fractions = [(cap - CONTEXT_BYTES) * 1000 // memory / 1000 for cap in caps]
    return [f"gres.conf: Name=shard Count={len(jobs)} File=DEVICE"], [
        f"sbatch --gres=shard:1, and torch.cuda.set_per_process_memory_fraction({fraction})"
        for fraction in fractions
    ]
