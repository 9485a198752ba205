"""Of all that the rules lacked, the one thing that is most worth recording next."""

from dltoolkit.diagnosis.findings import RECORD, Finding, Skipped
from dltoolkit.diagnosis.measured_run import MeasuredRun

NOTABLE_SHARE = 0.10

# The rules that could explain a cause, the likeliest first.
_COULD_EXPLAIN = {
    "unexplained": ("input-stall", "gc-pause"),
    "python": ("input-stall", "gc-pause"),
    "compute": ("no-kv-cache", "slow-op", "graph-break", "chain-order", "unused-tensor"),
    "launch": ("graph-break", "gpu-underused"),
    "memory": ("device-round-trip",),
}


def not_checked(run: MeasuredRun, findings: list[Finding], skipped: list[Skipped]) -> str | None:
    """A sentence or two. None if no missing evidence bears on a large part of the time."""
    by_rule = {rule.rule: rule for rule in skipped}
    wanted = ["launch-bound"] if run.basis == "missing" else []
    if any(finding.rule == "out-of-memory" for finding in findings):
        wanted.append("idle-tensor")
    for row in sorted(run.budget, key=lambda row: -row["share"]):
        if row["share"] >= NOTABLE_SHARE:
            wanted += _COULD_EXPLAIN.get(row["cause"], ())
    if not (first := next((by_rule[rule] for rule in wanted if rule in by_rule), None)):
        return None
    others = {s.topic for s in skipped if s.how_to_record.startswith(RECORD)} - {first.topic}
    more = ""
    if others and first.how_to_record.startswith(RECORD):
        more = (
            f" A recording also checks {len(others)} more kind{'s' * (len(others) > 1)} of waste."
        )
    return f"Not checked: {first.topic}, as {first.reason}. {first.how_to_record}{more}"
