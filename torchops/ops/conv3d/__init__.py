"""3D convolution, its two gradients and its transpose."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torchops._arguments import PLAIN_TENSORS, PerAxis, check_tensor, per_axis
from torchops._operands import is_channels_last
from torchops._wiring.autocast import autocast_dtype, sparing_parts
from torchops._wiring.private import any_autocast_enabled
from torchops.ops.conv3d.arguments import Algorithm, Padding, as_size, checked_layer, result_is_last
from torchops.ops.conv3d.functions import (
    convolution,
    input_gradient,
    weight_gradient,
)


def _operand(op: str, name: str, tensor: Tensor) -> Tensor:
    if type(tensor) is not Tensor:
        check_tensor(op, name, tensor)
    dtype = autocast_dtype(tensor)
    return tensor if dtype is None else tensor.to(dtype)


def _apply(
    op: Callable[..., Tensor],
    layout: torch.memory_format | None,
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *options: Any,
) -> Tensor:
    """Applies a layer to data with or without a batch axis, real or complex."""
    if data.dim() == 4:
        return _apply(op, layout, data[None], weight, bias, *options)[0]
    options = (*options, result_is_last(layout, data, weight))
    if not (data.is_complex() and weight.is_complex() and (bias is None or bias.is_complex())):
        return op(data, weight, bias, *options)
    (a, b), (c, d) = ((z.real, z.imag) for z in (data, weight))
    real, imag = (None, None) if bias is None else (bias.real, bias.imag)
    with sparing_parts(data):
        return torch.complex(
            op(a, c, real, *options) - op(b, d, None, *options),
            op(a, d, imag, *options) + op(b, c, None, *options),
        )


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    algorithm: Algorithm = "auto",
    memory_format: torch.memory_format | None = None,
) -> Tensor:
    """3D convolution as in ``F.conv3d``.

    Args:
        input: (N, C, D, H, W), or without N.
        weight: (out channels, C / groups, kD, kH, kW).
        bias: (out channels,).
        padding: zeros on both sides of each axis, or "same" or "valid".
        algorithm: "auto" takes the fastest. "direct" sums each output by itself, so that equal
            fields give equal bits. "depthwise" and "winograd" force those kernels.
        memory_format: the output's. By default the input's.
    """
    op = "conv3d"
    if any_autocast_enabled() or type(input) is not Tensor or type(weight) not in PLAIN_TENSORS:
        input, weight = _operand(op, "input", input), _operand(op, "weight", weight)
    bias = None if bias is None else _operand(op, "bias", bias)
    layer = checked_layer(op, weight.shape, stride, padding, dilation, groups, algorithm)
    return _apply(convolution, memory_format, input, weight, bias, *layer)


def conv3d_input(
    input_size: Sequence[int],
    weight: Tensor,
    grad_output: Tensor,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    algorithm: Algorithm = "auto",
) -> Tensor:
    """The gradient of `conv3d` for an input of shape `input_size`, as in ``torch.nn.grad``.

    It has the memory format of `grad_output`.
    """
    op = "conv3d_input"
    weight, grad = _operand(op, "weight", weight), _operand(op, "grad_output", grad_output)
    size = as_size(op, "input_size", input_size)
    layer = checked_layer(op, weight.shape, stride, padding, dilation, groups, algorithm)
    size = [1, *size] if len(size) == grad.dim() == 4 else size
    return _apply(input_gradient, None, grad, weight.conj(), None, size, *layer)


def conv3d_weight(
    input: Tensor,
    weight_size: Sequence[int],
    grad_output: Tensor,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    algorithm: Algorithm = "auto",
) -> Tensor:
    """The gradient of `conv3d` for a weight of shape `weight_size`, as in ``torch.nn.grad``.

    It has the memory format of `input`.
    """
    op = "conv3d_weight"
    input, grad = _operand(op, "input", input), _operand(op, "grad_output", grad_output)
    size = as_size(op, "weight_size", weight_size)
    layer = checked_layer(op, size, stride, padding, dilation, groups, algorithm)
    if input.dim() == grad.dim() == 4:
        input, grad = input[None], grad[None]

    def real(a: Tensor, b: Tensor) -> Tensor:
        return weight_gradient(a, b, size, *layer, is_channels_last(input))

    if not (input.is_complex() and grad.is_complex()):
        return real(input, grad)
    (a, b), (c, d) = ((z.real, z.imag) for z in (input, grad))
    with sparing_parts(input):
        return torch.complex(real(a, c) + real(b, d), real(a, d) - real(b, c))


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    algorithm: Algorithm = "auto",
    memory_format: torch.memory_format | None = None,
) -> Tensor:
    """Transposed 3D convolution as in ``F.conv_transpose3d``: `conv3d_input` plus a bias.

    Args:
        input: (N, C, D, H, W), or without N.
        weight: (C, out channels / groups, kD, kH, kW).
        output_padding: voxels added at the far end of each axis, fewer than its stride or dilation.
    """
    op = "conv_transpose3d"
    input, weight = _operand(op, "input", input), _operand(op, "weight", weight)
    bias = None if bias is None else _operand(op, "bias", bias)
    before = per_axis(op, "padding", padding, 0)
    extra = per_axis(op, "output_padding", output_padding, 0)
    shape, filters = input.shape, weight.shape
    strides, _, dilations, groups, number = checked_layer(
        op, filters, stride, 0, dilation, groups, algorithm
    )

    def fail(problem: str) -> ValueError:
        return ValueError(
            f"torchops.{op}: {problem}, got input {tuple(shape)}, weight {tuple(filters)}, "
            f"{stride=}, {padding=}, {output_padding=}, {groups=} and {dilation=}"
        )

    if len(shape) not in (4, 5) or len(filters) != 5 or shape[-4] != filters[0]:
        raise fail("input must be (N, C, D, H, W) and weight (C, out / groups, kD, kH, kW)")
    size, after = [shape[0] if len(shape) == 5 else 1, filters[1] * groups], []
    for axis in range(3):
        if extra[axis] >= strides[axis] and extra[axis] >= dilations[axis]:
            raise fail("output_padding must be less than the stride or the dilation")
        after.append(before[axis] - extra[axis])
        reach = (shape[axis - 3] - 1) * strides[axis] + (filters[axis - 3] - 1) * dilations[axis]
        size.append(reach + 1 - before[axis] - after[axis])
        if shape[axis - 3] < 1 or size[-1] < 1:
            raise fail("the input and the output must be at least one voxel along each axis")
    layer = strides, before + after, dilations, groups, number
    try:
        return _apply(input_gradient, memory_format, input, weight, bias, size, *layer)
    except ValueError as error:
        message = str(error).replace("conv3d_input", op).replace("grad_output", "input")
        raise type(error)(message) from None
