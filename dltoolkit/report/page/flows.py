"""A chart of boxes in three columns, joined by bands as wide as the bytes that they carry."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from dltoolkit.common.wording import size
from dltoolkit.report.page import palette
from dltoolkit.report.page.chart import Chart, Spec

PITCH, BOX = 46, 38  # Pixels.
_LEFTS, _WIDTH = (0.0, 0.385, 0.77), 0.23
_HEADINGS = ("Written by", "Tensor", "Read by")


class Box(NamedTuple):
    column: int
    name: str
    detail: str
    key: object = None  # Tells boxes apart that read the same.


class Band(NamedTuple):
    source: Box
    target: Box
    bytes: int


def flow_chart(title: str, bands: Sequence[Band]) -> Chart:
    columns: dict[int, list[Box]] = defaultdict(list)
    for box in dict.fromkeys(box for band in bands for box in band[:2]):
        columns[box.column].append(box)
    rows = max(map(len, columns.values()))
    middle = {
        box: (place + 0.5) * PITCH * rows / len(boxes)
        for boxes in columns.values()
        for place, box in enumerate(boxes)
    }
    sides: dict[tuple[Box, int], list[Band]] = defaultdict(list)  # 0 leaves the box, 1 enters it.
    for band in sorted(bands, key=lambda band: middle[band.source] + middle[band.target]):
        sides[band.source, 0].append(band)
        sides[band.target, 1].append(band)
    totals = {side: sum(band.bytes for band in joined) for side, joined in sides.items()}
    scale = BOX / max(1, *totals.values())
    points = []
    for (box, enters), joined in sides.items():
        y = middle[box] - totals[box, enters] * scale / 2
        edge = _LEFTS[box.column] + (0 if enters else _WIDTH)
        for band in joined:
            is_write = band.target.column == 1
            tip = f"{size(band.bytes)} {'written' if is_write else 'read'}"
            points += [
                {"band": bands.index(band), "x": x, "y": y, "y2": y + max(band.bytes * scale, 1)}
                | {"fill": palette.ORANGE if is_write else palette.SKY, "tip": tip}
                for x in (edge, edge + (-0.06 if enters else 0.06))
            ]
            y += band.bytes * scale
    boxes = [
        {"x": _LEFTS[box.column], "x2": _LEFTS[box.column] + _WIDTH, "y": y - BOX / 2}
        | {"y2": y + BOX / 2, "name": box.name, "detail": box.detail}
        | {"tip": f"{box.name} · {box.detail}"}
        for box, y in middle.items()
    ]
    headings = [{"x": x, "y": -26, "name": name} for x, name in zip(_LEFTS, _HEADINGS, strict=True)]
    shape = {"y2": {"field": "y2"}, "tooltip": {"field": "tip"}}
    layers: list[Spec] = [
        {
            "data": {"values": points},
            "mark": {"type": "area", "interpolate": "basis", "opacity": 0.7, "orient": "vertical"},
            "encoding": shape
            | {"detail": {"field": "band"}, "fill": {"field": "fill", "scale": None}},
        },
        {
            "mark": {"type": "rect", "fill": palette.RULE, "cornerRadius": 4},
            "encoding": shape | {"x2": {"field": "x2"}},
        },
        _text("name", 16, palette.INK),
        _text("detail", 31, palette.MUTED),
        _text("name", 16, palette.MUTED) | {"data": {"values": headings}},
    ]
    position = {"type": "quantitative", "axis": None}
    return Chart(
        title,
        {
            "height": rows * PITCH + 24,
            "usermeta": {"leastWidth": 760},
            "data": {"values": boxes},
            "encoding": {
                "x": position | {"field": "x", "scale": {"domain": [0, 1]}},
                "y": position | {"field": "y", "scale": {"domain": [rows * PITCH, -24]}},
            },
            "layer": layers,
        },
    )


def _text(field: str, down: int, colour: str) -> Spec:
    mark = {"type": "text", "align": "left", "baseline": "alphabetic", "dx": 7, "dy": down}
    return {
        "mark": mark | {"color": colour, "limit": {"expr": f"width * {_WIDTH} - 12"}},
        "encoding": {"text": {"field": field}},
    }
