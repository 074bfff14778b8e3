"""Both passes of a convolution by overlap-save, on float32 or float64 tensors.

With X, W and G the spectra of an input tile, the kernel, and a zero-padded tile of the output's
gradient, and the products taken over channels at each frequency:

    output tile   = irfft(X W^H), less the end that wrapped around
    input's grad  = irfft(G W), with overlapping tiles added
    weight's grad = irfft(sum over tiles of G^H X)

So the backward pass transforms only the gradient, and that once.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from torchops._native import ops
from torchops.ops._fft_plan import PIECE, Plan, Problem

new_empty = ops._new_empty.default
_cut, _paste = ops._cut_tiles.default, ops._paste_tiles.default
_multiply_into = ops._fft_product_into.default


def _ranges(count: int, step: int) -> Iterator[slice]:
    return (slice(first, min(first + step, count)) for first in range(0, count, step))


def _scaled(part: slice, factor: int) -> slice:
    return slice(part.start * factor, part.stop * factor)


class Store:
    """Keeps spectra for the backward pass, which asks for them in the same order."""

    def __init__(self, memory: Tensor, filled: bool) -> None:
        self.rest, self.filled = torch.view_as_complex(memory.view(-1, 2)), filled

    def take(self, count: int, frequencies: int) -> Tensor:
        taken, self.rest = self.rest[: count * frequencies], self.rest[count * frequencies :]
        return taken.view(count, frequencies)


class OverlapSave:
    """Spectra are (tiles, frequencies), the tiles in the order (row, channel)."""

    def __init__(
        self, problem: Problem, plan: Plan, inputs: Store | None, weights: Store | None
    ) -> None:
        self.problem, self.plan = problem, plan
        self.input_store, self.weight_store = inputs, weights
        self.dims = tuple(range(1, len(plan.sizes) + 1))
        self.spectrum_shape = (*plan.sizes[:-1], plan.sizes[-1] // 2 + 1)
        self.piece = max(PIECE // math.prod(plan.sizes), 1)

    def forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        problem, plan = self.problem, self.plan
        lengths = (axis.outputs for axis in problem.axes)
        output = new_empty(input, [len(input), len(weight), *lengths])
        for ins, outs, count in self._group_steps():
            w = self._weight_spectra(weight[outs])
            shift = None if bias is None else bias[outs]
            for rows in _ranges(plan.rows, plan.rows_per_step):
                x = self._spectra(input[:, ins], plan.input_grid, rows, self.input_store)
                y = self._new_spectra(w, rows, outs)
                factors = self._by_row(x, count, rows), self._by_group(w, count).mT
                _multiply_into(self._by_row(y, count, rows), *factors, False, True, False)
                self._restore(y, output[:, outs], plan.output_grid, rows, bias=shift)
        return output

    def backward(
        self, grad: Tensor, input: Tensor, weight: Tensor, for_input: bool, for_weight: bool
    ) -> tuple[Tensor, Tensor]:
        """A gradient that is not asked for is empty."""
        plan = self.plan
        grad_input = new_empty(grad, input.shape if for_input else [0])
        grad_weight = new_empty(grad, weight.shape if for_weight else [0])
        # A lone tile as long as the signal writes all of its gradient. Others add to it.
        pairs = zip(self.problem.axes, plan.sizes, strict=True)
        tiled = any(size < axis.whole for axis, size in pairs)
        if for_input and tiled:
            grad_input.zero_()
        for ins, outs, count in self._group_steps():
            kernels = slice(0, outs.stop - outs.start)
            w = self._weight_spectra(weight[outs]) if for_input else None
            sums = None
            for rows in _ranges(plan.rows, plan.rows_per_step):
                g = self._by_row(self._spectra(grad[:, outs], plan.output_grid, rows), count, rows)
                if for_weight:
                    x = self._spectra(input[:, ins], plan.input_grid, rows, self.input_store)
                    if sums is None:
                        sums = self._new_spectra(g, kernels, slice(0, self.problem.inputs))
                    factors = g.mT, self._by_row(x, count, rows)
                    _multiply_into(
                        self._by_group(sums, count), *factors, True, False, rows.start > 0
                    )
                if w is not None:
                    back = self._new_spectra(g, rows, ins)
                    factors = g, self._by_group(w, count)
                    _multiply_into(self._by_row(back, count, rows), *factors, False, False, False)
                    self._restore(back, grad_input[:, ins], plan.input_grid, rows, add=tiled)
            if sums is not None:
                self._restore(sums, grad_weight[outs], plan.weight_grid, kernels)
        return grad_input, grad_weight

    def _group_steps(self) -> Iterator[tuple[slice, slice, int]]:
        """The input channels, output channels and number of each step's groups."""
        problem = self.problem
        for groups in _ranges(problem.groups, self.plan.groups_per_step):
            count = groups.stop - groups.start
            yield _scaled(groups, problem.inputs), _scaled(groups, problem.outputs), count

    def _by_row(self, spectra: Tensor, groups: int, rows: slice) -> Tensor:
        """As (group, frequency, row, channel)."""
        shape = rows.stop - rows.start, groups, -1, self.plan.frequencies
        return spectra.view(shape).permute(1, 3, 0, 2)

    def _by_group(self, spectra: Tensor, groups: int) -> Tensor:
        """A weight's, as (group, frequency, output channel, input channel)."""
        shape = groups, self.problem.outputs, -1, self.plan.frequencies
        return spectra.view(shape).permute(0, 3, 1, 2)

    def _new_spectra(self, like: Tensor, rows: slice, channels: slice) -> Tensor:
        count = (rows.stop - rows.start) * (channels.stop - channels.start)
        return new_empty(like, [count, self.plan.frequencies])

    def _weight_spectra(self, weight: Tensor) -> Tensor:
        rows = slice(0, len(weight))
        return self._spectra(weight, self.plan.weight_grid, rows, self.weight_store)

    def _spectra(
        self, signal: Tensor, grid: list[int], rows: slice, store: Store | None = None
    ) -> Tensor:
        first, count = rows.start * signal.shape[1], (rows.stop - rows.start) * signal.shape[1]
        spectra = store.take(count, self.plan.frequencies) if store else None
        if store and store.filled:
            return spectra
        for piece in _ranges(count, self.piece):
            size = piece.stop - piece.start
            tiles = _cut(signal, grid, first + piece.start, size)
            found = torch.fft.rfftn(tiles, dim=self.dims).reshape(size, -1)
            if spectra is None:
                if size == count:
                    return found
                spectra = new_empty(found, [count, self.plan.frequencies])
            spectra[piece] = found
        return spectra

    def _restore(
        self,
        spectra: Tensor,
        signal: Tensor,
        grid: list[int],
        rows: slice,
        bias: Tensor | None = None,
        add: bool = False,
    ) -> None:
        for piece in _ranges(len(spectra), self.piece):
            part = spectra[piece].view(-1, *self.spectrum_shape)
            tiles = torch.fft.irfftn(part, self.plan.sizes, self.dims)
            _paste(signal, tiles, bias, grid, rows.start * signal.shape[1] + piece.start, add)
