"""Job ids in paths, and what `sacct` or a CSV file says of jobs."""

import codecs
import contextlib
import csv
import json
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from dltoolkit.common.errors import DLToolkitError, reason
from dltoolkit.db.database import Row

SACCT = "sacct -aXP -o JobID,JobIDRaw,JobName,User,Account,AllocTRES,Elapsed,Start"

# An array's index is short, unlike the date or the time that may follow an id.
_NAMED_ID = re.compile(r"(?i)(?<![a-z])(?:slurm|job)(?:[-_]?id)?[-_=.]?(\d+(?:_\d{1,5}(?!\d))?)")
_UNKNOWN = {"", "unknown", "none", "n/a", "invalid"}

# A bare number in a path is an id only if the job is known, and only at the start of a name or the
# end of a folder's: PyTorch puts a process id into the names of its files.
_MATCHES = r"""
WITH summaries AS MATERIALIZED ({summaries}), known AS MATERIALIZED ({jobs}),
guesses AS (
    SELECT run_id, named, unnest(ids) AS id, generate_subscripts(ids, 1) AS place FROM (
        SELECT run_id, job_id AS named, if(job_id IS NOT NULL, [split_part(job_id, '_', 1), job_id],
            [regexp_extract(part, '^(\d{{4,}}(_\d{{1,5}})?)($|[-_.])', 1)
                || regexp_extract(part, '^\D.*[-_](\d{{5,}})$', 1)
                FOR part IN string_split(source, '/')
                IF NOT regexp_matches(part, '(^|\D)20\d\d([01]\d[0-3]\d)?($|\D)')]) AS ids
        FROM summaries)
), matches AS (
    SELECT run_id, arg_max(job_id, place) AS matched
    FROM guesses JOIN (SELECT job_id, unnest([job_id, raw_id]) AS id FROM known) USING (id)
    -- An array's own id is the raw id of one of its tasks, which says nothing of the others.
    WHERE (contains(named, '_') AND contains(job_id, '_') AND named <> job_id) IS NOT TRUE
    GROUP BY run_id
)"""

# Where Slurm does not account for GPUs, every job seems to have had none.
_JOINED = """
SELECT *, if(basis = 'device', gpu_hours * recoverable_share, NULL) AS recoverable_gpu_hours FROM (
    SELECT s.* REPLACE (
            coalesce(matched, s.job_id) AS job_id, coalesce(j.started, s.started) AS started),
        job_name, j.user, account, coalesce(nullif(j.gpus, 0), traced_gpus, j.gpus) AS gpus,
        elapsed_ns, coalesce(nullif(j.gpus, 0), traced_gpus, j.gpus) * (elapsed_ns / 3.6e12)
            / count(*) OVER (PARTITION BY matched) AS gpu_hours
    FROM summaries s LEFT JOIN matches USING (run_id) LEFT JOIN known j ON j.job_id = matched)
ORDER BY run_id"""


def joined(summaries: str, jobs: str) -> str:
    """The SELECT of `runs`, from those of the runs' own rows and of `jobs`."""
    return _MATCHES.format(summaries=summaries, jobs=jobs) + _JOINED


def matched(summaries: str, jobs: str) -> str:
    """The SELECT of each `run_id` whose job is among `jobs`, with that job's id as `matched`."""
    return _MATCHES.format(summaries=summaries, jobs=jobs) + " FROM matches"


def job_id_noted(notes: Path) -> str | None:
    """From the notes of `dltoolkit record`."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        if isinstance(job_id := json.loads(notes.read_bytes())["slurm_job_id"], str):
            return job_id
    return None


def job_id_in(path: str) -> str | None:
    """The innermost id such as `slurm-123`, `job_123_4` or `jobid=123`."""
    found = _NAMED_ID.findall(path)
    return _plain(found[-1]) if found else None


def _plain(job_id: str) -> str:
    return re.sub(r"(?<![^_])0+(?=\d)", "", job_id)


def _count(text: str) -> int:
    if not (0 <= float(text) < 1e9 and float(text).is_integer()):
        raise ValueError(text)
    return int(float(text))


def _gpus(text: str) -> int:
    """From `cpu=8,gres/gpu:a100=4,gres/gpu=4`, which names them twice, or from `gpu:a100:4`."""
    if total := re.search(r"gres/gpu=(\d+)", text):
        return _count(total[1])
    return sum(map(_count, re.findall(r"\bgpu(?::[^=,:]+)?[=:](\d+)(?![^,(])", text)))


def _seconds(text: str, unit: int = 1) -> int:
    text = re.sub(r"^(\d+),(\d\d?|\d{4,})$", r"\1.\2", text)  # 1,500 could be either.
    if not 0 <= float(text) * unit < 1e9:
        raise ValueError(text)
    return round(float(text) * unit * 1000) * 10**6


def _elapsed(text: str) -> int:
    """Slurm's `[DAYS-][HOURS:]MINUTES:SECONDS`, or seconds."""
    if match := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+\.?\d*)", text):
        units = (86_400, 3600, 60, 1)
        return sum(_seconds(n, unit) for n, unit in zip(match.groups("0"), units, strict=True))
    return _seconds(text)


def _time(text: str) -> str:
    if re.fullmatch(r"\d{10}", text):
        return f"{datetime.fromtimestamp(int(text), UTC):%F %T}"
    time = datetime.fromisoformat(text)
    return f"{time.astimezone(UTC) if time.tzinfo else time:%F %T}"


# column: [(headings in small letters only, how to read them)]. The first that has a value counts.
_COLUMNS: dict[str, list[tuple[str, Callable[[str], object]]]] = {
    "job_id": [("jobid job slurmjobid id jobidraw", _plain)],
    "raw_id": [("jobidraw", _plain)],
    "job_name": [("jobname name", str)],
    "user": [("user username", str)],
    "account": [("account project", str)],
    "gpus": [
        ("gpus gpu ngpus numgpus gpucount allocgpus", _count),
        ("alloctres allocgres reqtres", _gpus),
    ],
    "elapsed_ns": [
        ("elapsedraw elapseds elapsedsec elapsedseconds seconds", _seconds),
        ("elapsed elapsedtime", _elapsed),
        ("elapsedh elapsedhours hours", lambda text: _seconds(text, 3600)),
    ],
    "started": [("start started starttime", _time)],
}


def read(path: Path, warnings: list[str]) -> list[Row]:
    """Rows of the table `jobs`. A job's steps, such as `123.batch`, are left out."""
    try:
        lines = _lines(path.read_bytes())
        heading, *records = list(_split(lines)) or [[]]
    except (OSError, csv.Error) as error:
        raise DLToolkitError(f"{path}: cannot be read: {reason(error)}.") from error
    names = [re.sub("[^a-z]", "", name.lower()) for name in heading]
    readers = {
        column: [(names.index(n), parse) for ns, parse in ways for n in ns.split() if n in names]
        for column, ways in _COLUMNS.items()
    }
    if not readers["job_id"]:
        raise DLToolkitError(
            f"{path}: its first line names no column JobID. "
            f"Give a CSV file, or the output of: {SACCT}"
        )
    if lacking := [c for c in ("gpus", "elapsed_ns") if not readers[c]]:
        what = " or ".join(
            {"gpus": "AllocTRES (GPUs)", "elapsed_ns": "Elapsed"}[c] for c in lacking
        )
        warnings.append(f"{path}: has no column {what}.")
    rows, doubts = [], list[str]()
    for number, cells in enumerate(records, 2):
        if (extra := len(cells) - len(names)) > 0 and "|" in lines[0] and "jobname" in names:
            at = names.index("jobname")  # sacct does not quote a name that holds its separator.
            cells[at : at + extra + 1] = ["|".join(cells[at : at + extra + 1])]
        if len(cells) != len(names):
            doubts += [f"row {number} has {len(cells)} cells, not {len(names)}"] * any(cells)
            continue
        row = {c: _value(cells, ways, doubts, number) for c, ways in readers.items()}
        if row["job_id"] and not re.fullmatch(
            r"[\d_+]+\.(\d+|batch|extern|int.*|\w*\+)", str(row["job_id"])
        ):
            rows.append(row)
    if doubts:
        more = f", and {len(doubts) - 1:,} more" if doubts[1:] else ""
        warnings.append(f"{path}: left out what cannot be read: {doubts[0]}{more}. Try: {SACCT}")
    return rows


def _lines(content: bytes) -> list[str]:
    """PowerShell writes UTF-16. Excel writes Windows-1252, and may name its separator first."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", errors="replace").encode()
    lines = []
    for line in content.removeprefix(codecs.BOM_UTF8).strip(b"\r\n").splitlines():
        try:
            lines.append(line.decode())
        except UnicodeDecodeError:
            lines.append(line.decode("cp1252", errors="replace"))
    return (lines[1:] if lines and re.fullmatch(r"sep=.", lines[0]) else lines) or [""]


def _value(
    cells: list[str], ways: list[tuple[int, Callable[[str], object]]], doubts: list[str], row: int
) -> object:
    for place, parse in ways:
        if (text := cells[place].strip()).lower() not in _UNKNOWN:
            try:
                if parse is _gpus and text.endswith("+"):  # sacct cut it to the column's width.
                    raise ValueError(text)
                return parse(text)
            except ValueError:
                doubts.append(f"{text!r} in row {row}")
    return None


def _split(lines: list[str]) -> Iterator[list[str]]:
    if lines[1:] and re.fullmatch(r"[- ]+", lines[1]):  # sacct's columns, underlined.
        spans = [match.span() for match in re.finditer("-+", lines[1])]
        return ([line[a:b].strip() for a, b in spans] for line in lines[:1] + lines[2:])
    if "|" in lines[0]:
        return (line.split("|") for line in lines)
    return csv.reader(lines, delimiter=max(",;\t", key=lines[0].count))
