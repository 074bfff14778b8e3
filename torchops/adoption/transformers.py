"""Keeps PyTorch's attention layers on their fast path inside `accelerated()`.

They leave it when any mode of ``__torch_function__`` is on, and the two paths differ at padded
positions. None of them calls an op of ours, so our modes step aside while one runs.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from torchops._wiring.private import function_mode_count, pop_function_mode, push_function_mode

_LAYERS: Any = nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.MultiheadAttention
_lock = threading.Lock()
_modes: list[TorchFunctionMode] = []  # ours, of all threads


def _call(layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
    # An encoder of the user's own layers has no fast path, and those may call anything.
    has_fast_path = not layer.training and getattr(layer, "use_nested_tensor", True)
    if torch.compiler.is_compiling() or not has_fast_path:
        return nn.Module.__call__(layer, *args, **kwargs)
    stack = [pop_function_mode() for _ in range(function_mode_count())][::-1]
    for mode in stack:
        if mode not in _modes:
            push_function_mode(mode)
    try:
        return nn.Module.__call__(layer, *args, **kwargs)
    finally:
        for _ in range(function_mode_count()):
            pop_function_mode()
        for mode in stack:
            push_function_mode(mode)


@contextmanager
def sparing_fast_paths(mode: TorchFunctionMode) -> Iterator[None]:
    with _lock:
        for kind in () if _modes else _LAYERS:
            kind.__call__ = _call
        _modes.append(mode)
    try:
        yield
    finally:
        with _lock:
            _modes.remove(mode)
            for kind in () if _modes else _LAYERS:
                del kind.__call__
