"""Rewrite text, and whatever holds text."""

import dataclasses
import functools
import re
from collections.abc import Iterable
from typing import Any, TypeVar, cast

from dltoolkit.diagnosis.findings import Finding
from dltoolkit.report.redaction import patterns

T = TypeVar("T")

SHORTEST_LINE = 10  # A shorter one, such as `return x`, gives nothing away and occurs in prose.

# They identify nobody, and to replace them would garble the report.
_COMMON = {"root", "user", "admin", "localhost", "host", "cpu", "gpu", "main", "python", "data"}
_COMMON |= {"cache", "tmp", "shared", "project", "projects", "work", "run", "runs", "traces"}
# Our own vocabulary, which code looks up.
_FIXED_KEYS = {"rule", "cause", "basis", "kind", "saving_kind", "role", "phase", "trace_id"}
_FIXED_KEYS |= {"status", "outcome", "access", "step_origin"}


class Redactor:
    """Knows private things by their form, and wherever they recur if they are given here."""

    def __init__(
        self,
        users: Iterable[str] = (),
        hosts: Iterable[str] = (),
        paths: Iterable[str] = (),
        lines: Iterable[str] = (),
    ) -> None:
        hosts = {
            form
            for host in hosts
            for form in (host, host.partition(".")[0])
            if not form.isdecimal()
        }
        names = {host.lower(): "HOST" for host in hosts} | {user.lower(): "USER" for user in users}
        self._names = {n: word for n, word in names.items() if n[1:] and n not in _COMMON}
        self._name = re.compile(rf"(?i)(?<![a-z0-9])(?:{_any_of(self._names)})(?![a-z0-9])")
        self._known_path = re.compile(_any_of(p for p in paths if patterns.PATH.match(p)))
        statements = (form.strip() for line in lines for form in (line, line.partition("  #")[0]))
        self._lines = sorted({s for s in statements if len(s) >= SHORTEST_LINE}, key=_longest)
        self._namesakes: dict[str, list[str]] = {}
        self.text = functools.lru_cache(1 << 16)(self._text)

    def __call__(self, value: T) -> T:
        """A copy of a string, list, dictionary or dataclass, at any depth."""
        return cast(T, self._value(value))

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list | tuple):
            return type(value)(map(self._value, value))
        if isinstance(value, dict):
            return {self._value(key): self._field(str(key), item) for key, item in value.items()}
        if isinstance(value, Finding):
            value = _unquoted(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = (field.name for field in dataclasses.fields(value))
            return dataclasses.replace(
                value, **{name: self._field(name, getattr(value, name)) for name in fields}
            )
        return value

    def _field(self, key: str, value: Any) -> Any:
        if not isinstance(value, int | float) and _is_private(key):
            return None
        if key in _FIXED_KEYS and isinstance(value, str) and re.fullmatch(r"[a-z0-9 -]+", value):
            return value
        return self._value(value)

    def _text(self, text: str) -> str:
        text = patterns.QUOTED_LINE.sub(r"\1    SOURCE", text)
        text = patterns.GUARD_COMMENT.sub("", text)
        for line in self._lines:
            if line in text:
                text = text.replace(line, "SOURCE")
        text = patterns.URL.sub(r"\1HOST", text)
        text = self._known_path.sub(self._file, text)
        text = patterns.PATH.sub(self._file, text)
        text = patterns.HOME.sub(lambda match: match[0].removesuffix(match[1]) + "USER", text)
        text = patterns.MAIL.sub("USER", text)
        text = patterns.ADDRESS.sub("HOST", text)
        return self._name.sub(lambda match: self._names.get(match[0].lower(), "USER"), text)

    def _file(self, match: re.Match[str]) -> str:
        """A file keeps its name, and a number if that is taken. A folder keeps nothing."""
        path = match[0].rstrip(".")
        name, full_stop = re.split(r"[/\\]", path)[-1], match[0][len(path) :]
        if not patterns.FILE_NAME.fullmatch(name):
            return f"PATH{full_stop}"
        namesakes = self._namesakes.setdefault(name, [])
        if path not in namesakes:
            namesakes.append(path)
        if number := namesakes.index(path):
            stem, _, ending = name.rpartition(".")
            name = f"{stem}~{number + 1}.{ending}"
        return name + full_stop


def _unquoted(finding: Finding) -> Finding:
    """A rewrite is in the user's own words, unless a legend of `operands` explains ours."""
    if not finding.evidence.get("written") or finding.evidence.get("operands"):
        return finding
    return dataclasses.replace(
        finding,
        fix=f"The fix quotes the code and was removed. See `dltoolkit explain {finding.rule}`.",
        evidence=finding.evidence | {"written": None, "rewritten": None},
    )


@functools.lru_cache(1 << 12)
def _is_private(key: str) -> bool:
    keys = (patterns.HOST_KEY, patterns.USER_KEY, patterns.DROPPED_KEY)
    return any(pattern.search(key) for pattern in keys)


def _longest(text: str) -> tuple[int, str]:
    return -len(text), text


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(set(texts), key=_longest))) or r"(?!)"
