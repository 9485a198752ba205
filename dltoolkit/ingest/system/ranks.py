"""Which rank each process is. Of a job's environment, only these numbers are ever kept."""

import re
from collections.abc import Mapping

from dltoolkit.ingest.stage import natural

Place = tuple[int, int]  # A rank, and how many there are.

# The innermost launcher first. Slurm sets SLURM_NTASKS in a batch script too, which is no task.
VARIABLES = {
    "RANK": "WORLD_SIZE",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "PMI_RANK": "PMI_SIZE",
    "SLURM_PROCID": "SLURM_STEP_NUM_TASKS",
}
SIGN = "PATH"  # The environment was recorded, so a command without those ran alone.
NAMES = (*VARIABLES, *VARIABLES.values(), SIGN)


def place_of(rank: object, size: object) -> Place | None:
    number, count = natural(rank, bits=20), natural(size, bits=20)
    return (number, count) if number is not None and count and number < count else None


def launched_as(environment: Mapping[str, object]) -> Place | None:
    """The place of the profiled command among those that a launcher started."""
    places = (place_of(environment.get(r), environment.get(size)) for r, size in VARIABLES.items())
    alone = (0, 1) if environment.get(SIGN) else None
    return next((place for place in places if place and place[1] > 1), alone)


def number(
    pids: list[int], stated: Mapping[int, Place], launched: Place | None, file_name: str
) -> tuple[dict[int, int | None], int | None]:
    """Each process's rank, and the job's size. `pids` are in the order of their GPUs.

    A command that starts several processes, as torchrun does, starts as many on each node.
    """
    places = [stated[pid] for pid in pids if pid in stated]
    sizes = {size for _, size in places}
    whole = len(set(places)) == len(pids) and len(sizes) == 1
    if whole and max(sizes) >= len(pids) * (launched[1] if launched else 1) and max(sizes) > 1:
        return {pid: stated[pid][0] for pid in pids}, max(sizes)
    if launched and launched[1] > 1 and pids:
        first = launched[0] * len(pids)
        return {pid: first + n for n, pid in enumerate(pids)}, launched[1] * len(pids)
    if len(pids) == 1 and (named := re.match(r"rank[-_]?(\d{1,6})(?!\d)", file_name)):
        return {pids[0]: int(named[1])}, None
    if len(pids) == 1:
        return {pids[0]: None}, 1 if launched else None
    return {pid: n for n, pid in enumerate(pids)}, None
