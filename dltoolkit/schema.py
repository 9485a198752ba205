"""The tables of a store. `docs/schema.md` is generated from this file."""

from dataclasses import dataclass

FORMAT_VERSION = 1

Columns = dict[str, tuple[str, str]]  # name: (DuckDB type, meaning)


@dataclass(frozen=True)
class Table:
    grain: str
    columns: Columns

    @property
    def types(self) -> dict[str, str]:
        return {name: type_ for name, (type_, _) in self.columns.items()}


_TRACE: Columns = {"trace_id": ("VARCHAR", "Trace the row belongs to.")}
_RANK: Columns = _TRACE | {"rank": ("INTEGER", "Rank of the process; NULL if unstated.")}
_EVENT: Columns = _RANK | {"event_id": ("BIGINT", "The event's id, unique in its trace.")}
_THREAD: Columns = {
    "pid": ("BIGINT", "Process. A textual id becomes a negative number, named in `threads`."),
    "tid": ("BIGINT", "Thread or track, likewise."),
}
_TIME: Columns = {
    "start_ns": ("BIGINT", "Start on the file's own clock; add `traces.base_ns` for wall time."),
    "dur_ns": ("BIGINT", "Duration: 0 for an instant, NULL if it never ended."),
}
_SELF: Columns = {
    "self_ns": (
        "BIGINT",
        "Duration less that of direct children (of an HLO op: HLO ops), at least 0.",
    )
}
_NAME: Columns = {"name": ("VARCHAR", "Name as recorded.")}
_OPERATOR: Columns = {
    "op": ("VARCHAR", "Innermost operator around the call, or the HLO op; NULL if none."),
    "op_id": ("BIGINT", "`event_id` of that operator call."),
    "top_op": ("VARCHAR", "Outermost primitive operator: the one that the program called."),
}
ATTRIBUTION: Columns = {
    "step": ("BIGINT", "Step in which the host issued the work; NULL outside steps."),
    "phase": ("VARCHAR", "`input`, `backward`, `optimizer`, `compile`, else `forward`."),
    "module": ("VARCHAR", "Innermost module. Backward work has its forward's."),
    "source_file": ("VARCHAR", "File of the innermost frame of the user's code, likewise."),
    "source_line": ("INTEGER", "Line in that file."),
    "source_function": ("VARCHAR", "Function of that frame."),
    "source_exact": ("BOOLEAN", "False when the line only locates the function."),
}
_SOURCE: Columns = {name: ATTRIBUTION[name] for name in ATTRIBUTION if name.startswith("source_")}
_REGION: Columns = {
    "region": (
        "VARCHAR",
        "torch.compile's frame and version, such as `0/1`, or XLA's program; NULL if unrecorded.",
    )
}

TABLES: dict[str, Table] = {
    "traces": Table(
        "one file",
        _TRACE
        | {
            "run_id": ("VARCHAR", "Run (one job) that the file belongs to."),
            "path": ("VARCHAR", "Where the file was when it was read."),
            "format": ("VARCHAR", "Container: `chrome-json`, `perfetto` or `xplane`."),
            "producer": ("VARCHAR", "Whose conventions it follows, such as `pytorch`."),
            "rank": ("INTEGER", "Rank stated for the whole file; NULL if unstated."),
            "world_size": ("INTEGER", "Ranks in the job; NULL if unstated."),
            "base_ns": ("BIGINT", "Wall time of the file's time zero; NULL if unstated."),
            "start_ns": ("BIGINT", "Start of the first event, the profiler's own left out."),
            "span_ns": ("BIGINT", "From there to the last end."),
            "metadata": ("JSON", "Everything in the file that is not an event."),
            "cut_off": ("BOOLEAN", "The end of a JSON or Perfetto file is lost."),
            "warnings": ("VARCHAR[]", "What was repaired, lost or doubtful."),
        },
    ),
    "threads": Table(
        "a thread, stream or track",
        _RANK
        | _THREAD
        | {
            "process_name": ("VARCHAR", "Name or textual id of the process."),
            "thread_name": ("VARCHAR", "Name or textual id of the thread."),
            "role": ("VARCHAR", "`main` runs the loop, a `worker` runs or launches its work."),
        },
    ),
    "devices": Table(
        "an accelerator that the file describes, used or not",
        _TRACE
        | {
            "device": ("BIGINT", "Device index."),
            "name": ("VARCHAR", "Model; NULL if blank."),
            "properties": ("JSON", "Everything recorded about it."),
        },
    ),
    "events": Table(
        "a slice or instant",
        _EVENT
        | {"parent_id": ("BIGINT", "Nearest event of the same thread that contains this one.")}
        | _THREAD
        | _NAME
        | {
            "category": ("VARCHAR", "Category as recorded."),
            "kind": (
                "VARCHAR",
                "The same for every format: `op`, `annotation`, `python`, `runtime`, `kernel`, "
                "`copy`, `memset`, `device_annotation`, `memory`, `profiler` or `other`.",
            ),
        }
        | _TIME
        | _SELF
        | {"args": ("JSON", "Every argument. Fractions are kept to double precision.")},
    ),
    "flows": Table(
        "a link between two events",
        _TRACE
        | {
            "from_id": ("BIGINT", "`event_id` of the cause."),
            "to_id": ("BIGINT", "`event_id` of the effect."),
            "category": ("VARCHAR", "Category as recorded."),
        },
    ),
    "counters": Table(
        "a sample",
        _TRACE
        | {"pid": _THREAD["pid"]}
        | _NAME
        | {"ts_ns": ("BIGINT", "Time of the sample."), "value": ("DOUBLE", "Its value.")},
    ),
    "steps": Table(
        "a step of one rank",
        _RANK
        | {"step": ("BIGINT", "Number as recorded, or counted from 0.")}
        | _TIME
        | {
            "origin": (
                "VARCHAR",
                "`marker`, or what it was inferred from: `optimizer`, `loader` or `repetition`; "
                "`dispatch` for marked steps that end with the operators that they dispatched.",
            )
        },
    ),
    "ops": Table(
        "a framework operator call",
        _EVENT
        | _THREAD
        | _NAME
        | _TIME
        | _SELF
        | {
            "top_level": ("BOOLEAN", "No primitive operator is around it."),
            "device_ns": ("BIGINT", "Summed device time of the work whose `op_id` it is."),
            "input_dims": ("VARCHAR", "Input shapes as JSON text; NULL if not recorded."),
            "input_types": ("VARCHAR", "Input types, likewise."),
            "forward_id": ("BIGINT", "For backward work, `event_id` of the forward operator."),
        }
        | ATTRIBUTION,
    ),
    "runtime_calls": Table(
        "a call of the device's runtime or driver",
        _EVENT
        | _THREAD
        | _NAME
        | _TIME
        | {
            "kind": ("VARCHAR", "`launch`, `copy`, `sync`, `alloc` or `other`."),
            "blocks": ("VARCHAR", "Why it makes the host wait: `sync` or `copy`; else NULL."),
            "device_events": ("BIGINT", "Device events that it started."),
        }
        | _OPERATOR
        | ATTRIBUTION,
    ),
    "device_events": Table(
        "a kernel, copy or memset",
        _EVENT
        | {"kind": ("VARCHAR", "`kernel`, `copy` or `memset`.")}
        | _NAME
        | {
            "device": ("BIGINT", "Device index."),
            "stream": ("BIGINT", "Stream or queue."),
        }
        | _TIME
        | {
            "communication": ("BOOLEAN", "A kernel of a collective or a send."),
            "bytes": ("BIGINT", "Size of a copy or memset; NULL if not recorded."),
            "direction": ("VARCHAR", "Of a copy: `HtoD`, `DtoH`, `DtoD` or `PtoP`."),
            "pageable": ("BOOLEAN", "The copy's host memory is not pinned; NULL if unknown."),
            "launch_id": ("BIGINT", "`event_id` of the call that started it; NULL if unrecorded."),
            "launch_ns": ("BIGINT", "Start of that call."),
            "launch_dur_ns": ("BIGINT", "Duration of that call."),
        }
        | _OPERATOR
        | ATTRIBUTION,
    ),
    "host_spans": Table(
        "a stretch in which a rank's host did one thing; they tile its time without overlap",
        _RANK
        | {"span_id": ("BIGINT", "Unique in its trace, and consecutive in time within a rank.")}
        | _TIME
        | {
            "activity": (
                "VARCHAR",
                "`operator`, `python` (outside any operator), `runtime`, `input`, `gc`, "
                "`compile`, `sync`, `copy`, `alloc`, `communication` or `profiler`.",
            ),
            "event_id": ("BIGINT", "The event that was running; NULL if none was."),
            "name": ("VARCHAR", "Its name."),
            "event_dur_ns": ("BIGINT", "Its whole duration."),
            "event_calls": ("BIGINT", "Operator calls inside it, if it is a primitive operator."),
            "top_op": _OPERATOR["top_op"],
        }
        | ATTRIBUTION,
    ),
    "hlo_modules": Table(
        "a compiled XLA program embedded in the file",
        _TRACE
        | {"program_id": ("UBIGINT", "Id by which events refer to it.")}
        | _NAME
        | {"proto": ("BLOB", "The serialized `HloProto`.")},
    ),
    "fusion_sources": Table(
        "an original operator inside a fused kernel, or inside another call of compiled code",
        _TRACE
        | {
            "fusion_id": ("INTEGER", "Stands for one place in one compiled program."),
            "fusion": ("VARCHAR", "Name of the kernel or call, or the HLO op. Names repeat."),
        }
        | _REGION
        | {
            "op": ("VARCHAR", "Operator or HLO opcode; NULL if only the line is known."),
            "instruction": ("VARCHAR", "Its name in the compiler's graph."),
            "scope": ("VARCHAR", "XLA's `op_name`: the transformations and scopes around it."),
            "phase": ("VARCHAR", "`forward` or `backward`; NULL if the compiler does not say."),
            "module": ("VARCHAR", "Module path or named scopes around it; `*` is any index."),
            "source_file": ("VARCHAR", "File of the user's code; NULL if unknown."),
            "source_line": ("INTEGER", "Exact line in that file."),
            "source_function": ("VARCHAR", "Function of that line."),
        },
    ),
    "compiled_events": Table(
        "an operator, runtime call or device event of compiled code",
        _TRACE
        | {"event_id": _EVENT["event_id"]}
        | _REGION
        | {"fusion_id": ("INTEGER", "Its rows of `fusion_sources`; NULL if it has none.")},
    ),
    "compilations": Table(
        "a version of a compiled function, made before or during the recording",
        _RANK
        | {
            "compiler": ("VARCHAR", "`dynamo` or `xla`."),
            "function": ("VARCHAR", "The function, or its frame number if the name is unknown."),
            "version": ("INTEGER", "Versions of it that came before; NULL if unknown."),
        }
        | _REGION
        | {
            "outcome": (
                "VARCHAR",
                "`compiled`; or it runs eagerly: `failed`, or `limit` for too many versions.",
            ),
            "reason": ("VARCHAR", "Why the earlier versions did not fit; NULL if unknown."),
            "start_ns": ("BIGINT", "When compiling began, on the file's clock; NULL if unknown."),
            "dur_ns": ("BIGINT", "How long it took; NULL if unknown."),
        }
        | _SOURCE,
    ),
    "graph_breaks": Table(
        "a pass through a break in a compiled function, or a step's work in one left uncompiled",
        _RANK
        | {"step": ATTRIBUTION["step"]}
        | _REGION
        | {
            "effect": ("VARCHAR", "`split` in two graphs, or the whole function runs `eager`."),
            "reason": ("VARCHAR", "What the compiler could not trace; NULL without its log."),
            "host_ns": ("BIGINT", "Host time between the two graphs, outside operators."),
            "unfused_ns": (
                "BIGINT",
                "The longer of two fused kernels that the break keeps apart, or the time of the "
                "eager function's operators; 0 if neither applies.",
            ),
        }
        | _SOURCE,
    ),
}

# Computed when it is first named, so that a store always shows the current rules' findings.
FINDINGS = Table(
    "a finding of the report",
    {
        "run_id": ("VARCHAR", "Run the row belongs to."),
        "rule": ("VARCHAR", "Stable id of the rule."),
        "title": ("VARCHAR", "What is wrong."),
        "detail": ("VARCHAR", "What was measured."),
        "fix": ("VARCHAR", "What to change."),
        "source": ("JSON", "`{file, line, function, exact}`; NULL if the place is unknown."),
        **{name: column for name, column in ATTRIBUTION.items() if name.startswith("source_")},
        "code": ("VARCHAR", "The text of that line, where a recording saved it."),
        "rank": ("INTEGER", "The guilty rank; NULL if none stands out."),
        "saving_ns": ("BIGINT", "Gain per step; NULL for a cost that is paid once."),
        "saving_bytes": ("BIGINT", "Memory gained; NULL for a finding about time."),
        "saving_kind": ("VARCHAR", "`bound` (at most this), `model` or `replay`."),
        "evidence": ("JSON", "The numbers behind it."),
        "query": ("VARCHAR", "SQL whose first row is the evidence."),
    },
)
