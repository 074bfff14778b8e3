"""From a range of a signal's tiles to their spectra (count, frequencies), and back."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from torchops._native import ops
from torchops._wiring.private import bare_kernel
from torchops.ops.fft_conv.planning import Plan

new_empty, _mend = bare_kernel(ops._new_empty.default), bare_kernel(ops._mend.default)
_cut_spectra, _cut_tiles = map(bare_kernel, (ops._cut_spectra.default, ops._cut_tiles.default))


def ranges(count: int, step: int) -> Iterator[slice]:
    return (slice(first, min(first + step, count)) for first in range(0, count, step))


class Transform:
    """The CPU's, which copies and transforms each tile while that is in cache."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def forward(
        self, signal: Tensor, grid: list[int], tiles: slice, out: Tensor | None, loudness: Tensor
    ) -> Tensor:
        spectra = self._room(signal, tiles) if out is None else out
        _cut_spectra(spectra, loudness, signal, grid, tiles.start)
        return spectra

    inverse = staticmethod(bare_kernel(ops._paste_spectra.default))

    def mend(self, *args: Any) -> float:
        """Takes the arguments of the raw op, less the grids."""
        plan = self.plan
        return _mend(*args[:-1], plan.input_grid + plan.weight_grid + plan.output_grid, args[-1])

    def _room(self, signal: Tensor, tiles: slice) -> Tensor:
        shape = [tiles.stop - tiles.start, self.plan.frequencies, 2]
        return torch.view_as_complex(new_empty(signal, shape))


class TorchTransform(Transform):
    """``torch.fft`` between native copies, on a bounded number of tiles at a time."""

    def forward(
        self, signal: Tensor, grid: list[int], tiles: slice, out: Tensor | None, loudness: Tensor
    ) -> Tensor:
        count, dims = tiles.stop - tiles.start, self._dims()
        if out is None and count <= self.plan.tiles_per_piece:
            return torch.fft.rfftn(_cut_tiles(signal, grid, tiles.start, count), dim=dims).flatten(
                1
            )
        spectra = self._room(signal, tiles) if out is None else out
        for piece in ranges(count, self.plan.tiles_per_piece):
            cut = _cut_tiles(signal, grid, tiles.start + piece.start, piece.stop - piece.start)
            spectra[piece] = torch.fft.rfftn(cut, dim=dims).flatten(1)
        return spectra

    def inverse(
        self,
        signal: Tensor,
        spectra: Tensor,
        bias: Tensor | None,
        grid: list[int],
        first: int,
        add: bool,
    ) -> None:
        sizes = self.plan.sizes
        for piece in ranges(len(spectra), self.plan.tiles_per_piece):
            tiles = torch.fft.irfftn(
                spectra[piece].unflatten(1, (*sizes[:-1], -1)), sizes, self._dims()
            )
            ops._paste_tiles.default(signal, tiles, bias, grid, first + piece.start, add)

    def mend(self, *args: Any) -> float:
        """That would have to wait for the GPU, so there only ``method="fft"`` comes this way."""
        return 0

    def _dims(self) -> list[int]:
        return list(range(1, len(self.plan.sizes) + 1))
