"""What the computing is made of, and whether there is evidence that it runs well."""

from dltoolkit.common.wording import percent
from dltoolkit.db.database import Row
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.shared.modelled import has_models
from dltoolkit.diagnosis.summary.work import GOOD_SM_SHARE, Work
from dltoolkit.models.operators import CONTRACTIONS
from dltoolkit.store.catalog import Catalog

GOOD_ROOF_SHARE = 0.4  # Tuned kernels reach a half to four fifths of a maker's figures.
POOR_ROOF_SHARE = 0.25
SOUND_SHARE = 0.6  # Of the computing.
MAIN_SHARE = 0.15

_LABELS = {
    "product": "matrix products",
    "convolution": "convolutions",
    "attention": "attention",
    "solver": "solvers",
    "fft": "FFTs",
    "normalization": "norms and softmax",
    "reduction": "reductions",
    "elementwise": "pointwise work",
    "copy": "casts and reordering",
    "gather": "indexing",
    "fused": "compiled kernels",
    "optimizer": "weight updates",
    "other": "other work",
}

# Over all ranks. `roof_share` needs the costlier query, and is known only with shapes.
_CLASSES = """
SELECT work_class, arg_max_null(number_type, per_step_ns) AS number_type,
    (sum(per_step_ns) / (SELECT count(*) FROM rank_pace))::BIGINT AS per_step_ns,
    sum(per_step_ns) / sum(sum(per_step_ns)) OVER () AS share, avg(sm_share) AS sm_share,
    {} AS roof_share
FROM {} GROUP BY work_class ORDER BY per_step_ns DESC, work_class"""


def busy_time(run: MeasuredRun) -> list[Work]:
    """The largest first. Empty where the device's records are missing."""
    return run.catalog.shared(_busy_time) if run.paces and run.basis != "missing" else []


def _busy_time(catalog: Catalog) -> list[Work]:
    source = (
        ("avg(roof_share)", "busy_time") if catalog.shared(has_models) else ("NULL", "busy_classes")
    )
    return [Work(label=_label(row), **row) for row in catalog.rows(_CLASSES.format(*source))]


def _label(row: Row) -> str:
    kind = (row["number_type"] or "").replace("tf32", "TF32")
    return f"{kind} {_LABELS[row['work_class']]}".strip()


def composition(classes: list[Work]) -> str:
    """A sentence on the one or two largest classes; empty if their kernels are not known."""
    if not classes or classes[0].work_class == "other":
        return ""
    main = [classes[0], *(work for work in classes[1:2] if work.share >= MAIN_SHARE)]
    parts = [f"{percent(work.share)} is {work.label} {work.pace}".strip() for work in main]
    return f"Of its computing, {', and '.join(parts)}."


def runs_well(classes: list[Work]) -> bool:
    return sum(work.share for work in classes if _is_sound(work)) >= SOUND_SHARE


def _is_sound(work: Work) -> bool:
    """By its rate; or else its kernels fill the device, and use matrix units or are fused."""
    if work.roof_share is not None:
        return work.roof_share >= GOOD_ROOF_SHARE
    is_fast = work.work_class in CONTRACTIONS and work.number_type in ("8-bit", "16-bit", "tf32")
    return (is_fast or work.work_class == "fused") and not _is_poor(work)


def _is_poor(work: Work) -> bool:
    if work.roof_share is not None:
        return work.roof_share < POOR_ROOF_SHARE
    return work.sm_share is not None and work.sm_share < GOOD_SM_SHARE


def doubt(classes: list[Work]) -> str:
    """Why a run that loses no time, and has no finding, is not called healthy."""
    if poor := next(
        (work for work in classes if work.share >= MAIN_SHARE and _is_poor(work)), None
    ):
        return f"No rule knows a fix, but there may be room: {poor.label} {poor.pace}."
    if sum(work.share for work in classes if work.roof_share is not None) >= SOUND_SHARE:
        return "No rule found waste, but that work stays well under the hardware's limits."
    return "No rule found waste, but the trace does not show how well that work runs."
