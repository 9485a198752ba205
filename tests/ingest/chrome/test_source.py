"""Compressed streams give what they hold, and say when they are broken."""

import gzip
import random
import zlib

import pytest
import zstandard
from ingest.chrome.chrome_cases import document, event

import dltoolkit
from dltoolkit.common.errors import TraceError
from dltoolkit.ingest.source import open_source

DATA = b"".join(b"%d," % n for n in random.Random(1).choices(range(10**6), k=100_000))


def drain(tmp_path, content):
    (path := tmp_path / "file").write_bytes(content)
    progress = []
    with open_source(path, progress.append) as source:
        blocks = list(iter(lambda: source.read(70_001), b""))
    assert {len(block) for block in blocks[:-1]} <= {70_001}
    assert sum(progress) <= len(content)
    return b"".join(blocks), source.damage


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress])
def test_members_are_joined_and_padding_is_ignored(tmp_path, compress):
    content = compress(DATA) + compress(b"") + compress(b"end") + b"\0" * 40_000
    assert drain(tmp_path, content) == (DATA + b"end", None)


@pytest.mark.parametrize("size", [5, 32_768, 100_001, -8, -1])
def test_a_cut_gzip_gives_all_that_zlib_finds(tmp_path, size):
    content = gzip.compress(DATA, 1)[:size]
    data, damage = drain(tmp_path, content)
    assert data == zlib.decompressobj(31).decompress(content)
    assert f"cut off at byte {len(content):,}" in damage


def test_a_corrupt_block_loses_nothing_before_it(tmp_path):
    writer = zlib.compressobj(1, wbits=31)
    content = writer.compress(DATA) + writer.flush(zlib.Z_FULL_FLUSH) + b"\xff" * 100
    data, damage = drain(tmp_path, content)
    assert data == DATA
    assert "gzip stream is corrupt" in damage


def test_junk_after_a_zstd_frame_is_reported(tmp_path):
    data, damage = drain(tmp_path, zstandard.compress(DATA) + b"junk" * 9)
    assert data == DATA
    assert "zstd stream is corrupt" in damage


def test_a_wrong_checksum_is_damage_even_if_the_text_parses(tmp_path):
    content = bytearray(gzip.compress(document([event(1)])))
    content[-8] ^= 1
    (path := tmp_path / "any name").write_bytes(content)
    with dltoolkit.open(path) as run:
        assert run.sql("SELECT name FROM events").item() == "op1"
        assert "may hold wrong values" in run.warnings[0]
    with pytest.raises(TraceError, match=r"corrupt.*--strict"):
        dltoolkit.open(path, strict=True)
