"""Arguments that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import dltoolkit

Command = Callable[..., None]

PATH_HELP = (
    "A trace file, a folder or archive that holds one run, a store, or - for standard input."
)


def output_to(metavar: str, meaning: str) -> Any:
    return typer.Option("--output", "-o", metavar=metavar, help=meaning)


Input = Annotated[str, typer.Argument(metavar="PATH", help=PATH_HELP)]
File = Annotated[Path | None, output_to("FILE", "Write here instead.")]
Html = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write one page that works offline.")
]
Redact = Annotated[
    bool, typer.Option("--redact", help="Keep only numbers and names from code, for sharing.")
]
RunId = Annotated[str, typer.Option(metavar="ID", help="One run of a store.")]
SideFiles = Annotated[
    list[Path],
    typer.Option("--with", metavar="FILE", help="A side file, such as an execution trace."),
]
Strict = Annotated[bool, typer.Option("--strict", help="Refuse a damaged file; do not repair it.")]
TraceProcessor = Annotated[
    str, typer.Option(metavar="BINARY", help="Read Perfetto files with this program.")
]
Step = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        help="The annotation, function or operator that starts each step; * matches anything.",
    ),
]
StepCount = Annotated[
    int,
    typer.Option(
        min=1, metavar="N", help="How many times the loop ran, if the inferred steps are wrong."
    ),
]


def adding(**annotations: Any) -> Callable[[Command], Command]:
    """Gives a command more options. Its `**` parameter receives those that the user gave.

    Typer reads options from the signature, and has no other way to share a group of them.
    """

    def add(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**given: Any) -> None:
            command(**{k: v for k, v in given.items() if v is not None or k not in annotations})

        parameters = inspect.signature(command).parameters.values()
        own = [p for p in parameters if p.kind is not p.VAR_KEYWORD]
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in annotations.items()
        ]
        vars(wrapper)["__signature__"] = inspect.Signature(own + added)
        return wrapper

    return add


# These have the names of the parameters of `dltoolkit.ingest_into` and `dltoolkit.open`.
_READING = {"side_files": SideFiles, "strict": Strict, "trace_processor": TraceProcessor}
_READING |= {"step": Step, "step_count": StepCount}
reading = adding(**_READING)
opening = adding(run=RunId, **_READING)
comparing = adding(**{name: kind for name, kind in _READING.items() if name != "side_files"})


def open_run(path: str, **options: Any) -> "dltoolkit.Run":
    return dltoolkit.open(path, show_progress=True, **options)


def ending(file: Path | None) -> str:
    return file.suffix.lower().removeprefix(".") if file else ""
