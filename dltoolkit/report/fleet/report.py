"""What `Run.fleet` returns, and its forms."""

from dataclasses import dataclass

from dltoolkit.batch.fleet import FleetSummary
from dltoolkit.common.result import Result
from dltoolkit.common.terminal import MAX_WIDTH, wrap
from dltoolkit.common.wording import count
from dltoolkit.report.fleet import layout, sections
from dltoolkit.report.markdown import escape, items
from dltoolkit.report.page.table import MAX_ROWS, Table

SHOWN_ROWS = 8  # In a terminal.


@dataclass(frozen=True)
class FleetReport(FleetSummary, Result):
    """Where a store's GPU hours go, and whom to help first. Printing it gives the terminal's form.

    `tables` holds the first 200 rows of each query in `queries/fleet`, by its name.
    """

    def to_markdown(self) -> str:
        """As `analyze STORE --format markdown` prints it."""
        tables = map(layout.as_markdown, self._shown(SHOWN_ROWS).values())
        notes = items(self.notes)
        return "\n\n".join([f"# {self._heading}", f"**{escape(self.verdict)}**", *tables, notes])

    def to_html(self) -> str:
        """The page that `analyze STORE --html` writes."""
        from dltoolkit.report.fleet.page import fleet_page

        return fleet_page(vars(self), self._shown(MAX_ROWS))

    def to_text(self, *, width: int = MAX_WIDTH) -> str:
        tables = (layout.as_text(table, width) for table in self._shown(SHOWN_ROWS).values())
        notes = "\n".join(wrap(note, width) for note in self.notes)
        return "\n\n".join([self._heading, wrap(self.verdict, width), *tables, notes])

    @property
    def _heading(self) -> str:
        return f"{count(self.run_count, 'run')} · {count(self.failure_count, 'failed input')}"

    def _shown(self, limit: int) -> dict[str, Table]:
        in_hours = self.gpu_hours is not None
        made = {n: sections.table(n, rows, in_hours, limit) for n, rows in self.tables.items()}
        return {name: table for name, table in made.items() if table.rows}
