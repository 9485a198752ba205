"""How the steps of a run differ from each other."""

from dltoolkit.store.analysis import Analysis
from dltoolkit.store.schema.columns import RANK

TABLES = {
    "step_deviations": Analysis(
        "a steady step of one rank",
        RANK
        | {
            "step": ("BIGINT", "Its number."),
            "dur_ns": ("BIGINT", "Its length."),
            "extra_ns": ("BIGINT", "That, less the median of the rank's steps in this trace."),
            "cause": (
                "VARCHAR",
                "The cause of `step_budget` that is furthest above its own median; NULL if the "
                "step is not slower than the median one.",
            ),
            "cause_extra_ns": (
                "BIGINT",
                "How far, as a mean of the rank's devices. It exceeds `extra_ns` if others shrank.",
            ),
        },
        f"{__name__}.deviations:step_deviations",
        title="Which steps were slower than usual, and why",
        inputs={
            "steps": "FROM windows WHERE role = 'steady' AND step IS NOT NULL",
            "costs": "SELECT window_id, device, cause, dur_ns FROM window_costs",
        },
    )
}
