"""skip_align against a PyTorch loop over the tokens."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

import torchops
from benchmarks.bench_align import in_sixty_fourths
from benchmarks.harness import Case, Comparison, Scaling


def by_loop(scores: Tensor, most: int) -> Tensor:
    """Like ours it keeps the totals and finds each choice on the way back: max pooling is several
    times as fast without its indices."""
    batch, tokens, frames = scores.shape
    totals = scores.new_full((tokens, batch, most + frames), -math.inf)
    totals[0, :, most : 2 * most] = scores[:, 0, :most]
    for n in range(1, tokens):
        before = totals[n - 1]
        if most < frames:
            best = F.max_pool1d(before, most, 1)[:, :-1]
        else:
            best = before[:, most - 1 : -1].cummax(1).values
        torch.add(best, scores[:, n], out=totals[n, :, most:])
    window = torch.arange(most, device=scores.device)
    chosen = [window.new_full((batch, 1), frames - 1)]
    for row in totals[:-1].unbind()[::-1]:
        chosen.append(chosen[-1] - most + row.gather(1, chosen[-1] + window).argmax(1, True))
    return torch.cat(chosen[::-1], 1)


def align(batch: int, tokens: int, frames: int, most: int) -> Case:
    scores = in_sixty_fourths(torch.randn(batch, tokens, frames))
    return Case(
        ours=lambda: torchops.skip_align(scores, max_skip=most).frames,
        peers={"loop": lambda: by_loop(scores, most)},
        bytes=scores.nbytes,
        tolerance=0,
    )


ROWS = [(16, 200, 1000, 30), (16, 200, 1000, 1000), (32, 50, 333, 11), (1, 500, 4000, 100)]
WIDER = [
    ((16, 200, 1000, 30), (16, 200, 1000, 300)),
    ((16, 200, 1000, 100), (16, 200, 1000, 1000)),
    ((16, 200, 1000, 30), (160, 200, 1000, 30)),
]
SUITES = [
    Comparison("Skip alignment", "B, N, T, max_skip", align, ROWS, gate=10),
    Scaling("skip_align at ten times the skip or batch", align, WIDER, lambda *s: math.prod(s[:3])),
]
