"""Will it fit? The peak of memory at another batch size, on this GPU or another."""

import math
from dataclasses import replace

from dltoolkit.analyses.footprint.timeline import Timeline, fullest
from dltoolkit.common.errors import QueryError
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.shared.lowering import room
from dltoolkit.diagnosis.whatif.model import BatchMemory, PredictedStep
from dltoolkit.models import hardware
from dltoolkit.store.catalog import Catalog

MOST_FACTOR = 1e6


def checked(factor: float) -> float:
    if not isinstance(factor, int | float) or not 1 / MOST_FACTOR <= factor <= MOST_FACTOR:
        raise QueryError(f"{factor!r} is no factor for the batch. 2 doubles it, and 0.5 halves it.")
    return factor


def with_batch(
    catalog: Catalog, step: PredictedStep, factor: float, gpu: str | None
) -> PredictedStep:
    target = hardware.find(gpu) if gpu is not None else None
    timeline = fullest(catalog)
    if why := _obstacle(MeasuredRun(catalog), timeline):
        return replace(step, batch=BatchMemory(factor=factor, withheld=why))
    assert timeline
    device = timeline.device
    now, peak = round(timeline.total.max()), round(timeline.scaled(factor).max())
    capacity = device["capacity_bytes"]
    if target:
        capacity = round(target.memory_gb * 2**30) if target.memory_gb else None
    # What did run on this GPU fits it.
    room_bytes = max(room(capacity), 0 if target else now) if capacity else None
    largest = None if room_bytes is None else timeline.largest_factor(room_bytes)
    samples = timeline.batch_size
    memory = BatchMemory(
        factor=factor,
        device=device["device"],
        gpu=target.model if target else None,
        before_bytes=now,
        growing_bytes=round(factor * timeline.growing[timeline.scaled(factor).argmax()]),
        capacity_bytes=capacity,
        room_bytes=room_bytes,
        largest_factor=largest,
        size=samples,
        largest_size=None if largest is None or not samples else math.floor(largest * samples),
    )
    return replace(
        step,
        peak_bytes=peak,
        fits=None if room_bytes is None else peak <= room_bytes,
        batch=memory,
        warnings=[*step.warnings, *_cautions(timeline, bool(target))],
    )


def _obstacle(run: MeasuredRun, timeline: Timeline | None) -> str | None:
    if run.is_xla:
        return (
            "XLA plans memory anew for each shape. Ask it: "
            "jax.jit(step).lower(*larger).compile().memory_analysis() runs nothing"
        )
    if not timeline:
        return (
            "the run does not have the lives of its tensors. Use `dltoolkit record`, profile with "
            "profile_memory=True, or take a memory snapshot with its history"
        )
    if timeline.device["failed"]:
        return "the run ran out of memory before it reached its peak. Record a smaller batch"
    if not timeline.growing.any():
        return "nothing that was recorded grows with the batch"
    return None


def _cautions(timeline: Timeline, is_moved: bool) -> list[str]:
    cautions = []
    if not timeline.where("role", "parameter").any() or not timeline.has_shapes:
        cautions.append(
            "The run lacks the shapes of its tensors or of its weights, so what grows with the "
            "batch is told from sizes and lives, and may include autocast's copies of the weights. "
            "`dltoolkit record` gives a better estimate."
        )
    if timeline.device["basis"] == "recording" and timeline.device["uncounted_bytes"] is None:
        cautions.append("Tensors older than the recording, such as the weights, are not counted.")
    if timeline.device["failed_later"]:
        cautions.append("The job ran out of memory after the recorded steps, which this is about.")
    if is_moved and timeline.device["is_host"]:
        cautions.append(
            "The run was on a CPU. A GPU's operators use other workspaces, and its optimizers "
            "make more temporaries, so this is a rough guide."
        )
    return cautions
