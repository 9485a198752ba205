"""Write the synthetic GPU sample: python examples/synthetic_gpu.py FILE.

No GPU is involved. A simulator plays an imagined `train.py` that loads its batches on the
training thread and copies them from pageable memory.
"""

import random
import sys
from pathlib import Path

from simulator import Simulator

LAYERS = 8
OPERATORS = (("conv2d", "Conv2d", 1400), ("batch_norm", "BatchNorm2d", 350), ("relu", "ReLU", 120))


def train_step(sim: Simulator, step: int, jitter: random.Random) -> None:
    loader = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
    with sim.annotation(loader), sim.frame("fields.py(24): __getitem__"):
        sim.work(jitter.uniform(68_000, 76_000))
    with sim.op("aten::to"), sim.op("aten::copy_"):
        sim.copy("HtoD (Pageable -> Device)", 8_000, 96_000_000)
    calls = [(layer, *operator) for layer in range(LAYERS) for operator in OPERATORS]
    numbered = list(enumerate(calls, step * len(calls)))
    with sim.frame("model.py(31): forward"):
        for sequence, (layer, op, module, us) in numbered:
            with sim.frame(f"nn.Module: {module}_{layer}"), sim.op(f"aten::{op}", sequence):
                sim.work(40)
                sim.launch(f"{op}_kernel", us * jitter.uniform(0.98, 1.02))
    for sequence, (_, op, module, us) in reversed(numbered):
        with sim.backward(f"{module}Backward0", sequence):
            sim.kernel_op(f"aten::{op}_backward", 2 * us * jitter.uniform(0.98, 1.02), host_us=60)
    with sim.annotation("Optimizer.step#Adam.step"):
        sim.kernel_op("aten::_fused_adam_", 900, host_us=200)


def main(path: Path) -> None:
    sim, jitter = Simulator(), random.Random(0)
    with sim.frame("train.py(41): run_epoch"):
        for step in range(8):
            with sim.step():
                train_step(sim, step, jitter)
        sim.synchronize()
    sim.write(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
