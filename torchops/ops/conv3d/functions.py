"""The three convolution ops as autograd Functions.

They are the partial derivatives of one trilinear form, <grad_output, conv3d(input, weight)>, so
each one's derivatives are the other two, to any order.

Their arguments end with a layer (stride, padding, dilation, groups, algorithm) and then whether
the result is channels-last.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from torchops._arguments import PerAxis, check_optional, check_tensor
from torchops._native import ops
from torchops._operands import batch_merged, is_channels_last, is_to_be_last
from torchops._wiring.autocast import to_16_bits
from torchops._wiring.autograd import wire
from torchops._wiring.function import NativeFunction, primals
from torchops._wiring.private import check_value, run_kernel
from torchops.ops.conv3d.arguments import Algorithm, Padding, applied_format, applied_layer, as_size

_POINTWISE = [1, 1, 1], [0, 0, 0], [1, 1, 1], 1, 1


def _new_result(
    op: str, operands: Sequence[Tensor | None], shape: Sequence[int], channels_last: bool
) -> Tensor:
    like, *others = (tensor for tensor in operands if tensor is not None)
    if any(other.device != like.device for other in others):
        devices = ", ".join(str(tensor.device) for tensor in (like, *others))
        raise ValueError(f"torchops.{op}: the tensors must be on one device, got {devices}")
    layout = torch.channels_last_3d if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)


def channel_sums(grad: Tensor) -> Tensor:
    """A bias is the weight of a channel of ones. This sum's order, unlike that of `Tensor.sum`,
    does not depend on the threads."""
    batch, channels, *size = grad.shape
    ones = torch.ones((), dtype=grad.dtype, device=grad.device).expand(batch, 1, *size)
    return weight_gradient(ones, grad, [channels, 1, 1, 1, 1], *_POINTWISE, False).view(channels)


def _product_rule(
    ctx: Any, op: Callable[..., Tensor], tangents: Sequence[Tensor | None], *rest: Any
) -> list[Tensor]:
    """The terms of the derivative of an op that is linear in each of its first two arguments."""
    first, second = primals(ctx)[:2]
    pairs = (tangents[0], second), (first, tangents[1])
    return [op(a, b, *rest) for a, b in pairs if a is not None and b is not None]


def _biased_jvp(ctx: Any, op: Callable[..., Tensor], tangents: Sequence[Tensor | None]) -> Tensor:
    terms = _product_rule(ctx, op, tangents, None, *ctx.options)
    if (bias := tangents[2]) is None:
        return reduce(torch.add, terms)
    if terms:
        return reduce(torch.add, terms) + bias[:, None, None, None]
    data, weight, _ = primals(ctx)
    return op(torch.zeros_like(data), torch.zeros_like(weight), bias, *ctx.options)


def _split(tensor: Tensor, count: int, axis: int) -> tuple[Tensor, int]:
    return tensor.unflatten(axis, (count, tensor.shape[axis] // count)), axis


def _scaled(shape: Sequence[int], count: int, axis: int) -> list[int]:
    return [size * count if index == axis else size for index, size in enumerate(shape)]


def _grouped(options: Sequence[Any], count: int) -> tuple[Any, ...]:
    *geometry, groups, algorithm, channels_last = options
    return *geometry, groups * count, algorithm, channels_last


def _merge_layer(count: int, dims: Sequence[Any], *args: Any) -> tuple[int, tuple[Any, ...]]:
    """Items of a vmap that share their weights join the batch, and others become groups. Returns
    the axis that they joined, and the arguments."""
    data, weight, bias, *options = args
    if dims[1] is None and dims[2] is None:
        return 0, (batch_merged(data, dims[0], count, 0), *args[1:])
    data, weight = batch_merged(data, dims[0], count, 1), batch_merged(weight, dims[1], count, 0)
    bias = None if bias is None else batch_merged(bias, dims[2], count, 0)
    return 1, (data, weight, bias, *_grouped(options, count))


class Conv3d(NativeFunction):
    """The Function of `torchops.conv3d`.

    ``apply(input, weight, bias, stride, padding, dilation, groups, algorithm, channels_last)``
    returns the output. The three tensors get gradients; the options get None.
    """

    op = "conv3d"
    tensor_count, differentiable = 3, (0, 1, 2)
    autocast = staticmethod(to_16_bits)

    @classmethod
    def apply(
        cls,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        algorithm: Algorithm | int = "auto",
        channels_last: bool | None = None,
        *,
        memory_format: torch.memory_format | None = None,
    ) -> Tensor:
        check_tensor(cls.op, "input", input)
        check_tensor(cls.op, "weight", weight)
        check_optional(cls.op, bias=bias)
        layer = applied_layer(cls.op, weight.shape, stride, padding, dilation, groups, algorithm)
        last = applied_format(cls.op, channels_last, memory_format, input, weight)
        return cls.run(input, weight, bias, *layer, last)

    @staticmethod
    def forward(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        groups: int,
        algorithm: int,
        channels_last: bool,
    ) -> Tensor:
        options = stride, padding, dilation, groups, algorithm, channels_last
        return run_kernel(ops.conv3d.default, (input, weight, bias, *options))

    @staticmethod
    def fake(input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
        stride, padding, dilation, groups, _, channels_last = options

        def shapes() -> str:
            return f"torchops.conv3d: input {tuple(input.shape)} and weight {tuple(weight.shape)}"

        check_value(input.dim() == weight.dim() == 5, lambda: f"{shapes()} must have 5 axes")
        check_value(
            input.shape[1] == groups * weight.shape[1],
            lambda: f"{shapes()} do not fit groups={groups}",
        )
        shape = [input.shape[0], weight.shape[0]]
        for axis in range(3):
            padded = input.shape[2 + axis] + padding[axis] + padding[axis - 3]
            room = padded - (weight.shape[2 + axis] - 1) * dilation[axis] - 1
            check_value(room >= 0, lambda: f"{shapes()}: the kernel is larger than input")
            shape.append(room // stride[axis] + 1)
        return _new_result("conv3d", (input, weight, bias), shape, channels_last)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        input, weight, _ = ctx.saved_tensors
        layer, grads = ctx.options[:-1], list[Tensor | None]([None] * 9)
        if grad is None:
            return tuple(grads)
        if ctx.needs_input_grad[1]:
            grads[1] = weight_gradient(input, grad, weight.shape, *layer, is_channels_last(weight))
        if ctx.needs_input_grad[2]:
            grads[2] = channel_sums(grad)
        if ctx.needs_input_grad[0]:  # last: the others' scratch is gone before it is allocated
            grads[0] = input_gradient(
                grad, weight, None, input.shape, *layer, is_channels_last(input)
            )
        return tuple(grads)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Tensor:
        return _biased_jvp(ctx, convolution, tangents)

    @classmethod
    def vmap(cls, info: Any, in_dims: tuple[Any, ...], *args: Any) -> Any:
        if not (count := info.batch_size):
            return super().vmap(info, in_dims, *args)
        axis, merged = _merge_layer(count, in_dims, *args)
        return _split(convolution(*merged), count, axis)


class Conv3dInput(NativeFunction):
    """The Function of `torchops.conv3d_input` and, with a bias, of `torchops.conv_transpose3d`.

    ``apply(grad_output, weight, bias, input_size, stride, padding, dilation, groups, algorithm,
    channels_last)`` returns a tensor of `input_size`. The three tensors get gradients; the size and
    the options get None.
    """

    op = "conv3d_input"
    tensor_count, differentiable = 3, (0, 1, 2)
    autocast = staticmethod(to_16_bits)

    @classmethod
    def apply(
        cls,
        grad_output: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        input_size: Sequence[int] | None = None,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        algorithm: Algorithm | int = "auto",
        channels_last: bool | None = None,
        *,
        memory_format: torch.memory_format | None = None,
    ) -> Tensor:
        check_tensor(cls.op, "weight", weight)
        check_tensor(cls.op, "grad_output", grad_output)
        check_optional(cls.op, bias=bias)
        size = as_size(cls.op, "input_size", input_size)
        layer = applied_layer(cls.op, weight.shape, stride, padding, dilation, groups, algorithm)
        last = applied_format(cls.op, channels_last, memory_format, grad_output, weight)
        return cls.run(grad_output, weight, bias, size, *layer, last)

    @staticmethod
    def forward(
        grad_output: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        input_size: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        groups: int,
        algorithm: int,
        channels_last: bool,
    ) -> Tensor:
        options = stride, padding, dilation, groups, algorithm, channels_last
        args = grad_output, weight, bias, input_size, *options
        return run_kernel(ops.conv3d_input.default, args)

    @staticmethod
    def fake(grad_output: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
        return _new_result("conv3d_input", (grad_output, weight, bias), options[0], options[-1])

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        output, weight, _ = ctx.saved_tensors
        layer, grads = ctx.options[1:-1], list[Tensor | None]([None] * 10)
        if grad is None:
            return tuple(grads)
        if ctx.needs_input_grad[1]:
            grads[1] = weight_gradient(grad, output, weight.shape, *layer, is_channels_last(weight))
        if ctx.needs_input_grad[2]:
            grads[2] = channel_sums(grad)
        if ctx.needs_input_grad[0]:
            grads[0] = convolution(grad, weight, None, *layer, is_channels_last(output))
        return tuple(grads)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Tensor:
        return _biased_jvp(ctx, input_gradient, tangents)

    @classmethod
    def vmap(cls, info: Any, in_dims: tuple[Any, ...], *args: Any) -> Any:
        if not (count := info.batch_size):
            return super().vmap(info, in_dims, *args)
        axis, merged = _merge_layer(count, in_dims, *args)
        size = _scaled(merged[3], count, axis)
        return _split(input_gradient(*merged[:3], size, *merged[4:]), count, axis)


class Conv3dWeight(NativeFunction):
    """The Function of `torchops.conv3d_weight`.

    ``apply(input, grad_output, weight_size, stride, padding, dilation, groups, algorithm,
    channels_last)`` returns a tensor of `weight_size`. Both tensors get gradients; the size and the
    options get None.
    """

    op = "conv3d_weight"
    tensor_count, differentiable = 2, (0, 1)
    autocast = staticmethod(to_16_bits)

    @classmethod
    def apply(
        cls,
        input: Tensor,
        grad_output: Tensor,
        weight_size: Sequence[int],
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        algorithm: Algorithm | int = "auto",
        channels_last: bool | None = None,
    ) -> Tensor:
        check_tensor(cls.op, "input", input)
        check_tensor(cls.op, "grad_output", grad_output)
        size = as_size(cls.op, "weight_size", weight_size)
        layer = applied_layer(cls.op, size, stride, padding, dilation, groups, algorithm)
        return cls.run(input, grad_output, size, *layer, is_to_be_last(channels_last, input))

    @staticmethod
    def forward(
        input: Tensor,
        grad_output: Tensor,
        weight_size: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        groups: int,
        algorithm: int,
        channels_last: bool,
    ) -> Tensor:
        options = stride, padding, dilation, groups, algorithm, channels_last
        return run_kernel(ops.conv3d_weight.default, (input, grad_output, weight_size, *options))

    @staticmethod
    def fake(input: Tensor, grad_output: Tensor, *options: Any) -> Tensor:
        return _new_result("conv3d_weight", (input, grad_output), options[0], options[-1])

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        input, output = ctx.saved_tensors
        layer, grads = ctx.options[1:-1], list[Tensor | None]([None] * 9)
        if grad is None:
            return tuple(grads)
        if ctx.needs_input_grad[0]:
            grads[0] = input_gradient(
                output, grad, None, input.shape, *layer, is_channels_last(input)
            )
        if ctx.needs_input_grad[1]:
            grads[1] = convolution(input, grad, None, *layer, is_channels_last(output))
        return tuple(grads)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Tensor:
        return reduce(torch.add, _product_rule(ctx, weight_gradient, tangents, *ctx.options))

    @classmethod
    def vmap(cls, info: Any, in_dims: tuple[Any, ...], *args: Any) -> Any:
        if not (count := info.batch_size):
            return super().vmap(info, in_dims, *args)
        input, output = (batch_merged(args[i], in_dims[i], count, 1) for i in range(2))
        size, *options = _grouped(args[2:], count)
        return _split(weight_gradient(input, output, _scaled(size, count, 0), *options), count, 0)


convolution = wire(Conv3d)
input_gradient = wire(Conv3dInput)
weight_gradient = wire(Conv3dWeight)
