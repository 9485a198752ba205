"""Fused kernels with what went into them, and the attribution that follows for their events."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from dltoolkit.common.places import Place
from dltoolkit.db.database import Row, from_rows, literal
from dltoolkit.ingest.enrich.jit.workspace import ATTRIBUTED, Workspace
from dltoolkit.store.schema import ATTRIBUTION

_OWNER = {name: type_ for name, (type_, _) in ATTRIBUTION.items() if name != "step"}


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
    owners = [_owner(fusion) for fusion in fusions]
    if any(owners):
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


def _attribute(work: Workspace, owners: list[Row]) -> None:
    """`owners` has an entry, perhaps empty, for each fusion."""
    owned = [number for number, owner in enumerate(owners) if owner]
    work.define(
        "owned",
        f"SELECT event_id, fusion_id FROM {work['compiled_events']} "
        f"WHERE fusion_id IN (SELECT unnest({literal(owned)}))",
    )
    # A compiler's paths start at the module around the call. A model is named by its class, which
    # is left out of its modules' paths unless there are several.
    around = work.rows(
        f"SELECT DISTINCT module FROM {work['ops']} SEMI JOIN owned USING (event_id) "
        "WHERE regexp_full_match(module, '[A-Z][^.]*')"
    )
    root = around[0]["module"] if len(around) == 1 else None
    storable = work.rows(from_rows(owners, _OWNER))  # Even if a damaged file gave the values.

    def change(column: str, old: Any, fusion_id: int) -> Any:
        new = storable[fusion_id][column]
        if column not in owners[fusion_id] or (column == "phase" and old not in (None, "forward")):
            return old
        if column == "module" and old not in (None, root):
            return f"{old}.{new}"
        return new

    work.amend(ATTRIBUTED, "owned", {column for owner in owners for column in owner}, change)
