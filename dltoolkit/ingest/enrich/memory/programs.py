"""The XLA programs that ran in a trace, and the one whose plan stands for its peak."""

from google.protobuf.message import DecodeError

from dltoolkit.db.database import Connection, Row, rows, scalar
from dltoolkit.ingest.enrich.base import Linked
from dltoolkit.ingest.enrich.jit.workspace import Workspace
from dltoolkit.ingest.enrich.jit.xla import has_own_lines
from dltoolkit.ingest.enrich.memory.plans import Plan
from dltoolkit.models.hlo import Program

# A file also holds programs that ran only before it began. Ids are written signed or unsigned.
_RAN = """
FROM {hlo_modules} WHERE program_id IN (
    SELECT (try_cast(args ->> 'program_id' AS HUGEINT) + (1::HUGEINT << 64)) % (1::HUGEINT << 64)
    FROM {events} WHERE event_id IN (
        SELECT min(event_id) FROM {compiled_events} GROUP BY region, fusion_id))
ORDER BY program_id"""

_DEVICE = """
SELECT CASE count(DISTINCT device) WHEN 0 THEN 'cpu' ELSE
    if(EXISTS (FROM {threads} WHERE process_name LIKE '%TPU%'), 'tpu:', 'gpu:') || min(device) END
FROM {device_events}"""


def planned_tensors(run: Linked, db: Connection, trace_id: str) -> list[Row]:
    work = Workspace(run, next(t for t in run.traces if t.trace_id == trace_id), db)
    programs = {}
    for module in rows(db, _RAN.format_map(work)):
        try:
            programs[module["program_id"]] = Program(module["name"] or "", module["proto"])
        except DecodeError:  # Reported where its lines were looked for.
            continue
    user_files = work.user_files(file for program in programs.values() for file in program.files)
    common = {"rank": work.trace.rank, "device": scalar(db, _DEVICE.format_map(work))}
    plans: list[list[Row]] = []
    for number, program in programs.items():
        own = user_files if has_own_lines(program, user_files) else set()
        named = common | {"program": program.name, "program_id": number}
        plans.append([row | named for row in Plan(program, own).tensors()])
    # An allocator's own total also counts the arrays that other programs left, so it is preferred.
    if plans and not scalar(db, "SELECT count(live_at_peak) FROM lives"):
        largest = max(
            plans, key=lambda plan: sum(r["bytes"] for r in plan if r.get("program_part"))
        )
        for plan in plans:
            for row in plan:
                row["live_at_peak"] = plan is largest and bool(row["program_part"])
    return [row for plan in plans for row in plan]
