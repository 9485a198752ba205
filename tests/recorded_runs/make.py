"""Records the programs of this folder's `__init__.py`, one at a time. See README.md."""

import argparse
import json
import lzma
import os
import shutil
import socket
import statistics
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from lessons import ROOT

import dltoolkit
from recorded_runs import FOLDER, PROGRAMS, PROJECT

STAGE = PROJECT.parent
OUT = STAGE / "run"
PYTHON = STAGE / "python/bin" / f"python{sysconfig.get_python_version()}"
ENVIRONMENT = {
    "PATH": "/usr/bin:/bin",
    "HOME": f"{STAGE}/tmp",
    "TMPDIR": f"{STAGE}/tmp",
    "PYTHONHOME": f"{STAGE}/python",
    "PYTHONPATH": f"{STAGE}/recorder:{STAGE}/site-packages",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "JAX_PLATFORMS": "cpu",
    "GLOO_SOCKET_IFNAME": "lo",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "TORCHINDUCTOR_VEC_ISA_OK": "0",  # Or each compile first probes every set of instructions.
}
# Page faults make steps uneven. So glibc keeps what is freed, and the heap is touched beforehand.
STEADY_HEAP = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_ARENA_MAX": "1",
    "PYTHONPATH": f"{ENVIRONMENT['PYTHONPATH']}:{STAGE}/startup",
}
TOUCH_HEAP = """import sys
if "-c" in sys.orig_argv:  # The Python that the recorder starts for the script.
    [b"1" * (16 << 20) for _ in range(24)]
"""
# xz's own tight presets take minutes on text that repeats as much as a trace's does.
XZ = {"id": lzma.FILTER_LZMA2, "nice_len": 273, "pb": 0, "mf": lzma.MF_HC4, "depth": 8}

SPREAD = 1.35  # Between two times that should be the same.
JITTER_NS = 200_000
EVENT_NS = 2_500  # The most that a profiler adds for an event.


def hide_this_machine(recorder):
    """In namespaces of our own, give every folder and the host a neutral name. Gives the old."""
    places = {
        "python": Path(sys.base_prefix),
        "site-packages": Path(sysconfig.get_path("purelib")),
        "recorder": recorder.resolve(),
    }
    names = [*map(str, places.values()), str(ROOT), f'"{socket.gethostname()}"']
    socket.sethostname("localhost")
    subprocess.run(["mount", "-t", "tmpfs", "none", STAGE], check=True)
    (STAGE / "tmp").mkdir()
    (STAGE / "startup").mkdir()
    (STAGE / "startup/sitecustomize.py").write_text(TOUCH_HEAP)
    shutil.copytree(ROOT / "tests", PROJECT / "tests", ignore=shutil.ignore_patterns("__pycache__"))
    for name, place in places.items():
        (STAGE / name).mkdir()
        subprocess.run(["mount", "--bind", place, STAGE / name], check=True)
    return [name for name in names if name not in ('"localhost"', "/usr")]


def record(program):
    script, rendezvous = PROJECT / program.path, STAGE / "tmp/rendezvous"
    shutil.rmtree(OUT, ignore_errors=True)
    rendezvous.unlink(missing_ok=True)
    if program.text:
        script.parent.mkdir(exist_ok=True)
        script.write_text(program.text)
    if program.plain_profiler:
        command = [shutil.copy(FOLDER / "plain_profiler.py", STAGE), OUT]
    else:
        command = ["-m", "dltoolkit", "record", "--no-report", "--max-seconds", "300", "-o", OUT]
        command += ["--step", program.step] if program.step else []
    environment = ENVIRONMENT | (STEADY_HEAP if program.steady_heap else {})
    job = {"WORLD_SIZE": str(program.ranks), "RENDEZVOUS": rendezvous.as_uri()}
    # XLA has a thread for each core that it may use, and threads that wait make uneven steps.
    one_core = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0)))] * program.uses_jax
    with tempfile.TemporaryFile("w+") as log:
        processes = [
            subprocess.Popen(
                [*one_core, PYTHON, *command, script, *program.arguments],
                cwd=PROJECT,
                env=environment | (job | {"RANK": str(rank)} if program.ranks > 1 else {}),
                stdout=log,
                stderr=log,
            )
            for rank in range(program.ranks)
        ]
        if any([process.wait() for process in processes]):  # noqa: C419
            log.seek(0)
            sys.exit(log.read())


def disturbance(program):
    """Why the recording does not show the program as it runs, if so. No rule has a say in this."""
    with dltoolkit.open(OUT) as run:
        timed = run.sql("SELECT max(dur_ns) FROM steps GROUP BY step ORDER BY step").to_series()
        events = run.sql("SELECT count(*) FROM events").item() / len(timed) / program.ranks
    clock = min([*OUT.glob("*.dltoolkit.json"), *OUT.glob("clock.txt")])
    unprofiled = statistics.median(json.loads(clock.read_text())["unprofiled_steps_ns"])
    steps = ", ".join(f"{ns / 1e6:.2f}" for ns in timed)
    print(f"  steps of {steps} ms; {unprofiled / 1e6:.2f} ms without a profiler", flush=True)
    if timed.max() > SPREAD * timed.min() + JITTER_NS:
        return "its steps are uneven"
    least, most = unprofiled / SPREAD, unprofiled * SPREAD + events * EVENT_NS
    if program.keeps_its_pace and not least - JITTER_NS < timed.median() < most + JITTER_NS:
        return "its steps disagree with the clock"
    return None


def pack(archive, private_names):
    files = [path for path in sorted(OUT.rglob("*")) if path.is_file()]
    for path in files:
        if found := [name for name in private_names if name.encode() in path.read_bytes()]:
            sys.exit(f"{path} holds {found[0]}")
    with lzma.open(archive, "w", filters=[XZ]) as file, tarfile.open(None, "w", file) as packed:
        for path in files:
            entry = tarfile.TarInfo(path.relative_to(OUT).as_posix())
            entry.size = path.stat().st_size
            with path.open("rb") as content:
                packed.addfile(entry, content)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recorder", type=Path, help="a checkout of the release that records")
    parser.add_argument("names", nargs="*", help="by default, those that have no archive")
    parser.add_argument("--in-namespaces", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.in_namespaces:
        unshare = ["unshare", "--map-root-user", "--mount", "--uts"]
        os.execvp("unshare", [*unshare, sys.executable, *sys.argv, "--in-namespaces"])
    private_names = hide_this_machine(options.recorder)
    os.environ["DLTOOLKIT_CACHE_DIR"] = f"{STAGE}/cache"
    missing = [name for name in PROGRAMS if not (FOLDER / f"{name}.tar.xz").exists()]
    refused = []
    for name in options.names or missing:
        print(name, flush=True)
        record(PROGRAMS[name])
        if cause := disturbance(PROGRAMS[name]):
            print(f"  not kept: {cause}")
            refused.append(name)
        else:
            pack(FOLDER / f"{name}.tar.xz", private_names)
    if refused:
        sys.exit(f"Record these again when the machine is quieter: {' '.join(refused)}")


if __name__ == "__main__":
    main()
