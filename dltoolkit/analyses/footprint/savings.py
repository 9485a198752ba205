"""Play the allocations again as a change would leave them. The peak may move to another moment."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from dltoolkit.analyses.footprint.timeline import Curve, Timeline, fullest
from dltoolkit.db.arrays import Flags
from dltoolkit.db.database import Row
from dltoolkit.store.analysis import Tables
from dltoolkit.store.schema.columns import SOURCE

_ITEM_BYTES = {"float64": 8, "float16": 2, "bfloat16": 2, "int8": 1, "uint8": 1}
_BLOCK = re.compile(r".*?(^|\.)(?=\d+(\.|$))")  # Up to the first index, as in `layers.3.mlp`.
_ATTENTION = re.compile(r"(?i)attention|attn")
_PRODUCT = re.compile(r"aten::(matmul|bmm|baddbmm|einsum)$")

Change = tuple[Row, Curve]


def table(tables: Tables) -> list[Row]:
    """Of the fullest device."""
    if not (timeline := tables.shared(fullest)):
        return []
    steps = timeline.step
    later = np.flatnonzero(steps > steps[steps >= 0].min(initial=1 << 62))
    judged = slice(int(later[0]) if len(later) else 0, None)  # The first lacks what came before it.
    peak = float(timeline.total[judged].max())
    device = {key: timeline.device[key] for key in ("trace_id", "rank", "device")}
    device["is_bound"] = False
    rows = [
        device | row | {"peak_bytes": int(peak), "saving_bytes": int(peak - curve[judged].max())}
        for changes in (_checkpointing, _attention, _batch, _optimizer)
        for row, curve in changes(timeline)
    ]
    best = {row["change"]: row for row in sorted(rows, key=lambda row: row["saving_bytes"])}
    return sorted(
        (r for r in best.values() if r["saving_bytes"] > 0), key=lambda r: -r["saving_bytes"]
    )


def _place(timeline: Timeline, chosen: Flags) -> Row:
    """The line that makes most of them."""
    sums: Counter[tuple[object, ...]] = Counter()
    for row in np.flatnonzero(chosen).tolist():
        if (tensor := timeline.tensors[row])["source_file"]:
            sums[tuple(tensor[key] for key in SOURCE)] += tensor["bytes"]
    return dict(zip(SOURCE, sums.most_common(1)[0][0], strict=True)) if sums else {}


def _checkpointing(timeline: Timeline) -> Iterator[Change]:
    """Each block of a list keeps only its result, and makes the rest again when its turn comes."""
    lists: defaultdict[str, defaultdict[tuple[str, int], list[int]]]
    lists = defaultdict(lambda: defaultdict(list))
    # The dataflow graph also calls some tensors activations that are gone before that pass.
    backward = np.append(timeline.born[timeline.where("phase", "backward")], len(timeline.total))
    is_saved = timeline.freed > backward[np.searchsorted(backward, timeline.born)]
    for row in np.flatnonzero(timeline.where("role", "activation") & is_saved).tolist():
        tensor = timeline.tensors[row]
        if match := _BLOCK.match(tensor["module"] or ""):
            index = tensor["module"][match.end() :].partition(".")[0]
            lists[match[0]][index, tensor["step"]].append(row)
    for prefix, blocks in lists.items():
        again, since = np.zeros(len(timeline.tensors), bool), timeline.born.copy()
        inner = [rows[:-1] for rows in blocks.values() if rows[1:]]
        ends = np.sort([timeline.freed[rows].max() for rows in inner])
        for rows in inner:
            # A block's backward pass begins as the next one's ends, or just before its first free.
            first = timeline.freed[rows].min() - 1
            before = ends[(ends <= first) & (ends > timeline.born[rows].max())]
            again[rows], since[rows] = True, before[-1] if len(before) else first
        if again.any() and len({index for index, _ in blocks}) > 1:
            curve = timeline.total - timeline.held(again) + timeline.held(again, since)
            yield (
                {"change": "checkpointing", "subject": f"{prefix}*" if prefix else "the layers"},
                curve,
            )


def _attention(timeline: Timeline) -> Iterator[Change]:
    """A fused kernel never makes the scores: the product that a softmax is taken of."""

    def words(tensor: Row) -> str:
        return " ".join(tensor[key] or "" for key in ("producer", "module", "source_function"))

    def is_scores(tensor: Row) -> bool:
        shape = tensor["shape"]
        is_square = len(shape) > 2 and shape[-1] == shape[-2] if shape else None
        named = is_square is None and _ATTENTION.search(words(tensor))
        return bool(_PRODUCT.match(tensor["producer"] or "") and (is_square or named))

    forward = [t for t in timeline.tensors if t["phase"] == "forward"]
    soft = {t["bytes"] for t in forward if "softmax" in words(t).lower()}
    # Autocast takes the softmax of 16-bit scores in 32 bits.
    scores = [t for t in forward if soft & {t["bytes"], 2 * t["bytes"]} and is_scores(t)]
    sizes = {t["bytes"] for t in scores} | soft & {2 * t["bytes"] for t in scores}
    shapes = {tuple(t["shape"][-2:]) for t in scores if t["shape"]}

    def goes(tensor: Row) -> bool:
        if tensor["bytes"] not in sizes:
            return False
        if tensor["shape"] and shapes:
            return tuple(tensor["shape"][-2:]) in shapes
        named = words(tensor)
        return bool(_ATTENTION.search(named)) or "softmax" in named.lower()

    gone = np.array([goes(tensor) for tensor in timeline.tensors], bool) & timeline.grows
    of_size = timeline.where("bytes", *sizes) & timeline.grows
    if not (of_size & ~gone & timeline.where("phase", "forward")).any():
        gone |= of_size  # Nothing else has that size, so the backward pass's are their gradients.
    if gone.any():
        row = {"change": "fused attention"} | _place(timeline, gone)
        yield row, timeline.total - timeline.held(gone)


def _batch(timeline: Timeline) -> Iterator[Change]:
    """The second half runs while the first one's gradients are kept."""
    half, gradients = timeline.scaled(0.5), timeline.where("role", "gradient")
    if not gradients.any():
        yield {"change": "half batch", "is_bound": not timeline.has_shapes}, half
        return
    now = timeline.held(gradients)
    # Each new gradient is made before it is added to the kept one.
    extra = now.max() - now + timeline.bytes[gradients].max()
    is_updating = (
        timeline.held(
            timeline.where("phase", "optimizer") & ~timeline.where("role", "optimizer state")
        )
        > 0
    )
    yield (
        {"change": "accumulation", "is_bound": not timeline.has_shapes},
        half + np.where(is_updating, 0, extra),
    )


def _optimizer(timeline: Timeline) -> Iterator[Change]:
    kinds = {t["dtype"] for t in timeline.tensors if t["role"] == "optimizer state"}
    if kinds:
        state = timeline.where("role", "optimizer state")
        saved = sum(
            timeline.held(state & timeline.where("dtype", kind))
            * (1 - 1 / _ITEM_BYTES.get(kind, 4))
            for kind in kinds
        )
        yield {"change": "8-bit optimizer"}, timeline.total - saved
