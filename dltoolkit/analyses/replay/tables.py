"""A replay's results as tables."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from dltoolkit.analyses.replay import critical, records
from dltoolkit.analyses.replay.columns import Array, Columns
from dltoolkit.analyses.replay.engine import recorded
from dltoolkit.analyses.replay.replay import Replay
from dltoolkit.analyses.replay.sample import WithheldError
from dltoolkit.db.arrays import NONE, to_arrow
from dltoolkit.db.database import Row, literal
from dltoolkit.store.analysis import Tables
from dltoolkit.store.schema.columns import SOURCE

_ABOUT = f"e.step, e.event_id, name, top_op, {', '.join(SOURCE)}"


def _replays(tables: Tables) -> dict[str, Replay | WithheldError]:
    replays: dict[str, Replay | WithheldError] = {}
    for row in tables.rows("SELECT DISTINCT run_id FROM traces ORDER BY ALL"):
        try:
            replays[row["run_id"]] = Replay(tables, row["run_id"])
        except WithheldError as why:
            replays[row["run_id"]] = why
    return replays


def replay_check(tables: Tables) -> list[Row]:
    return [
        {
            "run_id": run_id,
            "steps": replay.sample.steps,
            "measured_ns": round(replay.sample.mean_ns),
            "replayed_ns": round(replay.sample.mean_ns * (1 + replay.error)),
            "error_share": replay.error,
            "withheld": replay.doubt,
        }
        if isinstance(replay, Replay)
        else {"run_id": run_id, "withheld": str(replay)}
        for run_id, replay in tables.shared(_replays).items()
    ]


def critical_path(tables: Tables) -> pa.Table | list[Row]:
    def own(_: Replay, rows: Columns) -> dict[str, pa.Array]:
        causes = tables.arrow(f"SELECT unnest({literal(critical.PATH_CAUSES)})").column(0)
        return {"per_step_ns": to_arrow(rows.per_step), "cause": causes.take(to_arrow(rows.cause))}

    return _table(tables, critical.path, own)


def op_slack(tables: Tables) -> pa.Table | list[Row]:
    def own(replay: Replay, rows: Columns) -> dict[str, pa.Array]:
        return {"slack_ns": to_arrow(np.clip(rows.slack, 0, replay.sample.mean_ns))}

    return _table(tables, critical.slack, own)


def _table(
    tables: Tables,
    find: Callable[[critical.Schedule], Columns],
    own: Callable[[Replay, Columns], dict[str, pa.Array]],
) -> pa.Table | list[Row]:
    parts = []
    for replay in tables.shared(_replays).values():
        if isinstance(replay, Replay) and not replay.doubt:
            lap = critical.schedule(replay.engine, recorded(replay.graph), replay.sample.repeats)
            rows = find(lap)
            rows = rows[np.lexsort((rows.start, rows.lane))]
            parts.append(pa.table(_described(replay, rows) | own(replay, rows)))
    return pa.concat_tables(parts) if parts else []


def _described(replay: Replay, rows: Columns) -> dict[str, pa.Array]:
    """The columns that say what ran in each row, and where and when."""
    tables, sample, graph = replay.tables, replay.sample, replay.graph
    host = f"{_ABOUT}, 'host' AS place, NULL::BIGINT AS device, NULL::BIGINT AS stream"
    spans = tables.arrow(records.spans_select(sample, host))
    work = tables.arrow(records.work_select(sample, f"{_ABOUT}, 'device' AS place, device, stream"))
    blank = tables.arrow(
        f"SELECT {host} FROM (SELECT 1) LEFT JOIN (FROM host_spans LIMIT 0) e ON true"
    )
    about = pa.concat_tables([spans, work, blank])

    event = np.append(graph.work.row, NONE)[rows.work].astype(int)
    span = np.append(graph.pieces.span, NONE)[rows.piece]
    # A background thread's collective is described by the span in which the host waited for it.
    threaded = np.flatnonzero((rows.work != NONE) & (event == NONE))
    ends = graph.lanes.base[rows.lane[threaded]] + graph.work.stop[rows.work[threaded]]
    span[threaded] = graph.pieces.span[np.searchsorted(graph.pieces.place, ends) - 1]
    index: Array = np.where(event != NONE, len(spans) + event, span)
    about = about.take(to_arrow(np.where(index == NONE, len(about) - 1, index)))

    lanes = tables.arrow(f"FROM ({sample.lanes_select}) ORDER BY lane").take(to_arrow(rows.lane))
    from_ns = np.array([lane.from_ns for lane in sample.lanes])[rows.lane]
    return {name: about[name] for name in about.column_names} | {
        "trace_id": lanes["trace_id"],
        "rank": lanes["rank"],
        "start_ns": to_arrow(from_ns + np.round(rows.start).astype(np.int64)),
        "dur_ns": to_arrow(rows.dur),
    }
