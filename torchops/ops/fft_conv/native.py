"""A convolution of any rank on `conv3d`'s kernels, as a volume with leading axes of 1."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchops._operands import is_channels_last
from torchops.ops.conv3d.arguments import ALGORITHMS
from torchops.ops.conv3d.functions import channel_sums, convolution, input_gradient, weight_gradient

_AUTO, _DIRECT = map(ALGORITHMS.index, ("auto", "direct"))
_NEW_AXES = {3: (slice(None), slice(None), None, None), 4: (slice(None), slice(None), None)}


def _volume(tensor: Tensor) -> Tensor:
    return tensor if tensor.dim() == 5 else tensor[_NEW_AXES[tensor.dim()]]


def _with_rank(rank: int, volume: Tensor) -> Tensor:
    return volume if rank == 3 else volume.squeeze((2, 3)[: 3 - rank])


def layer_of(options: Sequence[Any], dtype: torch.dtype) -> tuple[Any, ...]:
    """In 16 bits `conv3d` chooses, which lets it use a CPU's 16-bit multipliers."""
    stride, before, after, dilation, groups = options[:5]
    ones, zeros = [1] * (3 - len(stride)), [0] * (3 - len(stride))
    padding = [*zeros, *before, *zeros, *after]
    algorithm = _AUTO if dtype.itemsize == 2 and options[5] == "auto" else _DIRECT
    return [*ones, *stride], padding, [*ones, *dilation], groups, algorithm


def forward(layer: Sequence[Any], input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The result is channels-last where PyTorch's would be."""
    rank, volume, kernel = input.dim() - 2, _volume(input), _volume(weight)
    last = rank > 1 and (is_channels_last(volume) or is_channels_last(kernel))
    return _with_rank(rank, convolution(volume, kernel, bias, *layer, last))


def backward(
    grad: Tensor, input: Tensor, weight: Tensor, wanted: Sequence[bool], *options: Any
) -> Sequence[Tensor]:
    """A gradient that is not wanted is empty."""
    rank, layer = input.dim() - 2, (*layer_of(options, input.dtype), False)
    grads = [grad.new_empty(0), grad.new_empty(0)]
    grad, input, weight = map(_volume, (grad, input, weight))
    if wanted[0]:
        grads[0] = _with_rank(rank, input_gradient(grad, weight, None, list(input.shape), *layer))
    if wanted[1]:
        grads[1] = _with_rank(rank, weight_gradient(input, grad, list(weight.shape), *layer))
    return [found.contiguous() for found in grads]


def bias_gradient(grad: Tensor) -> Tensor:
    """On a CPU, PyTorch's sum would depend on the threads."""
    return channel_sums(_volume(grad)) if grad.is_cpu else grad.sum((0, *range(2, grad.dim())))
