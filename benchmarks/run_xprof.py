"""xprof's overview, HLO and operator pages for one XPlane: run_xprof.py TRACE."""

import shutil
import sys
import tempfile

from xprof.convert.raw_to_tool_data import xspace_to_tool_data

with tempfile.TemporaryDirectory() as folder:  # xprof keeps its cache beside the file.
    copy = shutil.copy(sys.argv[1], f"{folder}/host.xplane.pb")
    for tool in ("overview_page", "hlo_stats", "op_profile"):
        if not xspace_to_tool_data([copy], tool, {})[0]:
            sys.exit(f"xprof gave no {tool}")
