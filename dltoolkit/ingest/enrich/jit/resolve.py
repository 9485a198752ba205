"""Hand each trace of a run to its compiler's reader."""

from dltoolkit.db import database
from dltoolkit.db.database import scalar
from dltoolkit.ingest.enrich.base import Linked
from dltoolkit.ingest.enrich.jit.replays import split_replays
from dltoolkit.ingest.enrich.jit.workspace import Workspace
from dltoolkit.store.schema.core import FRAMEWORK


def resolve(run: Linked) -> None:
    with database.temporary() as db:
        torch, others = [], []
        for trace in run.traces:
            framework = scalar(db, f"SELECT {FRAMEWORK} FROM {run.table(trace.trace_id, 'traces')}")
            if framework == "pytorch":
                torch.append(trace)
            elif framework == "other":
                others.append(trace)
            elif framework == "xla" and trace.jit:
                from dltoolkit.ingest.enrich.jit import xla

                xla.resolve(Workspace(run, trace, db))
        if torch or run.side_files:
            from dltoolkit.ingest.enrich.jit import pytorch

            pytorch.resolve(run, torch, db)
        split_replays(run, torch + others, db)
