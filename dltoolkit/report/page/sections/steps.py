"""Every step, split by cause."""

import math
from collections import Counter

from dltoolkit.common.wording import duration
from dltoolkit.report.page import causes
from dltoolkit.report.page.chart import Chart, colours, time_unit
from dltoolkit.report.page.view import Content, NothingToShowError, View

MAX_BARS = 100

_STEPS = "SELECT count(DISTINCT step) FROM windows"
_COSTS = """
WITH bars AS (
    SELECT *, (dense_rank() OVER (ORDER BY step) - 1) // {} AS bar FROM windows WHERE step NOT NULL
), costs AS (SELECT bar, role, window_id, step, c.* FROM window_costs c JOIN bars USING (window_id))
SELECT bar, step, steady, cause, sum(dur_ns) / lanes AS mean_ns
FROM (SELECT bar, cause, dur_ns FROM costs) JOIN (
    SELECT bar, min(step) AS step, bool_or(role = 'steady') AS steady,
        count(DISTINCT (window_id, device)) AS lanes
    FROM costs GROUP BY bar) USING (bar)
GROUP BY bar, step, steady, cause, lanes ORDER BY bar"""


def build(view: View) -> Content:
    if (steps := view.catalog.scalar(_STEPS)) < 2:
        raise NothingToShowError(
            "Fewer than two steps were found. `dltoolkit record` marks several"
            + (
                ", as does calling the profiler's `step()` after each."
                if view.is_torch_profiler
                else "."
            )
        )
    per_bar, basis = math.ceil(steps / MAX_BARS), view.report.basis
    parts: Counter[tuple[int, bool, str]] = Counter()
    for row in view.rows(_COSTS.format(per_bar)):
        parts[row["step"], row["steady"], causes.family(row["cause"], basis)] += row["mean_ns"]
    unit, scale = time_unit(max(parts.values(), default=0))
    legend = {k: v for k, v in causes.legend(basis).items() if any(k == key[2] for key in parts)}
    values = [
        {"step": step, "steady": steady, "cause": family, "time": ns / scale}
        | {"order": list(legend).index(family), "tip": f"Step {step} · {family}: {duration(ns)}"}
        for (step, steady, family), ns in parts.items()
    ]
    axis = {"labelAngle": 0, "labelOverlap": True, "labelSeparation": 8, "ticks": False}
    spec = {
        "height": 190,
        "data": {"values": values},
        "mark": {"type": "bar", "opacity": {"expr": "datum.steady ? 1 : 0.4"}},
        "encoding": {
            "x": {"field": "step", "type": "ordinal", "axis": axis | {"labelPadding": 6}}
            | {"scale": {"paddingInner": 0.25, "paddingOuter": max(0.2, (10 - steps) / 2)}},
            "y": {"field": "time", "type": "quantitative", "title": unit, "axis": {"tickCount": 5}},
            "color": colours("cause", legend) | {"legend": {"symbolOpacity": 1}},
            "order": {"field": "order"},
            "detail": {"field": "steady"},
            "tooltip": {"field": "tip"},
        },
    }
    return {
        "steps": Chart("Each step, by where its time goes", spec),
        "per_bar": per_bar,
        "any_left_out": not all(steady for _, steady, _ in parts),
    }
