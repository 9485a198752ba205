"""One class of the computing, as a report holds it."""

from dataclasses import dataclass

from dltoolkit.common.wording import percent

GOOD_SM_SHARE = 0.5


@dataclass(frozen=True)
class Work:
    """One class's part of the computing, as in the query `busy_time`. The fields are JSON keys."""

    work_class: str
    label: str
    number_type: str | None
    per_step_ns: int
    share: float
    sm_share: float | None
    roof_share: float | None

    @property
    def pace(self) -> str:
        """How near it comes to what the hardware can do; empty if that is unknown."""
        if self.roof_share is not None:
            return f"at {percent(self.roof_share)} of the hardware's limit"
        if self.sm_share is not None and self.sm_share < GOOD_SM_SHARE:
            return f"on {percent(self.sm_share)} of the multiprocessors"
        return ""
