"""Counts the triangles of a contact graph with a product of integers. Fix: floating point."""

import sys

import torch

FIXED = "--fixed" in sys.argv
STRIDED = "--strided" in sys.argv  # Slow even on a CPU that vectorizes the plain product.
torch.manual_seed(0)
positions = torch.rand(256, 3)


def step():
    positions.add_(0.01 * torch.randn_like(positions))
    contacts = (torch.cdist(positions, positions) < 0.3).fill_diagonal_(False)
    if FIXED:
        contacts = contacts.float()
        paths = contacts @ contacts
    else:
        contacts = contacts.int().T if STRIDED else contacts.long()
        paths = contacts @ contacts  # planted
    return (paths * contacts).sum() // 6


for _ in range(13):
    step()
