"""The faults of plug-ins that show before any of them runs."""

import graphlib
import re
from collections.abc import Collection, Mapping, Sequence

import duckdb

from dltoolkit.common import plugins
from dltoolkit.common.plugins import PluginError
from dltoolkit.db.database import Connection
from dltoolkit.db.parsing import names_in
from dltoolkit.store.analysis import Analysis
from dltoolkit.store.library import Query


def check_plugins(
    db: Connection,
    queries: Sequence[Query],
    analyses: Mapping[str, Analysis],
    ours: Collection[str],
) -> None:
    """Each has a name of its own, is one statement, and does not need its own result."""
    ours = {*ours, *(name for name, found in analyses.items() if isinstance(found.builder, str))}
    places: dict[str, str] = {}
    needs: dict[str, set[str]] = {}

    def add(name: str, place: str, selects: Collection[str]) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise PluginError(f"{place}: {name!r} is no name for SQL. Use a-z, 0-9 and _ only.")
        if name in ours or name in places:
            owner = places.get(name, "DLToolkit")
            raise PluginError(f"{place}: the name {name!r} is taken by {owner}. Choose another.")
        places[name], needs[name] = place, {n for sql in selects for n in names_in(db, sql)}

    for name, analysis in analyses.items():
        if callable(analysis.builder):
            add(name, plugins.place(analysis.builder), (analysis.inputs or {}).values())
    for query in queries:
        add(query.view, f"{query.path}:1", [query.select()])
        if query.is_macro:
            needs[query.view].discard(query.view)  # Its own definition names it.
        try:
            db.extract_statements(query.definition)
            statements = db.extract_statements(query.select())
        except duckdb.Error as error:
            raise query.blamed(error) from error
        if statements[1:]:
            raise PluginError(f"{query.path}:1: must hold one SELECT or one macro.")
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        circle = error.args[1][::-1]
        raise PluginError(f"{places[circle[0]]}: reads itself: {' → '.join(circle)}.") from None
