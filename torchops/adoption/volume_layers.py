"""The functions of ``torch.nn.functional`` that lie between convolutions, on our kernels. Each
declines with None."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchops._arguments import PLAIN_TENSORS
from torchops._operands import is_channels_last
from torchops._wiring.autocast import autocast_dtype
from torchops._wiring.private import in_checkpoint, transforms_active
from torchops.adoption.rule import is_a_volume_for_us
from torchops.ops.gelu import gelu as _gelu
from torchops.ops.max_pool3d import max_pool3d as _max_pool3d
from torchops.ops.prelu import prelu as _prelu
from torchops.ops.upsample3d import upsample3d
from torchops.ops.volume_norm import volume_norm, with_statistics
from torchops.ops.volume_norm_factors import fusable_norm

_TRILINEAR_EFFORT = 64  # eight outputs for each element, and eight elements for each output
_FROZEN_EFFORT = 1 / 8  # with statistics given, PyTorch's norm is one pass too
_MANY_CHANNELS = 64
_PRELU_EFFORT = 4  # PyTorch's backward is a scalar loop


def _has_inner_channels(volume: Tensor) -> bool:
    """A looser and quicker test than `is_channels_last`, for choices that only affect speed."""
    return volume.stride(1) < volume.stride(4)


def _track(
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
    momentum: float,
    eps: float,
) -> Tensor | None:
    if not is_a_volume_for_us(input, *running, *affine, effort=1 if measures else _FROZEN_EFFORT):
        return None
    channels, tracks = input.shape[1], running[0] is not None
    count = math.prod(input.shape[2:]) * (len(input) if across_batch else 1)
    unusual = tracks != (running[1] is not None) or any(
        t is not None and t.requires_grad for t in running
    )
    if unusual or not eps > 0 or (count < 2 if measures else not tracks):
        return None  # for PyTorch's error
    if torch.compiler.is_compiling():
        if not measures or tracks:
            return None  # for the compiler to fuse whole, or to update the statistics itself
        if not torch.is_grad_enabled():
            return fusable_norm(input, channels, *affine, eps, across_batch=across_batch)
    if measures and tracks and (transforms_active() or in_checkpoint()):
        return None  # where the update has to be a part of the op
    # Batch norm goes by which format is dense, and takes contiguous for a tensor that is both.
    dense_last = input.is_contiguous(memory_format=torch.channels_last_3d)
    last = not input.is_contiguous() and (dense_last or is_channels_last(input))
    if not measures:
        return with_statistics(input, *affine, *running, channels, True, eps, last)[0]
    output, statistics = with_statistics(
        input, *affine, None, None, channels, across_batch, eps, last
    )
    if tracks:
        _track(running, statistics.view(2, -1, channels), count, momentum)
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
    running = running_mean, running_var
    return _normalize(input, running, (weight, bias), training, True, momentum, eps)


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
    if not keeps_format and is_a_volume_for_us(input):
        input = input.contiguous()
    running = running_mean, running_var
    return _normalize(input, running, (weight, bias), use_input_stats, False, momentum, eps)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor | None:
    if not is_a_volume_for_us(input, weight, bias) or num_groups < 1 or input.shape[1] % num_groups:
        return None
    fuses = torch.compiler.is_compiling() and not torch.is_grad_enabled()
    if not fuses and _has_inner_channels(input) and input.shape[1] >= _MANY_CHANNELS:
        return None  # with so many channels last, PyTorch's kernel is the quicker
    return (fusable_norm if fuses else volume_norm)(input, num_groups, weight, bias, eps)


def _unless_refused(function: Callable[..., Tensor], *args: Any) -> Tensor | None:
    try:
        return function(*args)
    except torch.OutOfMemoryError:
        raise
    except (ValueError, TypeError):
        return None  # for PyTorch's error, or its wider range of arguments


def max_pool3d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor | None:
    if return_indices or not is_a_volume_for_us(input):
        return None
    if _has_inner_channels(input):
        return None  # with channels last, PyTorch's kernel is the quicker
    input = input.float() if autocast_dtype(input) else input  # as autocast does for PyTorch's
    return _unless_refused(_max_pool3d, input, kernel_size, stride, padding, dilation, ceil_mode)


def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor | None:
    effort = _TRILINEAR_EFFORT if mode == "trilinear" else 1
    if recompute_scale_factor or antialias or not is_a_volume_for_us(input, effort=effort):
        return None
    if mode == "nearest" and (align_corners is not None or not _doubles(input, size, scale_factor)):
        return None
    if mode == "nearest" and _has_inner_channels(input) and not input.requires_grad:
        return None  # with channels last, PyTorch's forward alone is the quicker
    return _unless_refused(upsample3d, input, size, scale_factor, mode, bool(align_corners))


def _doubles(input: Tensor, size: Any, scale_factor: Any) -> bool:
    """Whether each axis grows by a power of two. At other ratios PyTorch's own kernels differ in
    which voxel they call the nearest."""
    given = scale_factor if size is None else size
    triple = given if isinstance(given, tuple | list) else [given] * 3
    wholes = [1] * 3 if size is None else input.shape[2:]
    pairs = zip(triple, wholes, strict=False)
    return all(value in (whole, 2 * whole, 4 * whole, 8 * whole) for value, whole in pairs)


def _is_for_our_activations(input: Tensor, effort: int = 1) -> bool:
    """A compiler fuses PyTorch's with their neighbours. And those keep any order of strides, where
    ours know two."""
    if torch.compiler.is_compiling() or not is_a_volume_for_us(input, effort=effort):
        return False
    _, channels, depth, height, width = input.shape
    plane, voxels = height * width, depth * height * width
    if input.is_contiguous():
        return input.stride() == (channels * voxels, voxels, plane, width, 1)
    return input.stride() == (channels * voxels, 1, channels * plane, channels * width, channels)


def prelu(input: Tensor, weight: Tensor) -> Tensor | None:
    if not torch.is_grad_enabled() or not _is_for_our_activations(input, _PRELU_EFFORT):
        return None  # PyTorch's forward alone is as quick
    if type(weight) not in PLAIN_TENSORS or not (input.requires_grad or weight.requires_grad):
        return None
    return _unless_refused(_prelu, input, weight) if weight.is_cpu else None


def gelu(input: Tensor, *, approximate: str = "none") -> Tensor | None:
    return _gelu(input) if approximate == "none" and _is_for_our_activations(input) else None
