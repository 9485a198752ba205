"""What was repaired, left unattributed or not checked."""

from dltoolkit.report import phrases
from dltoolkit.report.page.view import Content, View


def build(view: View) -> Content:
    return {"notes": phrases.footnotes(view.report)}
