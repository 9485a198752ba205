"""Batches on a real Dask cluster and a real Slurm, on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest
from batch_support import contents, leftovers, tiny, with_mishaps

import dltoolkit
from dltoolkit.batch.engines.base import OverdueError

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")
dask_engine = pytest.importorskip("dltoolkit.batch.engines.dask")

SLURM_PROGRAMS = ("slurmctld", "slurmd", "munged", "sbatch", "unshare", "ip")


def addresses(log):
    return set((log / "addresses").read_text().split())


def test_dask_survives_a_killed_worker_and_a_trace_that_always_kills(
    tmp_path, undisturbed, monkeypatch
):
    archive, expected = undisturbed
    for name, value in with_mishaps(tmp_path / "log", once="rank1", always="poison").items():
        monkeypatch.setenv(name, value)
    store, poison = tmp_path / "store", tiny(tmp_path / "poison.json")
    # Otherwise the cluster gives up a worker that is slow to start again.
    patient = dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with (
        patient,
        distributed.LocalCluster(
            host="127.0.0.1",
            n_workers=1,
            threads_per_worker=2,
            processes=True,
            dashboard_address="127.0.0.1:0",
            local_directory=tmp_path / "dask",
            scheduler_kwargs={"allowed_failures": 0, "dashboard": False},
        ) as cluster,
    ):
        result = dltoolkit.batch_into(
            poison, tmp_path / "other", scheduler=cluster.scheduler_address
        )
        assert [failure.kind for failure in result.failures] == ["crashed"]
        assert dltoolkit.batch_into(archive, store, scheduler=cluster.scheduler_address).added == 2
    assert (tmp_path / "log/once").exists()
    assert contents(store) == expected
    assert addresses(tmp_path / "log") == {"127.0.0.1"}


def test_a_dask_worker_gives_up_an_overdue_call():
    released = threading.Event()
    with pytest.raises(OverdueError):
        dask_engine.within(0.01, released.wait)
    released.set()
    assert dask_engine.within(600, lambda: 7) == 7
    with pytest.raises(ZeroDivisionError):
        dask_engine.within(600, lambda: 1 / 0)


def test_a_scheduler_that_is_not_there_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(dask_engine, "CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{closed.getsockname()[1]}", "", "inproc://a/1/1"):
            with pytest.raises(dltoolkit.DLToolkitError, match=f"{address}: the Dask cluster"):
                dltoolkit.batch_into(tiny(tmp_path / "t.json"), tmp_path / "s", scheduler=address)


def test_without_dask_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, dask_engine.__name__)
    with pytest.raises(dltoolkit.DLToolkitError, match=r"dltoolkit\[cluster\]"):
        dltoolkit.batch_into(tmp_path, tmp_path / "store", scheduler="tcp://127.0.0.1:1")


@pytest.fixture
def slurm():
    """Runs a shell script with a Slurm of its own, cut off from the network."""
    if lacking := [name for name in SLURM_PROGRAMS if not shutil.which(name)]:
        pytest.skip(f"Slurm cannot be started: there is no {', '.join(lacking)}")
    sealed = ["unshare", "--net", "--uts"]
    if os.getuid() or subprocess.run([*sealed, "true"], check=False).returncode:
        pytest.skip("Slurm cannot be started: that needs root, and a network namespace")
    with tempfile.TemporaryDirectory() as folder:  # Munge wants one that all can reach.
        os.chmod(folder, 0o755)

        def run(script, *arguments, **options):
            command = [*sealed, Path(__file__).with_name("slurm_up.sh"), folder, "bash", "-c"]
            command += [script, *arguments]
            done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
            assert Path(folder, "left").read_text() == ""
            return done

        yield run


def test_only_the_holder_of_the_batchs_own_key_is_heard(tmp_path):
    from dltoolkit.batch.engines import tls

    with (
        tls.credentials(tmp_path) as ours,
        distributed.LocalCluster(
            host="127.0.0.1",
            n_workers=0,
            security=ours,
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
    ):
        assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}
        address = cluster.scheduler_address
        distributed.Client(address, security=ours, set_as_default=False).close()
        other = distributed.Security.temporary()
        other.tls_ca_file = ours.tls_ca_file
        for way, security in ((address, other), (address.replace("tls:", "tcp:"), None)):
            with pytest.raises(OSError):
                distributed.Client(way, security=security, timeout=0.3, set_as_default=False)
    assert not list(tmp_path.iterdir())


def test_slurm_replaces_a_cancelled_job_and_a_killed_worker(tmp_path, undisturbed, slurm):
    archive, expected = undisturbed
    store, log = tmp_path / "the store", tmp_path / "log"
    environment = with_mishaps(log, once="rank1", cancel="slurm-11")
    batch = 'timeout 400 "$0" -m dltoolkit batch "$1" -o "$2" --slurm --workers 1 --time 00:10:00'
    script = f'{batch} --partition nowhere; echo "exit $?"; '
    script += f"{batch} --partition main --account science"
    done = slurm(script, sys.executable, archive, store, env=environment)
    assert done.stdout.startswith("exit 2\n2 runs added"), done.stdout + done.stderr
    assert "invalid partition" in done.stderr.lower()
    assert "Traceback" not in done.stderr
    assert (log / "once").exists()
    cancelled = (log / "cancel").read_text().strip()
    logs = {path.stem: path.read_text() for path in store.glob("batch/logs/*.log")}
    assert "CANCELLED" in logs.pop(cancelled)
    assert any("tls://127.0.0.1" in text for text in logs.values())
    assert contents(store) == expected
    assert leftovers(store) == []
    assert addresses(log) == {"127.0.0.1"}
