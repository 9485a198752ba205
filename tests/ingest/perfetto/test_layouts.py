"""Kernels, launches and operators link in the layouts that PyTorch and rocprofv3 write."""

import csv
import json
import runpy
from pathlib import Path

import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

import dltoolkit

REAL = [
    "kda_chunk_before_after",
    "torch_no_cuda_graphs",
    "torch_training_loop_monitor",
    "torch_with_cuda_graphs",
]


@pytest.mark.parametrize("name", REAL)
def test_real_files(corpus, name):
    with (corpus / "traces" / "manifest.tsv").open() as file:
        manifest = {row["file"]: row for row in csv.DictReader(file, delimiter="\t")}
    path = f"perfetto/{name}.pftrace"
    with dltoolkit.open(corpus / "traces" / path, strict=True) as run:
        counts = run.sql("SELECT count(*), count(launch_id), count(op) FROM kernels").row(0)
    kernels = int(manifest[path]["kernels"])
    # The other three replay CUDA graphs, outside any operator.
    assert counts == (kernels, kernels, kernels if name == "torch_no_cuda_graphs" else 0)


def test_copies_have_the_direction_that_their_arguments_give(corpus):
    with dltoolkit.open(corpus / "traces/perfetto/torch_training_loop_monitor.pftrace") as run:
        first = run.sql("SELECT direction, pageable, bytes FROM device_events ORDER BY start_ns")
    assert first.row(0) == ("HtoD", False, 32768)


def test_operators_agree_with_external_ids(corpus):
    with dltoolkit.open(corpus / "traces/perfetto/torch_no_cuda_graphs.pftrace") as run:
        agree = run.sql(
            """SELECT (a.args ->> 'External id') = (b.args ->> 'External id') AS same
            FROM kernels k JOIN events a USING (event_id) JOIN events b ON b.event_id = k.op_id"""
        )
    assert agree["same"].to_list() == [True] * 31


@pytest.mark.parametrize("name", ["torch_cupti_monitor", "torch_cupti_monitor_touching"])
def test_render_stages_of_pytorch(corpus, name):
    with dltoolkit.open(corpus / f"perfetto_conformance/made/{name}.pftrace.gz") as run:
        assert run.sql(
            """SELECT kind, op, device, stream, bytes, step, communication
            FROM device_events ORDER BY start_ns"""
        ).rows() == [
            ("copy", "aten::copy_", 0, 7, 32768, 1, False),
            ("kernel", "aten::mm", 0, 7, None, 1, False),
            ("kernel", "aten::relu", 0, 7, None, 1, False),
            ("kernel", "record_param_comms", 0, 20, None, 1, True),
        ]
        args = json.loads(run.sql("SELECT args FROM events WHERE name ^@ 'ampere'").item())
        dims = run.sql("SELECT input_dims FROM ops WHERE name = 'aten::mm'").item()
    assert (args["grid"], args["registers_per_thread"]) == ([4, 1, 1], 122)
    assert json.loads(dims) == [[64, 128], [128, 32]]


def test_compute_stages_of_other_producers_are_kernels(corpus):
    with dltoolkit.open(
        corpus / "perfetto_conformance/proto/gpu_render_stages_flow.pftrace"
    ) as run:
        rows = run.sql("SELECT name, device, stream FROM kernels ORDER BY start_ns").rows()
    assert rows == [("softmax", 0, 1), ("matmul", 0, 3)]


def test_the_benchmark_trace_over_several_batches(opened):
    script = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "make_pftrace.py"))
    run = opened(b"".join(script["pieces"](12 * script["EVENTS_PER_STEP"])), strict=True)
    assert run.sql(
        """SELECT count(*), count(DISTINCT step) FROM kernels
        WHERE op = replace(name, 'kernel', 'aten::inner')"""
    ).row(0) == (12 * script["OPS_PER_STEP"], 12)


def _rocprof_trace(records):
    """As rocprofv3 writes: kind by kind, each slice's BEGIN and END together."""
    trace, keys = Trace(), {}
    thread = trace.packet.add().track_descriptor
    thread.uuid, thread.thread.pid, thread.thread.tid = 1, 10, 11
    stream = trace.packet.add().track_descriptor
    stream.uuid, stream.name = 2, 'STREAM [" 3 "] '
    for category, name, start, end, args in records:
        track = 1 if category.endswith("_api") else 2
        packet = trace.packet.add(timestamp=start, trusted_packet_sequence_id=1)
        begin = packet.track_event
        begin.type, begin.track_uuid, begin.name = TrackEvent.TYPE_SLICE_BEGIN, track, name
        begin.categories.append(category)
        for key, value in args.items():
            if key not in keys:
                keys[key] = len(keys) + 1
                packet.interned_data.debug_annotation_names.add(iid=keys[key], name=key)
            kind = "string_value" if isinstance(value, str) else "uint_value"
            begin.debug_annotations.add(name_iid=keys[key], **{kind: value})
        closing = trace.packet.add(timestamp=end, trusted_packet_sequence_id=1).track_event
        closing.type, closing.track_uuid = TrackEvent.TYPE_SLICE_END, track
    return trace.SerializeToString()


def test_rocprofv3(opened):
    kernel = {"agent": "Agent-2", "queue": 0, "stream_ID": 3}
    copy = {"src_agent": "Agent-2", "dst_agent": "Agent-0", "copy_bytes": 64, "stream_ID": 3}
    run = opened(
        _rocprof_trace(
            [
                ("hip_api", "hipLaunchKernel", 100, 110, {"corr_id": 2}),
                ("hip_api", "hipLaunchKernel", 120, 130, {"corr_id": 3}),
                ("hip_api", "hipMemcpy", 140, 400, {"corr_id": 4}),
                ("marker_api", "solve", 100, 135, {"corr_id": 1}),
                ("memory_copy", "MEMORY_COPY_DEVICE_TO_HOST", 300, 390, copy | {"corr_id": 4}),
                ("kernel_dispatch", "gemm", 150, 200, kernel | {"corr_id": 2}),
                ("kernel_dispatch", "ncclDevKernel", 200, 300, kernel | {"corr_id": 3}),
            ]
        )
    )
    assert run.sql("SELECT producer FROM traces").item() == "rocprofv3"
    assert run.sql(
        """SELECT kind, dur_ns, device, stream, launch_ns, launch_dur_ns, communication, direction,
        bytes FROM device_events ORDER BY start_ns"""
    ).rows() == [
        ("kernel", 50, 2, 3, 100, 10, False, None, None),
        ("kernel", 100, 2, 3, 120, 10, True, None, None),
        ("copy", 90, 2, 3, 140, 260, False, "DtoH", 64),
    ]
    assert run.sql("SELECT blocking FROM runtime_calls WHERE name = 'hipMemcpy'").item() == "copy"
