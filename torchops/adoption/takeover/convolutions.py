"""ATen's convolution and its backward op on our kernels: those of three axes, and long ones of
fewer. Like all handlers, each takes its op's arguments and returns None to decline."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchops._wiring.private import conv_memory_format
from torchops._wiring.reasons import declined
from torchops.adoption.takeover import scope
from torchops.ops.conv3d.arguments import ALGORITHMS
from torchops.ops.conv3d.functions import convolution, input_gradient, weight_gradient
from torchops.ops.fft_conv import native
from torchops.ops.fft_conv.functions import FFTConvGradients, conv
from torchops.routing import like_stock, rules

Gradients = tuple[Tensor | None, ...]


def _in_3d(rank: int, *options: Any) -> tuple[Any, ...]:
    """From ATen's options to those of the rules. Leading axes stand in for missing ones."""
    stride, padding, dilation, transposed, extra, groups = options

    def triple(values: Sequence[int], neutral: int) -> tuple[int, ...]:
        return *[neutral] * (3 - rank), *(list(values) * rank if len(values) == 1 else values)

    lists = triple(stride, 1), triple(padding, 0), triple(dilation, 1)
    return *lists, groups, triple(extra, 0) if transposed else None


def _reason(
    input: Tensor, weight: Tensor, bias: Tensor | None, options: Sequence[Any], training: bool
) -> rules.Reason:
    rank, (*_, transposed, extra, _) = weight.dim() - 2, options
    if (
        input.dim() != rank + 2
        or input.dtype not in rules.FLOATS
        or (any(extra) and not transposed)
    ):
        return rules.REFUSED
    layer = _in_3d(rank, *options)
    if rank == 3:
        return rules.stock_convolution(input, weight, bias, *layer)
    return rules.long_convolution(input, weight, bias, layer, training)


def _kernel_options(input: Tensor, weight: Tensor, layer: Sequence[Any]) -> tuple[Any, ...]:
    """Those of our three ops. Stock gives every result of a layer one memory format."""
    stride, padding, dilation, groups, extra = layer
    after = [side - more for side, more in zip(padding, extra or (0, 0, 0), strict=True)]
    last = like_stock.memory_format(input, weight, *layer) == torch.channels_last_3d
    return stride, [*padding, *after], dilation, groups, ALGORITHMS.index(scope.algorithm()), last


def _fft_options(rank: int, layer: Sequence[Any], training: bool) -> tuple[Any, ...]:
    stride, padding, dilation = (option[-rank:] for option in layer[:3])
    return stride, padding, padding, dilation, layer[3], "auto", training, 0, 0


def _in_stock_format(result: Tensor, input: Tensor, weight: Tensor, *options: Any) -> Tensor:
    if result.dim() == 3:
        return result.contiguous()
    return result.contiguous(memory_format=conv_memory_format(input, weight, *options))


def forward(input: Tensor, weight: Tensor, bias: Tensor | None, *args: Any) -> Tensor | None:
    rank, options = weight.dim() - 2, args[:6]
    if declined(_op(rank), _reason(input, weight, bias, options, training=False)):
        return None
    layer = _in_3d(rank, *options)
    if rank < 3:
        output = conv(input, weight, bias, *_fft_options(rank, layer, training=False))
        return _in_stock_format(output, input, weight, *options)
    own = _kernel_options(input, weight, layer)
    if layer[4] is None:
        return convolution(input, weight, bias, *own)
    shape = rules.convolved_shape(input.shape, weight.shape, None, *layer)
    return input_gradient(input, weight, bias, shape, *own)


def backward(grad: Tensor, input: Tensor, weight: Tensor, _: Any, *args: Any) -> Gradients | None:
    rank, (*options, wanted) = weight.dim() - 2, args
    layer = _in_3d(rank, *options)
    reason = _reason(input, weight, None, options, training=wanted[1])
    if not reason:
        shape = rules.convolved_shape(rules.as_if_3d(input), rules.as_if_3d(weight), None, *layer)
        fits = grad.dim() == input.dim() and rules.as_if_3d(grad) == shape
        reason = None if fits and grad.dtype is input.dtype else rules.REFUSED
    if declined(_op(rank), reason):
        return None
    of_bias = native.bias_gradient(grad) if wanted[2] else None
    if rank < 3:
        own = _fft_options(rank, layer, training=wanted[1])
        found = FFTConvGradients.forward(grad, input, weight, None, *wanted[:2], *own)
        return *(
            _in_stock_format(each, input, weight, *options) if want else None
            for each, want in zip(found, wanted, strict=False)
        ), of_bias
    own, transposed = _kernel_options(input, weight, layer), layer[4] is not None
    source, target = (grad, input) if transposed else (input, grad)
    of_weight = weight_gradient(source, target, weight.shape, *own) if wanted[1] else None
    if not wanted[0]:
        return None, of_weight, of_bias
    if transposed:
        return convolution(grad, weight, None, *own), of_weight, of_bias
    return input_gradient(grad, weight, None, input.shape, *own), of_weight, of_bias


def _op(rank: int) -> str:
    return "conv3d" if rank == 3 else "fft_conv"
