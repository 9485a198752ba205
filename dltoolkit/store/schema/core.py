"""The stored tables of every trace: its events, and how they are linked."""

from dltoolkit.store.schema.columns import (
    ATTRIBUTION,
    EVENT,
    NAME,
    OPERATOR,
    RANK,
    SELF,
    THREAD,
    TIME,
    TRACE,
    Table,
)

# The key in `traces.metadata` under which Nsight Systems and rocprofv3 are described.
SYSTEM_PROFILER = "system_profiler"
SYSTEM_PROFILERS = ("nsight", "rocprofv3")
# SQL for whose program a row of `traces` recorded. Those two say `pytorch`, `xla` or `other`.
FRAMEWORK = f"""if(producer IN {SYSTEM_PROFILERS},
    metadata ->> '$.{SYSTEM_PROFILER}.framework', producer)"""

TABLES = {
    "traces": Table(
        "one file",
        TRACE
        | {
            "run_id": ("VARCHAR", "Run (one job) that the file belongs to."),
            "path": ("VARCHAR", "Where the file was when it was read."),
            "format": (
                "VARCHAR",
                "Container, such as `chrome-json`, `perfetto`, `xplane`, `nsight` or `rocprof`.",
            ),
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
        RANK
        | THREAD
        | {
            "process_name": ("VARCHAR", "Name or textual id of the process."),
            "thread_name": ("VARCHAR", "Name or textual id of the thread."),
            "role": ("VARCHAR", "`main` runs the loop, a `worker` runs or launches its work."),
        },
    ),
    "devices": Table(
        "an accelerator that the file describes, used or not",
        TRACE
        | {
            "device": ("BIGINT", "Device index."),
            "name": ("VARCHAR", "Model; NULL if blank."),
            "properties": ("JSON", "Everything recorded about it."),
        },
    ),
    "events": Table(
        "a slice or instant",
        EVENT
        | {"parent_id": ("BIGINT", "Nearest event of the same thread that contains this one.")}
        | THREAD
        | NAME
        | {
            "category": ("VARCHAR", "Category as recorded."),
            "kind": (
                "VARCHAR",
                "The same for every format: `op`, `annotation`, `python`, `runtime`, `kernel`, "
                "`copy`, `memset`, `device_annotation`, `memory`, `profiler` or `other`.",
            ),
        }
        | TIME
        | SELF
        | {"args": ("JSON", "Every argument. Fractions are kept to double precision.")},
    ),
    "flows": Table(
        "a link between two events",
        TRACE
        | {
            "from_id": ("BIGINT", "`event_id` of the cause."),
            "to_id": ("BIGINT", "`event_id` of the effect."),
            "category": ("VARCHAR", "Category as recorded."),
        },
    ),
    "counters": Table(
        "a sample",
        TRACE
        | {"pid": THREAD["pid"]}
        | NAME
        | {"ts_ns": ("BIGINT", "Time of the sample."), "value": ("DOUBLE", "Its value.")},
    ),
    "steps": Table(
        "a step of one rank",
        RANK
        | {"step": ("BIGINT", "Number as recorded, or counted from 0.")}
        | TIME
        | {
            "origin": (
                "VARCHAR",
                "`marker`; `named` by the user; or what it was inferred from: `optimizer`, "
                "`loader`, `annotation`, `backward`, `module`, `graph`, `compiled`, `function`, "
                "`weights`, `sync` or mere `repetition`. `dispatch` for steps that end with the "
                "operators that they dispatched, and `scan` for the turns of a compiled loop.",
            )
        },
    ),
    "ops": Table(
        "a framework operator call",
        EVENT
        | THREAD
        | NAME
        | TIME
        | SELF
        | {
            "top_level": ("BOOLEAN", "No primitive operator is around it."),
            "device_ns": ("BIGINT", "Summed device time of the work whose `op_id` it is."),
            "input_dims": ("VARCHAR", "Input shapes as JSON text; NULL if not recorded."),
            "input_types": ("VARCHAR", "Input types, likewise."),
            "forward_id": ("BIGINT", "For backward work, `event_id` of the forward operator."),
            "cost_id": (
                "BIGINT",
                "`event_id` of the outermost call with a model that this is, or is inside. Only "
                "that call has the next four columns, so their sums count nested calls once.",
            ),
            "op_class": (
                "VARCHAR",
                "`product`, `convolution`, `attention`, `solver`, `fft`, `normalization`, "
                "`reduction`, `elementwise`, `copy`, `gather` or `fused`.",
            ),
            "flops": ("BIGINT", "Modelled FLOPs; NULL without the shapes."),
            "bytes": ("BIGINT", "Least bytes read and written, likewise."),
            "dtype": ("VARCHAR", "Number type that it computes in, such as `float32`, likewise."),
        }
        | ATTRIBUTION,
    ),
    "runtime_calls": Table(
        "a call of the device's runtime or driver",
        EVENT
        | THREAD
        | NAME
        | TIME
        | {
            "kind": ("VARCHAR", "`launch`, `copy`, `sync`, `alloc` or `other`."),
            "blocking": ("VARCHAR", "Why it makes the host wait: `sync` or `copy`; else NULL."),
            "device_events": ("BIGINT", "Device events that it started."),
        }
        | OPERATOR
        | ATTRIBUTION,
    ),
    "device_events": Table(
        "a kernel, copy or memset",
        EVENT
        | {"kind": ("VARCHAR", "`kernel`, `copy` or `memset`.")}
        | NAME
        | {
            "device": ("BIGINT", "Device index."),
            "stream": ("BIGINT", "Stream or queue."),
        }
        | TIME
        | {
            "communication": ("BOOLEAN", "A kernel of a collective or a send."),
            "bytes": ("BIGINT", "Size of a copy or memset; NULL if not recorded."),
            "blocks": ("BIGINT", "Thread blocks in a kernel's grid; NULL if not recorded."),
            "direction": ("VARCHAR", "Of a copy: `HtoD`, `DtoH`, `DtoD` or `PtoP`."),
            "pageable": ("BOOLEAN", "The copy's host memory is not pinned; NULL if unknown."),
            "launch_id": ("BIGINT", "`event_id` of the call that started it; NULL if unrecorded."),
            "launch_ns": ("BIGINT", "Start of that call."),
            "launch_dur_ns": ("BIGINT", "Duration of that call."),
        }
        | OPERATOR
        | ATTRIBUTION,
    ),
    "communication": Table(
        "a kernel, or a call on the host, that moves data between ranks",
        EVENT
        | {"device": ("BIGINT", "Device index; NULL for gloo and MPI.")}
        | TIME
        | {
            "on_host": ("BOOLEAN", "It is no kernel."),
            "collective": ("VARCHAR", "Its kind, such as `all_reduce`, as in `collectives`."),
            "process_group": ("VARCHAR", "Name of the group; NULL if unrecorded."),
            "series": ("VARCHAR", "What else its partners share: the members, or the HLO op."),
            "sequence": ("VARCHAR", "Its number in the group; NULL if unrecorded."),
            "group_size": ("INTEGER", "Members of the group; NULL if unrecorded."),
            "group_known": ("BOOLEAN", "The group is named, or is not one of several."),
            "bytes": ("BIGINT", "The larger of its input and output; NULL if unrecorded."),
            "member_bytes": ("BIGINT", "One member's share of those, where only that is recorded."),
        },
    ),
    "host_spans": Table(
        "a stretch in which a rank's host did one thing; they tile its time without overlap",
        RANK
        | {"span_id": ("BIGINT", "Unique in its trace, and consecutive in time within a rank.")}
        | TIME
        | {
            "activity": (
                "VARCHAR",
                "`operator`, `python` (outside any operator), `runtime`, `input`, `gc`, "
                "`compile`, `sync`, `copy`, `alloc`, `communication`, `profiler` or "
                "`driver` (loading device code).",
            ),
            "event_id": ("BIGINT", "The event that was running; NULL if none was."),
            "name": ("VARCHAR", "Its name."),
            "event_dur_ns": ("BIGINT", "Its whole duration."),
            "event_calls": ("BIGINT", "Operator calls inside it, if it is a primitive operator."),
            "top_op": OPERATOR["top_op"],
        }
        | ATTRIBUTION,
    ),
}
