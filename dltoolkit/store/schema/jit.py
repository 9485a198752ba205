"""The stored tables about compiled code."""

from dltoolkit.store.schema.columns import (
    ATTRIBUTION,
    EVENT,
    NAME,
    RANK,
    REGION,
    SOURCE,
    TRACE,
    Table,
)

TABLES = {
    "hlo_modules": Table(
        "a compiled XLA program embedded in the file",
        TRACE
        | {"program_id": ("UBIGINT", "Id by which events refer to it.")}
        | NAME
        | {"proto": ("BLOB", "The serialized `HloProto`.")},
    ),
    "fusion_sources": Table(
        "an original operator inside a fused kernel, or inside another call of compiled code",
        TRACE
        | {
            "fusion_id": ("INTEGER", "Stands for one place in one compiled program."),
            "fusion": ("VARCHAR", "Name of the kernel or call, or the HLO op. Names repeat."),
        }
        | REGION
        | {
            "op": ("VARCHAR", "Operator or HLO opcode; NULL if only the line is known."),
            "instruction": ("VARCHAR", "Its name in the compiler's graph."),
            "scope": ("VARCHAR", "XLA's `op_name`: the transformations and scopes around it."),
            "phase": ("VARCHAR", "`forward` or `backward`; NULL if the compiler does not say."),
            "module": ("VARCHAR", "Module path or named scopes around it; `*` is any index."),
            "source_file": ("VARCHAR", "File of the user's code; NULL if unknown."),
            "source_line": ("INTEGER", "Exact line in that file."),
            "source_function": ("VARCHAR", "Function of that line."),
        },
    ),
    "compiled_events": Table(
        "an operator, runtime call or device event of compiled code",
        TRACE
        | {"event_id": EVENT["event_id"]}
        | REGION
        | {"fusion_id": ("INTEGER", "Its rows of `fusion_sources`; NULL if it has none.")},
    ),
    "kernel_costs": Table(
        "a kernel of an XLA instruction that has a model; on a CPU these are in `ops`",
        TRACE
        | {
            "event_id": EVENT["event_id"],
            "cost_id": ("BIGINT", "`event_id` of the first kernel of this run of the instruction."),
            "op_class": ("VARCHAR", "As in `ops`."),
            "dtype": ("VARCHAR", "As in `ops`."),
            "input_dims": ("VARCHAR", "Shapes of the operands, as JSON text."),
            "flops": ("BIGINT", "Of the whole instruction: count it once for each `cost_id`."),
            "bytes": ("BIGINT", "Least bytes read and written, likewise."),
        },
    ),
    "compilations": Table(
        "a version of a compiled function, made before or during the recording",
        RANK
        | {
            "compiler": ("VARCHAR", "`dynamo` or `xla`."),
            "function": ("VARCHAR", "The function, or its frame number if the name is unknown."),
            "version": ("INTEGER", "Versions of it that came before; NULL if unknown."),
        }
        | REGION
        | {
            "outcome": (
                "VARCHAR",
                "`compiled`; or it runs eagerly: `failed`, or `limit` for too many versions.",
            ),
            "reason": ("VARCHAR", "Why the earlier versions did not fit; NULL if unknown."),
            "start_ns": ("BIGINT", "When compiling began, on the file's clock; NULL if unknown."),
            "dur_ns": ("BIGINT", "How long it took; NULL if unknown."),
        }
        | SOURCE,
    ),
    "graph_breaks": Table(
        "a pass through a break in a compiled function, or a step's work in one left uncompiled",
        RANK
        | {"step": ATTRIBUTION["step"]}
        | REGION
        | {
            "effect": ("VARCHAR", "`split` in two graphs, or the whole function runs `eager`."),
            "reason": ("VARCHAR", "What the compiler could not trace; NULL without its log."),
            "host_ns": ("BIGINT", "Host time between the two graphs, outside operators."),
            "unfused_ns": (
                "BIGINT",
                "The longer of two fused kernels that the break keeps apart, or the time of the "
                "eager function's operators; 0 if neither applies.",
            ),
        }
        | SOURCE,
    ),
}
