"""No output of any command or method destroys a file that is not ours."""

import gzip
import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, SAMPLES, command_line, event, write_trace
from typer.testing import CliRunner

import dltoolkit
from dltoolkit.cli import process
from dltoolkit.cli.commands import COMMANDS, OUTPUT_OPTIONS, app, command

SAMPLE = SAMPLES / "synthetic_gpu.json.gz"
# What else each command needs, with {} for its input. A new command must be added.
ARGUMENTS = {
    "analyze": ["{}"],
    "whatif": ["{}", "--hide-input"],
    "diff": [str(SAMPLE), "{}"],
    "sql": ["{}", "SELECT 1"],
    "query": ["time_by_op", "{}"],
    "export": ["{}"],
    "collocate": ["{}"],
    "ingest": ["{}"],
    "batch": ["run"],
}
READ_FILES = {"--with", "--jobs"}
OUTPUTS = [
    (name, option.opts[0], option.metavar)
    for name in COMMANDS
    for option in command(name).params
    if option.metavar in ("FILE", "STORE") and option.opts[0].startswith("--")
    if option.opts[0] not in READ_FILES
]
FILE_OUTPUTS = [(name, option) for name, option, metavar in OUTPUTS if metavar == "FILE"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Files whose names do not give them away, so that only the guard can save them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(process, "tune", lambda threads: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    events = [event("cpu_op", "aten::mm", 0, 900)]
    write_trace(tmp_path / "run/rank0", events)
    write_trace(tmp_path / "late", events, notes="x" * 2_000_000)
    Path("array").write_text(json.dumps(events))
    Path("packed").write_bytes(gzip.compress(json.dumps(events).encode()))
    Path("cut").write_bytes(SAMPLE.read_bytes()[:12])
    shutil.copy(next(SAMPLES.rglob("*.xplane.pb")), "xplane")
    Path("graph").write_text('{"schema": "1.1.1", "nodes": []}')
    Path("notes").write_text('{"dltoolkit_recording": 1}')
    Path("link").symlink_to("run/rank0")
    Path("locked").write_text("mine")
    Path("locked").chmod(0o444)
    Path("given").write_text("mine")
    return tmp_path


def invoke(name, option, target, *more, source=SAMPLE):
    arguments = [word.replace("{}", str(source)) for word in ARGUMENTS[name]]
    result = CliRunner().invoke(app, [name, *arguments, option, target, *more])
    if not isinstance(result.exception, SystemExit | None):
        raise result.exception
    assert result.exit_code == 0, result.output


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("name", "option", "metavar"), OUTPUTS)
def test_no_output_replaces_what_is_not_ours(folder, name, option, metavar):
    assert option in OUTPUT_OPTIONS
    shutil.copytree(ROOT / "tests/stores/1", "store")
    before = contents(folder)
    theirs = ["run/rank0", "link", "late", "array", "packed", "cut", "xplane", "graph", "notes"]
    for target in [*theirs, "locked", "store/dltoolkit.json", "store/fleet/jobs.parquet"]:
        with pytest.raises(dltoolkit.StoreError, match=r"left alone|not a store"):
            invoke(name, option, target)
    if metavar == "FILE":
        with pytest.raises(dltoolkit.StoreError, match="given: is an input"):
            invoke(name, option, "given", source="given")
        if any("--with" in parameter.opts for parameter in command(name).params):
            with pytest.raises(dltoolkit.StoreError, match="given: is an input"):
                invoke(name, option, "given", "--with", "given")
        for target in ("new.py", "new.json.gz", "new.png"):
            with pytest.raises(dltoolkit.StoreError, match=f"{target}: ends in"):
                invoke(name, option, target)
    assert contents(folder) == before


@pytest.mark.parametrize(("name", "option"), FILE_OUTPUTS)
def test_our_own_output_is_replaced_and_keeps_its_mode(name, option):
    target = "out.json" if option == "--output" and name != "export" else "out"
    invoke(name, option, target)
    os.chmod(target, 0o640)
    first = os.stat(target)
    invoke(name, option, target)
    assert os.stat(target).st_ino != first.st_ino
    assert stat.S_IMODE(os.stat(target).st_mode) == 0o640


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("analyze", "-o", "r.json", "--format", "markdown"), "End its name in .md"),
        (("analyze", "--html", "r.json"), "End its name in .html"),
        (("analyze", "-o", "r", "--html", "./r"), "both outputs"),
        (("sql", "-o", "r.parquet", "--format", "csv"), "End its name in .csv"),
        (("export", "-o", "r.json"), "End its name in .pftrace"),
    ],
)
def test_a_name_that_contradicts_the_format_is_refused(folder, arguments, said):
    with pytest.raises(dltoolkit.StoreError, match=said):
        invoke(*arguments)
    assert not list(folder.glob("r.*"))


def test_python_has_the_same_guard(folder):
    shutil.copy("xplane", "theirs.svg")
    with dltoolkit.open(SAMPLE) as run:
        run.export("ours.pftrace")
        before = contents(folder)
        for write in (run.export, run.to_html):
            for target in ("run/rank0", "xplane", "locked", "new.json"):
                with pytest.raises(dltoolkit.StoreError, match=target):
                    write(target)
        with pytest.raises(dltoolkit.StoreError, match="is a trace"):
            run.chart("steps").save("theirs.svg")
    with dltoolkit.open("ours.pftrace") as run, pytest.raises(dltoolkit.StoreError, match="input"):
        run.export("ours.pftrace", steps=[2])
    assert contents(folder) == before


@pytest.mark.parametrize("target", ["/dev/stdout", "/dev/fd/1", "job.out"])
def test_a_jobs_log_is_written_to_and_not_replaced(target):
    with open("job.out", "w", buffering=1) as log:
        print("before", file=log)
        arguments = command_line("sql", SAMPLE, "SELECT 7 n", "--format", "csv", "-o", target)
        subprocess.run(arguments, stdout=log, check=True)
        print("after", file=log)
    assert Path("job.out").read_text() == "before\nn\n7\nafter\n"


def test_a_named_pipe_is_written_to():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        invoke("sql", "-o", "pipe", "--format", "csv")
        assert pipe.read() == "1\n1\n"
    assert Path("pipe").is_fifo()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces `ulimit -v`")
def test_a_chart_under_a_limit_on_addresses_does_not_abort_the_process():
    program = """if True:
        import resource, dltoolkit
        chart = dltoolkit.Chart("", {"data": {"values": [{"a": 1}]}, "mark": "bar"})
        for gigabytes in (1000, 8):
            resource.setrlimit(resource.RLIMIT_AS, (gigabytes << 30,) * 2)
            try:
                chart.save(f"{gigabytes}.svg")
            except dltoolkit.DLToolkitError as error:
                print(error)
    """
    said = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert Path("1000.svg").read_text().startswith("<svg")
    assert "`ulimit -v` allows 8.6 GB" in said and not Path("8.svg").exists()
