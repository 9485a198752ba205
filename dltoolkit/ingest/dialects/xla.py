"""XLA's profiler, which JAX and TensorFlow use, in an XPlane or in the JSON export of one.

Its events have no categories. What one is follows from its plane (a process), its line (a
thread), its arguments and its name.
"""

import json

from dltoolkit.db.database import literal, scalar
from dltoolkit.ingest.dialects import kernels
from dltoolkit.ingest.dialects.base import Dialect
from dltoolkit.ingest.dialects.user_code import INPUT_NAME, is_user_file
from dltoolkit.ingest.dialects.xla_frames import FRAME, USER_FILES, frames_of
from dltoolkit.ingest.stage import Stage

EXPORT_CAPS = (1_000_000, 5_000_000)  # Newer versions keep more.

_ARGS = dict.fromkeys(("correlation_id", "step_num"), "BIGINT") | dict.fromkeys(
    ("hlo_op", "hlo_category", "long_name", "name", "tf_op", "source"), "VARCHAR"
)
_ARGS |= dict.fromkeys(("memcpy_details", "Memset_details", "kernel_details"), "VARCHAR")


def _any(*patterns: str) -> str:
    return literal("|".join(patterns))


_WAIT = _any(
    r"np\.asarray\(jax\.Array\)|\$\S+ block_until_ready|.*::BlockHostUntilReady",
    r"ThunkExecutor::Execute \(wait for completion\)",
    r"\w*Buffer::Await|\$\S+ _single_device_array_to_np_array\w*",
    frames_of(api="try_to_block", array="_value"),
)
_TRANSFER = _any(r"(Batched)?DevicePut(WithSharding)?")
_COMPILE = _any(
    r"backend_compile(_and_load)?|lower_sharding_computation|trace_to_jaxpr_dynamic",
    frames_of(
        partial_eval="trace_to_jaxpr|trace_to_jaxpr_dynamic",
        pjit="_trace_for_jit|_create_pjit_jaxpr|_resolve_and_lower",
        pxla="compile",
        stages="lower|compile",
    ),
)
_INPUT = _any(
    r"IteratorGetNext\w*Op::DoCompute",
    frames_of(dataloader="__next__|__iter__", data_loader="__next__"),
    frames_of(iterator_ops="__next__", dataset_ops="__next__"),
)
_CONTAINER = r"'^(while|call|conditional|cond)([._]\d+)*(\.clone(\.\d+)?)*$'"
# An instruction is named after its opcode, or after the JAX primitive that it came from.
_COLLECTIVE = (
    r"'^(ragged-)?(all-(reduce|gather|to-all)|reduce-scatter|collective-(permute|broadcast))"
    r"|^(psum2?|pmax|pmin|ppermute|all_gather|all_to_all|reduce_scatter)(_invariant)?(\.\d+)*$'"
)

# A GPU's work is on its streams and a TPU's on one line; the other lines repeat it.
_LINES = r"""
CREATE TABLE xla_lines AS
SELECT pid, tid, CASE
        WHEN NOT contains(coalesce(process_name, ''), '/device:') THEN 'host'
        WHEN thread_name ^@ 'Stream #' THEN 'stream'
        WHEN regexp_matches(process_name, '/device:TPU:\d+( \(.*\))?$') AND thread_name = 'XLA Ops'
            THEN 'tpu'
        WHEN thread_name = 'Steps' THEN 'steps'
        ELSE 'derived' END AS line,
    try_cast(regexp_extract(process_name, '/device:\w+:(\d+)', 1) AS BIGINT) AS device,
    try_cast(regexp_extract(thread_name, '^Stream #(\d+)', 1) AS BIGINT) AS stream
FROM raw_threads"""

# A call of a jitted function is recorded twice, one inside the other, as are the functions that
# it calls while it is traced. A wait is recorded by several layers. The outermost is the event.
_REPEATS = """
CREATE TABLE xla_repeats AS
SELECT event_id FROM (
    SELECT *, name ^@ 'PjitFunction(' AS call FROM raw_slices
    WHERE name IN (SELECT name FROM xla_names WHERE role IN ('jit', 'wait')))
QUALIFY start_ns < max(start_ns + dur_ns) OVER (
    PARTITION BY pid, tid, call ORDER BY start_ns, dur_ns DESC, event_id
    ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"""

_NAMES = rf"""
CREATE TABLE xla_seen AS
SELECT name, min(start_ns + dur_ns) AS first_end_ns, max(start_ns) AS last_start_ns,
    avg(start_ns + dur_ns) AS mean_end_ns
FROM raw_slices GROUP BY name;
CREATE TABLE xla_names AS
SELECT * FROM (
    SELECT name, first_end_ns, last_start_ns, CASE
        WHEN name ^@ 'PjitFunction(' THEN 'jit'
        WHEN regexp_full_match(name, {_WAIT}) THEN 'wait'
        WHEN regexp_full_match(name, {_TRANSFER}) THEN 'transfer'
        WHEN regexp_full_match(name, {_any(frames_of(profiler="start_trace"))}) THEN 'start'
        WHEN regexp_full_match(name, {_any(frames_of(profiler="stop_trace"))}) THEN 'stop'
        WHEN regexp_matches(name, '^\$(contextlib\.py:|profiler\.py:|builtins next$)')
            THEN 'wrapper'
        WHEN name ^@ '$' THEN NULL
        WHEN regexp_full_match(name, {_COMPILE}) OR regexp_full_match(name, {_INPUT})
            OR regexp_matches(name, {literal(INPUT_NAME)}) THEN 'region'
        END AS role
    FROM xla_seen)
WHERE role IS NOT NULL"""

# An operator that hands its work to the CPU's thread pool returns at once. It lasts until its
# `end:` mark, which for the others lies inside the event.
_ASYNCHRONOUS = """
SELECT list(o.name) FROM xla_seen o JOIN xla_seen e ON e.name = 'end: ' || o.name
WHERE e.mean_end_ns > o.mean_end_ns + 2000"""
_LATE_ENDS = """
CREATE TABLE xla_late_ends AS
SELECT event_id, lead(start_ns) OVER w - start_ns AS whole_ns FROM raw_slices WHERE name IN {}
WINDOW w AS (PARTITION BY pid, replace(name, 'end: ', '') ORDER BY start_ns, event_id)
QUALIFY lead(name) OVER w = 'end: ' || name AND whole_ns > dur_ns"""


def _matches(stage: Stage) -> bool:
    select = "FROM raw_threads WHERE regexp_matches(process_name, '(^| )/(host|device):') LIMIT 1"
    return scalar(stage.db, select) is not None


def _warn_if_capped(stage: Stage) -> None:
    """The export keeps the earliest events, and does not say that it dropped the rest."""
    if "planes" in stage.header.metadata:
        return
    if (count := scalar(stage.db, "SELECT count(*) FROM raw_slices")) in EXPORT_CAPS:
        stage.warn(
            f"This export stops at its cap of {count:,} events, so the end of the recording is "
            "missing. Analyze the .xplane.pb file that was written with it."
        )


def _fields(stage: Stage) -> str:
    _warn_if_capped(stage)
    for statement in (_LINES, _NAMES, _REPEATS):
        stage.db.execute(statement)
    slices = "raw_slices"
    if late := scalar(stage.db, _ASYNCHRONOUS):
        stage.db.execute(_LATE_ENDS.format(literal([*late, *(f"end: {name}" for name in late)])))
        slices = """(SELECT raw_slices.* REPLACE (coalesce(whole_ns, dur_ns) AS dur_ns)
            FROM raw_slices LEFT JOIN xla_late_ends USING (event_id))"""
    has_args = _any(*(f'"{key}"' for key in _ARGS))  # Cheaper than parsing those that have none.
    has_device = scalar(stage.db, "SELECT bool_or(line IN ('stream', 'tpu')) FROM xla_lines")
    started, stopped = (
        literal(scalar(stage.db, f"SELECT {edge} FROM xla_names WHERE role = '{role}'"))
        for edge, role in (("min(first_end_ns)", "start"), ("max(last_start_ns)", "stop"))
    )
    return rf"""
    WITH events AS (
        SELECT s.*, l.line, l.device, l.stream, n.role, r.event_id IS NOT NULL AS repeat,
            json_transform(if(regexp_matches(args, {has_args}),
                args, NULL), {literal(json.dumps(_ARGS))}) AS a
        FROM {slices} s LEFT JOIN xla_lines l USING (pid, tid) LEFT JOIN xla_names n USING (name)
            LEFT JOIN xla_repeats r USING (event_id)
    ), kinds AS (
        SELECT *, CASE
            WHEN line IN ('derived', 'steps') THEN 'device_annotation'
            WHEN line = 'tpu' THEN CASE
                WHEN a.hlo_category IN ('while', 'call', 'conditional')
                    OR regexp_matches(name, {_CONTAINER}) THEN 'device_annotation'
                WHEN regexp_matches(name, '^copy-(start|done)') THEN 'copy'
                ELSE 'kernel' END
            WHEN line = 'stream' THEN CASE
                WHEN a.memcpy_details IS NOT NULL
                    OR regexp_matches(name, '^(Memcpy|Copy(Host|Device)To)') THEN 'copy'
                WHEN a.Memset_details IS NOT NULL OR name ^@ 'Memset' THEN 'memset'
                WHEN name IN ('MemoryAlloc', 'MemoryFree', 'MemoryResidency') THEN 'other'
                ELSE 'kernel' END
            WHEN repeat THEN 'other'
            -- Without a device, a wait is for operators that other threads run.
            WHEN role = 'wait' THEN '{"runtime" if has_device else "annotation"}'
            WHEN name ^@ '$' THEN if(role IN ('start', 'stop')
                OR if(role = 'wrapper', start_ns, start_ns + dur_ns) <= {started}
                OR if(role = 'wrapper', start_ns + dur_ns, start_ns) >= {stopped},
                'profiler', 'python')
            WHEN a.step_num IS NOT NULL OR role IN ('jit', 'region') THEN 'annotation'
            WHEN a.correlation_id IS NOT NULL OR role = 'transfer' THEN 'runtime'
            WHEN name IN ('MemoryAllocation', 'MemoryDeallocation') THEN 'memory'
            WHEN a.hlo_op IS NOT NULL OR ends_with(a.long_name, ':' || name) THEN 'op'
            WHEN start_ns + dur_ns <= {started} OR start_ns >= {stopped} THEN 'profiler'
            ELSE 'other' END AS kind,
            coalesce(a.memcpy_details, a.Memset_details) AS moved
        FROM events
    )
    SELECT event_id, pid, tid, name, start_ns, dur_ns, kind, device, stream,
        nullif(a.correlation_id, 0) AS correlation,
        CASE WHEN line = 'steps' THEN
                coalesce(a.step_num, try_cast(regexp_extract(name, '\d+$') AS BIGINT))
            WHEN kind = 'annotation' THEN a.step_num END AS step,
        CASE WHEN kind IN ('op', 'kernel', 'copy', 'memset')
            THEN coalesce(a.hlo_op, if(line = 'tpu', name, NULL)) END AS op,
        CASE WHEN moved IS NOT NULL THEN
            try_cast(regexp_extract(moved, '(size|num_bytes):(\d+)', 2) AS BIGINT) END AS bytes,
        try_cast({_BLOCKS} AS BIGINT) AS blocks,
        CASE WHEN line = 'steps' THEN 'step'
            WHEN kind IN ('runtime', 'kernel', 'copy', 'memset') THEN {_DETAIL} END AS detail
    FROM kinds"""


_BLOCKS = " * ".join(
    rf"try_cast(regexp_extract(a.kernel_details, 'grid:(\d+),(\d+),(\d+)', {axis}) AS DOUBLE)"
    for axis in (1, 2, 3)
)

# Words that `_labels` looks for, and then the source. Sizes are left out, to keep labels few.
# On a TPU, memory space 5 is the host's, and an instruction's text starts with its result.
_DETAIL = r"""concat_ws(' ',
    regexp_replace(moved, '(size|num_bytes|dest):\d+', '', 'g'),
    a.hlo_category,
    CASE WHEN line <> 'tpu' OR kind <> 'copy' THEN NULL
        WHEN regexp_matches(a.long_name, '^\S+ = \(?\S*S\(5\)') THEN 'DtoH'
        WHEN contains(a.long_name, 'S(5)') THEN 'HtoD'
        WHEN a.long_name IS NOT NULL THEN 'DtoD' END,
    CASE WHEN contains(concat(a.name, a.tf_op), 'transpose(jvp(') THEN 'phase:backward'
        WHEN contains(concat(a.name, a.tf_op), 'jit(') THEN 'phase:forward' END,
    'source:' || a.source)"""


def _labels(stage: Stage) -> str:
    return rf"""
    WITH parsed AS (
        SELECT *, regexp_extract(if(kind = 'python', name, NULL), {FRAME},
                ['file', 'line', 'function']) AS frame,
            regexp_extract(detail, 'source:(.+):(\d{{1,9}})$', ['file', 'line']) AS place,
            regexp_replace(coalesce(detail, ''), 'source:.*', '') AS words,
            kind IN ('python', 'annotation') AS region,
            regexp_matches(name, '^(cu|cuda|hip)[A-Z]') AS api
        FROM names
    ), sources AS (
        SELECT label_id, frame.file AS source_file, frame.line AS source_line,
            if(frame.function IN ('<listcomp>', '<dictcomp>', '<setcomp>', '<genexpr>'), NULL,
                frame.function) AS source_function, false AS source_exact
        FROM parsed WHERE frame.file IN ({USER_FILES})
        UNION ALL
        SELECT label_id, place.file, place.line, NULL, true
        FROM parsed WHERE {is_user_file("place.file")}
    ), activities AS (
        SELECT *, CASE
            WHEN NOT region OR step IS NOT NULL THEN NULL
            WHEN regexp_full_match(name, {_COMPILE}) THEN 'compile'
            WHEN regexp_full_match(name, {_WAIT}) THEN 'operator'
            WHEN regexp_full_match(name, {_INPUT}) OR regexp_matches(
                if(kind = 'python', source_function, name), {literal(INPUT_NAME)}) THEN 'input'
            WHEN name = '$gc collect' THEN 'gc'
        END AS activity
        FROM parsed LEFT JOIN sources USING (label_id)
    )
    SELECT * EXCLUDE (step) REPLACE (
            if(kind = 'op' AND regexp_matches(op, {_COLLECTIVE}), 'communication', activity)
                AS activity),
        CASE WHEN kind <> 'runtime' THEN NULL
            WHEN regexp_full_match(name, {_WAIT}) OR api AND name LIKE '%Synchronize%' THEN 'sync'
            WHEN regexp_full_match(name, {_TRANSFER}) THEN 'copy'
            WHEN name ^@ 'Memcpy' THEN if(words LIKE '%async:0%', 'blocking_copy', 'copy')
            WHEN api AND name LIKE '%Memcpy%' THEN if(name LIKE '%Async%', 'copy', 'blocking_copy')
            WHEN name IN ('MemoryAlloc', 'MemoryFree') OR api AND name NOT LIKE '%Async%'
                AND regexp_matches(name, 'Malloc|Free|HostAlloc|MemAlloc') THEN 'alloc'
            -- On CUDA, a launch has the name of its kernel.
            WHEN regexp_matches(name, 'Launch(Cooperative)?Kernel|GraphLaunch')
                OR NOT api AND NOT name ^@ 'Memset' THEN 'launch'
        END AS call,
        if(activity IN ('input', 'compile'), activity,
            nullif(regexp_extract(words, 'phase:(\w+)', 1), '')) AS phase,
        CASE WHEN step IS NOT NULL OR detail = 'step' THEN 'step'
            WHEN kind = 'annotation' AND name ^@ 'PjitFunction(' THEN 'call' END AS marks,
        if(kind = 'annotation' AND name ^@ 'PjitFunction(', 'compiled', {kernels.CLUE}) AS clue,
        kind = 'op' AND NOT regexp_matches(name, {_CONTAINER}) AS primitive,
        activity = 'compile' OR op IS NOT NULL AS jit,
        kind = 'kernel' AND ({kernels.COMMUNICATION}
            OR regexp_matches(trim(words), {_COLLECTIVE}) OR regexp_matches(name, {_COLLECTIVE}))
            AS communication,
        CASE WHEN kind = 'copy' THEN nullif(regexp_replace(
            regexp_extract(name || words, '[HDP](2|to)[HDP]|(Host|Device)To(Host|Device)'),
            '^(.).*(?:2|to|To)(.).*$', '\1to\2'), '') END AS direction,
        CASE WHEN kind <> 'copy' THEN NULL WHEN words ILIKE '%pageable%' THEN true
            WHEN words ILIKE '%pinned%' THEN false END AS pageable
    FROM activities"""


def _collectives(stage: Stage) -> str:
    """An instruction's text has its groups, and starts with the type and shape of its result."""
    return r"""
    SELECT event_id, op AS series, try_cast(args ->> 'device_ordinal' AS BIGINT) AS device,
        args ->> 'long_name' AS hlo,
        coalesce(try_cast(regexp_extract(hlo, 'replica_groups=\[\d+,(\d+)\]', 1) AS INTEGER),
            len(split(nullif(regexp_extract(hlo, 'replica_groups=\{\{([\d,]+)\}', 1), ''), ',')))
            AS group_size,
        regexp_extract(if(contains(c.name, '-done'), NULL, hlo), '^\S+ = (\w+\[[\d,]*\])', 1)
            AS result,
        split_part(result, '[', 1) AS dtype,
        try_cast(regexp_extract(result, '\[.*') AS DOUBLE[]) AS dims,
        if(dims = [], 1, list_product(dims)) AS elements, 'reduce_scatter' AS share_in
    FROM calls c JOIN events USING (event_id)"""


XLA = Dialect("xla", _matches, _fields, _labels, _collectives)
