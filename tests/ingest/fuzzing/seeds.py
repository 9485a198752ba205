"""The sound files that are damaged. The smaller they are, the more attempts a minute."""

import json
from dataclasses import dataclass
from pathlib import Path

from execution_traces import tensor, write_pair
from ingest.jit import compile_logs as logs
from support import SAMPLES, event, kernel, launch, select, write_trace

import dltoolkit
from dltoolkit.ingest import sidefiles
from dltoolkit.ingest.formats import detect
from dltoolkit.ingest.source import open_source

BINARY = {"perfetto", "xplane", "hlo"}
KINDS = {*BINARY, "chrome-json", "compile-log", "execution-trace", "recording"}


@dataclass(frozen=True)
class Seed:
    kind: str
    name: Path  # Within the folder.
    data: bytes
    folder: Path | None = None


def of(path):
    """Each file that can be damaged, unpacked, and the programs inside an XPlane."""
    folder = path if path.is_dir() else None
    for file in sorted(path.rglob("*")) if folder else [path]:
        try:
            sides = sidefiles.given([file])[0] if file.is_file() else []
            kind = sides[0].kind if sides else detect(file)
        except dltoolkit.TraceError:
            continue
        with open_source(file) as source:
            yield Seed(kind, file.relative_to(folder or path.parent), source.read(1 << 30), folder)
        if kind == "xplane":
            for (proto,) in select(file, "SELECT proto FROM hlo_modules"):
                yield Seed("hlo", Path("program.pb"), proto)


def make(folder):
    """One of each kind but a recording."""
    gpu = write_trace(
        folder / "gpu.json",
        logs.steps(3, 1000, _gpu_step) + _other_phases(),
        distributedInfo={"rank": 0, "world_size": 1},
        deviceProperties=[{"id": 0, "name": "NVIDIA A100", "numSms": 108, "totalGlobalMem": 10**9}],
        baseTimeNanoseconds=logs.BASE_NS,
    )
    with dltoolkit.open(gpu) as run:
        run.export(folder / "gpu.pftrace")
    a, b, c = map(tensor, (1, 2, 3))
    calls = [("aten::mm", [a, a], [b]), ("aten::t", [b], [b]), ("aten::mul", [a, b], [c])]
    return [
        gpu,
        folder / "gpu.pftrace",
        write_pair(folder / "graph", calls, calls).parent,
        _compiled(folder / "compiled").parent,
        SAMPLES / "jax_heat_equation.xplane.pb",
    ]


def _gpu_step(now, step):
    shapes = {"Input Dims": [[64, 64], [64, 64]], "Input type": ["float", "float"]}
    memory = {"Device Type": 1, "Device Id": 0, "Addr": step, "Bytes": 512, "Total Allocated": 512}
    sizes = {"grid": [8, 1, 1], "block": [64, 1, 1], "registers per thread": 32}
    first, arrow = 3 * step + 1, {"cat": "ac2g", "name": "ac2g", "id": step}
    return [
        event("python_function", "train.py(3): step", now + 1, 900),
        event("cpu_op", "aten::mm", now + 10, 50, **shapes, **{"Sequence number": step}),
        launch(now + 20, first),
        kernel("gemm", now + 30, 100, first, **sizes),
        arrow | {"ph": "s", "pid": 1, "tid": 1, "ts": now + 20},
        arrow | {"ph": "f", "pid": 0, "tid": 7, "ts": now + 30, "bp": "e"},
        event("cpu_instant_event", "[memory]", now + 40, 0, **memory) | {"ph": "i"},
        launch(now + 200, first + 1, 300, "cudaMemcpyAsync"),
        kernel("Memcpy DtoH", now + 210, 200, first + 1, category="gpu_memcpy", bytes=4096),
        launch(now + 600, first + 2),
        kernel("ncclDevKernel_AllReduce", now + 610, 100, first + 2, **{"In msg nelems": 64}),
    ]


def _other_phases():
    common = {"cat": "other", "name": "thread_name", "pid": 1, "tid": 2, "id": 5}
    arguments = {"C": {"load": 0.5}, "M": {"name": "loader"}}
    return [
        common | {"ph": phase, "ts": ts, "args": arguments.get(phase, {"note": json.dumps([ts])})}
        for ts, phase in enumerate("MBbnCeE")
    ]


def _compiled(folder):
    name = "cpp_fused_mul_0"
    log = logs.Log().start("0/0", logs.traced((7, "y = x * 2", "y", "x * 2")))
    log.graph_break(8, "a branch").graph("key", [(name, [logs.traceback(7, "y = x * 2")])]).end()

    def step(now, _):
        calls = [logs.region("0/0", now + 1, 90), logs.graph_call("key", now + 2, 50)]
        return [*calls, logs.op(name, now + 3, 40), logs.region("0/0", now + 60, 20)]

    return logs.write(folder, logs.steps(3, 100, step), log)
