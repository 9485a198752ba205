"""What `Run.whatif` returns, and its text."""

import math
from dataclasses import dataclass

from dltoolkit.common import terminal
from dltoolkit.common.result import Result
from dltoolkit.common.wording import count, duration, memory_name, percent, size
from dltoolkit.diagnosis.whatif.model import BatchMemory, PredictedStep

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
    if prediction.batch:
        blocks += map(wrap, _memory(prediction, prediction.batch))
    return "\n\n".join(filter(None, blocks))


def _memory(prediction: Prediction, batch: BatchMemory) -> list[str]:
    if prediction.peak_bytes is None or batch.before_bytes is None:
        return [f"No prediction of memory, as {batch.withheld}."]
    peak, growing = prediction.peak_bytes, batch.growing_bytes or 0
    sentence = (
        f"Memory on {memory_name(batch.device or '')} would peak at about {size(peak)} instead of "
        f"{size(batch.before_bytes)}. Of that, {size(growing)} grows with the batch and "
        f"{size(peak - growing)} does not."
    )
    if batch.room_bytes is None:
        why = f"The table has no memory for {batch.gpu}."
        if not batch.gpu:
            why = "The run does not say how much memory there is. Name a GPU with --gpu."
        return [sentence, why]
    capacity = batch.capacity_bytes or 0
    fit = (
        f"That {'fits' if prediction.fits else 'does not fit'} {batch.gpu or 'this GPU'}, where "
        f"tensors can fill about {size(batch.room_bytes)}. "
        f"It has {size(capacity)} ({capacity / 2**30:,.0f} GiB)."
    )
    if not batch.largest_factor or batch.largest_size == 0:
        return [sentence, f"{fit} No batch is small enough."]
    digits = 2 - math.floor(math.log10(batch.largest_factor))
    factor = math.floor(batch.largest_factor * 10**digits) / 10**digits
    samples = f", so {batch.largest_size:,} if that was {batch.size:,}" if batch.size else ""
    most = f"The largest batch that fits is about {factor:,.10g} times the recorded one{samples}."
    return [sentence, f"{fit} {most}"]


def _outcome(prediction: Prediction) -> str:
    if prediction.batch and not prediction.changes[1:]:
        return ""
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
