"""Every op's random calls against stock PyTorch. Each file of `sweeps` declares its `SWEEPS`."""

import importlib
import pkgutil

from benchmarks import sweeps

SUITES = [
    sweep
    for module in pkgutil.iter_modules(sweeps.__path__)
    for sweep in importlib.import_module(f"{sweeps.__name__}.{module.name}").SWEEPS
]
