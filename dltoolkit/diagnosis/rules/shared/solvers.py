"""What an adaptive solver of differential equations gains from a looser tolerance."""

ENOUGH_RTOL, TIGHT_RATIO = 1e-4, 50
ORDER = 5  # Of the usual methods, whose steps grow with that root of the tolerance.


def loosened(rtol: float | None) -> tuple[str, float] | None:
    """The fix, and the part of the solver's time that it saves. None unless `rtol` is tight."""
    if not rtol or rtol * TIGHT_RATIO > ENOUGH_RTOL:
        return None
    fix = (
        f"Its rtol is {rtol:g}. If your data allow it, pass rtol={ENOUGH_RTOL:g}, and an atol of a "
        "millionth of your states' size. The results change, so compare them once."
    )
    return fix, 1 - (rtol / ENOUGH_RTOL) ** (1 / ORDER)
