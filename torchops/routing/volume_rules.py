"""The rules for the layers between convolutions, whose kernels are for the CPU alone. As in
rules.py, each returns None for ours, or the reason for PyTorch's."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from torchops._arguments import has_own_kernels
from torchops._native import _C
from torchops._wiring.autocast import autocast_dtype
from torchops._wiring.autograd import can_read
from torchops._wiring.private import in_checkpoint, is_tracing, transforms_active
from torchops._wiring.watchers import aten_op
from torchops.routing.rules import FLOATS, RECORDED, REFUSED, Reason, are_integers, for_each_axis

FEWEST_VOLUME_ELEMENTS = 1 << 17
# What PyTorch spends on an element, against its usual.
_TRILINEAR_EFFORT = 64  # eight outputs for each element, and eight elements for each output
_FROZEN_EFFORT = 1 / 8  # with statistics given, PyTorch's norm is one pass too
_PRELU_EFFORT = 4  # PyTorch's backward is a scalar loop
_MANY_CHANNELS = 64
_LARGEST_WINDOW, _LONGEST_AXIS = 1 << 20, 1 << 24

NO_VOLUME = "our kernel takes only tensors of five axes"
_CHANNELS_LAST = "with channels last, PyTorch's kernel is faster"
_FUSED = "the compiler fuses PyTorch's with its neighbours"
_is_compiling = torch.compiler.is_compiling


def any_volume(input: Any, *others: Tensor | None, effort: float = 1) -> Reason:
    """On a small volume PyTorch's kernels start sooner. An exported program keeps those too, so
    that it needs no lowering. `others` have a value for each channel."""
    if type(input) is not Tensor and (not isinstance(input, Tensor) or has_own_kernels(input)):
        return "the input is of a tensor subclass with kernels of its own"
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
    any_size: bool = False,
) -> Reason:
    """Batch norm, or instance norm."""
    effort = math.inf if any_size else 1 if measures else _FROZEN_EFFORT
    if reason := any_volume(input, *running, *affine, effort=effort):
        return reason
    tracks = running[0] is not None
    count = math.prod(input.shape[2:]) * (len(input) if across_batch else 1)
    unusual = tracks != (running[1] is not None) or any(
        t is not None and t.requires_grad for t in running
    )
    if unusual or not eps > 0 or (count < 2 if measures else not tracks):
        return REFUSED
    return _FUSED if _is_compiling() and (tracks or not measures) else None


def tracking(running_mean: Tensor | None, measures: bool) -> Reason:
    """For a norm above autograd."""
    if measures and running_mean is not None and (transforms_active() or in_checkpoint()):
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
        return "our layer has no return_indices"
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
    if reason := _resampled_volume(input, mode):
        return reason
    if rare or mode not in ("nearest", "nearest-exact", "trilinear"):
        return 'our kernel has no "area" and no recompute_scale_factor'
    given = scale_factor if size is None else size
    given = given if isinstance(given, tuple | list) else [given] * 3
    if (size is None) == (scale_factor is None) or len(given) != 3:
        return REFUSED
    if size is None:
        pairs = zip(given, input.shape[2:], strict=True)
        sound = all(isinstance(by, int | float) and 1 <= by * n < _LONGEST_AXIS for by, n in pairs)
    else:
        sound = are_integers(given, 1, _LONGEST_AXIS - 1)
    if not sound or (mode != "trilinear" and align_corners is not None):
        return REFUSED
    if size is not None:
        return _same_voxels(input, input.shape[2:], given, [0.0] * 3, mode, adjoint=False)
    sizes = [torch.sym_int(n * by) for n, by in zip(input.shape[2:], given, strict=True)]
    return _same_voxels(input, input.shape[2:], sizes, given, mode, adjoint=False)


def resample(
    volume: Tensor,
    source: Sequence[int],
    target: Sequence[int],
    scales: Sequence[float],
    mode: str,
    adjoint: bool,
) -> Reason:
    """For ATen's op from one size to another. With `adjoint`, `volume` is the target's gradient."""
    if reason := _resampled_volume(
        volume, mode, math.prod(source) / math.prod(target) if adjoint else 1
    ):
        return reason
    if not all(are_integers(size, 1, _LONGEST_AXIS - 1) for size in (source, target)):
        return REFUSED
    if not all(scale == 0 or 1e-9 < scale < 1e9 for scale in scales):
        return REFUSED
    return _same_voxels(volume, source, target, scales, mode, adjoint)


def _resampled_volume(volume: Any, mode: str, share: float = 1) -> Reason:
    return any_volume(volume, effort=share * (_TRILINEAR_EFFORT if mode == "trilinear" else 1))


def _same_voxels(
    volume: Tensor,
    source: Sequence[int],
    target: Sequence[int],
    scales: Sequence[float],
    mode: str,
    adjoint: bool,
) -> Reason:
    """PyTorch has one rule for the nearest voxel of a contiguous volume, and another for channels
    last and for gradients. They round a tie differently, which whole powers of two never meet."""
    if mode == "trilinear":
        return None
    last = _has_inner_channels(volume)
    if last and not (adjoint or volume.requires_grad):
        return _CHANNELS_LAST
    for inputs, outputs, scale in zip(source, target, scales, strict=True):
        if any(outputs == by * inputs and scale in (0, by) for by in (1, 2, 4, 8)):
            continue
        kernels = (True,) if adjoint else (False,) if volume.is_contiguous() else (False, True)
        axis = inputs, outputs, float(scale), mode, volume.dtype
        if not (can_read() and all(_picks_as_pytorch(*axis, kernel) for kernel in kernels)):
            return "at these sizes PyTorch's kernels disagree on the nearest voxel"
    return None


@lru_cache(maxsize=1024)
def _picks_as_pytorch(
    inputs: int, outputs: int, scale: float, mode: str, dtype: torch.dtype, of_gradient: bool
) -> bool:
    """Asks PyTorch's kernel for one axis. How often it picks each input tells which it picks."""
    exact, wide = mode == "nearest-exact", torch.promote_types(dtype, torch.float32)
    ours = torch.tensor(_C.nearest_sources(inputs, outputs, scale, exact), device="cpu")
    name = "_upsample_nearest_exact1d" if exact else "upsample_nearest1d"
    if of_gradient:
        ones = torch.ones(1, 1, outputs, dtype=wide, device="cpu")
        counts = aten_op(f"{name}_backward")(ones, [outputs], [1, 1, inputs], scale or None)
        return bool((counts == ours.bincount(minlength=inputs)).all())
    ramp = torch.arange(inputs, dtype=wide, device="cpu")[None, None]
    return bool((aten_op(name)(ramp, [outputs], scale or None) == ours).all())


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
    if has_own_kernels(weight) or not weight.is_cpu:
        return REFUSED
    if not torch.is_grad_enabled() or not (input.requires_grad or weight.requires_grad):
        return "without gradients PyTorch's kernel is as fast"
    same = (autocast_dtype(input) or input.dtype) is (autocast_dtype(weight) or weight.dtype)
    return None if same and weight.shape in ((1,), input.shape[1:2]) else REFUSED


def gelu(input: Tensor, approximate: str) -> Reason:
    return _activation(input) or (None if approximate == "none" else "our GELU is the exact one")
