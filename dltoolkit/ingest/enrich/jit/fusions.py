"""Fused kernels with what went into them, and the attribution that follows for their events."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dltoolkit.database import Row, literal
from dltoolkit.ingest.enrich.jit.workspace import ATTRIBUTED, Workspace, select_rows


class Place(NamedTuple):
    file: str
    line: int
    function: str | None


def source_columns(place: Place | None, exact: bool) -> Row:
    if place is None:
        return {}
    return {
        "source_file": place.file,
        "source_line": place.line,
        "source_function": place.function,
        "source_exact": exact,
    }


@dataclass(frozen=True)
class Origin:
    """An operator of the program as it was written."""

    op: str | None = None
    place: Place | None = None
    module: str | None = None
    phase: str | None = None
    instruction: str | None = None
    scope: str | None = None


@dataclass(frozen=True)
class Fusion:
    name: str
    region: str | None
    origins: tuple[Origin, ...]


def common_module(paths: Iterable[str | None]) -> str | None:
    """The innermost path around all of them, with `*` where only an index differs."""
    shared = []
    for parts in zip(*((path or "").split(".") for path in paths), strict=False):
        if len(set(parts)) == 1:
            shared.append(parts[0])
        elif all(part.isdecimal() or part == "*" for part in parts):
            shared.append("*")
        else:
            break
    while shared[-1:] == ["*"]:
        shared.pop()
    return ".".join(shared) or None


def write_fusions(work: Workspace, fusions: Sequence[Fusion], events: str) -> None:
    """`events` selects the rows of `compiled_events`; a `fusion_id` is an index in `fusions`."""
    work.write("compiled_events", f"FROM ({events}) ORDER BY event_id")
    work.write_rows(
        "fusion_sources",
        [
            {"fusion_id": number, "fusion": fusion.name, "region": fusion.region}
            | {"op": o.op, "instruction": o.instruction, "scope": o.scope}
            | {"phase": o.phase, "module": o.module}
            | source_columns(o.place, exact=True)
            for number, fusion in enumerate(fusions)
            for o in fusion.origins or (Origin(),)
        ],
    )
    owners = [
        {"fusion_id": number} | owner
        for number, fusion in enumerate(fusions)
        if (owner := _owner(fusion))
    ]
    if owners:
        _attribute(work, owners)


def _owner(fusion: Fusion) -> Row:
    """A kernel of several lines has their file but no line, since none has its time alone."""
    owner: Row = {}
    if places := [origin.place for origin in fusion.origins if origin.place]:
        files = [place.file for place in places]
        functions = {place.function for place in places}
        single = len({(place.file, place.line) for place in places}) == 1
        owner["source_file"] = max(sorted(set(files)), key=files.count)
        owner["source_line"] = places[0].line if single else None
        owner["source_function"] = functions.pop() if len(functions) == 1 else None
        owner["source_exact"] = single
    if module := common_module(o.module for o in fusion.origins if o.module or o.place):
        owner["module"] = module
    if phases := {origin.phase for origin in fusion.origins if origin.phase}:
        owner["phase"] = "backward" if "backward" in phases else "forward"
    return owner


_OWNER = {
    "fusion_id": "INTEGER",
    "phase": "VARCHAR",
    "module": "VARCHAR",
    "source_file": "VARCHAR",
    "source_line": "INTEGER",
    "source_function": "VARCHAR",
    "source_exact": "BOOLEAN",
}
_CHANGES = {
    "phase": "if(coalesce(t.phase, 'forward') = 'forward', coalesce(c.phase, t.phase), t.phase)",
    **{
        name: f"if(c.source_file IS NULL, t.{name}, c.{name})"
        for name in _OWNER
        if name.startswith("source_")
    },
}


def _attribute(work: Workspace, owners: list[Row]) -> None:
    work.define(
        "owners",
        f"FROM {work['compiled_events']} JOIN ({select_rows(owners, _OWNER)}) USING (fusion_id)",
    )
    # A compiler's paths start at the module around the call. A model is named by its class, which
    # is left out of its modules' paths unless there are several.
    around = work.rows(
        f"SELECT DISTINCT module FROM {work['ops']} SEMI JOIN owners USING (event_id) "
        "WHERE regexp_full_match(module, '[A-Z][^.]*')"
    )
    root = literal(around[0]["module"] if len(around) == 1 else None)
    path = f"if(c.module IS NULL, t.module, concat_ws('.', nullif(t.module, {root}), c.module))"
    for table in ATTRIBUTED:
        if work.rows(f"SELECT 1 FROM {work[table]} SEMI JOIN owners USING (event_id) LIMIT 1"):
            work.update(table, _CHANGES | {"module": path}, "FROM owners")
