"""The rules for the layers between convolutions, whose kernels are for the CPU alone. As in
rules.py, each returns None for ours, or the reason for PyTorch's."""

import math
from typing import Any

import torch
from torch import Tensor

from torchops._arguments import PLAIN_TENSORS
from torchops._wiring.autocast import autocast_dtype
from torchops._wiring.private import in_checkpoint, is_tracing, transforms_active
from torchops.routing.rules import FLOATS, RECORDED, REFUSED, Reason, are_integers, for_each_axis

FEWEST_VOLUME_ELEMENTS = 1 << 17
# What PyTorch spends on an element, against its usual.
_TRILINEAR_EFFORT = 64  # eight outputs for each element, and eight elements for each output
_FROZEN_EFFORT = 1 / 8  # with statistics given, PyTorch's norm is one pass too
_PRELU_EFFORT = 4  # PyTorch's backward is a scalar loop
_MANY_CHANNELS = 64
_LARGEST_WINDOW, _LONGEST_AXIS = 1 << 20, 1 << 24

NO_VOLUME = "our kernel takes only tensors of five axes"
NO_INDICES = "our kernel has no return_indices"
_CHANNELS_LAST = "with channels last, PyTorch's kernel is faster"
_FUSED = "the compiler fuses PyTorch's with its neighbours"
_is_compiling = torch.compiler.is_compiling


def any_volume(input: Any, *others: Tensor | None, effort: float = 1) -> Reason:
    """On a small volume PyTorch's kernels start sooner. An exported program keeps those too, so
    that it needs no lowering. `others` have a value for each channel."""
    if type(input) is not Tensor:
        return "the input is of a tensor subclass: pass a plain tensor"
    if input.dim() != 5:
        return NO_VOLUME
    if not input.is_cpu:
        return "our kernel is for the CPU"
    small = input.numel() < round(FEWEST_VOLUME_ELEMENTS / effort)
    if _is_compiling():
        # Without a guard, so that a dynamic size compiles once.
        from torch.fx.experimental.symbolic_shapes import statically_known_true

        if torch.compiler.is_exporting():
            return RECORDED
        small = statically_known_true(small)
    elif is_tracing():
        return RECORDED
    if small:
        return "on so small a volume PyTorch's kernel is as fast"
    if input.dtype not in FLOATS or input.layout != torch.strided:
        return REFUSED
    dtypes = input.dtype, torch.promote_types(input.dtype, torch.float32)
    agree = all(t is None or (t.dtype in dtypes and t.shape == input.shape[1:2]) for t in others)
    return None if agree else REFUSED


def _has_inner_channels(volume: Tensor) -> bool:
    """A looser and quicker test than `is_channels_last`, for choices that only affect speed."""
    return volume.stride(1) < volume.stride(4)


def channel_norm(
    input: Tensor,
    running: tuple[Tensor | None, Tensor | None],
    affine: tuple[Tensor | None, Tensor | None],
    measures: bool,
    across_batch: bool,
    eps: float,
) -> Reason:
    """Batch norm, or instance norm."""
    if reason := any_volume(input, *running, *affine, effort=1 if measures else _FROZEN_EFFORT):
        return reason
    tracks = running[0] is not None
    count = math.prod(input.shape[2:]) * (len(input) if across_batch else 1)
    unusual = tracks != (running[1] is not None) or any(
        t is not None and t.requires_grad for t in running
    )
    if unusual or not eps > 0 or (count < 2 if measures else not tracks):
        return REFUSED
    if _is_compiling():
        return _FUSED if tracks or not measures else None
    if measures and tracks and (transforms_active() or in_checkpoint()):
        return "running statistics are updated inside a torch.func transform or a checkpoint"
    return None


def group_norm(input: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None) -> Reason:
    if reason := any_volume(input, weight, bias):
        return reason
    if groups < 1 or input.shape[1] % groups:
        return REFUSED
    fuses = _is_compiling() and not torch.is_grad_enabled()
    wide = _has_inner_channels(input) and input.shape[1] >= _MANY_CHANNELS
    return _CHANNELS_LAST if wide and not fuses else None


def max_pool3d(input: Tensor, window: tuple[Any, ...], ceil_mode: bool, indices: bool) -> Reason:
    """`window` is the kernel's size, the stride, the padding and the dilation."""
    if reason := any_volume(input):
        return reason
    if indices:
        return NO_INDICES
    if _has_inner_channels(input):
        return _CHANNELS_LAST
    kernel, stride, padding, dilation = map(for_each_axis, window)
    axes = kernel, kernel if window[1] is None else stride, dilation
    if not all(are_integers(each, 1, _LARGEST_WINDOW) for each in axes):
        return REFUSED
    if not are_integers(padding, 0, _LARGEST_WINDOW):
        return REFUSED
    for size, taps, step, spacing, pad in zip(input.shape[2:], *axes, padding, strict=True):
        if 2 * pad > taps or size + 2 * pad + ceil_mode * (step - 1) <= (taps - 1) * spacing:
            return REFUSED
    return None if _is_compiling() or math.prod(input.shape[2:]) < 2**31 - 1 else REFUSED


def interpolate(
    input: Tensor, size: Any, scale_factor: Any, mode: str, align_corners: bool | None, rare: bool
) -> Reason:
    """`rare` is whether ``recompute_scale_factor`` or ``antialias`` is set."""
    if reason := any_volume(input, effort=_TRILINEAR_EFFORT if mode == "trilinear" else 1):
        return reason
    if rare or mode not in ("nearest", "trilinear"):
        return 'our kernel has only "nearest" and "trilinear", without recompute_scale_factor'
    given = scale_factor if size is None else size
    given = given if isinstance(given, tuple | list) else [given] * 3
    if (size is None) == (scale_factor is None) or len(given) != 3:
        return REFUSED
    wholes = [1] * 3 if size is None else input.shape[2:]
    if size is None:
        pairs = zip(given, input.shape[2:], strict=True)
        sound = all(isinstance(by, int | float) and 1 <= by * n < _LONGEST_AXIS for by, n in pairs)
    else:
        sound = are_integers(given, 1, _LONGEST_AXIS - 1)
    if not sound or (mode == "nearest" and align_corners is not None):
        return REFUSED
    if mode == "trilinear":
        return None
    if not all(n in (w, 2 * w, 4 * w, 8 * w) for n, w in zip(given, wholes, strict=True)):
        return 'PyTorch\'s kernels disagree on the "nearest" voxel but for factors of 1, 2, 4 and 8'
    return _CHANNELS_LAST if _has_inner_channels(input) and not input.requires_grad else None


def _activation(input: Tensor, effort: int = 1) -> Reason:
    if _is_compiling():
        return _FUSED
    if reason := any_volume(input, effort=effort):
        return reason
    _, channels, depth, height, width = input.shape
    plane, voxels = height * width, depth * height * width
    if input.is_contiguous():
        strides = channels * voxels, voxels, plane, width, 1
    else:
        strides = channels * voxels, 1, channels * plane, channels * width, channels
    if input.stride() == strides:
        return None
    return "the input has the strides of neither memory format: make it contiguous"


def prelu(input: Tensor, weight: Tensor) -> Reason:
    if reason := _activation(input, _PRELU_EFFORT):
        return reason
    if type(weight) not in PLAIN_TENSORS or not weight.is_cpu:
        return REFUSED
    if not torch.is_grad_enabled() or not (input.requires_grad or weight.requires_grad):
        return "without gradients PyTorch's kernel is as fast"
    same = (autocast_dtype(input) or input.dtype) is (autocast_dtype(weight) or weight.dtype)
    return None if same and weight.shape in ((1,), input.shape[1:2]) else REFUSED


def gelu(input: Tensor, approximate: str) -> Reason:
    return _activation(input) or (None if approximate == "none" else "our GELU is the exact one")
