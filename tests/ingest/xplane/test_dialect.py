"""What XLA's events mean, on constructed runs whose times are in microseconds."""

import json
from pathlib import Path

import pytest
from ingest.xplane.xspace import US, Event, Line, event, host, plane, space

import dltoolkit
from dltoolkit.ingest.dialects import xla

ROOT = Path(__file__).parents[3]
ACTIVITIES = "SELECT activity, sum(dur_ns)::BIGINT // 1000 FROM host_spans GROUP BY ALL"
PAGEABLE = "kind_src:pageable kind_dst:device size:4096 dest:0 async:1"

GPU_RUN = {
    "/host:CPU": {
        "python": [
            event("$contextlib.py:132 __enter__", 0, 901),
            event("$profiler.py:151 start_trace", 0, 900),
            event("train", 1000, 100, step_num=7),
            event("$model.py:12 step", 1000, 100),
            event("MemcpyH2D", 1000, 5, correlation_id=1, memcpy_details=PAGEABLE),
            event("PjitFunction(f)", 1010, 20),
            event("PjitFunction(f)", 1011, 18),
            event("fusion_kernel", 1012, 2, correlation_id=2),
            event("hipModuleLaunchKernel", 1015, 2, correlation_id=3),
            event("np.asarray(jax.Array)", 1040, 50),
            event("$array.py:615 _value", 1041, 48),
            event("$profiler.py:271 stop_trace", 1200, 500),
        ]
    },
    "/device:GPU:2": {
        "Stream #7(Compute)": [
            event("fusion_kernel", 1020, 30, correlation_id=2, hlo_op="fusion.1", name="jit(f)/a"),
            event("ncclKernel", 1050, 20, correlation_id=3, name="jit(f)/transpose(jvp(a))/psum"),
            event("Memset", 1070, 1, Memset_details="kind:device num_bytes:64 async:1"),
        ],
        "Stream #9(MemcpyH2D)": [
            event("MemcpyH2D", 1002, 3, correlation_id=1, memcpy_details=PAGEABLE)
        ],
        "XLA Ops": [event("fusion.1", 1020, 30, hlo_op="fusion.1")],
        "XLA Modules": [event("jit_f(1)", 1020, 51)],
        "Steps": [event("0", 1020, 51)],
    },
}


def as_xplane(run):
    return space(*(plane(name, [Line(*line) for line in run[name].items()]) for name in run))


def as_export(run):
    """As XLA writes it: no categories, arguments as text, and an empty last event."""
    records = []
    for pid, (process, lines) in enumerate(run.items(), 1):
        records.append({"ph": "M", "pid": pid, "name": "process_name", "args": {"name": process}})
        for tid, (thread, events) in enumerate(lines.items(), 1):
            place = {"pid": pid, "tid": tid}
            records.append({"ph": "M", **place, "name": "thread_name", "args": {"name": thread}})
            records += [
                {"ph": "X", **place, "ts": e.offset_ps / US, "dur": e.duration_ps / US}
                | {"name": e.name, "args": {key: str(value) for key, value in e.stats.items()}}
                for e in events
            ]
    return json.dumps({"displayTimeUnit": "ns", "traceEvents": [*records, {}]}).encode()


@pytest.mark.parametrize("write", [as_xplane, as_export])
def test_a_gpu_run(read, write):
    run = read(write(GPU_RUN))
    work = run.sql(
        """SELECT kind, device, stream, op, bytes, direction, pageable, communication,
            launch_ns // 1000 FROM device_events ORDER BY start_ns"""
    )
    assert work.rows() == [
        ("copy", 2, 9, None, 4096, "HtoD", True, False, 1000),
        ("kernel", 2, 7, "fusion.1", None, None, None, False, 1012),
        ("kernel", 2, 7, None, None, None, None, True, 1015),
        ("memset", 2, 7, None, 64, None, None, False, None),
    ]
    owners = run.sql("SELECT step, phase, source_file, source_line FROM kernels ORDER BY start_ns")
    assert owners.rows() == [(7, "forward", "model.py", 12), (7, "backward", "model.py", 12)]
    assert run.sql("SELECT name, kind, blocking FROM runtime_calls ORDER BY start_ns").rows() == [
        ("MemcpyH2D", "copy", "copy"),
        ("fusion_kernel", "launch", None),
        ("hipModuleLaunchKernel", "launch", None),
        ("np.asarray(jax.Array)", "sync", "sync"),
    ]
    assert run.sql("SELECT step, start_ns, dur_ns FROM steps").rows() == [(7, 1_000_000, 100_000)]
    assert dict(run.sql(ACTIVITIES).rows()) == {"copy": 5, "runtime": 4, "sync": 50, "python": 41}
    calls = run.sql("SELECT kind FROM events WHERE name ^@ 'Pjit' ORDER BY start_ns")
    assert calls["kind"].to_list() == ["annotation", "other"]
    assert run.sql("SELECT span_ns FROM traces").item() == 100_000


def test_an_export_at_its_cap_is_doubted(read, monkeypatch):
    def warnings(write):
        return " ".join(read(write(GPU_RUN)).sql("SELECT warnings FROM traces").item())

    assert "cap" not in warnings(as_export)
    count = sum(len(events) for lines in GPU_RUN.values() for events in lines.values())
    monkeypatch.setattr(xla, "EXPORT_CAPS", (count,))
    assert f"cap of {count} events" in warnings(as_export)
    assert "cap" not in warnings(as_xplane)


def test_a_tpu_counts_each_instruction_once(read):
    def op(name, text, start_us, dur_us, **shared):
        return Event(f"%{name} = {text}", start_us * US, dur_us * US, {}, shared, name)

    ops = [
        op("while.3", "() while()", 0, 30, hlo_category="while"),
        op("fusion", "f32[8] fusion()", 0, 10, source="/home/me/sim.py:29"),
        op("sum.2", "f32[8] all-reduce()", 10, 20, hlo_category="all-reduce"),
        op("copy-done", "f32[8]{0:S(5)} copy-done((f32[8]{0:S(5)}, f32[8]{0}))", 30, 5),
        op("copy-done.1", "f32[8]{0} copy-done((f32[8]{0}, f32[8]{0:S(5)}))", 35, 5),
        op("dot", "f32[8] dot()", 40, 5, source="/v/site-packages/flax/linen/linear.py:9"),
    ]
    lines = [
        Line("XLA Ops", ops),
        Line("Async XLA Ops", [event("async-copy", 0, 40)]),
        Line("Steps", [event("4", 0, 45)]),
    ]
    run = read(space(plane("/device:TPU:1", lines)))
    work = run.sql(
        """SELECT op, kind, communication, direction, source_line, step FROM device_events
        ORDER BY start_ns"""
    )
    assert work.rows() == [
        ("fusion", "kernel", False, None, 29, 4),
        ("sum.2", "kernel", True, None, None, 4),
        ("copy-done", "copy", False, "DtoH", None, 4),
        ("copy-done.1", "copy", False, "HtoD", None, 4),
        ("dot", "kernel", False, None, None, 4),
    ]


@pytest.mark.parametrize(("calls", "found"), [(1, []), (500, ["launch-bound"])])
def test_short_operators_are_overhead_only_if_python_issues_them(read, calls, found):
    python = [event("PjitFunction(f)", 20 * n, 4) for n in range(calls)]
    pool = [event("add", 20 * n + 5, 15, hlo_op="add") for n in range(500)]
    run = read(space(host(Line("python", python), Line("tf_XLAEigen/1", pool))))
    assert [finding.rule for finding in run.analyze().findings] == found


def test_on_a_cpu_a_wait_is_the_operators_time(read):
    python = [
        event("PjitFunction(f)", 0, 1000),
        event("backend_compile_and_load", 100, 800),
        event("$data.py:3 load_batch", 1100, 2000),
        event("$api.py:2479 block_until_ready", 3100, 2000),
        event("$api.py:2490 try_to_block", 3100, 1990),
    ]
    pool = [
        event("while.1", 2100, 2900, hlo_op="while.1"),
        event("dot", 2100, 2000, hlo_op="dot"),
        event("end: dot", 4099, 1),
        event("tanh", 4100, 900, hlo_op="tanh"),
    ]
    run = read(space(host(Line("python", python), Line("tf_XLAEigen/1", pool))))
    # Half of the loading is hidden behind the operators.
    expected = {"compile": 800, "python": 300, "input": 1000, "operator": 3000}
    assert dict(run.sql(ACTIVITIES).rows()) == expected
    assert run.sql("SELECT name FROM ops ORDER BY name")["name"].to_list() == [
        "dot",
        "tanh",
        "while.1",
    ]
    assert run.sql("SELECT thread_name FROM threads WHERE role = 'main'").item() == "python"
    assert run.sql("SELECT count(blocking) FROM runtime_calls").item() == 0


def test_only_the_users_frames_are_sources(read):
    stacks = {
        "solver.py": ["$solver.py:5 step", "$lax_numpy.py:9 dot", "$unheard_of.py:3 helper"],
        "physics.py": ["$solver.py:5 step", "$physics.py:8 force", "$_methods.py:1 _sum"],
        None: ["$contextlib.py:1 helper", "$numeric.py:170 ones", "$numpy empty"],
    }
    events = []
    for number, stack in enumerate(stacks.values()):
        start = 1000 * number
        events += [event(name, start + depth, 500 - 2 * depth) for depth, name in enumerate(stack)]
        events.append(event("add", start + 100, 10, hlo_op="add"))
    run = read(space(host(Line("python", events))))
    assert run.sql("SELECT source_file FROM ops ORDER BY start_ns")["source_file"].to_list() == [
        *stacks
    ]


def test_the_sample_recording_is_told_to_read_ahead():
    script = (ROOT / "examples/jax_heat_equation.py").read_text().splitlines()
    line = next(n for n, text in enumerate(script, 1) if text.startswith("def read_data"))
    with dltoolkit.open(ROOT / "sample_traces/jax_heat_equation.xplane.pb") as run:
        assert run.sql("SELECT step FROM steps ORDER BY step")["step"].to_list() == [*range(8)]
        assert run.sql("SELECT count(*) FROM hlo_modules WHERE name = 'jit_advance'").item() == 1
        finding = run.analyze().findings[0]
    assert finding.rule == "input-stall"
    assert (finding.source.file, finding.source.line) == ("jax_heat_equation.py", line)


def test_an_operator_that_uses_the_pool_lasts_until_its_end_mark(read):
    caller = [
        event("dot", 100, 50, hlo_op="dot"),
        event("ThunkExecutor::Execute (wait for completion)", 160, 700),
        event("tanh", 1000, 100, hlo_op="tanh"),
        event("end: tanh", 1099, 1),
    ]
    run = read(space(host(Line("python", caller), Line("pool", [event("end: dot", 900, 1)]))))
    found = run.sql("SELECT name, dur_ns // 1000, self_ns // 1000 FROM ops ORDER BY name")
    assert found.rows() == [("dot", 800, 800), ("tanh", 100, 100)]
