"""Ranks by steps as a heat map, and the collectives."""

import math

from dltoolkit.common.wording import duration
from dltoolkit.db.database import Row
from dltoolkit.report.page.chart import Chart, time_unit
from dltoolkit.report.page.table import Column
from dltoolkit.report.page.view import STEPS, Content, NothingToShowError, View

MAX_ROWS, MAX_COLUMNS = 64, 40
LEAST_SPREAD = 0.2  # Of the colour scale, so that noise does not look like a straggler.

_SHOWN = "FROM rank_steps WHERE role = 'steady'"
_CELLS = f"""
SELECT min(min(rank)) OVER (PARTITION BY row) AS first_rank,
    min(min(coalesce(step, turn))) OVER (PARTITION BY col) AS first_step,
    max(busy_ns) AS busy_ns, arg_max(rank, busy_ns) AS rank, arg_max(step, busy_ns) AS step,
    arg_max(exposed_ns, busy_ns) AS exposed_ns, bool_or(slowest) AS slowest, col
FROM (
    SELECT *, (dense_rank() OVER (ORDER BY rank) - 1) // {{}} AS row,
        (dense_rank() OVER (ORDER BY turn) - 1) // {{}} AS col
    {_SHOWN}
) GROUP BY row, col ORDER BY row, col"""

_RANKS = f"""SELECT rank, avg(busy_ns)::BIGINT AS busy_ns, avg(exposed_ns)::BIGINT AS exposed_ns,
    avg(wait_ns)::BIGINT AS wait_ns, count(*) FILTER (slowest) AS slowest
{_SHOWN} GROUP BY rank ORDER BY slowest DESC, busy_ns DESC, rank"""

_COLLECTIVES = f"""SELECT name, count(*) / {STEPS} AS calls, avg(bytes)::BIGINT AS bytes,
    (sum(COLUMNS(['dur_ns', 'wait_ns', 'transfer_ns'])) / {STEPS})::BIGINT
FROM steady(collectives) x
GROUP BY name ORDER BY sum(x.dur_ns) DESC"""


def build(view: View) -> Content:
    size = view.catalog.rows(f"SELECT count(DISTINCT COLUMNS(['rank', 'turn'])) {_SHOWN}")[0]
    ranks, turns = size.values()
    if ranks < 2:
        raise NothingToShowError(
            "Only one process was analyzed. If the job has several, record them all into one "
            "folder and analyze that."
        )
    per_row, per_column = math.ceil(ranks / MAX_ROWS), math.ceil(turns / MAX_COLUMNS)
    exposed = "Communication with no compute beside it."
    by_rank = [
        Column("rank", "Rank", "id"),
        Column("busy_ns", "Own work", "ns", "The mean step, less communication.", bar=True),
        Column("exposed_ns", "Communication", "ns", exposed, bar=True),
        Column("wait_ns", "Of that, waiting", "ns", "Beyond the least on any rank."),
        Column("slowest", "Steps as slowest", "number", "Steps in which it set the pace."),
    ]
    collectives = [
        Column("name", "Collective", "name", "An exchange in which every rank takes part."),
        Column("dur_ns", "Time", "ns", "On a mean rank, also where compute hides it.", bar=True),
        Column("wait_ns", "Waiting", "ns", "Until the last rank arrived."),
        Column("transfer_ns", "Transfer", "ns", "The rest."),
        Column("calls", "Calls", "number"),
        Column("bytes", "Mean size", "bytes"),
    ]
    return {
        "ranks": _heat_map(view.rows(_CELLS.format(per_row, per_column))),
        "cell": (per_row, per_column),
        "tables": [
            view.table("Time by rank", by_rank, _RANKS),
            view.table(f"Collectives {view.a_step}", collectives, _COLLECTIVES),
        ],
    }


def _heat_map(cells: list[Row]) -> Chart:
    most_ns, least_ns = (pick(cell["busy_ns"] for cell in cells) for pick in (max, min))
    unit, scale = time_unit(most_ns)
    values = [
        {"rank": cell["first_rank"], "step": cell["first_step"], "time": cell["busy_ns"] / scale}
        | {"slowest": bool(cell["slowest"]), "tip": _tip(cell)}
        for cell in cells
    ]
    rows = len({cell["first_rank"] for cell in cells})
    axis = {"labelAngle": 0, "labelOverlap": True, "labelSeparation": 4, "ticks": False}
    axis |= {"domain": False, "labelPadding": 6}
    domain = [min(least_ns, most_ns * (1 - LEAST_SPREAD)) / scale, most_ns / scale]
    colour = {"field": "time", "type": "quantitative", "title": f"own work, {unit}"}
    colour_scale = {"scheme": "viridis", "domain": domain}
    dot = {"type": "circle", "size": 45, "fill": "#fff", "stroke": "#000", "opacity": 1}
    gaps = {"paddingInner": 0.06}
    return Chart(
        "Each rank's own work in each step",
        {
            "height": min(28 * rows, 450),
            "data": {"values": values},
            "encoding": {
                "x": {"field": "step", "type": "ordinal", "axis": axis}
                | {"scale": {"paddingInner": 0.01}},
                "y": {"field": "rank", "type": "ordinal", "axis": axis, "scale": gaps},
                "tooltip": {"field": "tip"},
            },
            "layer": [
                {"mark": "rect", "encoding": {"color": colour | {"scale": colour_scale}}},
                {"mark": dot, "transform": [{"filter": "datum.slowest"}]},
            ],
        },
    )


def _tip(cell: Row) -> str:
    step = "" if cell["step"] is None else f", step {cell['step']}"
    return (
        f"Rank {cell['rank']}{step} · own work: {duration(cell['busy_ns'])} · "
        f"communication: {duration(cell['exposed_ns'])}"
    )
