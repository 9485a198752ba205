"""What is done with a damaged file. Each target may return or raise `TraceError`, nothing else."""

import contextlib
import hashlib
import json
import re
from unittest import mock

import msgspec
from google.protobuf.message import DecodeError

import dltoolkit
from dltoolkit.common.resources import Resources
from dltoolkit.db import database
from dltoolkit.ingest.chrome import envelope, split
from dltoolkit.ingest.chrome.ledger import Ledger
from dltoolkit.ingest.chrome.scan import Scanner
from dltoolkit.ingest.enrich.dataflow import tables
from dltoolkit.ingest.enrich.jit import log, provenance, xla_graph
from dltoolkit.ingest.enrich.memory.plans import Plan
from dltoolkit.ingest.formats import detect, reader
from dltoolkit.ingest.perfetto import framing
from dltoolkit.ingest.source import open_source
from dltoolkit.ingest.stage import STAGED, Options, Stage
from dltoolkit.ingest.xplane import layout
from dltoolkit.models.costs.hlo import instruction_cost
from dltoolkit.models.costs.inductor_cpp import kernel_costs
from dltoolkit.models.hlo import Program

# What `STAGED` promises of slices.
_BROKEN_SLICES = """
SELECT count(*) - count(DISTINCT event_id) + count(*) FILTER (
    start_ns IS NULL OR dur_ns < 0 OR start_ns::HUGEINT + dur_ns >= 1::HUGEINT << 63
    OR NOT json_valid(args))
FROM raw_slices"""


def _stage(path, db=None):
    return Stage(path.name, db, path.parent, Resources(), Options())


def scanner(path, rng):
    """JSON repair without a database, fed in pieces of any size. It must give valid JSON."""
    detect(path)
    with open_source(path) as source:
        head, text = envelope.read_head(source, _stage(path))
        text += source.read(1 << 30)
    scan, size = Scanner(len(head), Ledger()), rng.choice([3, 17, 1000]) + len(text) // 20
    for start in range(0, len(text) + 1, size):
        events = scan.feed(text[start : start + size], last=start + size > len(text))
        events.decode()
        msgspec.json.decode(events, type=msgspec.Raw)
    msgspec.json.encode(envelope.read_keys(head, scan.ending, scan.ledger))
    list(scan.ledger.messages())


def staging(path, rng):
    """A format's whole reader, with its input cut into a few small parts."""
    size = path.stat().st_size // rng.choice([1, 1, 3]) + 64
    with (
        mock.patch.multiple(split, PART_BYTES=size, BLOCK_BYTES=size),
        mock.patch.object(envelope, "FIRST_READ_BYTES", size),
        mock.patch.object(framing, "BATCH_BYTES", size),
        mock.patch.object(layout, "CHUNK_BYTES", size // 4),
        database.temporary() as db,
        open_source(path) as source,
    ):
        reader(detect(path)).read(source, stage := _stage(path, db))
        stage.publish()
        for table in STAGED:
            db.execute(f"FROM {table}").fetchall()
        assert not database.scalar(db, _BROKEN_SLICES)


def compile_log(path, _):
    log.writer_of(path)
    for compile_ in log.read_log(path):
        assert compile_.start_ns is not None and compile_.dur_ns != 0
        files = {file: file for file in provenance.files_in(compile_)}
        for graph in compile_.graphs:
            kernel_costs(graph.code)
            found = provenance.Provenance(compile_, graph, files)
            for call in provenance.calls(graph):
                found.origins(call)


def execution_trace(path, _):
    with database.temporary() as db:
        tables.load(db, path)


def hlo(path, _):
    with contextlib.suppress(DecodeError):
        program = Program("jit_f", path.read_bytes())
        xla_graph.XlaGraph().add(program, program.files, {})
        list(Plan(program, program.files).tensors())
        for instruction in program.instructions.values():
            instruction_cost(program, instruction)


def whole(path, _):
    """Ingest, analysis and the page, for the folder that the file belongs to."""
    folder = next(parent for parent in path.parents if parent.name == "input")
    _renew_checksums(folder)
    dltoolkit.ingest_into(folder, folder.with_name("store"))
    with dltoolkit.open(folder.with_name("store")) as run:
        str(run.analyze())
        run.to_html()


def _renew_checksums(folder):
    """A recording would leave its damaged file out unread."""
    for notes in folder.glob("*.dltoolkit.json"):
        text = notes.read_bytes()
        for name, old in re.findall(rb'"path": ("[\w./]+"),\s*"sha256": "(\w+)"', text):
            with contextlib.suppress(OSError):
                new = hashlib.sha256((folder / json.loads(name)).read_bytes()).hexdigest()
                text = text.replace(old, new.encode())
        notes.write_bytes(text)
