"""Say what a file lacks, and what the profiler itself complained of."""

import codecs
from collections import Counter
from typing import BinaryIO

from dltoolkit.ingest.stage import Stage
from dltoolkit.ingest.xplane import messages
from dltoolkit.ingest.xplane.description import ENVIRONMENT
from dltoolkit.ingest.xplane.layout import Layout, Span, read_span

_SAMPLE_BYTES = 1 << 16
_MAX_QUOTED = 3


def refuse_if_recoded(file: BinaryIO, layout: Layout, stage: Stage) -> None:
    """A tool that takes a binary file for text replaces every byte that is not UTF-8."""
    if layout.whole_bytes == layout.size and all(plane.whole for plane in layout.planes):
        return
    try:
        sample = codecs.getincrementaldecoder("utf-8")().decode(
            read_span(file, Span(0, _SAMPLE_BYTES))
        )
    except UnicodeDecodeError:
        return
    if "\N{REPLACEMENT CHARACTER}" in sample:
        raise stage.refusal(
            "is a damaged XPlane: it was saved as text, which turned its binary bytes into UTF-8 "
            "replacement marks. They cannot be recovered. Copy the original again as a binary file."
        )


def report_layout(layout: Layout, names: list[str], left_out: list[str], stage: Stage) -> None:
    """`names` are those of all planes, and `left_out` of those whose events have no names."""
    faults = []
    if layout.whole_bytes < layout.size:
        faults.append(
            f"The XPlane is cut off or damaged after byte {layout.whole_bytes:,} of "
            f"{layout.size:,}: any later planes (devices or host threads) are missing."
        )
    for name, plane in zip(names, layout.planes, strict=True):
        if name in left_out:
            faults.append(f"The events of plane {name} are left out: their names are lost.")
        elif not plane.whole:
            faults.append(f"Plane {name} is incomplete: arguments and properties may be missing.")
        faults += [
            f"The last {line.lost_bytes:,} bytes of line {line.name!r} in plane {name} cannot be "
            "read: its events there are lost."
            for line in plane.lines
            if line.lost_bytes
        ][:_MAX_QUOTED]
    if faults:
        stage.damage(" ".join(faults))
    elif ENVIRONMENT not in names and messages.HOSTNAMES not in layout.texts:
        stage.warn(
            "The XPlane lacks the host name and the environment that profilers write last. "
            "If it was cut off between two planes, devices or host threads are missing."
        )
    for number in (messages.ERRORS, messages.WARNINGS):
        for text in layout.texts.get(number, [])[:_MAX_QUOTED]:
            stage.warn(f"The profiler reported: {text}")


def report_events(counts: Counter[str], stage: Stage) -> None:
    if counts["bad"]:
        stage.damage(f"Events that cannot be read: {counts['bad']:,}. They are left out.")
    if counts["bad_stats"]:
        stage.damage("Some arguments cannot be read. Their events are kept without them.")
    if counts["totals"]:
        stage.warn(
            f"Sums of many events, which have no time: {counts['totals']:,}. They are left out."
        )
