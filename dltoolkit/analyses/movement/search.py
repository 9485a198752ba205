"""Run each search for avoidable work that the traces have evidence for."""

from collections.abc import Iterator

import msgspec

from dltoolkit.analyses.movement import timeline
from dltoolkit.analyses.movement.case import Case
from dltoolkit.analyses.movement.extent import extent_of
from dltoolkit.db.database import Row
from dltoolkit.store.analysis import Tables
from dltoolkit.store.observed import Observed

_EVIDENCE = f"""
SELECT * FROM ({timeline.ANY}), (
    SELECT list(trace_id) FILTER (has_operators) AS operators,
        list(trace_id) FILTER (results > 1) AS programs
    FROM (SELECT trace_id, bool_or(region IS NULL AND top_level) AS has_operators,
        count(*) FILTER (name = 'result' AND top_level) AS results
        FROM dataflow_nodes GROUP BY ALL))"""

# What is still used after the searched nodes counts as never freed.
_FREED = """
SELECT storage_id, freed_step FROM tensors WHERE freed_ns IS NOT NULL AND storage_id IN (
    SELECT storage_id FROM dataflow_uses GROUP BY ALL HAVING max(node_id) BETWEEN {} AND {})"""
_UNWRITTEN = """
SELECT storage_id, max(bytes) AS bytes FROM dataflow_uses
GROUP BY ALL HAVING NOT bool_or(access = 'write') AND max(bytes) IS NOT NULL"""
_JOB_STEPS = """
SELECT if((metadata ->> '$.recording.job.has_ended') = 'true' AND
    (metadata ->> '$.recording.failure') IS NULL,
    try_cast(metadata ->> '$.recording.job.steps' AS BIGINT), NULL) AS steps FROM traces"""
_OBSERVED = "SELECT coalesce(metadata -> '$.recording.observed', '{}') AS seen FROM traces"


def evidence(tables: Tables) -> Row:
    """`operators` and `programs` list the traces with such a graph, or are None."""
    return tables.rows(_EVIDENCE)[0]


def cases(tables: Tables) -> Iterator[list[Case]]:
    """Each list has all of a trace's cases of some kinds. Only one graph is in memory at a time."""
    has = tables.shared(evidence)
    known = set()
    for trace_id in has["operators"] or ():
        yield (found := _in_graph(tables, trace_id))
        if any(case.kind == "transfer undone" for case in found):
            known.add(trace_id)
    for trace_id in has["programs"] or ():
        from dltoolkit.analyses.movement import programs

        yield list(programs.find(tables, trace_id))
    if has["reorders"]:
        yield list(timeline.reorders(tables))
    if has["downloads"]:
        yield list(timeline.round_trips(tables, known))


def _in_graph(tables: Tables, trace_id: str) -> list[Case]:
    """A call belongs to the first search that finds it: removing it is better than fusing it."""
    from dltoolkit.analyses.movement import (
        broadcasts,
        chains,
        conversions,
        gradients,
        lookups,
        mismatches,
        padding,
        repeats,
        samples,
        substitutes,
        unused,
    )
    from dltoolkit.analyses.movement.graph import TensorGraph

    rows = tables.rows_of(trace_id, _FREED.format(*extent_of(tables, trace_id)))
    freed = {row["storage_id"]: row["freed_step"] for row in rows}
    graph = TensorGraph(tables, trace_id, freed)
    removed = [*unused.find(graph), *mismatches.find(graph)]
    taken = _calls(removed)
    removed += (case for case in conversions.find(graph) if taken.isdisjoint(_calls([case])))
    observed = _observed(tables, trace_id)
    removed += repeats.find(graph, observed.steady, _calls(removed))
    removed += gradients.unread(graph)
    removed += gradients.by_parts(graph)
    removed += substitutes.find(graph, _calls(removed))
    rows = tables.rows_of(trace_id, _UNWRITTEN)
    kept = {row["storage_id"]: row["bytes"] for row in rows if row["storage_id"] not in freed}
    steps = tables.rows_of(trace_id, _JOB_STEPS)[0]["steps"]
    removed += samples.find(graph, kept, observed.steady, steps, _calls(removed))
    shrunk = [
        *lookups.find(graph),
        *broadcasts.find(graph, _calls(removed)),
        *gradients.dense(graph),
        *gradients.untaken(graph, observed.calls),
        *padding.find(graph, observed),
    ]
    return [*removed, *chains.find(graph, _calls(removed)), *(c for c in shrunk if c.calls)]


def _observed(tables: Tables, trace_id: str) -> Observed:
    """A trace's own header can hold anything under this name, which is passed over."""
    try:
        return msgspec.json.decode(tables.rows_of(trace_id, _OBSERVED)[0]["seen"], type=Observed)
    except msgspec.ValidationError:
        return Observed()


def _calls(found: list[Case]) -> set[int]:
    return {call.event_id for case in found for call in case.calls}
