"""Checks of a convolution's arguments, as people write them and as the raw op takes them."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from torchops._arguments import as_int, check_optional, check_tensor
from torchops.ops.fft_conv.problem import Axis, Problem

Ints = int | Sequence[int]
Method = Literal["auto", "fft", "direct"]
NamedPadding = Literal["valid", "same", "full", "causal"]
METHODS, PADDINGS = get_args(Method), get_args(NamedPadding)
_DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
_LONGEST_AXIS = 2**48


def error(message: str) -> ValueError:
    return ValueError(f"torchops.fft_conv: {message}")


def check_like(name: str, tensor: Tensor, shape: Sequence[int], input: Tensor) -> None:
    if tensor.shape != tuple(shape):
        raise error(f"{name} must have shape {tuple(shape)}, got {tuple(tensor.shape)}")
    if tensor.dtype != input.dtype:
        raise error(f"{name} must be {input.dtype} like input, got {tensor.dtype}")
    if tensor.device != input.device:
        raise error(f"{name} must be on {input.device} like input, got {tensor.device}")


def checked_problem(input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Problem:
    """Checks the arguments of the raw op."""
    *per_axis, groups, method = options[:6]
    shape, kernel, rank = tuple(input.shape), tuple(weight.shape), weight.dim() - 2
    if method not in METHODS:
        raise error(f"method must be one of {METHODS}, got {method!r}")
    if not 1 <= rank <= 3 or any(len(numbers) != rank for numbers in (shape[2:], *per_axis)):
        raise error(f"input of shape {shape} does not suit weight of shape {kernel}")
    if input.dtype not in _DTYPES:
        raise error(f"input must have a float or complex dtype, got {input.dtype}")
    check_like("weight", weight, kernel, input)
    if bias is not None:
        check_like("bias", bias, kernel[:1], input)
    if groups < 1 or kernel[0] % groups:
        raise error(f"groups must divide the {kernel[0]} output channels, got {groups}")
    if not kernel[0]:
        raise error(f"weight must have at least one filter, got shape {kernel}")
    if shape[1] != groups * kernel[1]:
        raise error(f"input must have {groups * kernel[1]} channels, got shape {shape}")
    axes = tuple(Axis(*numbers) for numbers in zip(shape[2:], kernel[2:], *per_axis, strict=True))
    for axis in axes:
        if axis.stride < 1 or axis.dilation < 1:
            raise error(f"stride and dilation must be positive, got {options[0]} and {options[3]}")
        if axis.before < 0 or axis.after < 0:
            raise error(f"padding must not be negative, got {options[1]}")
        for name, size in zip(("stride", "padding", "padding", "dilation"), axis[2:], strict=True):
            if isinstance(size, int) and size >= _LONGEST_AXIS:
                raise error(f"{name} is too large: it must be under 2^48, got {size}")
        if axis.kernel < 1 or axis.length < 1:
            raise error(f"input and kernel must not be empty, got {shape[2:]} and {kernel[2:]}")
        if axis.reach > axis.before + axis.length + axis.after:
            raise error(
                f"the kernel must fit the padded input, got a reach of {axis.reach} on a length "
                f"of {axis.before + axis.length + axis.after}"
            )
    channels = kernel[1], kernel[0] // groups
    return Problem(shape[0], groups, *channels, axes, input.dtype, on_gpu=input.is_cuda)


def per_axis(name: str, value: Any, rank: int) -> list[int]:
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
        both = per_axis("padding", padding, len(kernel))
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


def checked_options(input: Tensor, weight: Tensor, bias: Tensor | None, *given: Any) -> list[Any]:
    """The stride, both ends of the padding, the dilation, the groups and the method."""
    stride, padding, dilation, groups, method = given
    check_tensor("fft_conv", "input", input)
    check_tensor("fft_conv", "weight", weight)
    check_optional("fft_conv", bias=bias)
    rank = weight.dim() - 2
    if not 1 <= rank <= 3:
        raise error(f"weight must have 3, 4 or 5 axes, got shape {tuple(weight.shape)}")
    if input.dim() - rank not in (1, 2):
        raise error(
            f"input must have {rank + 1} or {rank + 2} axes, got shape {tuple(input.shape)}"
        )
    strides, dilations = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    ends = padding_ends(padding, weight.shape[2:], strides, dilations)
    return [strides, *ends, dilations, as_int("fft_conv", "groups", groups), method]
