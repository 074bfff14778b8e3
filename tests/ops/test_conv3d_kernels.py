"""Layers for which the planner leaves its usual kernels: few channels, one tap, tiny volumes, and
taps that meet only padding."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

import torchops
from ops.test_conv3d import FORMATS, with_gradients
from sample import assert_close, assert_same_bits, kernels, planned_for, randn, threads

# The input's shape, the output channels, the kernel, and the options.
LAYERS = {
    "one channel": ((2, 1, 9, 30, 41), 2, (3, 3, 3), {"padding": 1}),
    "dense": ((1, 48, 9, 12, 13), 40, (3, 3, 3), {"padding": 1}),
    "few channels": ((2, 2, 9, 30, 41), 3, (3, 3, 3), {"padding": 1}),
    "few channels, strided": ((1, 2, 19, 30, 41), 32, (3, 3, 3), {"stride": 2, "padding": 1}),
    "one to a group": ((2, 2, 9, 30, 42), 2, (2, 3, 3), {"groups": 2, "stride": (1, 1, 2)}),
    "one tap": ((2, 10, 5, 21, 43), 14, (1, 1, 1), {"groups": 2}),
    "one tap, in several runs": ((1, 270, 3, 7, 9), 7, (1, 1, 1), {}),
    "one tap, many sources": ((1, 384, 3, 7, 9), 40, (1, 1, 1), {}),
    "two targets": ((1, 11, 4, 9, 37), 2, (3, 3, 3), {"padding": 1}),
    "tiny volume, in groups": (
        (2, 200, 2, 3, 3),
        160,
        (3, 3, 3),
        {"stride": 2, "padding": 1, "groups": 2},
    ),
    "tiny volume": ((1, 136, 2, 3, 3), 200, (3, 3, 3), {"padding": 1}),
    "tiny volume, strided": ((2, 100, 3, 4, 5), 130, (3, 3, 3), {"stride": 2, "padding": 1}),
    "one slice": ((2, 72, 1, 2, 2), 100, (3, 3, 3), {"padding": 1}),
    "large kernel": ((1, 45, 6, 7, 7), 40, (3, 7, 7), {"padding": (1, 3, 3)}),
    "large kernel, few channels": ((2, 5, 3, 9, 20), 24, (5, 7, 7), {"padding": (2, 3, 3)}),
    "large kernel, strided": ((2, 38, 7, 7, 8), 20, (3, 7, 7), {"padding": 3, "stride": (1, 2, 2)}),
    "narrow groups": ((2, 33, 4, 21, 23), 22, (1, 3, 3), {"padding": (0, 1, 1), "groups": 11}),
    "dilated": ((1, 70, 8, 15, 16), 84, (3, 3, 3), {"padding": 7, "dilation": 7}),
    "dilated past the volume": (
        (2, 128, 3, 9, 16),
        144,
        (3, 3, 3),
        {"padding": (9, 12, 9), "dilation": 9, "stride": (1, 1, 2), "groups": 2},
    ),
}
# The kernels that each layer is here for, in float32: of its output, its input's gradient and its
# weight's. None where the instruction sets choose differently.
KERNELS = {
    "one channel": ("planar", "planar", "planar"),
    "dense": ("winograd", "winograd", "winograd"),
    "few channels": ("planar", "planar", None),
    "few channels, strided": ("planar", "planar", "direct"),
    "one to a group": ("planar", "planar", "depthwise"),
    "one tap": ("pointwise", "pointwise", "direct"),
    "one tap, in several runs": (None, "pointwise", "direct by sources"),
    "one tap, many sources": ("pointwise", "pointwise", None),
    "two targets": ("planar", "planar", "direct by sources"),
    "tiny volume, in groups": ("unfolded cropped", "unfolded cropped", "unfolded"),
    "tiny volume": ("unfolded", "unfolded", "unfolded"),
    "tiny volume, strided": ("unfolded", "unfolded", "unfolded"),
    "one slice": ("unfolded cropped", "unfolded cropped", None),
    "large kernel": ("skipping 3d", "skipping 3d", None),
    "large kernel, few channels": ("skipping 2d", None, "direct"),
    "large kernel, strided": ("skipping 3d", "unfolded", "direct"),
    "narrow groups": ("planar", "planar", "depthwise"),
    "dilated": ("skipping 3d", "skipping 3d", "skipping 3d"),
    "dilated past the volume": ("skipping 3d cropped", "unfolded cropped", "skipping 3d cropped"),
}
each_layer = pytest.mark.parametrize("name", LAYERS)


def make(name, dtype):
    shape, outputs, kernel, options = LAYERS[name]
    weight = randn(outputs, shape[1] // options.get("groups", 1), *kernel)
    return [t.to(dtype) for t in (randn(*shape), weight, randn(outputs))], options


@each_layer
def test_each_layer_reaches_its_kernels(isa, name):
    (input, weight, _), options = make(name, torch.float32)
    ran = kernels(with_gradients, torchops.conv3d, input, weight, **options)
    found = {op: kernel.partition(" F(")[0] for op, kernel in ran}
    for op, kernel in zip(("conv3d", "conv3d_input", "conv3d_weight"), KERNELS[name], strict=True):
        assert kernel in (None, found[op]), op


@pytest.mark.parametrize("algorithm", ["direct", "depthwise", "winograd"])
def test_an_algorithm_reaches_its_kernels(isa, algorithm):
    (input, weight, _), options = make("dense", torch.float32)
    ran = kernels(with_gradients, torchops.conv3d, input, weight, **options, algorithm=algorithm)
    assert [kernel.split()[0] for _, kernel in ran] == [algorithm] * 3


@each_layer
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16])
def test_results_are_pytorchs(isa, name, dtype):
    tensors, options = make(name, dtype)
    expected = with_gradients(F.conv3d, *(t.double() for t in tensors), **options)
    assert_close(with_gradients(torchops.conv3d, *tensors, **options), expected)


@each_layer
def test_transposed_results_are_pytorchs(name):
    (input, weight, _), options = make(name, torch.float64)
    tensors = F.conv3d(input, weight, **options), weight, randn(input.shape[1])
    expected = with_gradients(F.conv_transpose3d, *tensors, **options)
    assert_close(with_gradients(torchops.conv_transpose3d, *tensors, **options), expected)


@each_layer
def test_same_bits_in_both_formats_and_on_any_threads(isa, name):
    (*volumes, bias), options = make(name, torch.float32)
    expected = with_gradients(torchops.conv3d, *volumes, bias, **options)
    for layout, count in zip(FORMATS, (1, 5), strict=True):
        tensors = [tensor.to(memory_format=layout) for tensor in volumes]
        with threads(count):
            assert_same_bits(with_gradients(torchops.conv3d, *tensors, bias, **options), expected)


@pytest.mark.parametrize("spoiled", [None, "input", "bias", "half the input"])
@pytest.mark.parametrize(("inputs", "outputs", "side"), [(16, 16, 20), (150, 70, 8), (40, 72, 12)])
def test_winograd_has_the_same_bits_however_many_cores_share_it(
    isa, inputs, outputs, side, spoiled
):
    tensors = {
        "input": torch.randn(1, inputs, side, side, side),
        "weight": torch.randn(outputs, inputs, 3, 3, 3),
        "bias": torch.randn(outputs),
    }
    tensors["input"][..., : side // 2, :] = 0
    if spoiled == "half the input":
        tensors["input"][..., : side // 2] = torch.nan
    elif spoiled:
        tensors[spoiled].view(-1)[-5] = torch.inf
    run = partial(
        with_gradients, torchops.conv3d, *tensors.values(), padding=1, algorithm="winograd"
    )
    with threads(1):
        expected = run()
    for count in 5, 16, 64:
        with planned_for(count):
            torch.testing.assert_close(run(), expected, rtol=0, atol=0, equal_nan=True)


def test_an_overflow_beside_zeros_reaches_the_same_taps_on_any_threads(isa):
    input, grad = torch.randn(2, 1, 64, 4, 8, 8)
    input[:, :32], grad[0, 0, :, 2:4, 2:4] = 0, 1e38
    run = partial(
        torchops.conv3d_weight, input, (64, 64, 3, 3, 3), grad, 1, 1, algorithm="winograd"
    )
    with threads(1):
        expected = run()
    with planned_for(16):
        torch.testing.assert_close(run(), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "shape", [(1, 1, 1, 1, 1), (3, 5, 9, 17, 19), (2, 70, 1, 2, 2500)], ids=str
)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
def test_a_constant_input_gives_the_sums_of_the_channels(isa, shape, dtype):
    grad = randn(*shape).to(dtype)
    input = torch.full((), 3, dtype=dtype).expand(shape[0], 1, *shape[2:])
    padded = F.pad(grad, (0, 1))[..., :-1]
    found = [
        torchops.conv3d_weight(input, (shape[1], 1, 1, 1, 1), each).flatten()
        for each in (*(grad.to(memory_format=layout) for layout in FORMATS), padded)
    ]
    assert_close(found[0], 3 * grad.double().sum((0, 2, 3, 4)))
    assert_same_bits(found[1:], found[:1] * 2)
    ran = kernels(torchops.conv3d_weight, input, (shape[1], 1, 1, 1, 1), grad)
    assert ran == {("conv3d_weight", "channel sums")}


def test_a_result_too_large_for_the_cache(isa):
    input, weight, bias = torch.randn(1, 3, 32, 64, 64), torch.randn(33, 3), torch.randn(33)
    expected = weight @ input.view(3, -1) + bias[:, None]
    run = partial(torchops.conv3d, input, weight.view(33, 3, 1, 1, 1), bias)
    assert_close(run().view(33, -1), expected)
    assert kernels(run) == {("conv3d", "pointwise")}


def test_an_inf_among_few_channels_reaches_only_its_own_taps(isa):
    (input, weight, _), options = make("few channels", torch.float32)
    input[1, 0, 4, 7, 0] = torch.inf
    grad = torch.ones(2, 3, *input.shape[2:])
    found = torchops.conv3d_weight(input, weight.shape, grad, **options)
    reached = torch.zeros(weight.shape, dtype=torch.bool)
    reached[:, 0, :, :, :2] = True
    assert torch.equal(found == torch.inf, reached)
    assert found[~reached].isfinite().all()
