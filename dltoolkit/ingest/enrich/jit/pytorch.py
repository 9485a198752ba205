"""What torch.compile did in each PyTorch trace of a run."""

from dltoolkit.db.database import Connection
from dltoolkit.ingest.enrich.base import Linked
from dltoolkit.ingest.enrich.jit.breaks import write_breaks
from dltoolkit.ingest.enrich.jit.dynamo import Frames, write_compilations
from dltoolkit.ingest.enrich.jit.inductor import resolve_kernels
from dltoolkit.ingest.enrich.jit.log import Compile
from dltoolkit.ingest.enrich.jit.own_log import Logs, Seen
from dltoolkit.ingest.enrich.jit.provenance import files_in
from dltoolkit.ingest.enrich.jit.regions import find_regions
from dltoolkit.ingest.enrich.jit.workspace import Workspace
from dltoolkit.ingest.trace import Identity


def resolve(run: Linked, traces: list[Identity], db: Connection) -> None:
    logs = Logs(run)
    for trace in traces:
        # A function that could not be compiled leaves no sign in the trace, only in the log.
        if trace.jit or logs.candidates(trace):
            work = Workspace(run, trace, db)
            find_regions(work)
            scopes = work.rows("SELECT DISTINCT region, key FROM scopes")
            seen = Seen(*({row[name] for row in scopes} - {None} for name in ("region", "key")))
            compiles = logs.compiles(trace, seen)
            user_files = _user_files(work, compiles)
            frames = Frames(work, compiles, user_files)
            resolve_kernels(work, compiles, user_files)
            write_compilations(work, frames)
            write_breaks(work, frames)
    run.warnings.extend(logs.warnings())


def _user_files(work: Workspace, compiles: dict[str, Compile]) -> dict[str, str]:
    """The user's files in the log, each with its name in the trace, which shortens paths."""
    if not compiles:
        return {}
    files = work.user_files(file for compile_ in compiles.values() for file in files_in(compile_))
    select = f"SELECT DISTINCT source_file FROM {work['ops']} WHERE source_file IS NOT NULL"
    names = {file: file for file in files}
    for short in sorted((row["source_file"] for row in work.rows(select)), key=len):
        same = [file for file in files if f"/{file}".endswith(f"/{short}")]
        if len(same) == 1:
            names[same[0]] = short
    return names
