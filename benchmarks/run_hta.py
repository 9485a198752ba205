"""Holistic Trace Analysis's main job on one trace, with its defaults: run_hta.py TRACE."""

import sys
from pathlib import Path

from hta.trace_analysis import TraceAnalysis

trace = Path(sys.argv[1]).absolute()
analysis = TraceAnalysis({0: str(trace)}, str(trace.parent))
analysis.get_temporal_breakdown(visualize=False)
analysis.get_gpu_kernel_breakdown(visualize=False)
analysis.get_idle_time_breakdown(visualize=False)
analysis.get_comm_comp_overlap(visualize=False)
analysis.get_cuda_kernel_launch_stats(visualize=False)
