"""The programs that JAX compiled for each function. It records no reason, so they are compared."""

from collections import defaultdict
from itertools import zip_longest

from dltoolkit.common.places import Place
from dltoolkit.db.database import Row
from dltoolkit.ingest.enrich.jit.fusions import source_columns
from dltoolkit.ingest.enrich.jit.workspace import Workspace
from dltoolkit.models.hlo import Instruction, Program, plain_name, shape_of

STATIC = "a static argument, or a value that the function closes over"


def write_compilations(work: Workspace, programs: list[Program], user_files: set[str]) -> None:
    """`programs` are in the order of their making, so the last are those compiled in the trace."""
    made: dict[str, list[Program]] = defaultdict(list)
    timed: dict[str, list[Row]] = defaultdict(list)
    for program in programs:
        made[program.function].append(program)
    for call in _compiling_calls(work):
        timed[plain_name(call["function"])].append(call)
    rows = []
    for function in sorted(made.keys() | timed.keys()):
        versions = list(zip_longest(made[function][::-1], timed[function][::-1]))[::-1]
        name = timed[function][0]["function"] if timed[function] else function
        previous: Program | None = None
        for version, (program, call) in enumerate(versions):
            row: Row = {"rank": work.trace.rank, "compiler": "xla", "outcome": "compiled"}
            row |= {"function": name, "version": version}
            if program:
                reason = _difference(previous, program, user_files) if previous else None
                row |= {"region": program.name, "reason": reason}
                row |= source_columns(_place(program, user_files), exact=False)
                previous = program
            rows.append(row | {k: v for k, v in (call or {}).items() if v is not None})
    work.write_rows("compilations", rows)


def _compiling_calls(work: Workspace) -> list[Row]:
    """With Python frames, the function's own is among those that run while it is traced."""
    return work.rows(
        rf"""WITH calls AS (
            SELECT rank, event_id, start_ns, start_ns + dur_ns AS end_ns,
                regexp_extract(name, '^PjitFunction\((.*)\)', 1) AS function
            FROM {work["events"]} WHERE name ^@ 'PjitFunction(' AND kind <> 'other'
        ), spans AS (
            SELECT c.*, h.dur_ns, h.name,
                if(source_function = function, (source_file, source_line), NULL) AS own
            FROM (FROM {work["host_spans"]} WHERE activity = 'compile') h
            ASOF JOIN calls c ON c.start_ns <= h.start_ns WHERE h.start_ns < c.end_ns
        )
        SELECT rank, function, start_ns, sum(dur_ns)::BIGINT AS dur_ns,
            min(own)[1] AS source_file, min(own)[2] AS source_line,
            if(min(own) IS NULL, NULL, function) AS source_function,
            if(min(own) IS NULL, NULL, false) AS source_exact
        FROM spans GROUP BY rank, function, start_ns, event_id ORDER BY start_ns"""
    )


def _place(program: Program, user_files: set[str]) -> Place | None:
    """The function's first line with an operator. If it is a library's, the line that calls it."""
    stacks = [
        [place for place in program.stack(instruction) if place.file in user_files]
        for instruction in program.instructions.values()
    ]
    inside = [p for s in stacks for p in s if plain_name(p.function or "") == program.function]
    return min(inside or [s[0] for s in stacks if s], key=lambda place: place[:2], default=None)


def _difference(old: Program, new: Program, user_files: set[str]) -> str:
    before, after = old.parameters(), new.parameters()
    if len(before) != len(after):
        return f"the number of arrays in its arguments changed from {len(before)} to {len(after)}"
    for (_, was), (name, now) in zip(before, after, strict=True):
        if was != now:
            return f"{name} changed from {was} to {now}"
    if _outline(old) != _outline(new):
        return f"the arrays are the same but the computation is not: {STATIC}, changed"
    for first, second in zip(old.instructions.values(), new.instructions.values(), strict=True):
        if first.literal != second.literal:
            place = _first_use(new, second, user_files)
            where = f" in line {place.line}" if place else ""
            return f"a constant{where} changed: {STATIC}"
    return "the program is the same: the function was jitted anew, or a weak type changed"


def _outline(program: Program) -> list[tuple[bytes, str]]:
    return [(i.opcode, shape_of(i)) for i in program.instructions.values()]


def _first_use(program: Program, constant: Instruction, user_files: set[str]) -> Place | None:
    places = (program.place(user, user_files) for user in program.users(constant))
    return next(filter(None, places), None)
