"""A made-up host and GPU that write a synthetic trace in PyTorch's layout.

The host runs ahead and the GPU works off each stream's queue in order, so waiting and idle time
follow from the program that is played. Times are in microseconds.
"""

import gzip
import itertools
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

PID, BACKWARD_TID = 100, 101
LAUNCH_US = 5


class Simulator:
    def __init__(self, rank: int | None = None, world_size: int = 1, gpu: bool = True) -> None:
        self.now: float = 1_000_000
        self.events: list[dict[str, Any]] = []
        self.header: dict[str, Any] = {"schemaVersion": 1}
        if gpu:
            self.header["deviceProperties"] = [{"id": 0, "name": "Synthetic GPU"}]
        if rank is not None:
            self.header["distributedInfo"] = {"rank": rank, "world_size": world_size}
        self.free: dict[int, float] = defaultdict(float)  # When each stream runs dry.
        self._tid = PID
        self._ids = itertools.count(1)
        self._steps = itertools.count()

    def add(self, category: str, name: str, start: float, dur: float, **fields: Any) -> None:
        event = {"ph": "X", "cat": category, "name": name, "pid": PID, "tid": self._tid}
        self.events.append(event | {"ts": round(start, 3), "dur": round(dur, 3)} | fields)

    def work(self, us: float) -> None:
        """The host is busy."""
        self.now += us

    @contextmanager
    def span(self, category: str, name: str, args: dict[str, Any] | None = None) -> Iterator[None]:
        self.add(category, name, self.now, 0, args=args or {})
        event = self.events[-1]
        yield
        event["dur"] = round(self.now - event["ts"], 3)

    def step(self) -> AbstractContextManager[None]:
        return self.annotation(f"ProfilerStep#{next(self._steps)}")

    def annotation(self, name: str) -> AbstractContextManager[None]:
        return self.span("user_annotation", name)

    def frame(self, name: str) -> AbstractContextManager[None]:
        """Such as `train.py(10): step`, or `nn.Module: Linear_0`."""
        return self.span("python_function", name)

    def op(self, name: str, sequence: int | None = None) -> AbstractContextManager[None]:
        return self.span("cpu_op", name, {} if sequence is None else {"Sequence number": sequence})

    @contextmanager
    def thread(self, tid: int) -> Iterator[None]:
        before, self._tid = self._tid, tid
        yield
        self._tid = before

    @contextmanager
    def backward(self, node: str, sequence: int) -> Iterator[None]:
        name = f"autograd::engine::evaluate_function: {node}"
        args = {"Sequence number": sequence, "Fwd thread id": 1}
        with self.thread(BACKWARD_TID), self.span("cpu_op", name, args):
            yield

    def call(self, name: str, us: float) -> int:
        """A runtime call. Returns its correlation id."""
        correlation = next(self._ids)
        self.add("cuda_runtime", name, self.now, us, args={"correlation": correlation})
        self.now += us
        return correlation

    def enqueue(
        self, category: str, name: str, us: float, correlation: int, stream: int = 7, **args: Any
    ) -> None:
        start = max(self.now, self.free[stream])
        args |= {"device": 0, "stream": stream, "correlation": correlation}
        self.add(category, name, start, us, pid=0, tid=stream, args=args)
        self.free[stream] = start + us

    def launch(self, kernel: str, us: float, stream: int = 7, call_us: float = LAUNCH_US) -> None:
        self.enqueue("kernel", kernel, us, self.call("cudaLaunchKernel", call_us), stream)

    def kernel_op(self, name: str, kernel_us: float, host_us: float = 10) -> None:
        """An operator that takes the host `host_us`, its launch included."""
        with self.op(name):
            self.work(host_us - LAUNCH_US)
            self.launch(f"{name.rpartition(':')[2]}_kernel", kernel_us)

    def cpu_op(self, name: str, us: float) -> None:
        with self.op(name):
            self.work(us)

    def synchronize(self) -> None:
        self.call("cudaStreamSynchronize", max(max(self.free.values(), default=0) - self.now, 1))

    def copy(self, kind: str, us: float, size: int) -> None:
        """Such as `HtoD (Pageable -> Device)`. From or to pageable memory the call blocks."""
        start = self.now
        self.enqueue(
            "gpu_memcpy", f"Memcpy {kind}", us, self.call("cudaMemcpyAsync", 1), bytes=size
        )
        if "Pageable" in kind:
            self.now = self.free[7]
            self.events[-2]["dur"] = round(self.now - start, 3)

    def write(self, path: Path) -> Path:
        events = ",\n".join(json.dumps(event) for event in self.events)
        text = f'{json.dumps(self.header)[:-1]}, "traceEvents": [\n{events}\n]}}\n'.encode()
        path.write_bytes(gzip.compress(text, mtime=0) if path.suffix == ".gz" else text)
        return path
