"""The edit distance in plain PyTorch."""

import torch
from torch import Tensor


def _lengths(tokens: Tensor, lengths: Tensor | None) -> Tensor:
    return (tokens >= 0).cumprod(1).sum(1) if lengths is None else lengths.to(tokens.device).long()


def edit_distance(
    hypotheses: Tensor,
    references: Tensor,
    hypothesis_lengths: Tensor | None = None,
    reference_lengths: Tensor | None = None,
) -> Tensor:
    """`torchops.edit_distance` on batched tensors, one row of Wagner and Fischer's table a step."""
    rows, columns = (
        _lengths(hypotheses, hypothesis_lengths),
        _lengths(references, reference_lengths),
    )
    steps = torch.arange(references.shape[1] + 1, device=references.device)
    row = steps.expand(len(references), -1)
    for i, token in enumerate(hypotheses.T):
        deleted, substituted = row + 1, row[:, :-1] + (references != token[:, None])
        below = torch.cat([deleted[:, :1], torch.minimum(deleted[:, 1:], substituted)], 1)
        inserted = (below - steps).cummin(1).values + steps
        row = torch.where((i < rows)[:, None], inserted, row)
    return row.gather(1, columns[:, None])[:, 0]
