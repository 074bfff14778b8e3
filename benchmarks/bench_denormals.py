"""Data that decays below the normal range, against the same call on ordinary data."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

import torchops
from benchmarks.measure import Call, interleave
from benchmarks.table import RATIO, WORDS, Table

LIMIT = 1.3


def both_passes(function: Callable[[Tensor], Tensor], input: Tensor, grad: Tensor) -> Call:
    leaf = input.clone().requires_grad_()
    return lambda: torch.autograd.grad(function(leaf), leaf, grad)


def pairs() -> Iterator[tuple[str, list[Call]]]:
    """Each has the ordinary call first."""
    lstm, x, grad = torchops.nn.LSTM(128, 128), *torch.randn(2, 400, 16, 128)
    last = grad * (torch.arange(400) == 399)[:, None, None]
    calls = [both_passes(lambda x: lstm(x)[0], x, each) for each in (grad, last)]
    yield "LSTM, with a loss on the last of 400 steps", calls

    current, grad = 2 * torch.rand(2, 4000, 1024)
    silent = current * (torch.arange(4000) < 50)[:, None]
    calls = [both_passes(lambda x: torchops.lif(x)[0], each, grad) for each in (current, silent)]
    yield "lif, silent after 50 of 4000 steps", calls

    x, grad = torch.randn(2, 1, 16, 48, 48, 48)
    calls = [both_passes(torchops.gelu, each, grad) for each in (x, x / 4 - 13)]
    yield "gelu, near -13", calls

    gates, cell, grad = torch.randn(256, 4096), *torch.randn(2, 256, 1024)
    step = lambda gates: torchops.lstm_cell(gates, cell)[0]  # noqa: E731
    yield "lstm_cell, with shut gates", [both_passes(step, z, grad) for z in (gates, gates - 44)]

    logits, targets = torch.randn(200, 16, 1000), torch.randint(1, 1000, (16, 30))
    confident = logits + 92 * (torch.arange(1000) == 0)
    loss = lambda x: torchops.ctc_loss(x, targets)  # noqa: E731
    calls = [both_passes(loss, each, torch.ones(())) for each in (logits, confident)]
    yield "ctc_loss, with one class 92 above the rest", calls


class Decay:
    title = "Data that decays into denormals"

    def run(self, seconds: float) -> Table:
        times = dict.fromkeys(["ordinary ms", "decaying ms"], "{:ms}")
        table = Table(self.title, {"call": WORDS, **times, "times as long": RATIO})
        for label, calls in pairs():
            ordinary, decaying = (t.median * 1e3 for t in interleave(calls, seconds))
            table.rows.append([label, ordinary, decaying, decaying / ordinary])
            table.passed &= decaying <= LIMIT * ordinary
        table.remark = ["Denormals cost an AMD CPU far less than an Intel one."]
        table.demand = f"The limit is {LIMIT}x."
        return table


SUITES = [Decay()]
