"""What plug-ins are written with. It stays as it is while the modules behind it change."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import msgspec

from dltoolkit.common.errors import QueryError
from dltoolkit.common.places import Source, source_of
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.base import Rule
from dltoolkit.store.analysis import Analysis


def analysis(
    *,
    columns: Mapping[str, tuple[str, str]],
    grain: str = "",
    inputs: Mapping[str, str] | None = None,
) -> Callable[[Callable[..., Any]], Analysis]:
    """In a plug-in, makes a table of a function from Polars frames to a frame.

    The table has the function's name, and the first line of its docstring as a title. Each
    parameter receives the table or query of its name, or the result of its SELECT in `inputs`.
    `columns` gives each column of the result a DuckDB type and a meaning. `grain` says what a row
    is.
    """
    described = msgspec.convert(dict(columns), dict[str, tuple[str, str]])

    def declare(function: Callable[..., Any]) -> Analysis:
        whole = {name: f'FROM "{name}"' for name in inspect.signature(function).parameters}
        title = (inspect.getdoc(function) or "").partition("\n")[0].removesuffix(".")
        return Analysis(grain, described, function, title, whole | dict(inputs or {}))

    return declare


class Measurements:
    """The run that a plug-in's rule judges."""

    def __init__(self, run: MeasuredRun) -> None:
        self._run = run

    def rows(self, select: str) -> list[dict[str, Any]]:
        """The result of a SELECT over the run's tables, queries and analyses."""
        return self._run.catalog.rows(select)

    def source(self, row: dict[str, Any]) -> Source | None:
        """The place that a row's four `source_` columns name."""
        return source_of(row)

    @property
    def mean_step_ns(self) -> int:
        """The mean steady step, or the whole recording if it has no steps."""
        paces = [pace["mean_ns"] for pace in self._run.paces.values()]
        return int(sum(paces) // max(len(paces), 1))

    @property
    def basis(self) -> str:
        """`device`, `host` for a run on a CPU, or `missing` if the device's records were lost."""
        return self._run.basis

    @property
    def framework(self) -> str | None:
        """`pytorch`, `jax`, `tensorflow`, or `xla` for another user of XLA's profiler."""
        return self._run.framework


def rule(id: str, topic: str) -> Callable[[Callable[[Measurements], Iterable[Finding]]], Rule]:
    """In a plug-in, makes a rule of a function that takes `Measurements` and yields findings.

    `topic` says in a few words what the rule checks. `dltoolkit explain` prints the docstring.
    """
    if not re.fullmatch(r"[a-z][a-z0-9-]*", id):
        raise QueryError(f"{id!r} is no id for a rule. Use a-z, 0-9 and - only.")

    def declare(function: Callable[[Measurements], Iterable[Finding]]) -> Rule:
        @functools.wraps(function)
        def judge(run: MeasuredRun) -> Iterator[Finding]:
            return map(_checked, function(Measurements(run)) or ())

        return Rule(id, topic, inspect.getdoc(function) or topic, judge, causes=())

    return declare


def _checked(finding: Finding) -> Finding:
    """With the plain values that every form of the report, and the cache, can hold."""
    if not isinstance(finding, Finding):
        raise QueryError(f"The rule must yield a Finding, not {type(finding).__name__}.")
    finding = replace(
        finding,
        saving_ns=finding.saving_ns and round(finding.saving_ns),
        saving_bytes=finding.saving_bytes and round(finding.saving_bytes),
        saving_kind=finding.saving_kind or (None if finding.saving_ns is None else "model"),
    )
    encoder = msgspec.json.Encoder(decimal_format="number", enc_hook=lambda value: value.tolist())
    return msgspec.json.decode(encoder.encode(finding), type=Finding)
