"""The few sentences that open a report."""

from dltoolkit.common import causes
from dltoolkit.common.places import source_of
from dltoolkit.common.wording import duration, listing, percent, short_name
from dltoolkit.diagnosis.account import brief
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun, main_source, totals
from dltoolkit.diagnosis.pace import failed_in_set_up, pace, unseen_work
from dltoolkit.diagnosis.rules.shared.lateness import COMMUNICATION, lateness, sees_few_ranks
from dltoolkit.diagnosis.rules.shared.launching import loops_on_host
from dltoolkit.diagnosis.rules.shared.recurrence import recurs
from dltoolkit.diagnosis.rules.shared.start_up import paid_once
from dltoolkit.diagnosis.summary import busy, memory
from dltoolkit.diagnosis.summary.model import Cost

NOTABLE_SHARE = 0.10
HEALTHY_SHARE = 0.75
BUSY_SHARE = 0.40  # From here on, the verdict says what the computing is.
SHORT_STEP_NS = 1_000_000
LONG_WAKE_NS = 1_000_000  # A sync returns sooner than this once the device is done.
_NOT_IDLE = ("compute", "communication", "memory", "unseen")
_UNPRICED = ("exposed-communication",)  # It may claim no saving, and still be about time.
_NOT_THE_STEP = ("warm-up", "idle-tensor", "undonated-buffer", "memory-growth", "memory-pressure")
_WITHOUT_RULE = {
    "unexplained": "",
    "python": "code outside any operator",
    "cpu": "operators on the CPU",
    "driver": "slow calls to the driver",
}


def verdict(run: MeasuredRun, breakdown: list[Cost], findings: list[Finding]) -> str:
    device = run.device_kind
    if failure := memory.failure(findings):
        return failure
    if run.basis == "missing":
        launches = sum(row["launches"] for row in run.coverage)
        lost = sum(row["lost_launches"] for row in run.coverage)
        why = f"{lost:,} of {launches:,} launches have no kernel in the trace"
        return (
            f"The {device}'s records are missing: {why if lost else 'the file ends before them'}, "
            "so how busy it was is unknown. Only the host's time is shown."
        )
    if not breakdown:
        return "The trace has no operators or device work to judge. Its events can be queried."
    if failed_in_set_up(run):
        return "It did not get past its first steps, so nothing is judged."
    if (unseen := unseen_work(run)) and unseen.line:
        return (
            f"The trace holds only the job's set-up. The job then spent {duration(unseen.ns)} at "
            f"{brief(unseen.line)}, where no step ended. Let it run until some have, or name its "
            "step with --step."
        )
    aside, shares = _set_aside(run, breakdown)
    period = "the rest" if aside else "each step" if run.has_steps else "the recording"
    late = lateness(run)
    remark = late.sentence(run) if late else memory.growth(findings)
    remark = remark or _few_ranks(run, shares, findings)
    remark = remark or _idle_waits(run, shares, findings, device)
    remark = remark or _inflated(run, shares, findings)
    remark = remark or _unclaimed(run, shares) or memory.concern(findings)
    quiet = not remark and not any(f.saving_ns or f.rule in _UNPRICED for f in findings)
    has_cause = any(f.rule not in (*_NOT_THE_STEP, "costly-line") for f in findings)
    computes = quiet and not has_cause and shares.get("compute", 0) >= HEALTHY_SHARE
    made_of = ""
    if run.basis != "device":
        opening = _on_host(shares, period)
    else:
        opening = _on_device(run, shares, period, computes)
        if shares.get("compute", 0) >= BUSY_SHARE:
            made_of = busy.composition(busy.busy_time(run))
    if computes and any(finding.rule == "costly-line" for finding in findings):
        remark = "Much of that is one line's. Whether all its work is needed, a trace cannot tell."
    elif computes and busy.runs_well(busy.busy_time(run)):
        remark = "The run looks healthy: to go faster, the costliest work itself must shrink."
    elif computes:
        remark = busy.doubt(busy.busy_time(run))
    elif quiet and any(finding.rule not in _NOT_THE_STEP for finding in findings):
        remark = "The findings name the cost, but the trace does not show what a fix would gain."
    elif quiet and all(pace["mean_ns"] <= SHORT_STEP_NS for pace in run.paces.values()):
        remark = "So little work is too short to judge under a profiler."
    elif quiet and shares.get("launch", 0) >= NOTABLE_SHARE and _profiler_explains(run):
        remark = "Allowing for the profiler's own overhead, there is little to gain there."
    elif quiet and max(shares.get(c, 0) for c in ("unseen", "other-device")) < NOTABLE_SHARE:
        remark = "No cause that a rule knows is large or frequent enough to be worth fixing."
    return " ".join(filter(None, [aside, opening, made_of, remark]))


def _set_aside(run: MeasuredRun, breakdown: list[Cost]) -> tuple[str, dict[str, float]]:
    """A sentence on the time that the running job does not have, and the shares of the rest."""
    shares, once = {cost.cause: cost.share for cost in breakdown}, paid_once(run)
    parts = {
        "one-time start-up": sum(shares.get(cause, 0) for cause in once),
        "the profiler's own work": shares.get("profiler", 0),
    }
    rest = {cause: share for cause, share in shares.items() if cause not in (*once, "profiler")}
    if sum(parts.values()) < NOTABLE_SHARE or not rest:
        return "", shares
    if once and rest.get("unseen", 1) < NOTABLE_SHARE:  # Loading code holds up launched work.
        rest["queued"] = rest.get("queued", 0) + rest.pop("unseen")
    named = [f"{percent(share)} is {what}" for what, share in parts.items() if share >= 0.01]
    whole, left = "each step" if run.has_steps else "the recording", sum(rest.values())
    return f"Of {whole}, {listing(named)}.", {cause: share / left for cause, share in rest.items()}


def _profiler_explains(run: MeasuredRun) -> bool:
    rows = run.catalog.rows("FROM profiler_overhead")
    return any(row["overhead_ns"] * 5 >= run.cost(row["rank"], "launch") for row in rows)


def _inflated(run: MeasuredRun, shares: dict[str, float], findings: list[Finding]) -> str:
    """Explains why tiny operators that are the largest cost on a CPU have no finding."""
    kept, share = pace(run), shares.get("launch", 0)
    largest = max(shares, key=lambda cause: shares[cause] * (cause != "compute"))
    if not kept or run.basis == "device" or largest != "launch" or share < NOTABLE_SHARE:
        return ""
    profiled_ns = max(each["mean_ns"] for each in run.paces.values())
    is_most = (profiled_ns - kept.step_ns) * 2 > share * profiled_ns
    if not is_most or any(finding.rule == "launch-bound" for finding in findings):
        return ""
    return f"The profiler causes most of that: without it, a step takes {duration(kept.step_ns)}."


def _mostly(run: MeasuredRun, shares: dict[str, float]) -> str:
    cause = max(shares, key=lambda name: shares[name])
    how = "mostly" if shares[cause] * 2 > sum(shares.values()) else "above all"
    if cause == "launch" and loops_on_host(run, _worst_rank(run, cause)):
        return f"{how} while tiny operators run on the CPU"
    return f"{how} {causes.CAUSES[cause].idle}"


def _worst_rank(run: MeasuredRun, cause: str) -> int | None:
    return max(run.paces, key=lambda rank: run.cost(rank, cause))


def _on_device(run: MeasuredRun, shares: dict[str, float], period: str, computes: bool) -> str:
    device = run.device_kind
    idle = {cause: share for cause, share in shares.items() if cause not in _NOT_IDLE}
    idle_share = sum(idle.values())
    if shares.get("unseen", 0) >= NOTABLE_SHARE:
        return (
            f"The trace shows nothing for {percent(shares['unseen'])} of {period} although work "
            f"had been launched: the {device} was probably busy with unrecorded kernels."
        )
    moving = max(("communication", "memory"), key=lambda cause: shares.get(cause, 0))
    if shares.get(moving, 0) >= max(NOTABLE_SHARE, idle_share):
        return (
            f"The {device} computes for {percent(shares.get('compute', 0))} of {period}, and "
            f"spends {percent(shares[moving])} on {causes.label(moving, 'device')} alone."
        )
    if idle_share >= NOTABLE_SHARE and not computes:
        mostly = _mostly(run, idle)
        return f"The {device} is idle for {percent(idle_share)} of {period}, {mostly}."
    return f"The {device} is busy for {percent(1 - idle_share)} of {period}."


def _on_host(shares: dict[str, float], period: str) -> str:
    rest = {cause: share for cause, share in shares.items() if cause != "compute"}
    computing = f"The CPU computes for {percent(shares.get('compute', 0))} of {period}"
    if sum(rest.values()) < NOTABLE_SHARE:
        return f"{computing}."
    cause = max(rest, key=lambda name: rest[name])
    if not shares.get("compute"):
        return f"The CPU spends {percent(rest[cause])} of {period} {causes.CAUSES[cause].on_host}."
    return f"{computing}, and spends {percent(rest[cause])} {causes.CAUSES[cause].on_host}."


def _few_ranks(run: MeasuredRun, shares: dict[str, float], findings: list[Finding]) -> str:
    """Qualifies the largest cost, if that is communication, or launches that have no finding."""
    if sum(shares.get(c, 0) for c in COMMUNICATION) < NOTABLE_SHARE or not sees_few_ranks(run):
        return ""
    cause = max(shares, key=lambda name: shares[name] * (name != "compute"))
    if cause == "launch" and not any(finding.rule == "launch-bound" for finding in findings):
        return "Faster launches may only lengthen the wait for ranks whose traces are missing."
    if cause not in COMMUNICATION:
        return ""
    seen = f"{len(run.paces)} of {run.world_size:,} ranks"
    return (
        f"From {seen if run.world_size else 'one rank'}, communication cannot be told from "
        "waiting for the others."
    )


def _idle_waits(
    run: MeasuredRun, shares: dict[str, float], findings: list[Finding], device: str
) -> str:
    """Explains why syncs that are the largest cost have no finding."""
    if run.basis != "device" or max(shares, key=lambda cause: shares[cause]) != "sync":
        return ""
    if any(finding.rule == "host-sync" for finding in findings):
        return ""
    sites = run.sites(_worst_rank(run, "sync"), "sync")
    if max(site["longest_ns"] for site in sites) < LONG_WAKE_NS:
        return ""
    return (
        f"The {device} has no work during those calls, so they wait for something else, such as "
        "another thread. Removing them would not help."
    )


def _unclaimed(run: MeasuredRun, shares: dict[str, float]) -> str:
    """Names a large cost that no rule can turn into a fix."""
    cause = max(_WITHOUT_RULE, key=lambda name: shares.get(name, 0))
    if shares.get(cause, 0) < NOTABLE_SHARE:
        return ""
    sites = run.sites(_worst_rank(run, cause), cause)
    share = percent(shares[cause])
    others = [value for name, value in shares.items() if name not in _NOT_IDLE]
    is_most = run.basis == "host" or shares[cause] * 2 > sum(others)
    named_already = shares[cause] == max(others) and is_most
    if cause == "unexplained":
        longest = duration(max(site["longest_ns"] for site in sites))
        can_help = run.recordable and not run.recordings
        advice = "; `dltoolkit record` would show what ran" if can_help else ""
        what = "That comes" if named_already else f"{share} is unexplained,"
        return f"{what} in stretches of up to {longest} with no operator{advice}."
    if cause == "driver" and not ((cost := run.without(cause)) and recurs(cost)):
        return ""  # One slow call is no pattern.
    source = main_source(sites)
    there = [site for site in sites if source_of(site) == source] if source else sites
    names = totals(there, "name" if cause == "python" else "top_op")
    recorded = next(iter(names), "")
    if source and names.get(recorded, 0) * 2 <= sum(site["per_step_ns"] for site in there):
        recorded = ""  # Most of that line's time is in something else.
    name = short_name(recorded)
    if source and (not name or source.file in recorded):
        where = str(source)
    else:
        where = f"{name} at {source}" if source else name
    if not where:
        return ""
    if named_already:
        return f"The largest part is in {where}."
    return f"{share} goes to {_WITHOUT_RULE[cause]}, above all {where}."
