"""Draw a chart without a browser.

The JavaScript engine in vl-convert reserves 64 GB of addresses, and aborts the process if it
cannot. Under `ulimit -v` it therefore runs in a process of its own.
"""

import subprocess
import sys

from dltoolkit.common import wording
from dltoolkit.common.errors import DLToolkitError
from dltoolkit.common.resources import address_space

_PROGRAM = """
import resource, sys, vl_convert
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
sys.stdout.buffer.write(vl_convert.vegalite_to_svg(input(), allowed_base_urls=[]).encode())
"""


def svg(spec: str) -> str:
    """`spec` is Vega-Lite, as one line of JSON."""
    if (limit := address_space()) is None:
        import vl_convert

        return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
    command = [sys.executable, "-P", "-c", _PROGRAM]
    drawn = subprocess.run(command, input=spec.encode(), capture_output=True, check=False)
    if drawn.returncode:
        raise DLToolkitError(
            f"The chart could not be drawn: `ulimit -v` allows {wording.size(limit)} of addresses, "
            "and the drawing engine reserves about 70 GB, though it uses little memory. Write the "
            "page with `to_html`, whose charts save as SVG, or draw on a node without the limit."
        )
    return drawn.stdout.decode()
