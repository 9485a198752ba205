"""Cut a stream into batches of whole packets, with compressed packets opened in their place."""

import io
from collections.abc import Iterable, Iterator

import numpy as np
import zstandard
from isal import isal_zlib
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import TracePacket

from dltoolkit.db.arrays import Flags, Ints
from dltoolkit.ingest.perfetto.losses import MALFORMED, Losses
from dltoolkit.ingest.perfetto.sniff import PACKET_TAG
from dltoolkit.ingest.perfetto.wire import Buffer, Messages
from dltoolkit.ingest.source import Source

BATCH_BYTES = 2 << 20
MAX_PACKET_BYTES = 256 << 20  # Perfetto's own limit. It also holds for an inflated packet.
MAX_COMPRESSION_DEPTH = 2
MAX_GAPS = 100  # Each costs another pass over a batch.
PROOF_DOUBLINGS = 3  # After a gap, reading resumes where 2**3 packets follow one another.

_GAP = "Bytes that are not packets and were passed over"
_COMPRESSED = ("compressed_packets", "zstd_compressed_packets")


def batches(source: Source, losses: Losses) -> Iterator[Messages]:
    return _flatten(iter(lambda: source.read(BATCH_BYTES), b""), source, losses, 0)


def framed(packets: Messages, first: int, stop: int) -> bytes:
    """A run of a batch's packets as they are in a file. A batch starts its buffer."""
    edges = [packets.end[row - 1] if row else 0 for row in (first, stop)]
    return packets.buffer.data[edges[0] : edges[1]]


def _flatten(
    pieces: Iterable[bytes], source: Source, losses: Losses, depth: int
) -> Iterator[Messages]:
    for packets in _cut(iter(pieces), losses):
        if not (compressed := packets.has(*_COMPRESSED)).any():
            yield packets
            losses.lose(MALFORMED, packets.buffer.malformed)
        else:
            opened = _opened(packets, compressed, losses, depth < MAX_COMPRESSION_DEPTH)
            yield from _flatten(_counted(opened, source), source, losses, depth + 1)


def _counted(pieces: Iterator[bytes], source: Source) -> Iterator[bytes]:
    for piece in pieces:
        source.count_unpacked(len(piece))
        yield piece


def _cut(pieces: Iterator[bytes], losses: Losses) -> Iterator[Messages]:
    data, wanted, gaps = b"", BATCH_BYTES, 0
    searching = ended = False
    while data or not ended:
        parts, size = [data], len(data)
        while size < wanted and not ended:
            parts.append(piece := next(pieces, b""))
            size, ended = size + len(piece), not piece
        data = b"".join(parts)
        links = _Links(Buffer(data))
        wanted = BATCH_BYTES
        if not searching and len(run := links.run()):
            yield Messages(links.buffer, TracePacket.DESCRIPTOR, links.body[run], links.end[run])
            data = data[links.end[run[-1]] :]
            continue
        unfinished = 0 if searching else links.unfinished_size()
        if unfinished and not ended:
            wanted = max(unfinished, len(data) + 1)
            continue
        resume = links.first_proven() if gaps < MAX_GAPS else None
        if resume is None and unfinished:
            losses.cut_bytes += len(data)
            return
        passed = len(data) if resume is None else resume
        losses.lose(_GAP, passed)
        data, searching, gaps = data[passed:], resume is None, gaps + (resume is not None)


class _Links:
    """Every byte that could start a packet, and the one that would start the next."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        self._at = np.flatnonzero(buffer.octets == PACKET_TAG)
        size, self.body = buffer.varints(self._at + 1)
        self._possible = (size >= 0) & (size <= MAX_PACKET_BYTES)
        self.end = self.body + size * self._possible
        self._whole = self._possible & (self.end <= buffer.size)
        self._none = len(self._at)
        following = np.searchsorted(self._at, self.end)
        linked = self._whole & (np.append(self._at, -1)[following] == self.end)
        self._next = np.append(np.where(linked, following, self._none), self._none)

    def _starts_with_packet(self) -> bool:
        return bool(len(self._at) and self._at[0] == 0 and self._possible[0])

    def run(self) -> Ints:
        """The whole packets that follow one another from the first byte, by pointer doubling."""
        if not self._starts_with_packet():
            return self._at[:0]
        run, jump = np.zeros(1, np.int64), self._next
        while run[-1] != self._none:
            run, jump = np.concatenate([run, jump.take(run)]), jump.take(jump)
        run = run[run != self._none]
        whole: Ints = run[self._whole[run]]
        return whole

    def unfinished_size(self) -> int:
        """The size of a packet that starts at the first byte; 0 if none can."""
        return int(self.end[0]) if self._starts_with_packet() else 0

    def first_proven(self) -> int | None:
        jump = self._next
        for _ in range(PROOF_DOUBLINGS):
            jump = jump.take(jump)
        proven = np.flatnonzero(jump != self._none)
        return int(self._at[proven[0]]) if len(proven) else None


def _opened(packets: Messages, compressed: Flags, losses: Losses, allowed: bool) -> Iterator[bytes]:
    """The batch's bytes, with each compressed packet's content instead of it."""
    first = 0
    parsed = dict(packets.parsed(compressed)) if allowed else {}
    for row in np.flatnonzero(compressed).tolist():
        content = _inflate(parsed[row]) if row in parsed else None
        losses.lose("Compressed packets that cannot be opened", content is None)
        yield from filter(None, (framed(packets, first, row), content))
        first = row + 1
    if rest := framed(packets, first, len(packets)):
        yield rest


def _inflate(packet: TracePacket) -> bytes | None:
    try:
        if packet.HasField("compressed_packets"):
            inflater = isal_zlib.decompressobj()
            content = inflater.decompress(packet.compressed_packets, MAX_PACKET_BYTES)
            return content if inflater.eof else None
        frames = io.BytesIO(packet.zstd_compressed_packets)
        with zstandard.ZstdDecompressor().stream_reader(frames, read_across_frames=True) as stream:
            content = stream.read(MAX_PACKET_BYTES)
            return content if content and not stream.read(1) else None
    except (isal_zlib.error, zstandard.ZstdError):  # type: ignore[misc]
        return None
