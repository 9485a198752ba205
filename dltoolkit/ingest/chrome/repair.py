"""Repair one JSON value. A reading counts only if the whole value then parses."""

import functools
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from dltoolkit.ingest.chrome.ledger import Ledger, Repair
from dltoolkit.ingest.chrome.syntax import is_valid, value_end

# The search for a reading stops after this many attempts, or fewer in a large value.
MAX_ATTEMPTS = 2000
MAX_PARSED_BYTES = 256 << 20
# After so many searches that ran out, a file's later ones get few attempts.
MAX_VAIN_SEARCHES, FEW_ATTEMPTS = 20, 40
MAX_STRING_ENDS = 256
MAX_SPELLINGS = 8

_ESCAPE = rb'\\(?:["\\/bfnrt]|u(?![dD][89a-fA-F])\w{4}|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)'
_ESCAPE = _ESCAPE.replace(rb"\w", rb"[0-9a-fA-F]")
_SOUND = re.compile(
    rb"""(?:[\s{}\]]++ | \[(?!\s*,) | :(?!\s*[,}]) | ,(?!\s*[,}\]])
    | "(?:[^"\\\x00-\x1f]++|%s|(?!))*+"(?=\s*[:,}\]])
    | (?:-?\d[\d.eE+-]*+|true|false|null)(?=\s*[,}\]])|(?!))*+"""
    % _ESCAPE,
    re.VERBOSE,
)
_WORD = rb"(?i:N/A|[+-]?(?:nan(?:\(\w*\))?|inf(?:inity)?))"
_NOT_A_NUMBER = re.compile(_WORD + rb"(?=\s*[,}\]])")
_KEYED_WORD = re.compile(rb':(?<=[\w)%%]":)\s*(%s)\s*[,}]' % _WORD)
_STRING_END = re.compile(rb'"(?=\s*[:,}\]])')
# A string that would take in one of these has lost its closing quote, or was torn.
_EVENT_FIELD = re.compile(rb'"(?:ph|pid|tid|ts|dur|cat|args)"\s*:')
_WELL_ESCAPED = re.compile(rb'(?:[^\\]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4}|(?!))*+')
_BARE_QUOTE = re.compile(rb'(\\.)|"', re.DOTALL)
_CONTROL = re.compile(rb"[\x00-\x1f]")
_LONE_SURROGATES = re.compile("[\ud800-\udfff]+")
_FROM_BACKSLASH = re.compile(rb'(\\[^"]*+)')

_Fix = tuple[int, bytes, tuple[Repair, ...]]  # How many bytes to replace, with what, and why.


@dataclass(frozen=True)
class Mended:
    text: bytes
    length: int  # Of the value as written, with the space after it.


def mend(text: bytes, follower: re.Pattern[bytes], offset: int, ledger: Ledger) -> Mended | None:
    """The value that opens `text` and comes before `follower`."""
    notes: tuple[tuple[Repair, int], ...] = ()
    choices = [iter([(text, 0, notes)])]
    attempts = MAX_ATTEMPTS if ledger.vain_searches < MAX_VAIN_SEARCHES else FEW_ATTEMPTS
    for _ in range(min(attempts, 8 + MAX_PARSED_BYTES // (len(text) + 1))):
        while choices and not (reading := next(choices[-1], None)):
            choices.pop()
        if not choices or not reading:
            return None
        current, checked, notes = reading
        end = value_end(current)
        if isinstance(end, int) and follower.match(current, end):
            for repair, from_end in notes:
                ledger.repaired(repair, offset + len(text) - from_end)
            return Mended(current[:end], len(text) - (len(current) - end))
        choices.append(_readings(current, checked, notes))
    ledger.vain_searches += 1
    return None


def _readings(
    text: bytes, checked: int, notes: tuple[tuple[Repair, int], ...]
) -> Iterator[tuple[bytes, int, tuple[tuple[Repair, int], ...]]]:
    """Each way to fix the first fault past `checked`. A note's place counts from the end."""
    sound = _SOUND.match(text, checked)
    at = sound.end() if sound else checked
    for size, new, repairs in _fixes(text, at):
        noted = notes + tuple((repair, len(text) - at) for repair in repairs)
        yield text[:at] + new + text[at + size :], at + len(new), noted
    # A bare quote before a comma looks like the end of its string, and the fault shows later.
    opening = text.rfind(b'"', checked, max(checked, text.rfind(b'"', checked, at)))
    if opening >= 0 and text[:opening].rstrip().endswith(b":"):
        for size, new, repairs in _string_fixes(text, opening):
            if opening + size > at:
                noted = notes + tuple((repair, len(text) - opening) for repair in repairs)
                yield text[:opening] + new + text[opening + size :], opening + len(new), noted


def _fixes(text: bytes, at: int) -> Iterator[_Fix]:
    first = text[at : at + 1]
    if first == b'"':
        yield from _string_fixes(text, at)
    elif first == b",":
        yield 1, b"", (Repair.COMMA,)
    elif first == b":":
        yield 1, b":null", (Repair.NOT_A_NUMBER,)
    elif word := _NOT_A_NUMBER.match(text, at):
        yield len(word[0]), b"null", (Repair.NOT_A_NUMBER,)


def _string_fixes(text: bytes, opening: int) -> Iterator[_Fix]:
    """Each place where the string may end: the nearest first, but paired quotes before odd ones."""
    odd = []
    for closing in itertools.islice(_STRING_END.finditer(text, opening + 1), MAX_STRING_ENDS):
        body = text[opening + 1 : closing.start()]
        if _EVENT_FIELD.search(body):
            break
        new, repairs = _escape(body)
        if repairs and body.count(b'"') % 2:
            odd.append((len(body) + 2, new, repairs))
        elif repairs:
            yield len(body) + 2, new, repairs
    yield from odd


def _escape(body: bytes) -> tuple[bytes, tuple[Repair, ...]]:
    """One bad escape shows that the writer escapes nothing, so every backslash is literal."""
    repairs = []
    if not _WELL_ESCAPED.fullmatch(body):
        repairs.append(Repair.BACKSLASHES)
        body = body.replace(b"\\", b"\\\\")
    if (quoted := _BARE_QUOTE.sub(lambda match: match[1] or b'\\"', body)) != body:
        repairs.append(Repair.QUOTES)
    if _CONTROL.search(body):
        repairs.append(Repair.CONTROL)
    escaped = _CONTROL.sub(lambda match: b"\\u%04x" % ord(match[0]), quoted)
    if b"\\u" in body and not is_valid(b'"', escaped, b'"        '):
        repairs.append(Repair.ENCODING)
        value = json.loads(b'"%s"' % escaped.decode(errors="replace").encode())
        escaped = json.dumps(_LONE_SURROGATES.sub("\ufffd", value))[1:-1].encode()
    return b'"%s"' % escaped, tuple(repairs)


def escape_paths(events: bytes, offset: int, ledger: Ledger) -> bytes | None:
    """Repair many events at once if backslashes are their only fault, as on Windows."""
    pieces = _FROM_BACKSLASH.split(events)
    written = pieces[1::2]
    pieces[1::2] = literal = list(map(_literal_path, written))
    changed = list(map(bytes.__ne__, written, literal))
    if not any(changed) or not is_valid(b"[", fixed := b"".join(pieces), b"]"):
        return None
    first = sum(map(len, pieces[: 2 * changed.index(True) + 1]))
    ledger.repaired(Repair.BACKSLASHES, offset + events.rfind(b'"', 0, first), sum(changed))
    return fixed


def null_words(events: bytes, offset: int, ledger: Ledger) -> bytes | None:
    """Repair many events at once if bare words in a few spellings are their only fault."""
    first = word = _KEYED_WORD.search(events)
    count = 0
    for _ in range(MAX_SPELLINGS):
        if not first or not word:
            break
        written = events[word.start() - 2 : word.end()]  # From the key's last letter.
        count += events.count(written)
        events = events.replace(written, written[:3] + b"null" + written[-1:])
        if is_valid(b"[", events, b"]"):
            ledger.repaired(Repair.NOT_A_NUMBER, offset + first.start(1), count)
            return events
        word = _KEYED_WORD.search(events, word.start())
    return None


@functools.lru_cache(1 << 14)
def _literal_path(tail: bytes) -> bytes:
    """`tail` runs up to a quote, which its last backslash may escape."""
    return tail if _WELL_ESCAPED.fullmatch(tail + b'"') else tail.replace(b"\\", b"\\\\")


def count_bad_utf8(text: bytes, offset: int, ledger: Ledger) -> None:
    try:
        if not text.isascii():
            text.decode()
    except UnicodeDecodeError as error:
        runs = _LONE_SURROGATES.findall(text.decode(errors="surrogateescape"))
        ledger.repaired(Repair.ENCODING, offset + error.start, len(runs))


def as_utf8(text: bytes) -> bytes:
    return text if text.isascii() else text.decode(errors="replace").encode()
