"""Tell rocprofv3's CSV files apart, without loading their reader."""

import re

AGENTS = "agent_info.csv"


def csv_kind(head: bytes) -> str | None:
    """`kernel`, `copy` or `call`, by the names of the columns."""
    line = head.partition(b"\n")[0].decode(errors="replace").lower()
    names = {name.strip('" \r') for name in re.split("[,;\t]", line)}
    signs = {
        "kernel": {"kind", "kernel_name"},
        "copy": {"direction"},
        "call": {"domain", "function"},
    }
    times = {"start_timestamp", "end_timestamp"}
    return next((kind for kind, own in signs.items() if own | times <= names), None)
