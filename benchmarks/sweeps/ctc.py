"""CTC from a line of handwriting to minutes of speech, over letters or word pieces."""

import random

import torch
import torch.nn.functional as F
from torch import Tensor

import torchops
from benchmarks.harness import Case, with_gradients
from benchmarks.sweep import Arguments, Sweep, log_uniform


def draw(rng: random.Random) -> Arguments | None:
    frames, batch = log_uniform(rng, 8, 2000), log_uniform(rng, 1, 128)
    classes, labels = log_uniform(rng, 5, 8000), log_uniform(rng, 1, frames // 3)
    if frames * batch * (classes + 10 * labels) > 3e6:
        return None
    return {
        "frames": frames,
        "batch": batch,
        "classes": classes,
        "labels": labels,
        "layout": rng.choice(["time first", "batch first"]),
        "dtype": rng.choice(["float32"] * 4 + ["float64"]),
        "gradient": rng.random() < 0.75,
    }


def loss(
    frames: int, batch: int, classes: int, labels: int, layout: str, dtype: str, gradient: bool
) -> Case:
    logits = torch.randn(batch, frames, classes, dtype=getattr(torch, dtype)).transpose(0, 1)
    logits = (logits.contiguous() if layout == "time first" else logits).requires_grad_(gradient)
    share = torch.linspace(1, 0.7, batch)
    input_lengths, target_lengths = ((share * size).ceil().long() for size in (frames, labels))
    args = torch.randint(1, classes, (batch, labels)), input_lengths, target_lengths

    def peer(scores: Tensor) -> Tensor:
        return F.ctc_loss(scores.log_softmax(2), *args).to(logits.dtype)

    calls = [
        lambda: torchops.ctc_loss(logits, *args),
        lambda: peer(logits),
        lambda: peer(logits.double()),
    ]
    ours, stock, exact = (with_gradients(call, [logits]) if gradient else call for call in calls)
    return Case(ours, {"PyTorch": stock}, exact=exact)


SWEEPS = [Sweep("CTC loss", draw, loss)]
