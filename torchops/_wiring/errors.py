"""Gives a kernel's error its type back. PyTorch raises it as a RuntimeError whose message starts
with the kind: see csrc/core/boundary.h."""

from typing import Any

import torch

# The finders of Lightning and Accelerate look for PyTorch's words in a RuntimeError.
_ON_CPU, _ON_GPU = "DefaultCPUAllocator: can't allocate memory", "CUDA out of memory."
_KINDS = {"[ValueError": ValueError, "[IndexError": IndexError}


class OutOfMemoryError(torch.OutOfMemoryError, ValueError, MemoryError):
    """Programs may catch any of the three."""


def as_meant(op: Any, error: RuntimeError) -> Exception | None:
    """None if `error` is what it should be already."""
    if isinstance(error, torch.OutOfMemoryError):
        return None
    whole = str(error)
    kind, _, text = whole.partition("] ")
    if kind == "[MemoryError":
        return OutOfMemoryError(f"{op.name().replace('::', '.')}: {text}. {_ON_CPU}")
    if kind not in _KINDS:
        return OutOfMemoryError(whole) if _ON_CPU in whole or _ON_GPU in whole else None
    for device, words in ("cpu", _ON_CPU), ("cuda", _ON_GPU):
        if f"out of memory on {device}" in text:
            return OutOfMemoryError(f"{text}. {words}")
    return _KINDS[kind](text)
