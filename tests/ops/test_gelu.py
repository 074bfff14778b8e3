"""GELU of volumes."""

import math

import pytest
import torch
import torch.nn.functional as F

import torchops
from contract import Contract
from sample import Sample, assert_close, randn
from torchops._wiring.elsewhere import KERNELS
from torchops.reference.gelu import gelu as reference


def make(*shape, last=False):
    layout = torch.channels_last_3d if last else torch.contiguous_format
    return Sample(input=2 * randn(*shape).to(memory_format=layout))


class TestGELU(Contract):
    op, reference = staticmethod(torchops.gelu), staticmethod(reference)
    differentiable = ("input",)
    autocast_result = torch.float32
    has_cuda_kernel = False

    def samples(self):
        for width in 0, 1, 7, 8, 9, 16, 17, 63, 64, 65, 200:
            yield make(1, 1, 1, 1, width)
        yield make(2, 19, 3, 4, 5, last=True)

    def small_samples(self):
        return [make(2, 3, 1, 2, 2), make(2, 2, 1, 2, 1, last=True)]

    def large_samples(self):
        return [make(1, 5, 19, 21, 25)]

    def resized_samples(self):
        return [make(2, 3, 4, 5, 6), make(3, 4, 2, 7, 5), make(4, 2, 3, 6, 19)]

    def bad_samples(self):
        yield make(2, 2, 2, 2), ValueError, r"\(N, C, D, H, W\)"
        yield Sample(input=torch.ones(1, 1, 1, 1, 1).long()), ValueError, "must be float32"
        yield Sample(input=1.0), TypeError, "input"


def own_modules():
    yield "GELU", (torchops.nn.GELU, (2, 4, 26, 26, 26), ())


def own_applications():
    x = randn(2, 3, 1, 2, 2)
    yield "GELU", ((x, False), lambda: torchops.gelu(x))


def value_and_derivative(function, x):
    x = x.detach().requires_grad_()
    output = function(x.view(1, 1, 1, 1, -1)).flatten()
    return output.detach(), *torch.autograd.grad(output.sum(), x)


@pytest.mark.parametrize(
    ("dtype", "end", "limit"), [(torch.float32, 12.9, 5e-6), (torch.float64, 37.4, 5e-13)]
)
def test_relative_accuracy_far_into_the_tail(isa, dtype, end, limit):
    x = torch.linspace(-end, end, 4000, dtype=dtype)
    output, derivative = value_and_derivative(torchops.gelu, x)
    x = x.double()
    below = torch.erfc(-x / math.sqrt(2)) / 2
    moment = x * torch.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    assert (output / (x * below) - 1).abs().max() < limit
    assert ((derivative - below - moment) / (below + moment.abs())).abs().max() < limit


@pytest.mark.parametrize("dtype", TestGELU.dtypes, ids=str)
def test_extreme_values_as_in_pytorch(isa, dtype):
    most = torch.finfo(dtype).max
    x = torch.tensor([0, 50, most, torch.inf, torch.nan], dtype=dtype)
    x = torch.cat([x, -x])
    expected = [t.to(dtype) for t in value_and_derivative(F.gelu, x.double())]
    actual = value_and_derivative(torchops.gelu, x)
    torch.testing.assert_close(
        actual, expected, rtol=2 * torch.finfo(dtype).eps, atol=0, equal_nan=True
    )


def test_the_kernels_for_other_devices():
    args = randn(2, 3, 2, 3, 4), True
    assert_close(KERNELS["gelu"](*args), torch.ops.torchops.gelu(*args))
    args = randn(2, 3, 2, 3, 4), *args
    assert_close(KERNELS["gelu_backward"](*args), torch.ops.torchops.gelu_backward(*args))
