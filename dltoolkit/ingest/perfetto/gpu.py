"""Spool GPU render stages and GPU counter samples."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import InternedGpuRenderStageSpecification

from dltoolkit.db.arrays import NONE, Flags, Ints, to_arrow
from dltoolkit.ingest.perfetto import arguments, kineto
from dltoolkit.ingest.perfetto.arguments import Members, dumps, integers
from dltoolkit.ingest.perfetto.columns import Text, mapped
from dltoolkit.ingest.perfetto.events import UNTIMED
from dltoolkit.ingest.perfetto.sequences import UNDEFINED, Batch
from dltoolkit.ingest.perfetto.spool import Phase, Role, Scope, Spool
from dltoolkit.ingest.perfetto.tracks import Lane, Tracks
from dltoolkit.ingest.perfetto.wire import Messages, string


class Gpu:
    """Keeps the descriptions that are written inline, which hold for the whole file."""

    def __init__(self, tracks: Tracks, spool: Spool) -> None:
        self._tracks = tracks
        self._spool = spool
        self._inline: dict[str, dict[int, str]] = {"hw_queue": {}, "stage": {}, "counter": {}}

    def spool_stages(self, batch: Batch) -> None:
        packets, stages = batch.packets.children("gpu_render_stage_event", batch.usable)
        if not len(packets):
            return
        for _, event in stages.parsed(stages.has("specifications")):
            for kind in ("hw_queue", "stage"):
                names = [string(one.name) for one in getattr(event.specifications, kind)]
                self._inline[kind] |= dict(enumerate(names))
        state, gpu = batch.state[packets], stages.number("gpu_id")
        queue_id = stages.number("hw_queue_iid", stages.number("hw_queue_id"))
        queue, _ = self._described(batch, stages, state, "hw_queue")
        stage, compute = self._described(batch, stages, state, "stage")
        batch.losses.lose(UNDEFINED, np.sum(stages.has("stage_iid") & ~stage.present))

        def lane(gpu: int, number: int, code: int) -> int:
            name = queue.word(code) or f"queue {number}"
            return self._tracks.lane(Lane(pid=gpu, key=number, name=name))

        name = batch.text(stages, "name", "event_names", state)
        unnamed = stages.has("kernel_iid") & ~name.present
        kernel = batch.interned("compute_kernels", state, stages.number("kernel_iid"), unnamed)
        category = Text.mapped(
            lambda code, compute: kineto.stage_category(stage.word(code), compute),
            stage.codes,
            compute.astype(np.int64),
        )
        args = arguments.objects(len(stages), _arguments(batch, stages, state, gpu, queue_id))
        work = stages.has("event_id", "duration")  # The rest only hold descriptions.
        timed = batch.time_ns[packets] >= 0
        batch.losses.lose(UNTIMED, np.sum(work & ~timed))
        placed = queue.present | ~stages.has("hw_queue_iid")
        batch.losses.lose("GPU events on an undefined queue that were left out", np.sum(~placed))
        rows = np.flatnonzero(work & timed & placed)
        self._spool.add(
            "records",
            position=batch.first + packets[rows],
            lane=mapped(lane, gpu[rows], queue_id[rows], queue.codes[rows]),
            clock=batch.clock[packets[rows]],
            ts=batch.time_ns[packets[rows]],
            phase=Phase.WHOLE,
            dur_ns=stages.number("duration")[rows],
            stage_id=to_arrow(stages.number("event_id")[rows], stages.has("event_id")[rows]),
            name=name.otherwise(kernel).otherwise(stage)[rows].dictionary(),
            category=category[rows].dictionary(),
            args=args.take(to_arrow(rows)),
        )
        rows, ids = stages.numbers("event_wait_ids")
        position = batch.first + packets[rows]
        self._spool.add("points", position=position, scope=Scope.GPU, id=ids, role=Role.AWAITS)

    def _described(
        self, batch: Batch, stages: Messages, state: Ints, kind: str
    ) -> tuple[Text, Flags]:
        """The name of each event's queue or stage, and whether that is for compute work."""

        def name(index: int, iid: int, number: int) -> str | None:
            spec = specification(index, iid)
            return self._inline[kind].get(number) if spec is None else string(spec.name)

        def is_compute(index: int, iid: int) -> bool:
            spec = specification(index, iid)
            return spec is not None and spec.category == InternedGpuRenderStageSpecification.COMPUTE

        def specification(index: int, iid: int) -> Any:
            return batch.states[index].interned["gpu_specifications"].get(iid)

        iids, numbers = stages.number(f"{kind}_iid", NONE), stages.number(f"{kind}_id", NONE)
        return Text.mapped(name, state, iids, numbers), mapped(is_compute, state, iids) != 0

    def spool_counters(self, batch: Batch) -> None:
        """Samples keep their own times, though most describe the interval that ends there."""
        packets, events = batch.packets.children("gpu_counter_event", batch.usable)
        if not len(packets):
            return
        for _, event in events.parsed(events.has("counter_descriptor")):
            self._inline["counter"] |= _counter_names(event.counter_descriptor)

        def lane(index: int, iid: int, gpu: int, counter: int) -> int:
            names = self._inline["counter"]
            if interned := batch.states[index].interned["gpu_counter_descriptors"].get(iid):
                names, gpu = _counter_names(interned.counter_descriptor), interned.gpu_id or gpu
            name = names.get(counter) or f"gpu_counter({counter})"
            return self._tracks.lane(Lane(pid=gpu, name=name))

        rows, samples = events.children("counters", batch.time_ns[packets] >= 0)
        batch.losses.lose(UNTIMED, np.sum(events.has("counters") & (batch.time_ns[packets] < 0)))
        at = packets[rows]
        iids, gpus = events.number("counter_descriptor_iid", NONE), events.number("gpu_id")
        doubles = samples.number("double_value").view(np.float64)
        self._spool.add(
            "samples",
            lane=mapped(
                lane, batch.state[at], iids[rows], gpus[rows], samples.number("counter_id")
            ),
            clock=batch.clock[at],
            ts=batch.time_ns[at],
            value=np.where(samples.has("double_value"), doubles, samples.number("int_value")),
        )


def _counter_names(descriptor: Any) -> dict[int, str]:
    return {spec.counter_id: string(spec.name) for spec in descriptor.specs}


def _arguments(
    batch: Batch, stages: Messages, state: Ints, gpu: Ints, queue: Ints
) -> Iterator[Members]:
    rows, extra = stages.children("extra_data")
    keys = extra.text("name").map(kineto.argument_key)
    values = extra.text("value").otherwise(Text.repeat("", len(extra)))
    yield Members(rows, keys, values.map(lambda v: v if kineto.is_integer(v) else dumps(v)).plain())
    for key, fallback in (("device", gpu), ("stream", queue)):
        lacking = np.ones(len(stages), bool)
        lacking[rows[keys.equals(key)]] = False
        yield Members.named(key, (np.flatnonzero(lacking), integers(fallback[lacking])))
    rows, submissions = stages.numbers("submission_id")
    yield Members.named("submission_id", (rows, integers(submissions)))

    owners, launches = stages.children("launch")
    for key, field in (("grid", "grid_size"), ("block", "workgroup_size")):
        rows, size = launches.children(field)
        axes = [(np.arange(len(size)), integers(size.number(axis, 1))) for axis in "xyz"]
        yield Members.named(key, (owners[rows], arguments.lists(len(size), axes)))
    rows, given = launches.children("args")
    rows = owners[rows]
    keys = batch.text(given, "name", "compute_arg_names", state[rows])
    values = arguments.choose(len(given), arguments.scalars(batch, given, state[rows]))
    yield Members(rows, keys, values)
