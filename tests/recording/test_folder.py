"""Ranks agree on a folder without talking to each other."""

import pytest

from dltoolkit.recording.folder import Folder


def run_job(path, ranks, size, text):
    for rank in ranks:
        folder = Folder(path, rank, size)
        folder.claim()
        folder.notes.write_text(text)


def contents(path):
    return [file.read_text() for file in path.glob("*.json")]


@pytest.mark.parametrize(("old", "new"), [(2, 2), (2, 4), (4, 2), (1, 2), (2, 1)])
def test_jobs_never_mix(tmp_path, old, new):
    (tmp_path / "results.txt").write_text("the user's")
    run_job(tmp_path, range(old), old, "old")
    run_job(tmp_path, reversed(range(new)), new, "new")
    assert contents(tmp_path) == ["new"] * new
    assert contents(tmp_path / "earlier/1") == ["old"] * old
    assert (tmp_path / "results.txt").exists()


def test_only_the_last_rank_to_leave_reports(tmp_path):
    run_job(tmp_path, range(3), 3, "")
    assert [Folder(tmp_path, rank, 3).leave() for rank in (2, 0, 1)] == [False, False, True]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "4"}, (3, 4)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, (0, 1)),  # A batch script, without srun.
        (
            {"RANK": "5", "WORLD_SIZE": "8", "SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"},
            (5, 8),
        ),
    ],
)
def test_the_rank_comes_from_the_launcher(tmp_path, monkeypatch, variables, expected):
    monkeypatch.setattr("os.environ", variables)
    folder = Folder.of_this_process(tmp_path)
    assert (folder.rank, folder.world_size) == expected


def test_the_users_files_stay_even_in_folders_of_our_names(tmp_path):
    theirs = ["detail/notes.txt", "compile_log/mine.log", "timed_results.pt.trace.json"]
    for name in theirs:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("the user's")
    for _ in range(2):
        run_job(tmp_path, [0], 1, "ours")
        Folder(tmp_path).clock.write_text("ours")
    assert [(tmp_path / name).read_text() for name in theirs] == ["the user's"] * 3
    moved = {path.name for path in tmp_path.glob("earlier/**/*.*") if path.is_file()}
    assert moved == {"timed.dltoolkit.json", "clock.json", "0-of-1.started"}
