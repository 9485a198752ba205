"""The sentences that open a comparison."""

from dltoolkit.common.wording import duration, percent, size
from dltoolkit.diagnosis.compare.model import Difference

NOTABLE_SHARE = 0.05
TWICE = 2


def verdict(difference: Difference, has_steps: bool) -> str:
    sentences = _pace(difference, "step" if has_steps else "recording"), _why(difference)
    return " ".join(filter(None, (*sentences, _memory(difference))))


def _pace(difference: Difference, period: str) -> str:
    old, new = difference.before.mean_step_ns, difference.after.mean_step_ns
    if not difference.change_ns:
        return f"No change: the {period} takes {duration(old)} in both runs."
    way = "slower" if new > old else "faster"
    amount = duration(abs(difference.change_ns))
    share = percent(abs(difference.change_share))
    noise = difference.noise_ns
    if difference.outcome == "unchanged":
        if difference.beyond_noise is False:
            why = f"within the noise between steps (±{duration(noise or 0)})"
        else:
            why = "too little to tell from two runs of the same program"
        more = (
            " Record more steps to be sure."
            if abs(difference.change_share) >= NOTABLE_SHARE
            else ""
        )
        return f"No clear change: the {period} is {amount} ({share}) {way}, which is {why}.{more}"
    if max(old, new) >= TWICE * min(old, new) > 0:
        share = f"{max(old, new) / min(old, new):,.1f} times as {'long' if new > old else 'fast'}"
    if noise is None:
        doubt = "; one measurement of each says nothing of the noise"
    else:
        doubt = f", give or take {duration(noise)}" if noise else ""
    return f"The {period} is {amount} {way} ({share}){doubt}."


def _why(difference: Difference) -> str:
    if difference.outcome == "unchanged" and abs(difference.change_share) < NOTABLE_SHARE:
        return ""
    along = [c for c in difference.causes if c.change_ns * difference.change_ns > 0]
    if not along:
        return ""
    main = along[0]
    how = (
        "Most of that"
        if abs(main.change_ns) * 2 > abs(difference.change_ns)
        else "The largest part"
    )
    old, new = (duration(ns) if ns else "none" for ns in (main.before_ns, main.after_ns))
    return f"{how} is {main.name}: {old} before, {new} after."


def _memory(difference: Difference) -> str:
    old, new = difference.before.peak_bytes, difference.after.peak_bytes
    if not difference.memory or not old or not new or abs(new - old) < NOTABLE_SHARE * old:
        return ""
    return f"Peak memory went from {size(old)} to {size(new)}."
