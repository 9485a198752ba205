"""Under a trainer all work has one line. Give a module's work the line that built it instead."""

from dltoolkit.db import database
from dltoolkit.db.database import Connection, literal
from dltoolkit.ingest.enrich.base import Linked
from dltoolkit.ingest.enrich.recording.join import ATTRIBUTED
from dltoolkit.store.account import Place

_TYPES = {"path": "VARCHAR", "file": "VARCHAR", "line": "INTEGER", "function": "VARCHAR"}

_PLACED = """
SELECT t.* REPLACE (coalesce(o.file, source_file) AS source_file,
    coalesce(o.line, source_line) AS source_line,
    coalesce(o.function, source_function) AS source_function)
FROM {table} t LEFT JOIN ({origins}) o
    ON o.path = if(source_file = {file} AND source_line = {line}, t.module, NULL)
ORDER BY {order}"""


def place_modules(
    run: Linked, db: Connection, trace_id: str, driver: Place, modules: dict[str, Place]
) -> None:
    rows = [dict(zip(_TYPES, (path, *line), strict=True)) for path, line in modules.items()]
    for name in (*ATTRIBUTED, "host_spans"):
        select = _PLACED.format(
            table=run.table(trace_id, name),
            origins=database.from_rows(rows, _TYPES),
            file=literal(driver[0]),
            line=driver[1],
            order="span_id" if name == "host_spans" else "start_ns, event_id",
        )
        run.replace(db, trace_id, name, select)
