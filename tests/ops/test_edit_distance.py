import functools
import itertools
import math

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

import torchops
from contract.constant import ConstantContract
from sample import Sample, also_emulated, threads
from torchops.reference import edit_distance as reference


def pairs(size, first_width, second_width, vocabulary=4):
    return Sample(
        hypotheses=torch.randint(vocabulary, (size, first_width)),
        references=torch.randint(vocabulary, (size, second_width)),
        hypothesis_lengths=torch.randint(first_width + 1, (size,)),
        reference_lengths=torch.randint(second_width + 1, (size,)),
    )


def check(hypotheses, references):
    """Takes lists of rows."""
    padded = [pad_sequence(rows, True, -1) for rows in (hypotheses, references)]
    with threads(1):
        expected = reference.edit_distance(*padded)
    assert torch.equal(torchops.edit_distance(*padded), expected)
    assert torch.equal(torchops.edit_distance(*reversed(padded)), expected)


@functools.cache
def by_recursion(first, second):
    if not first or not second:
        return len(first) + len(second)
    return min(
        by_recursion(first[1:], second) + 1,
        by_recursion(first, second[1:]) + 1,
        by_recursion(first[1:], second[1:]) + (first[0] != second[0]),
    )


class TestFeatures(ConstantContract):
    op = staticmethod(torchops.edit_distance)
    scores = "references"

    def resized_samples(self):
        return [pairs(3, 7, 5), pairs(4, 6, 9), pairs(7, 40, 50)]

    def large_samples(self):
        yield pairs(500, 90, 100)

    def bad_samples(self):
        good = pairs(2, 3, 4).but(hypothesis_lengths=None)
        yield good.but(hypotheses=None), TypeError, "hypotheses must be a tensor"
        yield good.but(references=[[1], 2]), TypeError, "references must be a tensor or a list"
        yield good.but(hypotheses=[1, 2]), ValueError, r"hypotheses .* \(B, L\), got \(2,\)"
        yield good.but(references=torch.zeros(2, 4, 1)), ValueError, r"references .* \(B, L\)"
        yield good.but(references=torch.zeros(3, 4)), ValueError, "each of the 2 hypotheses, got 3"
        yield good.but(hypotheses=torch.zeros(2, 3).bool()), ValueError, "hypotheses .* got bool"
        yield good.but(hypotheses=torch.zeros(1).expand(2, 2**31)), ValueError, r"fewer than 2\^31"
        yield good.but(hypotheses=[[1], [2, 0.5]]), ValueError, r"hypotheses\[1, 1\] .* got 0.5"
        yield good.but(hypotheses=[[math.nan], [2]]), ValueError, r"hypotheses\[0, 0\] .* got nan"
        yield good.but(reference_lengths=[1]), ValueError, r"reference_lengths .* shape \(2,\)"
        yield good.but(reference_lengths=[1, 5]), ValueError, r"reference_lengths\[1\] .* got 5"
        yield good.but(hypothesis_lengths=[-1, 0]), ValueError, r"hypothesis_lengths\[0\] .* -1"


def test_every_short_pair(everywhere):
    words = [word for size in range(5) for word in itertools.product((0, 1), repeat=size)]
    first, second = zip(*itertools.product(words, words[::2]), strict=True)
    expected = list(map(by_recursion, first, second))
    assert torchops.edit_distance(first, second).tolist() == expected
    padded = (torch.tensor([[*w, *[-1] * (4 - len(w))] for w in side]) for side in (first, second))
    assert torchops.edit_distance(*padded).tolist() == expected


def test_reference_agrees_with_the_recursion():
    sample = pairs(50, 7, 8, vocabulary=3)
    expected = [
        by_recursion(tuple(first[:m]), tuple(second[:n]))
        for first, second, m, n in zip(*(t.tolist() for t in sample.values()), strict=True)
    ]
    assert reference.edit_distance(**sample).tolist() == expected


@pytest.mark.parametrize(("vocabulary", "spacing"), [(2, 1), (30, 1), (5, 2**40), (3000, 1)])
def test_lengths_around_each_word_and_strip(isa, vocabulary, spacing):
    lengths = [edge + step for edge in (1, 64, 128, 256, 512) for step in (-1, 0, 1, 2)]
    first, second = (
        [spacing * torch.randint(vocabulary, (n + extra,)) for n in lengths for extra in extras]
        for extras in ((0, 0), (0, 70))
    )
    check(first, second)


@pytest.mark.cuda_only
@pytest.mark.parametrize("lengths", [(7, 8, 9, 33, 255, 256), (31, 257, 1025)])
def test_lengths_around_each_lane_and_strip_on_the_gpu(device, lengths):
    check(*([torch.randint(3, (n + k,), device=device) for n in lengths] for k in (0, 5)))


@functools.cache
def shifted_pairs():
    """Each hypothesis loses a run near its start and gains one near its end, so that the best
    alignment strays by the run's length."""
    truth = torch.randint(20, (3200,))
    hypotheses = []
    for run, noise in (0, 0.01), (0, 0.3), (85, 0), (89, 0), (90, 0), (93, 0), (700, 0.01):
        moved = torch.cat([truth[:5], truth[5 + run : -5], torch.full((run,), 20), truth[-5:]])
        moved[torch.rand(len(moved)) < noise] = 21
        moved[0] = moved[-1] = 21
        hypotheses += [moved, moved[torch.rand(len(moved)) > 0.01]]
    padded = pad_sequence(hypotheses, True, -1), truth.expand(len(hypotheses), -1)
    with threads(1):
        return padded, reference.edit_distance(*padded)


def test_alignments_inside_and_outside_the_first_band(isa):
    padded, expected = shifted_pairs()
    assert torch.equal(torchops.edit_distance(*padded), expected)


def test_any_token_values_with_lengths(everywhere):
    values = torch.tensor([-(2**63), -1, 0, 2**32, 2**53, 2**53 + 1, 2**63 - 1])
    for chosen in values, values[:1], values[-1:], values[1:3]:
        sample = pairs(6, 80, 70, len(values))
        sample = sample.but(
            hypotheses=chosen[sample["hypotheses"] % len(chosen)],
            references=values[sample["references"]],
        )
        assert torch.equal(torchops.edit_distance(**sample), reference.edit_distance(**sample))


@also_emulated
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "uint64", "bfloat16", "float64"])
def test_any_dtype(dtype):
    sample = pairs(5, 9, 12)
    other = sample.map(lambda t: t.to(getattr(torch, dtype)), ["hypotheses", "reference_lengths"])
    assert torch.equal(torchops.edit_distance(**other), reference.edit_distance(**sample))


def test_padding_may_hold_anything(everywhere):
    first = torch.tensor([[1, 2, -100, math.nan, 0.5], [-1, 3, 3, 3, 3]])
    second = torch.tensor([[1, 3, 2, math.inf], [4, math.nan, 4, 4]])
    assert torchops.edit_distance(first, second, None, [3, 1]).tolist() == [1, 1]


def test_empty_axes(everywhere):
    for shape in (0, 3, 4), (3, 0, 4), (3, 4, 0), (3, 0, 0):
        sample = pairs(*shape)
        assert torch.equal(torchops.edit_distance(**sample), reference.edit_distance(**sample))


def test_lists_strings_and_words():
    distance = torchops.edit_distance
    assert distance([1, 2, 3], [1, 3]).tolist() == 1
    assert distance([torch.tensor([1, 2]), torch.tensor([3])], [[2], []]).tolist() == [1, 1]
    assert distance("kitten", "sitting").tolist() == 3
    assert distance(["", "naïve 🙂"], ["ab", "naive 🙂"]).tolist() == [2, 1]
    assert distance([["a", "cat", "sat"]], [["the", "cat", "sat", "a"]]).tolist() == [2]
