"""Take, inc and set in plain PyTorch, differentiable to any order."""

import torch
from torch import Tensor


def _rows(indices: Tensor, size: int, rounding: str) -> Tensor:
    if indices.is_floating_point() and rounding in ("floor", "nearest"):
        indices = indices.floor() if rounding == "floor" else indices.round()
    rows = indices.long().reshape(-1)
    return torch.where(rows < 0, rows + size, rows)


def _taken_shape(x: Tensor, indices: Tensor, dim: int) -> tuple[int, ...]:
    return (*x.shape[:dim], *indices.shape, *x.shape[dim:][1:])


def _slices(x: Tensor, values: Tensor, indices: Tensor, dim: int) -> Tensor:
    """The values with one slice per index along `dim`."""
    flat_shape = _taken_shape(x, indices.reshape(-1), dim)
    return values.expand(_taken_shape(x, indices, dim)).reshape(flat_shape)


def advanced_subtensor(
    x: Tensor, indices: Tensor, dim: int = 0, *, rounding: str = "exact"
) -> Tensor:
    """`torchops.advanced_subtensor` on tensors."""
    taken = x.index_select(dim, _rows(indices, x.size(dim), rounding))
    return taken.reshape(_taken_shape(x, indices, dim))


def advanced_inc_subtensor(
    x: Tensor, values: Tensor, indices: Tensor, dim: int = 0, *, rounding: str = "exact"
) -> Tensor:
    """`torchops.advanced_inc_subtensor` on tensors."""
    return x.index_add(dim, _rows(indices, x.size(dim), rounding), _slices(x, values, indices, dim))


def advanced_set_subtensor(
    x: Tensor, values: Tensor, indices: Tensor, dim: int = 0, *, rounding: str = "exact"
) -> Tensor:
    """`torchops.advanced_set_subtensor` on tensors: each row is its last candidate."""
    size = x.size(dim)
    rows = _rows(indices, size, rounding)
    candidates = torch.cat([x, _slices(x, values, indices, dim)], dim)
    numbers = torch.arange(candidates.size(dim), device=x.device)
    last = numbers[:size].scatter_reduce(0, rows, numbers[size:], "amax")
    return candidates.index_select(dim, last)
