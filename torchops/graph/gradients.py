"""The backward passes of a fused network's steps. None stores a norm's or an activation's result:
each works it out again from the convolution's, as it reads that."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from torchops._operands import is_channels_last, memory_format
from torchops.graph.values import inner_format
from torchops.ops import fused
from torchops.ops.conv3d.functions import channel_sums, convolution, input_gradient, weight_gradient
from torchops.ops.volume.upsample3d import Upsample3d

Gradients = Sequence[Tensor | None]
Wanted = Sequence[bool]
_AUTO = 0


def of_convolution(
    layer: Sequence[Any],
    shape: Sequence[int],
    steps: list[int],
    grad: Tensor,
    wanted: Wanted,
    weight: Tensor,
    *source: Tensor,
) -> Gradients:
    """For the source, the weight, the bias and the residual. A transposed source is stored."""
    (*geometry, transposed), last = layer, is_channels_last(weight)
    of_source = of_weight = None
    if wanted[1] and transposed:
        of_weight = weight_gradient(grad, source[0], weight.shape, *geometry, _AUTO, last)
    elif wanted[1]:
        of_weight = fused.conv3d_weight(list(source), steps, grad, weight.shape, *geometry, last)
    of_bias = channel_sums(grad) if wanted[2] else None
    if wanted[0] and transposed:
        of_source = convolution(grad, weight, None, *geometry, _AUTO, inner_format(shape))
    elif wanted[0]:
        of_source = input_gradient(grad, weight, None, shape, *geometry, _AUTO, inner_format(shape))
    return of_source, of_weight, of_bias, grad


def of_map(
    norm: Sequence[Any] | None,
    steps: list[int],
    grad: Tensor,
    wanted: Wanted,
    statistics: Tensor | None,
    weight: Tensor | None,
    *piece: Tensor,
) -> Gradients:
    """For the input, the norm's weight and bias, and the activation's leaks."""
    grad, sums = fused.activation_backward(grad, list(piece), steps)
    of_leaks = sums[2].sum(0).sum_to_size(piece[2].shape).to(grad.dtype) if wanted[3] else None
    if norm is None:
        return grad, None, None, of_leaks
    return *fused.norm_backward(grad, sums, statistics, piece[0], weight, *norm), of_leaks


def of_sum(grad: Tensor, wanted: Wanted) -> Gradients:
    return [grad] * len(wanted)


def of_cat(channels: list[int], grad: Tensor, _: Wanted) -> Gradients:
    return grad.split(channels, 1)


def of_repeats(size: Sequence[int], grad: Tensor, _: Wanted) -> Gradients:
    return [Upsample3d.forward(grad, size, 0.0, 0.0, 0.0, 0, True, inner_format(grad.shape))]


def of_average(window: Sequence[int], grad: Tensor, _: Wanted) -> Gradients:
    """And for the residual."""
    batch, channels, depth, height, width = grad.shape
    shares = (grad / math.prod(window)).movedim(1, -1)[:, :, None, :, None, :, None]
    spread = shares.expand(batch, depth, window[0], height, window[1], width, window[2], channels)
    return spread.reshape(batch, depth * window[0], height * window[1], -1, channels).movedim(
        -1, 1
    ), grad


def of_entry(last: bool, grad: Tensor, _: Wanted) -> Gradients:
    """A gradient leaves the network in the format of its tensor."""
    return [grad.contiguous(memory_format=memory_format(last))]
