"""Which optimizer a run uses, and the options that it has."""

import math

from dltoolkit.diagnosis.measured_run import MeasuredRun

HAVE_FUSED = ("Adam", "AdamW", "SGD", "Adagrad")
HAVE_FOREACH = ("Adadelta", "Adafactor", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop")
DECAY_BY_GRADIENT = ("SGD", "Adam", "Adamax", "Adagrad", "RMSprop")  # As a penalty in the loss.

STEPS = "FROM events WHERE kind = 'annotation' AND name ^@ 'Optimizer.step#'"
_NAME = f"SELECT regexp_extract(arg_max(name, dur_ns), '#(\\w+)', 1) {STEPS}"
_WEIGHTS = """
SELECT DISTINCT shape, strides, dtype FROM dataflow_uses
SEMI JOIN (FROM dataflow_nodes WHERE phase = 'optimizer' AND top_level) USING (trace_id, node_id)
WHERE len(shape) = len(strides) AND dtype IS NOT NULL"""


def name(run: MeasuredRun) -> str:
    return str(run.catalog.scalar(_NAME) or "The optimizer")


def can_fuse(run: MeasuredRun) -> bool:
    """The fused kernels refuse complex weights, and misread those that are slices of a tensor."""
    rows = run.catalog.rows(_WEIGHTS) if name(run) in HAVE_FUSED else None
    return rows is not None and all(
        "complex" not in row["dtype"] and _is_dense(row["shape"], row["strides"]) for row in rows
    )


def _is_dense(shape: list[int], strides: list[int]) -> bool:
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return last + 1 <= math.prod(shape) or not all(shape)


def fewer_launches(run: MeasuredRun) -> str:
    """An optimizer of the user's own has none of PyTorch's options."""
    if can_fuse(run):
        return "Create the optimizer with fused=True or foreach=True."
    if name(run) in (*HAVE_FUSED, *HAVE_FOREACH):
        return "Create the optimizer with foreach=True."
    return "Wrap the optimizer's step in torch.compile."
