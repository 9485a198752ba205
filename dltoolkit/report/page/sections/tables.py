"""The costliest operators, kernels and waits."""

from dltoolkit.report.page.table import Column
from dltoolkit.report.page.view import DEVICE_STEPS, PLACE, STEPS, Content, NothingToShowError, View

_OPERATORS = f"""SELECT op, (sum(device_ns) / {DEVICE_STEPS})::BIGINT AS device_ns,
    (sum(host_ns) / {STEPS})::BIGINT AS host_ns,
    nullif(count(host_ns), 0) / {STEPS} AS calls
FROM steady(work_items) x
WHERE op IS NOT NULL AND phase IS DISTINCT FROM 'compile'
GROUP BY op ORDER BY device_ns DESC NULLS LAST, host_ns DESC, op"""

_KERNELS = f"""SELECT name, (sum(dur_ns) / {DEVICE_STEPS})::BIGINT AS per_step_ns,
    count(*) / {DEVICE_STEPS} AS calls, avg(dur_ns)::BIGINT AS mean_ns, mode(top_op) AS top_op
FROM steady(device_events) x
GROUP BY name ORDER BY per_step_ns DESC, name"""

_WAITS = f"""SELECT top_op, name, (sum(dur_ns) / {STEPS})::BIGINT AS per_step_ns,
    count(*) / {STEPS} AS calls, {PLACE} AS place
FROM steady(runtime_calls) x
WHERE blocking IS NOT NULL GROUP BY ALL ORDER BY per_step_ns DESC, name"""

_CRITICAL = f"""SELECT top_op, place AS side, sum(per_step_ns)::BIGINT AS per_step_ns,
    {PLACE} AS line
FROM critical_path WHERE top_op IS NOT NULL OR source_file IS NOT NULL
GROUP BY ALL ORDER BY per_step_ns DESC, top_op, line"""


def build(view: View) -> Content:
    device = view.report.device_kind
    calls = Column("calls", "Calls", "number")
    time = Column("per_step_ns", "Time", "ns", "Work that overlaps is counted twice.", bar=True)
    operator = Column("top_op", "Operator", "name", "What your program called.")
    own = "On the CPU, without the operators that it calls in turn."
    operators = [
        Column("op", "Operator", "name", "One call of the framework, such as a matrix product."),
        Column("device_ns", f"{device} time", "ns", "Of the kernels that it started.", bar=True),
        Column("host_ns", "CPU time", "ns", own, bar=True),
        calls,
    ]
    kernels = [
        Column("name", "Kernel", "name", "Shortened. Point at it for more of its name."),
        time,
        calls,
        Column("mean_ns", "Each", "ns"),
        operator,
    ]
    waits = [
        Column("name", "Call", "name"),
        time,
        calls,
        operator,
        Column("place", "Line", "place"),
    ]
    critical = [
        operator,
        Column("per_step_ns", "Time", "ns", "Its part of the chain that sets the pace.", bar=True),
        Column("side", "On the"),
        Column("line", "Line", "place"),
    ]
    tables = [
        view.table("Operators", operators, _OPERATORS),
        view.table("Kernels and copies", kernels, _KERNELS),
        view.table(f"Calls in which the CPU waits for the {device}", waits, _WAITS),
        view.table("On the critical path", critical, _CRITICAL),
    ]
    if not any(table.rows for table in tables):
        raise NothingToShowError("No operators were recorded. Record with `dltoolkit record`.")
    return {"tables": tables}
