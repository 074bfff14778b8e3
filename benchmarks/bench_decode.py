"""Greedy CTC decoding against PyTorch, and the edit distance against RapidFuzz."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

import torchops
from benchmarks.harness import Case, Comparison, on_the_host


def greedy(frames: int, batch: int, classes: int) -> Case:
    """The logits imitate a trained model's: a token on 40% of the frames, and else the blank."""
    winners = torch.randint(1, classes, (batch, frames, 1)) * (torch.rand(batch, frames, 1) < 0.4)
    return best_paths(torch.randn(batch, frames, classes).scatter_(2, winners, 12))


def best_paths(logits: Tensor) -> Case:
    def ours() -> tuple[Tensor, Tensor]:
        found = torchops.ctc_greedy_decode(logits, batch_first=True)
        return found.tokens[:, : int(found.lengths.max())], found.score

    def collapse(paths: Tensor) -> Tensor:
        merged = [path.unique_consecutive() for path in paths]
        return pad_sequence([path[path != 0] for path in merged], True, -1)

    def scored(scores: Tensor = logits) -> tuple[Tensor, Tensor]:
        best, paths = scores.log_softmax(2).max(2)
        return collapse(paths), best.sum(1)

    # The second does less than ours: it finds no score.
    peers: dict[str, Callable[[], object]] = {
        "PyTorch": scored,
        "PyTorch, argmax only": lambda: collapse(logits.argmax(2)),
    }
    return Case(
        ours,
        peers,
        flops=2 * 20 * logits.numel(),
        bytes=logits.nbytes,
        exact=lambda: scored(logits.double()),
    )


def on_one_thread(call: Callable[[], Any]) -> Any:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return call()
    finally:
        torch.set_num_threads(threads)


def edit_distance(pairs: int, length: int, vocabulary: int, errors: str) -> Case:
    """RapidFuzz gets strings, its fastest input, made beforehand."""

    def corrupt(tokens: Tensor) -> Tensor:
        third = float(errors.rstrip("%")) / 300
        fate = torch.rand(len(tokens))
        copies = 1 + (fate < third).long() - (fate > 1 - third).long()
        tokens = tokens.repeat_interleave(copies)
        changed = torch.rand(len(tokens)) < (1 if errors == "100%" else third)
        return torch.where(changed, torch.randint_like(tokens, vocabulary), tokens)

    references = torch.randint(vocabulary, (pairs, length))
    rows = [corrupt(row) for row in references]
    hypotheses = pad_sequence(rows, True, -1)
    ours = partial(torchops.edit_distance, hypotheses, references)
    if references.is_cuda:
        host = on_the_host(torchops.edit_distance, hypotheses, references)
        return Case(ours, {"our CPU kernel": host}, tolerance=0)

    from rapidfuzz.distance.Levenshtein import distance

    texts = [["".join(map(chr, row.tolist())) for row in side] for side in (rows, references)]

    def peer() -> list[int]:
        return list(map(distance, *texts))

    return Case(
        ours,
        {"RapidFuzz": peer},
        bytes=hypotheses.nbytes + references.nbytes,
        exact=lambda: torch.tensor(peer()),
        tolerance=0,
    )


GREEDY_ROWS = [(150, 32, 28), (1000, 16, 32), (500, 32, 1024), (150, 32, 5000), (30000, 1, 32)]
EDIT_HEADER = "pairs, length, vocabulary, errors"
EDIT_ROWS = [
    (2000, 20, 50000, "10%"),
    (2000, 20, 28, "10%"),
    (2000, 100, 28, "10%"),
    (200, 1000, 28, "10%"),
    (200, 1000, 28, "100%"),
    (8, 10000, 50000, "10%"),
    (1, 50000, 28, "10%"),
    (1, 50000, 28, "100%"),
]

SUITES = [
    Comparison("Greedy CTC decoding of imitated logits", "T, B, C", greedy, GREEDY_ROWS, gate=1),
    Comparison("Edit distance", EDIT_HEADER, edit_distance, EDIT_ROWS, gate=1, needs="rapidfuzz"),
]
CUDA_SUITES = [
    SUITES[0],
    Comparison("Edit distance against our CPU kernel", EDIT_HEADER, edit_distance, EDIT_ROWS[:6]),
]
