"""A memory snapshot has only the events of PyTorch's allocator."""

from dltoolkit.db.database import scalar
from dltoolkit.ingest.dialects.base import Dialect

_FIRST = "SELECT category = 'cuda-snapshot' FROM raw_slices LIMIT 1"

SNAPSHOT = Dialect(
    producer="pytorch",
    matches=lambda stage: bool(scalar(stage.db, _FIRST)),
    fields=lambda _: "SELECT *, 'memory' AS kind FROM raw_slices",
    labels=lambda _: "SELECT label_id FROM names",
)
