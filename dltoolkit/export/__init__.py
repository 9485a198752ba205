"""A stored run as one timeline for the Perfetto viewer."""

from dltoolkit.export.mark import Mark
from dltoolkit.export.pftrace import write_pftrace

__all__ = ["Mark", "write_pftrace"]
