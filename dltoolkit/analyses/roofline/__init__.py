"""The limits of the hardware that each trace ran on."""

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
    )
}
