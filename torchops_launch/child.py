"""Starts in each Python process below ``torchops run``, and waits for the import of torch."""

import os
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from torchops_launch import ledger
from torchops_launch.imports import RoundImport, no_collections

HOME = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))

_LARGE_IMPORTS = "torch._dynamo", "nnunetv2.inference.predict_from_raw_data"

_ledger = ledger.Ledger.inherited()
_is_our_torch = False


def _import_ours() -> None:
    """The one beside this file, which need not be on the program's path."""
    spec: Any = PathFinder.find_spec("torchops", [HOME])
    sys.modules["torchops"] = module_from_spec(spec)
    _run_torchops(
        sys.modules["torchops"], partial(spec.loader.exec_module, sys.modules["torchops"])
    )


def _run_torchops(_: ModuleType, execute: Callable[[], None]) -> None:
    execute()
    if _is_our_torch:
        from torchops.adoption.below_run import join

        join(_ledger)


@no_collections()
def _run_torch(torch: ModuleType, execute: Callable[[], None]) -> None:
    global _is_our_torch
    execute()
    _is_our_torch = os.path.realpath(torch.__file__ or "") == _ledger.torch_file
    if not _is_our_torch:
        _ledger.write(ledger.OTHER_TORCH, sys.executable)
    elif (
        "torchops" not in sys.modules
    ):  # or else that is importing torch, and joins when it is done
        _import_ours()


@no_collections()
def _run_large(_: ModuleType, execute: Callable[[], None]) -> None:
    execute()


sys.meta_path[:0] = [
    RoundImport("torch", _run_torch),
    RoundImport("torchops", _run_torchops),
    *(RoundImport(name, _run_large) for name in _LARGE_IMPORTS),
]
