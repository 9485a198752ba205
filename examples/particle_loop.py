"""The potential energy of particles in a trap, summed one particle at a time.

python examples/particle_loop.py FILE [--fixed]. The fix is one expression over all of them.
"""

import sys
from pathlib import Path

import torch
from profiled import record

positions, centre = torch.randn(250, 3), torch.zeros(3)


def potential_energy() -> torch.Tensor:
    if "--fixed" in sys.argv:
        return (positions - centre).square().sum()
    total = torch.zeros(())
    for position in positions:
        total += (position - centre).square().sum()
    return total


record(potential_energy, Path(sys.argv[1]))
