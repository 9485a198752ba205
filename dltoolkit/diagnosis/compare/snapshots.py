"""Compare runs of which one or both are memory snapshots, and so have no step time."""

from dltoolkit.common.wording import percent, size
from dltoolkit.diagnosis.compare.measure import Measured
from dltoolkit.diagnosis.compare.model import UNATTRIBUTED, MemoryChange


def verdict(before: Measured, after: Measured, changes: list[MemoryChange]) -> str:
    old, new = before.side.peak_bytes, after.side.peak_bytes
    if old is None or new is None or before.peak_on_host or after.peak_on_host:
        return (
            "The runs cannot be compared. One is a memory snapshot, which has no step time, and "
            "the other has no peak of GPU memory."
        )
    peaks = (run.summary.peak_memory for run in (before, after))
    has_peaks = not any(peak and peak.basis == "state" for peak in peaks)
    what = "Peak memory" if has_peaks else "Memory in use"
    doubt = (
        "" if has_peaks else " A snapshot without a history has only its own moment, not the peak."
    )
    if old == new:
        return f"{what} is {size(old)} in both.{doubt}"
    share = f" ({percent(abs(new - old) / old)})" if old else ""
    sentence = (
        f"{what} {'rose' if new > old else 'fell'} by {size(abs(new - old))}{share}, from "
        f"{size(old)} to {size(new)}."
    )
    for main in [c for c in changes if (c.after_bytes - c.before_bytes) * (new - old) > 0][:1]:
        if main.name != UNATTRIBUTED:
            amount = size(abs(main.after_bytes - main.before_bytes))
            sentence += f" The largest part of that, {amount}, is made at {main.name}."
    return sentence + doubt
