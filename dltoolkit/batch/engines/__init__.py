"""Where a batch's tasks run. Only `dask` and `slurm` need the `cluster` extra."""

from dltoolkit.batch.engines.base import Engine, Slurm
from dltoolkit.common.errors import DLToolkitError


def choose(workers: int | None, scheduler: str | None, slurm: Slurm | None) -> Engine:
    """Nothing is started, or connected to, until there is work."""
    if (workers is not None and workers < 1) or (slurm and slurm.cores < 1):
        raise DLToolkitError("The numbers of workers and cores must be 1 or more.")
    if scheduler is not None and (slurm or workers):
        raise DLToolkitError(
            "An existing scheduler has its workers. Leave out --slurm and --workers."
        )
    try:
        if slurm:
            from dltoolkit.batch.engines.slurm import SlurmEngine

            return SlurmEngine(slurm, workers)
        if scheduler is not None:
            from dltoolkit.batch.engines.dask import DaskEngine

            return DaskEngine(scheduler)
    except ImportError as error:
        raise DLToolkitError(
            f"A package for Dask is missing ({error}). Run: pip install 'dltoolkit[cluster]'"
        ) from error
    from dltoolkit.batch.engines.local import LocalEngine

    return LocalEngine(workers)
