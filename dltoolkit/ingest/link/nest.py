"""Nest every thread's slices, and pass down what each inherits from those around it.

DuckDB sorts and NumPy nests a batch at a time. Only the open stack is carried between
batches, so memory does not grow with the trace.
"""

import numpy as np

from dltoolkit.database import Connection, scalar
from dltoolkit.ingest.link.arrays import NONE, Columns, fetch, insert
from dltoolkit.ingest.link.intervals import Ints, find_parents, nearest, outermost, running_at

BATCH_ROWS = 1 << 18

# What a slice hands down, each as one bit of `flags`.
_FLAGS = {
    "runtime": "kind = 'runtime'",
    "op": "kind = 'op'",
    "primitive": "primitive",
    "node": "backward",
    "source": "source_file IS NOT NULL",
    "function": "source_function IS NOT NULL",
    "module": "module IS NOT NULL",
    "phase": "phase IS NOT NULL",
    "region": "activity IN ('input', 'compile', 'profiler')",
}
_BITS = " + ".join(f"if({test}, {1 << bit}, 0)" for bit, test in enumerate(_FLAGS.values()))

# Among slices that start together the longer is outside, except that a runtime call never
# holds an operator.
_SORT = f"""
CREATE TABLE sorted AS
SELECT event_id, hash(rank, pid, tid) AS track, coalesce(rank, {NONE}) AS rank, start_ns,
    coalesce(dur_ns, 0) AS dur_ns, label_id, ({_BITS})::SMALLINT AS flags
FROM slices
ORDER BY track, start_ns, kind = 'runtime', dur_ns DESC, kind = 'op', event_id"""

_LINKS = {
    "parent_id": "BIGINT",
    "op_id": "BIGINT",
    "node_id": "BIGINT",  # The backward node around it.
    "step": "BIGINT",
    "op_label": "INTEGER",
    "top_label": "INTEGER",
    "source_label": "INTEGER",
    "function_label": "INTEGER",
    "module_label": "INTEGER",
    "phase_label": "INTEGER",
    "region_label": "INTEGER",
}
_NESTED = f"""
CREATE VIEW linked AS
SELECT event_id, {", ".join(f"nullif({name}, {NONE}) AS {name}" for name in _LINKS)},
    top_level, source_in_node
FROM links;

CREATE TABLE children AS
SELECT parent_id AS event_id, least(sum(dur_ns), 9223372036854775807)::BIGINT AS children_ns
FROM links WHERE parent_id <> {NONE} GROUP BY parent_id;

CREATE VIEW nested AS FROM slices JOIN linked USING (event_id);
DROP TABLE sorted"""


def nest(db: Connection) -> None:
    """Create `linked` (the links), `nested` (slices with links) and `children` (their time)."""
    db.execute(_SORT)
    columns = ", ".join(f"{name} {type_}" for name, type_ in _LINKS.items())
    db.execute(
        f"CREATE TABLE links (event_id BIGINT, dur_ns BIGINT, {columns},"
        " top_level BOOLEAN, source_in_node BOOLEAN)"
    )
    steps = fetch(db, "SELECT rank, step, start_ns, dur_ns FROM found_steps ORDER BY start_ns")
    # Start and duration are rounded apart, so a child may outlast its parent by one unit.
    coarse = scalar(db, "SELECT bool_and(start_ns % 1000 = 0 AND dur_ns % 1000 = 0) FROM sorted")
    held: Columns = {}
    for offset in range(0, scalar(db, "SELECT count(*) FROM sorted"), BATCH_ROWS):
        new = fetch(db, f"FROM sorted WHERE rowid >= {offset} AND rowid < {offset + BATCH_ROWS}")
        batch = {k: np.concatenate([held[k], v]) for k, v in new.items()} if held else new
        parent = _parents(batch, tolerance_ns=1000 if coarse else 1)
        links = {k: v[-len(new["track"]) :] for k, v in _inherit(batch, parent).items()}
        insert(db, "links", links | {"step": _steps(new, steps)})
        held = _open_stack(batch, parent)
    db.execute(_NESTED)


def _flag(batch: Columns, name: str) -> np.typing.NDArray[np.bool_]:
    return np.not_equal(batch["flags"] & 1 << list(_FLAGS).index(name), 0)


def _parents(batch: Columns, tolerance_ns: int) -> Ints:
    track, start, dur = batch["track"], batch["start_ns"], batch["dur_ns"]
    end = start + dur
    # A runtime call is timed by another clock than the operators: it belongs where it starts.
    need = np.where(_flag(batch, "runtime"), start, end - np.minimum(tolerance_ns, dur >> 1))
    first = np.append(True, track[1:] != track[:-1])
    return find_parents(first, end, np.maximum(need, start + 1))


def _inherit(batch: Columns, parent: Ints) -> Columns:
    n = len(parent) - 1
    event, label = np.append(batch["event_id"], NONE), np.append(batch["label_id"], NONE)
    near = {
        name: nearest(parent, _flag(batch, name))[:n]
        for name in ("op", "source", "function", "module", "phase")
    }
    top = outermost(parent, _flag(batch, "primitive"))
    # The engine's wrapper and the node inside it are both marked; the wrapper stands for both.
    is_node = _flag(batch, "node")
    node = nearest(parent, is_node & ~np.append(is_node, False)[parent[:n]])[:n]
    return {
        "event_id": batch["event_id"],
        "dur_ns": batch["dur_ns"],
        "parent_id": event[parent[:n]],
        "op_id": event[near["op"]],
        "node_id": event[node],
        "top_label": label[top[:n]],
        "top_level": top[parent[:n]] == n,
        "region_label": label[outermost(parent, _flag(batch, "region"))[:n]],
        "source_in_node": (near["source"] > node) & (near["source"] < n),
    } | {f"{name}_label": label[index] for name, index in near.items()}


def _steps(batch: Columns, steps: Columns) -> Ints:
    """The step in which each row starts, whatever its thread."""
    found = np.full(len(batch["rank"]), NONE)
    for rank in np.unique(steps["rank"]):
        mine = {name: column[steps["rank"] == rank] for name, column in steps.items()}
        rows = batch["rank"] == rank
        end = mine["start_ns"] + mine["dur_ns"]
        index = running_at(mine["start_ns"], end, batch["start_ns"][rows])
        found[rows] = np.append(mine["step"], NONE)[index]
    return found


def _open_stack(batch: Columns, parent: Ints) -> Columns:
    """The last row and its ancestors: the only rows that can hold a later one."""
    none = len(parent) - 1
    stack = [none - 1]
    while parent[stack[-1]] != none:
        stack.append(parent[stack[-1]])
    return {name: column[stack[::-1]] for name, column in batch.items()}
