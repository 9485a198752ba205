"""Advice for those who recorded with Nsight Systems or rocprofv3.

The rules word theirs for a framework and its own profiler. These two have other options, and the
program that they watched may use no framework at all.
"""

import re
from dataclasses import dataclass, replace

from dltoolkit.diagnosis.findings import Finding, Skipped
from dltoolkit.diagnosis.measured_run import MeasuredRun


@dataclass(frozen=True)
class _Profiler:
    ranges: str
    later: str  # How to start recording late.
    everything: str  # How to record the GPU's work with its launches.


_PROFILERS = {
    "nsight": _Profiler(
        "an NVTX",
        "call cudaProfilerStart() after them and give nsys --capture-range=cudaProfilerApi",
        "`nsys profile --trace=cuda,nvtx`, and synchronize before the capture ends",
    ),
    "rocprofv3": _Profiler(
        "a ROCTx",
        "call roctxProfilerPause(0) before them and roctxProfilerResume(0) after",
        "`rocprofv3 --runtime-trace`, and keep all the files that it writes",
    ),
}

_OF_OTHER_PROFILERS = re.compile(r"profile_memory|xplane|jax\.profiler|record_function")

# For a program that uses neither PyTorch nor XLA.
_PLAIN_FIXES = {
    "allocator-churn": "Allocate the buffers once, and reuse them.",
    "between-steps": "Do that work less often, or on the GPU.",
    "blocking-copy": "Keep data on the GPU, and copy less often. Make the copies that remain "
    "asynchronous, with pinned host memory, on a second stream.",
    "exposed-communication": "Communicate on a second stream while other work computes, and merge "
    "small messages. If only one rank was recorded, record them all: one may be late.",
    "input-stall": "Load the next batch on other threads while this one is used, or prepare the "
    "data once and read it from the node's own disk.",
    "launch-bound": "Give each kernel more work, merge neighbouring kernels, or launch them "
    "together as a graph.",
    "unfused-attention": "Use a fused attention kernel. The results change by rounding.",
}


def suited_fix(run: MeasuredRun, finding: Finding) -> Finding:
    if not (profiler := _PROFILERS.get(run.system_profiler or "")):
        return finding
    if finding.rule == "warm-up":
        return replace(
            finding, fix=f"Leave the first steps out of the recording: {profiler.later}."
        )
    if run.framework is None:
        return replace(finding, fix=_PLAIN_FIXES.get(finding.rule, finding.fix))
    return finding


def suited_step(run: MeasuredRun, skipped: Skipped) -> Skipped:
    """With a way to get the evidence that this user has."""
    if not (profiler := _PROFILERS.get(run.system_profiler or "")):
        return skipped
    if run.basis == "missing" and "records are missing" in skipped.reason:
        return replace(skipped, how_to_record=f"Record with {profiler.everything}.")
    if skipped.rule == "input-stall":
        how = f"If you have one, put it in {profiler.ranges} range named load_batch."
        return replace(skipped, how_to_record=how)
    reason = skipped.reason.replace("no shapes were", "no shapes with number types were")
    is_foreign = _OF_OTHER_PROFILERS.search(skipped.how_to_record)
    how = run.how_to_record() if is_foreign else skipped.how_to_record
    return replace(skipped, reason=reason, how_to_record=how)
