"""What `Run.whatif` returns, and its text."""

from dataclasses import dataclass

from dltoolkit.common import terminal
from dltoolkit.common.result import Result
from dltoolkit.common.wording import count, duration, percent
from dltoolkit.diagnosis.whatif.model import PredictedStep

SHOWN_SHARE = 0.01
NO_CHANGE_SHARE = 0.001


@dataclass(frozen=True, kw_only=True)
class Prediction(PredictedStep, Result):
    """The mean step after some changes, with the profiler off. It prints as the command does.

    Where `withheld` gives a reason, there are no predicted figures.
    """

    def to_text(self, *, width: int = terminal.MAX_WIDTH) -> str:
        return _render(self, width)


def _render(prediction: Prediction, width: int) -> str:
    def wrap(text: str, indent: str = "") -> str:
        return terminal.wrap(text, width, indent, " " * len(indent))

    heading = [prediction.name]
    if prediction.measured_ns is not None:
        pace = "a step" if prediction.steps else "in all, no steps found"
        heading.append(f"{duration(prediction.measured_ns)} {pace}")
    changes = (
        wrap(change + (": nothing matches" if change in prediction.unmatched else ""), "  - ")
        for change in prediction.changes
    )
    blocks = [wrap(" · ".join(heading)), "\n".join(changes), wrap(_outcome(prediction))]
    blocks += [_path(prediction), wrap(_method(prediction))]
    return "\n\n".join(filter(None, blocks))


def _outcome(prediction: Prediction) -> str:
    before_ns, saving_ns = prediction.before_ns, prediction.saving_ns
    if before_ns is None or saving_ns is None:
        return f"No prediction, as {prediction.withheld}."
    what = "A step" if prediction.steps else "The recording"
    if not prediction.changes:
        return f"{what} takes {duration(before_ns)} without the profiler."
    if abs(saving_ns) < NO_CHANGE_SHARE * before_ns:
        return f"{what} would still take {duration(before_ns)}."
    before, after = duration(before_ns), duration(before_ns - saving_ns)
    way = "less" if saving_ns > 0 else "more"
    change = f"{duration(abs(saving_ns))} ({percent(abs(saving_ns) / before_ns)}) {way}"
    if before == after:
        return f"{what} of {before} would take {change}."
    return f"{what} would take {after} instead of {before}: {change}."


def _path(prediction: Prediction) -> str:
    least_ns = SHOWN_SHARE * (prediction.before_ns or 0)
    rows = [
        (f"{part.place}: {part.label}", *map(_time, (part.before_ns, part.after_ns)))
        for part in prediction.critical_path
        if max(part.before_ns, part.after_ns) >= least_ns
    ]
    if not rows:
        return ""
    shown = 3 if prediction.changes else 2
    cells = [row[:shown] for row in [("Critical path", "now".rjust(7), "then".rjust(7)), *rows]]
    return "\n".join(terminal.table(cells, (False, True, True), indent="  "))


def _time(ns: int) -> str:
    return duration(ns) if ns else "-"


def _method(prediction: Prediction) -> str:
    if prediction.withheld or prediction.error_share is None:
        return ""
    what = "the whole recording"
    if prediction.steps:
        what = f"{prediction.steps} of {count(prediction.steady_steps or 0, 'steady step')}"
    return (
        f"Estimated by replaying {what}, less the profiler's overhead. "
        f"Unchanged, the replay is {abs(prediction.error_share):.1%} off the measured time."
    )
