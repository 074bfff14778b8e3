"""What ops share about their operands: conversions, zeros, batching and memory formats."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchops._arguments import Discrete, as_discrete, as_int, check_tensor

Operand = Tensor | bool | int | float | complex


def as_axis(op: str, name: str, value: Any, rank: int) -> int:
    axis = value if type(value) is int else as_int(op, name, value)
    if not -rank <= axis < rank:
        raise IndexError(f"torchops.{op}: {name} must be one of {rank} axes, got {axis}")
    return axis + rank if axis < 0 else axis


def as_indices(op: str, name: str, value: Discrete) -> Tensor:
    if not isinstance(value, Tensor):
        value = as_discrete(op, name, value)
        check_tensor(op, name, value)
    return value


def as_operand(op: str, name: str, value: Operand, like: Tensor) -> Tensor:
    """A number or a tensor in the dtype of `like`, unless that would drop a fraction or an
    imaginary part. As in PyTorch, a CPU tensor with no axes may go with any device."""
    dtype = like.dtype
    if type(value) is Tensor and value.dtype is dtype and like.is_cpu:
        return value
    if isinstance(value, Tensor):
        if not like.is_cpu and value.is_cpu and value.dim() == 0:
            value = value.to(like.device, non_blocking=True)
        if value.dtype == dtype:
            return value
        if not torch.can_cast(value.dtype, dtype):
            raise TypeError(f"torchops.{op}: {name} must be castable to {dtype}, got {value.dtype}")
        return value.to(dtype)
    if not hasattr(value, "__complex__") and not hasattr(value, "__float__"):
        kind = type(value).__name__
        raise TypeError(f"torchops.{op}: {name} must be a tensor or a number, got {kind}")
    try:
        tensor = like.new_full((), value)
        if dtype.is_floating_point or dtype.is_complex or value == int(value):  # type: ignore[arg-type]
            return tensor
    except (RuntimeError, OverflowError, TypeError, ValueError):
        pass
    raise ValueError(f"torchops.{op}: {name} must fit in {dtype}, got {value!r}")


def expanded_zeros(like: Tensor, shape: Sequence[int]) -> Tensor:
    """Zeros that take no memory. The CPU kernels start a result from them with a memset."""
    return like.new_zeros(()).expand(shape)


def zero_tangent(ctx: Any, shape: Sequence[int] = ()) -> Tensor:
    """The same in `ctx.dtype` on `ctx.device`: the saved indices may be on another."""
    return torch.zeros((), dtype=ctx.dtype, device=ctx.device).expand(shape)


def batch_first(tensor: Tensor, dim: int | None, size: int) -> Tensor:
    """With vmap's axis in front, expanded if it had none."""
    return tensor.expand(size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)


def batch_first_at_rank(tensor: Tensor, dim: int | None, rank: int) -> Tensor:
    """An operand that broadcasts against `rank` axes, with all of them and vmap's axis in front."""
    tensor = tensor[None] if dim is None else tensor.movedim(dim, 0)
    return tensor[(slice(None), *[None] * (rank + 1 - tensor.dim()))]


def batch_merged(tensor: Tensor, dim: int | None, size: int, axis: int) -> Tensor:
    """With vmap's axis as the outer part of `axis`."""
    return batch_first(tensor, dim, size).movedim(0, axis).flatten(axis, axis + 1)


def is_channels_last(tensor: Tensor) -> bool:
    """Where axes of size 1 let a tensor be in both formats, it is read as PyTorch reads it: the
    strides must grow from the channels through the width to the batch."""
    strides = tensor.stride()
    if len(strides) != 5 or strides[1] != 1:
        return False
    reach = tensor.shape[1]
    for axis in 4, 3, 2:
        if strides[axis] < reach:
            return False
        reach = strides[axis] * tensor.shape[axis]
    return strides[0] >= reach and any(size != 1 for size in tensor.shape[2:])


def is_to_be_last(channels_last: bool | None, like: Tensor) -> bool:
    return is_channels_last(like) if channels_last is None else channels_last


def memory_format(channels_last: bool) -> torch.memory_format:
    return torch.channels_last_3d if channels_last else torch.contiguous_format


def empty_volume(
    like: Tensor, size: Sequence[int], channels_last: bool, dtype: Any = None
) -> Tensor:
    """With the batch and the channels of `like`."""
    shape, layout = (*like.shape[:2], *size), memory_format(channels_last)
    return torch.empty(shape, dtype=dtype or like.dtype, device=like.device, memory_format=layout)
