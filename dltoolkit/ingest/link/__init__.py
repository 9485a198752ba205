"""From staged records to the store's tables, whatever the format and the producer."""

from dltoolkit.ingest.dialects.base import Dialect
from dltoolkit.ingest.link import backward, checks, classify, device, flows, host, nest, steps
from dltoolkit.ingest.link.tables import TABLE_SELECTS
from dltoolkit.ingest.stage import Stage


def link(stage: Stage, dialect: Dialect) -> dict[str, str]:
    """Link a published stage. Returns a SELECT for each stored table but `traces`."""
    db = stage.db
    classify.classify(stage, dialect)  # labels, slices, thread_roles
    steps.find_steps(db)  # steps
    nest.nest(db)  # nested, which replaces slices
    flows.bind_flows(db)  # flows
    backward.attribute(db)  # attributed
    device.link_launches(db)  # device_work, calls
    host.flatten(db)  # spans
    checks.check(stage)
    return TABLE_SELECTS
