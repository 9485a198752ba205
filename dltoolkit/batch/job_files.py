"""What `sacct`, or a CSV file, says of jobs. What is unclear is unknown, and a warning says why."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from dltoolkit.batch import job_cells
from dltoolkit.batch.job_cells import DAY, Reader, UnclearError
from dltoolkit.common.errors import DLToolkitError, reason
from dltoolkit.db.database import Row

SACCT = (
    "SLURM_TIME_FORMAT=%s sacct -aXDP "
    "-o JobID,JobIDRaw,JobName,User,Account,AllocTRES,Elapsed,Start"
)
# PowerShell writes the second. Excel writes the third, as which nearly any bytes can be read.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
MAX_TITLE_LINES = 30

_UNKNOWN = {"", "unknown", "none", "n/a", "invalid", "#n/a", "-", "(null)"}
_NO_NUMBER = {"na", "nan", "nat", "null"}  # These may be somebody's name.
_STEP = re.compile(r"([\d_+]+)\.(\d+|batch|extern|int.*|\w*\+)")
_TOTAL = re.compile(r"(?i)(grand |sub)?(totals?|sum|summe|gesamt\w*|average|mean)\b[^_-]*")


@dataclass(frozen=True)
class _Sheet:
    names: list[str]  # The headings, in small letters only.
    rows: dict[int, list[str]]  # By their line in the file.
    of_slurm: bool  # As sacct printed it.
    widths: list[int] | None = None  # If the columns have fixed ones.


def _cells(reader: Reader) -> Callable[[list[str], _Sheet], Reader]:
    return lambda column, sheet: reader


_IDS = "jobid job slurmjobid jobnumber id jobidraw"
# column: [(headings, what makes the reader of such a column)]. The first that has a value counts.
_COLUMNS: dict[str, list[tuple[str, Callable[[list[str], _Sheet], Reader]]]] = {
    "job_id": [(_IDS, _cells(job_cells.job_id))],
    "raw_id": [("jobidraw", _cells(job_cells.job_id))],
    "job_name": [("jobname name", _cells(str))],
    "user": [("user username", _cells(str))],
    "account": [("account project", _cells(str))],
    "gpus": [
        ("gpus gpu ngpus numgpus gpucount allocgpus", _cells(job_cells.count)),
        ("alloctres allocgres reqtres", _cells(job_cells.resources)),
    ],
    "elapsed_ns": [
        ("elapsedraw elapseds elapsedsec elapsedseconds seconds", _cells(job_cells.lasting(1))),
        ("elapsed elapsedtime", lambda column, sheet: job_cells.durations(column, sheet.of_slurm)),
        ("elapsedmin elapsedminutes minutes", _cells(job_cells.lasting(60))),
        ("elapsedh elapsedhours hours", _cells(job_cells.lasting(3600))),
        ("elapsedd elapseddays days", _cells(job_cells.lasting(DAY))),
    ],
    "started": [("start started starttime", lambda column, sheet: job_cells.times(column))],
}
_TEXTS = ("job_name", "user", "account")
_OF_AN_ATTEMPT = ("started", "elapsed_ns", "gpus", "gpu_share")
_ZONE_SECONDS = 900  # Any two time zones differ by a multiple of this, and by about a day at most.
_NEEDED = {"gpus": "AllocTRES (GPUs)", "elapsed_ns": "Elapsed"}


def read(paths: Iterable[Path], warnings: list[str]) -> list[Row]:
    """Rows of the table `jobs`. The attempts of a requeued job are one row, and steps are none."""
    attempts: dict[str, dict[object, Row]] = defaultdict(dict)
    for path in paths:
        for job_id, rows in _jobs(path, warnings).items():
            known = attempts[job_id]
            if not all(row["started"] for row in (*rows, *known.values())):
                # Nothing tells the attempts of two files apart, so the later file corrects.
                said = {k: v for row in known.values() for k, v in row.items() if v is not None}
                rows = [_corrected(said, row) for row in rows]
                known.clear()
            for row in rows:
                key = row["started"] or ("undated", row["elapsed_ns"])
                known[key] = _corrected(known.get(key, {}), row)
    jobs = [_summed(list(known.values())) for known in attempts.values()]
    if reused := [job_id for job_id, job in zip(attempts, jobs, strict=True) if job is None]:
        warnings.append(
            f"Job {reused[0]}{_more(reused)}: left out, since several users had this id. Give the "
            "jobs of one cluster, and of the time in which the traces were made."
        )
    return [job for job in jobs if job]


def continued(job: Row, stored: Row) -> Row:
    """The job with the attempts that only an earlier command was told of."""
    if not job["attempts"] or len({job["user"], stored["user"]} - {None}) > 1:
        return job
    earlier = [attempt | {"started": str(attempt["started"])} for attempt in stored["attempts"]]
    others = [old for old in earlier if not any(_is_same(old, new) for new in job["attempts"])]
    if not others:
        return job
    attempts = sorted(others + job["attempts"], key=lambda attempt: attempt["started"])
    return _summed([job | attempt | {"attempts": [attempt]} for attempt in attempts]) or job


def _is_same(one: Row, other: Row) -> bool:
    """Attempts never overlap. A start without a zone may have been read in another one."""
    first, second = sorted((one, other), key=lambda attempt: attempt["started"])
    starts = [datetime.fromisoformat(attempt["started"]) for attempt in (first, second)]
    apart = (starts[1] - starts[0]).total_seconds()
    shifted = apart <= DAY and not apart % _ZONE_SECONDS
    overlap = not apart or apart * 1e9 < first["elapsed_ns"]
    return bool(overlap or (shifted and one["elapsed_ns"] == other["elapsed_ns"]))


def _corrected(earlier: Row, later: Row) -> Row:
    return {key: earlier.get(key) if value is None else value for key, value in later.items()}


def _summed(attempts: list[Row]) -> Row | None:
    """`gpus` times `gpu_share` times `elapsed_ns` is the sum of that product over the attempts."""
    if len(attempts) == 1:
        return attempts[0]
    if len({row["user"] for row in attempts} - {None}) > 1:
        return None
    job: Row = {
        key: next((r[key] for r in attempts if r[key] is not None), None) for key in attempts[0]
    }
    job["started"] = min(filter(None, (row["started"] for row in attempts)), default=None)
    job["attempts"] = [attempt for row in attempts for attempt in row["attempts"] or ()] or None
    ran = [row for row in attempts if row["elapsed_ns"] != 0] or attempts
    if any(row["elapsed_ns"] is None for row in ran):
        return job | {"elapsed_ns": None}
    job["elapsed_ns"] = sum(row["elapsed_ns"] for row in ran)
    if any(row["gpus"] is None for row in ran):
        return job | {"gpus": None, "gpu_share": None}
    job["gpus"] = max(row["gpus"] for row in ran)
    held = sum(row["gpus"] * row["gpu_share"] * row["elapsed_ns"] for row in ran)
    return job | {"gpu_share": held / (job["gpus"] * job["elapsed_ns"]) if held else 1.0}


def _jobs(path: Path, warnings: list[str]) -> dict[str, list[Row]]:
    sheet = _sheet(path)
    doubts: dict[str, list[str]] = defaultdict(list)  # The places, by what is wrong there.
    records = _records(sheet, doubts)
    columns = {name: _column(name, sheet, records, doubts) for name in _COLUMNS}
    if lacking := [heading for name, heading in _NEEDED.items() if not _places(name, sheet)]:
        warnings.append(f"{path}: has no column {' or '.join(lacking)}.")
    if not records:
        warnings.append(f"{path}: lists no job.")
    jobs = defaultdict(list)
    for line, cells in records.items():
        row = {name: values.get(line) for name, values in columns.items()}
        row["gpus"], row["gpu_share"] = row["gpus"] or (None, None)
        # A spreadsheet's row may be a total, or a correction with another start.
        is_attempt = sheet.of_slurm and row["started"] and row["elapsed_ns"] is not None
        row["attempts"] = [{key: row[key] for key in _OF_AN_ATTEMPT}] if is_attempt else None
        if row["job_id"]:
            jobs[row["job_id"]].append(row)
        elif not any(cells[place] for place, _ in _places("job_id", sheet)):
            doubts["has no job id"].append(f"line {line}")
    for fault, places in doubts.items():
        warnings.append(f"{path}: left out {places[0]}{_more(places)}: it {fault}.")
    lengths = {i: {r["elapsed_ns"] for r in rows if not r["started"]} for i, rows in jobs.items()}
    if undated := [job_id for job_id, found in lengths.items() if len(found) > 1]:
        warnings.append(
            f"{path}: job {undated[0]}{_more(undated)} has several rows without a start. They were "
            "added up, as the attempts of a requeued job."
        )
    return jobs


def _more(places: list[str]) -> str:
    return f" (and {len(places) - 1:,} more)" if places[1:] else ""


def _places(name: str, sheet: _Sheet) -> list[tuple[int, Callable[[list[str], _Sheet], Reader]]]:
    return [
        (sheet.names.index(heading), make)
        for headings, make in _COLUMNS[name]
        for heading in headings.split()
        if heading in sheet.names
    ]


def _column(
    name: str, sheet: _Sheet, records: dict[int, list[str]], doubts: dict[str, list[str]]
) -> dict[int, Any]:
    """The values that can be read, by line."""
    values: dict[int, Any] = {}
    unknown = _UNKNOWN if name in _TEXTS else _UNKNOWN | _NO_NUMBER
    for place, make in _places(name, sheet):
        texts = {n: row[place] for n, row in records.items() if row[place].lower() not in unknown}
        reader = make(list(texts.values()), sheet)
        for line, text in texts.items():
            try:
                if line in values:
                    continue
                if sheet.widths and len(text) == sheet.widths[place] and text.endswith("+"):
                    raise UnclearError("was cut short by sacct. Give it -P")
                values[line] = reader(text)
            except UnclearError as error:
                doubts[str(error)].append(f"{text!r} in line {line}")
    return values


def _records(sheet: _Sheet, doubts: dict[str, list[str]]) -> dict[int, list[str]]:
    """The rows that are jobs: no steps, totals or repeated headings."""
    size, at = len(sheet.names), _places("job_id", sheet)[0][0]
    records = {}
    for line, cells in sheet.rows.items():
        first = next(filter(None, cells), "")
        if not first.strip("-= ") or _names(cells) == sheet.names:
            continue
        ids = "".join(cells[at : at + 1])
        if _TOTAL.fullmatch(first) and (cells.index(first) == at or not re.match(r"\d", ids)):
            continue
        if (extra := len(cells) - size) > 0 and not any(cells[size:]) and not sheet.of_slurm:
            del cells[size:]
        elif extra > 0 and sheet.of_slurm and "jobname" in sheet.names:
            name = sheet.names.index("jobname")  # sacct does not quote one with its separator.
            cells[name : name + extra + 1] = ["|".join(cells[name : name + extra + 1])]
        if len(cells) == size:
            records[line] = cells
        else:
            doubts[f"does not have the heading's {size} cells"].append(f"line {line}")
    # `7.0` is a step of job 7 if that is listed, and otherwise job 7 saved as a decimal number.
    listed = {cells[at] for cells in records.values()}
    return {line: row for line, row in records.items() if not _is_step(row[at], listed, sheet)}


def _is_step(job_id: str, listed: set[str], sheet: _Sheet) -> bool:
    step = _STEP.fullmatch(job_id)
    return bool(step and (step[1] in listed or not step[2].isdecimal() or sheet.widths))


def _names(cells: Iterable[str]) -> list[str]:
    return [re.sub("[^a-z]", "", cell.lower()) for cell in cells]


def _sheet(path: Path) -> _Sheet:
    """The table that starts at the first line which names a job's id and something more."""
    import charset_normalizer

    try:
        found = charset_normalizer.from_path(path, cp_isolation=ENCODINGS, threshold=10)
        text = min(found, key=lambda match: match.encoding == "cp1252", default="")
        lines = list(io.StringIO(str(text).replace("\0", ""), newline=None))
        for top, heading in enumerate(lines[:MAX_TITLE_LINES]):
            sheet = _split(lines[top:], top + 1) if re.search("(?i)job|id", heading) else None
            named = [name for name in _COLUMNS if sheet and _places(name, sheet)]
            if sheet and "job_id" in named and named[1:]:
                return sheet
    except (OSError, csv.Error) as error:
        raise DLToolkitError(f"{path}: cannot be read: {reason(error)}.") from error
    raise DLToolkitError(
        f"{path}: has no heading with the column JobID and others. Give a CSV file, as text in "
        f"UTF-8, or the output of: {SACCT}"
    )


def _split(lines: list[str], first: int) -> _Sheet:
    heading = lines[0]
    if lines[1:] and re.fullmatch(r" *-[- ]+\n", lines[1]):  # sacct's columns, underlined.
        spans = [match.span() for match in re.finditer("-+", lines[1])]
        rows = {n: [line[a:b].strip() for a, b in spans] for n, line in enumerate(lines, first)}
        return _Sheet(_names(rows.pop(first)), rows, True, [b - a for a, b in spans])
    separator = max("|,;\t", key=heading.count)
    of_slurm = separator == "|" and '"' not in heading
    quoting: Any = csv.QUOTE_NONE if of_slurm else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True)
    rows = {}
    for cells in reader:
        rows[first + reader.line_num - 1] = [cell.strip() for cell in cells]
    return _Sheet(_names(rows.pop(min(rows))), rows, of_slurm)
