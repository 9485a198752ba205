"""Job data from sacct and CSV files: the clean file's values, or a warning that says why not."""

import time

import duckdb
import pytest

import dltoolkit
from dltoolkit.batch import index, job_files
from dltoolkit.store import layout

HOUR = 3600 * 10**9


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Gives the rows of some files, and their warnings, on a machine in California."""

    def rows_and_warnings(*texts):
        paths = [tmp_path / f"jobs{number}" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text, encoding="utf-8")
        return job_files.read(paths, warnings := []), "\n".join(warnings)

    with monkeypatch.context() as patch:
        patch.setenv("TZ", "PST8PDT,M3.2.0,M11.1.0")
        time.tzset()
        yield rows_and_warnings
    time.tzset()


def values(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]


@pytest.mark.parametrize(
    "text",
    [
        "JobID|JobName|User|Account|AllocTRES|Elapsed\n"
        "7|a|b|ann|hep|cpu=8,gres/gpu:a100=4,gres/gpu=4,gres/gpumem=9|1-02:00:00\n"
        "7.batch|batch||hep|cpu=8|1-02:00:00\n7.0|python||hep|gres/gpu=1|00:10\n",
        "JobID|User|Account|AllocTRES|ElapsedRaw|\n7|ann|hep|gres/gpu:a=1,gres/gpu:b=3|93600|\n",
        "JobID         User Account AllocGRES     Elapsed\n"
        "------------ ----- ------- --------- -----------\n"
        "7              ann     hep gpu:v1:4   1-02:00:00\n"
        "7.ext+                 hep     gpu:4  1-02:00:00\n",
        "\ufeffjob_id,user,project,gpus,elapsed\r\n7,ann,hep,4,26:00:00\r\n\r\n",
        "job_id,user,account,gpus,elapsed\n7.0,ann,hep,4.0,93600.0\n",
        "GPU jobs, March\n\njob_id,user,account,gpus,elapsed\n7,ann,hep,4,93600\nTotal,,,4,93600\n",
        "user,job_id,account,gpus,elapsed\nann,7,hep,4,1 days 02:00:00\nTotal,,,4,26:00:00\n",
        "job_id,user,account,gpus,elapsed_days\n7,ann,hep,4,1.08333333333333\n",
        "JobID|User|Account|GPUs|Elapsed\n7|ann|hep|4|1-02:00\n" * 2,
        'Job ID;User;Account;GPUs;Elapsed hours;Note\n7;ann;hep;4.0;26;"a;b"\n',
    ],
)
def test_forms_of_job_data(tmp_path, text):
    (tmp_path / "jobs").write_text(text, encoding="utf-8")
    (row,) = job_files.read([tmp_path / "jobs"], warnings := [])
    values = [row[key] for key in ("job_id", "user", "account", "gpus", "elapsed_ns")]
    assert (values, warnings) == (["7", "ann", "hep", 4, 26 * HOUR], [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_files_saved_on_windows(tmp_path, encoding):
    text = "sep=;\r\nJobID;User;GPUs;Hours\r\n7;Müller;1;1,5\r\n;;;\r\n"
    (tmp_path / "jobs").write_bytes(text.encode(encoding))
    (row,) = job_files.read([tmp_path / "jobs"], warnings := [])
    assert (row["user"], row["elapsed_ns"], warnings) == ("Müller", 1.5 * HOUR, [])


@pytest.mark.parametrize("name", ["José", "Ørsted", "François Müller", "nan"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_name_survives_each_encoding(tmp_path, name, encoding):
    (tmp_path / "jobs").write_text(f"JobID|User|AllocTRES\n7|{name}|gres/gpu=1\n", encoding)
    assert job_files.read([tmp_path / "jobs"], [])[0]["user"] == name


def test_utf8_is_not_taken_for_another_encoding(read):
    assert read("job_id,user\n1,ann\n2,啡抠涪策\n")[0][1]["user"] == "啡抠涪策"


@pytest.mark.parametrize(
    ("column", "cell", "key", "said"),
    [
        ("AllocTRES", "billing=8+", "gpus", "cut short"),
        ("gpus", "1.5", "gpus", "whole number"),
        ("elapsed", "soon", "elapsed_ns", "length of time"),
        ("elapsed", "-5", "elapsed_ns", "length of time"),
        ("elapsed", "0.0833333", "elapsed_ns", "may be in days"),
        ("elapsed", "7,200", "elapsed_ns", "thousands separator"),
        ("elapsed", "2:30", "elapsed_ns", "hours and minutes"),
        ("elapsed", "2:00:00 AM", "elapsed_ns", "[D-]HH:MM:SS"),
        ("start", "3/4/2025 10:00", "started", "day or the month"),
    ],
)
def test_what_is_unclear_is_unknown_and_the_cause_is_named(read, column, cell, key, said):
    rows, warnings = read(f"job_id;{column}\n7;{cell}\n")
    assert values(rows, "job_id", key) == [("7", None)]
    assert f"{cell!r} in line 2" in warnings and said in warnings


def test_what_sacct_cut_to_its_columns_is_not_taken_for_a_name_or_an_id(read):
    rows, warnings = read(
        "JobID             User  GPUs    Elapsed\n"
        "------------ --------- ----- ----------\n"
        "4711         research+     4   02:00:00\n"
        "4712               c++     4   02:00:00\n"
        "12345678_10+       bob     1   02:00:00\n"
    )
    assert values(rows, "job_id", "user", "gpus") == [("4711", None, 4), ("4712", "c++", 4)]
    assert (
        "'12345678_10+' in line 5 (and 1 more): it was cut short by sacct. Give it -P" in warnings
    )


def test_ids_that_a_spreadsheet_took_for_numbers(read):
    rows, warnings = read("id;gpus\n101.0;1\n102,00;1\n4,711;1\n1.234.567;1\n1.2E+07;1\n4.712;1\n")
    assert values(rows, "job_id") == [("101",), ("102",), ("4711",), ("1234567",)]
    assert "rounded" in warnings and "'4.712' in line 7" in warnings


@pytest.mark.parametrize(
    "spelled",
    [
        "2025-03-04T14:30:00",
        "2025-03-04T22:30:00Z",
        "1741127400",
        "2025/03/04 14:30",
        "04.03.2025 14:30",
        "3/4/2025 2:30 PM\n8;3/13/2025 9:00 AM",
        "4/3/2025 14:30\n8;13/3/2025 9:00",
        "4-Mar-25 14:30",
        "Tuesday, March 4, 2025 2:30:00 PM",
        "45720.6041666667",
    ],
)
def test_a_start_is_kept_in_utc_however_it_is_spelled(read, spelled):
    assert read(f"id;start\n7;{spelled}\n")[0][0]["started"] == "2025-03-04 22:30:00"


def test_attempts_add_up_across_files_and_a_repeated_one_counts_once(read):
    heading = "JobID|User|AllocTRES|Elapsed|Start\n"
    running, ended = (f"7|ann|gres/gpu=4|{hours}:00:00|1741082400\n" for hours in (5, 20))
    again = "7|ann|gres/gpu=4|01:00:00|1741168800\n7|ann||00:00:00|1741255200\n"
    rows, warnings = read(heading + running, heading + ended + again + again)
    assert values(rows, "gpus", "gpu_share", "elapsed_ns") == [(4, 1, 21 * HOUR)]
    assert (rows[0]["started"], warnings) == ("2025-03-04 10:00:00", "")
    rows, warnings = read(heading + ended + again.replace("ann", "bob"))
    assert rows == [] and "several users" in warnings


@pytest.mark.parametrize(
    ("resources", "whole"),
    [
        ("gres/gpu:a100_3g.20gb=2,gres/gpu=2", 6 / 7),
        ("gres/gpu:2g.12gb=1,gres/gpu:a30=1,gres/gpu=2", 1.5),  # An A30 has four parts.
        ("gpu:1g.5gb:1", 1 / 7),
    ],
)
def test_mig_slices_are_parts_of_a_gpu(read, resources, whole):
    (row,), _ = read(f"JobID|AllocTRES\n7|{resources}\n")
    assert row["gpus"] * row["gpu_share"] == pytest.approx(whole)


def test_a_file_that_is_no_table_of_jobs_is_refused(read):
    with pytest.raises(dltoolkit.DLToolkitError, match="no heading with the column JobID"):
        read("PK\x03\x04\x00\x00")


def test_attempts_add_up_over_the_batches_of_several_nights(read, tmp_path):
    def told(*lines, heading="JobID|User|AllocTRES|Elapsed|Start"):
        index.add_jobs(tmp_path, read("\n".join([heading, *lines]))[0])
        select = "SELECT elapsed_ns / 3.6e12, gpus * gpu_share * elapsed_ns / 3.6e12"
        return duckdb.sql(f"{select} FROM '{tmp_path}/fleet/jobs.parquet'").fetchall()[0]

    layout.create(tmp_path)
    first, second = "7|ada|gres/gpu=4|02:00:00|1700000000", "7|ada|gres/gpu=2|06:00:00|1700090007"
    assert told(first.replace("02:00", "01:00")) == (1, 4)  # It was still running.
    assert told(first) == (2, 8)
    assert told(second) == told(second) == told(first, second) == told(first) == (8, 20)
    assert told(first.replace("1700000000", "1700028800")) == (8, 20)  # In another time zone.
    assert told("7,2,03:00:00", heading="job_id,gpus,elapsed") == (3, 6)
    assert told("7|bob|gres/gpu=1|01:00:00|1800000000") == (1, 1)  # The id was used again.
