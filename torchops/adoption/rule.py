"""The one rule for when a layer's call goes to PyTorch's own op."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy

from torchops._native import _C, cuda_obstacle
from torchops._wiring.autocast import autocast_dtype
from torchops._wiring.private import in_onnx_export, is_tracing
from torchops.adoption.cuda_wins import is_a_win

FEWEST_VOLUME_ELEMENTS = 1 << 17
_FLOATS = torch.float32, torch.float64, torch.bfloat16, torch.float16
_is_compiling = torch.compiler.is_compiling


def goes_to_pytorch(
    input: Any, weight: Any = None, kind: Callable[[Tensor, Tensor], str] | None = None
) -> bool:
    """It does while a model is recorded for a runtime that lacks our ops, and on a device without
    kernels. ``torch.compile`` and ``torch.export`` keep our ops.

    A call that was written for a stock layer also has a `kind(input, weight)`, and on a GPU it
    goes there unless ours measured faster for that kind.

    TorchScript never runs this: each layer leaves its other branch out with ``is_scripting``.
    """
    compiling = _is_compiling()
    if isinstance(weight, Proxy) or (not compiling and is_tracing()):
        return True
    if not isinstance(input, Tensor):
        return isinstance(input, Proxy)  # anything else gets our error message
    if compiling and torch.compiler.is_exporting() and in_onnx_export():
        return True
    if input.is_cpu or input.is_meta:
        return False
    if not input.is_cuda or cuda_obstacle:
        return True
    return (
        kind is not None and not compiling and not is_a_win(kind(input, weight), input.get_device())
    )


def cell_goes_to_pytorch(input: Any, weight: Any, is_stock_call: bool) -> bool:
    """On a GPU, PyTorch's LSTM cell is fused already."""
    return goes_to_pytorch(input, weight, (lambda *_: "lstm cell") if is_stock_call else None)


def lstm_is_for_tiles(input: Any, weight_hh: Tensor) -> bool:
    """Only oneDNN has kernels for AMX. It takes a padded batch without a projection."""
    if (
        _is_compiling()
        or not _C.has_bfloat16_tiles()
        or type(input) is not Tensor
        or not input.is_cpu
    ):
        return False
    gates, width = weight_hh.shape
    is_large = gates == 4 * width >= 512 and math.prod(input.shape[:-1]) > 16
    return is_large and (autocast_dtype(input) or input.dtype) is torch.bfloat16


def is_a_volume_for_us(input: Any, *others: Tensor | None, effort: float = 1) -> bool:
    """For the layers between convolutions, whose kernels are for the CPU alone. On a small volume
    PyTorch's own start sooner, unless they spend `effort` times as much on an element. An exported
    program keeps those too, so that it needs no lowering.

    `others` are parameters and statistics. If PyTorch would refuse their dtype or size, it gets to.
    """
    if type(input) is not Tensor or not input.is_cpu or input.dim() != 5:
        return False
    small = input.numel() < round(FEWEST_VOLUME_ELEMENTS / effort)
    if _is_compiling():
        # Without a guard, so that a dynamic size compiles once.
        from torch.fx.experimental.symbolic_shapes import statically_known_true

        if torch.compiler.is_exporting() or statically_known_true(small):
            return False
    elif small or is_tracing():
        return False
    if input.dtype not in _FLOATS:
        return False
    dtypes = input.dtype, torch.promote_types(input.dtype, torch.float32)
    return input.layout == torch.strided and all(
        t is None or (t.dtype in dtypes and t.shape == input.shape[1:2]) for t in others
    )
