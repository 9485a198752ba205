"""The tables and sentences on a memory snapshot, which every form of a report shares."""

from dltoolkit.common.places import place
from dltoolkit.common.wording import count, percent, size
from dltoolkit.diagnosis.summary.model import Holder, Snapshot, Summary

Rows = list[tuple[str, float, int]]  # Label, share and bytes.

STRANDED_SHARE = 0.10  # Of the reserved memory.
OLDER_SHARE = 0.25


def heading(summary: Summary, snapshot: Snapshot) -> list[str]:
    parts = [summary.name, "memory snapshot"]
    if summary.ranks > 1:
        parts.append(f"{count(summary.ranks, 'rank')}, of which rank {snapshot.rank} is shown")
    elif snapshot.devices > 1:
        parts.append(f"{snapshot.devices} devices, of which {snapshot.device} is shown")
    return [*parts, f"{count(snapshot.steps, 'step')} (inferred)"] if snapshot.steps else parts


def tables(summary: Summary) -> dict[str, Rows]:
    """By their titles."""
    if not (snapshot := summary.snapshot):
        return {}
    when = "At the peak of memory" if snapshot.has_history else "In use"
    is_advised = any(finding.rule == "memory-pressure" for finding in summary.findings)
    found = {
        f"{when}, by role": snapshot.roles if snapshot.roles[1:] else [],
        f"{when}, by line": snapshot.lines,
        "Should you need a lower peak, each of these takes off about": (
            [] if is_advised or summary.basis != "memory" else snapshot.savings
        ),
    }
    return {title: list(map(_row, holders)) for title, holders in found.items() if holders}


def _row(holder: Holder) -> tuple[str, float, int]:
    return holder.label or place(holder.source), holder.share, holder.bytes


def notes(summary: Summary) -> list[str]:
    if not (snapshot := summary.snapshot):
        return []
    found = [_on_cache(snapshot)]
    older = next((h for h in snapshot.roles if h.label.startswith("older")), None)
    if older and older.share >= OLDER_SHARE:
        found.append(
            f"{size(snapshot.earlier_bytes)} was in use before the history began, which is usually "
            "the model and its optimizer. To see its lines, call "
            "`torch.cuda.memory._record_memory_history()` before you build the model."
        )
    elif not snapshot.has_history and summary.basis == "memory":
        found.append(
            "To see the peak, call `torch.cuda.memory._record_memory_history()` at the start of "
            "the script."
        )
    return found


def _on_cache(snapshot: Snapshot) -> str:
    sentence = (
        f"When the snapshot was taken, PyTorch had reserved {size(snapshot.reserved_bytes)} on "
        f"{snapshot.device} and tensors held {size(snapshot.allocated_bytes)}."
    )
    cached, stranded = snapshot.cached_bytes, snapshot.stranded_bytes
    if not cached + stranded:
        return sentence
    parts = [f"{size(cached)} was cache that can be released"] if cached else []
    if stranded:
        share = stranded / max(snapshot.reserved_bytes, 1)
        large = f" ({percent(share)} of the reserve)" if share >= STRANDED_SHARE else ""
        parts.append(f"{size(stranded)} was in fragments between tensors{large}")
    return (
        f"{sentence} Of the rest, {' and '.join(parts)}. The largest free block had "
        f"{size(snapshot.largest_free_bytes)}."
    )
