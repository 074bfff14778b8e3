"""Finds what each op's contract class declares, for the tests of the package as a whole."""

import functools
import importlib
from pathlib import Path

import torch


def _test_modules(mentioning):
    for path in sorted(Path(__file__).parent.glob("*/test_*.py")):
        if mentioning in path.read_text():
            yield importlib.import_module(f"{path.parent.name}.{path.stem}")


def entries(table):
    """An op's test file adds to a table of the package's tests by a function `own_<table>`."""
    for module in _test_modules(f"def own_{table}("):
        yield from getattr(module, f"own_{table}")()


@functools.cache
def calls():
    """Small valid calls, as functions of no arguments, that together reach every raw op."""
    found = []
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        for module in _test_modules("Contract"):
            for name, member in vars(module).items():
                if name.startswith("Test") and hasattr(member, "calls"):
                    found += member().calls()
    return found
