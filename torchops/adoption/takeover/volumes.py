"""ATen's max pooling, upsampling and GELU on our kernels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchops._operands import is_channels_last
from torchops._wiring.reasons import declined
from torchops.ops.volume.gelu import GELUGradient
from torchops.ops.volume.max_pool3d import MaxPool3d, MaxPool3dGradient, pooled_size, winner_dtype
from torchops.ops.volume.upsample3d import MODES, Upsample3d
from torchops.routing import volume_rules
from torchops.routing.rules import REFUSED, for_each_axis


def max_pool3d(
    input: Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor] | None:
    window = kernel_size, stride or kernel_size, padding, dilation
    if declined("max_pool3d", volume_rules.max_pool3d(input, window, ceil_mode, indices=False)):
        return None
    axes: Any = map(for_each_axis, window)
    output, winners = MaxPool3d.forward(input, *axes, ceil_mode, is_channels_last(input))  # type: ignore[call-arg]
    return output, winners.long()


def max_pool3d_backward(grad: Tensor, input: Tensor, *args: Any) -> Tensor | None:
    kernel_size, stride, padding, dilation, ceil_mode, indices = args
    window = kernel_size, stride or kernel_size, padding, dilation
    if not (reason := volume_rules.max_pool3d(input, window, ceil_mode, indices=False)):
        shape = *input.shape[:2], *pooled_size(input, [*map(for_each_axis, window)], ceil_mode)
        typed = grad.dtype is input.dtype and indices.dtype is torch.int64
        reason = None if typed and grad.shape == indices.shape == shape else REFUSED
    if declined("max_pool3d", reason):
        return None
    wide = grad.to(torch.promote_types(grad.dtype, torch.float32))
    layer = indices.to(winner_dtype(wide)), input.shape[2:], is_channels_last(input)
    return MaxPool3dGradient.forward(wide, *layer).to(grad.dtype)


def _resample(
    mode: str,
    volume: Tensor,
    source: Sequence[int],
    target: Sequence[int],
    rule: Sequence[Any],
    adjoint: bool,
) -> Tensor | None:
    """`rule` is `align_corners`, if the mode has it, and as many of the scales as were given."""
    corners, *given = rule if mode == "trilinear" else (False, *rule)
    scales = [max(scale or 0.0, 0.0) for scale in (*given, None, None, None)[:3]]
    if declined("upsample3d", volume_rules.resample(volume, source, target, scales, mode, adjoint)):
        return None
    last = is_channels_last(volume) and (mode == "trilinear" or not adjoint)  # as stock has it
    layer: Any = *scales, MODES.index((mode, corners)), adjoint, last
    return Upsample3d.forward(volume, source if adjoint else target, *layer)


def upsample(mode: str, input: Tensor, size: Sequence[int], *rule: Any) -> Tensor | None:
    return _resample(mode, input, input.shape[2:], size, rule, adjoint=False)


def upsample_backward(
    mode: str, grad: Tensor, size: Sequence[int], input_shape: Sequence[int], *rule: Any
) -> Tensor | None:
    if grad.shape != (*input_shape[:2], *size) or 0 in (*input_shape, *size):
        declined("upsample3d", REFUSED)
        return None
    return _resample(mode, grad, input_shape[2:], size, rule, adjoint=True)


def gelu_backward(grad: Tensor, input: Tensor, *, approximate: str = "none") -> Tensor | None:
    fits = grad.shape == input.shape and grad.dtype is input.dtype
    if declined("gelu", volume_rules.gelu(input, approximate) if fits else REFUSED):
        return None
    return GELUGradient.forward(grad, input, is_channels_last(input))
