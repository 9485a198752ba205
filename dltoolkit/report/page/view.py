"""The run as its sections see it. All that they read passes through here, to be masked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from dltoolkit.db.database import Row
from dltoolkit.diagnosis.summary.model import Summary
from dltoolkit.report.masking import masked
from dltoolkit.report.page.table import MAX_ROWS, Column, Table
from dltoolkit.report.redaction import Redactor
from dltoolkit.store.catalog import Catalog

T = TypeVar("T")
Content = dict[str, Any]  # The values of a section's template.

# What a sum over the steady steps is divided by, for their mean.
STEPS = "(SELECT sum(steps) FROM rank_pace)"
DEVICE_STEPS = "(SELECT sum(lanes) FROM rank_pace)"

PLACE = "source_file || coalesce(':' || source_line, '')"


class NothingToShowError(Exception):
    """Raised by a section with no data. Its message is one line on how to record it."""


@dataclass(frozen=True)
class View:
    catalog: Catalog
    report: Summary  # Already redacted.
    redactor: Redactor | None = None
    source_root: Path | None = None

    @property
    def on_device(self) -> bool:
        return self.report.basis == "device"

    @property
    def a_step(self) -> str:
        return "a step" if self.report.steps else "in the recording"

    @property
    def is_jax(self) -> bool:
        return bool(self.catalog.scalar("SELECT bool_or(producer = 'xla') FROM traces"))

    @property
    def is_torch_profiler(self) -> bool:
        """Whether the options of PyTorch's profiler are advice that this user can follow."""
        select = "SELECT bool_and(producer IN ('pytorch', 'unknown')) FROM traces"
        return bool(self.catalog.scalar(select))

    def rows(self, select: str) -> list[Row]:
        return self.shown(self.catalog.rows(select))

    def shown(self, value: T) -> T:
        """Without credentials; and redacted, if the page is."""
        return (self.redactor or masked)(value)

    def has(self, table: str) -> bool:
        return bool(self.catalog.rows(f"SELECT 1 FROM {table} LIMIT 1"))

    def table(self, title: str, columns: Sequence[Column], select: str) -> Table:
        return Table(title, columns, self.rows(f"{select} LIMIT {MAX_ROWS + 1}"), select)


Builder = Callable[[View], Content]
