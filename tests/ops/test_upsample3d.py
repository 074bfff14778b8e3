"""Nearest and trilinear upsampling of volumes."""

import pytest
import torch

import torchops
from contract import Contract
from sample import Sample, assert_close, randn
from torchops._wiring.elsewhere import KERNELS
from torchops.reference.upsample3d import upsample3d as reference


def make(shape, mode="trilinear", last=False, **options):
    layout = torch.channels_last_3d if last else torch.contiguous_format
    return Sample(input=randn(*shape).to(memory_format=layout), mode=mode, **options)


class TestUpsample(Contract):
    op, reference = staticmethod(torchops.upsample3d), staticmethod(reference)
    differentiable = ("input",)
    autocast_result = torch.float32
    has_cuda_kernel = False

    def samples(self):
        for width in 1, 2, 7, 8, 9, 16, 17, 40:
            yield make((1, 2, 2, 3, width), scale_factor=2)
            yield make((1, 2, 2, 3, width), "nearest", scale_factor=(1, 2, 4))
        for last in False, True:
            for channels in 2, 16, 19:
                yield make((2, channels, 3, 4, 5), last=last, size=(7, 4, 33), align_corners=True)
            yield make((1, 3, 5, 9, 300), last=last, size=(2, 4, 17))
            yield make((1, 3, 5, 4, 6), last=last, scale_factor=(1.5, 0.7, 2.3))
            yield make((1, 3, 3, 2, 4), last=last, size=1, align_corners=True)
            yield make((1, 3, 5, 9, 7), "nearest-exact", last, size=(2, 20, 17))
        yield make((0, 2, 2, 2, 2), scale_factor=2)

    def small_samples(self):
        yield make((1, 2, 2, 2, 2), size=(3, 1, 4))
        yield make((2, 2, 1, 2, 1), "nearest", True, scale_factor=2)

    def large_samples(self):
        return [make((1, 20, 9, 12, 14), last=last, scale_factor=2) for last in (False, True)]

    def resized_samples(self):
        shapes = (2, 3, 4, 5, 6), (3, 4, 2, 7, 5), (4, 2, 3, 6, 19)
        return [make(shape, size=(8, 9, 11)) for shape in shapes]

    def bad_samples(self):
        good = make((1, 2, 2, 2, 2), size=3)
        yield good.but(input=randn(2, 2, 2, 2)), ValueError, r"\(N, C, D, H, W\)"
        yield good.but(input=randn(1, 2, 0, 2, 2)), ValueError, "three lengths from 1"
        yield good.but(size=None), ValueError, "one of size and scale_factor"
        yield good.but(size=(2, 2)), ValueError, "size must be one or three"
        yield good.but(size=None, scale_factor=-1), ValueError, "scale_factor must be"
        yield good.but(mode="area"), ValueError, "mode must be"
        yield good.but(mode="nearest", align_corners=True), ValueError, "mode must be"


@pytest.mark.parametrize("last", [False, True])
def test_a_nan_reaches_only_its_neighbours(isa, last):
    sample = make((1, 2, 5, 5, 21), last=last, scale_factor=2)
    sample["input"][0, 0, 2, 2, 9] = torch.nan
    assert torchops.upsample3d(**sample).isnan().sum() == 4**3


@pytest.mark.parametrize("mode", range(4))
@pytest.mark.parametrize("adjoint", [False, True])
def test_the_kernel_for_other_devices(mode, adjoint):
    sizes = [(2, 3, 4), (4, 6, 8)][:: -1 if adjoint else 1]
    args = randn(1, 2, *sizes[0]), sizes[1], 2.0, 0.0, 0.0, mode, adjoint, True
    assert_close(KERNELS["upsample3d"](*args), torch.ops.torchops.upsample3d(*args))
