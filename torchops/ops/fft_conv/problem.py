"""The geometry of a convolution."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch

# Of the sizes that transforms are quick on.
ODD_PARTS = 1, 3, 5, 9, 15, 25, 27, 45


@lru_cache(maxsize=4096)
def transform_length(elements: int) -> int:
    """The least that holds them and that csrc/ops/fft_conv takes: 32 times such a size."""
    return min(32 * odd << ((elements - 1) // (32 * odd)).bit_length() for odd in ODD_PARTS)


class Axis(NamedTuple):
    length: int
    kernel: int
    stride: int
    before: int  # padding
    after: int
    dilation: int

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return (self.before + self.length + self.after - self.reach) // self.stride + 1

    @property
    def whole(self) -> int:
        """The least size that takes the axis as one tile. A transform wraps around, so the zeros
        before the signal can serve after it too."""
        span = (self.outputs - 1) * self.stride + 1
        return max(self.length + max(self.before, self.after), self.reach, span)

    def outputs_per_tile(self, size: int) -> int:
        if size >= self.whole:
            return self.outputs
        return (size - self.reach) // self.stride + 1

    def tiles(self, size: int) -> int:
        return -(-self.outputs // self.outputs_per_tile(size))


class Problem(NamedTuple):
    batch: int
    groups: int
    inputs: int  # channels of one group
    outputs: int
    axes: tuple[Axis, ...]
    dtype: torch.dtype
    on_gpu: bool

    def rows(self, sizes: Sequence[int]) -> int:
        """Tiles of these sizes in the whole batch."""
        return self.batch * math.prod(map(Axis.tiles, self.axes, sizes))

    @property
    def by_torch_fft(self) -> bool:
        """Or else by our own transform, which reads a tile of any sizes as one row."""
        return self.on_gpu

    def frequencies(self, sizes: Sequence[int]) -> int:
        if self.by_torch_fft:
            return math.prod(sizes[:-1]) * (sizes[-1] // 2 + 1)
        return transform_length(math.prod(sizes)) // 2
