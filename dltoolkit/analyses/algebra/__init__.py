"""Matrix expressions in the dataflow graph, and the cheaper ways to write them.

`nodes` loads two steps; `from_torch` and `from_xla` turn them into one `graph`; each of
`patterns/` proposes rewrites, which `terms` writes as code and prices; `table` picks among them.
"""

from dltoolkit.store.analysis import Analysis
from dltoolkit.store.schema.columns import RANK, SOURCE

TABLES = {
    "matrix_rewrites": Analysis(
        "a cheaper way to write the linear algebra of one line, on one rank",
        RANK
        | {"rule": ("VARCHAR", "The rule that reports it.")}
        | {"form": ("VARCHAR", "Which of the rule's cases it is, such as `diagonal` or `trace`.")}
        | SOURCE
        | {
            "other_lines": ("INTEGER[]", "The other lines of that file that it replaces."),
            "written": ("VARCHAR", "What is computed, as code."),
            "rewritten": ("VARCHAR", "Code that gives the same, up to rounding."),
            "operands": ("VARCHAR", "The names in that code, with their shapes."),
            "times": ("DOUBLE", "How often a step has it."),
            "time_ns": ("BIGINT", "Measured time of the work that it replaces, in one step."),
            "backward_ns": ("BIGINT", "The part of that which is the backward pass."),
            "saving_ns": ("BIGINT", "That time, less an estimate for the rewritten code."),
            "node_ids": ("BIGINT[]", "The rows of `dataflow_nodes` whose time shrinks."),
            "remains": ("DOUBLE[]", "For each of them, the share of its time that stays."),
        },
        "dltoolkit.analyses.algebra.table:build",
        title="Cheaper ways to write linear algebra",
    )
}
