"""One device's memory over time, and which of its tensors grow with the batch."""

import math
from collections import Counter
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dltoolkit.db.arrays import Flags, from_arrow
from dltoolkit.db.database import Row, literal
from dltoolkit.store.analysis import Tables
from dltoolkit.store.schema.memory import WEIGHT_COPY

Curve = NDArray[np.float64]

MODEL_ROLES = ("parameter", "gradient", "optimizer state")
SMALL_SHARE = 0.01  # Of the largest tensor that grows.

# XLA's allocators, which go by `gpu`, `tpu` and `cpu:`, follow a plan that depends on the shapes.
_DEVICES = """
SELECT p.*, coalesce(s.capacity_bytes, try_cast(properties ->> 'totalGlobalMem' AS BIGINT))
        AS capacity_bytes,
    EXISTS (FROM out_of_memory o WHERE same_rank(o, p) AND o.device = p.device AND NOT went_on
        AND earlier_bytes IS NOT NULL) AS failed,
    EXISTS (FROM out_of_memory o WHERE same_rank(o, p) AND o.device = p.device AND NOT went_on
        AND earlier_bytes IS NULL) AS failed_later
FROM memory_peaks p LEFT JOIN memory_snapshots s ON same_rank(s, p) AND s.device = p.device
LEFT JOIN devices d ON d.trace_id = p.trace_id AND p.device = 'cuda:' || d.device
WHERE basis IN ('allocator', 'recording') AND peak_bytes > 0
    AND NOT regexp_matches(p.device, '^(gpu|tpu|cpu):')
QUALIFY is_host = min(is_host) OVER () ORDER BY total_bytes DESC, p.rank, p.device, p.trace_id"""

_EVENTS = """
SELECT sequence, allocated_bytes, step FROM allocations
WHERE {chosen} AND kind <> 'failure' AND allocated_bytes IS NOT NULL ORDER BY sequence"""

# A cast or a copy of a weight is made from nothing but weights.
_TENSORS = """
WITH own AS (FROM tensors WHERE {chosen}), of_weights AS (
    SELECT made.storage_id FROM (FROM dataflow_uses WHERE trace_id = {trace} AND creates) made
    JOIN dataflow_uses used USING (trace_id, node_id)
    LEFT JOIN (SELECT DISTINCT shape FROM own WHERE role = 'parameter') p ON p.shape = used.shape
    WHERE used.access = 'read' AND NOT used.creates
    GROUP BY ALL HAVING count(p.shape) = count(*))
SELECT bytes, shape, dtype, role, phase, module, producer, origin, step, outlives,
    COLUMNS('^source_'), if(origin = 'allocation', tensor_id, -1) AS born,
    coalesce(freed, 1::BIGINT << 62) AS freed,
    coalesce(storage_id IN (FROM of_weights) OR producer = {copy}, false) AS of_weights
FROM own LEFT JOIN (
    SELECT tensor_id, min(sequence) AS freed FROM allocations WHERE {chosen} AND kind = 'free'
    GROUP BY ALL) USING (tensor_id)
WHERE origin = 'allocation' AND outlives IS NOT NULL OR origin = 'snapshot'
    OR origin = 'census' AND outlives
ORDER BY born, bytes"""


def devices(tables: Tables) -> list[Row]:
    """Those whose total is known, the fullest first; the host if the run has no other."""
    return tables.rows(_DEVICES)


def fullest(tables: Tables) -> "Timeline | None":
    found = tables.shared(devices)
    timeline = Timeline(tables, found[0]) if found else None
    return timeline if timeline and timeline.tensors else None


class Timeline:
    def __init__(self, tables: Tables, device: Row) -> None:
        self.device = device  # Its row of `memory_peaks`, with `capacity_bytes` and `failed`.
        keys = ("trace_id", "rank", "device")
        chosen = " AND ".join(f"{k} IS NOT DISTINCT FROM {literal(device[k])}" for k in keys)
        events = tables.arrow(_EVENTS.format(chosen=chosen))
        self.sequence, allocated, self.step = map(from_arrow, events.columns)
        self.total: Curve = allocated + float(device["uncounted_bytes"] or 0)
        self.tensors = tables.rows(
            _TENSORS.format(
                chosen=chosen, trace=literal(device["trace_id"]), copy=literal(WEIGHT_COPY)
            )
        )
        self.bytes = np.array([tensor["bytes"] for tensor in self.tensors], float)
        self.born, self.freed = (
            np.searchsorted(self.sequence, [tensor[key] for tensor in self.tensors])
            for key in ("born", "freed")
        )

    def where(self, column: str, *values: object) -> Flags:
        return np.array([tensor[column] in values for tensor in self.tensors], bool)

    def held(self, chosen: Flags, since: NDArray[np.intp] | None = None) -> Curve:
        """What these tensors hold after each event, if they were made at the events `since`."""
        born, size = self.born if since is None else since, len(self.sequence) + 1
        changes = np.bincount(born[chosen], self.bytes[chosen], size)
        changes -= np.bincount(self.freed[chosen], self.bytes[chosen], size)
        return np.cumsum(changes[:-1], dtype=float)

    def scaled(self, factor: float) -> Curve:
        return self.total + (factor - 1) * self.growing

    def largest_factor(self, room_bytes: float) -> float | None:
        """0 if no batch is small enough, and None if nothing grows."""
        fixed, some = self.total - self.growing, self.growing > 0
        if fixed.max() > room_bytes:
            return 0.0
        return (
            float(((room_bytes - fixed[some]) / self.growing[some]).min()) if some.any() else None
        )

    @cached_property
    def growing(self) -> Curve:
        return self.held(self.grows)

    @cached_property
    def has_shapes(self) -> bool:
        return any(tensor["shape"] for tensor in self.tensors)

    @cached_property
    def grows(self) -> Flags:
        """The data that is made once and used whole in every step grows too."""
        batch = self.batch_size
        older = [
            t["origin"] == "census" and t["role"] not in MODEL_ROLES and t["shape"] is not None
            and t["shape"][:1] == [batch]
            for t in self.tensors
        ]  # fmt: skip
        return np.array(self._made_for_batch | np.array(older, bool), bool)

    @cached_property
    def batch_size(self) -> int | None:
        """The leading dimension that the large tensors of the forward pass have in common."""
        chosen = self._made_for_batch & self.where("phase", "forward", "input")
        chosen &= self.bytes >= SMALL_SHARE * self.bytes[chosen].max(initial=0)
        shapes = (self.tensors[row]["shape"] for row in np.flatnonzero(chosen).tolist())
        leading = Counter(shape[0] for shape in shapes if shape and len(shape) > 1 and shape[0])
        if not leading:
            return None
        common = math.gcd(*leading)
        usual, count = leading.most_common(1)[0]
        if common in leading and common > 1:
            return common
        return int(usual) if count * 2 > leading.total() and usual == min(leading) else None

    @cached_property
    def _made_for_batch(self) -> Flags:
        """All that a step makes, but for the model's own tensors and whatever has their form."""
        weights = [t for t in self.tensors if t["role"] in ("parameter", "gradient")]
        shapes = {_form(t["shape"]) for t in weights if t["shape"]}
        # Autocast's copies have half the size.
        sizes = {t["bytes"] // part for t in weights for part in (1, 2)}
        # Where an activation has the size or the shape of a weight, that says nothing.
        saved = [t for t in self.tensors if t["role"] == "activation" and not t["of_weights"]]
        shapes -= {_form(t["shape"]) for t in saved if t["shape"]}
        sizes -= {t["bytes"] for t in saved}
        if not saved:  # Nothing then shows whether the forward pass has tensors of those sizes.
            sizes = set()
        last_step = self.step.max(initial=-1)

        def grows(tensor: Row) -> bool:
            if tensor["origin"] != "allocation" or tensor["role"] in MODEL_ROLES:
                return False
            if tensor["phase"] == "optimizer" or tensor["of_weights"]:
                return False
            if tensor["outlives"] and tensor["step"] is not None and tensor["step"] < last_step:
                return False  # A table or a workspace, which lasts from step to step.
            if tensor["shape"] and len(tensor["shape"]) > 1:
                return _form(tensor["shape"]) not in shapes
            return tensor["bytes"] not in sizes

        return np.array([grows(tensor) for tensor in self.tensors], bool)


def _form(shape: list[int]) -> tuple[int, ...]:
    """The same for a tensor and its transpose."""
    return tuple(sorted(size for size in shape if size != 1))
