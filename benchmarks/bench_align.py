"""ctc_align against torchaudio, and monotonic_align against monotonic-alignment-search."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import torchops
from benchmarks.harness import Case, Comparison, Scaling, installed, on_the_host
from benchmarks.measure import Call


def in_sixty_fourths(scores: Tensor) -> Tensor:
    """The peer totals in float32. These scores keep that exact, so both sides find one split."""
    return (scores * 64).round() / 64


def ctc(frames: int, batch: int, classes: int, labels: int, normalize: bool = True) -> Case:
    scores, targets = (
        torch.randn(batch, frames, classes),
        torch.randint(1, classes, (batch, labels)),
    )
    lengths = torch.full((batch,), frames), torch.full((batch,), labels)
    return aligned(scores if normalize else scores.log_softmax(2), targets, *lengths, normalize)


def aligned(
    scores: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, normalize: bool
) -> Case:
    """Compares scores: torchaudio totals in float32, and may take the other side of a near tie."""
    args = scores, targets, input_lengths, target_lengths
    sizes = list(zip(input_lengths.tolist(), target_lengths.tolist(), strict=True))

    def ours(*tensors: Any) -> Tensor:
        return torchops.ctc_align(*tensors, batch_first=True, normalize=normalize).score

    def peer() -> Tensor:
        from torchaudio.functional import forced_align

        log_probs = scores.log_softmax(2) if normalize else scores
        found = [
            forced_align(log_probs[b : b + 1, :frames], targets[b : b + 1, :labels])[1].sum()
            for b, (frames, labels) in enumerate(sizes)
        ]
        return torch.stack(found)

    # About 20 vector instructions per label, each counted as an FMA, and 15 per score.
    flops = sum(2 * t * (20 * labels + 15 * scores.shape[2] * normalize) for t, labels in sizes)
    peers: dict[str, Call] = {"our CPU kernel": on_the_host(ours, *args)} if scores.is_cuda else {}
    if installed("torchaudio"):
        peers["torchaudio"] = peer
    return Case(partial(ours, *args), peers, flops, scores.nbytes * normalize)


def monotonic(batch: int, tokens: int, frames: int) -> Case:
    """Lengths run evenly from full down to half."""
    lengths = (torch.linspace(n, n / 2, batch).long() for n in (tokens, frames))
    return split(torch.randn(batch, tokens, frames), *lengths)


def split(scores: Tensor, token_lengths: Tensor, frame_lengths: Tensor) -> Case:
    scores, (_, tokens, frames) = in_sixty_fourths(scores), scores.shape
    args = scores, token_lengths, frame_lengths

    def ours(*tensors: Any) -> Tensor:
        return torchops.monotonic_align(*tensors).durations

    if scores.is_cuda:  # monotonic-alignment-search goes to the CPU too, and is slower there
        return Case(partial(ours, *args), {"our CPU kernel": on_the_host(ours, *args)}, tolerance=0)
    live_tokens = torch.arange(tokens) < token_lengths[:, None]
    live_frames = torch.arange(frames) < frame_lengths[:, None]
    mask = (live_tokens[:, :, None] & live_frames[:, None]).float()

    def peer() -> Tensor:
        from monotonic_alignment_search import maximum_path

        return maximum_path(scores, mask)

    return Case(
        ours=partial(ours, *args),
        peers={"monotonic-alignment-search": peer},
        exact=lambda: peer().sum(2),
        tolerance=0,
        bytes=int(mask.sum()) * scores.element_size(),
    )


CTC_ROWS = [
    (150, 32, 28, 40),
    (150, 32, 5000, 20),
    (500, 32, 1024, 100),
    (1000, 16, 32, 200),
    (4000, 1, 32, 800),
    (15000, 1, 32, 4000),
]
MONOTONIC_ROWS = [(32, 50, 200), (32, 150, 800), (16, 400, 2000), (1, 200, 1000)]
CTC_TENFOLD = [
    ((1000, 16, 32, 200), (1000, 160, 32, 200)),
    ((15000, 1, 32, 4000), (150000, 1, 32, 4000)),
]
MONOTONIC_TENFOLD = [((32, 150, 800), (320, 150, 800)), ((32, 150, 800), (32, 150, 8000))]


def ctc_work(frames: int, batch: int, classes: int, labels: int) -> float:
    return batch * ((frames - labels) * labels + frames * classes)


def against_torchaudio(title: str, make: Callable[..., Case]) -> Comparison:
    return Comparison(title, "T, B, C, labels", make, CTC_ROWS, gate=3, needs="torchaudio")


SUITES = [
    against_torchaudio("CTC alignment of random logits", ctc),
    against_torchaudio("CTC alignment of random log-probabilities", partial(ctc, normalize=False)),
    Comparison(
        "Monotonic alignment of random scores",
        "B, N, T",
        monotonic,
        MONOTONIC_ROWS,
        gate=2,
        needs="monotonic_alignment_search",
    ),
    Scaling("ctc_align at ten times the length or batch", ctc, CTC_TENFOLD, ctc_work),
    Scaling(
        "monotonic_align at ten times the length or batch",
        monotonic,
        MONOTONIC_TENFOLD,
        lambda batch, tokens, frames: batch * tokens * frames,
    ),
]
CUDA_SUITES = [
    Comparison("CTC alignment of logits", "T, B, C, labels", ctc, CTC_ROWS),
    Comparison("Monotonic alignment against our CPU kernel", "B, N, T", monotonic, MONOTONIC_ROWS),
]
