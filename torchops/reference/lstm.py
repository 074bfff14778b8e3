"""The LSTM in plain PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor


def _direction(
    x: Tensor,
    weights: tuple[Tensor | None, Tensor | None, Tensor, Tensor | None],
    state: tuple[Tensor | None, Tensor | None],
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
) -> tuple[Tensor, ...]:
    """``torch.ops.torchops.lstm``: the output, h_n, c_n, and the cells or an empty tensor."""
    frames, batch = input.shape[:2]
    lengths, mask, reset = (t if t is None else t.to(input.device) for t in (lengths, mask, reset))
    live = torch.ones(frames, batch, dtype=torch.bool, device=input.device)
    if lengths is not None:
        live = torch.arange(frames, device=input.device)[:, None] < lengths.long()
    if mask is not None:
        live = live & (mask != 0)
    masks = live[..., None], (torch.zeros_like(live) if reset is None else reset != 0)[..., None]
    weights = weight_ih, bias, weight_hh, weight_hr
    if weight_hh_reverse is None:
        output, h_n, c_n, cells = _direction(input, weights, (h0, c0), *masks, reverse)
    else:
        states = [(None if h0 is None else h0[d], None if c0 is None else c0[d]) for d in (0, 1)]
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
