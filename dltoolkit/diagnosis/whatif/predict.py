"""Replay a request."""

from collections import Counter
from dataclasses import replace

from dltoolkit.analyses.replay.changes import Change, Network, Without
from dltoolkit.analyses.replay.replay import Replay
from dltoolkit.analyses.replay.sample import WithheldError
from dltoolkit.common import causes
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.summary.cautions import inherited_work
from dltoolkit.diagnosis.whatif import batch
from dltoolkit.diagnosis.whatif.model import PathPart, PredictedStep
from dltoolkit.diagnosis.whatif.request import Request, translate
from dltoolkit.store.catalog import Catalog

# On the path, the host's issuing of work counts whether or not the device has a gap meanwhile.
_LABELS = {("host", "launch"): "issuing work", ("host", "input"): "input loading"}


def predict(catalog: Catalog, request: Request) -> PredictedStep:
    """`catalog` holds one run."""
    if request.scale_batch is None:
        return _timed(catalog, request)
    factor = batch.checked(request.scale_batch)
    if translate(catalog, replace(request, gpu=None))[0]:
        step = _timed(catalog, request)
        caution = "The times are for the recorded batch, and the memory is for the new batch alone."
        step = replace(step, warnings=[*step.warnings, caution])
    else:
        name = catalog.runs[0].manifest.name
        step = PredictedStep(name=name, changes=[], warnings=catalog.warnings())
    step = replace(step, changes=[f"{factor:g} times the batch", *step.changes])
    return batch.with_batch(catalog, step, factor, request.gpu)


def _timed(catalog: Catalog, request: Request) -> PredictedStep:
    wishes, cautions = translate(catalog, request)
    run = catalog.runs[0]
    asked = PredictedStep(name=run.manifest.name, changes=list(wishes), warnings=catalog.warnings())
    try:
        replay = Replay(catalog, run.run_id)
    except WithheldError as why:
        return replace(asked, withheld=str(why))
    sample = replay.sample
    checked = replace(
        asked,
        measured_ns=round(sample.mean_ns),
        error_share=replay.error,
        steps=sample.steps if sample.has_steps else 0,
        steady_steps=sample.steady_steps if sample.has_steps else 0,
        withheld=replay.doubt,
    )
    if replay.doubt:
        return checked

    changes = [change for wish in wishes.values() for change in wish.changes]
    gain = replay.gain(*changes)
    unmatched = [words for words, wish in wishes.items() if set(wish.changes) <= set(gain.idle)]
    cautions += [
        f"Nothing in the replayed steps matches: {words}.{wishes[words].why_idle()}"
        for words in unmatched
    ]
    cautions += inherited_work(MeasuredRun(catalog))
    if changes and replay.waits_for_workers and Without("input") not in changes:
        cautions.append(
            "The loader's workers set the pace, so what is gained elsewhere goes into waiting for "
            "them. Add --hide-input to see the gain once they keep up."
        )
    if replay.is_blind and len(unmatched) < len(wishes):
        network = any(isinstance(change, Network) for change in changes)
        cautions.append(
            "Some ranks' traces are missing. "
            + (
                "Waiting for them cannot be told from transfer, so the gain is an upper bound."
                if network
                else "The gain is the lesser of these ranks' and of one that waits for no other."
            )
        )
    return replace(
        checked,
        unmatched=unmatched,
        before_ns=replay.step_ns,
        predicted_ns=replay.step_ns - gain.ns,
        saving_ns=gain.ns,
        critical_path=_path(replay, changes, gain.ns),
        warnings=[*checked.warnings, *cautions],
    )


def _path(replay: Replay, changes: list[Change], gain_ns: int) -> list[PathPart]:
    before, after = Counter(replay.critical_ns()), Counter(replay.critical_ns(*changes))
    basis = "device" if replay.sample.on_device else "host"
    labels = _LABELS if replay.sample.on_device else {}
    parts = [
        PathPart(*key, labels.get(key) or causes.label(key[1], basis), before[key], after[key])
        for key, _ in (before + after).most_common()
    ]
    # In a step that is played once, the path begins when its rank does: perhaps after the others.
    late_ns = replay.step_ns - before.total(), replay.step_ns - gain_ns - after.total()
    if len(replay.sample.lanes) > 1 and not replay.sample.repeats and late_ns[0] > 0:
        label = "a rank begins late"
        parts.append(PathPart("host", "late-start", label, late_ns[0], max(late_ns[1], 0)))
    return parts
