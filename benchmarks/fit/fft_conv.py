"""Fits the constants by which `fft_conv` chooses its method and its tiles."""

from benchmarks import fit
from benchmarks.sweeps.fft import SWEEPS
from torchops.ops.fft_conv import _routes, costs, planning


def update(changes: dict[str, float]) -> dict[str, float]:
    table = vars(costs.NS)
    if table | changes != table:
        table.update(changes)
        _routes.clear()
        planning.plan.cache_clear()
        planning.suits_native.cache_clear()
    return dict(table)


if __name__ == "__main__":
    sweeps = [sweep for sweep in SWEEPS if sweep.title == "fft_conv"]
    fit.main("torchops/ops/fft_conv/costs.py", update, sweeps)
