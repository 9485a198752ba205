from collections.abc import Iterator

from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.base import needs_device, rule
from dltoolkit.diagnosis.rules.shared import movement


@rule("device-round-trip", "GPU stalls")
def device_round_trip(run: MeasuredRun) -> Iterator[Finding]:
    """Data goes from the GPU to the CPU and back, or is sent again although unchanged.

    Why: the link to the host is tens of times slower than the device's memory, and the copy to
    the host first waits for all queued work. The usual cause is a NumPy or SciPy call in the
    middle of a step.

    Fix: do that step on the GPU with `torch`, `torch.fft`, `torch.linalg` or `torch.special`.
    Move a constant to the GPU once, or make it a buffer of its module.

    Saving: the copies and the waits in them. The work that moves to the GPU is not counted.

    When it is wrong: the work may have no GPU form. Without a dataflow graph, or through NumPy,
    the evidence is an upload as large as the download before it, with no kernel or batch between
    them in the middle of a step; those could be different data.
    """
    if needs_device(run):
        for kind, describe in zip(movement.TRANSFERS, (_undone, _repeated), strict=True):
            yield from movement.report(run, movement.sites(run, kind), describe)


def _undone(found: movement.Found) -> tuple[str, str, str]:
    return (
        "Data goes to the CPU and comes back to the GPU",
        f"A copy of {found.main['subject']} is followed by one back: {found.cost}.",
        "Do the work between the two copies on the GPU, with torch instead of NumPy or SciPy.",
    )


def _repeated(found: movement.Found) -> tuple[str, str, str]:
    return (
        "An unchanged tensor is copied between devices again and again",
        f"The same {found.main['subject']} each time: {found.cost}.",
        "Copy it once, outside the loop, or register it as a buffer of its module.",
    )
