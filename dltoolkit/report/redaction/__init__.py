"""Take user names, hosts, absolute paths and source text out of what is shared."""

from dltoolkit.report.redaction.redactor import Redactor
from dltoolkit.report.redaction.survey import redactor_for

__all__ = ["Redactor", "redactor_for"]
