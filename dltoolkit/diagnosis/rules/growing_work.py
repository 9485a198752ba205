import itertools
import math
import re
import statistics
from collections import Counter
from collections.abc import Iterator

from dltoolkit.common.wording import duration, percent
from dltoolkit.diagnosis.account import Chain, account
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.pace import job_rank, slowdown
from dltoolkit.diagnosis.rules.base import rule
from dltoolkit.diagnosis.rules.shared import host_libraries

MIN_RATIO = 1.4  # Of the last third of the steps to the first.
SURE_RATIO = 2  # More than a machine's speed drifts by.
MIN_PART = 0.5  # Of what the steps have grown by.
JUMP_PART = 0.75  # Of the same.
MIN_RISE = 0.05  # Of the line's share of the step. A machine that slows down leaves it as it is.
MIN_ERRORS = 2.5  # The rise, in standard errors of the sampling.
SAMPLE_NS = 10_000_000
FIRST_RANGES = 3
FEW_RANGES = 6  # Enough where the backward pass keeps its graph, which is a known cause.

_RETAINS = re.compile(r"retain_graph ?= ?(?! ?False)")
_BACKWARD = """
SELECT count(*) AS n FROM steady(ops) WHERE phase = 'backward' GROUP BY step ORDER BY step"""
_FIRST_STEP = """
SELECT regr_intercept(dur_ns, step) AS ns FROM windows WHERE role = 'steady' HAVING ns > 0"""
_FIXES = {
    r"backward\(|\.grad\(": "The backward pass reaches ever further back. Call .detach() on what "
    "one step hands to the next, and remove retain_graph=True.",
    r"savefig\(|plt\.(pause|draw|show)\(": "The figure keeps all that was drawn on it, and draws "
    "it again. Call plt.clf() or plt.close() after each one, and draw fewer.",
    host_libraries.JOIN.pattern: host_libraries.JOIN_ONCE,
    "": "This goes through all that was gathered so far. Run it once, after the loop, or only "
    "every few hundred steps; or empty what it gathers, as a metric's reset() does.",
}


@rule("growing-work", "the time between steps")
def growing_work(run: MeasuredRun) -> Iterator[Finding]:
    """A line takes longer and longer as the job goes on.

    Why: it works on something that every step adds to: a metric's stored predictions, a history
    that is joined anew, or an autograd graph that is never cut. A profiler sees only early steps.

    Fix: do that work once at the end, or rarely. Gather pieces in a list. Detach what a step
    hands to the next.

    Saving: what the job's steps have grown by since the first ones, as far as it is this line's.
    A longer job gains more. The last third of the steps must take 1.4 times as long as the first,
    and not through a single jump.

    When it is wrong: the work may have to grow, as when a solver needs more iterations or the
    samples are sorted by size. On a GPU, the line that waits for the device can be named in place
    of the one that launched the work.

    Recording: it needs `dltoolkit record`, which samples the whole job.
    """
    if not ((rank := job_rank(run)) and (job := rank.job) and (lines := account(run))):
        return
    retains = any(_RETAINS.search(lines.code(at[-1])) for at, _ in lines.calls(r"\.backward$"))
    slower = slowdown(job.series, FEW_RANGES) if retains else slowdown(job.series)
    if not slower or slower[1] < MIN_RATIO * slower[0] or _is_one_jump(job.series):
        return
    early, late = Counter[Chain](), Counter[Chain]()
    for sample in lines.facts.samples:
        early[tuple(sample.lines)] += sample.early_ns
        late[tuple(sample.lines)] += max(sample.ns - sample.early_ns, 0)
    if not (early.total() and late.total()):
        return
    shares = {chain: (early[chain] / early.total(), late[chain] / late.total()) for chain in late}
    grown = {chain: now * slower[1] - then * slower[0] for chain, (then, now) in shares.items()}
    chain = max(grown, key=lambda each: grown[each])
    if not chain or grown[chain] < MIN_PART * (slower[1] - slower[0]):
        return
    if chain in lines.sampled(lambda s: s.chore == "input" and s.activity == "waiting"):
        return  # A loader's queue runs dry, which is for `input-stall`.
    then, now = shares[chain]
    share = (early[chain] + late[chain]) / (early.total() + late.total())
    noise = math.sqrt(share * (1 - share) * SAMPLE_NS * (1 / early.total() + 1 / late.total()))
    code = lines.code(chain[-1])
    # That line takes most of the first steps already, so its share can hardly rise.
    keeps_graph = _RETAINS.search(code) and (
        _backward_grows(run) or (slower[1] >= SURE_RATIO * slower[0] and now > then)
    )
    if now - then < max(MIN_RISE, MIN_ERRORS * noise) and not keeps_graph:
        return
    first_ns = statistics.median(ns for _, _, ns in job.series[:FIRST_RANGES])
    if keeps_graph:  # It has grown since the very first step, so go back along the profiled ones.
        first_ns = min(first_ns, run.catalog.scalar(_FIRST_STEP) or first_ns)
    yield lines.finding(
        "model",
        "A line takes longer in every step",
        f"The steps grow from {duration(first_ns)} to {duration(slower[1])}, and this line now "
        f"takes {percent(now)} of them.",
        next(fix for pattern, fix in _FIXES.items() if re.search(pattern, code)),
        chain[-1],
        max(min(lines.step_ns - first_ns, now * lines.step_ns), 0),
    )


def _is_one_jump(series: list[tuple[int, int, int]]) -> bool:
    """As when a second stage of the training takes longer sequences."""
    edges = (len(series) * n // FEW_RANGES for n in range(FEW_RANGES + 1))
    levels = [statistics.median(ns for *_, ns in series[a:b]) for a, b in itertools.pairwise(edges)]
    rises = [after - before for before, after in itertools.pairwise(levels)]
    return max(rises) > JUMP_PART * sum(rises)


def _backward_grows(run: MeasuredRun) -> bool:
    """Each profiled step has more operators in its backward pass than the one before."""
    counts = [row["n"] for row in run.catalog.rows(_BACKWARD)]
    return len(counts) > 2 and all(a < b for a, b in itertools.pairwise(counts))
