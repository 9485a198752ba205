"""The module tree as an icicle: phases, the modules in each, and their operators."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from dltoolkit.common.wording import duration, percent
from dltoolkit.db.database import Row
from dltoolkit.report.page import palette
from dltoolkit.report.page.blocks import Block, blocks_chart
from dltoolkit.report.page.chart import time_unit
from dltoolkit.report.page.names import brief
from dltoolkit.report.page.table import Column, Table
from dltoolkit.report.page.view import DEVICE_STEPS, STEPS, Content, NothingToShowError, View

SMALLEST_SHARE = 1 / 2000
MAX_DEPTH = 10
MAX_ALIKE = 6
MAX_BLOCKS = 3000
MAX_PARTS = 20_000  # The operators of any further ones are too small to draw.

_OPERATOR, _UNKNOWN = "operator", "no phase"
_FILLS = {"forward": palette.BLUE, "backward": palette.ORANGE, "optimizer": palette.GREEN}
_FILLS |= {"input": palette.PINK, _UNKNOWN: palette.GREY, _OPERATOR: "#cfd4dc"}

_WORK = """SELECT phase, module, {op} AS op, (sum({time}) / {steps})::BIGINT AS per_step_ns
FROM steady({table}) x
WHERE phase IS DISTINCT FROM 'compile' GROUP BY ALL HAVING per_step_ns > 0"""
_LARGEST = f"""SELECT phase, module, op, sum(per_step_ns)::BIGINT AS per_step_ns FROM (
    SELECT * REPLACE (if(row_number() OVER (ORDER BY per_step_ns DESC, op) > {MAX_PARTS}, NULL, op)
        AS op) FROM ({{}})) GROUP BY ALL"""

# PyTorch's profiler calls a module `Linear_3`, so only its calls show what it is inside.
_CALLS = """
SELECT name[12:] AS module, start_ns, start_ns + dur_ns AS end_ns,
    hash(trace_id, pid, tid) AS thread
FROM events WHERE name ^@ 'nn.Module: ' AND dur_ns > 0
QUALIFY row_number() OVER (PARTITION BY name ORDER BY trace_id, start_ns) = 1
ORDER BY thread, start_ns, end_ns DESC"""


@dataclass
class _Node:
    ns: int = 0
    children: dict[tuple[bool, str], "_Node"] = field(default_factory=dict)  # (is operator, name)


def build(view: View) -> Content:
    if view.on_device:
        how = {"op": "coalesce(top_op, name)", "time": "dur_ns", "table": "device_events"}
    else:
        how = {"op": "name", "time": "self_ns", "table": "ops"}
    select = _WORK.format(steps=DEVICE_STEPS if view.on_device else STEPS, **how)
    if not (rows := view.rows(_LARGEST.format(select))):
        raise NothingToShowError("No operators were recorded. Record with `dltoolkit record`.")
    has_modules = any(row["module"] for row in rows)
    nesting = _nesting(view) if has_modules else {}
    modules = {row["module"] for row in rows if row["module"]}
    paths = {name: (nesting.get(name) or name.split("."))[:MAX_DEPTH] for name in modules}
    folded = _folded({name for path in paths.values() for name in path})
    root = _Node()
    totals: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for row in rows:
        module, phase = row["module"], row["phase"] if row["phase"] in _FILLS else _UNKNOWN
        path = paths.get(module, [])
        node = root
        node.ns += row["per_step_ns"]
        keys = [(False, folded.get(name, name)) for name in (phase, *path)]
        for key in [*keys, (True, brief(row["op"] or "others"))]:
            node = node.children.setdefault(key, _Node())
            node.ns += row["per_step_ns"]
        for depth in range(len(path)):
            name = path[depth] if module in nesting else ".".join(path[: depth + 1])
            totals[name][phase] += row["per_step_ns"]

    unit, scale = time_unit(root.ns)
    time = f"{view.report.device_kind} time" if view.on_device else "Operator time"
    blocks = sorted(_blocks(root, root.ns, scale), key=lambda block: block.start - block.end)
    title = (
        f"{time} by phase, module and operator" if has_modules else f"{time} by phase and operator"
    )
    return {
        "modules": blocks_chart(title, blocks[:MAX_BLOCKS], _FILLS, f"{unit} {view.a_step}"),
        "table": _table(totals, root.ns, f"{select}\nORDER BY per_step_ns DESC"),
        "has_modules": has_modules,
        "is_folded": bool(folded),
    }


def _folded(names: set[str]) -> dict[str, str]:
    """Many numbered modules of one kind are drawn as one, or each would be a sliver."""
    kinds = {name: re.sub(r"(^|(?<=_))\d+$", "*", name) for name in names}
    counts = Counter(kinds.values())
    return {name: kind for name, kind in kinds.items() if counts[kind] > MAX_ALIKE}


def _nesting(view: View) -> dict[str, list[str]]:
    paths = {}
    stack: list[Row] = []
    for call in view.rows(_CALLS):
        stack = [
            c for c in stack if c["thread"] == call["thread"] and c["end_ns"] >= call["end_ns"]
        ]
        stack.append(call)
        paths[call["module"]] = [c["module"] for c in stack]
    return paths


def _blocks(
    node: _Node, whole_ns: int, scale: float, at_ns: int = 0, path: tuple[str, ...] = ()
) -> Iterator[Block]:
    def order(key: tuple[bool, str]) -> tuple[int, int]:
        return (key[0], -node.children[key].ns) if path else (list(_FILLS).index(key[1]), 0)

    for key in sorted(node.children, key=order):
        (is_operator, name), child = key, node.children[key]
        if child.ns >= SMALLEST_SHARE * whole_ns:
            kind = _OPERATOR if is_operator else (*path, name)[0]
            tip = f"{duration(child.ns)}, {percent(child.ns / whole_ns)}"
            tip += f" · in {' > '.join(path[-3:])}" if path else ""
            label = name
            if name.isdecimal() or name == "*":
                label = f"{path[-1]}.{name}" if path[1:] else f"layer {name}"
            yield Block(len(path), at_ns / scale, (at_ns + child.ns) / scale, kind, label, tip)
            yield from _blocks(child, whole_ns, scale, at_ns, (*path, name))
        at_ns += child.ns


def _table(totals: dict[str, dict[str, int]], whole_ns: int, select: str) -> Table:
    rows = [
        {"module": f"layer {name}" if name.isdecimal() else name}
        | {"forward_ns": phases.get("forward"), "backward_ns": phases.get("backward")}
        | {"total_ns": sum(phases.values()), "share": sum(phases.values()) / whole_ns}
        for name, phases in sorted(totals.items(), key=lambda item: -sum(item[1].values()))
    ]
    inside = "With the modules inside it. The SQL gives the parts that are summed here."
    columns = [
        Column("module", "Module", "place"),
        Column("total_ns", "Time", "ns", inside, bar=True),
        Column("share", "Share", "share", "Of all the work in the chart."),
        Column("forward_ns", "Forward", "ns"),
        Column("backward_ns", "Backward", "ns"),
    ]
    return Table("Time by module", columns, rows, select)
