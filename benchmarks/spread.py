"""Copy the Kineto traces of a real run to more ranks: spread.py SRC DEST --ranks N.

SRC is a trace or a folder of them, which are used in turn. Each copy gets its own rank, and the
process groups that held the whole run hold the new one. Times stay, so copies keep perfect pace.
"""

import argparse
import gzip
import json
import re
from pathlib import Path

_RANK = re.compile(rb'("distributedInfo"\s*:\s*\{[^{}]*?"rank"\s*:\s*)\d+')
_WORLD = re.compile(rb'"world_size"\s*:\s*(\d+)')
LISTED_RANKS = 30  # In an event, PyTorch shortens a longer list.


def _resized(path: Path, ranks: int) -> bytes:
    data = path.read_bytes()
    text = gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data
    if not (_RANK.search(text) and (world := _WORLD.search(text))):
        raise SystemExit(f"{path}: states no rank and world size")
    old, new = (json.dumps(list(range(size))).encode() for size in (int(world[1]), ranks))
    short = new
    if ranks > LISTED_RANKS:
        short = str([*range(LISTED_RANKS - 1), ..., ranks - 1]).replace("Ellipsis", "...").encode()
    text = text.replace(b'"ranks": ' + old, b'"ranks": ' + new)
    text = text.replace(b'Ranks": "%s"' % old, b'Ranks": "%s"' % short)
    sizes = rb'("(?:world_size|pg_size|Group size)"\s*:\s*)%s\b' % world[1]
    return re.sub(sizes, rb"\g<1>%d" % ranks, text)


def spread(src: Path, dest: Path, ranks: int) -> None:
    paths = sorted(src.glob("*.json*")) if src.is_dir() else [src]
    dest.mkdir(parents=True, exist_ok=True)
    for first, path in enumerate(paths):
        text = _resized(path, ranks)
        end = _RANK.search(text).end()  # type: ignore[union-attr]
        rest = gzip.compress(text[end:], 1)  # Gzip members may follow each other.
        for rank in range(first, ranks, len(paths)):
            start = gzip.compress(_RANK.sub(rb"\g<1>%d" % rank, text[:end]))
            (dest / f"rank{rank}.json.gz").write_bytes(start + rest)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("src", type=Path)
    parser.add_argument("dest", type=Path)
    parser.add_argument("--ranks", type=int, default=256)
    options = parser.parse_args()
    spread(options.src, options.dest, options.ranks)
