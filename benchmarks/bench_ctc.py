"""ctc_loss against log_softmax and F.ctc_loss."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torchops
from benchmarks.harness import Case, Comparison, Overhead, Scaling, TinyCalls, with_gradients


def loss(frames: int, batch: int, classes: int, labels: int) -> Case:
    logits = torch.randn(frames, batch, classes, requires_grad=True)
    targets = torch.randint(1, classes, (batch, labels))
    args = targets, torch.full((batch,), frames), torch.full((batch,), labels)
    on_host = targets, args[1].cpu(), args[2].cpu()  # or PyTorch would wait to copy them there

    def peer(scores: Tensor, discrete: Sequence[Any] = on_host) -> Tensor:
        return F.ctc_loss(scores.log_softmax(2), *discrete).float()

    peers = {"PyTorch": with_gradients(lambda: peer(logits), [logits])}
    if logits.is_cuda and labels < 256:  # PyTorch calls cuDNN for these arguments alone
        narrow = [arg.flatten().int().cpu() for arg in args]
        peers["cuDNN"] = with_gradients(lambda: peer(logits, narrow), [logits])
    return Case(
        ours=with_gradients(lambda: torchops.ctc_loss(logits, *args), [logits]),
        peers=peers,
        exact=with_gradients(lambda: peer(logits.double()), [logits]),
        tolerance=2e-5,
        # Vector instructions, each counted as an FMA: about 60 per label for the two recursions,
        # and 30 per score for the softmax in both passes.
        flops=2 * frames * batch * (60 * labels + 30 * classes),
        bytes=3 * logits.nbytes,
    )


def work(frames: int, batch: int, classes: int, labels: int) -> float:
    return frames * batch * (2 * labels + classes)


def tiny() -> TinyCalls:
    logits = torch.randn(4, 1, 5)
    args = torch.tensor([[1, 2]]), torch.tensor([4]), torch.tensor([2])
    return (
        lambda: torchops.ctc_loss(logits, *args),
        lambda: F.ctc_loss(logits.log_softmax(2), *args),
        [logits],
    )


ROWS = [
    (150, 32, 28, 40),
    (150, 32, 5000, 20),
    (500, 32, 1024, 100),
    (1000, 16, 32, 200),
    (4000, 1, 32, 800),
]
TENFOLD = [
    *(((t, b, c, n), (10 * t, b, c, n)) for t, b, c, n in ROWS),
    *(((t, b, c, n), (t, 10 * b, c, n)) for t, b, c, n in ROWS),
]
SUITES = [
    Comparison("CTC loss", "T, B, C, labels", loss, ROWS, gate=10),
    Scaling("CTC at ten times the length or batch", loss, TENFOLD, work),
    Overhead("CTC on a tiny input", {"ctc_loss": tiny}),
]
