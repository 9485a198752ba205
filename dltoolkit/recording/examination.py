"""The small jobs that `dltoolkit doctor` records. Each prints what it knows as one line of JSON."""

MARK = "# the costliest line"

_TIMING = """
blocks = []
for _ in range(12):
    began = time.perf_counter_ns()
    for _ in range(5):
        step()
    wait()
    blocks.append((time.perf_counter_ns() - began) // 5)
print(json.dumps({"facts": facts, "on_gpu": on_gpu, "steps_ns": blocks[6:]}))
"""

_TORCH = f"""
import json, time
import torch

kinds = [k for k in ("cuda", "xpu") if hasattr(torch, k) and getattr(torch, k).is_available()]
on_gpu, device = bool(kinds), (kinds + ["cpu"])[0]
facts = {{
    "version": torch.__version__,
    "built for": torch.version.cuda or torch.version.hip or "no GPU",
    "device": getattr(torch, device).get_device_name() if on_gpu else "CPU",
    "Kineto": torch.profiler.kineto_available(),
}}
wait = getattr(torch, device).synchronize if on_gpu else lambda: None
size = 4096 if on_gpu else 640
weights = torch.randn(size, size, device=device, requires_grad=True)
inputs = torch.randn(size, size, device=device)
optimizer = torch.optim.SGD([weights], lr=1e-6)

def step():
    optimizer.zero_grad()
    outputs = inputs @ weights  {MARK}
    outputs.mean().backward()
    optimizer.step()
"""

_JAX = f"""
import json, time
import jax

device = jax.devices()[0]
on_gpu = device.platform != "cpu"
facts = {{"version": jax.__version__, "device": device.device_kind}}
size = 4096 if on_gpu else 800
state = jax.numpy.eye(size)

@jax.jit
def advance(x):
    return x @ x  {MARK}

def step():
    global state
    state = advance(state)

def wait():
    state.block_until_ready()
"""

JOBS = {"torch": _TORCH + _TIMING, "jax": _JAX + _TIMING}
