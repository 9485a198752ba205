"""The limits of the hardware that each trace ran on, and the kinds of its work."""

from dltoolkit.store.analysis import Analysis
from dltoolkit.store.schema.columns import TRACE

TABLES = {
    "device_specs": Analysis(
        "a working device whose limits are known, or a trace's calibrated CPU",
        TRACE
        | {
            "device": ("BIGINT", "Device index; NULL for the CPU."),
            "model": ("VARCHAR", "Its name in the table of devices."),
            "origin": ("VARCHAR", "`table`, or `calibration` for the CPU."),
            "units": ("INTEGER", "Multiprocessors, compute units or threads."),
            "memory_bytes": ("BIGINT", "Memory: as the trace states it, else from the table."),
            "bytes_per_s": ("DOUBLE", "Bandwidth of that memory."),
            "cache_bytes": ("BIGINT", "Size of the last level of cache."),
            "cache_bytes_per_s": ("DOUBLE", "Bandwidth of the cache; NULL if not measured."),
            "link_bytes_per_s": ("DOUBLE", "Bandwidth to the host, one way."),
            "peaks": (
                "JSON",
                "FLOP/s by number type: `float32` without matrix units, `float32 matrix` for "
                "products, and `float32 tf32` for products in TF32.",
            ),
            "mig": ("JSON", "How many MIG slices of each profile fit."),
            "unverified": ("VARCHAR[]", "Fields of the table that no source confirmed."),
        },
        "dltoolkit.analyses.roofline.specs:build",
    ),
    "work_kinds": Analysis(
        "a kernel's name and its operator's, as they occur in the steady steps",
        {
            "kernel": ("VARCHAR", "Name of the kernel; NULL for an operator on the CPU."),
            "op": ("VARCHAR", "Name of the operator; NULL if there is none."),
            "work_class": ("VARCHAR", "As `ops.op_class`, or `other`."),
            "number_type": ("VARCHAR", "What a contraction multiplies in, if its name says."),
            "is_arithmetic": ("BOOLEAN", "Faster multiplication would shorten it."),
            "is_fusable": ("BOOLEAN", "A compiler can merge it with its neighbours."),
            "is_softmax": ("BOOLEAN", "It is a softmax, or the gradient of one."),
        },
        "dltoolkit.analyses.roofline.kinds:build",
        internal=True,
    ),
}
