"""Ways to damage a file. Most keep its syntax, so that they get further than the first parser."""

import functools
import re
from collections import defaultdict

from ingest.xplane.xspace import varint

NUMBERS = [0, 1, 2, -1, 127, 10**6, 2**31 - 1, 2**31, 2**32, 4 * 10**15, 2**62, 2**63 - 1, -(2**63)]
TEXTS = [b"", b"\0", b"\xff", b"'", b'"', b"\\", b"{0}%s", b"(", b"-1", b"9" * 30, b"9" * 5000]
VALUES = [
    *(b"%d" % number for number in [*NUMBERS, 2**64, 10**40]),
    *b'0.5 1e308 -1e999 NaN nan null true "" "x" "7" "\'" "\\u0000" "\\ud800" "\xff"'.split(),
    *b'[] {} [[]] [null] [-1] [[1,[2]]] ["x"] {"a":1} [4611686018427387904,8]'.split(),
]
TOKENS = [
    *(bytes([octet]) for octet in b'"\\{}[],:\n\t\0\xff'),
    *(b"\x80" * 11, varint(-1), varint(2**31), b"\\ud800", b"nan", b'"ph":"', b'"traceEvents":['),
]
_KEY_OR_VALUE = re.compile(rb'("(?:[^"\\\n]|\\.)*+")(\s*:)?|-?\d[\d.]*+|\[[^"{}\[\]]*+\]')


def any_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8, 40])):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        size, token = rng.randrange(200), rng.choice(TOKENS)
        ways = {"bit": 20, "over": 12, "insert": 6, "delete": 4, "copy": 4, "cut": 1, "stutter": 1}
        match rng.choices(list(ways), list(ways.values()))[0]:
            case "bit":
                data[at : at + 1] = bytes(b ^ 1 << rng.randrange(8) for b in data[at : at + 1])
            case "over":
                data[at : at + len(token)] = token
            case "insert":
                data[at:at] = token
            case "delete":
                del data[at : at + size]
            case "copy":
                data[at:at] = data[other : other + size]
            case "cut":
                del data[at:]
            case "stutter":  # Finds what is recursive or quadratic.
                piece = data[at : at + rng.choice([1, 2, 1 + size])]
                data[at:at] = piece * (50_000 // (len(piece) or 1))
    return bytes(data)


def text_values(data, rng):
    """In JSON or a log, some values become extreme, of another type, or those of their kin."""
    edits = {}
    for spans in _some(_values_by_key(data), rng):
        kin = data[slice(*rng.choice(spans))]
        alike = re.sub(rb"\d+", lambda _: b"%d" % rng.choice(NUMBERS), kin, count=rng.randrange(3))
        new = rng.choice([rng.choice(VALUES), kin, alike, alike])
        edits |= dict.fromkeys(_share(spans, rng), new)
    data = bytearray(data)
    for (start, end), new in sorted(edits.items(), reverse=True):
        data[start:end] = new
    return bytes(data)


def protobuf_fields(data, rng):
    """Some fields, at any depth, change or vanish or repeat. All lengths stay right."""
    edits = {}
    for fields in _some(_fields_by_path(data), rng):
        (tag, value), kin = rng.choice(fields)[1:], rng.choice(fields)[2]
        extreme = rng.choice(TEXTS) if tag & 7 == 2 else rng.choice(NUMBERS) % 2**64
        stranger = (rng.randrange(1, 64) << 3, rng.choice(NUMBERS))
        new = rng.choice(
            [[(tag, extreme)]] * 4
            + [[(tag, kin)], [], [(tag, value), (tag, kin)], [(tag, value), stranger]]
            + [[(tag, any_bytes(value, rng) if tag & 7 == 2 else value + 1)]]
        )
        edits |= {place: new for place, _, _ in _share(fields, rng)}
    for place, new in sorted(edits.items(), reverse=True):
        data = _edit(data, place, new)
    return data


def _some(groups, rng):
    """A rare key or field is as likely as a common one."""
    return rng.choices(groups, k=rng.choice([1, 4, 8, 24])) if groups else []


def _share(places, rng):
    return rng.choices(places, k=min(len(places), rng.choice([1, 1, 3, 30, 100])))


@functools.lru_cache(256)
def _values_by_key(data):
    groups, key = defaultdict(list), None
    for match in _KEY_OR_VALUE.finditer(data):
        if match[2]:
            key = match[1]
        else:
            groups[key].append(match.span())
    return list(groups.values())


@functools.lru_cache(256)
def _fields_by_path(data):
    groups = defaultdict(list)

    def walk(message, path, place):
        for index, (tag, value) in enumerate(_parse(message)):
            groups[*path, tag].append(((*place, index), tag, value))
            if tag & 7 == 2:
                walk(value, (*path, tag), (*place, index))

    walk(data, (), ())
    return list(groups.values())


def _edit(message, place, new):
    fields, (index, *deeper) = _parse(message), place
    if deeper:
        tag, value = fields[index]
        new = [(tag, _edit(value, deeper, new))]
    fields[index : index + 1] = new
    return b"".join(varint(tag) + _encode(tag & 7, value) for tag, value in fields)


def _encode(wire_type, value):
    if wire_type == 2:
        return varint(len(value)) + value
    return (value % 2**64).to_bytes(8, "little") if wire_type == 1 else varint(value)


def _parse(message):
    """Its tags and values; none if it is text or anything else."""
    fields, at = [], 0
    while at < len(message):
        tag, at = _varint(message, at)
        if tag < 8 or tag & 7 > 2:
            return []
        if tag & 7 == 1:
            value, at = int.from_bytes(message[at : at + 8], "little"), at + 8
        else:
            value, at = _varint(message, at)
        if tag & 7 == 2:
            value, at = message[at : at + value], at + value
        fields.append((tag, value))
    return fields if at == len(message) else []


def _varint(data, at):
    value = 0
    for size, octet in enumerate(data[at : at + 10]):
        value |= (octet & 127) << 7 * size
        if octet < 128:
            return value, at + size + 1
    return 0, len(data) + 1
