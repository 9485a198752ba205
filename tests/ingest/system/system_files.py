"""Synthetic files of Nsight Systems and rocprofv3, made from their published schemas.

No real export with CUDA graphs, no real rocpd database, and no real rocprofv3 JSON with calls was
at hand, so what these say of them rests on the schemas and on rocprofv3's source.
"""

import json
import sqlite3
from contextlib import closing

SECRET = "hunter2-of-the-job"
US = 1000
CUPTI = "CUPTI_ACTIVITY_KIND_"
EPOCH_NS = 1_750_000_000 * 10**9


def write_database(path, tables, script=""):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("PRAGMA page_size = 512")
        for table, rows in tables.items():
            names = list(dict.fromkeys(name for row in rows for name in row))
            db.execute(f"CREATE TABLE {table} ({', '.join(f'`{name}`' for name in names)})")
            values = [[row.get(name) for name in names] for row in rows]
            db.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * len(names))})", values)
        db.executescript(script)
    return path


class Capture:
    """An export of Nsight Systems. Times are given in microseconds."""

    def __init__(self, began_ns=EPOCH_NS, **environment):
        self.tables = {"StringIds": [{"id": 0, "value": f"log: {SECRET}"}]}
        self.add("TARGET_INFO_SESSION_START_TIME", utcEpochNs=began_ns)
        for name, value in (environment | {"DATA": SECRET, "PATH": f"/home/{SECRET}"}).items():
            entry = f'{name}="{value}"'
            self.add("META_DATA_CAPTURE", name="PROCESS_0:ENVIRONMENT_VARIABLE", value=entry)
        self.add("PROCESSES", pid=1, name=f"python train.py {SECRET}")

    def add(self, table, **row):
        self.tables.setdefault(table, []).append(row)

    def string(self, text):
        self.add("StringIds", id=len(self.tables["StringIds"]), value=text)
        return len(self.tables["StringIds"]) - 1

    def timed(self, table, start, dur, **row):
        self.add(table, start=start * US, end=(start + dur) * US, **row)

    def range(self, text, start, dur, pid=10, tid=10, **row):
        thread = 1 << 48 | pid << 24 | tid
        self.timed("NVTX_EVENTS", start, dur, eventType=59, text=text, globalTid=thread, **row)

    def call(self, name, start, dur, correlation, pid=10, tid=10):
        row = {"globalTid": 1 << 48 | pid << 24 | tid, "nameId": self.string(name)}
        self.timed(f"{CUPTI}RUNTIME", start, dur, correlationId=correlation, **row)

    def work(self, kind, start, dur, correlation, pid=10, device=0, **row):
        row |= {"globalPid": 1 << 48 | pid << 24, "deviceId": device, "streamId": 7}
        self.timed(CUPTI + kind, start, dur, correlationId=correlation, **row)

    def kernel(self, name, start, dur, correlation, pid=10, tid=10, device=0):
        """With its launch, 5 µs before it."""
        self.call("cudaLaunchKernel_v7000", start - 5, 3, correlation, pid, tid)
        row = {"demangledName": self.string(name), "gridX": 2, "gridY": 3, "gridZ": 1}
        self.work("KERNEL", start, dur, correlation, pid, device, **row)

    def write(self, path, script=""):
        return write_database(path, self.tables, script)


def loop(**arguments):
    """Six steps of 10 ms. Each is marked for 2 ms, and has one kernel of 1 ms."""
    capture = Capture(**arguments)
    for step in range(6):
        capture.range(f"Batch {step}", 10_000 * step, 2000)
        capture.kernel("stencil(double *)", 10_000 * step + 100, 1000, step + 1)
    return capture


# One rocprofv3 process, in each of its formats: four steps of 1 ms on the machine's second GPU.
BOOT_NS = 2**53 + 1
STARTS = [BOOT_NS + 1000 * US * step for step in range(4)]
KERNEL = "void axpy<float, 2>(float*, int)"
TO_DEVICE = "MEMORY_COPY_HOST_TO_DEVICE"
MODEL = "AMD Instinct MI300X"
CALLS = [
    (domain, name, start + after * US, start + until * US, 3 * step + number + 1)
    for step, start in enumerate(STARTS)
    for number, (domain, name, after, until) in enumerate(
        [
            ("MARKER_CORE_API", f"step {step}", 0, 1000),
            ("HIP_RUNTIME_API", "hipMemcpyAsync", 10, 15),
            ("HIP_RUNTIME_API", "hipLaunchKernel", 20, 25),
        ]
    )
]
COPIES = [(start + 20 * US, start + 70 * US, 3 * step + 2) for step, start in enumerate(STARTS)]
KERNELS = [(start + 100 * US, start + 900 * US, 3 * step + 3) for step, start in enumerate(STARTS)]


def rocprof_json(folder, prefix="77_"):
    def record(start, end, correlation, **more):
        times = {"start_timestamp": start, "end_timestamp": end, "thread_id": 77}
        return times | {"correlation_id": {"internal": correlation, "external": 0}} | more

    stream, gpu = {"stream_id": {"handle": 5}}, {"handle": 902}
    operations = ["hipMemcpyAsync", "hipLaunchKernel"]
    info = {"agent_id": gpu, "queue_id": {"handle": 1}, "kernel_id": 4}
    info |= {"grid_size": {"x": 1000, "y": 2, "z": 1}, "workgroup_size": {"x": 256, "y": 1, "z": 1}}
    ends = {"src_agent_id": {"handle": 900}, "dst_agent_id": gpu, "bytes": 4096}
    hip, marks = ([c for c in CALLS if c[0].startswith(start)] for start in ("HIP", "MARKER"))
    process = {
        "metadata": {"pid": 77, "command": ["app", SECRET], "node": {"hostname": SECRET}},
        "agents": [
            {"id": {"handle": 900 + n}, "type": min(n + 1, 2), "gpu_index": n - 1}
            | {"product_name": MODEL if n else "CPU", "cu_count": 304}
            for n in range(3)
        ],
        "kernel_symbols": [{"kernel_id": 4, "formatted_kernel_name": KERNEL}],
        "strings": {
            "buffer_records": [
                {"kind": "HIP_RUNTIME_API", "operations": operations},
                {"kind": "MARKER_CORE_API", "operations": ["roctxRangePushA"]},
                {"kind": "MEMORY_COPY", "operations": [TO_DEVICE]},
            ],
            "marker_api": [{"key": call[4], "value": call[1]} for call in marks],
        },
        "buffer_records": {
            "kernel_dispatch": [record(*k, dispatch_info=info, **stream) for k in KERNELS],
            "memory_copy": [record(*c, kind=2, operation=0, **ends, **stream) for c in COPIES],
            "hip_api": [record(*c[2:], kind=0, operation=operations.index(c[1])) for c in hip],
            "marker_api": [record(*c[2:], kind=1, operation=0) for c in marks],
        },
    }
    path = folder / f"{prefix}results.json"
    path.write_text(json.dumps({"rocprofiler-sdk-tool": [process]}))
    return path


def rocprof_csv(folder, prefix="77_", later_ns=0):
    def write(name, header, rows):
        lines = [",".join(map(json.dumps, row)) for row in [header.split(), *rows]]
        (folder / f"{prefix}{name}.csv").write_text("\n".join(lines) + "\n")

    def late(start, end, correlation):
        return start + later_ns, end + later_ns, correlation

    times = "Start_Timestamp End_Timestamp Correlation_Id"
    sizes = " ".join(f"{size}_Size_{axis}" for size in ("Grid", "Workgroup") for axis in "XYZ")
    write(
        "kernel_trace",
        f"Kind Agent_Id Stream_Id Thread_Id Kernel_Name {times} {sizes}",
        [("K", "Agent 2", 5, 77, KERNEL, *late(*k), 1000, 2, 1, 256, 1, 1) for k in KERNELS],
    )
    write(
        "memory_copy_trace",
        f"Kind Direction Stream_Id Source_Agent_Id Destination_Agent_Id {times}",
        [("MEMORY_COPY", TO_DEVICE, 5, "Agent 0", "Agent 2", *late(*c)) for c in COPIES],
    )
    for api in ("hip", "marker"):
        calls = [(*c[:2], 77, 77, *late(*c[2:])) for c in CALLS if c[0].startswith(api.upper())]
        write(f"{api}_api_trace", f"Domain Function Process_Id Thread_Id {times}", calls)
    agents = [(0, "CPU", 64, "CPU"), (1, "GPU", 304, MODEL), (2, "GPU", 304, MODEL)]
    write("agent_info", "Logical_Node_Id Agent_Type Cu_Count Product_Name", agents)
    return folder / f"{prefix}kernel_trace.csv"


def rocpd(folder, prefix="77_", version="3", **environment):
    strings, events = {}, []

    def string(text):
        return strings.setdefault(text, len(strings) + 1)

    def record(category, start, end, correlation, extdata="{}", **more):
        event = {"id": len(events) + 1, "category_id": string(category), "extdata": extdata}
        events.append(event | {"stack_id": correlation, "correlation_id": 0})
        return {"pid": 1, "tid": 2, "start": start, "end": end, "event_id": len(events)} | more

    sizes = {f"{size}_size_{axis}": 1 for size in ("grid", "workgroup") for axis in "xyz"}
    sizes |= {"grid_size_x": 1000, "grid_size_y": 2, "workgroup_size_x": 256}
    ends = {"src_agent_id": 0, "dst_agent_id": 2, "size": 4096, "stream_id": 5}
    environment = json.dumps(environment | {"DATA": SECRET})
    tables = {
        "metadata": [{"tag": "schema_version", "value": version}],
        "info_process": [{"id": 1, "pid": 77, "command": SECRET, "environment": environment}],
        "info_thread": [{"id": 2, "tid": 77}],
        "info_agent": [
            {"id": n, "type": "GPU" if n else "CPU", "type_index": max(n - 1, 0)}
            | {"product_name": MODEL if n else "CPU", "extdata": '{"cu_count": 304}'}
            for n in range(3)
        ],
        "info_kernel_symbol": [{"id": 4, "display_name": KERNEL}],
        "kernel_dispatch": [
            record("KERNEL_DISPATCH", *k, agent_id=2, kernel_id=4, stream_id=5, **sizes)
            for k in KERNELS
        ],
        "memory_copy": [
            record("MEMORY_COPY", *c, name_id=string(TO_DEVICE), **ends) for c in COPIES
        ],
        "region": [
            record(domain, *rest, name_id=string(name))
            if domain.startswith("HIP")
            else record(domain, *rest, json.dumps({"message": name}), name_id=string("roctxRange"))
            for domain, name, *rest in CALLS
        ],
        "event": events,
    }
    tables["string"] = [{"id": number, "string": text} for text, number in strings.items()]
    named = {f"rocpd_{table}_0000_abcd": rows for table, rows in tables.items()}
    return write_database(folder / f"{prefix}results.db", named)
