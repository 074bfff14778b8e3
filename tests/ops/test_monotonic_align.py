import itertools
import math

import pytest
import torch

import torchops
from contract.alignment import AlignmentContract, assert_same_alignment, ragged
from sample import Sample, randn
from torchops.reference import align as reference


def batch(size, tokens, frames, **options):
    return Sample(
        scores=2 * randn(size, tokens, frames),
        token_lengths=ragged(tokens, size, tokens // 2),
        frame_lengths=ragged(frames, size, frames // 2),
        **options,
    )


class TestContract(AlignmentContract):
    op, reference = staticmethod(torchops.monotonic_align), staticmethod(reference.monotonic_align)
    scores = "scores"

    def samples(self):
        for tokens, frames in (
            (1, 1),
            (1, 9),
            (3, 4),
            (8, 16),
            (15, 17),
            (16, 16),
            (17, 47),
            (33, 40),
        ):
            yield batch(2, tokens, frames)
        for shortest, longest in (0, 1), (0, None), (1, 4), (2, None), (3, 3), (2, 9), (5, 22):
            yield batch(
                2, 7, 21 if longest in (3, 4) else 45, min_frames=shortest, max_frames=longest
            )
        yield batch(3, 9, 4, min_frames=0, max_frames=1)
        yield batch(2, 2, 70, min_frames=19, max_frames=50)
        yield batch(2, 2, 5, min_frames=2**63 - 1)
        for sizes in (0, 2, 3), (2, 0, 3), (2, 3, 0), (2, 0, 0), (2, 5, 3):
            yield batch(*sizes)
            yield batch(*sizes, min_frames=0)

    def resized_samples(self):
        yield batch(3, 5, 12)
        yield batch(4, 35, 50)
        yield batch(3, 9, 40, min_frames=2, max_frames=7)

    def large_samples(self):
        yield batch(40, 20, 100)
        yield batch(20, 20, 200, min_frames=3, max_frames=30)

    def cuda_samples(self):
        yield batch(1, 2, 600, min_frames=7)

    def padding(self, sample):
        _, tokens, frames = sample["scores"].shape
        past_tokens = torch.arange(tokens) >= sample["token_lengths"][:, None]
        past_frames = torch.arange(frames) >= sample["frame_lengths"][:, None]
        return {"scores": past_tokens[:, :, None] | past_frames[:, None]}

    def frames(self, sample):
        return sample["frame_lengths"]

    def aligned_frames(self, result):
        return result.durations.sum(1)

    def bad_samples(self):
        good = Sample(scores=randn(2, 3, 5))
        yield good.but(scores=None), TypeError, "scores must be a tensor"
        yield good.but(scores=randn(5)), ValueError, r"scores .*\(B, N, T\)"
        yield good.but(scores=torch.zeros(2, 3, 5).long()), ValueError, "got int64"
        yield good.but(scores=torch.zeros(0, 1, 2**31)), ValueError, r"fewer than 2\^31"
        yield good.but(token_lengths=[3, 4]), ValueError, r"token_lengths\[1\] .* got 4"
        yield good.but(token_lengths=[3]), ValueError, "token_lengths"
        yield good.but(frame_lengths=[-1, 5]), ValueError, r"frame_lengths\[0\] .* got -1"
        yield good.but(frame_lengths=[2.5, 5]), ValueError, "whole number"
        yield good.but(min_frames=-1), ValueError, "min_frames must not be negative"
        yield good.but(min_frames=1.5), TypeError, "min_frames must be an integer"
        yield good.but(min_frames=3, max_frames=2), ValueError, "max_frames must be at least"
        yield good.but(max_frames=2**63), ValueError, "max_frames must fit in 64 bits"


def enumerated(scores, shortest, longest):
    """The best of all splits; of equals, the one whose runs begin earliest."""
    tokens, frames = len(scores), len(scores[0])
    found = []
    for cuts in itertools.combinations_with_replacement(range(frames + 1), tokens - 1):
        runs = list(itertools.pairwise([0, *cuts, frames]))
        durations = [end - start for start, end in runs]
        if shortest <= min(durations) and max(durations) <= (longest or frames):
            total = sum(sum(row[slice(*run)]) for row, run in zip(scores, runs, strict=True))
            found.append((-total, durations))
    cost, durations = min(found, default=(math.inf, None))
    return [0] * tokens if cost == math.inf else durations, -cost


@pytest.mark.parametrize(
    ("shortest", "longest"), [(1, None), (0, None), (2, None), (0, 2), (1, 3), (2, 2), (3, 8)]
)
def test_equals_the_best_of_all_splits(everywhere, shortest, longest):
    for tokens, frames in itertools.product(range(1, 5), range(1, 12)):
        shape = tokens, frames
        scores = torch.randint(-1, 1, shape).double() if frames % 3 else randn(*shape)
        scores[torch.rand(shape) < 0.05] = -math.inf
        durations, total = enumerated(scores.tolist(), shortest, longest)
        result = torchops.monotonic_align(scores, min_frames=shortest, max_frames=longest)
        assert result.durations.tolist() == durations
        assert float(result.score) == pytest.approx(total)


def test_finds_a_planted_split_of_many_tokens(everywhere):
    durations = torch.ones(530, dtype=torch.int64)
    durations[torch.randperm(530)[:20]] = 3
    chosen = torch.eye(530).repeat_interleave(durations, 1)
    result = torchops.monotonic_align(chosen + torch.rand_like(chosen))
    assert torch.equal(result.durations, durations)


@pytest.mark.parametrize("longest", [None, 6])
def test_a_huge_penalty_off_the_path_changes_nothing(everywhere, longest):
    scores = torch.randn(1, 4, 14)
    scores[0, 1:, 1] = torch.finfo(torch.float32).min
    forbidden = scores.masked_fill(scores < -1e9, -math.inf)
    expected = [t.cpu() for t in torchops.monotonic_align(forbidden, max_frames=longest)]
    assert_same_alignment(torchops.monotonic_align(scores, max_frames=longest), expected)


def test_a_16_bit_total_does_not_overflow(everywhere):
    result = torchops.monotonic_align(torch.full((2, 100), -1000, dtype=torch.float16))
    assert (result.durations.tolist(), float(result.score)) == ([1, 99], -1e5)
