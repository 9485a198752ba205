"""The sentences that open a comparison."""

from dltoolkit.common.wording import duration, percent, size
from dltoolkit.diagnosis.compare.model import Difference

NOTABLE_SHARE = 0.05
TWICE = 2


def verdict(difference: Difference, has_steps: bool) -> str:
    """For runs that can be compared."""
    change_ns, share = difference.change_ns or 0, abs(difference.change_share or 0)
    period = "step" if has_steps else "recording"
    sentences = _pace(difference, change_ns, share, period), _why(difference, change_ns, share)
    return " ".join(filter(None, (*sentences, _memory(difference))))


def _pace(difference: Difference, change_ns: int, change_share: float, period: str) -> str:
    old, new = difference.before.pace_ns, difference.after.pace_ns
    if not change_ns:
        return f"No change: the {period} takes {duration(old)} in both runs."
    way = "slower" if new > old else "faster"
    amount = duration(abs(change_ns))
    share = percent(change_share)
    noise = difference.noise_ns
    if difference.outcome == "unchanged":
        if difference.beyond_noise is False:
            why = f"within the noise between steps (±{duration(noise or 0)})"
        else:
            why = "too little to tell from two runs of the same program"
        more = " Record more steps to be sure." if change_share >= NOTABLE_SHARE else ""
        return f"No clear change: the {period} is {amount} ({share}) {way}, which is {why}.{more}"
    if max(old, new) >= TWICE * min(old, new) > 0:
        share = f"{max(old, new) / min(old, new):,.1f} times as {'long' if new > old else 'fast'}"
    if noise is None:
        doubt = "; one measurement of each says nothing of the noise"
    else:
        doubt = f", give or take {duration(noise)}" if noise else ""
    return f"The {period} is {amount} {way} ({share}){doubt}."


def _why(difference: Difference, change_ns: int, change_share: float) -> str:
    if difference.outcome == "unchanged" and change_share < NOTABLE_SHARE:
        return ""
    along = [c for c in difference.causes if c.change_ns * change_ns > 0]
    # The causes are of profiled steps, which may not show what changed the job's pace.
    if sum(abs(cause.change_ns) for cause in along) * 2 < abs(change_ns) or not along:
        return ""
    main = along[0]
    how = "Most of that" if abs(main.change_ns) * 2 > abs(change_ns) else "The largest part"
    old, new = (duration(ns) if ns else "none" for ns in (main.before_ns, main.after_ns))
    return f"{how} is {main.name}: {old} before, {new} after."


def _memory(difference: Difference) -> str:
    old, new = difference.before.peak_bytes, difference.after.peak_bytes
    if not difference.memory or not old or not new or abs(new - old) < NOTABLE_SHARE * old:
        return ""
    return f"Peak memory went from {size(old)} to {size(new)}."
