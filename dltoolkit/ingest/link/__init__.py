"""From staged records to the store's tables, whatever the format and the producer.

Linking is NumPy over integer columns: text stays in small dictionaries and arguments stay on
disk. A link is the row number of another slice, or `NONE`.
"""

from concurrent.futures import ThreadPoolExecutor

from dltoolkit.ingest.dialects.base import Dialect
from dltoolkit.ingest.link import checks, flows, tables
from dltoolkit.ingest.link.attribution import attribute
from dltoolkit.ingest.link.host import flatten
from dltoolkit.ingest.link.launches import link_launches
from dltoolkit.ingest.link.nest import nest
from dltoolkit.ingest.link.slices import load_slices
from dltoolkit.ingest.link.steps import find_steps
from dltoolkit.ingest.link.threads import Extent, assign_roles, extent
from dltoolkit.ingest.stage import Stage
from dltoolkit.ingest.writer import Writer


def link(stage: Stage, dialect: Dialect, writer: Writer) -> Extent:
    """Link a published stage, and write every table but `traces`."""
    with ThreadPoolExecutor(min(stage.resources.threads, 2)) as pool:
        slices = load_slices(stage, dialect)
        arrows = pool.submit(flows.load, stage.db)
        tree = nest(slices)
        jobs = [pool.submit(writer.write, "events", tables.events(stage.db, slices, tree))]

        links = flows.bind(arrows.result(), slices, tree)
        roles = assign_roles(slices)
        steps = find_steps(slices, roles)
        owners = attribute(slices, tree, links, steps)
        launches = link_launches(slices, tree)
        for name, batches in {
            "ops": tables.ops(slices, tree, owners, launches),
            "runtime_calls": tables.runtime_calls(slices, tree, owners, launches),
            "device_events": tables.device_events(slices, tree, owners, launches),
            "flows": tables.flows(slices, links),
        }.items():
            jobs.append(pool.submit(writer.write, name, batches))

        spans = flatten(slices, tree, launches, roles, steps)
        writer.write("host_spans", tables.host_spans(slices, tree, owners, spans))
        writer.write("steps", tables.steps(steps))
        writer.write("threads", tables.threads(stage.db, slices, roles))
        for name in ("counters", "devices", "hlo_modules"):
            writer.write(name, tables.staged(stage.db, f"raw_{name}"))
        for warning in checks.doubts(slices, tree, launches):
            stage.warn(warning)
        for job in jobs:
            job.result()
    return extent(slices, roles)
