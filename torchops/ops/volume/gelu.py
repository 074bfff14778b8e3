"""GELU of volumes, in its exact form."""

from typing import Any

import torch
from torch import Tensor

from torchops._arguments import check_tensor
from torchops._native import ops
from torchops._operands import empty_volume, is_channels_last, is_to_be_last, memory_format
from torchops._wiring.autograd import wire
from torchops._wiring.elsewhere import run_on_cuda
from torchops._wiring.function import NativeFunction
from torchops._wiring.private import run_kernel
from torchops.reference import gelu as reference

_OP = "gelu"


class GELU(NativeFunction):
    """The Function of `torchops.gelu`.

    ``apply(input, channels_last)`` returns the output. `input` gets a gradient; the option gets
    None.
    """

    op = _OP
    tensor_count, differentiable = 1, (0,)
    has_cuda_kernel = False

    @classmethod
    def apply(cls, input: Tensor, channels_last: bool | None = None) -> Tensor:
        check_tensor(_OP, "input", input)
        return cls.run(input, is_to_be_last(channels_last, input))

    @staticmethod
    def forward(input: Tensor, channels_last: bool) -> Tensor:
        return run_kernel(ops.gelu.default, (input, channels_last))

    @staticmethod
    def fake(input: Tensor, channels_last: bool) -> Tensor:
        return empty_volume(input, input.shape[2:], channels_last)

    @staticmethod
    def reference(input: Tensor, _: bool) -> Tensor:
        return reference.gelu(input)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        return None if grad is None else _backward(grad, *ctx.saved_tensors, *ctx.options), None


class GELUGradient(NativeFunction):
    """Takes the output's gradient, and the op's arguments."""

    op = "gelu_backward"
    tensor_count, differentiable = 2, (0, 1)
    has_cuda_kernel = False

    @staticmethod
    def forward(*args: Any) -> Tensor:
        return run_kernel(ops.gelu_backward.default, args)

    @staticmethod
    def fake(_: Tensor, *args: Any) -> Tensor:
        return GELU.fake(*args)

    @staticmethod
    def reference(grad: Tensor, input: Tensor, _: bool) -> Tensor:
        return torch.ops.aten.gelu_backward(grad, input)


_forward, _backward = wire(GELU), wire(GELUGradient)


def _forward_elsewhere(*args: Any) -> Tensor:
    return GELU.reference(*args).contiguous(memory_format=memory_format(args[-1]))


def _backward_elsewhere(*args: Any) -> Tensor:
    return GELUGradient.reference(*args).contiguous(memory_format=memory_format(args[-1]))


run_on_cuda(_OP, _forward_elsewhere)
run_on_cuda("gelu_backward", _backward_elsewhere, checked=False)


def gelu(input: Tensor) -> Tensor:
    """``F.gelu`` of an (N, C, D, H, W) volume, in the form with erf. The output has the input's
    dtype and memory format."""
    check_tensor(_OP, "input", input)
    return _forward(input, is_channels_last(input))
