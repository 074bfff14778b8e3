"""The LSTM's derivatives in plain PyTorch, for forward mode and for higher orders.

The native op gives every step's h and c, and from those the gates of all steps come at once. Only a
linear recurrence is left to loop over. With d for a tangent, and z for the gates' sums:

    dz = weight_hh dh + terms that are known          (s_i, s_f, s_g, s_o) = slopes dz
    dc' = f dc + s_i + s_f + s_g                      dm = s_o + through dc'

Gradients follow its transpose. All of it is differentiable again, through the native op too.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torchops.ops.lstm.call import OPERANDS, PER_DIRECTION, LayerCall
from torchops.reference.lstm import Packing, live_steps

Native = Callable[..., Sequence[Tensor]]  # takes the arguments of `LSTMLayer`


def _only(flags: Any, values: Tensor) -> Tensor:
    return values if flags is None else torch.where(flags, values, 0)


def _steps(values: Tensor | None, count: int) -> Sequence[Any]:
    return [None] * count if values is None else values.unbind()


def _stacked(rows: list[Tensor], like: Tensor) -> Tensor:
    return torch.stack(rows) if rows else torch.zeros_like(like)


def _outer(left: Tensor, right: Tensor) -> Tensor:
    return left.flatten(0, 1).T @ right.flatten(0, 1)


class _Layer:
    """A call and its results, with all sequences padded."""

    def __init__(self, native: Native, layer: LayerCall) -> None:
        self.arguments = layer
        self.live = live_steps(layer.input, layer.frames, layer.lengths, layer.mask)
        self.packed_input = layer.input.dim() == 2
        if self.packed_input or layer.packed:
            self.packing = Packing(layer.input, layer.frames, layer.rows, layer.lengths, layer.mask)
        exact = layer._replace(return_cells=True, packed=False, bfloat16=False)
        self.output, _, _, self.cells = native(*exact)
        self.count = 1 if layer.weight_hh_reverse is None else 2

    def directions(self) -> list["_Direction"]:
        return [_Direction(self, index) for index in range(self.count)]

    def padded(self, rows: Any, packed: bool) -> Any:
        return self.packing.pad(rows) if packed and rows is not None else rows

    def packed(self, padded: Tensor, packed: bool) -> Tensor:
        return self.packing.pack(padded) if packed else padded

    def joined(self, states: Sequence[Tensor]) -> Tensor:
        return torch.stack(list(states)) if self.count == 2 else states[0]


class _Direction:
    """Its sequences are in the order that it takes the steps."""

    def __init__(self, layer: _Layer, index: int) -> None:
        given: Any = layer.arguments
        self.layer, self.index, self.reverse = layer, index, given.reverse != bool(index)
        self.first = PER_DIRECTION * index
        self.source = self.first if given[self.first] is not None else 0  # which input it reads
        self.weight_ih, bias, self.weight_hh, self.weight_hr = given[self.first + 1 :][:4]
        self.live = None if layer.live is None else self.ordered(layer.live[..., None])
        self.continues = None
        if given.reset is not None:
            self.continues = self.ordered(given.reset.to(given.input.device)[..., None] == 0)
        self.dropout = None if given.dropout is None else self.state(given.dropout.detach())

        self.x = self.input(given[self.source])
        self.output, self.cells = self.sequence(layer.output), self.sequence(layer.cells)
        self.h = self.dropped(self.incoming(self.output, self.state(given.h0)))
        c = self.incoming(self.cells, self.state(given.c0))
        z = self.x if self.weight_ih is None else F.linear(self.x, self.weight_ih, bias)
        i, f, g, o = (z + F.linear(self.h, self.weight_hh)).tensor_split(4, 2)
        i, f, g, o, squashed = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid(), self.cells.tanh()
        self.m, self.f, ig = o * squashed, f, i * g
        self.through = o - self.m * squashed
        self.slopes = torch.stack([ig * (1 - i), c * f * (1 - f), i - ig * g, self.m * (1 - o)], 2)

    def ordered(self, sequence: Tensor) -> Tensor:
        return sequence.flip(0) if self.reverse else sequence

    def state(self, both: Any) -> Any:
        return both if both is None or self.layer.count == 1 else both[self.index]

    def input(self, x: Tensor) -> Tensor:
        return _only(self.live, self.ordered(self.layer.padded(x, self.layer.packed_input)))

    def sequence(self, both: Any) -> Any:
        if both is None:
            return None
        return self.ordered(both.tensor_split(self.layer.count, 2)[self.index])

    def dropped(self, h: Tensor) -> Tensor:
        return h if self.dropout is None else h * self.dropout

    def start(self, state: Tensor | None, sequence: Tensor) -> Tensor:
        return sequence.new_zeros(sequence.shape[1:]) if state is None else state

    def incoming(self, leaving: Tensor, initial: Tensor | None) -> Tensor:
        """The state that left the last live step before each."""
        states = torch.cat([self.start(initial, leaving)[None], leaving])
        if self.live is not None:
            after = torch.arange(1, len(states), device=states.device)[:, None, None] * self.live
            states = states.gather(
                0, F.pad(after, (0, 0, 0, 0, 1, 0)).cummax(0)[0].expand_as(states)
            )
        return _only(self.continues, states[:-1])

    def coefficients(self) -> list[Sequence[Any]]:
        parts = self.slopes, self.f, self.through, self.live, self.continues
        return [_steps(part, len(self.x)) for part in parts]

    def tangents(self, moved: Sequence[Any]) -> tuple[Tensor, ...]:
        """Of the output, h_n, c_n and the cells, for those of all the operands."""
        d_ih, d_bias, d_hh, d_hr = moved[self.first + 1 :][:4]
        terms = [] if d_bias is None else [d_bias]
        if moved[self.source] is not None:
            dx = self.input(moved[self.source])
            terms.append(dx if self.weight_ih is None else F.linear(dx, self.weight_ih))
        terms += [F.linear(x, w) for x, w in ((self.x, d_ih), (self.h, d_hh)) if w is not None]
        known = sum(terms[1:], terms[0]) if terms else self.x.new_zeros(())
        known = known.expand(*self.x.shape[:2], len(self.weight_hh))
        projected = _steps(None if d_hr is None else F.linear(self.m, d_hr), len(known))
        dh = self.start(self.state(moved[-2]), self.output)
        dc = self.start(self.state(moved[-1]), self.cells)
        outputs, cells, recurrent = [], [], self.weight_hh.T
        steps = zip(known.unbind(), projected, *self.coefficients(), strict=True)
        for term, extra, slopes, f, through, live, continues in steps:
            dz = term + self.dropped(_only(continues, dh)) @ recurrent
            s_i, s_f, s_g, s_o = (dz.view(slopes.shape) * slopes).unbind(1)
            cell = s_i + s_f + s_g + f * _only(continues, dc)
            output = s_o + through * cell
            if self.weight_hr is not None:
                output = F.linear(output, self.weight_hr, extra)
            dh = output if live is None else torch.where(live, output, dh)
            dc = cell if live is None else torch.where(live, cell, dc)
            outputs.append(output)
            cells.append(cell)

        def sequence(rows: list[Tensor], like: Tensor) -> Tensor:
            return self.ordered(_only(self.live, _stacked(rows, like)))

        if not self.layer.arguments.return_cells:
            return sequence(outputs, self.output), dh, dc
        return sequence(outputs, self.output), dh, dc, sequence(cells, self.cells)

    def gradients(self, grads: Sequence[Any], wanted: Sequence[int]) -> dict[int, Tensor]:
        """Its share of those wanted, and of the states', by their places among the operands."""
        dh = self.start(self.state(grads[1]), self.output)
        dc = self.start(self.state(grads[2]), self.cells)
        given = [_steps(self.sequence(grads[index]), len(self.x)) for index in (0, 3)]
        steps = list(zip(*given, *self.coefficients(), strict=True))
        dzs, dhs = [], []
        for grad_output, grad_cell, slopes, f, through, live, continues in reversed(steps):
            output = _only(live, dh if grad_output is None else dh + grad_output)
            dm = output if self.weight_hr is None else output @ self.weight_hr
            cell = _only(live, dc if grad_cell is None else dc + grad_cell) + through * dm
            dz = (torch.stack([cell, cell, cell, dm], 1) * slopes).flatten(1)
            h, c = self.dropped(_only(continues, dz @ self.weight_hh)), _only(continues, cell * f)
            dh = h if live is None else torch.where(live, h, dh)
            dc = c if live is None else torch.where(live, c, dc)
            dzs.append(dz)
            dhs.append(output)
        dz = _stacked(dzs[::-1], self.slopes.flatten(2))
        formulas: dict[int, Callable[[], Tensor]] = {
            self.source: lambda: self.ordered(
                dz if self.weight_ih is None else dz @ self.weight_ih
            ),
            self.first + 1: lambda: _outer(dz, self.x),
            self.first + 2: lambda: dz.sum((0, 1)),
            self.first + 3: lambda: _outer(dz, self.h),
            self.first + 4: lambda: _outer(_stacked(dhs[::-1], self.output), self.m),
            OPERANDS - 2: lambda: dh,
            OPERANDS - 1: lambda: dc,
        }
        return {index: formula() for index, formula in formulas.items() if index in wanted}


def tangents(
    native: Native, arguments: LayerCall, moved: Sequence[Tensor | None]
) -> tuple[Tensor, ...]:
    """Of the four results, for those of the operands."""
    layer = _Layer(native, arguments)
    output, h_n, c_n, *cells = zip(
        *(way.tangents(moved) for way in layer.directions()), strict=True
    )
    sequences = [layer.packed(torch.cat(ways, 2), arguments.packed) for ways in (output, *cells)]
    no_cells = arguments.input.new_zeros(0)
    return sequences[0], layer.joined(h_n), layer.joined(c_n), (*sequences, no_cells)[1]


def gradients(
    native: Native,
    arguments: LayerCall,
    grads: Sequence[Tensor | None],
    wanted: Sequence[int],
) -> tuple[Tensor, ...]:
    """Of the operands, for those of the four results. One that is not wanted comes back empty."""
    layer = _Layer(native, arguments)
    output, h_n, c_n, cells = grads
    cells = layer.padded(cells, arguments.packed) if arguments.return_cells else None
    grads = layer.padded(output, arguments.packed), h_n, c_n, cells
    shares = [way.gradients(grads, wanted) for way in layer.directions()]

    def total(index: int) -> Tensor:
        parts = [share[index] for share in shares if index in share]
        if index >= 2 * PER_DIRECTION:
            return layer.joined(parts)
        is_input = index % PER_DIRECTION == 0
        return layer.packed(sum(parts[1:], parts[0]), is_input and layer.packed_input)

    return tuple(total(i) if i in wanted else arguments.input.new_zeros(0) for i in range(OPERANDS))
