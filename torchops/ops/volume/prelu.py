"""PReLU of volumes."""

from typing import Any

import torch
from torch import Tensor

from torchops._arguments import check_tensor
from torchops._native import ops
from torchops._operands import empty_volume, is_channels_last, is_to_be_last, memory_format
from torchops._wiring.autocast import to_16_bits
from torchops._wiring.autograd import wire
from torchops._wiring.elsewhere import run_on_cuda
from torchops._wiring.function import NativeFunction
from torchops._wiring.gradients import GradientsFunction, native_gradients
from torchops._wiring.private import run_kernel
from torchops.reference import prelu as reference

_OP = "prelu"


class PReLU(NativeFunction):
    """The Function of `torchops.prelu`.

    ``apply(input, weight, channels_last)`` returns the output. `input` and `weight` get gradients;
    the option gets None.
    """

    op = _OP
    tensor_count, differentiable = 2, (0, 1)
    has_cuda_kernel = False
    autocast = staticmethod(to_16_bits)

    @classmethod
    def apply(cls, input: Tensor, weight: Tensor, channels_last: bool | None = None) -> Tensor:
        check_tensor(_OP, "input", input)
        check_tensor(_OP, "weight", weight)
        return cls.run(input, weight, is_to_be_last(channels_last, input))

    @staticmethod
    def forward(input: Tensor, weight: Tensor, channels_last: bool) -> Tensor:
        return run_kernel(ops.prelu.default, (input, weight, channels_last))

    @staticmethod
    def fake(input: Tensor, _: Tensor, channels_last: bool) -> Tensor:
        return empty_volume(input, input.shape[2:], channels_last)

    @staticmethod
    def reference(input: Tensor, weight: Tensor, _: bool) -> Tensor:
        return reference.prelu(input, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        return (None,) * 3 if grad is None else native_gradients(_backward, ctx, (grad,), 2)


class PReLUGradients(GradientsFunction):
    of, result_count = PReLU, 1
    has_cuda_kernel = False

    @staticmethod
    def fake(_: Tensor, input: Tensor, weight: Tensor, *options: bool) -> tuple[Tensor, ...]:
        channels_last, wants_input, wants_weight = options
        volume = PReLU.fake(input, weight, channels_last) if wants_input else input.new_empty(0)
        return volume, weight.new_empty(weight.shape if wants_weight else 0)


_forward, _backward = wire(PReLU), wire(PReLUGradients)


def _forward_elsewhere(*args: Any) -> Tensor:
    return PReLU.reference(*args).contiguous(memory_format=memory_format(args[-1]))


def _backward_elsewhere(
    grad: Tensor, input: Tensor, weight: Tensor, *options: bool
) -> tuple[Tensor, Tensor]:
    channels_last, wants_input, wants_weight = options
    positive, slopes = input > 0, weight[:, None, None, None]
    grad_input, grad_weight = input.new_empty(0), input.new_empty(0)
    if wants_input:
        grad_input = torch.where(positive, grad, slopes * grad)
        grad_input = grad_input.contiguous(memory_format=memory_format(channels_last))
    if wants_weight:
        wide = torch.promote_types(input.dtype, torch.float32)
        terms = torch.where(positive, 0, input.to(wide) * grad)
        grad_weight = terms.sum_to_size(slopes.shape).flatten().to(weight.dtype)
    return grad_input, grad_weight


run_on_cuda(_OP, _forward_elsewhere)
run_on_cuda("prelu_backward", _backward_elsewhere, checked=False)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """``F.prelu`` of a volume. The output has the input's memory format.

    Args:
        input: (N, C, D, H, W).
        weight: the slopes below zero, (1,) or (C,), in the input's dtype.
    """
    check_tensor(_OP, "input", input)
    check_tensor(_OP, "weight", weight)
    return _forward(*to_16_bits([input, weight]), is_channels_last(input))
