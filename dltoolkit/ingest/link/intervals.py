"""Containment of intervals, in NumPy. In a forest of n rows, the index n stands for "none"."""

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


def find_parents(first: Flags, end: Ints, need: Ints) -> Ints:
    """For each row, the nearest earlier row of its track whose `end` reaches its `need`.

    Rows are sorted by track and start, and `first` marks each track's first row. A row's `need`
    is at most its `end`, or else is just past its start. Each row tries the one before it, then
    adopts that one's guess, so the distances double. The result has n + 1 entries.
    """
    n = len(end)
    end = np.append(end, np.iinfo(np.int64).max)
    parent = np.arange(-1, n)
    parent[np.append(first, True)] = n
    todo = np.flatnonzero(end[parent[:n]] < need)
    while len(todo):
        parent[todo] = guess = parent[parent[todo]]
        todo = todo[end[guess] < need[todo]]
    return parent


def nearest(parent: Ints, marked: Flags) -> Ints:
    """The closest marked row among each row and its ancestors; n + 1 entries."""
    n = len(marked)
    if not marked.any():
        return np.full(n + 1, n)
    up = np.where(np.append(marked, True), np.arange(n + 1), parent)
    while not np.array_equal(up, further := up[up]):
        up = further
    return up


def outermost(parent: Ints, marked: Flags) -> Ints:
    """The farthest marked row among each row and its ancestors; n + 1 entries."""
    n = len(marked)
    return nearest(parent, marked & (nearest(parent, marked)[parent[:n]] == n))


def running_at(start: Ints, end: Ints, times: Ints) -> Ints:
    """For each time, the last interval to start among those that are open; -1 if none is.

    Intervals are sorted by start. They need not nest.
    """
    n = len(start)
    parent = find_parents(np.arange(n) == 0, end, end)
    guess = np.searchsorted(start, times, side="right") - 1
    guess[guess < 0] = n
    end = np.append(end, np.iinfo(np.int64).max)
    todo = np.flatnonzero(end[guess] <= times)
    while len(todo):
        guess[todo] = parent[guess[todo]]
        todo = todo[end[guess[todo]] <= times[todo]]
    return np.where(guess == n, -1, guess)
