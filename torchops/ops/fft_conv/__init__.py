"""Convolution by FFT."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchops._arguments import PLAIN_TENSORS
from torchops._wiring.autocast import autocast_dtype, sparing_parts
from torchops._wiring.private import any_autocast_enabled
from torchops.ops.fft_conv.arguments import (
    Ints,
    Method,
    NamedPadding,
    check_like,
    checked_options,
    checked_problem,
)
from torchops.ops.fft_conv.functions import Route, conv, has_fixed_sizes, rooms_for, without_fft

# Checking and planning take longer than a small convolution, so each kind of call has them once.
_routes: dict[Hashable, Route] = {}
_MOST_ROUTES = 1024
_SIMPLE = int, str


def _real_route(input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Route:
    problem = checked_problem(input, weight, bias, *options)
    training = weight.requires_grad and torch.is_grad_enabled()
    if (rooms := rooms_for(problem, input, weight, options[5], training)) is None:
        return without_fft(problem, input, options)
    return lambda *tensors: conv(*tensors, *options, training, *rooms)


def _complex_conv(
    options: Sequence[Any], input: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    check_like("weight", weight, weight.shape, input)
    parts = torch.cat([input.real, input.imag])
    with sparing_parts(input):
        real, imag = weight.real, weight.imag
        route, halves = _real_route(parts, real, None, *options), (2, input.shape[0])
        by_real, by_imag = (route(parts, part, None).unflatten(0, halves) for part in (real, imag))
    output = torch.complex(by_real[0] - by_imag[1], by_real[1] + by_imag[0])
    if bias is None:
        return output
    check_like("bias", bias, weight.shape[:1], input)
    return output + bias.reshape(-1, *[1] * (output.dim() - 2))


def _autocast(tensor: Tensor) -> Tensor:
    dtype = autocast_dtype(tensor)
    return tensor if dtype is None else tensor.to(dtype)


def _signature(input: Any, weight: Any, bias: Any, options: tuple[Any, ...]) -> Hashable:
    """All that the checks and the choice of a route look at, or None for an unusual call."""
    if torch.compiler.is_compiling() or any_autocast_enabled() or type(input) is not Tensor:
        return None
    if type(weight) not in PLAIN_TENSORS or not (bias is None or type(bias) in PLAIN_TENSORS):
        return None
    for option in options:  # by type, since 1.0 would pass for 1
        if type(option) not in _SIMPLE and not (
            type(option) is tuple and {*map(type, option)} == {int}
        ):
            return None
    if not has_fixed_sizes(input, weight):
        return None
    return (
        (input.shape, input.dtype, input.device, input.requires_grad),
        (
            weight.shape,
            weight.dtype,
            weight.device,
            weight.requires_grad and torch.is_grad_enabled(),
        ),
        None if bias is None else (bias.shape, bias.dtype, bias.device),
        options,
    )


def fft_conv(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | NamedPadding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    *,
    method: Method = "auto",
) -> Tensor:
    """``F.conv1d``, ``conv2d`` or ``conv3d``, by the weight's rank, made fast for large kernels.

    Args:
        input: (B, Cin, *size), or without B.
        weight: (Cout, Cin / groups, *kernel).
        bias: (Cout,).
        stride: a number, or one per axis.
        padding: zeros at both ends, as a number or one per axis; "valid"; "same"; "full", for
            every position where the kernel meets the input; or "causal", for those that end in it.
        dilation: a number, or one per axis.
        groups: how many independent sets the channels form.
        method: "fft"; "direct", for plain sums; or "auto" for the cheaper. On a GPU "auto" is
            "direct".
    """
    signature = _signature(input, weight, bias, (stride, padding, dilation, groups, method))
    if signature and (known := _routes.get(signature)):
        return known(input, weight, bias)
    options = checked_options(input, weight, bias, stride, padding, dilation, groups, method)
    is_batch = input.dim() == weight.dim()
    bias = None if bias is None else _autocast(bias)
    input, weight = _autocast(input if is_batch else input[None]), _autocast(weight)
    if input.is_complex():
        route: Route = partial(_complex_conv, options)
    else:
        route = _real_route(input, weight, bias, *options)
    if signature and is_batch:
        if len(_routes) >= _MOST_ROUTES:
            _routes.clear()
        _routes[signature] = route
    output = route(input, weight, bias)
    return output if is_batch else output[0]
