"""Both passes of a convolution by overlap-save, on float32 or float64 tensors.

With X, W and G the spectra of an input tile, the kernel, and a zero-padded tile of the output's
gradient, and the products taken over channels at each frequency:

    output tile   = inverse(X W^H), less the end that wrapped around
    input's grad  = inverse(G W), with overlapping tiles added
    weight's grad = inverse(sum over tiles of G^H X)

So the backward pass transforms only the gradient, and that once.

Each result is then mended where a tile's large values have spoiled it. That takes the loudness of
the tiles of both its operands. See csrc/ops/fft_conv/mending.h.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from torchops._native import ops
from torchops._wiring.private import bare_kernel
from torchops.ops.fft_conv.planning import Plan
from torchops.ops.fft_conv.problem import Problem
from torchops.ops.fft_conv.transforms import TorchTransform, Transform, new_empty, ranges

multiply_into = bare_kernel(ops._fft_product_into.default)
_OUTPUT, _INPUT_GRADIENT, _WEIGHT_GRADIENT = range(3)


def _scaled(part: slice, factor: int) -> slice:
    return slice(part.start * factor, part.stop * factor)


def _part(tensor: Tensor, part: slice, axis: int) -> Tensor:
    """Most calls take everything in one step, and a view would cost them microseconds."""
    size = part.stop - part.start
    return tensor if size == tensor.shape[axis] else tensor.narrow(axis, part.start, size)


class Store:
    """Keeps spectra and loudness for the backward pass, which asks for them in the same order."""

    def __init__(self, memory: Tensor, tiles: int, frequencies: int, filled: bool) -> None:
        spectra, self.loudness = memory.split_with_sizes(
            [2 * tiles * frequencies, tiles + tiles % 2]
        )
        self.spectra = torch.view_as_complex(spectra.view(tiles, frequencies, 2))
        self.filled = filled


class Side:
    """Some groups of the input, the weight or the output, and how they are cut into tiles."""

    def __init__(
        self, signal: Tensor, grid: list[int], tiles: slice, store: Store | None = None
    ) -> None:
        self.signal, self.grid, self.store, self.first = signal, grid, store, tiles.start
        count = tiles.stop - tiles.start
        self.loudness = _part(store.loudness, tiles, 0) if store else new_empty(signal, [count])


class OverlapSave:
    """Spectra are (tiles, frequencies), the tiles in the order (row, channel)."""

    def __init__(
        self, problem: Problem, plan: Plan, inputs: Store | None, weights: Store | None
    ) -> None:
        self.problem, self.plan, self.inputs, self.weights = problem, plan, inputs, weights
        self.transform = (TorchTransform if problem.by_torch_fft else Transform)(plan)
        self.cancellation = 0.0  # in the weight's gradient, as mending.h defines it

    def forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        problem, plan = self.problem, self.plan
        lengths = (axis.outputs for axis in problem.axes)
        output = new_empty(input, [input.shape[0], weight.shape[0], *lengths])
        for ins, outs, count in self._group_steps():
            x, w = self._input(input, ins), self._weight(weight, outs)
            result, shift = _part(output, outs, 1), None if bias is None else _part(bias, outs, 0)
            kernels = self._by_group(self._spectra(w, slice(0, outs.stop - outs.start)), count).mT
            for rows in ranges(plan.rows, plan.rows_per_step):
                y = self._new_spectra(kernels, rows, outs)
                factors = self._by_row(self._spectra(x, rows), count, rows), kernels
                multiply_into(self._by_row(y, count, rows), *factors, False, True, False)
                self._restore(y, result, plan.output_grid, rows, bias=shift)
            self.transform.mend(x.signal, w.signal, result, shift, x.loudness, w.loudness, _OUTPUT)
        return output

    def backward(
        self, grad: Tensor, input: Tensor, weight: Tensor, for_input: bool, for_weight: bool
    ) -> tuple[Tensor, Tensor]:
        """A gradient that is not asked for is empty."""
        plan, mend = self.plan, self.transform.mend
        grad_input = new_empty(grad, input.shape if for_input else [0])
        grad_weight = new_empty(grad, weight.shape if for_weight else [0])
        # A lone tile as long as the signal writes all of its gradient. Others add to it.
        pairs = zip(self.problem.axes, plan.sizes, strict=True)
        tiled = any(size < axis.whole for axis, size in pairs)
        for ins, outs, count in self._group_steps():
            y = Side(_part(grad, outs, 1), plan.output_grid, _scaled(outs, plan.rows))
            filters = slice(0, outs.stop - outs.start)
            if for_input:
                w, of_input = self._weight(weight, outs), _part(grad_input, ins, 1)
                kernels = self._by_group(self._spectra(w, filters), count)
                if tiled:
                    of_input.zero_()
            if for_weight:
                x, of_weight = self._input(input, ins), _part(grad_weight, outs, 0)
            for rows in ranges(plan.rows, plan.rows_per_step):
                g = self._by_row(self._spectra(y, rows), count, rows)
                if for_weight:
                    if rows.start == 0:
                        sums = self._new_spectra(g, filters, slice(0, self.problem.inputs))
                    factors = g.mT, self._by_row(self._spectra(x, rows), count, rows)
                    multiply_into(
                        self._by_group(sums, count), *factors, True, False, rows.start > 0
                    )
                if for_input:
                    back = self._new_spectra(g, rows, ins)
                    multiply_into(self._by_row(back, count, rows), g, kernels, False, False, False)
                    self._restore(back, of_input, plan.input_grid, rows, add=tiled)
            if for_input:
                mend(of_input, w.signal, y.signal, None, w.loudness, y.loudness, _INPUT_GRADIENT)
            if for_weight:
                self._restore(sums, of_weight, plan.weight_grid, filters)
                found = mend(
                    x.signal, of_weight, y.signal, None, x.loudness, y.loudness, _WEIGHT_GRADIENT
                )
                self.cancellation = max(self.cancellation, found)
        return grad_input, grad_weight

    def _input(self, input: Tensor, ins: slice) -> Side:
        tiles = _scaled(ins, self.plan.rows)
        return Side(_part(input, ins, 1), self.plan.input_grid, tiles, self.inputs)

    def _weight(self, weight: Tensor, outs: slice) -> Side:
        tiles = _scaled(outs, self.problem.inputs)
        return Side(_part(weight, outs, 0), self.plan.weight_grid, tiles, self.weights)

    def _group_steps(self) -> Iterator[tuple[slice, slice, int]]:
        """The input channels, output channels and number of each step's groups."""
        problem = self.problem
        for groups in ranges(problem.groups, self.plan.groups_per_step):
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

    def _spectra(self, side: Side, rows: slice) -> Tensor:
        tiles, kept = _scaled(rows, side.signal.shape[1]), None
        if side.store:
            place = slice(side.first + tiles.start, side.first + tiles.stop)
            kept = _part(side.store.spectra, place, 0)
            if side.store.filled:
                return kept
        return self.transform.forward(side.signal, side.grid, tiles, kept, side.loudness)

    def _restore(
        self,
        spectra: Tensor,
        signal: Tensor,
        grid: list[int],
        rows: slice,
        bias: Tensor | None = None,
        add: bool = False,
    ) -> None:
        self.transform.inverse(signal, spectra, bias, grid, rows.start * signal.shape[1], add)
