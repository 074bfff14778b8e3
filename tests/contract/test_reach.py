"""What an output does not see does not spoil it, though Winograd and the FFT mix whole tiles."""

import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import torchops
from sample import assert_close, kernels, threads

CONVOLUTIONS = {3: F.conv1d, 4: F.conv2d, 5: F.conv3d}
FILLS = [-9999, 1e6, 1e20, -3.4e38, torch.nan, torch.inf, -torch.inf]
by_fft = partial(torchops.fft_conv, method="fft")


def region(rng, tensor):
    """A box in some items and channels, which often reaches an end."""
    ends = [sorted(rng.choice([0, n, rng.randint(0, n)]) for _ in "ab") for n in tensor.shape]
    return tensor[tuple(slice(min(a, b - 1), b) if a < b else slice(None) for a, b in ends)]


def fill(rng, tensor):
    region(rng, tensor).fill_(rng.choice(FILLS))


def spikes(rng, tensor):
    for _ in range(rng.choice([1, 1, 5])):
        last = tensor.numel() - 1
        tensor.view(-1)[rng.choice([0, last, rng.randint(0, last)])] = rng.choice(FILLS)


def silence(rng, tensor):
    axis = rng.randrange(2, tensor.dim())
    start = rng.randrange(tensor.shape[axis])
    tensor.narrow(axis, start, rng.randint(1, tensor.shape[axis] - start)).zero_()


def step(rng, tensor):
    axis = rng.randrange(2, tensor.dim())
    tensor.narrow(axis, 0, rng.randint(1, tensor.shape[axis])).mul_(10 ** rng.uniform(-9, 9))


def fade(rng, tensor):
    tensor *= torch.logspace(0, -rng.uniform(1, 25), tensor.shape[-1])


def spoiled(rng, shape):
    """Noise, signs or a constant, which is the worst case of a low-pass filter."""
    tensor = rng.choice([torch.randn(shape), torch.randn(shape).sign(), torch.full(shape, 0.7)])
    for _ in range(rng.randint(1, 2)):
        rng.choice([fill, spikes, silence, step, fade])(rng, tensor)
    return tensor


def filters(rng, shape):
    """Small, so that no true result overflows."""
    return rng.choice([torch.randn(shape), torch.rand(shape) + 0.1]) / shape[1:].numel() / 8


def field_peaks(linear, data):
    """The largest |data| that each result of `linear` sees, to within a factor of 2. `linear` has
    positive weights, so it counts the elements above each threshold."""
    sizes = data.double().abs().nan_to_num(0, 0)
    peaks = torch.zeros_like(linear(sizes))
    for exponent in sizes[sizes > 0].log2().floor().unique().tolist():
        peaks[linear((sizes >= 2.0**exponent).double()) > 0.5] = 2.0**exponent
    return peaks


def assert_within_reach(actual, exact, peaks, norms, bias=0.0):
    finite = exact.float().isfinite()
    torch.testing.assert_close(actual[~finite], exact[~finite].float(), equal_nan=True)
    allowed = 1e-3 * peaks * norms + 2**-20 * abs(bias) * (peaks > 0) + 1e-44
    assert ((actual - exact).abs() <= allowed)[finite].all()


def per_channel(values, like):
    return values.view(-1, *[1] * (like.dim() - 2))


def check_passes(rng, function, shape, kernel, passes, **layer):
    """Each pass gets spoiled data for the operand that it slides over."""
    stock = partial(CONVOLUTIONS[len(shape)], **layer)
    weight, bias = filters(rng, torch.Size(kernel)), torch.randn(kernel[0])
    ones, groups = torch.ones(kernel, dtype=torch.float64), layer.get("groups", 1)

    def gradient(conv, which, input, weight, grad):
        operands = [input.detach().to(grad.dtype), weight.detach().to(grad.dtype)]
        wanted = operands[which].requires_grad_()
        return torch.autograd.grad(conv(*operands), wanted, grad)[0]

    ours, input = partial(function, **layer), spoiled(rng, shape)
    output = ours(input, weight, bias)
    if function is not torchops.fft_conv:  # whose "auto" may be PyTorch's
        with threads(3):
            assert torch.equal(ours(input, weight, bias).nan_to_num(), output.nan_to_num())
    exact = stock(input.double(), weight.double(), bias.double())
    norms = per_channel(weight.flatten(1).norm(dim=1), output)
    peaks = field_peaks(lambda data: stock(data, ones), input)
    assert_within_reach(output, exact, peaks, norms, per_channel(bias, output))

    grad = spoiled(rng, output.shape)
    found, exact = (
        gradient(f, 0, input, weight, g) for f, g in [(ours, grad), (stock, grad.double())]
    )
    by_input = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    peaks = field_peaks(lambda data: gradient(stock, 0, input, ones, data), grad)
    assert_within_reach(found, exact, peaks, per_channel(by_input.flatten(1).norm(dim=1), input))
    if passes < 3:
        return

    grad = filters(rng, output.transpose(0, 1).shape).transpose(0, 1)
    found, exact = (
        gradient(f, 1, input, weight, g) for f, g in [(ours, grad), (stock, grad.double())]
    )
    peaks = field_peaks(
        lambda data: gradient(stock, 1, data, ones, torch.ones_like(grad).double()), input
    )
    norms = grad.transpose(0, 1).flatten(1).norm(dim=1)
    assert_within_reach(found, exact, peaks, per_channel(norms, weight)[..., None])


@pytest.mark.parametrize("seed", range(30))
def test_conv3d(isa, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    groups, kernel = rng.choice([1, 1, 2]), [rng.choice([1, 3, 3, 3, 5]) for _ in range(3)]
    sources, targets = rng.choice([(1, 3), (4, 4), (16, 16), (18, 5), (2, 70)])
    shape = rng.randint(1, 2), groups * sources, *(taps + rng.randint(1, 9) for taps in kernel)
    layer = {"groups": groups, "padding": [rng.randint(0, taps // 2) for taps in kernel]}
    if seed % 5 == 0:
        layer |= {"stride": rng.randint(1, 2), "dilation": rng.randint(1, 2), "padding": 2}
    conv = partial(torchops.conv3d, algorithm="auto" if seed % 5 < 2 else "winograd")
    check_passes(rng, conv, shape, (groups * targets, sources, *kernel), 2, **layer)


@pytest.mark.parametrize("seed", range(60))
def test_fft_conv(isa, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    rank = rng.choice([1, 1, 2, 3])
    kernel = [rng.randint(1, (200, 12, 5)[rank - 1]) for _ in range(rank)]
    stride, dilation = ([rng.choice([1, 1, 1, 2, 3]) for _ in kernel] for _ in "ab")
    reaches = [(taps - 1) * spacing + 1 for taps, spacing in zip(kernel, dilation, strict=True)]
    groups, sources, targets, batch = (rng.randint(1, 3) for _ in range(4))
    size = [reach + rng.randint(0, (3000, 60, 10)[rank - 1]) for reach in reaches]
    padding = [rng.choice([0, reach // 2, reach - 1, reach + 2]) for reach in reaches]
    layer = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
    shapes = (batch, groups * sources, *size), (groups * targets, sources, *kernel)
    check_passes(rng, by_fft if seed % 4 else torchops.fft_conv, *shapes, 3, **layer)


@pytest.mark.parametrize("value", FILLS)
@pytest.mark.parametrize("where", [slice(10), (7, 8, 9), (slice(0, None, 7),) * 3], ids=str)
def test_no_data_in_a_volume(isa, value, where):
    layer, volume = torchops.nn.Conv3d(16, 16, 3), torch.randn(1, 16, 24, 24, 24)
    clean, marks = layer(volume), torch.zeros(24, 24, 24)
    marks[where] = 1
    unseen = F.max_pool3d(marks[None], 3, 1)[0] == 0
    output = layer(volume.masked_fill(marks == 1, value))
    assert (output - clean)[..., unseen].abs().max() < 1e-4
    assert all("winograd" in kernel for _, kernel in kernels(layer, volume))


@pytest.mark.parametrize("value", [torch.nan, 1e8])
def test_nothing_travels_back_in_time(isa, value):
    signal, kernel = torch.randn(1, 1, 20_000), torch.randn(1, 1, 1001)
    clean = torchops.fft_conv(signal, kernel, padding="causal")
    for at in 10_000, 19_999:
        marked = signal.index_fill(2, torch.tensor(at), value)
        changed = ~((torchops.fft_conv(marked, kernel, padding="causal") - clean).abs() < 1e-3)
        assert changed.nonzero()[:, 2].tolist() == list(range(at, min(at + 1001, 20_000)))


def test_no_data_in_an_image(isa):
    image, kernel = torch.randn(1, 1, 200, 200), torch.rand(1, 1, 31, 31)
    image[..., 90, 100] = -3.4e38
    exact = F.conv2d(image.double(), kernel.double(), padding=15)
    torch.testing.assert_close(
        by_fft(image, kernel, padding=15).double(), exact, rtol=1e-4, atol=1e-3
    )


@pytest.mark.parametrize("scale", [1e-300, 1e12, 1e300])
def test_float64_keeps_its_accuracy_beside_another_scale(isa, scale):
    signal, kernel = torch.randn(1, 2, 4000).double(), torch.randn(3, 2, 100).double()
    signal[..., :2000] *= scale
    output, exact = by_fft(signal, kernel), F.conv1d(signal, kernel)
    assert_close(output[..., :1900] / scale, exact[..., :1900] / scale)
    assert_close(output[..., 2000:], exact[..., 2000:])


@pytest.mark.parametrize("value", [torch.inf, torch.nan])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_bad_weight_reaches_only_its_own_results(isa, value, stride):
    signal, kernel = torch.randn(1, 2, 300, requires_grad=True), torch.randn(2, 2, 20)
    kernel[0, 1, 7] = value
    found = []
    for conv in by_fft, lambda x, w, **layer: F.conv1d(x.double(), w.double(), **layer).float():
        output = conv(signal, kernel, stride=stride)
        grad = torch.autograd.grad(output, signal, torch.full_like(output, 0.5))[0]
        found.append([output, grad[..., 20:-20]])  # at the ends it may or may not meet a zero
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-3, equal_nan=True)


@pytest.mark.parametrize("value", [-9999, 1e6, 1e20, -3.4e38])
@pytest.mark.parametrize("side", [0, 1], ids=["input", "gradient"])
@pytest.mark.parametrize(
    ("conv", "shape", "kernel"),
    [
        (partial(torchops.conv3d, algorithm="winograd"), (2, 16, 21, 14, 14), (16, 16, 3, 3, 3)),
        (by_fft, (2, 2, 3000), (3, 2, 101)),
    ],
    ids=["conv3d", "fft_conv"],
)
def test_zeros_on_one_side_hide_the_other_from_the_weights_gradient(
    isa, conv, shape, kernel, side, value
):
    """As a masked loss hides a no-data value."""
    stock, weight = CONVOLUTIONS[len(shape)], torch.randn(kernel, requires_grad=True)
    input, edge = torch.randn(shape), shape[2] // 3
    grad = torch.randn_like(stock(input, weight))
    if side == 0:
        input[:, :, :edge], grad[:, :, :edge] = value, 0
    else:
        input[:, :, : edge + kernel[2] - 1], grad[:, :, :edge] = 0, value
    exact = torch.autograd.grad(stock(input.double(), weight.double()), weight, grad.double())[0]
    assert_close(torch.autograd.grad(conv(input, weight), weight, grad)[0], exact, limit=1e-4)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 1e20, 0])
def test_a_tap_gets_only_what_it_meets(isa, value):
    """The first slice meets the first taps alone. With 0, it is all that they meet."""
    input, grad = torch.randn(1, 16, 12 if value else 3, 14, 14), torch.rand(1, 16, 10, 12, 12)
    input[:, :, 0], grad = value, grad[:, :, : input.shape[2] - 2]
    found = torchops.conv3d_weight(input, (16, 16, 3, 3, 3), grad, algorithm="winograd")
    exact = torch.nn.grad.conv3d_weight(input.double(), found.shape, grad.double())
    assert_close(found[:, :, 1:], exact[:, :, 1:])
    torch.testing.assert_close(
        found[:, :, 0], exact[:, :, 0].float(), equal_nan=True, atol=0, rtol=1e-4
    )


@pytest.mark.parametrize(("sources", "targets"), [(40, 1), (2, 2), (3, 17)])
def test_a_nan_reaches_only_its_taps_in_the_direct_kernels(isa, sources, targets):
    input, grad = torch.randn(2, sources, 9, 12, 13), torch.randn(2, targets, 7, 10, 11)
    input[1, 0, 0, 0, -1] = torch.nan
    found = torchops.conv3d_weight(input, (targets, sources, 3, 3, 3), grad)
    assert found.isnan().nonzero().tolist() == [[k, 0, 0, 0, 2] for k in range(targets)]


def test_a_huge_weight_does_not_overflow_in_a_transform(isa):
    signal, kernel = torch.randn(1, 1, 3000), 1e36 * torch.randn(1, 1, 100)
    assert_close(by_fft(signal, kernel) / 1e36, F.conv1d(signal.double(), kernel.double()) / 1e36)


@pytest.mark.parametrize("transposed", [False, True])
def test_erosion_counts_exactly(isa, transposed):
    mask, ones = (torch.rand(1, 8, 24, 24, 24) < 0.995).float(), torch.ones(8, 8, 3, 3, 3)
    ones[1:] = torch.randn(7, 8, 3, 3, 3)
    ours, stock = (torchops.conv3d, F.conv3d)
    if transposed:
        ours, stock, ones = torchops.conv_transpose3d, F.conv_transpose3d, ones.transpose(0, 1)
    assert torch.equal(ours(mask, ones)[:, 0], stock(mask, ones)[:, 0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("shape", "kernel"), [((2, 1, 20_000), (1001,)), ((1, 2, 90, 90), (21, 21))]
)
def test_whole_numbers_by_fft(isa, dtype, shape, kernel):
    input = torch.randint(0, 256, shape, dtype=dtype, requires_grad=True)
    weight, bias = torch.randint(-3, 4, (2, shape[1], *kernel), dtype=dtype), torch.tensor([0.5, 3])
    found = []
    for conv in by_fft, CONVOLUTIONS[len(shape)]:
        output = conv(input, weight, bias.to(dtype))
        found.append([output, *torch.autograd.grad(output.sum(), input)])
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_bad_value_does_not_hide_a_huge_one_from_the_other_taps(isa, value):
    input, grad = torch.randn(1, 1, 4000), torch.randn(1, 1, 3900)
    input[..., 0], input[..., 1000], grad[..., 800:1100] = value, 1e30, 0
    weight = torch.randn(1, 1, 101, requires_grad=True)
    found = torch.autograd.grad(by_fft(input, weight), weight, grad)[0]
    assert not found[0, 0, 0].isfinite()
    assert_close(found[..., 1:], F.conv1d(input[..., 1:].double(), grad.double()), limit=1e-4)


@pytest.mark.parametrize("stride", [2**20, 2**40])
def test_a_stride_longer_than_the_input(stride):
    operands = (
        torch.randn(1, 1, 6, 6, 6, requires_grad=True),
        torch.randn(1, 1, 3, 3, 3, requires_grad=True),
    )
    outputs = by_fft(*operands, stride=stride), F.conv3d(*operands, stride=6)
    actual, expected = ([y, *torch.autograd.grad(y.sum(), operands)] for y in outputs)
    assert_close(actual, expected)
