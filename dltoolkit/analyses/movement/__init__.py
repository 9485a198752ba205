"""Work for nothing: unused or repeated results, needless conversions and unfused chains."""

from dltoolkit.store.analysis import Analysis
from dltoolkit.store.schema.columns import RANK, SOURCE, TRACE

_CASE = {"case_id": ("BIGINT", "Names a row of `avoidable_work`, as a finding's query does.")}

TABLES = {
    "avoidable_work": Analysis(
        "work of one kind, on one line, that a rewrite would avoid",
        _CASE
        | {"run_id": ("VARCHAR", "Run the row belongs to.")}
        | RANK
        | {
            "kind": (
                "VARCHAR",
                "`unused`, or `unused part` of a line whose other results are needed; "
                "`cast`, `layout` or `transfer`, then `undone` or `repeated`; `layout "
                "needless`; `layout broadcast` for a `repeat` that `expand` could replace, and "
                "`layout sliced` for one that is only taken apart; "
                "`layout kernels` of convolutions; a fusible `chain`, `optimizer "
                "chain`, `derivative chain` (in a program that takes higher derivatives, which "
                "cannot be compiled in parts) or `program chain` (XLA programs in a row); `result "
                "constant`, `result repeated` (both with `part` if their line has other work too), "
                "`result carried` (the step before had it), "
                "`result per sample` (the same in every epoch), `result looked up` (layers on "
                "repeated rows) or `result joined` (a layer on such rows beside others); "
                "`gradient unread`, `gradient partly unread`, `gradient repeated`, "
                "`gradient by parts` or `gradient dense`; `inference`, then `tracked` by autograd, "
                "`training` or both; `substitute`, then the call that would do less; "
                "`mismatch` of a column and a vector, or `mismatch of a view` if it is one; "
                "`padding fixed` or `padding uneven`.",
            ),
            "subject": ("VARCHAR", "The tensor, types or kernel of the costliest instance."),
            "operators": ("VARCHAR[]", "The operators of that instance, in order."),
            "calls_per_step": ("BIGINT", "Calls in the median steady step."),
            "per_step_ns": ("BIGINT", "Their time."),
            "saving_ns": ("BIGINT", "The part of it that would go, by a model."),
            "avoided_bytes": ("BIGINT", "Bytes no longer read or written; NULL if unknown."),
            "every_step": ("BOOLEAN", "It was found in each steady step."),
        }
        | SOURCE,
        "dltoolkit.analyses.movement.summary:work",
        title="Unused results, needless conversions and unfused chains",
    ),
    "avoidable_calls": Analysis(
        "a timed call that is part of `avoidable_work`",
        _CASE
        | TRACE
        | {
            "event_id": ("BIGINT", "The call, in `ops` or `device_events`."),
            "remains": ("DOUBLE", "Share of its time that would stay."),
        },
        "dltoolkit.analyses.movement.summary:calls",
        internal=True,
    ),
}
