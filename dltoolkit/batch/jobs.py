"""Which job a run belongs to: by the id in its notes or its path, and the ids in `jobs`."""

import contextlib
import json
import re
from pathlib import Path

from dltoolkit.batch.job_cells import plain_id

# An array's index is short, unlike the date or the time that may follow an id.
_NAMED_ID = re.compile(r"(?i)(?<![a-z])(?:slurm|job)(?:[-_]?id)?[-_=.]?(\d+(?:_\d{1,5}(?!\d))?)")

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
            * coalesce(gpu_share, 1) / count(*) OVER (PARTITION BY matched) AS gpu_hours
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
    return plain_id(found[-1]) if found else None
