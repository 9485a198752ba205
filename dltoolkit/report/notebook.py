"""The report for a notebook's cell: plain HTML that takes the notebook's own fonts and theme."""

from dltoolkit.common.wording import duration, percent, printable, short_name
from dltoolkit.diagnosis.summary.model import Summary
from dltoolkit.report import phrases


def render(summary: Summary) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dltoolkit.report"),
        autoescape=True,
        finalize=lambda value: printable(str(value)),
    )
    environment.filters |= {form.__name__: form for form in (duration, percent, short_name)}
    return environment.get_template("notebook.html").render(report=summary, phrases=phrases)
