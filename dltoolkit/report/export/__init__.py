"""A stored run as one timeline for the Perfetto viewer."""

from dltoolkit.report.export.mark import Mark
from dltoolkit.report.export.pftrace import write_pftrace

__all__ = ["Mark", "write_pftrace"]
