"""Record a few steps with PyTorch's own profiler, and take this machine's names out."""

import gzip
import json
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch


def record(step: Callable[[], object], path: Path, steps: int = 3) -> None:
    torch.set_num_threads(1)
    schedule = torch.profiler.schedule(wait=2, warmup=1, active=steps, repeat=1)
    with torch.profiler.profile(schedule=schedule, record_shapes=True, with_stack=True) as profile:
        for _ in range(3 + steps):
            step()
            profile.step()
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(f"{folder}/trace.json")
        text = Path(folder, "trace.json").read_text()
    text = re.sub(r'"(traceName|host_name)": "[^"]*"', r'"\1": ""', text)
    text = re.sub(r'"name": "/[^"]*/([^"/]*\.py\()', r'"name": "\1', text)
    json.loads(text)
    path.write_bytes(gzip.compress(text.encode(), mtime=0))
