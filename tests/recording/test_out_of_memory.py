"""A job that dies for lack of GPU memory leaves a snapshot. The GPU is a fake, on the CPU."""

import importlib.util

import pytest
from support import analyze

if not importlib.util.find_spec("torch"):
    pytest.skip("needs torch", allow_module_level=True)

import forked

# As PyTorch does: the calls that waited for the driver run once it has started.
PRELUDE = """
import fake_cuda, torch
fake_cuda.install()
torch.cuda._queued_calls.clear()
fake_cuda.observers = []

def attach(observer):
    fake_cuda.note("attach", started=fake_cuda.state.started)
    fake_cuda.observers.append(observer)

def snapshot():
    fake_cuda.note("snapshot")
    places = [(fake_cuda.weight.data_ptr(), 3_000_000_000), (1 << 20, 4_000_000_000)]
    segments = [
        {"device": 0, "address": at, "total_size": size,
         "blocks": [{"size": size, "requested_size": size, "state": "active_allocated"}]}
        for at, size in places]
    return {"segments": segments, "device_traces": [[]], "allocator_settings": {"conf": "hush"}}

def fail():
    for observer in fake_cuda.observers:
        observer(0, 2_000_000_000, 8_000_000_000, 400_000_000)
    raise torch.cuda.OutOfMemoryError("CUDA out of memory.")

def start():
    torch.cuda.init()
    for call, _ in torch.cuda._queued_calls:
        call()

torch._C._cuda_attach_out_of_memory_observer = attach
torch.cuda.memory._snapshot = snapshot
fake_cuda.fail, fake_cuda.start = fail, start
"""
SCRIPT = """import fake_cuda, torch
fake_cuda.start()
model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
fake_cuda.weight = model.weight
for step in range(20):
    model(torch.ones(8)).sum().backward()
    optimizer.step()
    if step == {when}: fake_cuda.fail()
try:
    {caught}
except torch.cuda.OutOfMemoryError:
    pass
"""


def record(home, when=None, caught="pass"):
    return forked.record(home, SCRIPT.format(when=when, caught=caught), prelude=PRELUDE)


def calls(home):
    lines = (home / "cuda.jsonl").read_text().splitlines()
    return [line for line in lines if "attach" in line or "snapshot" in line]


@pytest.mark.parametrize("when", [0, 18])
def test_the_report_explains_the_death(tmp_path, when):
    done = record(tmp_path, when)
    assert done.returncode == 1 and "OutOfMemoryError: CUDA out of memory." in done.stderr
    assert b"hush" not in (done.folder / "out_of_memory.snapshot.pickle").read_bytes()
    report = analyze(done.folder)
    assert report.verdict == "Memory ran out on cuda:0 when 2 GB more was asked for."
    (finding,) = (f for f in report.findings if f.rule == "out-of-memory")
    assert finding.source.line == 9
    assert "held 7 GB of 8 GB" in finding.detail
    assert "4 GB of other tensors and 3 GB of parameters" in finding.detail


def test_a_job_that_does_not_fail_is_only_watched_once_it_has_started_the_driver(tmp_path):
    assert record(tmp_path).returncode == 0
    (call,) = calls(tmp_path)
    assert '"attach"' in call and '"started": true' in call


def test_a_failure_that_the_job_survives_leaves_no_file(tmp_path):
    done = record(tmp_path, caught="fake_cuda.fail()")
    assert done.returncode == 0 and calls(tmp_path)[1:]
    assert not list(done.folder.glob("*.pickle"))
