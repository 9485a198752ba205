"""Analyze synthetic traces of awkward shapes, each at two sizes, to show that none is quadratic.

Four times the events should take at most about four times the CPU time. In place of a shape, give
the path of a real Kineto trace or run: it is copied to 64 and 256 ranks.
"""

import argparse
import json
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from compare import Contender
from spread import spread

FULL_SIZE = 500_000  # Operator calls. Each is three events.
RANK_SIZE = 2000
SCHEMA = "1.1.1-chakra.0.0.4"

Shape = Callable[[int], Iterator[str]]  # From a number of operator calls to events.


def event(category: str, name: str, start: float, dur: float, tid: int = 1, args: str = "") -> str:
    pid = 0 if category == "kernel" else 1
    return (
        f'{{"ph":"X","cat":"{category}","name":"{name}","pid":{pid},"tid":{tid},'
        f'"ts":{start},"dur":{dur},"args":{{{args}}}}}'
    )


def call(number: int, name: str = "add", tid: int = 1, args: str = "") -> Iterator[str]:
    """An operator, its launch and its kernel, in 10 µs."""
    start, link = 1000 + 10 * number, f'"correlation":{number + 1}'
    yield event("cpu_op", f"aten::{name}", start + 1, 7, tid, args)
    yield event("cuda_runtime", "cudaLaunchKernel", start + 2, 3, tid, link)
    yield event("kernel", f"{name}_kernel", start + 6, 3, 7, f'{link},"device":0,"stream":7')


def steps(calls: int, count: int) -> Iterator[str]:
    length = 10 * (calls // count)
    for step in range(count):
        yield event("user_annotation", f"ProfilerStep#{step}", 1000 + step * length, length)


def plain(calls: int, step_count: int = 10) -> Iterator[str]:
    yield from steps(calls, step_count)
    for number in range(calls):
        yield from call(number)


def distinct_names(calls: int) -> Iterator[str]:
    yield from steps(calls, 10)
    for number in range(calls):
        yield from call(number, f"op{number}")


def deep_nesting(calls: int) -> Iterator[str]:
    yield from plain(calls // 2)
    for start in range(1000, 1000 + 5 * calls, 10_000):
        for depth in range(1000):
            name = f"solver.py({depth}): level"
            yield event("python_function", name, start + depth, 10_000 - 2 * depth)


def many_threads(calls: int) -> Iterator[str]:
    yield from steps(calls, 10)
    for number in range(calls):
        yield from call(number, tid=1 + number // 100)


SHAPES: dict[str, Shape] = {
    "plain": plain,
    "distinct-names": distinct_names,
    "deep-nesting": deep_nesting,
    "many-threads": many_threads,
    "one-step": lambda calls: plain(calls, 1),
    "tiny-steps": lambda calls: plain(calls, calls // 5),
}


def write(
    path: Path, events: Iterator[str], header: object = None, key: str = "traceEvents"
) -> None:
    with path.open("w") as file:
        file.write(json.dumps(header or {"schemaVersion": 1})[:-1] + f',"{key}":[\n')
        file.write(next(events))
        file.writelines(f",\n{text}" for text in events)
        file.write("\n]}")


def with_collectives(calls: int) -> Iterator[str]:
    yield from steps(calls, 5)
    for number in range(calls):
        yield from call(number, "add" if number % 20 else "ncclDevKernel_AllReduce_Sum")


# A residual layer: each operator, its schema, and the tensors that it reads and writes.
# Tensor 0 is the weight, which every layer reads, and tensor 1 passes from layer to layer.
LAYER = (
    ("t", "(Tensor(a) self) -> Tensor(a)", [0], 0),
    ("mm", "(Tensor self, Tensor mat2) -> Tensor", [1, 0], 2),
    ("relu", "(Tensor self) -> Tensor", [2], 3),
    ("mul", "(Tensor self, Tensor other) -> Tensor", [3, 1], 4),
    ("add", "(Tensor self, Tensor other) -> Tensor", [4, 2], 1),
)


def observed(calls: int) -> Iterator[str]:
    yield from steps(calls, 5)
    for number in range(calls):
        name = LAYER[number % len(LAYER)][0]
        yield from call(number, name, args=f'"Record function id":{number + 1}')


def graph_nodes(calls: int) -> Iterator[str]:
    """What ExecutionTraceObserver writes for `observed`. It lists calls as they end."""

    def side(tensors: list[int]) -> dict[str, object]:
        return {
            "values": [[10 + tensor, 20 + tensor, 0, 256 * 256, 4, "cuda:0"] for tensor in tensors],
            "types": ["Tensor(float)"] * len(tensors),
            "shapes": [[256, 256]] * len(tensors),
            "strides": [[256, 1]] * len(tensors),
        }

    def template(name: str, schema: str, inputs: list[int], outputs: list[int]) -> str:
        fields = {"rf_id": "%d", "tid": 1, "op_schema": schema}
        node = {"id": "%d", "name": name, "ctrl_deps": 1, "inputs": side(inputs)}
        node["outputs"] = side(outputs)
        node["attrs"] = [{"name": key, "value": value} for key, value in fields.items()]
        return json.dumps(node).replace('"%d"', "%d")

    layer = [template(f"aten::{op}", f"aten::{op}{schema}", i, [o]) for op, schema, i, o in LAYER]
    for number in range(calls):
        yield layer[number % len(layer)] % (2 * number + 3, number + 1)
        if (number + 1) % (calls // 5) == 0:
            yield template(f"ProfilerStep#{number // (calls // 5)}", "", [], []) % (
                2 * number + 2,
                0,
            )


def _write_rank(folder: Path, rank: int, ranks: int, with_graph: bool) -> None:
    events = (observed if with_graph else with_collectives)(RANK_SIZE)
    own = (text.replace('"pid":1,', f'"pid":{1 + rank},') for text in events)
    header = {"schemaVersion": 1, "distributedInfo": {"rank": rank, "world_size": ranks}}
    write(folder / f"rank{rank}.json", own, header)
    if with_graph:
        header = {"schema": SCHEMA, "pid": 1 + rank}
        write(folder / f"rank{rank}.et.json", graph_nodes(RANK_SIZE), header, "nodes")


def make(name: str, folder: Path, calls: int) -> None:
    folder.mkdir(parents=True)
    ranks = max(2, round(calls * 256 / FULL_SIZE))
    if name in SHAPES:
        write(folder / "trace.json", SHAPES[name](calls))
    elif name == "execution-trace":
        write(folder / "trace.json", observed(calls))
        write(folder / "graph.et.json", graph_nodes(calls), {"schema": SCHEMA, "pid": 1}, "nodes")
    elif name in ("many-ranks", "many-graphs"):
        for rank in range(ranks):
            _write_rank(folder, rank, ranks, with_graph=name == "many-graphs")
    else:
        spread(Path(name), folder, ranks)


def main() -> None:
    known = [*SHAPES, "execution-trace", "many-ranks", "many-graphs"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=known, help=", ".join(known))
    parser.add_argument("--calls", type=int, default=FULL_SIZE, help="at the larger size")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the traces, to use again")
    parser.add_argument("--options", default="", help="of analyze: --options='--threads 1'")
    options = parser.parse_args()
    if unknown := [name for name in options.shapes if not (name in known or Path(name).exists())]:
        parser.error(f"{unknown[0]} is neither a shape nor a path")
    analyze = [sys.executable, "-m", "dltoolkit", "analyze", *shlex.split(options.options)]
    print(f"{'':28}{'CPU s':>7}{'wall s':>8}{'peak MB':>9}  CPU time over that of a quarter")
    for name in options.shapes:
        run = Contender(Path(name).name.partition(".")[0], [])
        for calls in (options.calls // 4, options.calls):
            with tempfile.TemporaryDirectory() as scratch:
                folder = (options.keep or Path(scratch)) / f"{run.name}-{calls}"
                if not folder.exists():
                    make(name, folder, calls)
                run.command = [*analyze, str(folder)]
                run.run()
        print(
            f"{run.name:28}{run.cpu_seconds[1]:7.1f}{run.seconds[1]:8.1f}{run.megabytes[1]:9.0f}  "
            f"{run.cpu_seconds[1] / run.cpu_seconds[0]:.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
