"""The convolutions against PyTorch's and Theano's, and on the inputs that break other libraries."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import torchops
from benchmarks.measure import peak_memory
from contract.pytorch import RawCalls
from examples import unet3d
from sample import (
    also_emulated,
    assert_close,
    assert_same_bits,
    golden_cases,
    kernels,
    randn,
    threads,
)
from torchops import _C
from torchops.reference import conv3d as reference

LAST = torch.channels_last_3d
FORMATS = [torch.contiguous_format, LAST]

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def triples(low, high):
    return st.tuples(*[st.integers(low, high)] * 3)


def with_gradients(function, *tensors, **options):
    tensors = [tensor.detach().requires_grad_() for tensor in tensors]
    output = function(*tensors, **options)
    cotangent = torch.arange(output.numel()).view(output.shape).cos().bfloat16().to(output.dtype)
    return output, *torch.autograd.grad(output, tensors, cotangent)


@st.composite
def layers(draw, winograd=False):
    groups = draw(st.sampled_from([1, 1, 2, 19]))
    channels = st.integers(1, 3) if groups > 2 else st.sampled_from([1, 2, 3, 5, 8, 17, 35])
    inputs, outputs = draw(channels), draw(channels)
    kernel = draw(st.tuples(*[st.sampled_from([3, 3, 5, 1])] * 3) if winograd else triples(1, 4))
    stride, dilation = ((1, 1, 1) if winograd else draw(triples(1, top)) for top in (4, 3))
    padding = draw(triples(0, 3))
    size = [
        max((k - 1) * d + 1 - 2 * p, 1) + more
        for k, d, p, more in zip(kernel, dilation, padding, draw(triples(0, 9)), strict=True)
    ]
    tensors = (
        randn(draw(st.integers(1, 2)), groups * inputs, *size),
        randn(groups * outputs, inputs, *kernel),
    )
    tensors = [tensor.to(memory_format=draw(st.sampled_from(FORMATS))) for tensor in tensors]
    return *tensors, {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}


class TestAgainstPyTorch:
    @also_emulated
    @pytest.mark.parametrize("algorithm", ["auto", "direct", "depthwise", "winograd"])
    @settings(max_examples=60)
    @given(data=st.data())
    def test_random_geometry(self, algorithm, data):
        input, weight, options = data.draw(layers(winograd=algorithm == "winograd"))
        tensors = input, weight, randn(len(weight))
        assert_close(
            with_gradients(torchops.conv3d, *tensors, **options, algorithm=algorithm),
            with_gradients(F.conv3d, *tensors, **options),
        )

    @also_emulated
    @settings(max_examples=60)
    @given(layers(), triples(0, 3))
    def test_random_transposed_geometry(self, layer, extra):
        input, weight, options = layer
        limits = map(max, options["stride"], options["dilation"])
        extra = [value % limit for value, limit in zip(extra, limits, strict=True)]
        tensors = F.conv3d(input, weight, **options), weight, randn(input.shape[1])
        try:
            expected = with_gradients(F.conv_transpose3d, *tensors, **options, output_padding=extra)
        except RuntimeError:
            assume(False)
        actual = with_gradients(
            torchops.conv_transpose3d, *tensors, **options, output_padding=extra
        )
        assert_close(actual, expected)

    @settings(max_examples=20)
    @given(layers())
    def test_gradient_functions_and_the_reference(self, layer):
        input, weight, options = layer
        output = F.conv3d(input, weight, **options)
        assert_close(reference.conv3d(input, weight, **options), output)
        for name, args in {
            "conv3d_input": (input.shape, weight, output),
            "conv3d_weight": (input, weight.shape, output),
        }.items():
            expected = getattr(torch.nn.grad, name)(*args, **options)
            assert_close(getattr(torchops, name)(*args, **options), expected)

    @pytest.mark.parametrize(
        ("inputs", "outputs", "size", "kernel", "options"),
        [
            (40, 8, (21, 26, 37), 3, {"stride": 2, "padding": 1}),
            (2, 40, (20, 31, 45), 3, {"stride": (3, 1, 2), "dilation": (2, 9, 1), "padding": 4}),
            (1, 1, (33, 40, 70), 3, {"padding": 1}),
            (70, 2, (25, 25, 25), 1, {"stride": 24}),
            (18, 18, (14, 22, 45), 5, {"groups": 18, "padding": 2}),
            (18, 24, (13, 21, 150), 3, {"padding": 1}),
            (144, 272, (3, 9, 17), 3, {"padding": 1}),
        ],
    )
    def test_volumes_of_many_boxes(self, inputs, outputs, size, kernel, options):
        weight = randn(outputs, inputs // options.get("groups", 1), kernel, kernel, kernel)
        tensors = randn(1, inputs, *size), weight, randn(outputs)
        expected = with_gradients(F.conv3d, *tensors, **options)
        assert_close(with_gradients(torchops.conv3d, *tensors, **options), expected)

    @pytest.mark.parametrize("name", ["conv3d", "conv_transpose3d"])
    @pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
    def test_unbatched_and_complex(self, name, dtype):
        tensors = [torch.randn(s, dtype=dtype) for s in ((3, 4, 5, 6), (3, 3, 2, 3, 2), (3,))]
        expected = with_gradients(getattr(F, name), *tensors, stride=2)
        assert_close(with_gradients(getattr(torchops, name), *tensors, stride=2), expected)

    @pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
    def test_unbatched_and_complex_gradient_functions(self, dtype):
        shapes = (3, 4, 5, 6), (2, 3, 2, 3, 2), (2, 3, 3, 5)
        x, w, grad = (torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes)
        actual = torchops.conv3d_input(x.shape, w, grad), torchops.conv3d_weight(x, w.shape, grad)
        assert_close(actual, torch.autograd.grad(F.conv3d(x, w), (x, w), grad))

    @pytest.mark.parametrize("layout", FORMATS)
    @pytest.mark.parametrize(
        ("kernel", "options"),
        [(3, {"stride": 2, "padding": 1}), (2, {"padding": "same"}), (1, {"stride": (1, 1, 2)})],
    )
    def test_wide_bfloat16_layers(self, layout, kernel, options):
        input = torch.randn(2, 64, 12, 31, 32).bfloat16().to(memory_format=layout)
        tensors = input, torch.randn(96, 64, *[kernel] * 3).bfloat16(), torch.randn(96).bfloat16()
        actual = with_gradients(torchops.conv3d, *tensors, **options)
        assert_close(actual, with_gradients(F.conv3d, *(t.float() for t in tensors), **options))
        assert all(result.is_contiguous(memory_format=layout) for result in actual[:2])

    def test_wide_bfloat16_layers_go_to_the_cpus_own_multipliers(self):
        if not (_C.has_bfloat16_vectors() or _C.has_bfloat16_tiles()):
            pytest.skip("needs a CPU that multiplies bfloat16")
        operands = (
            torch.randn(2, 64, 12, 31, 32).bfloat16(),
            torch.randn(96, 64, 2, 2, 2).bfloat16(),
        )
        assert kernels(torchops.conv3d, *operands) == {("conv3d", "pytorch")}
        assert ("conv3d", "pytorch") not in kernels(torchops.conv3d, *operands, algorithm="direct")

    @pytest.mark.parametrize("channels", [1, 3])
    @pytest.mark.parametrize("layout", FORMATS)
    def test_results_keep_the_memory_format(self, layout, channels):
        input = randn(2, channels, 4, 5, 6).to(memory_format=layout)
        weight = randn(4, channels, 3, 3, 3).to(memory_format=layout)
        for result in with_gradients(torchops.conv3d, input, weight, padding=1):
            assert result.is_contiguous(memory_format=layout)
        output = torchops.conv_transpose3d(input, weight.transpose(0, 1).contiguous())
        assert output.is_contiguous(memory_format=layout)


class TestModules:
    @staticmethod
    def compare(name, *args, call=None, **options):
        torch.manual_seed(0)
        stock = getattr(torch.nn, name)(*args, **options, dtype=torch.float64)
        torch.manual_seed(0)
        ours = getattr(torchops.nn, name)(*args, **options, dtype=torch.float64)
        torch.testing.assert_close(ours.state_dict(), stock.state_dict(), rtol=0, atol=0)
        assert repr(ours) == f"torchops.nn.{stock!r}"
        input = randn(2, args[0], 5, 6, 7)
        results = [with_gradients(module, input, **(call or {})) for module in (ours, stock)]
        assert_close(*results)
        for module in (ours, stock):
            module(input[0]).square().sum().backward()
        assert_close(*([p.grad for p in module.parameters()] for module in (ours, stock)))

    @pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
    @pytest.mark.parametrize("padding", [(1, 0, 2), "same", "valid"])
    def test_padding_modes(self, mode, padding):
        self.compare("Conv3d", 4, 6, (2, 3, 4), padding=padding, padding_mode=mode, groups=2)

    @pytest.mark.parametrize("size", [None, (9, 12, 13), (2, 6, 10, 11, 14)])
    def test_output_size(self, size):
        self.compare("ConvTranspose3d", 4, 6, 3, 2, 1, call={"output_size": size})

    def test_algorithm(self):
        module = torchops.nn.Conv3d(2, 2, 3, stride=2, algorithm="winograd")
        assert "algorithm='winograd'" in repr(module)
        with pytest.raises(ValueError, match="'winograd' needs"):
            module(torch.zeros(2, 5, 5, 5))
        with pytest.raises(ValueError, match=r"nn\.ConvTranspose3d: algorithm must be one of"):
            torchops.nn.ConvTranspose3d(2, 2, 3, algorithm="fast")


@pytest.mark.parametrize("case", golden_cases("conv3d"), ids=lambda case: case["note"])
def test_results_of_theano(case, isa):
    def first(name):
        return case[name].permute(0, 4, 1, 2, 3)

    input, weight, grad, stride = first("V"), first("W"), first("dCdH"), case["d"].tolist()
    tensors = [tensor.detach().requires_grad_() for tensor in (input, weight, case["b"])]
    output = torchops.conv3d(*tensors, stride)
    assert output.permute(0, 2, 3, 4, 1).is_contiguous()
    assert_close(output, first("H"))
    grads = torch.autograd.grad(output, tensors, grad)
    assert_close(grads, [first("grad_V"), first("grad_W"), case["grad_b"]])
    assert_close(torchops.conv3d_weight(input, weight.shape, grad, stride), first("convGrad3D"))
    transposed = torchops.conv_transpose3d(grad, weight, case["b_transp"], stride)
    assert_close(transposed, first("convTransp3D"))
    size = *input.shape[:2], *case["RShape"].tolist()
    # Theano lets the size exceed what the gradient covers, as if the rest of it were zero.
    covering = torch.zeros_like(torchops.conv3d(input.new_zeros(size), weight, stride=stride))
    covering[tuple(map(slice, grad.shape))] = grad
    sized = torchops.conv3d_input(size, weight, covering, stride) + case["b_transp"].view(
        -1, 1, 1, 1
    )
    assert_close(sized, first("convTransp3D_RShape"))


class TestHardCases:
    def test_half_precision_sums_in_float32(self, isa):
        ones = torch.ones(1, 1, 13, 13, 13, dtype=torch.float16)
        assert torchops.conv_transpose3d(ones, ones, padding=12).item() == 2196
        assert torchops.conv3d(ones, ones).item() == 2196
        assert torchops.conv3d_weight(ones, (1, 1, 1, 1, 1), ones).item() == 2196

    @pytest.mark.parametrize(
        "draw", [torch.randn, torch.rand, lambda *s: torch.randn(*s).relu() + 3]
    )
    @pytest.mark.parametrize("signed_weights", [False, True])
    @pytest.mark.parametrize("kernel", [3, 5])
    def test_winograd_error(self, draw, signed_weights, kernel):
        input, grad = draw(1, 48, 12, 16, 20), draw(1, 32, 12, 16, 20)
        weight = (torch.randn if signed_weights else torch.rand)(32, 48, *[kernel] * 3)

        def passes(x, w, g, algorithm):
            options = {"padding": "same", "algorithm": algorithm}
            return (
                torchops.conv3d(x, w, **options),
                torchops.conv3d_input(x.shape, w, g, **options),
                torchops.conv3d_weight(x, w.shape, g, **options),
            )

        exact = passes(input.double(), weight.double(), grad.double(), "direct")
        assert_close(passes(input, weight, grad, "winograd"), exact)

    @pytest.mark.parametrize("algorithm", ["direct", "winograd"])
    def test_long_sums_stay_accurate(self, algorithm):
        input, grad = torch.rand(2, 1, 2, 100, 100, 100)
        actual = torchops.conv3d_weight(input, (2, 2, 3, 3, 3), grad, 1, 1, algorithm=algorithm)
        exact = torchops.conv3d_weight(input.double(), actual.shape, grad.double(), 1, 1)
        assert_close(actual, exact)

    @pytest.mark.parametrize("bad", [torch.nan, torch.inf])
    @pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 1), (1, 20), (2, 10)])
    def test_direct_keeps_a_bad_value_local(self, isa, bad, stride, groups):
        def reached(conv, transposed, weight_gradient, value, **options):
            options |= {"stride": stride, "padding": 1, "groups": groups}
            weight = torch.ones(20, 20 // groups, 3, 3, 3)
            input = torch.zeros(2, 20, 7, 8, 9)
            input[1, 3, 2, 4, 5] = value
            output = conv(input, weight, **options)
            grad = weight_gradient(input, weight.shape, torch.ones_like(output), **options)
            return [t != 0 for t in (output, transposed(input, weight, **options), grad)]

        ours = torchops.conv3d, torchops.conv_transpose3d, torchops.conv3d_weight
        stock = F.conv3d, F.conv_transpose3d, torch.nn.grad.conv3d_weight
        assert all(map(torch.equal, reached(*ours, bad, algorithm="direct"), reached(*stock, 1)))

    @pytest.mark.parametrize(
        ("size", "kernel", "options"),
        [
            (12, 5, {"padding": 2}),
            (40, 5, {"padding": 2}),
            (40, 3, {"padding": 1, "algorithm": "winograd"}),
            (40, 3, {"padding": 1000, "dilation": 1000}),
            (40, 2, {"stride": 1000}),
        ],
    )
    def test_scratch_is_small(self, size, kernel, options):
        input = randn(1, 8, size, size, size).requires_grad_()
        weight = randn(8, 8, kernel, kernel, kernel).requires_grad_()

        def call():
            output = torchops.conv3d(input, weight, **options)
            return output, torch.autograd.grad(output, (input, weight), output)

        with threads(1):
            call()
            assert not peak_memory(call) > 2 * input.nbytes + 8e6

    @pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 1), (1, 24)])
    def test_same_bits_in_both_memory_formats(self, stride, groups):
        tensors = torch.randn(2, 24, 9, 14, 19), torch.randn(24, 24 // groups, 3, 3, 3)
        results = [
            with_gradients(
                torchops.conv3d,
                *(tensor.to(memory_format=layout) for tensor in tensors),
                torch.ones(24),
                stride=stride,
                groups=groups,
            )
            for layout in FORMATS
        ]
        assert_same_bits(*results)

    @also_emulated
    @pytest.mark.parametrize("algorithm", ["auto", "depthwise", "winograd"])
    def test_empty_sums_give_the_bias(self, algorithm):
        bias = randn(2)
        for input, weight in (
            (randn(1, 0, 3, 3, 3), randn(2, 0, 3, 3, 3)),
            (randn(1, 4, 0, 3, 3), randn(2, 4, 3, 3, 3)),
        ):
            results = with_gradients(
                torchops.conv3d, input, weight, bias, padding=2, algorithm=algorithm
            )
            assert_close(results[0], bias.view(2, 1, 1, 1).expand_as(results[0]))
            assert not results[2].any()
        assert torchops.conv3d(randn(1, 2, 3, 3, 3), randn(0, 2, 3, 3, 3)).shape == (1, 0, 1, 1, 1)

    def test_mixed_devices_are_refused(self):
        real, meta = randn(1, 1, 1, 1, 1), randn(1, 1, 1, 1, 1).to("meta")
        for function, args in (
            (torchops.conv3d, (real, meta)),
            (torchops.conv_transpose3d, (real, real, meta.flatten())),
            (torchops.conv3d_input, (real.shape, meta, real)),
            (torchops.conv3d_weight, (real, real.shape, meta)),
        ):
            with pytest.raises(ValueError, match=f"{function.__name__}: .* one device, got cpu"):
                function(*args)

    def test_second_derivatives_are_native(self):
        input, weight = randn(1, 2, 4, 4, 4).requires_grad_(), randn(2, 2, 3, 3, 3).requires_grad_()
        output = torchops.conv3d(input, weight)
        (slope,) = torch.autograd.grad(output.square().sum(), input, create_graph=True)
        with RawCalls() as penalty:
            slope.square().sum().backward()
        names = {op.__name__ for op, _ in penalty.calls}
        assert names == {"conv3d.default", "conv3d_input.default", "conv3d_weight.default"}

    @settings(max_examples=300)
    @given(st.data())
    def test_raw_ops_survive_any_arguments(self, data):
        extreme = st.sampled_from([-(2**63), -(2**31) + 1, -1, 0, 2**31 - 1, 2**62])
        number = st.one_of(*[st.integers(1, 3)] * 3, extreme)
        stride, padding, dilation = (
            data.draw(st.lists(number, min_size=3, max_size=3)) for _ in range(3)
        )
        padding += data.draw(st.sampled_from([[], [-side for side in padding if side > -(2**63)]]))
        layer = stride, padding, dilation, 1, data.draw(st.integers(-1, 3)), False
        input, weight = randn(1, 2, 4, 5, 6), randn(3, 2, *data.draw(triples(1, 3)))
        try:
            output = torch.ops.torchops.conv3d(input, weight, None, *layer)
        except ValueError as error:
            message = str(error)
        else:
            grad_input = torch.ops.torchops.conv3d_input(output, weight, None, input.shape, *layer)
            grad_weight = torch.ops.torchops.conv3d_weight(input, output, weight.shape, *layer)
            energy = output.square().sum()
            assert_close([(grad_input * input).sum(), (grad_weight * weight).sum()], [energy] * 2)
            return
        assert message.startswith("torchops.conv3d: ")

    @pytest.mark.huge
    @pytest.mark.parametrize("algorithm", ["direct", "depthwise", "winograd"])
    def test_more_than_2_to_the_31_elements(self, algorithm):
        groups = 16 if algorithm == "depthwise" else 1
        options = {"padding": 1, "groups": groups, "algorithm": algorithm}
        input = torch.zeros(1, 16, 520, 512, 512, dtype=torch.bfloat16)
        ends = slice(None, 4), slice(-4, None)
        for end in ends:
            input[:, :, end].normal_()
        weight = torch.randn(16, 16 // groups, 3, 3, 3).bfloat16()
        output = torchops.conv3d(input, weight, **options)
        grad = torchops.conv3d_weight(input, weight.shape, output, **options)
        expected = 0
        for end in slice(None, 8), slice(-8, None):
            crop = input[:, :, end].float()
            assert_close(output[:, :, end], torchops.conv3d(crop, weight.float(), **options))
            expected += torchops.conv3d_weight(
                crop, grad.shape, output[:, :, end].float(), **options
            )
        assert_close(grad, expected)


def test_cuda_autocast_does_not_reach_inside_the_op():
    key, seen = torch._C.DispatchKey.AutocastCUDA, []

    class Watch(RawCalls):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op.namespace == "torchops":
                seen.append(torch.is_autocast_enabled("cuda"))
            return op(*args)

    args = randn(1, 1, 2, 2, 2), randn(1, 1, 1, 1, 1), None, [1] * 3, [0] * 3, [1] * 3, 1, 0, False
    with torch._C._SetExcludeDispatchKeyGuard(key, False), Watch():
        assert torch.is_autocast_enabled("cuda")
        torch.ops.torchops.conv3d.default._op_dk(key, *args)
    assert seen == [False]


def test_the_unet_example_learns(capsys):
    pytest.importorskip("nibabel")
    first, last = unet3d.main(["--steps", "6", "--width", "4", "--crop", "16"])
    assert last < first
    assert "stock PyTorch" in capsys.readouterr().out
