"""The report that `Run.analyze` returns."""

from dataclasses import dataclass

from dltoolkit.common.result import Result
from dltoolkit.common.terminal import MAX_WIDTH
from dltoolkit.diagnosis.summary.model import Summary
from dltoolkit.report import markdown, notebook, text


@dataclass(frozen=True)
class Report(Summary, Result):
    """The verdict and findings of one run. Printing it gives the terminal's form."""

    def to_markdown(self) -> str:
        """As `analyze --format markdown` prints it."""
        return markdown.render(self)

    def to_text(self, *, width: int = MAX_WIDTH) -> str:
        return text.render(self, width, colour=False)

    def _repr_html_(self) -> str:
        return notebook.render(self)
