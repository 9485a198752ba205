"""Play a graph: every moment comes as early as its dependencies allow."""

from dataclasses import dataclass

import numpy as np

from dltoolkit.analyses.replay.columns import Array
from dltoolkit.analyses.replay.graph import DependencyGraph

MOST_LAPS = 4
SETTLED = 0.002  # Of a lap.


@dataclass
class Durations:
    """All that a change can alter."""

    host: Array  # The work in each piece of the hosts' timelines.
    device: Array  # The length of each piece of device work.
    present: Array  # Whether that work exists at all.
    blocks: Array  # Whether each wait holds the host.
    floor: Array  # For each lane, work that was moved aside but must still fit into a lap.
    loader: Array  # For each lane, what a lap's batches take to make, if that sets the pace.

    def copy(self) -> "Durations":
        return Durations(*(values.copy() for values in vars(self).values()))


def recorded(graph: DependencyGraph) -> Durations:
    return Durations(
        np.where(graph.pieces.waiting, 0, graph.pieces.dur),
        graph.work.dur.copy(),
        np.ones(len(graph.work), bool),
        np.ones(len(graph.waits), bool),
        np.zeros(len(graph.lanes)),
        np.zeros(len(graph.lanes)),
    )


class Engine:
    def __init__(self, graph: DependencyGraph) -> None:
        self.graph = graph
        self._a, self._b = graph.edges.a.tolist(), graph.edges.b.tolist()
        self._on_host = np.flatnonzero(graph.edges.until > graph.edges.since)
        self._work_at = np.full(graph.nodes, len(graph.work))
        self._work_at[graph.work.node] = np.arange(len(graph.work))

    def weights(self, durations: Durations) -> Array:
        edges, places = self.graph.edges, self.graph.pieces.place
        done = np.cumsum(durations.host) - durations.host
        lag = edges.lag * np.append(durations.present, True)[self._work_at[edges.b]]
        weights: Array = lag + np.append(durations.device, 0)[edges.work]
        weights[self._on_host] += np.interp(edges.until[self._on_host], places, done)
        weights[self._on_host] -= np.interp(edges.since[self._on_host], places, done)
        weights[~np.append(durations.blocks, True)[edges.wait]] = -np.inf
        return weights

    def earliest(self, weights: list[float], state: Array) -> Array:
        """Each node's time in one lap that begins with `state`."""
        start = np.full(self.graph.nodes, -np.inf)
        start[self.graph.carried.into] = state
        times = start.tolist()
        for a, b, weight in zip(self._a, self._b, weights, strict=True):
            if (time := times[a] + weight) > times[b]:
                times[b] = time
        return np.array(times)

    def latest(self, weights: list[float], deadlines: Array) -> Array:
        """The latest that each node can come in a lap that must end by `deadlines`."""
        end = np.full(self.graph.nodes, np.inf)
        end[self.graph.carried.out] = deadlines
        times = end.tolist()
        for a, b, weight in zip(self._a[::-1], self._b[::-1], weights[::-1], strict=True):
            if (time := times[b] - weight) < times[a]:
                times[a] = time
        return np.array(times)

    def by_lane(self, values: Array) -> Array:
        """The most of these values of `carried`, among each lane's host and working streams."""
        carried = self.graph.carried
        most = np.full(len(self.graph.lanes), -np.inf)
        np.maximum.at(most, carried.lane[carried.ends], values[carried.ends])
        return most

    def step_ns(self, durations: Durations, repeats: bool) -> float:
        """The mean step. Steps that repeat are played in a loop, until their pace has settled.

        So the work that one step leaves unfinished overlaps the next, as it does in a long run.
        """
        carried, lanes = self.graph.carried, self.graph.lanes
        weights = self.weights(durations).tolist()
        state = self.earliest(weights, carried.first)[carried.out]
        pace = self.by_lane(state) - carried.first[np.searchsorted(carried.into, lanes.start)]
        for _ in range(MOST_LAPS - 1 if repeats else 0):
            before, state = state, self.earliest(weights, state)[carried.out]
            earlier, pace = pace, self.by_lane(state - before)
            even = pace + self.by_lane(before - state) <= SETTLED * pace
            if (even | (abs(pace - earlier) <= SETTLED * pace)).all():
                break
        return float(np.max([pace, durations.floor, durations.loader], axis=0) @ lanes.weight)

    def error_ns(self) -> tuple[float, float]:
        """The mean step as recorded, and how far the unchanged replay is from it.

        The host and the device are each checked, and the worse counts.
        """
        carried, lanes = self.graph.carried, self.graph.lanes
        state = self.earliest(self.weights(recorded(self.graph)).tolist(), carried.first)
        hosts = np.searchsorted(carried.into, lanes.start)
        ends = state[carried.out]
        off = [(ends - carried.last)[hosts], self.by_lane(ends) - self.by_lane(carried.last)]
        worst = np.where(abs(off[0]) > abs(off[1]), *off)
        sign = 1 if worst @ lanes.weight >= 0 else -1
        took = self.by_lane(carried.last) - carried.first[hosts]
        return float(took @ lanes.weight), sign * float(abs(worst) @ lanes.weight)
