"""The dependency graph of a few steady steps, and its replay after a change."""

from dltoolkit.store.analysis import Analysis
from dltoolkit.store.schema.columns import OPERATOR, RANK, SOURCE, Columns

_WORK: Columns = RANK | {
    "step": ("BIGINT", "Step that issued it; NULL if there are none."),
    "event_id": ("BIGINT", "The host's or the device's event; NULL if none was recorded."),
    "place": ("VARCHAR", "`host` or `device`."),
    "device": ("BIGINT", "Device index; NULL on the host."),
    "stream": ("BIGINT", "Stream or queue, likewise."),
    "name": ("VARCHAR", "The event's name."),
    "top_op": OPERATOR["top_op"],
    "start_ns": ("BIGINT", "Start as recorded, on the file's own clock."),
    "dur_ns": ("BIGINT", "Length."),
}

TABLES = {
    "replay_check": Analysis(
        "a run, replayed without a change",
        {
            "run_id": ("VARCHAR", "Run the row belongs to."),
            "steps": ("BIGINT", "Steady steps that were replayed; NULL if none could be."),
            "measured_ns": ("BIGINT", "The mean steady step, or the recording without steps."),
            "replayed_ns": ("BIGINT", "The same by replay."),
            "error_share": (
                "DOUBLE",
                "Their difference as a share: the host's or the device's, if worse.",
            ),
            "withheld": ("VARCHAR", "Why nothing is predicted; NULL if predictions are given."),
        },
        f"{__name__}.tables:replay_check",
        title="How far the unchanged replay is from the recording",
    ),
    "critical_path": Analysis(
        "a stretch of the chain of work that sets the pace of the replayed steps",
        _WORK
        | {
            "per_step_ns": ("DOUBLE", "Its part of the mean step."),
            "cause": ("VARCHAR", "As in `step_budget`; `queued` is the delay before the event."),
        }
        | SOURCE,
        f"{__name__}.tables:critical_path",
        title="The chain of work that sets the pace",
    ),
    "op_slack": Analysis(
        "an operator that the program called, or a device event, in the replayed steps",
        _WORK
        | {
            "slack_ns": (
                "BIGINT",
                "How much longer it alone could take; at most a step.",
            )
        }
        | SOURCE,
        f"{__name__}.tables:op_slack",
        title="How much longer each operator or kernel could take at no cost",
    ),
}
