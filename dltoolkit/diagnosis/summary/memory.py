"""What a report says about memory outside its findings."""

from dltoolkit.common.wording import memory_name, size
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.summary.model import PeakMemory

_PEAK = """
SELECT device, rank, total_bytes AS bytes, if(uncounted_bytes IS NULL, basis, 'census') AS basis
FROM memory_peaks WHERE peak_bytes > 0 AND is_host = {} ORDER BY bytes DESC, rank, device LIMIT 1"""
_AT_FAILURE = "SELECT max(allocated_bytes) FROM allocations WHERE kind = 'failure'"


def peak_memory(run: MeasuredRun) -> PeakMemory | None:
    """Of the fullest device, or of the host if the run has none."""
    if not run.catalog.scalar("SELECT count(*) FROM tensors WHERE live_at_peak"):
        return None
    peaks = run.catalog.rows(_PEAK.format(run.basis == "host"))
    if not peaks:
        return None
    # A job that failed after its recorded steps held more than they did.
    held = run.catalog.scalar(_AT_FAILURE)
    return None if held and held > peaks[0]["bytes"] else PeakMemory(**peaks[0])


def failure(findings: list[Finding]) -> str:
    """The sentence that comes before any about time, if the program ran out of memory."""
    for finding in findings:
        if finding.rule == "out-of-memory" and not finding.evidence["went_on"]:
            request = size(finding.evidence["requested_bytes"])
            return f"{finding.title} when {request} more was asked for."
    return ""


def growth(findings: list[Finding]) -> str:
    for finding in findings:
        if finding.rule == "memory-growth":
            where = memory_name(finding.evidence["device"])
            return f"Memory on {where} grows by {size(finding.saving_bytes or 0)} a step."
    return ""


def concern(findings: list[Finding]) -> str:
    """Why else a run that wastes no time is not called healthy."""
    for finding in findings:
        if finding.rule == "idle-tensor":
            return f"The peak of memory could be {size(finding.saving_bytes or 0)} lower."
        if finding.rule == "memory-pressure":
            return "The GPU's memory is nearly full."
        if finding.rule == "out-of-memory":
            return "An allocation failed for lack of memory."
    return ""
