"""One LSTM step in plain PyTorch."""

import torch
from torch import Tensor


def lstm_cell(gates: Tensor, cell: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
    live = cell.new_ones((), dtype=torch.bool)
    if mask is not None:
        live = (mask.to(cell.device) != 0)[:, None]
    i, f, g, o = torch.where(live, gates, 0).to(cell.dtype).tensor_split(4, 1)
    c = f.sigmoid() * torch.where(live, cell, 0) + i.sigmoid() * g.tanh()
    return torch.where(live, o.sigmoid() * c.tanh(), 0), torch.where(live, c, cell)
