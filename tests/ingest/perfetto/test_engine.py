"""trace_processor as the second engine, and the native reader against it."""

import json
import os
from collections import Counter

import pytest
from perfetto_support import contents, encode

import dltoolkit
from dltoolkit.common.errors import TraceError

EVENT = 'timestamp: 5 trusted_packet_sequence_id: 1 track_event { type: TYPE_INSTANT name: "a" }'
# Only trace_processor makes a slice of these kernel-log markers.
FTRACE = r"""ftrace_events { cpu: 0
    event { timestamp: 10 pid: 7 print { buf: "B|7|marked\n" } }
    event { timestamp: 30 pid: 7 print { buf: "E|7\n" } } }"""


def _script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def _wrapper(folder):
    """Stands for the script that downloads the program, and leaves a file if it is run."""
    return _script(folder / "trace_processor", f"# get_perfetto_prebuilt\n: > {folder}/ran")


@pytest.mark.parametrize("name", ["torch_no_cuda_graphs", "torch_training_loop_monitor"])
def test_both_engines_agree_on_real_files(corpus, trace_processor, name):
    path = corpus / "traces" / "perfetto" / f"{name}.pftrace"
    with (
        dltoolkit.open(path) as ours,
        dltoolkit.open(path, trace_processor=trace_processor) as peer,
    ):
        assert contents(ours) == contents(peer)
        for select in (
            "SELECT kind, name, device, stream, start_ns, op, launch_ns, bytes FROM device_events",
            "SELECT name, pid, tid, start_ns, self_ns, device_ns FROM ops",
        ):
            assert Counter(ours.sql(select).rows()) == Counter(peer.sql(select).rows())
        select = "SELECT args -> ['$.grid', '$.occupancy'] FROM events WHERE kind = 'kernel'"
        found = [
            run.sql(f"{select} ORDER BY start_ns").to_series().to_list() for run in (ours, peer)
        ]
        parsed = [[[json.loads(v or "null") for v in row] for row in rows] for rows in found]
        assert parsed[0] == parsed[1]


def test_the_engine_links_render_stages(corpus, trace_processor):
    path = corpus / "perfetto_conformance/made/torch_cupti_monitor.pftrace.gz"
    with dltoolkit.open(path, trace_processor=trace_processor) as run:
        assert run.sql("SELECT op, stream FROM kernels ORDER BY start_ns").rows() == [
            ("aten::mm", 7),
            ("aten::relu", 7),
            ("record_param_comms", 20),
        ]


def test_a_program_on_path_reads_unknown_data(opened, trace_processor, tmp_path, monkeypatch):
    _script(tmp_path / "trace_processor_shell", f'exec "{trace_processor}" "$@"')
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    run = opened(encode(EVENT, FTRACE) + b"\x0a\x09\x40")
    assert contents(run)["slices"] == {("a", 5, 0): 1, ("marked", 10, 20): 1}
    assert "cut off" in run.warnings[0]
    assert "trace_processor_shell, because it holds ftrace_events (1)" in run.warnings[1]


def test_a_program_on_path_is_left_alone_or_survived(opened, tmp_path, monkeypatch):
    _script(tmp_path / "trace_processor_shell", f": > {tmp_path}/ran; echo no luck")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert opened(encode(EVENT)).warnings == []
    assert not (tmp_path / "ran").exists()

    run = opened(encode(EVENT, FTRACE))
    assert contents(run)["slices"] == {("a", 5, 0): 1}
    assert "ftrace_events (1)" in run.warnings[0]
    assert "did not start as trace_processor. no luck" in run.warnings[0]


def test_the_downloading_script_is_never_run(opened, tmp_path, monkeypatch):
    wrapper = _wrapper(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "--trace-processor" in opened(encode(EVENT, FTRACE)).warnings[0]
    with pytest.raises(TraceError, match="script that downloads"):
        opened(encode(EVENT), trace_processor=wrapper)
    assert not (tmp_path / "ran").exists()


def test_a_missing_program_is_refused(opened, tmp_path):
    with pytest.raises(TraceError, match="not a program"):
        opened(encode(EVENT), trace_processor=tmp_path / "absent")
