"""XLA programs of one memory-bound kernel each that run in a row, as JAX does outside `jit`.

A trace does not say which array goes from one program to the next. A result is taken to be passed
on if a later program of the row reads an array of the same shape and type. Any other read of a
shape that was read before may or may not be of the same array, and counts as half avoidable.
"""

import itertools
from collections import Counter
from collections.abc import Iterator

from dltoolkit.analyses.movement.case import Call, Case
from dltoolkit.common.places import Source, source_of
from dltoolkit.db.database import Row, literal
from dltoolkit.store.analysis import Tables

MIN_LENGTH = 3
MAX_CALLS = 100_000

_ARITHMETIC = """fusion constant iota broadcast convert reshape add subtract multiply divide negate
abs sign maximum minimum clamp select compare and or xor not is-finite floor ceil real imag reduce
reduce-window"""
_FUNCTIONS = """exponential exponential-minus-one log log-plus-one logistic sqrt rsqrt cbrt power
sine cosine tan tanh atan2 erf remainder"""

_CALLS = f"""
WITH parts AS (
    SELECT trace_id, top_id AS node_id, bool_or(name IN {literal(_FUNCTIONS.split())}) AS computes,
        bool_and(name IN {literal([*_ARITHMETIC.split(), *_FUNCTIONS.split()])})
            AND bool_or(name <> 'fusion') AS streams
    FROM dataflow_nodes WHERE region IS NOT NULL GROUP BY ALL
), kernels AS (
    -- A program's nodes end with its `result`, which has the place of a library function's caller.
    SELECT *, count(*) FILTER (name = 'result') OVER (PARTITION BY trace_id ORDER BY node_id DESC)
        AS program
    FROM dataflow_nodes WHERE region IS NOT NULL AND top_level AND (calls > 0 OR name = 'result')
), arrays AS (
    SELECT trace_id, node_id,
        list((dtype || shape::VARCHAR, bytes)) FILTER (access = 'read') AS reads,
        list((dtype || shape::VARCHAR, bytes)) FILTER (access = 'write') AS writes
    FROM dataflow_uses SEMI JOIN kernels USING (trace_id, node_id) GROUP BY ALL
), described AS (
    SELECT trace_id, rank, node_id, region, time_ns, computes, reads, writes,
        max(COLUMNS('^(source_.*)')) OVER mine AS '\\1',
        streams AND count(*) OVER mine = 2 AS alone
    FROM kernels JOIN parts USING (trace_id, node_id) LEFT JOIN arrays USING (trace_id, node_id)
    WINDOW mine AS (PARTITION BY trace_id, program))
SELECT d.*, event_id, c.step FROM described d JOIN dataflow_calls c USING (trace_id, node_id)
JOIN (SELECT trace_id, event_id, start_ns FROM ops
      UNION ALL SELECT trace_id, event_id, start_ns FROM device_events) USING (trace_id, event_id)
WHERE trace_id IN (SELECT trace_id FROM described WHERE alone)
QUALIFY row_number() OVER (PARTITION BY trace_id ORDER BY start_ns) <= {MAX_CALLS}
ORDER BY trace_id, d.rank, start_ns"""


def find(tables: Tables, trace_id: str) -> Iterator[Case]:
    def key(row: Row) -> tuple[object, ...]:
        return row["trace_id"], row["rank"], row["step"], row["alone"] and bool(row["writes"])

    for (*_, alone), calls in itertools.groupby(tables.rows_of(trace_id, _CALLS), key):
        if alone and len(row := list(calls)) >= MIN_LENGTH:
            yield _case(row)


def _case(row: list[Row]) -> Case:
    moved = [sum(size for _, size in (call["reads"] or []) + call["writes"]) for call in row]
    waiting: Counter[tuple[str, int]] = Counter()
    seen: set[tuple[str, int]] = set()
    avoided = 0
    for call in row:
        for array in call["reads"] or []:
            if waiting[array]:
                waiting[array] -= 1
                avoided += 2 * array[1]  # Its write and its read.
            elif array in seen:
                avoided += array[1] // 2
            seen.add(array)
        waiting.update(call["writes"])
    share = avoided / max(sum(moved), 1)
    rates = [c["time_ns"] / n for c, n in zip(row, moved, strict=True) if n and not c["computes"]]
    rate = sorted(rates)[len(rates) // 2] if rates else 0.0
    calls = []
    for call, size in zip(row, moved, strict=True):
        streaming = min(rate * size / max(call["time_ns"], 1), 1.0) if call["computes"] else 1.0
        remains = 1 - streaming * share
        calls.append(Call(call["event_id"], call["step"], call["time_ns"], remains, size * share))
    largest = max((array for call in row for array in call["writes"]), key=lambda array: array[1])
    names = [call["region"].removeprefix("jit_") for call in row]
    first = row[0]
    return Case(
        first["trace_id"], first["rank"], "program chain", _source(row), largest[0], names, calls
    )


def _source(row: list[Row]) -> Source | None:
    """A library function's program has the line of its first caller, so several have to agree."""
    votes = Counter(filter(None, {call["node_id"]: source_of(call) for call in row}.values()))
    if not votes:
        return None
    source, count = votes.most_common(1)[0]
    return Source(source.file, source.line, source.function, source.exact or count >= MIN_LENGTH)
