"""Leave out a finding that only describes what another one explains."""

from dltoolkit.diagnosis.findings import Finding

# A finding of the first rule explains those of the others, at any line.
_EVERYWHERE = {
    "debug-mode": ("launch-bound", "slow-python", "host-sync", "fusion-opportunity"),
    "gpu-unused": ("slow-op", "slow-precision", "thread-count", "fusion-opportunity"),
    "thread-count": ("slow-op", "costly-line", "fusion-opportunity", "unfused-optimizer"),
}
# Likewise, at its own line. An object that is built in every step may compile and make garbage.
_AT_ITS_LINE = {
    "slow-python": ("launch-bound", "gc-pause", "recompile", "warm-up", "fusion-opportunity"),
    "row-by-row": ("slow-op", "fusion-opportunity", "unused-tensor"),
    "cheaper-call": ("slow-op",),
    "structured-product": ("sparse-matrix",),
    "costly-call": ("row-by-row",),
    "undonated-buffer": ("between-steps",),
    "host-callback": ("slow-op", "launch-bound"),
}
_NARROWER = {"slow-python": 0.5}  # It yields to any rule that gains this part of it at its line.
_SWITCH_SHARE = 0.15  # Of the step. A switch that costs less explains nothing else.


def without_explained(findings: list[Finding]) -> list[Finding]:
    """Of two that explain each other the later stays, whose rule is the more particular one."""
    kept = [
        finding
        for n, finding in enumerate(findings)
        if not any(_explains(other, finding) for other in findings[n + 1 :])
        if not any(_explains(o, finding) and not _explains(finding, o) for o in findings[:n])
    ]
    return [f for f in kept if not any(_is_narrower(other, f) for other in kept)]


def _explains(cause: Finding, other: Finding) -> bool:
    saving_ns = cause.saving_ns or 0
    if other.rule in _EVERYWHERE.get(cause.rule, ()):
        return bool(saving_ns >= _SWITCH_SHARE * cause.evidence["pace_ns"])
    if {cause.rule, other.rule} == {"launch-bound", "row-by-row"} and _same_line(cause, other):
        loop, rows = sorted((cause, other), key=lambda finding: finding.rule)
        is_wider = loop.saving_kind == "model" and (loop.saving_ns or 0) > (rows.saving_ns or 0)
        is_minor = (rows.saving_ns or 0) * 2 < (loop.saving_ns or 0)  # Then both are told.
        return cause is loop if is_wider else cause is rows and not is_minor
    if cause.rule == "launch-bound" and cause.evidence.get("pace_ns"):
        # Code outside jit compiles its loops anew, and all its Python goes with the fix.
        is_whole = saving_ns * 2 >= cause.evidence["pace_ns"]
        return is_whole and other.rule in ("recompile", "slow-python", "fusion-opportunity")
    if (cause.rule, other.rule) == ("recompile", "warm-up"):  # Then it is not paid only once.
        return "pace_ns" in cause.evidence
    if cause.rule == other.rule == "between-steps":  # The clock is surer than the samples.
        return "job_ns" in cause.evidence.keys() - other.evidence.keys() and _same_line(
            cause, other
        )
    if (cause.rule, other.rule) == ("between-steps", "slow-python"):
        # What runs in every second step is in the profiled ones too.
        spent = cause.evidence["source_file"], cause.evidence["source_line"]
        return bool(other.source and (other.source.file, other.source.line) == spent)
    if (cause.rule, other.rule) == ("costly-call", "launch-bound"):
        return _same_line(cause, other) and not other.saving_ns
    if (cause.rule, other.rule) == ("costly-call", "fusion-opportunity"):
        return _same_line(cause, other)  # The chain is inside a library's solver or model.
    if cause.rule == "slow-python" and cause.saving_kind != "model":
        return False
    is_larger = saving_ns >= 0.8 * (other.saving_ns or 0) or cause.rule == "row-by-row"
    return other.rule in _AT_ITS_LINE.get(cause.rule, ()) and _same_line(cause, other) and is_larger


def _is_narrower(cause: Finding, other: Finding) -> bool:
    if other.rule not in _NARROWER or cause.rule in (other.rule, "costly-line"):
        return False
    is_enough = (cause.saving_ns or 0) > _NARROWER[other.rule] * (other.saving_ns or 0)
    return is_enough and _same_line(cause, other)


def _same_line(one: Finding, other: Finding) -> bool:
    first, second = one.source, other.source
    return bool(first and second and (first.file, first.line) == (second.file, second.line))
