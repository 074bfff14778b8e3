"""What both alignment ops promise. An op's test class inherits it and declares samples."""

import contextlib
import math

import pytest
import torch
from torch.autograd import forward_ad

import emulator
from contract.constant import ConstantContract
from sample import FLOAT_DTYPES, assert_same_bits


def ragged(full, size, shortest=0):
    """The first length is the full one."""
    lengths = torch.randint(shortest, full + 1, (size,))
    lengths[:1] = full
    return lengths


def assert_same_alignment(actual, expected, context=None):
    for ours, theirs in zip(actual, expected, strict=True):
        limit = {torch.int64: 0, torch.float32: 2e-6, torch.float64: 1e-12}[theirs.dtype]
        torch.testing.assert_close(
            ours.cpu(),
            theirs.cpu(),
            rtol=limit,
            atol=limit,
            equal_nan=True,
            msg=lambda m: f"{context}: {m}",
        )


class AlignmentContract(ConstantContract):
    reference = None

    def convert(self, sample, dtype, device):
        return sample.map(lambda t: t.to(dtype), [self.scores]).map(lambda t: t.to(device))

    def first_sample(self, device):
        return self.convert(next(self.resized_samples()), torch.float32, device)

    def check(self, sample):
        actual = self.op(**sample)
        assert_same_alignment(actual, self.reference(**sample.map(torch.Tensor.cpu)), sample)
        return actual

    @pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
    def test_values(self, device, isa, dtype):
        for sample in self.samples():
            self.check(self.convert(sample, dtype, device))

    def test_ties_and_forbidden_scores(self, device, isa):
        def coarse(scores):
            return (scores / 2).round().masked_fill(scores < -3.5, -math.inf)

        for sample in self.samples():
            self.check(self.convert(sample.map(coarse, [self.scores]), torch.float32, device))

    def test_long_inputs(self, isa):
        for sample in self.large_samples():
            self.check(self.convert(sample, torch.float32, "cpu"))

    @pytest.mark.cuda_only
    def test_any_order_of_gpu_threads_and_amount_of_shared_memory(self, device, backend):
        for sample in self.resized_samples():
            sample = self.convert(sample, torch.float32, device)
            expected = self.check(sample)
            for settings in ("ascending", 2**31 - 1, 48 << 10), ("descending", 1, 400):
                emulated = backend == "emulated"
                with emulator.configured(*settings) if emulated else contextlib.nullcontext():
                    assert_same_bits(self.op(**sample), expected, (settings, sample))

    @pytest.mark.cuda_only
    @pytest.mark.sanitized
    def test_more_work_than_gpu_threads(self, device):
        for sample in self.cuda_samples():
            self.check(self.convert(sample, torch.float32, device))

    def test_layouts(self, device, isa):
        def expanded(axis):
            return lambda t: t.narrow(axis, 0, 1).expand_as(t)

        def transposed(tensor):
            return tensor.mT.contiguous().mT

        for sample in self.resized_samples():
            sample = self.convert(sample, torch.float32, device)
            for layout in transposed, *map(expanded, range(3)):
                self.check(sample.map(layout, [self.scores]))

    @pytest.mark.emulated
    def test_offsets_past_32_bits(self, device):
        sample = self.first_sample(device)
        scores = sample[self.scores]
        stride = 2**31 // (len(scores) - 1) + 1
        try:  # only the pages that get touched are real
            storage = scores.new_empty(stride * len(scores))
        except RuntimeError:
            pytest.skip("cannot reserve the address space")
        far = storage.as_strided(scores.shape, (stride, *scores[0].stride())).copy_(scores)
        assert_same_bits(self.op(**sample.but(**{self.scores: far})), self.op(**sample))

    def test_padding_changes_nothing(self, device, isa):
        for sample in self.resized_samples():
            junk = {
                name: sample[name].double().masked_fill(mask, math.nan)
                for name, mask in self.padding(sample).items()
            }
            clean, dirty = (
                self.convert(s, torch.float32, device) for s in (sample, sample.but(**junk))
            )
            assert_same_bits(self.op(**dirty), self.op(**clean), sample)

    @pytest.mark.parametrize("value", [math.nan, math.inf])
    def test_an_unusable_score_marks_only_its_sequence(self, device, isa, value):
        for sample in self.resized_samples():
            sample[self.scores][0, 0, 0] = value
            score = self.check(self.convert(sample, torch.float32, device)).score
            assert score.isnan().tolist() == [True] + [False] * (len(score) - 1)

    def test_totals_that_overflow_give_no_alignment_or_a_whole_one(self, device, isa):
        extremes = torch.tensor([1.7e308, -1.7e308, -math.inf, 0, 0, 0, 0, 0], dtype=torch.float64)
        for sample in [*self.resized_samples()] * 3:
            scores = extremes[torch.randint(8, sample[self.scores].shape)]
            sample = self.convert(sample.but(**{self.scores: scores}), torch.float64, device)
            result = self.op(**sample)
            assert torch.equal(
                self.aligned_frames(result), self.frames(sample) * result.score.isfinite()
            )

    @pytest.mark.emulated
    @pytest.mark.parametrize("form", ["list", "int16", "uint8", "bfloat16", "float64"])
    def test_forms_of_discrete_inputs(self, device, form):
        sample = self.first_sample(device)
        change = torch.Tensor.tolist if form == "list" else lambda t: t.to(getattr(torch, form))
        changed = sample.map(change, set(sample) - {self.scores})
        assert_same_bits(self.op(**changed), self.op(**sample))

    def test_results_have_no_derivatives(self, device):
        sample = self.first_sample(device)
        expected, scores = self.op(**sample), sample[self.scores]

        def score_of(values):
            return self.op(**sample.but(**{self.scores: values})).score

        with forward_ad.dual_level():
            assert (
                forward_ad.unpack_dual(score_of(forward_ad.make_dual(scores, scores))).tangent
                is None
            )
        gradient = torch.func.grad(lambda x: x.sum() * score_of(x)[0])(scores)
        assert_same_bits(gradient, expected.score[0].expand_as(scores))
