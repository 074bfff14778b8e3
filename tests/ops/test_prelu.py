"""PReLU of volumes."""

import pytest
import torch
import torch.nn.functional as F

import torchops
from contract import Contract
from sample import Sample, assert_close, randn
from torchops._wiring.elsewhere import KERNELS
from torchops.reference.prelu import prelu as reference


def make(shape, shared=False, last=False):
    layout = torch.channels_last_3d if last else torch.contiguous_format
    weight = randn(1 if shared else shape[1])
    return Sample(input=randn(*shape).to(memory_format=layout), weight=weight)


class TestPReLU(Contract):
    op, reference = staticmethod(torchops.prelu), staticmethod(reference)
    differentiable = "input", "weight"
    autocast_result = torch.bfloat16
    has_cuda_kernel = False

    def samples(self):
        for last in False, True:
            for channels in 1, 2, 3, 16, 19, 24:
                yield make((2, channels, 3, 4, 5), last=last)
            for width in 1, 7, 16, 17, 4100:
                yield make((2, 3, 1, 1, width), last=last)
            yield make((2, 3, 4, 5, 37), shared=True, last=last)
        yield make((0, 2, 2, 2, 2))
        yield make((2, 0, 2, 2, 2), shared=True)

    def small_samples(self):
        yield make((2, 3, 1, 2, 2))
        yield make((2, 2, 1, 2, 1), last=True)
        yield make((1, 2, 2, 1, 2), shared=True)

    def large_samples(self):
        shape = 2, 5, 19, 22, 25
        return [make(shape), make(shape, last=True), make(shape, shared=True)]

    def resized_samples(self):
        return [make(shape) for shape in [(2, 3, 4, 5, 6), (3, 4, 2, 7, 5), (4, 2, 3, 6, 19)]]

    def bad_samples(self):
        good = make((1, 3, 2, 2, 2))
        yield good.but(input=randn(2, 3, 2, 2)), ValueError, r"\(N, C, D, H, W\)"
        yield good.but(weight=randn(2)), ValueError, r"weight must have shape \(1,\) or \(3,\)"
        yield good.but(weight=randn(1, 3)), ValueError, "weight must have shape"
        yield good.but(weight=torch.ones(3)), ValueError, "weight must .*float64"
        yield good.but(weight=0.25), TypeError, "weight"


def own_modules():
    yield "PReLU", (lambda: torchops.nn.PReLU(4), (2, 4, 26, 26, 26), ())


def own_applications():
    x, weight = make((2, 3, 1, 2, 2)).values()
    yield "PReLU", ((x, weight, False), lambda: torchops.prelu(x, weight))


@pytest.mark.parametrize("last", [False, True])
def test_zeros_infinities_and_nan_as_in_pytorch(isa, last):
    x, weight = make((1, 6, 1, 3, 7), last=last).values()
    grad = torch.randn_like(x)
    x[0, :, 0, 1, 2] = torch.tensor([0, -0.0, torch.inf, -torch.inf, torch.nan, 1])
    grad[0, 5, 0, 1, 2] = torch.inf
    inputs, found = (x.requires_grad_(), weight.requires_grad_()), []
    for function in torchops.prelu, F.prelu:
        output = function(*inputs)
        found.append([output, *torch.autograd.grad(output, inputs, grad)])
    torch.testing.assert_close(*found, equal_nan=True)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("wants", [(True, True), (True, False), (False, True)])
def test_the_kernels_for_other_devices(shared, wants):
    args = *make((2, 3, 2, 3, 4), shared).values(), True
    assert_close(KERNELS["prelu"](*args), torch.ops.torchops.prelu(*args))
    args = randn(2, 3, 2, 3, 4), *args, *wants
    assert_close(KERNELS["prelu_backward"](*args), torch.ops.torchops.prelu_backward(*args))
