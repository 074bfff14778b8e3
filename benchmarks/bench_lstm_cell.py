"""One step from finished gate inputs, against the same step in plain PyTorch."""

from functools import partial

import torch
from torch import Tensor

import torchops
from benchmarks.harness import Case, Comparison, Overhead, TinyCalls, with_gradients


def plain_step(gates: Tensor, cell: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    i, f, g, o = gates.chunk(4, 1)
    c = torch.addcmul(f.sigmoid() * cell, i.sigmoid(), g.tanh())
    h = o.sigmoid() * c.tanh()
    if mask is None:
        return h, c
    live = mask[:, None]
    return h * live, torch.where(live, c, cell)


def step(training: bool, batch: int, hidden: int, rows: str) -> Case:
    gates = torch.randn(batch, 4 * hidden, requires_grad=training)
    cell = torch.randn(batch, hidden, requires_grad=training)
    mask = torch.arange(batch) % 4 != 3 if rows == "masked" else None
    ours, peer = (partial(call, gates, cell, mask) for call in (torchops.lstm_cell, plain_step))
    # Each pass reads the live rows' gates and the cell. The first writes h and c; the second reads
    # their gradients and writes those of the gates and the cell.
    read = cell.nbytes * (5 if mask is None else 4)
    if not training:
        return Case(ours, {"PyTorch": peer}, bytes=read + 2 * cell.nbytes)
    return Case(
        ours=with_gradients(ours, [gates, cell]),
        peers={"PyTorch": with_gradients(peer, [gates, cell])},
        bytes=2 * read + 9 * cell.nbytes,
    )


def tiny() -> TinyCalls:
    gates, cell, mask = torch.randn(2, 16), torch.randn(2, 4), torch.tensor([True, False])
    return (
        lambda: torchops.lstm_cell(gates, cell, mask)[0],
        lambda: plain_step(gates, cell, mask)[0],
        [gates, cell],
    )


HEADER = "B, H, rows"
ROWS = [
    (1, 256, "all"),
    (32, 256, "all"),
    (32, 256, "masked"),
    (64, 1024, "all"),
    (256, 1024, "masked"),
    (2048, 1024, "all"),
]
SUITES = [
    Comparison("LSTM cell, forward and backward", HEADER, partial(step, True), ROWS, gate=2),
    Comparison("LSTM cell, inference", HEADER, partial(step, False), ROWS, gate=2),
    Overhead("LSTM cell on a tiny input", {"lstm_cell": tiny}),
]
