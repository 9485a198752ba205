"""What `dltoolkit query` can run: a query or an analysis by its name, or a file."""

import os
from collections.abc import Iterator
from pathlib import Path

from dltoolkit import analyses
from dltoolkit.common.errors import QueryError, suggest
from dltoolkit.common.files import PathLike
from dltoolkit.store import library
from dltoolkit.store.library import Query


def public() -> list[Query]:
    return sorted((query for query in _all() if not query.internal), key=lambda query: query.name)


def find(wanted: PathLike) -> Query:
    """By its full name, its name in SQL, or a path that ends in `.sql`."""
    name = os.fspath(wanted)
    if name.lower().endswith(".sql"):
        return library.read(Path(name).expanduser(), name)
    view = name.rpartition("/")[2]
    for query in [library.load(view)] if view in library.paths() else _all():
        if name in (query.name, query.view) and not query.is_macro:
            return query
    hint = suggest(view, (query.view for query in _all()))
    raise QueryError(f"There is no query {name!r}.{hint} See `dltoolkit query --list`.")


def _all() -> Iterator[Query]:
    for area, tables in analyses.areas().items():
        for name, analysis in tables.items():
            yield Query(
                name=f"{area}/{name}",
                body=f'FROM "{name}"',
                title=analysis.title or analysis.grain[:1].upper() + analysis.grain[1:],
                grain=analysis.grain and f"a row is {analysis.grain}",
                columns={column: meaning for column, (_, meaning) in analysis.columns.items()},
                internal=analysis.internal,
            )
    yield from library.all_queries()
