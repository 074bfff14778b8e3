"""The LSTM in plain PyTorch."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def live_steps(
    like: Tensor, frames: int, lengths: Tensor | None, mask: Tensor | None
) -> Tensor | None:
    """(T, B) flags on the device of `like`, or None if all steps are."""
    live = None if mask is None else mask.to(like.device) != 0
    if lengths is None:
        return live
    within = torch.arange(frames, device=like.device)[:, None] < lengths.to(like.device).long()
    return within if live is None else within & live


class Packing:
    """Packed rows hold each sequence's first live step, longest sequence first, then each one's
    second, and so on, as a PackedSequence does."""

    def __init__(
        self, like: Tensor, frames: int, rows: int, lengths: Tensor | None, mask: Tensor | None
    ) -> None:
        live = live_steps(like, frames, lengths, mask)
        if live is None:
            live = like.new_ones(like.shape[:2], dtype=torch.bool)
        counts = live.sum(0)
        ranks = counts.argsort(descending=True, stable=True).argsort()
        alive = (torch.arange(frames, device=like.device)[:, None] < counts).sum(1)
        first_rows = (alive.cumsum(0) - alive)[(live.cumsum(0) - 1).clamp(min=0)]
        self.rows, self.places = rows, torch.where(live, first_rows + ranks, rows)

    def pad(self, rows: Tensor) -> Tensor:
        return F.pad(rows, (0, 0, 0, 1))[self.places]

    def pack(self, padded: Tensor) -> Tensor:
        rows = padded.new_zeros(self.rows + 1, padded.shape[2])
        steps = padded.reshape(self.places.numel(), padded.shape[2])
        return rows.index_add(0, self.places.flatten(), steps)[:-1]


def _direction(
    x: Tensor,
    weights: tuple[Tensor | None, Tensor | None, Tensor, Tensor | None],
    state: tuple[Tensor | None, ...],  # h, c and dropout's factors
    live: Tensor,
    reset: Tensor,
    reverse: bool,
) -> tuple[Tensor, ...]:
    weight_ih, bias, weight_hh, weight_hr = weights
    frames, batch = x.shape[:2]
    gates = torch.where(live, x, 0)
    if weight_ih is not None:
        gates = F.linear(gates, weight_ih, bias)
    h = x.new_zeros(batch, weight_hh.shape[1]) if state[0] is None else state[0]
    c = x.new_zeros(batch, weight_hh.shape[0] // 4) if state[1] is None else state[1]
    steps = gates.unbind()
    outputs, cells = [], []
    for t in reversed(range(frames)) if reverse else range(frames):
        h_in, c_in = torch.where(reset[t], 0, h), torch.where(reset[t], 0, c)
        if state[2] is not None:
            h_in = h_in * state[2]
        i, f, g, o = (steps[t] + F.linear(h_in, weight_hh)).tensor_split(4, 1)
        c_out = f.sigmoid() * c_in + i.sigmoid() * g.tanh()
        h_out = o.sigmoid() * c_out.tanh()
        if weight_hr is not None:
            h_out = F.linear(h_out, weight_hr)
        h, c = torch.where(live[t], h_out, h), torch.where(live[t], c_out, c)
        outputs.append(h)
        cells.append(c)

    def sequence(rows: list[Tensor], final: Tensor) -> Tensor:
        return torch.where(live, torch.stack([*(rows[::-1] if reverse else rows), final])[:-1], 0)

    return sequence(outputs, h), h.clone(), c.clone(), sequence(cells, c)


def layer(
    input: Tensor,
    weight_ih: Tensor | None,
    bias: Tensor | None,
    weight_hh: Tensor,
    weight_hr: Tensor | None,
    input_reverse: Tensor | None,
    weight_ih_reverse: Tensor | None,
    bias_reverse: Tensor | None,
    weight_hh_reverse: Tensor | None,
    weight_hr_reverse: Tensor | None,
    h0: Tensor | None,
    c0: Tensor | None,
    lengths: Tensor | None,
    mask: Tensor | None,
    reset: Tensor | None,
    reverse: bool,
    return_cells: bool,
    dropout: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """Of a padded batch: the output, h_n, c_n, and the cells or an empty tensor."""
    live = live_steps(input, input.shape[0], lengths, mask)
    if live is None:
        live = input.new_ones(input.shape[:2], dtype=torch.bool)
    reset = None if reset is None else reset.to(input.device)
    masks = live[..., None], (torch.zeros_like(live) if reset is None else reset != 0)[..., None]
    weights = weight_ih, bias, weight_hh, weight_hr
    if weight_hh_reverse is None:
        output, h_n, c_n, cells = _direction(input, weights, (h0, c0, dropout), *masks, reverse)
    else:
        states = [tuple(None if t is None else t[d] for t in (h0, c0, dropout)) for d in (0, 1)]
        first = _direction(input, weights, states[0], *masks, reverse)
        second = _direction(
            input if input_reverse is None else input_reverse,
            (weight_ih_reverse, bias_reverse, weight_hh_reverse, weight_hr_reverse),
            states[1],
            *masks,
            not reverse,
        )
        outputs, finals_h, finals_c, both_cells = zip(first, second, strict=True)
        output, cells = torch.cat(outputs, 2), torch.cat(both_cells, 2)
        h_n, c_n = torch.stack(finals_h), torch.stack(finals_c)
    return output, h_n, c_n, cells if return_cells else input.new_zeros(0)


def general_layer(*arguments: Any) -> tuple[Tensor, ...]:
    """``torch.ops.torchops.lstm_layer``, whose products are exact here."""
    *tensors, dropout, reverse, return_cells, frames, rows, packed, _ = arguments
    input, (lengths, mask, _) = tensors[0], tensors[-3:]
    if packed or input.dim() == 2:
        packing = Packing(input, frames, rows, lengths, mask)
    for index in (0, 5):  # each direction's input
        if input.dim() == 2 and tensors[index] is not None:
            tensors[index] = packing.pad(tensors[index])
    plain: Any = *tensors, reverse, return_cells, None if dropout is None else dropout.detach()
    output, h_n, c_n, cells = layer(*plain)
    if packed:
        output, cells = packing.pack(output), packing.pack(cells) if return_cells else cells
    return output, h_n, c_n, cells
