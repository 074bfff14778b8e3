"""Fits the constants by which the 3D convolutions choose a kernel."""

from benchmarks import fit
from benchmarks.sweeps.conv3d import SWEEPS
from torchops import _C

if __name__ == "__main__":
    fit.main("csrc/ops/conv3d/costs.h", _C.conv3d_costs, SWEEPS)
