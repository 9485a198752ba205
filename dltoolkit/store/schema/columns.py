"""What a table is, and the columns that many tables share."""

from dataclasses import dataclass

Columns = dict[str, tuple[str, str]]  # name: (DuckDB type, meaning)


@dataclass(frozen=True)
class Table:
    grain: str
    columns: Columns

    @property
    def types(self) -> dict[str, str]:
        return {name: type_ for name, (type_, _) in self.columns.items()}


TRACE: Columns = {"trace_id": ("VARCHAR", "Trace the row belongs to.")}
RANK: Columns = TRACE | {"rank": ("INTEGER", "Rank of the process; NULL if unstated.")}
EVENT: Columns = RANK | {"event_id": ("BIGINT", "The event's id, unique in its trace.")}
THREAD: Columns = {
    "pid": ("BIGINT", "Process. A textual id becomes a negative number, named in `threads`."),
    "tid": ("BIGINT", "Thread or track, likewise."),
}
TIME: Columns = {
    "start_ns": ("BIGINT", "Start on the file's own clock; add `traces.base_ns` for wall time."),
    "dur_ns": ("BIGINT", "Duration: 0 for an instant, NULL if it never ended."),
}
SELF: Columns = {
    "self_ns": (
        "BIGINT",
        "Duration less that of direct children (of an HLO op: HLO ops), at least 0.",
    )
}
NAME: Columns = {"name": ("VARCHAR", "Name as recorded.")}
OPERATOR: Columns = {
    "op": ("VARCHAR", "Innermost operator around the call, or the HLO op; NULL if none."),
    "op_id": ("BIGINT", "`event_id` of that operator call."),
    "top_op": ("VARCHAR", "Outermost primitive operator: the one that the program called."),
}
ATTRIBUTION: Columns = {
    "step": ("BIGINT", "Step in which the host issued the work; NULL outside steps."),
    "phase": ("VARCHAR", "`input`, `backward`, `optimizer`, `compile`, else `forward`."),
    "module": ("VARCHAR", "Innermost module. Backward work has its forward's."),
    "source_file": ("VARCHAR", "File of the innermost frame of the user's code, likewise."),
    "source_line": ("INTEGER", "Line in that file."),
    "source_function": ("VARCHAR", "Function of that frame."),
    "source_exact": ("BOOLEAN", "False when the line only locates the function."),
}
SOURCE: Columns = {name: ATTRIBUTION[name] for name in ATTRIBUTION if name.startswith("source_")}
REGION: Columns = {
    "region": (
        "VARCHAR",
        "torch.compile's frame and version, such as `0/1`, or XLA's program; NULL if unrecorded.",
    )
}
