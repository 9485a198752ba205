"""Producers' conventions: which events are operators, launches, kernels, steps and frames."""

from dltoolkit.ingest.dialects.base import Dialect
from dltoolkit.ingest.dialects.pytorch import PYTORCH
from dltoolkit.ingest.dialects.rocprof import ROCPROF
from dltoolkit.ingest.dialects.snapshot import SNAPSHOT
from dltoolkit.ingest.dialects.system import NSIGHT, ROCPROFV3
from dltoolkit.ingest.dialects.xla import XLA
from dltoolkit.ingest.stage import Stage

_UNKNOWN = Dialect(
    producer="unknown",
    matches=lambda _: True,
    fields=lambda _: "SELECT *, 'other' AS kind FROM raw_slices",
    labels=lambda _: "SELECT label_id FROM names",
)
DIALECTS = (SNAPSHOT, NSIGHT, ROCPROFV3, XLA, PYTORCH, ROCPROF, _UNKNOWN)


def choose(stage: Stage) -> Dialect:
    return next(dialect for dialect in DIALECTS if dialect.matches(stage))
