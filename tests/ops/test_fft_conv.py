from functools import partial
from unittest import mock

import pytest
import scipy.signal
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import torchops
from contract import Contract
from contract.pytorch import RawCalls
from sample import Sample, also_emulated, assert_close, assert_same_bits, randn, threads
from torchops.ops.fft_conv import planning, transforms
from torchops.ops.fft_conv.costs import HAS_AVX512
from torchops.ops.fft_conv.problem import Axis, Problem, transform_length
from torchops.reference import fft as reference

by_fft = partial(torchops.fft_conv, method="fft")


def layer(batch, inputs, outputs, size, kernel, groups=1, **options):
    return Sample(
        input=randn(batch, inputs, *size),
        weight=randn(outputs, inputs // groups, *kernel),
        bias=randn(outputs),
        groups=groups,
        **options,
    )


class TestFftConv(Contract):
    op, reference = staticmethod(by_fft), staticmethod(reference.fft_conv)
    differentiable = ("input", "weight", "bias")
    autocast_result = torch.bfloat16

    def samples(self):
        for padding in (0, 3, 40, "valid", "same", "full", "causal"):
            yield layer(2, 3, 4, [37], [6], padding=padding)
        yield layer(2, 2, 3, [3001], [9], stride=3, dilation=2, padding="causal")
        yield layer(1, 2, 2, [2000], [2], stride=7)
        yield layer(2, 5, 5, [33], [33], groups=5, padding="causal")
        yield layer(3, 2, 2, [19], [19])
        yield layer(2, 2, 3, [1], [1])
        yield layer(2, 2, 2, [3], [8], padding="full")
        yield layer(2, 4, 6, [13, 18], [4, 5], groups=2, stride=(2, 1), padding=(1, 3))
        yield layer(1, 3, 6, [150, 7], [3, 1], groups=3, dilation=(2, 3), padding="same")
        yield layer(2, 2, 3, [7, 6, 9], [3, 2, 4], padding="full", stride=2)
        yield layer(1, 2, 2, [70, 5], [66, 2], padding=1)
        yield Sample(input=randn(3, 11, 9), weight=randn(2, 3, 4, 3))
        yield layer(0, 3, 4, [16], [5])

    def small_samples(self):
        yield layer(2, 2, 4, [7], [3], groups=2, stride=2, dilation=2, padding="causal")
        yield Sample(input=randn(2, 3, 4), weight=randn(1, 2, 2, 3), padding="same")

    def large_samples(self):
        yield layer(3, 4, 5, [70, 90], [9, 7], padding=3)
        yield layer(200, 16, 16, [200], [9], groups=16)
        yield layer(4, 64, 64, [4096], [129], groups=64)
        yield layer(2, 2, 3, [20, 22, 24], [5, 5, 5])
        yield layer(1, 1, 1, [70_000], [9], padding="same")
        yield layer(3, 4, 5, [9000], [17], padding=5)
        yield layer(2, 24, 24, [2000], [300], groups=24, padding="causal")

    def resized_samples(self):
        sizes = [(2, 3, 4, [20], [5]), (3, 2, 5, [700], [9]), (4, 4, 2, [33], [31])]
        return [layer(*size, padding="causal") for size in sizes]

    def bad_samples(self):
        good = layer(2, 4, 6, [10], [3])
        yield good.but(input=[1.0]), TypeError, "input must be a tensor"
        yield good.but(bias=1.0), TypeError, "bias must be a tensor"
        yield good.but(stride=1.5), TypeError, "stride must be an integer"
        yield good.but(weight=randn(6, 4)), ValueError, "weight must have 3, 4 or 5 axes"
        yield good.but(input=randn(10)), ValueError, "input must have 2 or 3 axes"
        yield good.but(input=randn(2, 3, 10)), ValueError, "input must have 4 channels"
        yield good.but(input=randn(2, 4, 2)), ValueError, "reach of 3 on a length of 2"
        yield good.but(weight=randn(6, 4, 0)), ValueError, "must not be empty"
        yield good.but(bias=randn(5)), ValueError, r"bias must have shape \(6,\)"
        yield good.but(weight=good["weight"].float()), ValueError, "weight must be torch.float64"
        yield good.map(torch.Tensor.long), ValueError, "float or complex dtype"
        yield good.but(groups=4), ValueError, "groups must divide"
        yield good.but(groups=0), ValueError, "groups must divide"
        yield good.but(stride=0), ValueError, "must be positive"
        yield good.but(dilation=(1, 1)), ValueError, "dilation must be a number or 1 of them"
        yield good.but(padding=-1), ValueError, "must not be negative"
        for name in "padding", "stride", "dilation":
            for huge in 2**61, 2**63 - 1, 2**70:
                yield good.but(**{name: huge}), ValueError, f"{name} is too large"
        yield good.but(padding="wrap"), ValueError, "padding must be numbers or one of"
        yield good.but(padding="same", stride=2), ValueError, "stride must be 1"
        yield good.but(method="fast"), ValueError, "method must be one of"


contract = TestFftConv()


@st.composite
def layers(draw):
    rank = draw(st.integers(1, 3))

    def numbers(low, high, count=rank):
        return [draw(st.integers(low, high)) for _ in range(count)]

    kernel, dilation, stride = numbers(1, 6 - rank), numbers(1, 3), numbers(1, 4)
    padding = draw(st.sampled_from([numbers(0, 5), "valid", "same", "full", "causal"]))
    spare = numbers(0, (90, 25, 8)[rank - 1])
    size = [(k - 1) * d + 1 + s for k, d, s in zip(kernel, dilation, spare, strict=True)]
    batch, groups, inputs, outputs = numbers(1, 3, 4)
    options = {"stride": 1 if padding == "same" else stride, "dilation": dilation}
    shape = batch, groups * inputs, groups * outputs, size, kernel, groups
    sample = layer(*shape, padding=padding, **options)
    # If every output sees only padding the gradients are zero, and no error is relative.
    assume(reference.fft_conv(**sample.but(bias=None)).any())
    return sample


@settings(max_examples=60)
@given(layers(), st.sampled_from(["auto", "fft", "direct"]))
def test_random_geometry_agrees_with_pytorch(sample, method):
    actual = contract.run(partial(torchops.fft_conv, method=method), sample)
    assert_close(actual, contract.run(reference.fft_conv, sample), sample)


@settings(max_examples=40)
@given(layers())
def test_random_geometry_on_the_native_route(sample):
    """Layers this small would go to PyTorch."""
    with (
        mock.patch("torchops.ops.fft_conv.functions.suits_native", return_value=True),
        mock.patch("torchops.ops.fft_conv.functions.plan", return_value=None),
        mock.patch.dict("torchops.ops.fft_conv._routes", clear=True),
    ):
        assert route(torchops.fft_conv, **sample) == "native"
        actual = contract.run(torchops.fft_conv, sample)
    assert_close(actual, contract.run(reference.fft_conv, sample), sample)


@also_emulated
@settings(max_examples=120)
@given(layers(), st.randoms(use_true_random=False), st.sampled_from([1, 100, 2000]))
def test_every_tiling_gives_the_same_result(sample, random, piece):
    def any_sizes(problem):
        return [random.randint(axis.reach, axis.whole + 2) for axis in problem.axes]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planning, "_cheapest_sizes", any_sizes)
        for name in "PIECE", "GPU_PIECE":
            patch.setattr(planning, name, piece * sample["weight"].dim() ** 2)
        planning.plan.cache_clear()
        try:
            contract.check(sample)
        finally:
            planning.plan.cache_clear()


def test_on_a_gpu_only_the_name_brings_the_fft():
    axes = (Axis(16384, 1024, 1, 0, 0, 1),)
    problem = Problem(8, 1, 16, 16, axes, torch.float32, on_gpu=True)
    assert planning.plan(problem, "auto", True) is None
    assert planning.plan(problem, "fft", True) is not None


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(1, 9), st.integers(0, 20)), min_size=1, max_size=3))
def test_agrees_with_scipy(axes):
    kernel, signal = randn(*(k for k, _ in axes)), randn(*(k + more for k, more in axes))
    for mode in ("valid", "full"):
        expected = torch.tensor(scipy.signal.correlate(signal, kernel, mode, method="direct"))
        assert_close(by_fft(signal[None], kernel[None, None], padding=mode)[0], expected)


def test_complex_input():
    sample = layer(2, 4, 2, [20], [5], groups=2, stride=2, padding=1)
    sample = sample.map(lambda t: torch.complex(t, torch.randn_like(t)))
    assert_close(contract.run(by_fft, sample), contract.run(F.conv1d, sample))


def test_bfloat16():
    signal, kernel = torch.tensor([[1.0, 2, 3]]), torch.ones(1, 1, 2)
    assert by_fft(signal.bfloat16(), kernel.bfloat16(), padding="full").tolist() == [[1, 3, 5, 3]]


def test_direct_keeps_an_outlier_to_itself():
    signal = torch.tensor([[1.0] * 7 + [1e8]])
    output = torchops.fft_conv(signal, torch.ones(1, 1, 2), padding="causal", method="direct")
    assert output[0, :4].tolist() == [1, 2, 2, 2]


def test_a_nan_stays_in_its_batch_item_and_group():
    sample = layer(3, 4, 4, [50], [7], groups=2)
    expected = by_fft(**sample)
    sample["input"][1, 0, 20] = torch.nan
    actual = by_fft(**sample)
    actual[1, :2] = expected[1, :2]
    assert_same_bits(actual, expected)


def transformed_elements(function):
    """How many reals go into forward transforms, and the most in one."""
    with mock.patch.object(transforms, "_cut_spectra", wraps=transforms._cut_spectra) as cut:
        function()
    shapes = [call.args[0].shape for call in cut.call_args_list]
    return 2 * sum(shape.numel() for shape in shapes), 2 * max(shape[1] for shape in shapes)


def test_no_transform_is_done_twice():
    sample = layer(2, 3, 5, [64], [33])
    total, size = transformed_elements(lambda: contract.run(by_fft, sample))
    assert total == size * (2 * 3 + 3 * 5 + 2 * 5)  # input, weight and gradient


def test_a_short_kernel_gets_short_transforms():
    sample = layer(1, 1, 1, [1_000_003], [31])
    total, size = transformed_elements(lambda: by_fft(**sample))
    assert size <= 4096
    assert total < 1.2e6


def route(function, *args, **options):
    with RawCalls() as recorded:
        function(*args, **options)
    names = " ".join(str(op) for op, _ in recorded.calls)
    return "fft" if "fft_conv" in names else "native" if "conv3d" in names else "pytorch"


@pytest.mark.parametrize(
    ("length", "kernel", "expected"),
    [(4096, 1, "native"), (4096, 3, "native"), (4096, 257, "fft"), (9, 3, "native")],
)
def test_auto_goes_by_cost(length, kernel, expected):
    input, weight = torch.randn(2, 16, length), torch.randn(16, 16, kernel)
    assert route(torchops.fft_conv, input, weight) == expected
    # Where `enable` would send PyTorch's call to the FFT, which depends on the CPU, ours runs it.
    direct = {1: ["native"], 3: ["pytorch"], 257: ["native", "pytorch"]}[kernel]
    assert route(torchops.fft_conv, input, weight, method="direct") in direct


def test_auto_counts_the_weights_gradient():
    kernel = 15 if HAS_AVX512 else 11
    module = torchops.nn.FFTConv2d(64, 64, kernel, padding="same", groups=64)
    for training, expected in ((False, "native"), (True, "fft")):
        with torch.set_grad_enabled(training):
            assert route(module, torch.randn(4, 64, 56, 56)) == expected


def test_auto_leaves_pytorch_large_weights_that_are_used_little():
    input, weight = torch.randn(2, 512, 9), torch.randn(512, 512, 3)
    assert route(torchops.fft_conv, input, weight) == "pytorch"


@pytest.mark.parametrize(("inputs", "size", "kernel"), [(64, 14, 3), (1, 32, 27)])
def test_auto_leaves_pytorch_what_it_does_faster(inputs, size, kernel):
    input, weight = torch.randn(4, inputs, size, size), torch.randn(64, inputs, kernel, kernel)
    assert route(torchops.fft_conv, input, weight) == "pytorch"


@pytest.mark.parametrize(("length", "expected"), [(400, "pytorch"), (40_000, "native")])
def test_auto_leaves_pytorch_what_it_finishes_within_our_set_up(length, expected):
    assert route(torchops.fft_conv, **layer(3, 2, 2, [length], [5], 2)) == expected


@pytest.mark.parametrize(
    ("dtype", "sizes", "stride", "padding"),
    [
        (torch.bfloat16, (5, 68, 68, [2, 3, 3], [3, 3, 3]), (1, 2, 2), 1),
        (torch.bfloat16, (2, 16, 16, [5, 6, 9], [7, 2, 3]), (1, 2, 2), (6, 0, 1)),
        (torch.bfloat16, (5, 16, 1, [1], [5]), 2, 2),
        (torch.float16, (5, 16, 1, [1], [5]), 2, 2),
        (torch.float32, (32, 4, 8, [33, 33], [1, 1]), 3, 0),
        (torch.float32, (32, 8, 16, [32, 32], [1, 1]), 2, 0),
    ],
    ids=str,
)
@pytest.mark.parametrize("method", ["auto", "direct"])
def test_the_wrong_weight_gradients_of_onednn_are_avoided(dtype, sizes, stride, padding, method):
    sample = layer(*sizes, stride=stride, padding=padding).map(lambda t: t.to(dtype))
    conv = partial(torchops.fft_conv, method=method)
    assert route(conv, **sample) != "pytorch"
    assert_close(contract.run(conv, sample), contract.expected(sample), sample)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("size", "kernel"), [([56, 56], 13), ([3136], 3), ([56, 56], 3), ([14, 14, 16], 3)], ids=str
)
def test_short_depthwise_kernels_run_natively(dtype, size, kernel):
    sample = layer(2, 64, 64, size, [kernel] * len(size), groups=64, padding="same")
    assert route(torchops.fft_conv, **sample.map(lambda t: t.to(dtype))) == "native"


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_the_native_route_eagerly_and_inside_the_op(rank):
    sample = layer(2, 12, 24, [9] * rank, [4] * rank, 12, stride=2, dilation=2, padding="causal")
    assert route(torchops.fft_conv, **sample) == "native"
    options = [2] * rank, [6] * rank, [0] * rank, [2] * rank, 12, "auto", True, 0, 0

    def raw(input, weight, bias, **_):
        return torch.ops.torchops.fft_conv(input, weight, bias, *options)

    for function in (torchops.fft_conv, raw):
        assert_close(contract.run(function, sample), contract.run(reference.fft_conv, sample))


def test_the_native_route_keeps_channels_last():
    input = torch.randn(2, 8, 9, 9).contiguous(memory_format=torch.channels_last)
    for data in (input, input.contiguous()):
        weight = torch.randn(8, 1, 3, 3)
        expected = F.conv2d(data, weight, groups=8)
        assert torchops.fft_conv(data, weight, groups=8).stride() == expected.stride()


def test_the_native_route_has_the_same_bits_at_any_thread_count():
    sample = layer(2, 32, 32, [40, 40], [5, 5], groups=32).map(torch.Tensor.float)
    with threads(1):
        expected = contract.run(torchops.fft_conv, sample)
    for count in (2, 3, 8):
        with threads(count):
            assert_same_bits(contract.run(torchops.fft_conv, sample), expected)


@pytest.mark.parametrize(("method", "padding"), [("auto", "same"), ("direct", "causal")])
def test_compiled_methods_serve_all_sizes(method, padding):
    torch.compiler.reset()
    graph = torch.compile(torchops.fft_conv, fullgraph=True, dynamic=True, backend="aot_eager")
    compiled = partial(graph, method=method)
    first, second = (
        layer(*sizes, padding=padding) for sizes in [(2, 3, 4, [9], [6]), (3, 4, 5, [3000], [301])]
    )
    assert_close(contract.run(compiled, first), contract.run(reference.fft_conv, first))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(contract.run(compiled, second), contract.run(reference.fft_conv, second))


def test_compiled_module():
    module, input = torchops.nn.FFTConv2d(2, 3, 5, padding="same", method="fft"), randn(2, 2, 9, 8)
    compiled = torch.compile(module.double(), fullgraph=True, backend="aot_eager")
    assert_same_bits(compiled(input), module(input))


def test_vmap_over_an_empty_batch():
    sample = layer(2, 2, 3, [9], [4])
    for name, tensor in sample.tensors().items():
        mapped = torch.vmap(lambda value, name=name: by_fft(**sample.but(**{name: value})))
        assert mapped(tensor.expand(0, *tensor.shape)).shape == (0, 2, 3, 6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_spectra_multiply_as_polynomials_do(isa, dtype):
    """Times x, a polynomial modulo x^N + 1 moves on by one, and its end comes back negated."""
    cut, paste = torch.ops.torchops._cut_spectra, torch.ops.torchops._paste_spectra
    for length in sorted({transform_length(int(1.09**power)) for power in range(135)}):
        signal, grid = torch.zeros(1, 2, length, dtype=dtype), [length, 1, 0, 0, length, 1]
        signal[0, 0], signal[0, 1, 1] = randn(length), 1
        spectra = torch.empty(2, length // 2, dtype=dtype.to_complex())
        cut(spectra, signal.new_empty(2), signal, grid, 0)
        moved = torch.empty(1, 1, length, dtype=dtype)
        paste(moved, spectra.prod(0, keepdim=True), None, grid, 0, False)
        assert_close(moved[0, 0], torch.cat([-signal[0, 0, -1:], signal[0, 0, :-1]]).double())


def test_transforms_refuse_bad_grids():
    signal, good = torch.zeros(2, 3, 10), [8, 2, 5, 1, 8, 1]
    paste = torch.ops.torchops._paste_spectra

    def cut(spectra, *args, tiles=12):
        torch.ops.torchops._cut_spectra(spectra, torch.empty(tiles), *args)

    room = partial(torch.zeros, dtype=torch.complex64)
    calls = [partial(cut, room(2, 16), signal, good, first) for first in (-1, 11)]
    for field, value in [(0, 7), (0, 33), (1, -1), (2, 2**62), (3, -1), (4, 0), (5, 2)]:
        grid = [*good[:field], value, *good[field + 1 :]]
        calls.append(partial(cut, room(1, 16), signal, grid, 0))
    calls.append(partial(cut, room(1, 16), signal, good[:5], 0))
    for spectra in room(2, 8), room(2, 7 * 16), room(2, 32)[:, ::2], torch.zeros(2, 16):
        calls.append(partial(paste, signal, spectra, None, good, 0, False))
    calls.append(partial(paste, signal, room(2, 16), torch.zeros(2), good, 0, False))
    calls.append(partial(cut, room(2, 16), signal, good, 3, tiles=4))
    for call in calls:
        with pytest.raises(RuntimeError, match=r"^\[ValueError\] torchops\.fft_conv"):
            call()


def test_a_call_is_checked_even_after_one_like_it():
    good = layer(2, 4, 6, [10], [3], stride=(1,))
    torchops.fft_conv(**good)
    for change in {"stride": (1.0,)}, {"bias": randn(5)}, {"weight": good["weight"].float()}:
        with pytest.raises((TypeError, ValueError), match=r"torchops\.fft_conv"):
            torchops.fft_conv(**good.but(**change))
    narrow = good.map(torch.Tensor.float)
    torchops.fft_conv(**narrow)
    with torch.autocast("cpu"):
        assert torchops.fft_conv(**narrow).dtype == torch.bfloat16


def test_large_spectra_are_computed_again_and_not_kept(monkeypatch):
    sample = layer(2, 3, 5, [71], [33])
    monkeypatch.setattr("torchops.ops.fft_conv.functions._MOST_KEPT_REALS", 0)
    total, size = transformed_elements(lambda: contract.check(sample))
    assert total == size * (2 * 2 * 3 + 3 * 5 + 2 * 5)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("options", [{"padding": "same"}, {"padding": 2, "stride": 2, "groups": 2}])
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_modules_replace_pytorchs(rank, mode, options):
    def build(kind, **more):
        torch.manual_seed(0)
        return kind(2, 4, 4, padding_mode=mode, dtype=torch.float64, **options, **more)

    ours = build(getattr(torchops.nn, f"FFTConv{rank}d"), method="fft")
    theirs = build(getattr(torch.nn, f"Conv{rank}d"))
    assert_same_bits(ours.state_dict(), theirs.state_dict())
    theirs.load_state_dict(ours.state_dict())
    input = randn(2, 2, *[7] * rank)
    assert_close(ours(input), theirs(input))


def test_module_options():
    module = torchops.nn.FFTConv1d(2, 3, 5, padding="causal")
    assert module(torch.randn(2, 9)).shape == (3, 9)
    assert "padding=causal, method='auto'" in repr(module)
    with pytest.raises(ValueError, match="FFTConv2d: method must be one of"):
        torchops.nn.FFTConv2d(2, 3, 5, method="fast")
    with pytest.raises(ValueError, match="padding must be numbers or one of"):
        torchops.nn.FFTConv2d(2, 3, 5, padding="wrap")
