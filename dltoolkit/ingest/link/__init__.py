"""From staged records to the store's tables, whatever the format and the producer.

Linking is NumPy over integer columns: text stays in small dictionaries and arguments stay on
disk. A link is the row number of another slice, or `NONE`.
"""

import contextlib
from concurrent.futures import Executor

from dltoolkit.db.arrays import Ints
from dltoolkit.db.threads import helpers
from dltoolkit.ingest.dialects.base import Dialect
from dltoolkit.ingest.link import tables
from dltoolkit.ingest.link.attribution import attribute
from dltoolkit.ingest.link.checks import Doubts
from dltoolkit.ingest.link.communication import describe
from dltoolkit.ingest.link.host import flatten
from dltoolkit.ingest.link.launches import link_launches
from dltoolkit.ingest.link.load import load
from dltoolkit.ingest.link.part import Trace
from dltoolkit.ingest.link.steps import Steps, find_steps
from dltoolkit.ingest.link.threads import Extent
from dltoolkit.ingest.stage import Stage
from dltoolkit.ingest.writer import Writer

_WORK = {
    "ops": tables.ops,
    "runtime_calls": tables.runtime_calls,
    "device_events": tables.device_events,
}


def link(stage: Stage, dialect: Dialect, writer: Writer) -> Extent:
    """Link a published stage, and write every table but `traces`."""
    with helpers(2, stage.resources.threads) as pool:
        trace = load(stage, dialect, pool)
        events = pool.submit(writer.write, "events", tables.events(stage.db, trace.events))
        roles = trace.census.roles()
        outline = trace.outline(roles)
        steps, labels = find_steps(outline, trace.census, roles, stage), outline.labels
        del outline  # Of a large trace, it is a copy.
        for warning in _write_parts(trace, roles, steps, writer, pool).messages():
            stage.warn(warning)
        writer.write("flows", trace.flows())
        writer.write("steps", tables.steps(steps))
        writer.write("threads", tables.threads(stage.db, trace.census.tracks, roles))
        for name in ("counters", "devices", "hlo_modules"):
            writer.write(name, tables.staged(stage.db, f"raw_{name}"))
        events.result()
    writer.write("communication", describe(stage, dialect, labels, writer))
    return trace.census.extent(roles)


def _write_parts(trace: Trace, roles: Ints, steps: Steps, writer: Writer, pool: Executor) -> Doubts:
    doubts, span_ids = Doubts(), dict[int, int]()
    with contextlib.ExitStack() as files:
        append = {n: files.enter_context(writer.appending(n)) for n in (*_WORK, "host_spans")}
        for part in trace.parts():
            owners = attribute(part.slices, part.tree, part.flows, steps)
            launches = link_launches(part.slices, part.tree, part.launched)
            jobs = [
                pool.submit(append[n], make(part, owners, launches)) for n, make in _WORK.items()
            ]
            try:
                spans = flatten(part, launches, trace.census, roles, steps)
                append["host_spans"](tables.host_spans(part, owners, spans, span_ids))
                doubts.add(part, launches)
            finally:
                for job in jobs:
                    job.exception()  # No file is closed while it is being written.
            for job in jobs:
                job.result()
    return doubts
