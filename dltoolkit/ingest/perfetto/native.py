"""One pass over a trace's packets, which spools their records in file order."""

import contextlib
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import TracePacket

from dltoolkit.ingest.perfetto import framing, kineto
from dltoolkit.ingest.perfetto.clocks import Clocks
from dltoolkit.ingest.perfetto.counters import spool_counters
from dltoolkit.ingest.perfetto.events import decode_events
from dltoolkit.ingest.perfetto.gpu import Gpu
from dltoolkit.ingest.perfetto.header import HEADER_FIELDS, collect_metadata
from dltoolkit.ingest.perfetto.legacy import apply_legacy
from dltoolkit.ingest.perfetto.losses import Losses
from dltoolkit.ingest.perfetto.pairing import Pairing
from dltoolkit.ingest.perfetto.sequences import STATE_FIELDS, Batch, Sequences
from dltoolkit.ingest.perfetto.slices import spool_slices
from dltoolkit.ingest.perfetto.spool import Spool
from dltoolkit.ingest.perfetto.tracks import Tracks
from dltoolkit.ingest.perfetto.wire import Messages
from dltoolkit.ingest.source import Source
from dltoolkit.ingest.stage import Stage

_READ = """track_event gpu_render_stage_event gpu_counter_event timestamp timestamp_clock_id
    trusted_packet_sequence_id sequence_flags incremental_state_cleared previous_packet_dropped"""
# Records of the tracing service and of the machine, in which there are no events to miss.
_BOOKKEEPING = """trusted_uid trusted_pid first_packet_on_sequence machine_id trace_uuid
    trace_config trace_stats ftrace_stats service_event synchronization_marker extension_descriptor
    trace_provenance track_event_range_of_interest chrome_metadata process_tree cpu_info"""
_KNOWN = {*_READ.split(), *_BOOKKEEPING.split(), *STATE_FIELDS, *HEADER_FIELDS}
_ROCPROF_CATEGORIES = {"kernel_dispatch", "memory_copy", "hip_api", "hsa_api"}


@dataclass(frozen=True)
class Decoded:
    spool: Spool
    tracks: Tracks
    clocks: Clocks
    metadata: dict[str, Any]
    losses: Losses
    pairing: Pairing


def decode(source: Source, stage: Stage) -> Decoded:
    tracks, clocks, losses = Tracks(), Clocks(), Losses()
    sequences = Sequences(tracks, clocks, losses)
    metadata: dict[str, Any] = {}
    pairing = Pairing.BY_TIME
    with contextlib.closing(Spool(stage)) as spool:
        gpu = Gpu(tracks, spool)
        for packets in framing.batches(source, losses):
            _count_unknown(packets, losses)
            collect_metadata(packets, metadata)
            batch = sequences.follow(packets)
            events = decode_events(batch, tracks)
            apply_legacy(batch, events, tracks, spool)
            spool_counters(batch, events, tracks, spool)
            gpu.spool_counters(batch)
            try:
                spool_slices(batch, events, spool)
                gpu.spool_stages(batch)
            except (pa.ArrowCapacityError, pa.ArrowInvalid) as error:
                raise stage.refusal("a few megabytes of it expand to over 2 GB of text.") from error
            if _ROCPROF_CATEGORIES.intersection(events.category.words) and _has_corr_id(batch):
                pairing = Pairing.BY_POSITION
    if sequences.stage_names >= kineto.STAGE_CATEGORIES.keys():
        pairing = Pairing.IN_TURN
    return Decoded(spool, tracks, clocks, metadata, losses, pairing)


def _has_corr_id(batch: Batch) -> bool:
    """rocprofv3's SDK interns this name. Tools that convert its traces order events by time."""
    return any("corr_id" in s.interned["debug_annotation_names"].values() for s in batch.states)


def _count_unknown(packets: Messages, losses: Losses) -> None:
    for number in packets.field_numbers:
        field = TracePacket.DESCRIPTOR.fields_by_number.get(number)
        if (name := field.name if field else f"packet field {number}") not in _KNOWN:
            losses.unknown[name] += len(packets.rows_with(number))
