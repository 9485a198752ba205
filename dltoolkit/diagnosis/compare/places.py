"""Pairs the places of two versions of a program, whose files may have moved and been edited."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import takewhile

from dltoolkit.common.places import Source, source_of
from dltoolkit.db.database import Row

VAGUE_SHARE = 0.1

_Line = tuple[str | None, int]  # Function and number.


class Places:
    """Gives a place of either run the name that it has in both: by choice, that of the later run.

    A function is one place if either run does not know its lines, as in a fused kernel.
    """

    def __init__(self, before: list[Row], after: list[Row]) -> None:
        before, after = ([row for row in side if row["source_file"]] for side in (before, after))
        self._files = _pair_files(_functions(before), _functions(after))
        before = [row | {"source_file": self._file(row["source_file"])} for row in before]
        self._whole = _without_lines(before) | _without_lines(after)
        old, new = _by_file(before), _by_file(after)
        self._moved = {
            (file, was): now
            for file in old.keys() & new.keys()
            for was, now in _pair_lines(old[file], new[file])
        }

    def after(self, source: Source | None) -> Source | None:
        if source and (not source.exact or (source.file, source.function) in self._whole):
            return Source(source.file, None, source.function, False)
        return source

    def before(self, source: Source | None) -> Source | None:
        """A line that is gone has `exact` false, so that it is not the line now in its place."""
        if source is None:
            return None
        moved = self.after(replace(source, file=self._file(source.file)))
        if moved is None or moved.line is None:
            return moved
        if now := self._moved.get((moved.file, (moved.function, moved.line))):
            return Source(moved.file, now[1], now[0], True)
        return replace(source, exact=False)

    def of_rows(self, before: list[Row], after: list[Row]) -> list[list[tuple[Source | None, Row]]]:
        return [
            [(self.before(source_of(row)), row) for row in before],
            [(self.after(source_of(row)), row) for row in after],
        ]

    def _file(self, file: str) -> str:
        return self._files.get(file, file)


def _without_lines(rows: list[Row]) -> set[tuple[str, str | None]]:
    """The functions in which a good part of the time has no exact line."""
    balance: dict[tuple[str, str | None], float] = defaultdict(float)
    for row in rows:
        vague = row["source_line"] is None or not row["source_exact"]
        balance[row["source_file"], row["source_function"]] += row.get("ns", 0) * (
            vague - VAGUE_SHARE
        )
    return {function for function, ns in balance.items() if ns > 0}


def _functions(rows: list[Row]) -> dict[str, set[str | None]]:
    files = defaultdict(set)
    for row in rows:
        files[row["source_file"]].add(row["source_function"])
    return files


def _pair_files(
    before: dict[str, set[str | None]], after: dict[str, set[str | None]]
) -> dict[str, str]:
    """By the longest common ending. A last file on each side with like functions was renamed."""
    named = defaultdict(list)
    for file in after:
        named[_parts(file)[0]].append(file)
    likeness = sorted(
        (-sum(takewhile(bool, map(str.__eq__, _parts(old), _parts(new)))), old, new)
        for old in before
        for new in named[_parts(old)[0]]
    )
    pairs: dict[str, str] = {}
    free = set(after)
    for _, old, new in likeness:
        if old not in pairs and new in free:
            pairs[old] = new
            free.remove(new)
    if len(left := before.keys() - pairs.keys()) == len(free) == 1:
        old, new = left.pop(), free.pop()
        if len(before[old] & after[new]) * 2 >= len(before[old] | after[new]):
            pairs[old] = new
    return pairs


def _parts(file: str) -> list[str]:
    return re.split(r"[/\\]", file)[::-1]


def _by_file(rows: Iterable[Row]) -> dict[str, dict[_Line, list[Row]]]:
    files: dict[str, dict[_Line, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row["source_exact"] and row["source_line"] is not None:
            files[row["source_file"]][row["source_function"], row["source_line"]].append(row)
    return files


def _pair_lines(
    before: dict[_Line, list[Row]], after: dict[_Line, list[Row]]
) -> Iterator[tuple[_Line, _Line]]:
    """Lines are known by their text, or by their operators where a run did not save it."""
    by_text = all(any(rows[0]["code"] for rows in side.values()) for side in (before, after))

    def look(line: _Line, rows: list[Row]) -> object:
        operators = frozenset(filter(None, (row.get("operator") for row in rows)))
        return line[0], (by_text and rows[0]["code"]) or operators

    old, new = (sorted(side, key=lambda line: (line[1], line[0] or "")) for side in (before, after))
    looks = [look(line, before[line]) for line in old], [look(line, after[line]) for line in new]
    for _, a, a_end, b, b_end in difflib.SequenceMatcher(
        None, *looks, autojunk=False
    ).get_opcodes():
        if a_end - a == b_end - b:  # The same, or edited in place.
            pairs = zip(old[a:a_end], new[b:b_end], strict=True)
            yield from ((was, now) for was, now in pairs if was[0] == now[0])
        else:
            yield from _unmoved(old[a:a_end], new[b:b_end], before, after)


def _unmoved(
    old: list[_Line],
    new: list[_Line],
    before: dict[_Line, list[Row]],
    after: dict[_Line, list[Row]],
) -> Iterator[tuple[_Line, _Line]]:
    """Of a rewritten stretch, the lines that kept their number, unless their text differs."""
    for line in set(old) & set(new):
        texts = {before[line][0]["code"], after[line][0]["code"]} - {None}
        if len(texts) < 2:
            yield line, line
