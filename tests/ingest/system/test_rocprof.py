"""rocprofv3, on one synthetic process in each of its formats."""

import pytest
from ingest.system import system_files as files
from ingest.system.system_files import US, rocpd, rocprof_csv, rocprof_json

import dltoolkit

WORK = """SELECT step, d.name, g.name, device, stream, d.start_ns, dur_ns, blocks, direction,
    d.start_ns - launch_ns FROM device_events d JOIN devices g USING (device) ORDER BY d.start_ns"""
EXPECTED = [
    (step, name, files.MODEL, 1, 5, start + after * US, dur * US, blocks, direction, delay * US)
    for step, start in enumerate(files.STARTS)
    for name, after, dur, blocks, direction, delay in [
        ("Memcpy HtoD", 20, 50, None, "HtoD", 10),
        (files.KERNEL, 100, 800, 8, None, 80),
    ]
]


def work(path, **options):
    with dltoolkit.open(path, **options) as run:
        return run.sql(WORK).rows(), run.warnings


@pytest.mark.parametrize("write", [rocprof_json, rocprof_csv, rocpd])
def test_each_format_gives_the_same_tables(tmp_path, write):
    assert work(write(tmp_path)) == (EXPECTED, [])


def test_a_folder_with_every_format_is_read_once(tmp_path):
    for write in (rocprof_csv, rocprof_json, rocpd):
        write(tmp_path)
        assert work(tmp_path) == (EXPECTED, [])


def test_any_csv_file_stands_for_the_set_and_a_changed_one_is_noticed(tmp_path):
    rocprof_csv(tmp_path)
    calls = tmp_path / "77_hip_api_trace.csv"
    assert work(calls) == (EXPECTED, [])
    (tmp_path / "77_memory_copy_trace.csv").unlink()
    assert work(calls) == (EXPECTED[1::2], [])


def test_a_csv_file_of_an_earlier_run_is_left_out(tmp_path):
    rocprof_csv(tmp_path, later_ns=-60 * 10**9)
    stale = (calls := tmp_path / "77_hip_api_trace.csv").read_text()
    kernels = rocprof_csv(tmp_path)
    calls.write_text(stale)
    found, warnings = work(kernels)
    assert {row[-1] for row in found} == {None}
    assert "Left out 77_hip_api_trace.csv: its times are those of another run" in warnings[0]


def test_csv_as_people_save_it(tmp_path):
    path = rocprof_csv(tmp_path)
    text = path.read_text()
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert work(path) == (EXPECTED, [])
    for start, *_ in files.KERNELS:
        text = text.replace(str(start), f"{start:.5E}")
    path.write_text(text)
    with pytest.raises(dltoolkit.TraceError, match="A spreadsheet rounds them"):
        work(path)


@pytest.mark.parametrize("lost", [30, 85])  # In a number, and inside the quoted name.
def test_a_cut_csv_file_keeps_its_whole_rows(tmp_path, lost):
    path = rocprof_csv(tmp_path)
    path.write_text(path.read_text()[:-lost])
    found, warnings = work(path)
    assert found == EXPECTED[:-1] and "is cut off" in warnings[0]
    with pytest.raises(dltoolkit.TraceError, match="--strict"):
        work(path, strict=True)


def test_files_named_by_rank_are_one_run_whenever_their_nodes_booted(tmp_path):
    for rank in (0, 1):
        rocprof_csv(tmp_path, f"rank{rank}_", later_ns=rank * 10**15)
    with dltoolkit.open(tmp_path) as run:
        assert run.sql("SELECT rank FROM traces ORDER BY 1")["rank"].to_list() == [0, 1]


def test_rocpd_knows_its_rank(tmp_path):
    path = rocpd(tmp_path, OMPI_COMM_WORLD_RANK="3", OMPI_COMM_WORLD_SIZE="8")
    with dltoolkit.open(path) as run:
        assert run.sql("SELECT rank, world_size FROM traces").rows() == [(3, 8)]
