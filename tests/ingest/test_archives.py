"""Traces as they are archived, and folders that also hold what DLToolkit wrote."""

import bz2
import gzip
import io
import json
import lzma
import os
import sys
import tarfile
import zipfile

import pytest
from batch_support import Inline, tiny
from support import cli, event, select, write_trace

import dltoolkit
from dltoolkit.batch import engines, summary
from dltoolkit.ingest import archives, source
from dltoolkit.report import outputs

RANKS = "SELECT rank, dur_ns FROM device_events ORDER BY rank"
BOTH = [(0, 1000), (1, 2000)]


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as tar:
        for name, content in members.items():
            (info := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return data.getvalue()


COMPRESSORS = {
    "xz": lzma.compress,
    "bz2": bz2.compress,
    "zip": lambda data: zipped({"t.json": data, "__MACOSX/._t.json": b"\0\5"}),
}


@pytest.fixture
def ranks(tmp_path_factory):
    path = tmp_path_factory.mktemp("ranks") / "t"
    made = (tiny(path, pid=n + 1, rank=n, kernel_us=n + 1).read_bytes() for n in (0, 1))
    return dict(zip(("rank0.json", "rank1.json"), made, strict=True))


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    return folder


def test_compressed_ranks_are_one_run_for_analyze_and_batch(tmp_path, ranks, monkeypatch):
    monkeypatch.setattr(engines, "choose", lambda *_: Inline())
    monkeypatch.setattr(summary, "make", lambda run: {})
    for ending, compress in COMPRESSORS.items():
        (folder := tmp_path / "in" / ending).mkdir(parents=True)
        for name, data in ranks.items():
            (folder / f"{name}.{ending}").write_bytes(compress(data))
    assert select(tmp_path / "in/zip", RANKS) == BOTH
    result = dltoolkit.batch_into(tmp_path / "in", tmp_path / "store")
    assert (result.added, result.passed_over, result.failures) == (3, 0, [])
    assert select(tmp_path / "store", RANKS) == sorted(BOTH * 3)


@pytest.mark.parametrize("ending", COMPRESSORS)
def test_a_broken_stream_says_so(tmp_path, ending):
    data = os.urandom(20_000).hex().encode()
    packed = COMPRESSORS[ending](data)
    flipped = packed[:9000] + bytes([packed[9000] ^ 1]) + packed[9001:]
    for content, fault in ((packed, None), (flipped, "corrupt"), (packed[:-9], "cut off")):
        (path := tmp_path / f"t.json.{ending}").write_bytes(content)
        if (ending, fault) == ("zip", "cut off"):  # Its list of members is at its end.
            with pytest.raises(dltoolkit.TraceError, match="is damaged"):
                dltoolkit.open(path)
            continue
        with source.open_source(path) as opened:
            found = opened.read(1 << 20)
        assert fault in opened.damage if fault else (found, opened.damage) == (data, None)


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("job.zip", zipped),
        ("job.tar.xz", lambda members: lzma.compress(tarred(members))),
        ("no ending", lambda members: gzip.compress(tarred(members))),
    ],
)
def test_an_archive_is_read_as_its_folder(tmp_path, scratch, ranks, name, pack):
    deep = "scratch/me/project/runs/7"
    members = {f"{deep}/{rank}": data for rank, data in ranks.items()}
    (path := tmp_path / name).write_bytes(pack(members | {f"{deep}/log": b"epoch 1"}))
    with dltoolkit.open(path) as run:
        assert (run.sql(RANKS).rows(), run.warnings) == (BOTH, [])
        assert run.sql("SELECT min(path) FROM traces").item() == f"{path}/{deep}/rank0.json"
    assert sorted(os.listdir(tmp_path)) == sorted([name, "scratch"])
    assert os.listdir(scratch) == []


def test_an_archive_is_ingested_once_and_is_not_unpacked_for_a_cached_answer(
    tmp_path, ranks, monkeypatch
):
    monkeypatch.setattr("dltoolkit.store.origins.SETTLED_NS", 0)
    (tmp_path / "job").mkdir()
    (path := tmp_path / "job/traces.tar").write_bytes(tarred(ranks))
    run_id = dltoolkit.ingest_into(path, tmp_path / "store")
    assert dltoolkit.ingest_into(path, tmp_path / "store") == run_id
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(tarred(ranks))))
    for way in (tmp_path / "store", tmp_path / "job", "-", path):
        assert select(way, RANKS) == BOTH
    monkeypatch.setattr(archives, "unpack", None)
    assert select(path, RANKS) == BOTH


def test_what_an_archive_has_lost_is_named_by_its_member(tmp_path, scratch, ranks):
    whole = tarred({"../outside.json": b"{}"} | ranks)
    (path := tmp_path / "job.tar").write_bytes(whole[: whole.index(ranks["rank1.json"]) + 9])
    with dltoolkit.open(path) as run:
        assert run.sql(RANKS).rows() == BOTH[:1]
        said = " ".join(run.warnings)
    assert f"{path}/rank1.json: cannot be unpacked" in said
    assert "points outside" in said and str(scratch) not in said
    assert not list(tmp_path.rglob("outside.json"))
    with pytest.raises(dltoolkit.TraceError, match=r"job\.tar.*--strict"):
        dltoolkit.open(path, strict=True)


def test_an_archive_that_would_fill_the_disk_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "ANY_RATIO_BYTES", 1000)
    inner = zipped({f"{n}.json": b" " * 200_000 for n in range(4)})
    (path := tmp_path / "job.zip").write_bytes(zipped({"inner.zip": inner, "log": b""}))
    with pytest.raises(dltoolkit.TraceError, match=r"job\.zip: unpacks to over 500 times"):
        dltoolkit.open(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_text_in_any_encoding_of_json_becomes_utf8(tmp_path, encoding):
    (path := tmp_path / "t.json").write_text(text := '[{"name": "Größe 🙂"}]', encoding=encoding)
    with source.open_source(path) as opened:
        assert opened.read(100) == text.encode()


def test_a_wall_time_with_a_point_is_exact_and_the_c_locale_keeps_names(tmp_path):
    path = write_trace(tmp_path / "t.json", [event("cpu_op", "Größe", 1, 5)], baseTimeNanoseconds=7)
    path.write_text(path.read_text().replace(": 7,", ": 1700000000000000001.0,"))
    bare = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    query = "SELECT name, base_ns FROM ops, traces"
    done = cli("sql", path, query, "--format", "csv", env=bare, encoding="utf-8")
    assert done.stdout.split() == ["name,base_ns", "Größe,1700000000000000001"]


def test_exports_and_reports_in_a_runs_folder_change_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(engines, "choose", lambda *_: Inline())
    tiny((folder := tmp_path / "job") / "rank0/trace.json")
    with dltoolkit.open(folder) as run:
        report = run.analyze()
        for place in (folder, folder / "rank0"):
            run.export(place / "timeline.pftrace")
            (place / "trace_report.json").write_text(json.dumps(report.to_dict()))
            (place / "trace_report.md").write_text(report.to_markdown())
    with dltoolkit.open(folder) as run:
        assert run.analyze() == report
    result = dltoolkit.batch_into(folder, dry_run=True)
    assert [group.paths for group in result.planned] == [[str(folder / "rank0/trace.json")]]
    assert result.failures == []
    (folder / "rank0/trace.json").unlink()
    assert select(folder, "SELECT format FROM traces") == [("perfetto",)]


def test_tar_files_that_were_joined_lose_nothing_in_silence(tmp_path, ranks):
    (path := tmp_path / "job.tar").write_bytes(
        b"".join(tarred(dict([one])) for one in ranks.items())
    )
    with dltoolkit.open(path) as run:
        assert "another tar file follows" in " ".join(run.warnings)


def test_no_output_replaces_an_archive(tmp_path, ranks):
    (path := tmp_path / "job-4711").write_bytes(tarred(ranks))
    with pytest.raises(dltoolkit.StoreError, match="is an archive"):
        outputs.check(path, form="html")
