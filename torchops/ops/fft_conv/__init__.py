"""Convolution by FFT."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from torchops._arguments import PLAIN_TENSORS, as_int, check_tensor
from torchops._wiring.autocast import autocast_dtype, sparing_parts
from torchops._wiring.private import any_autocast_enabled
from torchops.ops.fft_conv.functions import (
    Method,
    Route,
    check_like,
    checked_problem,
    conv,
    error,
    without_fft,
)
from torchops.ops.fft_conv.planning import plan

NamedPadding = Literal["valid", "same", "full", "causal"]
PADDINGS = get_args(NamedPadding)

Ints = int | Sequence[int]

# Checking and planning take longer than a small convolution, so each kind of call has them once.
_routes: dict[Hashable, Route] = {}
_MOST_ROUTES = 1024
_MOST_KEPT_REALS = 1 << 22  # past the caches, a CPU transforms again as fast as it keeps spectra
_SIMPLE = int, str


def _per_axis(name: str, value: Any, rank: int) -> list[int]:
    if not isinstance(value, list | tuple):
        return [as_int("fft_conv", name, value)] * rank
    if len(value) not in (1, rank):
        raise error(f"{name} must be a number or {rank} of them, got {value}")
    return [as_int("fft_conv", name, number) for number in value] * (rank // len(value))


def padding_ends(
    padding: Ints | str, kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> tuple[list[int], list[int]]:
    """The padding before each axis, and after it."""
    if not isinstance(padding, str):
        both = _per_axis("padding", padding, len(kernel))
        return both, both
    if padding not in PADDINGS:
        raise error(f"padding must be numbers or one of {PADDINGS}, got {padding!r}")
    spare = [(size - 1) * spacing for size, spacing in zip(kernel, dilation, strict=True)]
    if padding == "same":
        if any(step != 1 for step in stride):
            raise error(f"stride must be 1 with padding='same', got {stride}")
        return [total // 2 for total in spare], [total - total // 2 for total in spare]
    none = [0] * len(kernel)
    return none if padding == "valid" else spare, spare if padding == "full" else none


def _real_route(input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Route:
    problem, method = checked_problem(input, weight, bias, *options), options[5]
    training = weight.requires_grad and torch.is_grad_enabled()
    if not _has_fixed_sizes(input, weight):
        # Planning would fix the sizes. This room is enough unless the weight's spectra dwarf the
        # data.
        padded = problem.batch * problem.groups * (problem.inputs + problem.outputs)
        for axis in problem.axes:
            padded = padded * (axis.before + axis.length + axis.after)
        rooms = 4 * padded, 4 * padded
    elif (chosen := plan(problem, method, training)) is None:
        return without_fft(problem, input, options)
    else:
        rooms = chosen.reals_in(chosen.input_tiles), chosen.reals_in(chosen.weight_tiles)
        if not problem.on_gpu and 2 * chosen.frequencies * chosen.input_tiles > _MOST_KEPT_REALS:
            rooms = 0, rooms[1]
    # Each operand's spectra serve the other's gradient.
    rooms = rooms[0] if training else 0, rooms[1] if input.requires_grad else 0
    return lambda *tensors: conv(*tensors, *options, training, *rooms)


def _has_fixed_sizes(input: Tensor, weight: Tensor) -> bool:
    return not torch.compiler.is_compiling() and isinstance(input.numel() + weight.numel(), int)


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
    if not _has_fixed_sizes(input, weight):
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
    check_tensor("fft_conv", "input", input)
    check_tensor("fft_conv", "weight", weight)
    if bias is not None:
        check_tensor("fft_conv", "bias", bias)
        bias = _autocast(bias)
    rank = weight.dim() - 2
    if not 1 <= rank <= 3:
        raise error(f"weight must have 3, 4 or 5 axes, got shape {tuple(weight.shape)}")
    if input.dim() - rank not in (1, 2):
        raise error(
            f"input must have {rank + 1} or {rank + 2} axes, got shape {tuple(input.shape)}"
        )
    strides, dilations = _per_axis("stride", stride, rank), _per_axis("dilation", dilation, rank)
    ends = padding_ends(padding, weight.shape[2:], strides, dilations)
    options = strides, *ends, dilations, as_int("fft_conv", "groups", groups), method
    is_batch = input.dim() == rank + 2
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
