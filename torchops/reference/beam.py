"""The multi-batch beam in plain PyTorch, differentiable to any order."""

import torch
from torch import Tensor


def _rows(
    starts: Tensor, lengths: Tensor, width: int, wrap_mode: str, rank: int
) -> tuple[Tensor, Tensor]:
    """The row of each step and the lengths, both to broadcast against (beam, batch, ...)."""
    starts, lengths = (
        (t.round() if t.is_floating_point() else t).long().view(-1, *[1] * (rank - 2))
        for t in (starts, lengths)
    )
    rows = starts + torch.arange(width, device=starts.device).view(-1, *[1] * (rank - 1))
    return rows % lengths if wrap_mode == "wrap_around" else rows, lengths


def _with_spare_row(array: Tensor, axes: tuple[int, int]) -> Tensor:
    """As (time + 1, batch, ...). Steps that are padding use the extra row."""
    array = array.movedim(axes, (0, 1))
    return torch.cat([array, array.new_zeros(1, *array.shape[1:])])


def multi_batch_beam(
    array: Tensor,
    start_idxs: Tensor,
    batch_lens: Tensor,
    beam_width: int,
    wrap_mode: str = "wrap_around",
    pad_left: Tensor | float = 0,
    pad_right: Tensor | float = 0,
    idx_dim: int = 0,
    batch_dim: int = 1,
) -> Tensor:
    """`torchops.multi_batch_beam` on tensors."""
    array = _with_spare_row(array, (idx_dim, batch_dim))
    rows, lengths = _rows(start_idxs, batch_lens, beam_width, wrap_mode, array.dim())
    sources = torch.where((rows >= 0) & (rows < lengths), rows, len(array) - 1)
    beam = array.gather(0, sources.expand(-1, *array.shape[1:]))
    if wrap_mode == "pad":
        beam = torch.where(rows < 0, pad_left, torch.where(rows >= lengths, pad_right, beam))
    return beam.movedim((0, 1), (idx_dim, batch_dim))


def multi_batch_beam_add(
    array: Tensor,
    beam: Tensor,
    start_idxs: Tensor,
    batch_lens: Tensor,
    wrap_mode: str = "wrap_around",
    idx_dim: int = 0,
    batch_dim: int = 1,
) -> Tensor:
    """`torchops.multi_batch_beam_add` on tensors."""
    axes = idx_dim, batch_dim
    array, beam = _with_spare_row(array, axes), beam.movedim(axes, (0, 1))
    rows, lengths = _rows(start_idxs, batch_lens, len(beam), wrap_mode, array.dim())
    targets = torch.where((rows >= 0) & (rows < lengths), rows, len(array) - 1)
    return array.scatter_add(0, targets.expand_as(beam), beam)[:-1].movedim((0, 1), axes)
