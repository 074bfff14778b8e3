"""Fractional max pooling as a module."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from torchops._arguments import Discrete, as_numbers, check_tensor
from torchops.ops.fractional_pool import (
    as_factor,
    checked_sizes,
    fractional_max_pool2d,
    make_edges,
    pooled_size,
)

_NAME = "nn.FractionalMaxPool2d"


class FractionalMaxPool2d(nn.Module):
    """Shrinks each image of a padded batch by `factor`, above 1 and at most 2, along both axes.

    In training each image gets random edges from `torchops.fractional_edges`, and in eval mode even
    ones. Unlike its namesake in ``torch.nn``, it takes and returns the images' sizes.
    """

    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = as_factor(_NAME, factor)

    def forward(self, input: Tensor, sizes: Discrete | None = None) -> tuple[Tensor, Tensor]:
        """(B, C, H, W) and (B, 2) heights and widths, by default H and W -> the output, which is as
        large as a whole image's, and the new sizes."""
        check_tensor(_NAME, "input", input)
        if input.dim() != 4 or input.shape[2] < 2 or input.shape[3] < 2:
            raise ValueError(
                f"torchops.{_NAME}: input must have shape (B, C, H, W) with H and W at least 2, "
                f"got {tuple(input.shape)}"
            )
        batch, _, *limits = input.shape
        limits = list(map(int, limits)) if torch.jit.is_tracing() else limits  # a trace fixes them
        given = None if sizes is None else as_numbers(_NAME, "sizes", sizes)
        if given is not None and given.shape != (batch, 2):
            raise ValueError(
                f"torchops.{_NAME}: sizes must have shape ({batch}, 2), got {tuple(given.shape)}"
            )
        axes = []
        for axis, limit in enumerate(limits):
            if given is None:
                own = torch.full((batch,), limit, device=input.device)
            else:
                own = checked_sizes(_NAME, given[:, axis], limit)
            room = pooled_size(limit, self.factor)
            axes.append(make_edges(own, self.factor, room, even=not self.training))
        edges, counts = zip(*axes, strict=True)
        return fractional_max_pool2d(input, *edges), torch.stack(counts, 1)

    if TYPE_CHECKING:
        __call__ = forward

    def extra_repr(self) -> str:
        return f"factor={self.factor}"
