"""The pace of a recorded job from its start to its end."""

from dltoolkit.common.wording import duration
from dltoolkit.diagnosis.summary.model import StepRange
from dltoolkit.report import phrases
from dltoolkit.report.page import palette
from dltoolkit.report.page.chart import Chart, time_unit
from dltoolkit.report.page.view import Content, NothingToShowError, View


def build(view: View) -> Content:
    job = view.report.job
    if not job or len(job.series) < 2:
        raise NothingToShowError(
            "Only a few steps were timed. `dltoolkit record` without --stop times them all."
        )
    unit, scale = time_unit(max(steps.step_ns for steps in job.series))
    values = [
        {"step": steps.first, "time": steps.step_ns / scale, "tip": _tip(steps)}
        for steps in job.series
    ]
    colour = palette.of_cause("compute")
    spec = {
        "height": 170,
        "data": {"values": values},
        "mark": {"type": "line", "color": colour, "point": {"color": colour}},
        "encoding": {
            "x": {"field": "step", "type": "quantitative", "axis": {"tickMinStep": 1}},
            "y": {"field": "time", "type": "quantitative", "title": unit, "axis": {"tickCount": 4}},
            "tooltip": {"field": "tip"},
        },
    }
    return {"job": Chart("The step over the whole job", spec), "slowdown": phrases.on_slowdown(job)}


def _tip(steps: StepRange) -> str:
    which = f"Step {steps.first}" if steps.count == 1 else f"{steps.count} steps from {steps.first}"
    return f"{which}: {duration(steps.step_ns)}"
