"""Time `dltoolkit analyze` beside `nsys stats` on an export of a million kernels.

    python benchmarks/nsight.py EXPORT.sqlite

The input is synthetic: the given export with its kernels, copies, calls and ranges repeated.
"""

import argparse
import math
import shutil
import sqlite3
import statistics
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from compare import Contender

from dltoolkit.ingest.nsight.convert import find_nsys

KINDS = ("KERNEL", "MEMCPY", "MEMSET", "RUNTIME")
TABLES = (*(f"CUPTI_ACTIVITY_KIND_{kind}" for kind in KINDS), "NVTX_EVENTS")


def grow(path: Path, kernels: int) -> int:
    """Repeats the later half of the recording, which has no start-up. Gives the new count."""
    with closing(sqlite3.connect(path)) as db, db:
        first, last = db.execute(f"SELECT min(start), max(end) FROM {TABLES[0]}").fetchone()
        middle = (first + last) // 2
        calls = f"SELECT min(correlationId), max(correlationId) FROM {TABLES[3]}"
        least, most = db.execute(f"{calls} WHERE start BETWEEN {middle} AND {last}").fetchone()
        chosen = f"correlationId BETWEEN {least} AND {most}"
        count = f"SELECT count(*) FROM {TABLES[0]}"
        had, each = (db.execute(count + where).fetchone()[0] for where in ("", f" WHERE {chosen}"))
        for table in TABLES:
            if not (names := [row[1] for row in db.execute(f"PRAGMA table_info({table})")]):
                continue
            where = chosen if "correlationId" in names else f"start >= {middle} AND end <= {last}"
            db.execute(f"CREATE TEMP TABLE part AS SELECT * FROM {table} WHERE {where}")
            for turn in range(1, 1 + math.ceil((kernels - had) / each)):
                shifts = dict.fromkeys(("start", "end"), turn * (last - middle))
                shifts["correlationId"] = turn * most
                values = [f'"{n}" + {shifts[n]}' if n in shifts else f'"{n}"' for n in names]
                db.execute(f"INSERT INTO {table} SELECT {', '.join(values)} FROM part")
            db.execute("DROP TABLE part")
        return int(db.execute(count).fetchone()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path)
    parser.add_argument("--kernels", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    nsys = find_nsys() or sys.exit("nsys is not on PATH.")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(shutil.copyfile(options.export, Path(folder, "grown.sqlite")))
        print(f"{grow(path, options.kernels):,} kernels, {path.stat().st_size / 1e6:.0f} MB")
        reports = "cuda_gpu_kern_sum,cuda_api_sum"
        contenders = [
            Contender(
                "dltoolkit analyze", [sys.executable, "-m", "dltoolkit", "analyze", str(path)]
            ),
            Contender("nsys stats", [nsys, "stats", "--report", reports, str(path)]),
        ]
        for _ in range(options.repeats):
            for contender in contenders:
                contender.run()
    for contender in contenders:
        wall, cpu = map(statistics.median, (contender.seconds, contender.cpu_seconds))
        print(f"{contender.name}: {wall:.1f} s, {cpu:.1f} CPU s, {max(contender.megabytes):.0f} MB")


if __name__ == "__main__":
    main()
