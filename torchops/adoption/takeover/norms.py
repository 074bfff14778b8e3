"""ATen's batch and group norm on our kernels. Instance norm arrives as the batch norm of one item.

What a forward op returns for its backward op is stock's, so either may run on PyTorch.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchops._operands import is_channels_last, memory_format
from torchops._wiring.reasons import declined
from torchops.ops.volume.norm import VolumeNormGradients, with_statistics
from torchops.routing import volume_rules
from torchops.routing.like_stock import batch_norm_puts_channels_last
from torchops.routing.rules import REFUSED, Reason
from torchops.routing.volume_calls import track

_OP = "volume_norm"
Results = tuple[Tensor | None, ...] | None


def _dtype_of(input: Tensor, *parameters: Tensor | None) -> torch.dtype | None:
    """Of the statistics, and of the parameters' gradients. None for a mix that stock refuses."""
    dtypes = {t.dtype for t in parameters if t is not None} or {input.dtype}
    return dtypes.pop() if len(dtypes) == 1 else None


def _to_stock(statistics: Tensor, eps: float, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The mean, and the inverse deviation."""
    return statistics[0].to(dtype, copy=True), (statistics[1] + eps).rsqrt().to(dtype)


def _from_stock(mean: Tensor, inverse: Tensor) -> Tensor:
    """With a variance that holds eps already."""
    return torch.stack([mean.double().flatten(), inverse.double().flatten() ** -2])


def _gradient_fits(grad: Tensor, input: Tensor) -> bool:
    return grad.shape == input.shape and grad.dtype is input.dtype


def _gradients(
    grad: Tensor,
    statistics: Tensor,
    input: Tensor,
    weight: Tensor | None,
    dtype: torch.dtype,
    layer: Sequence[Any],
    wanted: Sequence[bool],
) -> Results:
    """Our op gives a parameter's gradient only if it gets the parameter."""
    ones = input.new_ones(input.shape[1], dtype=dtype)
    affine = ones if weight is None else weight, ones
    found = VolumeNormGradients.forward(grad, statistics, input, *affine, *layer, wanted[0])
    return tuple(each if want else None for each, want in zip(found, wanted, strict=True))


def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Results:
    running, affine = (running_mean, running_var), (weight, bias)
    dtype = _dtype_of(input, *affine, *running)
    reason = volume_rules.channel_norm(input, running, affine, training, True, eps)
    if declined(_OP, reason if dtype else REFUSED) or not dtype:
        return None
    channels, last = input.shape[1], batch_norm_puts_channels_last(input)
    if not training:
        output, _ = with_statistics(input, *affine, *running, channels, True, eps, last)
        return output, *(input.new_empty(0, dtype=dtype) for _ in range(2))
    shared = len(input) > 1  # a lone item's channels can stay in the cache between the passes
    output, statistics = with_statistics(input, *affine, None, None, channels, shared, eps, last)
    if running_mean is not None:
        track(running, statistics[:, None], input.numel() // channels, momentum)
    return output, *_to_stock(statistics, eps, dtype)


def untracked_batch_norm(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, *rest: Any
) -> Results:
    return batch_norm(input, weight, bias, None, None, *rest)


def batch_norm_backward(
    grad: Tensor,
    input: Tensor,
    weight: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    mean: Any,
    inverse: Any,
    training: bool,
    eps: float,
    wanted: Sequence[bool],
) -> Results:
    used: Any = (mean, inverse) if training else (running_mean, running_var)
    dtype = _dtype_of(input, weight, *used)
    # For a lone item, PyTorch misreads a gradient that has its channels last.
    misread = len(grad) == 1 and not grad.is_contiguous()
    reason = volume_rules.channel_norm(
        input, (None, None) if training else used, (weight, None), training, True, eps, misread
    )
    fits = all(t is not None and t.shape == input.shape[1:2] for t in used)
    if (
        declined(
            _OP, reason or (None if fits and dtype and _gradient_fits(grad, input) else REFUSED)
        )
        or not dtype
    ):
        return None
    channels, last = input.shape[1], is_channels_last(input)
    layer: tuple[Any, ...]
    if training:
        statistics, layer = (
            _from_stock(mean, inverse),
            (None, None, channels, len(input) > 1, 0.0, last),
        )
    else:
        statistics, layer = torch.stack(used).double(), (*used, channels, True, eps, last)
    return _gradients(grad, statistics, input, weight, dtype, layer, wanted)


def _group_reason(
    input: Tensor, affine: Sequence[Any], sizes: Sequence[int], groups: int
) -> Reason:
    if reason := volume_rules.group_norm(input, groups, *affine):
        return reason
    dense = input.is_contiguous(memory_format=memory_format(is_channels_last(input)))
    return None if dense and sizes == (*input.shape[:2], math.prod(input.shape[2:])) else REFUSED


def group_norm(input: Tensor, weight: Tensor | None, bias: Tensor | None, *args: Any) -> Results:
    sizes, (groups, eps), dtype = args[:3], args[3:], _dtype_of(input, weight, bias)
    reason = _group_reason(input, (weight, bias), sizes, groups)
    if declined(_OP, reason if dtype else REFUSED) or not dtype:
        return None
    layer = groups, False, eps, is_channels_last(input)
    output, statistics = with_statistics(input, weight, bias, None, None, *layer)
    return output, *_to_stock(statistics.view(2, -1, groups), eps, dtype)


def group_norm_backward(
    grad: Tensor, input: Tensor, mean: Tensor, inverse: Tensor, weight: Tensor | None, *args: Any
) -> Results:
    sizes, (groups, wanted), dtype = args[:3], args[3:], _dtype_of(input, weight, mean, inverse)
    fits = mean.shape == inverse.shape == (len(input), groups) and _gradient_fits(grad, input)
    reason = _group_reason(input, (weight, None), sizes, groups)
    if declined(_OP, reason or (None if fits and dtype else REFUSED)) or not dtype:
        return None
    layer = None, None, groups, False, 0.0, is_channels_last(input)
    return _gradients(grad, _from_stock(mean, inverse), input, weight, dtype, layer, wanted)
