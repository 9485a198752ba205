from collections.abc import Iterator
from dataclasses import replace

from dltoolkit.analyses.replay.changes import Without
from dltoolkit.common.places import Source
from dltoolkit.common.wording import duration
from dltoolkit.diagnosis.account import account
from dltoolkit.diagnosis.findings import FIRST_BATCH, Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun, main_source
from dltoolkit.diagnosis.pace import clocked
from dltoolkit.diagnosis.rules.base import MIN_SHARE, MissingEvidenceError, rule, with_remedy
from dltoolkit.diagnosis.rules.shared import loading

# Without a device, workers take their cores from the operators, and the profiler inflates even
# a loader that only indexes a tensor.
MIN_HOST_SHARE = 0.10

_FETCHES = "SELECT count(*) FROM events WHERE name ^@ 'enumerate(DataLoader)'"
# ROCm's copies do not say whether their memory is pinned.
_UPLOADS = """
SELECT CASE WHEN bool_or(pageable) THEN 'pageable'
    WHEN bool_and(pageable IS FALSE) THEN 'pinned' END
FROM device_events WHERE direction = 'HtoD'"""
_PINNING = {
    "pageable": " and pin_memory=True",
    "pinned": "",
    None: " and, if unset, pin_memory=True",
}


@rule("input-stall", "data loading", causes=("input",))
def input_stall(run: MeasuredRun) -> Iterator[Finding]:
    """The step waits for its next batch.

    Why: reading and preparing data on the training thread, or with too few workers, leaves the
    device with nothing to do.

    Fix: load in worker processes (`num_workers`, at most the cores that the job has), keep them
    between epochs, and pin the batches. If that is not enough, make each sample cheaper: prepare
    it once and save it, or copy the data to the node's own disk. A recording tells which of these
    fits: it offers workers only if they have free cores, or would mostly wait for the disk. It
    advises none if a batch takes longer to hand over than to make.

    Saving: what a step gains if the host spends no time in the loader. To get all of it, the
    workers need free cores.

    When it is wrong: the first batch of an epoch also starts the workers, so a recording of one
    or two steps overstates the cost. A loader of your own is recognized only if it waits on a
    queue, or its function or annotation has a name such as `get_batch` or `data_loading`.
    """
    if "input" not in run.activities:
        if run.is_xla and clocked(run):  # The Python between its calls was sampled.
            return
        mark = run.advice(
            '`with record_function("load_batch"):`',
            '`with jax.profiler.TraceAnnotation("load_batch"):`',
            "a profiler annotation named load_batch",
        )
        raise MissingEvidenceError("no data loader was seen", f"If you have one, put it in {mark}.")
    causes = ("input", "gc") if loading.causes_collections(run) else ("input",)
    saving = run.without(*causes)
    least = MIN_SHARE if run.basis == "device" else MIN_HOST_SHARE
    if not saving or saving.share < least:
        return
    waits = "The GPU is idle" if run.basis == "device" else "The loop waits"
    cost = f"{duration(run.cost(saving.rank, *causes))} {run.a_step}"
    detail = f"{waits} for {cost} while data is loaded."
    if "gc" in causes:
        detail += " That includes the garbage collections that its many small objects cause."
    pinned = _PINNING[run.catalog.scalar(_UPLOADS)] if run.basis != "host" else ""
    has_workers = run.catalog.scalar("SELECT has_workers FROM main_loaders")
    advice = None
    if has_workers and not run.has_steps and run.catalog.scalar(_FETCHES) == 1:
        title = FIRST_BATCH
        detail += " That is paid once an epoch, and says little about later batches."
        fix = (
            "Record steps after the first batch. If epochs are short, set persistent_workers=True."
        )
    elif has_workers:
        title = "The loader's workers cannot keep up"
        detail += " As long as they set the pace, any other fix only lengthens this wait."
        detail += loading.workers_line(run)
        advice = loading.for_workers(run)
        fix = (
            "Raise num_workers up to the job's cores and set persistent_workers=True, or make "
            "each sample cheaper: prepare it once, and read it from the node's own disk."
        )
    elif has_workers is not None:
        title = "Batches are loaded on the training thread"
        fix = f"Give the DataLoader num_workers=4{pinned}, or keep prepared samples in memory."
    else:
        title = "The step waits for its batch"
        fix = "Prepare batches in background processes, or more of them, while this one is used."
    source = main_source(run.sites(saving.rank, "input"))
    if lines := account(run):
        if anew := loading.anew(lines):
            # Dropping the last iterator, with its list of indices, takes time too.
            times = lines.times("input", "python", "gc")
            ns = sum(part for chain, part in times.items() if anew.place in chain)
            title = "The loader is started anew in every step"
            finding = lines.finding("bound", title, detail, anew.fix, anew.place, ns)
            yield replace(finding, edits=list(anew.edits))
            return
        if has_workers and (alone := loading.without_workers(lines, source)):
            title = "The loader's workers cost more than they save"
            detail = f"{waits} for {cost} while data is loaded.{loading.workers_line(run)}"
            yield lines.finding("model", title, detail, alone[0].fix, alone[0].place, alone[1])
            return
        if not has_workers:
            is_own = has_workers is None
            advice = (
                loading.for_own_loader(lines) if is_own else loading.for_main_thread(lines, pinned)
            )
        if advice and not (has_workers and advice.edits):  # More workers are told at the wait.
            source = Source(*advice.place, exact=True)
    finding = saving.finding("bound", title, detail, fix, source)
    if advice:
        finding = replace(finding, fix=advice.fix, edits=list(advice.edits))
    yield with_remedy(finding, *map(Without, causes), min_share=least)
