"""Max pooling of volumes."""

import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import torchops
from contract import Contract
from sample import Sample, assert_same_bits, randn
from torchops._wiring.elsewhere import KERNELS
from torchops.reference.max_pool3d import max_pool3d as reference


def make(shape, kernel_size, last=False, **options):
    layout = torch.channels_last_3d if last else torch.contiguous_format
    return Sample(input=randn(*shape).to(memory_format=layout), kernel_size=kernel_size, **options)


class TestMaxPool(Contract):
    op, reference = staticmethod(torchops.max_pool3d), staticmethod(reference)
    differentiable = ("input",)
    autocast_result = torch.float32
    has_cuda_kernel = False

    def samples(self):
        for width in 3, 15, 16, 17, 31, 33, 64, 67:
            for stride in 1, 2, 3:
                yield make((1, 2, 3, 4, width), 3, stride=stride, padding=1)
        for channels in 2, 15, 16, 17, 35:
            yield make((2, channels, 4, 5, 5), (2, 3, 2), True, stride=2, ceil_mode=True)
        yield make((1, 2, 7, 6, 21), 2, dilation=(3, 1, 2))
        yield make((0, 2, 2, 2, 2), 2)

    def small_samples(self):
        yield make((1, 2, 2, 3, 3), 2, stride=(2, 1, 2), padding=(0, 0, 1))
        yield make((2, 2, 2, 2, 3), 2, True, ceil_mode=True)

    def large_samples(self):
        return [make((1, 5, 20, 30, 40), 3, stride=2), make((1, 40, 10, 12, 14), 3, True, stride=1)]

    def resized_samples(self):
        shapes = (2, 3, 6, 8, 10), (3, 4, 9, 7, 6), (4, 2, 7, 11, 40)
        return [make(shape, (3, 3, 3), stride=(2, 2, 2), padding=(1, 1, 1)) for shape in shapes]

    def bad_samples(self):
        good = make((1, 2, 3, 3, 3), 2)
        yield good.but(input=randn(2, 3, 3, 3)), ValueError, r"\(N, C, D, H, W\)"
        yield good.but(input=good["input"].long()), ValueError, "input must be float32"
        yield good.but(kernel_size=4), ValueError, "smaller than a window"
        yield good.but(kernel_size=(2, 2)), ValueError, "kernel_size must be one or three"
        yield good.but(stride=0), ValueError, "stride must be"
        yield good.but(padding=2), ValueError, "at most half of kernel_size"


@settings(max_examples=150)
@given(st.data(), st.booleans(), st.booleans())
def test_ties_infinities_and_nans_are_pytorchs(isa, data, last, ceil_mode):
    def triple(low, high):
        return [data.draw(st.integers(low, high)) for _ in range(3)]

    kernel, stride, dilation = triple(1, 4), triple(1, 3), triple(1, 2)
    padding = [data.draw(st.integers(0, taps // 2)) for taps in kernel]
    size = [
        (k - 1) * d + 1 + spare for k, d, spare in zip(kernel, dilation, triple(0, 9), strict=True)
    ]
    x = make((1, 3, *size), 1, last)["input"].float().round()
    x = x.masked_fill(x == -1, -torch.inf).contiguous(
        memory_format=torch.channels_last_3d if last else torch.contiguous_format
    )
    window = kernel, stride, padding, dilation, ceil_mode

    def stock(x, *window):  # whose channels-last kernel misplaces a window of only -inf
        return F.max_pool3d(x.contiguous(), *window)

    def both_passes(pool):
        leaf = x.detach().requires_grad_()
        output = pool(leaf, *window)
        return output, *torch.autograd.grad(output, leaf, torch.ones_like(output))

    ours = both_passes(torchops.max_pool3d)
    assert_same_bits(ours, both_passes(stock))
    assert torchops.max_pool3d(x.to("meta"), *window).shape == ours[0].shape
    x = x.masked_fill(x == 2, torch.nan)
    torch.testing.assert_close(both_passes(torchops.max_pool3d), both_passes(stock), equal_nan=True)


def test_the_kernels_for_other_devices():
    args = randn(2, 3, 4, 5, 6), [3] * 3, [2] * 3, [1] * 3, [1] * 3, False, True
    results = torch.ops.torchops.max_pool3d_forward(*args)
    assert_same_bits(KERNELS["max_pool3d_forward"](*args), results)
    args = results[0].round(), results[1], [4, 5, 6], True
    assert_same_bits(
        KERNELS["max_pool3d_backward"](*args), torch.ops.torchops.max_pool3d_backward(*args)
    )
