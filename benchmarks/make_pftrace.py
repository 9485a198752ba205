"""Write a synthetic training run in the layout of PyTorch's Perfetto export.

    python benchmarks/make_pftrace.py OUTPUT EVENTS

As in that export, names and categories are interned, arguments are debug annotations, a group's
BEGINs come before its ENDs, and kernels are GPU render stages.
"""

import argparse
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as protos

OPS_PER_STEP = 1000
EVENTS_PER_STEP = 1 + 4 * OPS_PER_STEP  # Each operator has an inner one, a launch and a kernel.
OP_NS = 20_000
KINDS = 200
START_NS = 1_790_000_000 * 10**9
THREAD, QUEUE, STAGE = 2, 100, 1
CATEGORIES = ("user_annotation", "cpu_op", "cuda_runtime")
ANNOTATION, OP, RUNTIME = 1, 2, 3
NAMES = [
    "cudaLaunchKernel",
    *(f"{stem}_{kind}" for kind in range(KINDS) for stem in ("aten::op", "aten::inner", "kernel")),
]


def _head() -> Any:
    trace = protos.Trace()
    process = trace.packet.add().track_descriptor
    process.uuid, process.process.pid, process.process.process_name = 1, 100, "python"
    thread = trace.packet.add().track_descriptor
    thread.uuid, thread.parent_uuid, thread.thread.pid, thread.thread.tid = THREAD, 1, 100, 100
    interned = trace.packet.add(trusted_packet_sequence_id=1, sequence_flags=1).interned_data
    for table, names in ((interned.event_categories, CATEGORIES), (interned.event_names, NAMES)):
        for iid, name in enumerate(names, 1):
            table.add(iid=iid, name=name)
    interned.graphics_contexts.add(iid=1, pid=100)
    interned.gpu_specifications.add(iid=STAGE, name="Kernel", category="COMPUTE")
    for iid, name in enumerate(("Memcpy", "Memset", "Annotation"), STAGE + 1):
        interned.gpu_specifications.add(iid=iid, name=name)
    interned.gpu_specifications.add(iid=QUEUE, name="[07] stream 7")
    return trace


def _step(step: int, rng: random.Random) -> Any:
    trace = protos.Trace()
    ends: list[int] = []

    def packet(time_ns: int) -> Any:
        return trace.packet.add(timestamp=time_ns, trusted_packet_sequence_id=1, sequence_flags=2)

    def begin(start_ns: int, dur_ns: int, category: int, args: dict[str, int]) -> Any:
        event = packet(start_ns).track_event
        event.type, event.track_uuid = protos.TrackEvent.TYPE_SLICE_BEGIN, THREAD
        event.category_iids.append(category)
        for name, value in args.items():
            event.debug_annotations.add(name=name, int_value=value)
        ends.append(start_ns + dur_ns)
        return event

    def end_group() -> None:
        for end_ns in ends:
            event = packet(end_ns).track_event
            event.type, event.track_uuid = protos.TrackEvent.TYPE_SLICE_END, THREAD
        ends.clear()

    step_ns = (OPS_PER_STEP + 1) * OP_NS
    first_ns = START_NS + step * step_ns
    calls = [
        (step * OPS_PER_STEP + op + 1, first_ns + op * OP_NS + rng.randrange(1, 999), op % KINDS)
        for op in range(OPS_PER_STEP)
    ]
    begin(first_ns, step_ns - 1, ANNOTATION, {}).name = f"ProfilerStep#{step}"
    for number, start_ns, kind in calls:
        args = {"External id": 2 * number, "Sequence number": number}
        outer = begin(start_ns, rng.randrange(15_000, 18_000), OP, args)
        outer.name_iid = 2 + 3 * kind
        dims = outer.debug_annotations.add(name="Input Dims")
        types = outer.debug_annotations.add(name="Input type")
        for shape in ((64, 8 * kind), (8 * kind, 256)):
            tensor = dims.array_values.add()
            for size in shape:
                tensor.array_values.add(int_value=size)
            types.array_values.add(string_value="float")
        args = {"External id": 2 * number + 1}
        begin(start_ns + 1000, rng.randrange(10_000, 12_000), OP, args).name_iid = 3 + 3 * kind
    end_group()
    for number, start_ns, _ in calls:
        args = {"cbid": 211, "correlation": number}
        begin(start_ns + 2000, rng.randrange(4000, 7000), RUNTIME, args).name_iid = 1
    end_group()
    for number, start_ns, kind in calls:
        stage = packet(start_ns + 9000).gpu_render_stage_event
        stage.event_id, stage.duration, stage.context = number, rng.randrange(5000, 18_000), 1
        stage.gpu_id, stage.hw_queue_iid, stage.stage_iid = 0, QUEUE, STAGE
        stage.name_iid = 4 + 3 * kind
        extra = {"device id": 0, "context id": 1, "stream id": 7, "correlation": number}
        for name, value in extra.items():
            stage.extra_data.add(name=name, value=str(value))
        stage.launch.grid_size.x, stage.launch.workgroup_size.x = kind + 1, 128
    return trace


def pieces(events: int) -> Iterator[bytes]:
    """Whole steps, as many as it takes to hold `events` slices."""
    rng = random.Random(0)
    yield _head().SerializeToString()
    for step in range(-(-events // EVENTS_PER_STEP)):
        yield _step(step, rng).SerializeToString()


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a synthetic PyTorch Perfetto trace.")
    parser.add_argument("output", type=Path)
    parser.add_argument("events", type=int)
    arguments = parser.parse_args()
    with arguments.output.open("wb") as file:
        file.writelines(pieces(arguments.events))


if __name__ == "__main__":
    main()
