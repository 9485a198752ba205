"""Reader of Perfetto's protobuf format.

`native` decodes the file here; `engine` has Perfetto's own trace_processor do it. Both are
imported late, since every file that starts with a newline is shown to `recognizes`.
"""

from dltoolkit.common.errors import TraceError
from dltoolkit.ingest.perfetto.sniff import recognizes
from dltoolkit.ingest.source import Source, open_source
from dltoolkit.ingest.stage import Stage

__all__ = ["read", "recognizes"]


def read(source: Source, stage: Stage) -> None:
    from dltoolkit.ingest.perfetto import assemble, native, pairing, shell

    if (named := stage.options.trace_processor) is not None:
        _read_with_engine(shell.named(named, stage), source, stage)
        return
    decoded = native.decode(source, stage)
    advice = (
        "To read it with Perfetto's own engine, put `trace_processor_shell` on PATH or give "
        "--trace-processor BINARY."
    )
    if decoded.losses.unknown and decoded.pairing is pairing.Pairing.IN_TURN:
        advice = "trace_processor may know it, but gives wrong durations for PyTorch's export."
    elif decoded.losses.unknown and (binary := shell.on_path()):
        try:
            with open_source(source.path) as again:
                _read_with_engine(binary, again, stage)
        except TraceError as error:
            advice = str(error).removeprefix(f"{stage.label}: ")
        else:
            stage.warn(f"Read with {binary}, because it holds {decoded.losses.unknown_list()}.")
            return
    decoded.losses.report(stage, advice)
    assemble.stage_tables(decoded, stage)


def _read_with_engine(binary: str, source: Source, stage: Stage) -> None:
    from dltoolkit.ingest.perfetto import engine

    engine.read(binary, source, stage)
