"""A chart: Vega-Lite, drawn by the browser in a report and by vl-convert anywhere else."""

import json
import math
import os
from pathlib import Path
from typing import Any

from dltoolkit.common.errors import QueryError
from dltoolkit.common.wording import printable
from dltoolkit.report import outputs
from dltoolkit.report.page import drawing
from dltoolkit.report.page.palette import INK, MUTED, RULE

Spec = dict[str, Any]

WIDTH = 720

_TEXT = {"labelColor": MUTED, "titleColor": MUTED, "labelFontSize": 12, "titleFontSize": 12}
_CONFIG = {
    "font": "Helvetica, Arial, Liberation Sans, DejaVu Sans, sans-serif",
    "view": {"stroke": None},
    "axis": _TEXT
    | {"gridColor": RULE, "domainColor": RULE, "tickColor": RULE, "titleFontWeight": "normal"},
    "legend": _TEXT | {"orient": "bottom", "titleFontWeight": "normal", "labelLimit": 260},
    "text": {"color": INK, "fontSize": 12},
    "mark": {"aria": False},  # A table beside each chart has its figures.
}


class Chart:
    """One chart of a report. It displays in a notebook, offline."""

    def __init__(self, title: str, spec: Spec) -> None:
        self.title = title
        self._spec = spec

    def to_dict(self) -> dict[str, Any]:
        """The Vega-Lite specification with its data, to restyle it."""
        fitted = {"width": WIDTH, "autosize": {"type": "fit-x", "contains": "padding"}}
        whole = fitted | {"description": self.title, "config": _CONFIG} | self._spec
        return dict(_plain(whole))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `.svg` or `.pdf`, which are vector forms, or `.png`. No browser is needed."""
        path = Path(path).expanduser()
        if (ending := path.suffix.lower()) not in (".svg", ".pdf", ".png"):
            raise QueryError(f"{path}: a chart is saved as .svg, .pdf or .png.")
        import vl_convert

        svg = self._repr_svg_()
        with outputs.writing(path, ending[1:]) as file:
            if ending == ".svg":
                file.write(svg)
            elif ending == ".pdf":
                file.write(vl_convert.svg_to_pdf(svg))
            else:
                file.write(vl_convert.svg_to_png(svg, scale=3))

    def _repr_svg_(self) -> str:
        return drawing.svg(json.dumps(self.to_dict()))

    def __repr__(self) -> str:
        return f"<dltoolkit.Chart {printable(self.title)}>"


def _plain(value: Any) -> Any:
    """Without what JSON or SVG cannot hold."""
    if isinstance(value, str):
        return printable(value.encode(errors="replace").decode())
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def colours(field: str, legend: dict[str, str]) -> Spec:
    """A colour channel with these labels and fills."""
    scale = {"domain": list(legend), "range": list(legend.values())}
    return {"field": field, "type": "nominal", "scale": scale, "title": None}


def time_unit(longest_ns: float) -> tuple[str, float]:
    """The unit for an axis, and its nanoseconds."""
    units = (("s", 1e9), ("ms", 1e6))
    return next((unit for unit in units if longest_ns >= 2 * unit[1]), ("µs", 1e3))


def byte_unit(largest: float) -> tuple[str, float]:
    units = (("GB", 1e9), ("MB", 1e6))
    return next((unit for unit in units if largest >= 2 * unit[1]), ("kB", 1e3))
