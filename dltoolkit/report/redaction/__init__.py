"""Keep only what is harmless in what is shared."""

from dltoolkit.report.redaction.redactor import Redactor
from dltoolkit.report.redaction.survey import redactor_for

__all__ = ["Redactor", "redactor_for"]
