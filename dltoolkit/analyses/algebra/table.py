"""Find every rewrite, keep the best for each operator, and sum them by line."""

import json
import re
from collections import defaultdict
from collections.abc import Callable

from dltoolkit.analyses.algebra import from_torch, from_xla, nodes
from dltoolkit.analyses.algebra.bands import Bands
from dltoolkit.analyses.algebra.graph import FormulaGraph, Op
from dltoolkit.analyses.algebra.naming import in_own_words
from dltoolkit.analyses.algebra.nodes import Node
from dltoolkit.analyses.algebra.patterns import (
    chains,
    expanding,
    factoring,
    halves,
    partial,
    repeats,
)
from dltoolkit.analyses.algebra.rewrite import KEPT, Rewrite, arithmetic
from dltoolkit.analyses.algebra.views import View
from dltoolkit.common.places import Source
from dltoolkit.db.database import Row, literal
from dltoolkit.store.analysis import Tables
from dltoolkit.store.schema.columns import SOURCE

_PATTERNS = (chains, factoring, expanding, halves, partial, repeats)
_SPELLING = re.compile(r"@|(mm|mv|matmul|dot|dot_general|einsum|linear|outer|inner|inv\w*)_?\(")

Cost = Callable[[Op], float]


def build(tables: Tables) -> list[Row]:
    return [row for part in nodes.parts(tables) for row in _rows(tables, part)]


def _rows(tables: Tables, part: Row) -> list[Row]:
    graph = FormulaGraph(part["is_xla"], part["step"])
    (from_xla if graph.is_xla else from_torch).read(
        graph, nodes.load(tables, part, from_torch.OPENED)
    )
    graph.finish()
    bands = Bands(graph)
    found = [rewrite for pattern in _PATTERNS for rewrite in pattern.find(graph, bands)]
    if not found:
        return []
    runs = _runs_per_step(tables, part) if graph.is_xla else defaultdict(lambda: 1.0)

    def cost(op: Op) -> float:
        times = ((n.row["time_ns"] or 0) * runs[n.row["node_id"]] * s for n, s in op.costs.items())
        return float(sum(times))

    by_line: dict[object, list[Rewrite]] = defaultdict(list)
    for rewrite in _best(found):
        by_line[rewrite.cause].append(rewrite)
    text = _lines(tables, part["trace_id"])
    rows = (_row(same, cost, runs, text) for same in by_line.values())
    return [{"trace_id": part["trace_id"], "rank": part["rank"]} | row for row in rows if row]


def _saving(rewrite: Rewrite, cost: Cost) -> float:
    return sum(map(cost, rewrite.ops)) * (1 - rewrite.remains)


def _best(found: list[Rewrite]) -> list[Rewrite]:
    """No operator is replaced twice, so that one cause is one finding."""
    gains: dict[object, float] = defaultdict(float)
    for rewrite in found:
        gains[rewrite.cause, rewrite.form] += _saving(rewrite, arithmetic) * rewrite.preference
    taken: set[Op] = set()
    kept = []
    for rewrite in sorted(found, key=lambda r: (-gains[r.cause, r.form], -_saving(r, arithmetic))):
        if taken.isdisjoint(rewrite.ops):
            taken.update(rewrite.ops, [rewrite.first] if rewrite.first else [])
            kept.append(rewrite)
    return kept


def _row(
    same: list[Rewrite], cost: Cost, runs: dict[int, float], text: Callable[[Source], str | None]
) -> Row | None:
    main, ops = same[0], [op for rewrite in same for op in rewrite.ops]
    source, saving = main.blamed.node.source, sum(_saving(rewrite, cost) for rewrite in same)
    if saving < 1 or _is_a_librarys(main, text):
        return None
    places = {op.node.source for op in [*main.ops, *filter(None, [main.first])]} - {source}
    others = {p.line for p in places if p and p.line and source and p.file == source.file}
    spread = [source] if main.rewritten in KEPT else [op.node.source for op in main.ops]
    own = in_own_words(_quoted(spread, text), main.written, main.rewritten)
    remains: dict[Node, float] = defaultdict(lambda: 1.0)
    for rewrite in same:
        for op in rewrite.ops:
            for node, share in op.costs.items():
                remains[node] -= share * (1 - rewrite.remains)
    return {name: main.blamed.node.row[name] for name in SOURCE} | {
        "rule": main.rule,
        "form": main.form,
        "other_lines": sorted(others),
        "written": own[0] if own else main.written,
        "rewritten": own[1] if own else main.rewritten,
        "operands": None if own else _legend(main),
        "times": sum(
            max((runs[n.row["node_id"]] for n in r.blamed.costs), default=1) for r in same
        ),
        "time_ns": round(sum(map(cost, ops))),
        "backward_ns": round(sum(cost(op) for op in ops if op.is_backward)),
        "saving_ns": round(saving),
        "node_ids": [node.row["node_id"] for node in remains],
        "remains": [max(share, 0) for share in remains.values()],
    }


def _is_a_librarys(rewrite: Rewrite, text: Callable[[Source], str | None]) -> bool:
    """Work inside a call has the line of the call. Its user can keep its result, or give it less
    to do, but not rearrange it."""
    from_outside = rewrite.rule in ("repeated-product", "partial-result")
    if from_outside and rewrite.blamed.node.row["phase"] != "optimizer":
        return False
    places = {op.node.source for op in rewrite.ops}
    lines = [text(place) or "" if place and place.exact else "" for place in places]
    return all(re.search(r"\w\(", line) and not _SPELLING.search(line) for line in lines)


def _quoted(places: list[Source | None], text: Callable[[Source], str | None]) -> list[str]:
    """Their lines in order. Names mean the same only within one function."""
    known = {place for place in places if place and place.exact}
    if len({(place.file, place.function) for place in known}) != 1:
        return []
    return [text(place) or "" for place in sorted(known, key=lambda place: place.line or 0)]


def _legend(rewrite: Rewrite) -> str:
    def shape(view: View) -> str:
        batch, rows, columns = view.shape
        if view.ndim < 2:
            return f"a vector of {view.size}"
        return "x".join(map(str, [batch, rows, columns][batch == 1 :]))

    shown = set(re.findall(r"\w+", rewrite.written))
    facts = [f"{n} is {shape(view)}" for view, n in rewrite.operands.items() if n in shown]
    facts += [f"{n} is a number" for n in sorted(shown) if re.fullmatch(r"c\d*", n)]
    if any("complex" in view.dtype for view in rewrite.operands):
        facts.append("and conjugation is not shown")
    elif any(view.casts for view in rewrite.operands):
        facts.append("and casts are not shown")
    return ", ".join(facts)


def _lines(tables: Tables, trace_id: str) -> Callable[[Source], str | None]:
    select = "SELECT metadata -> '$.recording.lines' AS lines FROM traces"
    files = json.loads(tables.rows_of(trace_id, select)[0]["lines"] or "{}")

    def text(source: Source) -> str | None:
        lines = files.get(source.file) if isinstance(files, dict) else None
        found = lines.get(str(source.line)) if isinstance(lines, dict) else None
        return found.strip() if isinstance(found, str) else None

    return text


def _runs_per_step(tables: Tables, part: Row) -> dict[int, float]:
    """XLA's nodes stand for all their calls. Where instructions or devices work side by
    side, each counts only for its share of the time in which any was running."""
    trace, rank = literal(part["trace_id"]), literal(part["rank"])
    mine = f"trace_id = {trace} AND rank IS NOT DISTINCT FROM {rank}"
    rows = tables.rows_of(
        part["trace_id"],
        f"""WITH steady AS (FROM windows WHERE {mine} AND role = 'steady'), calls AS (
            SELECT node_id, time_ns, name, e.start_ns, e.dur_ns
            FROM dataflow_calls c
            JOIN (SELECT node_id, time_ns, name FROM dataflow_nodes WHERE {mine})
                USING (node_id)
            JOIN (SELECT event_id, start_ns, dur_ns FROM events) e USING (event_id)
            SEMI JOIN steady s ON s.step IS NOT DISTINCT FROM c.step
        ), overlap AS (
            SELECT coalesce(sum(greatest(start_ns + dur_ns - greatest(start_ns, before_ns), 0))
                / nullif(sum(dur_ns), 0), 1) AS alone
            FROM (SELECT *, max(start_ns + dur_ns) OVER (ORDER BY start_ns
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before_ns
                FROM calls WHERE name NOT IN ('while', 'call', 'conditional'))
        )
        SELECT node_id, sum(dur_ns) / nullif(any_value(time_ns), 0) * (FROM overlap)
            / (SELECT count(*) FROM steady) AS runs
        FROM calls GROUP BY node_id""",
    )
    return defaultdict(float, {row["node_id"]: row["runs"] or 0 for row in rows})
