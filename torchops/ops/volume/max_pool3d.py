"""Max pooling of volumes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torchops._arguments import PerAxis, check_tensor, per_axis
from torchops._native import ops
from torchops._operands import empty_volume, is_channels_last, is_to_be_last, memory_format
from torchops._wiring.autograd import wire
from torchops._wiring.elsewhere import run_on_cuda
from torchops._wiring.function import NativeFunction
from torchops._wiring.private import run_kernel, save

_OP = "max_pool3d"


def winner_dtype(values: Tensor) -> torch.dtype:
    return torch.int64 if values.dtype == torch.float64 else torch.int32


def pooled_size(input: Tensor, window: Sequence[Sequence[int]], ceil_mode: bool) -> list[int]:
    """`window` is the kernel's size, the stride, the padding and the dilation."""
    size = []
    for length, taps, stride, padding, dilation in zip(input.shape[2:], *window, strict=True):
        room = length + 2 * padding - (taps - 1) * dilation - 1 + ceil_mode * (stride - 1)
        last_start = torch.sym_min(room, length + padding - 1) if ceil_mode else room
        size.append(last_start // stride + 1)
    return size


def _gather(volume: Tensor, winners: Tensor) -> Tensor:
    planes = volume.reshape(
        *volume.shape[:2], math.prod(volume.shape[2:])
    )  # batched gradients have no flatten
    return planes.gather(2, winners.flatten(2).long()).view(winners.shape)


class MaxPool3d(NativeFunction):
    """The Function of `torchops.max_pool3d`.

    ``apply(input, kernel_size, stride, padding, dilation, ceil_mode, channels_last)`` returns the
    output, and a workspace for `backward`. `input` gets a gradient; the options get None.
    """

    op, saving_op = _OP, "max_pool3d_forward"
    tensor_count, differentiable = 1, (0,)
    has_cuda_kernel = False

    @classmethod
    def apply(
        cls,
        input: Tensor,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        ceil_mode: bool = False,
        channels_last: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        window = _checked(input, kernel_size, stride, padding, dilation)
        return cls.run(input, *window, ceil_mode, is_to_be_last(channels_last, input))

    @staticmethod
    def forward(
        input: Tensor,
        kernel_size: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        ceil_mode: bool,
        channels_last: bool,
    ) -> tuple[Tensor, Tensor]:
        args = input, kernel_size, stride, padding, dilation, ceil_mode, channels_last
        return run_kernel(ops.max_pool3d_forward.default, args)

    @staticmethod
    def fake(input: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
        *axes, ceil_mode, channels_last = options
        size = pooled_size(input, axes, ceil_mode)
        winners = empty_volume(input, size, channels_last, winner_dtype(input))
        return empty_volume(input, size, channels_last), winners

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.mark_non_differentiable(output[1])
        save(ctx, output[1])
        ctx.options = inputs[0].shape[2:], inputs[-1]

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        if grad is not None:
            wide = grad.to(torch.promote_types(grad.dtype, torch.float32))
            grad = _scatter(wide, *ctx.saved_tensors, *ctx.options).to(grad.dtype)
        return grad, *[None] * 6

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> tuple[Tensor, None]:  # type: ignore[override]
        return _gather(tangent, *ctx.saved_tensors), None


class MaxPool3dGradient(NativeFunction):
    """Adds each gradient at its winner, which is linear, and the adjoint of a gather."""

    op = "max_pool3d_backward"
    tensor_count, differentiable = 2, (0,)
    has_cuda_kernel = False

    @staticmethod
    def forward(*args: Any) -> Tensor:
        return run_kernel(ops.max_pool3d_backward.default, args)

    @staticmethod
    def fake(grad: Tensor, _: Tensor, size: Sequence[int], channels_last: bool) -> Tensor:
        return empty_volume(grad, size, channels_last)

    @staticmethod
    def reference(
        grad: Tensor, winners: Tensor, size: Sequence[int], channels_last: bool
    ) -> Tensor:
        zeros = grad.new_zeros(*grad.shape[:2], size[0] * size[1] * size[2])
        return zeros.scatter_add(2, winners.flatten(2).long(), grad.flatten(2)).unflatten(2, size)


_pool, _scatter = wire(MaxPool3d), wire(MaxPool3dGradient)


def _forward_elsewhere(input: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    output, winners = F.max_pool3d(input, *options[:-1], return_indices=True)
    layout = memory_format(options[-1])
    winners = winners.to(winner_dtype(input))
    return output.contiguous(memory_format=layout), winners.contiguous(memory_format=layout)


def _backward_elsewhere(*args: Any) -> Tensor:
    return MaxPool3dGradient.reference(*args).contiguous(memory_format=memory_format(args[-1]))


run_on_cuda(_OP, lambda *args: _forward_elsewhere(*args)[0])
run_on_cuda("max_pool3d_forward", _forward_elsewhere)
run_on_cuda("max_pool3d_backward", _backward_elsewhere, checked=False)


def _checked(input: Tensor, *window: PerAxis | None) -> tuple[list[int], ...]:
    kernel_size, stride, padding, dilation = window
    check_tensor(_OP, "input", input)
    kernel = per_axis(_OP, "kernel_size", kernel_size, 1)
    strides = kernel if stride is None else per_axis(_OP, "stride", stride, 1)
    return (
        kernel,
        strides,
        per_axis(_OP, "padding", padding, 0),
        per_axis(_OP, "dilation", dilation, 1),
    )


def max_pool3d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """``F.max_pool3d`` of an (N, C, D, H, W) volume. The output has the input's memory format, and
    the gradient goes to each window's first maximum."""
    window = _checked(input, kernel_size, stride, padding, dilation)
    return _pool(input, *window, ceil_mode, is_channels_last(input))
