"""The tables of a store. `docs/reference/schema.md` is generated from this package."""

from dltoolkit.store.schema import core, dataflow, jit, memory
from dltoolkit.store.schema.columns import ATTRIBUTION, Table
from dltoolkit.store.schema.findings import FINDINGS

__all__ = ["ATTRIBUTION", "FINDINGS", "FORMAT_VERSION", "TABLES", "Table"]

FORMAT_VERSION = 1

TABLES: dict[str, Table] = core.TABLES | jit.TABLES | dataflow.TABLES | memory.TABLES
