import itertools
import math

import pytest
import torch
import torch.nn.functional as F

import torchops
from contract.alignment import AlignmentContract
from ops import test_monotonic_align as monotonic
from ops.test_monotonic_align import batch
from sample import Sample, randn
from torchops.reference.skip_align import skip_align as reference


class TestSkipAlign(AlignmentContract):
    op, reference = staticmethod(torchops.skip_align), staticmethod(reference)
    scores = "scores"
    padding, frames = monotonic.TestContract.padding, monotonic.TestContract.frames

    def samples(self):
        for tokens, frames in (1, 1), (1, 9), (3, 4), (5, 16), (17, 17), (4, 33):
            yield batch(2, tokens, frames)
        for width in 1, 2, 3, 4, 7, 8, 9, 16, 23, 31, 32, 33, 64, 70:
            yield batch(2, 5, 3 * width + 9, min_skip=3, max_skip=width + 2)
        yield batch(3, 9, 4, min_skip=0, max_skip=1)
        yield batch(2, 6, 20, min_skip=0)
        yield batch(2, 1, 5, min_skip=2**63 - 1)
        yield batch(2, 2, 5, min_skip=5)
        for sizes in (0, 2, 3), (2, 0, 3), (2, 3, 0), (2, 0, 0), (2, 5, 3):
            yield batch(*sizes)
            yield batch(*sizes, min_skip=0)

    def resized_samples(self):
        yield batch(3, 5, 12)
        yield batch(4, 6, 90)
        yield batch(3, 9, 40, min_skip=2, max_skip=7)

    def large_samples(self):
        yield batch(40, 20, 100)
        yield batch(8, 30, 300, min_skip=3, max_skip=30)

    def cuda_samples(self):
        yield batch(1, 5, 1100, max_skip=300)

    def aligned_frames(self, result):
        return result.frames.amax(1) + 1

    def bad_samples(self):
        good = Sample(scores=randn(2, 3, 5))
        for changes, error, pattern in [
            ({"scores": None}, TypeError, "scores must be a tensor"),
            ({"scores": randn(5)}, ValueError, r"scores .*\(B, N, T\)"),
            ({"scores": good["scores"].long()}, ValueError, "got int64"),
            ({"token_lengths": [3, 4]}, ValueError, r"token_lengths\[1\] .* got 4"),
            ({"frame_lengths": [2.5, 5]}, ValueError, "whole number"),
            ({"min_skip": -1}, ValueError, "min_skip must not be negative"),
            ({"min_skip": 1.5}, TypeError, "min_skip must be an integer"),
            ({"min_skip": 3, "max_skip": 2}, ValueError, "at least min_skip, 3, got 2"),
            ({"min_skip": 0, "max_skip": 0}, ValueError, "max_skip must be positive"),
            ({"max_skip": 2**63}, ValueError, "max_skip must fit in 64 bits"),
        ]:
            yield good.but(**changes), error, pattern


def searched(scores, least, most):
    """The best of all choices; of equals, the earliest."""
    tokens, count = len(scores), len(scores[0])
    most, found = most or count, []
    for frames in itertools.combinations_with_replacement(range(count), tokens):
        skips = [later - earlier for earlier, later in itertools.pairwise(frames)]
        if frames[0] < most and frames[-1] == count - 1 and all(least <= s <= most for s in skips):
            found.append((-sum(row[t] for row, t in zip(scores, frames, strict=True)), frames))
    cost, frames = min(found, default=(math.inf, None))
    return [-1] * tokens if cost == math.inf else list(frames), -cost


@pytest.mark.parametrize(
    ("least", "most"), [(1, None), (0, None), (2, None), (0, 2), (1, 3), (2, 2), (3, 8)]
)
def test_equals_exhaustive_search(everywhere, least, most):
    for shape in itertools.product(range(1, 5), range(1, 12)):
        scores = torch.randint(-1, 1, shape).double() if shape[1] % 3 else randn(*shape)
        scores[torch.rand(shape) < 0.05] = -math.inf
        frames, total = searched(scores.tolist(), least, most)
        result = torchops.skip_align(scores, min_skip=least, max_skip=most)
        assert (result.frames.tolist(), float(result.score)) == (frames, pytest.approx(total))


def test_finds_planted_frames_at_both_limits(everywhere):
    frames = torch.tensor([99, 100, 100, 4, 4, 57, 100, 4]).cumsum(0)
    scores = 9 * F.one_hot(frames) + torch.rand(8, int(frames[-1]) + 1)
    assert torch.equal(torchops.skip_align(scores, min_skip=4, max_skip=100).frames, frames)


@pytest.mark.parametrize(
    ("tokens", "count", "least", "most"),
    [(150, 2000, 1, 30), (301, 2003, 0, 9), (90, 9000, 7, 150), (500, 4500, 2, 77)],
)
def test_sequences_whose_totals_are_not_all_kept(isa, tokens, count, least, most):
    scores = torch.randint(50, (tokens, count)).double()
    totals = [F.pad(scores[0, :most], (most, count - most), value=-math.inf)]
    for row in scores[1:]:
        best = F.max_pool1d(totals[-1][None], most - least + 1, 1)[0, :count]
        totals.append(F.pad(best + row, (most, 0), value=-math.inf))
    frames = [count - 1]
    for row in reversed(totals[:-1]):
        frames.append(frames[-1] - most + int(row[frames[-1] :][: most - least + 1].argmax()))
    result = torchops.skip_align(scores, min_skip=least, max_skip=most)
    assert (result.frames.tolist(), result.score) == (frames[::-1], totals[-1][-1])


def own_applications():
    x = randn(2, 3, 9)
    yield "SkipAlign", ((x, None, None, 1, 4), lambda: torchops.skip_align(x, max_skip=4))


def own_assertions():
    yield lambda: torchops.skip_align(torch.ones(1, 2, 3), torch.tensor([3])), "its axis"
