"""Winograd mixes the voxels of a tile, yet zeros, infs and NaNs must stay in their place."""

import itertools
import random

import pytest
import torch
import torch.nn.functional as F

import torchops
from sample import assert_close, threads

FORMATS = [torch.contiguous_format, torch.channels_last_3d]
DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
STOCK = {torchops.conv3d: F.conv3d, torchops.conv_transpose3d: F.conv_transpose3d}

both_directions = pytest.mark.parametrize("conv", STOCK, ids=lambda conv: conv.__name__)


def assert_auto_is_winograd(conv, input, weight, **options):
    """The plan depends on the shapes alone, and on dense data each algorithm has its own bits."""
    dense = torch.randn_like(input), torch.randn_like(weight)
    auto, winograd, direct = (
        conv(*dense, **options, algorithm=name) for name in ("auto", "winograd", "direct")
    )
    assert torch.equal(auto, winograd)
    assert not torch.equal(auto, direct)


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def assert_in_place(actual, expected):
    """The same infs and NaNs, and close elsewhere."""
    finite = expected.isfinite()
    assert_identical(actual[~finite].double(), expected[~finite].double())
    assert_close(actual[finite], expected[finite])


def ball(batch, channels, size, radius):
    axis = (torch.arange(size) - (size - 1) / 2).square()
    inside = axis[:, None, None] + axis[:, None] + axis < radius**2
    return torch.randn(batch, channels, size, size, size) * inside


def patchy(rng, *shape):
    """A few boxes of noise, each in some channels of one item, on zeros of either sign."""
    volume = torch.randn(shape) * 0
    for _ in range(rng.choice([0, 1, 2, 4, 8])):
        ends = [sorted(rng.sample(range(size + 1), 2)) for size in shape[1:]]
        volume[rng.randrange(shape[0])][tuple(itertools.starmap(slice, ends))].normal_()
    return volume


def random_layer(rng, transposed):
    """(input, weight, bias), options: over several blocks, vectors and shares of channels."""
    kernel = [rng.choice([1, 3, 3, 5]) for _ in range(3)]
    groups = rng.choice([1, 1, 2, 3])
    sources, targets = rng.choice([(1, 2), (3, 17), (18, 5), (4, 4), (2, 70), (2, 130)])
    padding = [rng.randint(0, taps // 2 if transposed else taps) for taps in kernel]
    size = [taps + rng.randint(0, 8) for taps in kernel]
    if targets < 20:
        size[rng.randrange(3)] += rng.choice([0, 10, 140])
    filters = (groups * sources, targets) if transposed else (groups * targets, sources)
    input = patchy(rng, rng.randint(1, 3), groups * sources, *size)
    tensors = input, torch.randn(*filters, *kernel), torch.randn(groups * targets)
    dtype = rng.choice(DTYPES)
    return [tensor.to(dtype) for tensor in tensors], {"padding": padding, "groups": groups}


def spoil(rng, tensor):
    for _ in range(rng.randint(1, 3)):
        bad = rng.choice([torch.nan, torch.inf, -torch.inf])
        tensor.view(-1)[rng.randrange(tensor.numel())] = bad


@both_directions
@pytest.mark.parametrize("seed", range(24))
def test_random_layers(isa, conv, seed):
    rng = random.Random(seed)
    (input, weight, bias), options = random_layer(rng, conv is torchops.conv_transpose3d)
    if seed % 2:
        spoil(rng, input)
    biased = seed % 3 > 0

    def run(count, layout):
        with threads(count):
            laid_out = (tensor.to(memory_format=layout) for tensor in (input, weight))
            return conv(*laid_out, bias if biased else None, **options, algorithm="winograd")

    output = run(1, FORMATS[0])
    assert_identical(run(3, FORMATS[1]), output)
    bias = bias if biased else torch.zeros_like(bias)
    assert_in_place(output, STOCK[conv](input.double(), weight.double(), bias.double(), **options))
    empty = STOCK[conv]((input != 0).float(), torch.ones(weight.shape), **options) < 0.5
    assert torch.equal(output[empty], bias.view(-1, 1, 1, 1).expand_as(output)[empty])


@pytest.mark.parametrize("seed", range(12))
def test_weight_gradient_skips_only_what_adds_nothing(isa, seed):
    rng = random.Random(seed)
    (input, weight, _), options = random_layer(rng, transposed=False)
    shape = torchops.conv3d(input, weight, **options).shape
    grad = (patchy(rng, *shape) if seed % 2 else torch.randn(shape)).to(input.dtype)

    def run(count):
        with threads(count):
            return torchops.conv3d_weight(
                input, weight.shape, grad, **options, algorithm="winograd"
            )

    assert_identical(run(3), run(1))
    exact = torch.nn.grad.conv3d_weight(input.double(), weight.shape, grad.double(), **options)
    assert_close(run(1), exact)


@pytest.mark.parametrize("side", [0, 1])
def test_weight_gradient_of_zero_times_nan(isa, side):
    input, grad = sides = torch.zeros(2, 1, 2, 12, 12, 12)
    sides[side, 0, :, 5, 6, 7] = torch.nan
    result = torchops.conv3d_weight(input, (2, 2, 3, 3, 3), grad, padding=1, algorithm="winograd")
    assert result.isnan().all()


@pytest.mark.parametrize("kernel", [(3, 3, 3), (5, 1, 3), (1, 5, 5)])
def test_a_lone_empty_field_is_found_anywhere(isa, kernel):
    size, weight = (6, 7, 9), torch.randn(2, 2, *kernel)
    places = list(itertools.product(*map(range, size)))
    input = torch.randn(len(places), 2, *size)
    for item, place in zip(input, places, strict=True):
        field = (
            slice(max(at - k // 2, 0), at + k // 2 + 1) for at, k in zip(place, kernel, strict=True)
        )
        item[(..., *field)] = 0
    output = torchops.conv3d(input, weight, padding="same", algorithm="winograd")
    assert torch.equal(output == 0, F.conv3d(input, weight, padding="same") == 0)


@both_directions
@pytest.mark.parametrize("size", [4, 18], ids=["own weights", "shared weights"])
@pytest.mark.parametrize("bad", [torch.inf, torch.nan])
@pytest.mark.parametrize("operand", [1, 2], ids=["weight", "bias"])
def test_bad_parameters(isa, conv, size, bad, operand):
    tensors = ball(1, 40, size, size / 4), torch.randn(40, 40, 3, 3, 3), torch.randn(40)
    tensors[operand].view(-1)[-2] = bad
    output, direct = (conv(*tensors, padding=1, algorithm=name) for name in ("winograd", "direct"))
    assert_in_place(output, direct)
    assert output.isfinite().flatten(2).all(2).sum() == 39


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("operand", [0, 1], ids=["input", "weight"])
def test_transforms_that_overflow(isa, dtype, operand):
    tensors = [ball(1, 2, 12, 4).sign().to(dtype), torch.ones(2, 2, 3, 3, 3, dtype=dtype)]
    scale = torch.finfo(dtype).max / 1.01
    tensors[1 - operand] /= 64
    expected = F.conv3d(*tensors, padding=1)
    tensors[operand] *= scale
    assert_close(torchops.conv3d(*tensors, padding=1, algorithm="winograd") / scale, expected)


def test_a_nan_leaves_the_bits_of_other_items(isa):
    input, weight = torch.randn(3, 4, 6, 6, 6), torch.randn(4, 4, 3, 3, 3)
    clean = torchops.conv3d(input, weight, algorithm="winograd")
    input[1, 2, 3, 3, 3] = torch.nan
    assert torch.equal(torchops.conv3d(input, weight, algorithm="winograd")[::2], clean[::2])


@both_directions
def test_direct_gives_an_item_the_same_bits_in_any_batch(isa, conv):
    for sources, targets, groups, size in itertools.product([2, 3, 20], [2, 3], [1, 4], [2, 4]):
        input = torch.randn(16, groups * sources, size, size, size)
        filters = (targets, sources) if conv is torchops.conv3d else (sources, targets)
        weight = torch.randn(groups * filters[0], filters[1], 3, 3, 3)
        options = {"padding": 1, "groups": groups, "algorithm": "direct"}
        assert torch.equal(conv(input[:1], weight, **options), conv(input, weight, **options)[:1])


@pytest.mark.parametrize("algorithm", ["auto", "winograd"])
def test_a_mask_is_counted_only_where_it_reaches(isa, algorithm):
    mask = torch.zeros(1, 4, 16, 16, 16)
    mask[..., 5:10, 5:10, 5:10] = 1
    counts = torchops.conv3d(mask, torch.ones(4, 4, 3, 3, 3), padding=1, algorithm=algorithm)
    assert counts.count_nonzero((0, 2, 3, 4)).tolist() == [343] * 4


@pytest.mark.parametrize("layout", FORMATS)
class TestAuto:
    @both_directions
    @pytest.mark.parametrize("bad", [torch.nan, torch.inf])
    def test_one_bad_voxel_reaches_27(self, isa, layout, conv, bad):
        input = torch.randn(1, 16, 16, 16, 16).to(memory_format=layout)
        weight = torch.randn(16, 16, 3, 3, 3)
        assert_auto_is_winograd(conv, input, weight, padding=1)
        input[0, 5, 7, 8, 9] = bad
        output = conv(input, weight, padding=1)
        assert (~output.isfinite()).sum((0, 2, 3, 4)).tolist() == [27] * 16
        assert_in_place(output, STOCK[conv](input, weight, padding=1))

    def test_input_gradient_of_a_masked_loss(self, isa, layout):
        grad, weight = ball(2, 16, 20, 6).to(memory_format=layout), torch.randn(16, 16, 3, 3, 3)
        assert_auto_is_winograd(torchops.conv_transpose3d, grad, weight, padding=1)
        ours = torchops.conv3d_input(grad.shape, weight, grad, padding=1)
        stock = torch.nn.grad.conv3d_input(grad.shape, weight, grad, padding=1)
        assert torch.equal(ours == 0, stock == 0)
        assert_close(ours, stock)

    def test_relu_stays_shut_on_the_background(self, isa, layout):
        scan = ball(1, 16, 20, 5).to(memory_format=layout)
        weights, biases = torch.randn(2, 16, 16, 3, 3, 3) / 20, torch.zeros(2, 16)
        assert_auto_is_winograd(torchops.conv3d, scan, weights[0], padding=1)

        def gradients(conv):
            leaves = [tensor.clone().requires_grad_() for tensor in (scan, weights, biases)]
            features = leaves[0]
            for weight, bias in zip(*leaves[1:], strict=True):
                features = conv(features, weight, bias, padding=1).relu()
            return torch.autograd.grad(features.sum(), leaves)

        assert_close(gradients(torchops.conv3d), gradients(F.conv3d), limit=1e-3)
