"""The findings as a table."""

from dltoolkit.store.schema.columns import SOURCE, Table

FINDING_CATEGORY = "dltoolkit.finding"  # Of their marks in an export, which a reader leaves out.

FINDINGS = Table(
    "a finding of the report",
    {
        "run_id": ("VARCHAR", "Run the row belongs to."),
        "rule": ("VARCHAR", "Stable id of the rule."),
        "title": ("VARCHAR", "What is wrong."),
        "detail": ("VARCHAR", "What was measured."),
        "fix": ("VARCHAR", "What to change."),
        "source": ("JSON", "`{file, line, function, exact}`; NULL if the place is unknown."),
        **SOURCE,
        "code": ("VARCHAR", "The text of that line, where a recording saved it."),
        "rank": ("INTEGER", "The guilty rank; NULL if none stands out."),
        "saving_ns": ("BIGINT", "Gain per step; NULL for a cost that is paid once."),
        "saving_bytes": ("BIGINT", "Memory gained; NULL for a finding about time."),
        "saving_kind": ("VARCHAR", "`bound` (at most this), `model` or `replay`."),
        "evidence": ("JSON", "The numbers behind it."),
        "query": ("VARCHAR", "SQL whose first row is the evidence."),
    },
)
