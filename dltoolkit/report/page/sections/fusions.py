"""Fused kernels, each with the operators and lines that went into it."""

from collections import defaultdict

from dltoolkit.db.database import Row, literal
from dltoolkit.report.page import source_text
from dltoolkit.report.page.view import DEVICE_STEPS, STEPS, Content, NothingToShowError, View

MAX_FUSIONS = 40
MAX_PARTS = 25

_FUSIONS = f"""SELECT fusion, ops, lines, mode(phase) AS phase,
    coalesce(sum(device_ns) / {DEVICE_STEPS}, sum(host_ns) / {STEPS})::BIGINT AS per_step_ns,
    min((trace_id || '/' || fusion_id)) AS example
FROM steady(program_work) x
JOIN fusion_lines USING (trace_id, fusion_id)
GROUP BY ALL ORDER BY {{}}per_step_ns DESC, fusion"""

_PARTS = """
SELECT trace_id || '/' || fusion_id AS example, source_file, source_line,
    list_sort(list_distinct(list(op))) AS ops
FROM fusion_sources WHERE example IN {} GROUP BY ALL ORDER BY source_file, source_line"""


def build(view: View) -> Content:
    select = _FUSIONS.format("count(device_ns) = 0, " if view.on_device else "")
    # The ids must stay as they are, to be looked up.
    found = view.catalog.rows(select) if view.has("fusion_sources") else []
    if not found and view.report.recorded:
        raise NothingToShowError("None was recorded. `torch.compile` and `jax.jit` make them.")
    if not found:
        raise NothingToShowError(
            "None could be traced to its operators. If you use `torch.compile` or `jax.jit`, "
            "record with `dltoolkit record`."
        )
    shown = found[:MAX_FUSIONS]
    saved = {} if view.redactor else source_text.recorded(view.catalog)
    parts: dict[str, list[Row]] = defaultdict(list)
    for part in view.catalog.rows(_PARTS.format(literal([row["example"] for row in shown]))):
        code = saved.get(part["source_file"], {}).get(part["source_line"], "").strip()
        parts[part["example"]].append(part | {"code": code})
    fusions = [
        row | {"parts": parts[row["example"]][:MAX_PARTS], "places": len(parts[row["example"]])}
        for row in shown
    ]
    return {
        "fusions": view.shown(fusions),
        "total": len(found),
        "longest_ns": max(1, *(row["per_step_ns"] for row in shown)),
        "sql": select,
    }
