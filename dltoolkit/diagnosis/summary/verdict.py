"""The one or two sentences that open a report."""

from dltoolkit.common.wording import duration, percent, short_name
from dltoolkit.diagnosis import causes
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun, main_source, totals
from dltoolkit.diagnosis.rules.shared.lateness import COMMUNICATION, lateness, sees_few_ranks
from dltoolkit.diagnosis.summary import memory
from dltoolkit.diagnosis.summary.model import Cost

NOTABLE_SHARE = 0.10
HEALTHY_SHARE = 0.75
SHORT_STEP_NS = 1_000_000
LONG_WAKE_NS = 1_000_000  # A sync returns sooner than this once the device is done.
_NOT_IDLE = ("compute", "communication", "memory", "unseen")
_UNPRICED = ("exposed-communication",)  # It may claim no saving, and still be about time.
_WITHOUT_RULE = ("unexplained", "python", "cpu")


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
    shares = {cost.cause: cost.share for cost in breakdown}
    late = lateness(run)
    remark = late.sentence(run) if late else memory.growth(findings)
    remark = remark or _few_ranks(run, shares, findings)
    remark = remark or _idle_waits(run, shares, findings, device)
    remark = remark or _unclaimed(run, shares) or memory.concern(findings)
    quiet = not remark and not any(f.saving_ns or f.rule in _UNPRICED for f in findings)
    healthy = quiet and shares.get("compute", 0) >= HEALTHY_SHARE
    period = "each step" if run.has_steps else "the recording"
    if run.basis == "device":
        opening = _on_device(shares, period, device, healthy)
    else:
        opening = _on_host(shares, period)
    if healthy:
        remark = "The run looks healthy: to go faster, the costliest work itself must shrink."
    elif quiet and all(pace["mean_ns"] <= SHORT_STEP_NS for pace in run.paces.values()):
        remark = "So little work is too short to judge under a profiler."
    elif quiet and shares.get("launch", 0) >= NOTABLE_SHARE and _profiler_explains(run):
        remark = "Allowing for the profiler's own overhead, there is little to gain there."
    elif quiet and max(shares.get(c, 0) for c in ("unseen", "other-device")) < NOTABLE_SHARE:
        remark = "No cause that a rule knows is large or frequent enough to be worth fixing."
    return f"{opening} {remark}".strip()


def _profiler_explains(run: MeasuredRun) -> bool:
    rows = run.catalog.rows("FROM profiler_overhead")
    return any(row["overhead_ns"] * 5 >= run.cost(row["rank"], "launch") for row in rows)


def _mostly(shares: dict[str, float]) -> str:
    cause = max(shares, key=lambda name: shares[name])
    how = "mostly" if shares[cause] * 2 > sum(shares.values()) else "above all"
    return f"{how} {causes.phrase(cause)}"


def _on_device(shares: dict[str, float], period: str, device: str, healthy: bool) -> str:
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
    if idle_share >= NOTABLE_SHARE and not healthy:
        mostly = _mostly(idle)
        return f"The {device} is idle for {percent(idle_share)} of {period}, {mostly}."
    return f"The {device} is busy for {percent(1 - idle_share)} of {period}."


def _on_host(shares: dict[str, float], period: str) -> str:
    rest = {cause: share for cause, share in shares.items() if cause != "compute"}
    computing = f"The CPU computes for {percent(shares.get('compute', 0))} of {period}"
    if sum(rest.values()) < NOTABLE_SHARE:
        return f"{computing}."
    cause = max(rest, key=lambda name: rest[name])
    if not shares.get("compute"):
        return f"The CPU spends {percent(rest[cause])} of {period} {causes.on_host(cause)}."
    return f"{computing}, and spends {percent(rest[cause])} {causes.on_host(cause)}."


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
    sites = run.sites(max(run.paces, key=lambda rank: run.cost(rank, "sync")), "sync")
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
    sites = run.sites(max(run.paces, key=lambda rank: run.cost(rank, cause)), cause)
    share = percent(shares[cause])
    others = [value for name, value in shares.items() if name not in _NOT_IDLE]
    named_already = shares[cause] == max(others) and shares[cause] * 2 > sum(others)
    if cause == "unexplained":
        longest = duration(max(site["longest_ns"] for site in sites))
        can_help = run.recordable and not run.recordings
        advice = "; `dltoolkit record` would show what ran" if can_help else ""
        what = "That comes" if named_already else f"{share} is unexplained,"
        return f"{what} in stretches of up to {longest} with no operator{advice}."
    source = main_source(sites)
    recorded = next(iter(totals(sites, "top_op" if cause == "cpu" else "name")), "")
    name = short_name(recorded)
    if source and (not name or source.file in recorded):
        where = str(source)
    else:
        where = f"{name} at {source}" if source else name
    if named_already:
        return f"The largest part is in {where}."
    what = "operators on the CPU" if cause == "cpu" else "code outside any operator"
    return f"{share} goes to {what}, above all {where}."
