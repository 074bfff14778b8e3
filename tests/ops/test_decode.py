import itertools
import math
from collections import defaultdict

import pytest
import torch

import torchops
from contract.constant import ConstantContract
from sample import FLOAT_DTYPES, Sample, assert_close, assert_same_bits, golden_cases, randn
from torchops.reference import decode as reference

DECODERS = [torchops.ctc_greedy_decode, torchops.ctc_beam_search]


def batch(frames, size, classes, scale=2, **options):
    """The first sequence fills the time axis, and the padding of the others is NaN."""
    lengths = torch.randint(0, frames + 1, (size,))
    lengths[:1] = frames
    logits = scale * torch.randn(frames, size, classes)
    logits[torch.arange(frames)[:, None] >= lengths] = math.nan
    logits = logits.transpose(0, 1).contiguous() if options.get("batch_first") else logits
    return Sample(log_probs=logits, input_lengths=lengths, **options)


def check(name, sample, dtype=torch.float64):
    sample = sample.map(lambda t: t.to(dtype), ["log_probs"])
    actual = getattr(torchops, name)(**sample)
    with torch.device("cpu"):
        exact = sample.map(lambda t: t.cpu().double())
        *expected, score = getattr(reference, name)(**exact)
    assert_same_bits([field.cpu() for field in actual[:3]], expected, sample)
    assert actual.score.dtype == torch.promote_types(dtype, torch.float32)
    assert torch.equal(actual.score.isnan().cpu(), score.isnan())
    assert_close(
        actual.score.nan_to_num(0, 0, -math.inf), score.nan_to_num(0, 0, -math.inf), sample
    )
    return actual


def rows(found):
    """{tokens: (frames, score)} for one sequence's n best."""
    fields = zip(*(field.tolist() for field in found), strict=True)
    return {
        tuple(tokens[:count]): (tuple(frames[:count]), score)
        for tokens, count, frames, score in fields
        if score > -math.inf
    }


def enumerate_paths(logits, blank):
    """The same from every path, best first."""
    frames = logits.double().log_softmax(1).tolist()
    paths = defaultdict(list)
    for path in itertools.product(range(logits.shape[1]), repeat=len(frames)):
        runs = [(c, next(run)[0]) for c, run in itertools.groupby(enumerate(path), lambda x: x[1])]
        tokens, onsets = (tuple(run[k] for run in runs if run[0] != blank) for k in (0, 1))
        paths[tokens].append((sum(frame[c] for frame, c in zip(frames, path, strict=True)), onsets))
    found = {}
    for tokens, own in paths.items():
        best, onsets = max(own)
        found[tokens] = onsets, best + math.log(sum(math.exp(score - best) for score, _ in own))
    return dict(sorted(found.items(), key=lambda item: -item[1][1]))


class DecoderFeatures(ConstantContract):
    options = {}

    def resized_samples(self):
        shapes = [(7, 3, 5), (11, 4, 6), (70, 2, 37)]
        samples = [batch(*shape, **self.options) for shape in shapes]
        return [sample.map(torch.nan_to_num) for sample in samples]

    def large_samples(self):
        yield batch(150, 37, 40, **self.options)

    def bad_samples(self):
        good = batch(4, 2, 3)
        yield good.but(log_probs=[[0.0]]), TypeError, "log_probs must be a tensor"
        yield good.but(log_probs=torch.zeros(4)), ValueError, r"\(T, B, C\), got \(4,\)"
        yield good.but(log_probs=torch.zeros(4, 2, 3).long()), ValueError, "log_probs .* got int64"
        yield good.but(log_probs=torch.zeros(4, 2, 0)), IndexError, "blank .* 0 classes"
        yield good.but(log_probs=torch.zeros(2**31, 0, 1)), ValueError, r"fewer than 2\^31"
        yield good.but(blank=3), IndexError, "blank must be one of the 3 classes, got 3"
        yield good.but(blank=-4), IndexError, "blank .* got -4"
        yield good.but(blank=0.5), TypeError, "blank must be an integer"
        yield good.but(input_lengths=[4]), ValueError, r"input_lengths must have shape \(2,\)"
        yield good.but(input_lengths=[4, 5]), ValueError, r"input_lengths\[1\] .* got 5"
        yield good.but(input_lengths=[-1, 2]), ValueError, r"input_lengths\[0\] .* got -1"
        yield good.but(input_lengths=[1.5, 2]), ValueError, "whole number, got 1.5"
        yield good.but(input_lengths="all"), TypeError, "input_lengths must be a tensor or a list"


class TestGreedyFeatures(DecoderFeatures):
    op = staticmethod(torchops.ctc_greedy_decode)


class TestBeamFeatures(DecoderFeatures):
    op = staticmethod(torchops.ctc_beam_search)
    options = {"beam_width": 5, "n_best": 3}

    def bad_samples(self):
        yield from super().bad_samples()
        good = batch(4, 2, 3)
        for width in 0, -1, 2**40:
            yield good.but(beam_width=width), ValueError, f"beam_width must be .* got {width}"
        for count in 0, 17:
            yield good.but(n_best=count), ValueError, f"n_best must be .* 16, got {count}"
        for threshold in 0, -1, math.nan:
            yield good.but(beam_threshold=threshold), ValueError, "beam_threshold must be positive"
        yield good.but(beam_width=2.0), TypeError, "beam_width must be an integer"
        yield good.but(beam_threshold=None), TypeError, "beam_threshold must be a number"


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_greedy_matches_the_reference(everywhere, dtype):
    for classes in 1, 2, 7, 8, 9, 16, 17, 33, 64, 65, 81, 300:
        check("ctc_greedy_decode", batch(6, 3, classes, blank=classes // 2), dtype)
    check("ctc_greedy_decode", batch(18, 19, 3, blank=-1, batch_first=True), dtype)


def test_greedy_scores_confident_frames_accurately(everywhere):
    logits = torch.randn(40, 3, 7).scatter_(2, torch.randint(7, (40, 3, 1)), 14)
    exact = logits.double().log_softmax(2).amax(2).sum(0)
    found = torchops.ctc_greedy_decode(logits).score
    torch.testing.assert_close(found.double(), exact, rtol=2e-5, atol=0)


def test_greedy_collapses_long_paths(everywhere):
    check("ctc_greedy_decode", batch(530, 2, 3))
    alternating = torch.eye(3)[1 + torch.arange(260) % 2]  # no token moves
    assert check("ctc_greedy_decode", Sample(log_probs=alternating[:, None])).lengths == 260


def test_greedy_takes_the_first_of_equal_classes(everywhere):
    logits = torch.zeros(3, 70)
    logits[1, [37, 5, 69, 21]] = logits[2, [68, 69]] = 1
    assert torchops.ctc_greedy_decode(logits, blank=1).tokens.tolist() == [0, 5, 68]


def test_greedy_stops_at_the_length(everywhere):
    found = torchops.ctc_greedy_decode(torch.eye(3)[[1, 0, 2, 2], None], [2])
    assert found.tokens.tolist() == [[1, -1, -1, -1]]
    assert found.lengths.tolist() == [1]
    assert found.frames.tolist() == [[0, -1, -1, -1]]


@pytest.mark.parametrize("case", golden_cases("ctc"))
def test_edit_counts_match_the_original_op(everywhere, case):
    logits = case["logits"].to(torch.get_default_device())
    found = torchops.ctc_greedy_decode(logits, case["seq_lengths"], blank=-1)
    assert "edits" not in case["disagrees"]
    assert torchops.edit_distance(found.tokens, case["labels"]).tolist() == case["edits"].tolist()


def test_beam_search_sums_paths_that_greedy_decoding_misses(everywhere):
    log_probs = torch.tensor([[0.6, 0.4], [0.6, 0.4]]).log()
    found = torchops.ctc_beam_search(log_probs, n_best=3)
    assert found.tokens.tolist() == [[1, -1], [-1, -1], [-1, -1]]
    assert found.lengths.tolist() == [1, 0, 0]
    assert found.score.exp().tolist() == pytest.approx([0.64, 0.36, 0])
    assert torchops.ctc_greedy_decode(log_probs).lengths == 0


@pytest.mark.parametrize("scale", [1, 5, 500])  # at 500 the probabilities would underflow
def test_wide_beam_equals_enumeration(isa, scale):
    for frames, classes, blank in (1, 4, 0), (8, 2, 1), (6, 3, 0), (5, 4, 2), (3, 9, 8):
        logits = scale * randn(frames, classes)
        expected = enumerate_paths(logits, blank)
        found = rows(torchops.ctc_beam_search(logits, blank=blank, beam_width=600, n_best=600))
        assert list(found) == list(expected)
        for tokens, (onsets, score) in expected.items():
            assert found[tokens] == (onsets, pytest.approx(score, rel=1e-12, abs=1e-12))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_narrow_beam_matches_the_reference(isa, dtype):
    """The reference prunes no class, so this also shows that our pruning loses nothing."""
    for frames, classes, width in (9, 1, 2), (30, 3, 1), (40, 3, 4), (12, 9, 17), (4, 300, 3):
        options = {"beam_width": width, "n_best": width, "blank": classes // 2}
        for scale in 1, 4:
            check("ctc_beam_search", batch(frames, 2, classes, scale, **options), dtype)
    rising = torch.linspace(0, 3, 200) + 0.01 * torch.randn(3, 1, 200)  # every class beats the last
    check("ctc_beam_search", Sample(log_probs=rising, beam_width=5, n_best=5), dtype)


@pytest.mark.parametrize("threshold", [1e-3, 0.5, 1.5])
def test_beam_threshold(isa, threshold):
    sample = batch(15, 3, 6, beam_width=40, n_best=40, beam_threshold=threshold, batch_first=True)
    score = check("ctc_beam_search", sample).score
    assert ((score > score[:, :1] - threshold) | score.isinf()).all()
    assert score.isinf().any()


def test_beam_search_keeps_its_history_over_a_long_input():
    """Long enough for both trees to be pruned. With two tokens, prefixes often leave and return."""
    check("ctc_beam_search", batch(2500, 1, 3, scale=1, beam_width=8, n_best=8))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_beam_search_reads_16_bits_as_float32(everywhere, dtype):
    logits = torch.randn(20, 3, 37).to(dtype)
    *expected, score = torchops.ctc_beam_search(logits.float(), n_best=4)
    assert_same_bits(torchops.ctc_beam_search(logits, n_best=4), [*expected, score])


@pytest.mark.parametrize("classes", [3, 200])
def test_beam_search_among_ties(isa, classes):
    logits = torch.zeros(6, classes, dtype=torch.float64)
    found = torchops.ctc_beam_search(logits, beam_width=20, n_best=20)
    assert len(rows(found)) == 20
    assert (found.score.diff() <= 0).all()
    truth = -torchops.ctc_loss(logits[:, None].expand(-1, 20, -1), found.tokens, reduction="none")
    assert (found.score <= truth + 1e-12).all()


@pytest.mark.parametrize("decode", DECODERS)
class TestBothDecoders:
    def test_special_values_stay_in_their_sequence(self, everywhere, decode):
        logits = torch.randn(5, 7, 19)
        logits[2, 0, 17], logits[3, 1, 4], logits[1, 2] = math.nan, math.inf, -math.inf
        logits[1, 3], logits[4, 3, 0] = -math.inf, math.nan
        logits[:, 4, ::2], logits[:, 5, 1::2] = -math.inf, torch.finfo().min
        found = check(decode.__name__, Sample(log_probs=logits), torch.float32)
        assert str(found.score.flatten()[:4].tolist()) == "[nan, nan, -inf, nan]"
        assert not found.lengths[:4].any()
        assert found.score[4:].isfinite().all()

    def test_empty_axes(self, everywhere, decode):
        assert not check(decode.__name__, batch(0, 2, 3)).score.any()
        assert len(check(decode.__name__, batch(4, 0, 3)).tokens) == 0

    def test_logits_and_log_probabilities_agree(self, device, decode):
        logits = randn(9, 2, 5).to(device)
        torch.testing.assert_close(decode(logits + 1000), decode(logits.log_softmax(2)))

    def test_unbatched(self, device, decode):
        logits = torch.randn(9, 5, device=device)
        assert_same_bits(decode(logits, 7), [field[0] for field in decode(logits[:, None], [7])])

    def test_autocast_scores_in_float32(self, device, decode):
        logits = torch.randn(9, 2, 5, device=device).bfloat16()
        with torch.autocast(device, torch.bfloat16):
            found = decode(logits)
        torch.testing.assert_close(found, decode(logits.float()), rtol=0, atol=0)

    def test_score_of_a_long_input_keeps_its_digits(self, decode):
        logits = torch.randn(20000, 1, 5) + 10 * torch.eye(5)[torch.randint(5, (20000, 1))]
        assert_close(decode(logits).score, decode(logits.double()).score)
