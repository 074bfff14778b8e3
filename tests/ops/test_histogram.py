import math

import numpy as np
import pytest
import torch

import torchops
from contract.constant import ConstantContract
from sample import FLOAT_DTYPES, Sample, assert_same_bits, randn
from torchops.reference.histogram import histogram as reference

INTEGERS = torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64


def make(*shape, bins=7, **options):
    low, high = -1 - torch.rand(shape[1]), 1 + torch.rand(shape[1])
    return Sample(input=randn(*shape), bins=bins, low=low, high=high, **options)


class TestHistogram(ConstantContract):
    op, scores = staticmethod(torchops.histogram), "input"

    def samples(self):
        for size in 1, 15, 16, 33, 255, 256, 257, 700:
            yield make(2, 2, size, normalize=size % 2 == 1)
        for bins in 1, 15, 16, 100:
            yield make(1, 2, 40, 50, bins=bins, normalize=False)
        yield make(2, 3, 5).but(low=-1, high=torch.tensor(2))
        for shape in (2, 3), (0, 2, 3), (2, 0, 3), (2, 3, 0):
            yield make(*shape)

    def resized_samples(self):
        return [make(3, 2, 5, 6), make(2, 4, 17, 40)]

    def large_samples(self):
        return [make(5, 3, 100, 100, bins=64), make(1, 1, 400_001, bins=90, normalize=False)]

    def bad_samples(self):
        good = make(2, 3, 4)
        for changes, error, pattern in [
            ({"input": [[1.0]]}, TypeError, "input must be a tensor"),
            ({"input": randn(3)}, ValueError, r"input must have shape \(B, C, \.\.\.\)"),
            ({"input": good["input"] > 0}, ValueError, "integer or float dtype, got bool"),
            ({"bins": 0}, ValueError, "bins must be from 1"),
            ({"bins": 2**64}, ValueError, "bins must fit in 64 bits"),
            ({"bins": 2.5}, TypeError, "bins must be an integer"),
            ({"low": None}, TypeError, "low must be a tensor"),
            ({"low": 1j}, ValueError, "low must be real"),
            ({"low": [0, 0]}, ValueError, r"low must be a number or have shape \(3,\), got \(2,\)"),
            ({"low": [0, 1, 0], "high": 1}, ValueError, "got 1 and 1 for channel 1"),
            ({"low": math.nan}, ValueError, "low must be below high"),
            ({"high": math.inf}, ValueError, "their distance finite"),
        ]:
            yield good.but(**changes), error, pattern

    def check(self, sample, device):
        actual = self.op(**sample.map(lambda t: t.to(device))).cpu()
        expected = reference(**sample)
        assert actual.dtype == expected.dtype
        assert_same_bits(actual, expected, sample)

    @pytest.mark.parametrize("dtype", [*FLOAT_DTYPES, *INTEGERS], ids=str)
    def test_values(self, device, isa, dtype):
        for sample in self.samples():
            self.check(sample.map(lambda t: t.to(dtype), ["input"]), device)

    def test_large_planes(self, isa):
        for sample in self.large_samples():
            self.check(sample.map(torch.Tensor.float, ["input"]), "cpu")

    @pytest.mark.cuda_only
    @pytest.mark.sanitized
    @pytest.mark.parametrize("bins", [9, 9000])
    def test_more_than_one_block_of_a_gpu(self, device, bins):
        values = randn(1, 2, 17000)
        counts = self.op(values.to(device), bins, -2, 2, normalize=False)
        assert counts[0, 1].tolist() == np.histogram(values[0, 1], bins, (-2, 2))[0].tolist()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("bins", "low", "high"),
    [(10, 0.0, 1.0), (64, -0.3, 2.9), (255, 0.0, 1.0), (999, -7e8, 1e-3), (12, 1e6, 1e6 + 1)],
)
def test_equals_numpy_on_and_beside_every_edge(everywhere, dtype, bins, low, high):
    edges = np.linspace(low, high, bins + 1).astype(dtype)
    beside = [np.nextafter(edges, dtype(way)) for way in (-np.inf, np.inf)]
    values = np.concatenate([edges, *beside, [np.nan, np.inf, -np.inf]], dtype=dtype)
    values = np.random.default_rng(0).choice(values, 12000)
    counts = torchops.histogram(torch.tensor(values)[None, None], bins, low, high, normalize=False)
    assert counts[0, 0].tolist() == np.histogram(values, bins, (low, high))[0].tolist()


def test_equals_numpy_on_an_image_of_bytes(everywhere):
    image = torch.randint(256, (1, 1, 40, 40), dtype=torch.uint8)
    expected, _ = np.histogram(image.cpu().numpy(), 51, (0, 255))
    assert torchops.histogram(image, 51, 0, 255, normalize=False)[0, 0].tolist() == list(expected)


@pytest.mark.parametrize(
    ("low", "high"), [(-1e300, 1e300), (-3e38, 3e38), (0, 1e-42), (1e50, 1e60)]
)
def test_ranges_that_float32_can_hardly_hold(everywhere, low, high):
    values = torch.tensor([[[-math.inf, -3e38, -1, 0, 4e-43, 1e-42, 1, 3e38, math.inf]]])
    assert_same_bits(torchops.histogram(values, 4, low, high), reference(values, 4, low, high))


def test_dropped_values_still_count_in_the_divisor(everywhere):
    values = torch.tensor([[[0, 0.25, 1, 1, 7, -1, math.nan, 0.5]]])
    assert torchops.histogram(values, 2, 0, 1).tolist() == [[[2 / 8, 3 / 8]]]


def own_applications():
    x, low, high = randn(2, 3, 9), -randn(3).abs(), torch.tensor(1.0, dtype=torch.float64)
    yield "Histogram", ((x, low, high, 4, True), lambda: torchops.histogram(x, 4, low, high))


def own_assertions():
    yield lambda: torchops.histogram(torch.ones(1, 1, 2), 3, *torch.ones(2)), "below high"
