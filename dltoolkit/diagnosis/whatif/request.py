"""The changes that a user asks for, as changes of the graph."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from dltoolkit.analyses.replay.changes import (
    Change,
    EvenRanks,
    Fuse,
    Network,
    NoWaits,
    Scale,
    Without,
)
from dltoolkit.common.errors import QueryError
from dltoolkit.db.database import literal
from dltoolkit.diagnosis import rules
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.base import Remedied
from dltoolkit.diagnosis.whatif import gpu
from dltoolkit.diagnosis.whatif.patterns import events_of, hint
from dltoolkit.models import hardware
from dltoolkit.store.catalog import Catalog

LEAST_FACTOR = 1e-6


@dataclass(frozen=True)
class Request:
    """The arguments of `Run.whatif`."""

    speed_up: Mapping[str, float]
    remove: Sequence[str]
    fuse: Sequence[str]
    hide_input: bool
    no_launch_overhead: bool
    no_syncs: bool
    even_ranks: bool
    network: float | None
    gpu: str | None
    fix: Sequence[str]
    scale_batch: float | None = None


@dataclass(frozen=True)
class Wish:
    changes: list[Change]
    why_idle: Callable[[], str]  # A sentence with a leading space, should they change nothing.


def translate(catalog: Catalog, request: Request) -> tuple[dict[str, Wish], list[str]]:
    """Each wish by its words; and warnings."""
    wishes: dict[str, Wish] = {}
    warnings: list[str] = []

    def select(words: str, selection: str, change: Change) -> None:
        wishes[f"{selection} {words}"] = Wish([change], lambda: hint(catalog, selection))

    def add(words: str, changes: list[Change], why_idle: str) -> None:
        wishes[words] = Wish(changes, lambda: f" {why_idle}")

    for selection, factor in request.speed_up.items():
        remains = 1 / _factor(factor, selection)
        select(f"{factor:g} times as fast", selection, _scale(catalog, selection, remains))
    for selection in _listed(request.remove):
        select("removed", selection, _scale(catalog, selection, 0))
    for selection in _listed(request.fuse):
        select("fused", selection, Fuse(_checked(catalog, selection)))
    if request.hide_input:
        add("input loading hidden", [Without("input")], "No data loader was seen.")
    if request.no_launch_overhead:
        add("launch overhead removed", [Without("launch")], "They have no small operators.")
    if request.no_syncs:
        add("syncs removed", [NoWaits("sync", "copy")], "No wait for a device holds up work.")
    if request.even_ranks:
        add("ranks evened out", [EvenRanks()], "There is one rank: give the folder of all.")
    if request.network is not None:
        speedup = _factor(request.network, "the network")
        add(f"the network {speedup:g} times as fast", [Network(speedup)], "No collective ran.")
    if request.gpu is not None:
        target = hardware.find(request.gpu)
        change, warnings = gpu.moved(catalog, target)
        add(f"on {target.model}", [change], "No kernel ran.")
    if fixes := [rules.get(rule).id for rule in _listed(request.fix)]:
        proposed = [f for f in rules.propose(MeasuredRun(catalog))[0] if isinstance(f, Remedied)]
        for rule in fixes:
            remedies = [change for f in proposed if f.rule == rule for change in f.remedy]
            add(f"{rule} fixed", remedies, "That rule has no fix here that can be replayed.")
    return wishes, warnings


def _listed(values: Sequence[str]) -> Sequence[str]:
    return [values] if isinstance(values, str) else values


def _factor(factor: float, what: str) -> float:
    if not isinstance(factor, int | float) or math.isnan(factor) or factor < LEAST_FACTOR:
        raise QueryError(f"{factor!r} is no speed-up for {what}. 2 is twice as fast, and 0.5 half.")
    return factor


def _scale(catalog: Catalog, selection: str, remains: float) -> Scale:
    return Scale(f"SELECT *, {literal(remains)} AS remains FROM ({_checked(catalog, selection)})")


def _checked(catalog: Catalog, selection: str) -> str:
    select = events_of(selection)
    try:
        catalog.rows(f"FROM ({select}) LIMIT 0")
    except QueryError as error:
        fault = str(error).removeprefix("SQL failed. ").partition("\n\nLINE")[0]
        raise QueryError(f"The selection `{selection}` is not valid. {fault}") from error
    return select
