"""Move a run's device work to another GPU of the table."""

from dltoolkit.analyses.replay.changes import Scale
from dltoolkit.common.errors import QueryError
from dltoolkit.common.wording import listing, percent, size
from dltoolkit.db.database import Row, from_rows, literal
from dltoolkit.models import hardware
from dltoolkit.models.costs import MATRIX
from dltoolkit.models.hardware import Device
from dltoolkit.store.catalog import Catalog

FIXED_NS = 2_000  # Of each kernel: starting and ending it takes as long on any GPU.
GUESSED_SHARE = 0.25

# Without shapes, a kernel's name tells its number type, and whether it multiplies matrices.
_WORK = f"""
SELECT e.trace_id, e.event_id, e.dur_ns, direction IN ('HtoD', 'DtoH') AS crosses, c.flops, c.bytes,
    coalesce(c.op_class IN {literal(MATRIX)}, n.is_arithmetic, false) AND e.kind = 'kernel' AS matrix,
    coalesce(c.dtype, CASE WHEN regexp_matches(e.name, '(?i)bf16|bfloat|_BBS_|^nvjet_t') THEN 'bfloat16'
        WHEN regexp_matches(e.name, '(?i)fp?16|half|hgemm|_HHS_|_h\\d+gemm') THEN 'float16'
        WHEN regexp_matches(e.name, '(?i)fp?64|dgemm|_d884') THEN 'float64' ELSE 'float32' END) AS dtype,
    coalesce(c.tf32, false) AS tf32, coalesce(c.op_class = 'convolution', false) AS convolves
FROM device_events e
LEFT JOIN work_kinds n ON n.kernel = e.name AND n.op IS NOT DISTINCT FROM e.op
LEFT JOIN ops o ON o.trace_id = e.trace_id AND o.event_id = e.op_id
LEFT JOIN kernel_costs k ON k.trace_id = e.trace_id AND k.event_id = e.event_id
LEFT JOIN op_costs c ON c.trace_id = e.trace_id AND c.event_id = coalesce(k.cost_id, o.cost_id)
WHERE NOT communication"""  # noqa: E501

_KINDS = f"""
SELECT dtype, matrix, tf32, convolves, sum(dur_ns) AS dur_ns,
    coalesce(sum(dur_ns) FILTER (bytes IS NULL AND crosses IS NOT true), 0) AS guessed_ns
FROM ({_WORK}) GROUP BY ALL"""

_RATE_TYPES = {"dtype": "VARCHAR", "old": "DOUBLE", "new": "DOUBLE"} | dict.fromkeys(
    ("matrix", "tf32", "convolves"), "BOOLEAN"
)

_REMAINS = """
SELECT trace_id, event_id, (least(dur_ns, {fixed}) + greatest(dur_ns - {fixed}, 0) * CASE
    WHEN crosses THEN {link}
    WHEN bytes > 0 THEN greatest(coalesce(flops, 0) / new, bytes / {new_rate})
        / greatest(coalesce(flops, 0) / old, bytes / {old_rate})
    WHEN matrix THEN old / new ELSE {old_rate} / {new_rate} END) / greatest(dur_ns, 1) AS remains
FROM ({work}) JOIN ({rates}) USING (dtype, matrix, tf32, convolves)"""


def moved(catalog: Catalog, target: Device) -> tuple[Scale, list[str]]:
    """Each kernel keeps its share of its roofline. Also gives warnings."""
    model = catalog.scalar("SELECT mode(model) FROM device_specs WHERE device IS NOT NULL")
    source = hardware.devices().get(model or "")
    if source is None:
        raise QueryError(
            f"The run used no GPU of the device table, so it cannot be moved to {target.model}. "
            "If it used one, describe that in a file named by DLTOOLKIT_DEVICES."
        )
    for device in (source, target):
        if not (device.memory_gb_s and device.fp32_tflops):
            raise QueryError(f"{device.model} needs memory_gb_s and fp32_tflops in the table.")
    kinds = catalog.rows(_KINDS)
    # cuDNN uses TF32 wherever there is any.
    rates = [
        {name: kind[name] for name in _RATE_TYPES.keys() & kind.keys()}
        | {
            "old": _peak(source, kind, kind["tf32"]),
            "new": _peak(
                target, kind, kind["tf32"] or (kind["convolves"] and not source.tf32_tflops)
            ),
        }
        for kind in kinds
    ]
    select = _REMAINS.format(
        fixed=FIXED_NS,
        link=source.link_gb_s / target.link_gb_s if source.link_gb_s and target.link_gb_s else 1,
        old_rate=literal((source.memory_gb_s or 0) * 1e9),
        new_rate=literal((target.memory_gb_s or 0) * 1e9),
        work=_WORK,
        rates=from_rows(rates, _RATE_TYPES),
    )
    return Scale(select), _cautions(catalog, kinds, source, target)


def _peak(device: Device, kind: Row, tf32: bool) -> float | None:
    return device.peak(kind["dtype"], kind["matrix"], tf32) or device.peak("float32", False)


def _cautions(catalog: Catalog, kinds: list[Row], source: Device, target: Device) -> list[str]:
    cautions = [
        f"This is a rough guide: each kernel is taken to reach the same share of its roofline on "
        f"{target.model} as on {source.model}. The host and the network stay the same."
    ]
    guessed = sum(k["guessed_ns"] for k in kinds) / max(sum(k["dur_ns"] for k in kinds), 1)
    if guessed >= GUESSED_SHARE:
        cautions.append(
            f"{percent(guessed)} of the GPU's time has no shapes, so its limit is guessed from "
            "the kernels' names. `dltoolkit record` gives the shapes."
        )
    lacking = {
        kind["dtype"]
        for kind in kinds
        if kind["matrix"]
        and source.peak(kind["dtype"], True)
        and not target.peak(kind["dtype"], True)
    }
    if lacking:
        cautions.append(
            f"{target.model} has no {listing(sorted(lacking))}: float32's rate is used."
        )
    peak_bytes = catalog.scalar("SELECT max(peak_bytes) FROM memory_peaks WHERE NOT is_host")
    if peak_bytes and target.memory_gb and peak_bytes > target.memory_gb * 2**30:
        cautions.append(f"The run's peak of {size(peak_bytes)} does not fit into {target.model}.")
    return cautions
