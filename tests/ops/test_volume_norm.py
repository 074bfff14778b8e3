"""Instance, group and batch norm as one op."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

import torchops
from contract import Contract
from sample import Sample, assert_close, randn
from torchops._wiring.elsewhere import KERNELS
from torchops.ops.volume.norm_factors import fusable_norm
from torchops.reference.volume_norm import volume_norm as reference

LAST = torch.channels_last_3d


def make(shape, groups, kind="own", last=False, affine=True):
    x, channels = randn(*shape) + randn(shape[1], 1, 1, 1), shape[1]
    sample = Sample(input=x.to(memory_format=LAST) if last else x, groups=groups, eps=0.01)
    if affine:
        sample |= {"weight": randn(channels), "bias": randn(channels)}
    if kind == "given":
        sample |= {"mean": randn(groups).float(), "variance": torch.rand(groups) + 0.5}
    return sample.but(across_batch=kind != "own")


class TestVolumeNorm(Contract):
    op, reference = staticmethod(torchops.volume_norm), staticmethod(reference)
    differentiable = ("input", "weight", "bias")
    autocast_result = torch.float32
    has_cuda_kernel = False

    def samples(self):
        for last in False, True:
            for width in 3, 7, 8, 9, 15, 16, 17, 65, 2049:
                yield make((2, 4, 1, 2, width), 2, last=last)
            for channels in 1, 3, 15, 16, 17, 33, 140:
                yield make((2, channels, 2, 3, 7), channels, "shared", last)
            yield make((3, 6, 2, 3, 4), 6, last=last, affine=False)
            yield make((3, 6, 2, 3, 4), 3, "given", last)
            yield make((3, 6, 2, 3, 4), 1, "shared", last).but(bias=None)
        yield make((0, 2, 2, 2, 2), 2, "given")

    def small_samples(self):
        yield make((2, 4, 1, 2, 2), 2)
        yield make((2, 2, 2, 1, 2), 2, "shared", last=True, affine=False)
        yield make((2, 2, 1, 2, 1), 2, "given")

    def large_samples(self):
        yield make((1, 2, 30, 40, 50), 1)
        yield make((2, 6, 9, 30, 31), 3)  # a set to a thread, on some numbers of threads
        yield make((3, 16, 5, 20, 21), 8)  # four sets at a time
        yield make((2, 20, 9, 20, 30), 20, "shared", last=True)

    def resized_samples(self):
        return [make(shape, 2) for shape in [(2, 4, 3, 5, 6), (3, 4, 5, 2, 7), (5, 4, 2, 3, 19)]]

    def bad_samples(self):
        good = make((2, 4, 2, 2, 2), 2)
        yield (
            good.but(input=randn(2, 4, 2, 2)),
            ValueError,
            r"\(N, C, D, H, W\), got \(2, 4, 2, 2\)",
        )
        yield good.but(input=good["input"].long()), ValueError, "input must be float32, .* int64"
        yield good.but(groups=3), ValueError, "groups must divide the 4 channels, got 3"
        yield good.but(groups=0), ValueError, "groups must divide"
        yield good.but(groups=1.5), TypeError, "groups must be an integer"
        yield good.but(weight=randn(2)), ValueError, r"weight must have shape \(4,\)"
        yield good.but(bias=[0.0] * 4), TypeError, "bias must be a tensor"
        yield good.but(mean=randn(2), across_batch=True), ValueError, "must come together"

    def test_the_kernels_for_other_devices(self):
        with pytest.raises(ValueError, match="groups must divide"):
            KERNELS["volume_norm"](randn(1, 4, 2, 2, 2), *[None] * 4, 3, False, 0.1, False)
        for sample in self.samples():
            names = "input", "weight", "bias", "mean", "variance", "groups", "across_batch", "eps"
            args = *map(sample.get, names), True
            output, statistics = torch.ops.torchops.volume_norm(*args)
            assert_close(KERNELS["volume_norm"](*args), [output, statistics])
            args = torch.randn_like(output), statistics, *args, True
            assert_close(
                KERNELS["volume_norm_backward"](*args),
                torch.ops.torchops.volume_norm_backward(*args),
            )


class TestFusableNorm:
    """Layers use it only where no gradient is recorded. A transform may still ask for one."""

    def calls(self):
        return [partial(fusable_norm, **make((2, 4, 1, 2, 2), 2))]

    @pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
    def test_values(self, dtype):
        contract = TestVolumeNorm()
        far = make((1, 4, 20, 40, 50), 2)
        far["input"] += 1000 * (dtype != torch.bfloat16)
        for sample in [*(s for s in contract.samples() if "mean" not in s), far]:
            sample = contract.convert(sample, dtype, "cpu")
            exact = reference(**contract.convert(sample, torch.float64, "cpu"))
            assert_close(fusable_norm(**sample), exact, sample)

    def test_derivatives(self):
        tensors = [t.requires_grad_() for t in (randn(2, 4, 1, 2, 2), randn(4), randn(4))]

        def norm(x, weight, bias, op=fusable_norm):
            return op(x, 2, weight, bias)

        def slope(x, op):
            return torch.func.vjp(partial(norm, op=op), x, *tensors[1:])[1](x.cos())[0].sin().sum()

        assert torch.autograd.gradcheck(norm, tensors, check_forward_ad=True)
        assert_close(*(torch.func.grad(slope)(tensors[0], op) for op in (fusable_norm, reference)))
        torch.library.opcheck(
            torch.ops.torchops.volume_norm_factors, (*tensors, 2, True, 0.1, False)
        )


def test_it_is_each_of_pytorchs_norms():
    x, (weight, bias, mean), variance = randn(3, 6, 2, 3, 4), randn(3, 6), randn(6).exp()
    norm, given = torchops.volume_norm, {"mean": mean, "variance": variance}
    assert_close(norm(x, 2, weight, bias), F.group_norm(x, 2, weight, bias))
    assert_close(norm(x, 6), F.instance_norm(x))
    assert_close(norm(x, 6, across_batch=True), F.batch_norm(x, None, None, training=True))
    assert_close(norm(x, 6, across_batch=True, **given), F.batch_norm(x, mean, variance))


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("trouble", ["a far mean", "an outlier first"])
def test_float32_stays_accurate(isa, last, trouble):
    contract, sample = TestVolumeNorm(), make((1, 4, 20, 40, 50), 2, last=last).but(eps=1e-5)
    if trouble == "a far mean":
        sample["input"] += 1000
    else:
        sample["input"][..., 0, 0, 0] = 1000
    contract.check(contract.convert(sample, torch.float32, "cpu"))


def test_a_constant_volume_gives_the_bias_and_a_nan_stays_in_its_set(isa):
    x, bias = torch.full((1, 2, 3, 7, 19), 0.3), torch.tensor([0.0, 2.0])
    assert_close(torchops.volume_norm(x, 2, None, bias + 1)[0, :, 0, 0, 0], bias + 1)
    x[0, 1, 2, 3, 4] = torch.nan
    assert torchops.volume_norm(x, 2).isnan().flatten(2).float().mean(2).tolist() == [[0, 1]]


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("scale", [1e18, 1e25, 1e35])
def test_a_spread_whose_square_overflows(isa, last, scale):
    contract, sample = TestVolumeNorm(), make((2, 4, 5, 6, 7), 2, last=last)
    sample["input"] *= scale
    contract.check(contract.convert(sample, torch.float32, "cpu"))


def test_a_variance_that_no_dtype_holds_gives_no_number(isa):
    assert torchops.volume_norm(1e200 * randn(1, 2, 3, 4, 5), 1).isnan().all()
    assert reference(1e25 * torch.randn(1, 2, 3, 4, 5), 1).isnan().all()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d])
def test_a_huge_constant_has_no_variance(isa, layout):
    layer = torchops.nn.BatchNorm3d(5)
    assert not layer(torch.full((3, 5, 21, 22, 23), 1e30).to(memory_format=layout)).any()
    assert_close(layer.running_var, torch.full((5,), 0.9))


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("place", [(0, 0, 0), (2, 3, 4)])
def test_the_bias_has_its_gradient_beside_a_nan(isa, last, place):
    sample = make((2, 4, 5, 6, 7), 2, last=last)
    sample["input"][(0, 1, *place)] = torch.nan
    bias, grad = sample["bias"].requires_grad_(), randn(2, 4, 5, 6, 7)
    found = torch.autograd.grad(torchops.volume_norm(**sample), bias, grad)[0]
    assert_close(found, grad.sum((0, 2, 3, 4)))
