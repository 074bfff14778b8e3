"""What people write for a convolution's options, as the raw ops take them."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from torchops._arguments import PerAxis, as_int, by_name, check_either, per_axis
from torchops._operands import is_channels_last

Algorithm = Literal["auto", "direct", "depthwise", "winograd"]
ALGORITHMS = get_args(Algorithm)

Padding = PerAxis | Literal["same", "valid"]


def named_padding(
    op: str, name: str, kernel: Sequence[int], stride: list[int], dilation: list[int]
) -> list[int]:
    """What comes before each axis, and then what comes after."""
    if name not in ("same", "valid"):
        raise ValueError(f"torchops.{op}: padding must be 'same', 'valid' or sizes, got {name!r}")
    if name == "valid":
        return [0, 0, 0]
    if stride != [1, 1, 1]:
        raise ValueError(f"torchops.{op}: padding 'same' needs a stride of 1, got {tuple(stride)}")
    totals = [(size - 1) * step for size, step in zip(kernel, dilation, strict=False)]
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


def algorithm_number(op: str, algorithm: str) -> int:
    if algorithm not in ALGORITHMS:
        raise ValueError(f"torchops.{op}: algorithm must be one of {ALGORITHMS}, got {algorithm!r}")
    return ALGORITHMS.index(algorithm)


def checked_layer(
    op: str,
    weight_size: Sequence[int],
    stride: PerAxis,
    padding: PerAxis | str,
    dilation: PerAxis,
    groups: int,
    algorithm: str,
) -> tuple[Any, ...]:
    given: Any = padding
    are_numbers = type(stride) is type(given) is type(dilation) is type(groups) is int
    if are_numbers and stride == dilation == groups == 1 and 0 <= given < 2**31:  # kept quick
        return [1, 1, 1], [given] * 3, [1, 1, 1], 1, algorithm_number(op, algorithm)
    strides, dilations = per_axis(op, "stride", stride, 1), per_axis(op, "dilation", dilation, 1)
    if isinstance(padding, str):
        paddings = named_padding(op, padding, weight_size[2:], strides, dilations)
    else:
        paddings = per_axis(op, "padding", padding, 0)
    if type(groups) is not int:
        groups = as_int(op, "groups", groups)
    if not 0 < groups < 2**31:
        raise ValueError(f"torchops.{op}: groups must be positive and under 2^31, got {groups}")
    return strides, paddings, dilations, groups, algorithm_number(op, algorithm)


def as_size(op: str, name: str, size: Sequence[int] | None) -> list[int]:
    if not isinstance(size, tuple | list):
        raise TypeError(f"torchops.{op}: {name} must be a sequence of integers, got {size!r}")
    sizes = [as_int(op, name, item) for item in size]
    if any(isinstance(item, int) and not 0 <= item < 2**63 for item in sizes):
        raise ValueError(f"torchops.{op}: {name} must be sizes that a tensor can have, got {size}")
    return sizes


def applied_layer(op: str, weight_size: Sequence[int], *layer: Any) -> tuple[Any, ...]:
    """The same for `apply`, whose padding may also be six sizes."""
    stride, padding, dilation, groups, algorithm = layer
    rest = dilation, groups, by_name(algorithm, ALGORITHMS)
    if not (isinstance(padding, tuple | list) and len(padding) == 6):
        return checked_layer(op, weight_size, stride, padding, *rest)
    strides, _, *checked = checked_layer(op, weight_size, stride, 0, *rest)
    return strides, [as_int(op, "padding", size) for size in padding], *checked


def result_is_last(layout: torch.memory_format | None, data: Tensor, weight: Tensor) -> bool:
    if layout is None:  # data with one channel is in both formats, so then the weight may decide
        return is_channels_last(data) or (is_channels_last(weight) and data.shape[1:2] == (1,))
    if layout not in (torch.channels_last_3d, torch.contiguous_format):
        raise ValueError(
            "torchops.conv3d: memory_format must be contiguous_format, channels_last_3d or None, "
            f"got {layout}"
        )
    return layout == torch.channels_last_3d


def applied_format(
    op: str, last: bool | None, layout: torch.memory_format | None, data: Tensor, weight: Tensor
) -> bool:
    """The same for `apply`, which may also be told outright."""
    check_either(op, memory_format=layout, channels_last=last)
    return result_is_last(layout, data, weight) if last is None else last
