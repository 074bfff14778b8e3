"""The functions of ``torch.nn.functional`` that lie between convolutions, on our kernels. Each
returns None where its rule chooses PyTorch's."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torchops._wiring.autocast import autocast_dtype
from torchops._wiring.private import is_tracing
from torchops._wiring.reasons import declined
from torchops.ops.volume.gelu import gelu as _gelu
from torchops.ops.volume.max_pool3d import max_pool3d as _max_pool3d
from torchops.ops.volume.norm import volume_norm, with_statistics
from torchops.ops.volume.norm_factors import fusable_norm
from torchops.ops.volume.prelu import prelu as _prelu
from torchops.ops.volume.upsample3d import upsample3d
from torchops.routing import volume_rules as rules
from torchops.routing.like_stock import batch_norm_puts_channels_last


def _fuses() -> bool:
    return torch.compiler.is_compiling() and not torch.is_grad_enabled()


def track(
    running: tuple[Tensor | None, ...], statistics: Tensor, count: int, momentum: float
) -> None:
    """`statistics` is (2, items, C), each of `count` elements. Autograd is not told."""
    mean, variance = statistics.mean(1)
    for average, value in zip(running, (mean, variance * (count / (count - 1))), strict=True):
        if average is not None:
            average.data.copy_(average.double().lerp(value, momentum))


def _normalize(
    input: Tensor,
    running: tuple[Tensor | None, Tensor | None],
    affine: tuple[Tensor | None, Tensor | None],
    measures: bool,
    across_batch: bool,
    eps: float,
    momentum: float,
) -> Tensor:
    channels = input.shape[1]
    if _fuses():
        return fusable_norm(input, channels, *affine, eps, across_batch=across_batch)
    last = batch_norm_puts_channels_last(input)
    if not measures:
        return with_statistics(input, *affine, *running, channels, True, eps, last)[0]
    output, statistics = with_statistics(
        input, *affine, None, None, channels, across_batch, eps, last
    )
    if running[0] is not None:
        count = math.prod(input.shape[2:]) * (len(input) if across_batch else 1)
        track(running, statistics.view(2, -1, channels), count, momentum)
    return output


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor | None:
    layer = (running_mean, running_var), (weight, bias), training, True, eps
    reason = rules.channel_norm(input, *layer) or rules.tracking(running_mean, training)
    if declined("volume_norm", reason):
        return None
    return _normalize(input, *layer, momentum)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    keeps_format: bool = False,
) -> Tensor | None:
    """PyTorch's result is contiguous, whatever the input is."""
    layer = (running_mean, running_var), (weight, bias), use_input_stats, False, eps
    reason = rules.channel_norm(input, *layer) or rules.tracking(running_mean, use_input_stats)
    if not declined("volume_norm", reason):
        return _normalize(input if keeps_format else input.contiguous(), *layer, momentum)
    if not isinstance(input, Tensor) or torch.compiler.is_compiling() or is_tracing():
        return None
    output = F.instance_norm(input, *layer[0], *layer[1], use_input_stats, momentum, eps)
    # For a lone item, PyTorch's backward pass misreads a gradient that has its channels last. The
    # way back through a flat view makes any gradient contiguous.
    return output.flatten().view_as(output) if output.requires_grad else output


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor | None:
    if declined("volume_norm", rules.group_norm(input, num_groups, weight, bias)):
        return None
    return (fusable_norm if _fuses() else volume_norm)(input, num_groups, weight, bias, eps)


def max_pool3d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor | None:
    window = kernel_size, stride, padding, dilation
    if declined("max_pool3d", rules.max_pool3d(input, window, ceil_mode, return_indices)):
        return None
    input = input.float() if autocast_dtype(input) else input  # as autocast does for PyTorch's
    return _max_pool3d(input, *window, ceil_mode)


def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: Any = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor | None:
    rare = bool(recompute_scale_factor or antialias)
    reason = rules.interpolate(input, size, scale_factor, mode, align_corners, rare)
    if declined("upsample3d", reason):
        return None
    return upsample3d(input, size, scale_factor, mode, bool(align_corners))


def prelu(input: Tensor, weight: Tensor) -> Tensor | None:
    return None if declined("prelu", rules.prelu(input, weight)) else _prelu(input, weight)


def gelu(input: Tensor, *, approximate: str = "none") -> Tensor | None:
    return None if declined("gelu", rules.gelu(input, approximate)) else _gelu(input)
