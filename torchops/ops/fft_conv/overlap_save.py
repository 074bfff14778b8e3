"""Both passes of a convolution by overlap-save, on float32 or float64 tensors.

With X, W and G the spectra of an input tile, the kernel, and a zero-padded tile of the output's
gradient, and the products taken over channels at each frequency:

    output tile   = inverse(X W^H), less the end that wrapped around
    input's grad  = inverse(G W), with overlapping tiles added
    weight's grad = inverse(sum over tiles of G^H X)

So the backward pass transforms only the gradient, and that once.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from torchops._native import ops
from torchops.ops.fft_conv.planning import Plan
from torchops.ops.fft_conv.problem import Problem
from torchops.ops.fft_conv.transforms import TorchTransform, Transform, new_empty, ranges

multiply_into = ops._fft_product_into.default


def _scaled(part: slice, factor: int) -> slice:
    return slice(part.start * factor, part.stop * factor)


class Store:
    """Keeps spectra for the backward pass, which asks for them in the same order."""

    def __init__(self, memory: Tensor, filled: bool) -> None:
        self.rest, self.filled = torch.view_as_complex(memory.view(-1, 2)), filled

    def take(self, count: int, frequencies: int) -> Tensor:
        taken, self.rest = self.rest[: count * frequencies], self.rest[count * frequencies :]
        return taken.view(count, frequencies)


class Side(NamedTuple):
    """How the input, the weight or the output is cut into tiles."""

    grid: list[int]
    store: Store | None = None


class OverlapSave:
    """Spectra are (tiles, frequencies), the tiles in the order (row, channel)."""

    def __init__(
        self, problem: Problem, plan: Plan, inputs: Store | None, weights: Store | None
    ) -> None:
        self.problem, self.plan = problem, plan
        self.transform = (TorchTransform if problem.by_torch_fft else Transform)(plan)
        self.input, self.weight = Side(plan.input_grid, inputs), Side(plan.weight_grid, weights)
        self.output = Side(plan.output_grid)

    def forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        problem, plan = self.problem, self.plan
        lengths = (axis.outputs for axis in problem.axes)
        output = new_empty(input, [len(input), len(weight), *lengths])
        for ins, outs, count in self._group_steps():
            w = self._weight_spectra(weight[outs])
            shift = None if bias is None else bias[outs]
            for rows in ranges(plan.rows, plan.rows_per_step):
                x = self._spectra(input[:, ins], self.input, rows)
                y = self._new_spectra(w, rows, outs)
                factors = self._by_row(x, count, rows), self._by_group(w, count).mT
                multiply_into(self._by_row(y, count, rows), *factors, False, True, False)
                self._restore(y, output[:, outs], self.output, rows, bias=shift)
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
        for ins, outs, count in self._group_steps():
            if for_input and tiled:
                grad_input[:, ins].zero_()
            kernels = slice(0, outs.stop - outs.start)
            w = self._weight_spectra(weight[outs]) if for_input else None
            sums = None
            for rows in ranges(plan.rows, plan.rows_per_step):
                g = self._by_row(self._spectra(grad[:, outs], self.output, rows), count, rows)
                if for_weight:
                    x = self._spectra(input[:, ins], self.input, rows)
                    if sums is None:
                        sums = self._new_spectra(g, kernels, slice(0, self.problem.inputs))
                    factors = g.mT, self._by_row(x, count, rows)
                    multiply_into(
                        self._by_group(sums, count), *factors, True, False, rows.start > 0
                    )
                if w is not None:
                    back = self._new_spectra(g, rows, ins)
                    factors = g, self._by_group(w, count)
                    multiply_into(self._by_row(back, count, rows), *factors, False, False, False)
                    self._restore(back, grad_input[:, ins], self.input, rows, add=tiled)
            if sums is not None:
                self._restore(sums, grad_weight[outs], self.weight, kernels)
        return grad_input, grad_weight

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

    def _weight_spectra(self, weight: Tensor) -> Tensor:
        return self._spectra(weight, self.weight, slice(0, len(weight)))

    def _spectra(self, signal: Tensor, side: Side, rows: slice) -> Tensor:
        tiles, store = _scaled(rows, signal.shape[1]), side.store
        if store is None:
            return self.transform.forward(signal, side.grid, tiles, None)
        kept = store.take(tiles.stop - tiles.start, self.plan.frequencies)
        return kept if store.filled else self.transform.forward(signal, side.grid, tiles, kept)

    def _restore(
        self,
        spectra: Tensor,
        signal: Tensor,
        side: Side,
        rows: slice,
        bias: Tensor | None = None,
        add: bool = False,
    ) -> None:
        self.transform.inverse(signal, spectra, bias, side.grid, rows.start * signal.shape[1], add)
