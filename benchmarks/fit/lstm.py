"""Fits the constants by which the LSTM divides its work. Most of them need more than two cores."""

from benchmarks import fit
from benchmarks.sweeps.lstm import SWEEPS
from torchops import _C

if __name__ == "__main__":
    fit.main("csrc/ops/lstm/costs.h", _C.lstm_costs, SWEEPS)
