import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.profiler import ProfilerActivity, profile

import torchops
from contract import Contract
from sample import Sample, also_emulated, assert_close, assert_same_bits, cast, kernels
from torchops._wiring.private import run_bare_kernel
from torchops.reference import fft as reference

raw = torch.ops.torchops.fft_product

# frequencies, m, k, n: around the edges of vectors, tiles, panels and runs of depth
EDGES = [
    *[(17, m, 3, n) for m, n in zip(range(1, 10), (1, 2, 7, 8, 9, 16, 17, 25, 33), strict=True)],
    *[(f, 4, 5, 3) for f in (1, 7, 8, 9, 15, 16, 33, 300)],
    *[(9, 5, k, 6) for k in (1, 8, 9, 64, 65, 130)],
    *[(35, *sizes) for sizes in [(2, 2, 2), (4, 4, 4), (3, 8, 1), (1, 7, 1), (8, 2, 8)]],
    (8, 67, 2, 70),
    (8, 50, 66, 2),
    (1, 200, 3, 5),
    (8, 400, 1, 1),
    *[(3, m, k, 1) for m, k in [(1, 16), (4, 23), (7, 64), (9, 301)]],
    *[(3, 6, k, 16 * k + 3) for k in (2, 4)],
    *[(0, 2, 3, 4), (9, 0, 3, 4), (9, 2, 0, 4), (9, 2, 3, 0)],
]
LARGE = [(150, 9, 20, 11), (1, 130, 70, 45), (8, 70, 66, 9), (4001, 2, 3, 2), (2, 301, 130, 1)]


def crandn(*shape):
    return torch.randn(shape, dtype=torch.complex128)


def stacks(frequencies, m, k, n):
    return Sample(a=crandn(frequencies, m, k), b=crandn(frequencies, k, n))


def spectra(frequencies, m, k, n):
    return Sample(input=crandn(m, k, frequencies), weight=crandn(k, n, frequencies))


def pairs(sample):
    return sample.map(torch.view_as_real)


class TestFftProduct(Contract):
    op, reference = staticmethod(torchops.fft_product), staticmethod(reference.fft_product)
    differentiable = ("a", "b")
    dtypes = (torch.float32, torch.float64)
    autocast_result = torch.float32

    def convert(self, sample, dtype, device):
        if dtype == torch.bfloat16:  # there is no such complex dtype, so autocast starts from this
            dtype = torch.float32
        return super().convert(sample, dtype, device)

    def samples(self):
        yield from (stacks(*sizes) for sizes in EDGES)
        yield Sample(a=crandn(3, 4), b=crandn(4, 2))
        yield Sample(a=crandn(5, 9, 2, 3), b=crandn(3, 4))
        yield Sample(a=crandn(5, 1, 1, 3), b=crandn(2, 1, 9, 3, 4))
        yield Sample(a=crandn(0, 3, 2, 3), b=crandn(3, 3, 4))

    def small_samples(self):
        return [Sample(a=crandn(2, 1, 2, 3), b=crandn(2, 3, 2))]

    def large_samples(self):
        return [stacks(*sizes) for sizes in LARGE]

    def cuda_samples(self):
        return [stacks(3, 35, 19, 33), Sample(a=crandn(2, 17, 18), b=crandn(18, 20))]

    def resized_samples(self):
        return [stacks(11, 5, 3, 4), stacks(20, 2, 6, 9), stacks(3, 7, 7, 7)]

    def bad_samples(self):
        good = stacks(4, 2, 3, 5)
        yield good.but(a=[1.0]), TypeError, "a must be a tensor"
        yield good.but(b=crandn(4, 2, 5)), ValueError, r"b must have 3 rows.*\(4, 2, 5\)"
        yield good.but(b=crandn(3, 3, 5)), ValueError, "must broadcast"
        yield good.but(b=crandn(3)), ValueError, "b must have two matrix axes"
        yield good.but(b=good["b"].cfloat()), ValueError, "b must be complex128, got complex64"
        yield good.map(torch.real), ValueError, "a must be complex, or real with a last axis of 2"
        yield pairs(good).map(torch.Tensor.int), ValueError, "a must be float32.*got int32"


class TestSpectralProductOfPairs(Contract):
    op = staticmethod(torchops.spectral_product)
    reference = staticmethod(reference.spectral_product)
    differentiable = ("input", "weight")
    autocast_result = torch.float32  # like a complex einsum, it is left alone

    def samples(self):
        yield from (pairs(spectra(*sizes)) for sizes in EDGES)
        yield pairs(Sample(input=crandn(2, 3), weight=crandn(3, 4)))
        yield pairs(Sample(input=crandn(2, 3, 4, 3, 5), weight=crandn(3, 2, 4, 3, 5)))
        yield pairs(Sample(input=crandn(2, 3, 6, 19), weight=crandn(3, 2, 1, 19)))
        yield pairs(Sample(input=crandn(2, 3, 9, 1), weight=crandn(3, 2, 9, 5)))

    def small_samples(self):
        return [pairs(Sample(input=crandn(2, 2, 2, 4), weight=crandn(2, 1, 1, 4)))]

    def large_samples(self):
        return [pairs(spectra(*sizes)) for sizes in [*LARGE, (3, 1, 150, 70)]]

    def resized_samples(self):
        return [pairs(spectra(*sizes)) for sizes in [(11, 5, 3, 4), (20, 2, 6, 9), (3, 7, 7, 7)]]

    def bad_samples(self):
        good = spectra(4, 2, 3, 5)
        yield good.but(weight=None), TypeError, "weight must be a tensor"
        yield good.but(weight=crandn(5, 3, 4)), ValueError, "weight must have 3 input channels"
        yield good.but(weight=crandn(3, 5, 6)), ValueError, "must broadcast"
        yield good.but(weight=crandn(3, 5, 1, 4)), ValueError, "as many frequency axes"


def filters(frequencies, batch, channels):
    return Sample(input=crandn(batch, channels, frequencies), weight=crandn(channels, frequencies))


class TestFilterPerChannel(TestSpectralProductOfPairs):
    def samples(self):
        sizes = [(1, 1, 1), (7, 2, 3), (33, 5, 4), (300, 70, 2), (1100, 3, 2), (0, 2, 3), (4, 0, 3)]
        yield from (pairs(filters(*each)) for each in sizes)
        yield pairs(Sample(input=crandn(2, 3), weight=crandn(3)))
        yield pairs(Sample(input=crandn(3, 3, 3, 19), weight=crandn(3, 1, 19)))

    def small_samples(self):
        return [pairs(filters(3, 2, 2))]

    def large_samples(self):
        return [pairs(filters(*sizes)) for sizes in [(4001, 3, 9), (130, 301, 2)]]

    def resized_samples(self):
        return [pairs(filters(*sizes)) for sizes in [(11, 5, 3), (20, 2, 6), (3, 7, 9)]]

    def bad_samples(self):
        good, shapes = filters(4, 2, 3), r"\(2, 3, 4\), weight must have shape .*, got"
        yield good.but(weight=crandn(1, 4)), ValueError, shapes
        yield good.but(weight=crandn(3, 5)), ValueError, shapes
        yield good.but(weight=good["weight"].cfloat()), ValueError, "weight must be complex128"


def test_a_long_convolution_is_the_rfft_formula(isa):
    u, k = torch.randn(2, 3, 500), torch.randn(3, 500)

    def by(product):
        def convolve(u, k):
            return torch.fft.irfft(product(*(torch.fft.rfft(t, 1000) for t in (u, k))))[..., :500]

        return gradients(convolve, u, k)

    def flipped(u, k):
        return torchops.fft_conv(u, k.flip(-1)[:, None], padding="causal", groups=3)

    assert_close(gradients(flipped, u, k), by(torch.mul))
    assert_close(by(torchops.spectral_product), by(torch.mul))


@pytest.mark.parametrize("dtype", [torch.complex128, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("first", [False, True])
def test_the_lowering_is_the_op(dtype, first):
    lowering = torchops.decompositions()[raw.default]
    a, b = crandn(2, 3, 4, 1), crandn(3, 5, 4, 6)
    a, b = (t if first else t.permute(2, 3, 0, 1) for t in (a, b))
    a, b = (t.conj() if dtype.is_complex else torch.view_as_real(t).to(dtype) for t in (a, b))
    for *flags, frequencies in itertools.product([False, True], [False, True], [None, [1, 6]]):
        args = a, b, *flags, first, frequencies
        assert_close(lowering(*args), raw(*args), limit=1e-10 if dtype.itemsize > 2 else 4e-3)
        assert lowering(*args).stride() == raw(*args).stride()


def gradients(function, *inputs):
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    output = function(*inputs)
    generator = torch.Generator(output.device).manual_seed(1)
    grad = torch.randn(output.shape, dtype=output.dtype, generator=generator)
    return [output, *torch.autograd.grad(output, inputs, grad)]


@st.composite
def operand(draw, frequencies, rows, columns):
    """Broadcast, permuted in memory, sliced and lazily conjugated, each at random."""
    shape = [size if draw(st.integers(0, 3)) else 1 for size in frequencies]
    shape = [*shape[draw(st.integers(0, 1)) :], rows, columns]
    order = draw(st.permutations(range(len(shape))))
    stored = crandn(*(shape[axis] + draw(st.integers(0, 1)) for axis in order))
    tensor = stored.permute(sorted(range(len(shape)), key=order.__getitem__))
    tensor = tensor[tuple(map(slice, shape))]
    return tensor.conj() if draw(st.booleans()) else tensor


@also_emulated
@settings(max_examples=150)
@given(st.data())
def test_random_geometry_agrees_with_matmul(data):
    frequencies = data.draw(st.lists(st.integers(1, 19), max_size=3))
    m, k, n = (data.draw(st.integers(1, 10)) for _ in range(3))
    a, b = data.draw(operand(frequencies, m, k)), data.draw(operand(frequencies, k, n))
    assert_close(gradients(torchops.fft_product, a, b), gradients(torch.matmul, a, b))


@pytest.mark.parametrize("conjugated", ["", "a", "b", "ab"])
@pytest.mark.parametrize("columns", [1, 3])
def test_few_long_columns(isa, conjugated, columns):
    a, b = crandn(5, 7, 60)[..., 1:54], crandn(5, columns, 53).mT
    a, b = a.conj() if "a" in conjugated else a, b.conj() if "b" in conjugated else b
    assert_close(gradients(torchops.fft_product, a, b), gradients(torch.matmul, a, b))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_16_bit_matrices_round_once(isa, dtype):
    contract = TestFftProduct()
    for sample in contract.samples():
        contract.check(pairs(sample).map(lambda t: t.to(dtype)))


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize(
    "sizes", [(20, 5, 9, 11), (35, 2, 3, 2), (531, 5, 1, 1), (19, 1, 3, 1)], ids=str
)
def test_conjugation_flags(isa, first, sizes):
    a, b = (cast(t, torch.float32) for t in (spectra if first else stacks)(*sizes).values())
    product = reference.spectral_product if first else reference.fft_product
    for flags in itertools.product([False, True], repeat=2):

        def expected(*operands, flags=flags):
            return product(*(t.conj() if f else t for t, f in zip(operands, flags, strict=True)))

        actual = gradients(lambda x, y, flags=flags: raw(x, y, *flags, first, None), a, b)
        assert_close(actual, gradients(expected, a, b), flags)


def test_kept_modes_of_a_spectrum(isa):
    spectrum = torch.fft.rfft2(torch.randn(3, 4, 20, 30))
    weight = torch.randn(4, 5, 6, 7, dtype=torch.complex64)
    for modes in (spectrum[:, :, :6, :7], spectrum[:, :, -6:, :7], spectrum[:, :, :12:2, :14:2]):
        expected = gradients(lambda x, w: torch.einsum("bixy,ioxy->boxy", x, w), modes, weight)
        assert_close(gradients(torchops.spectral_product, modes, weight), expected)


def test_views_are_not_materialised():
    a = crandn(40, 6, 5, 4)[:, :3].conj().requires_grad_()
    b = crandn(3, 7, 4).mH.requires_grad_()
    grad = crandn(40, 3, 5, 7).conj()
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiled:
        output = torchops.fft_product(a, b)
        grads = torch.autograd.grad(output, (a, b), grad)
    allocated = sum(max(event.self_cpu_memory_usage, 0) for event in profiled.events())
    assert allocated == sum(tensor.nbytes for tensor in (output, *grads))


def test_compiled_with_a_lazy_conjugate():
    a, b = stacks(5, 2, 3, 3).values()

    def function(x, y):
        return torchops.fft_product(x.conj(), y.mH)

    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_close(gradients(compiled, a, b), gradients(lambda x, y: x.conj() @ y.mH, a, b))


def test_a_nan_stays_at_its_frequency(isa):
    sample = spectra(21, 3, 4, 5)
    expected = torchops.spectral_product(**sample)
    sample["input"][1, 2, 7] = torch.nan
    actual = torchops.spectral_product(**sample)
    assert actual[1, :, 7].isnan().all()
    actual[1, :, 7] = expected[1, :, 7]
    assert_same_bits(actual, expected)


def test_a_nan_stays_in_its_row_or_column_of_a_tiny_matrix(isa):
    a, b = stacks(40, 2, 2, 2).map(torch.Tensor.cfloat).values()
    a[7, 1, 0] = b[32, 0, 1] = torch.nan
    spoiled = torch.zeros(40, 2, 2, dtype=torch.bool)
    spoiled[7, 1] = spoiled[32, :, 1] = True
    assert torch.equal(torchops.fft_product(a, b).isnan(), spoiled)


@pytest.mark.parametrize("layout", [torch.clone, lambda t: t.mT.contiguous().mT])
@pytest.mark.parametrize("sizes", [(9, 4, 3, 5), (37, 1, 1, 1)], ids=str)
def test_accumulating_into_a_result(isa, layout, sizes):
    a, b = stacks(*sizes).values()
    result = layout(torch.randn_like(a @ b))
    expected = result + a @ b
    torch.ops.torchops._fft_product_into(result, a, b, False, False, True)
    assert_close(result, expected)


def test_raw_ops_refuse_bad_shapes():
    a, b = stacks(4, 2, 3, 5).values()
    for frequencies in ([3], [-1], [2**62, 4]):
        with pytest.raises(ValueError, match=r"torchops\.fft_product"):
            raw(a, b, False, False, False, frequencies)
    into = torch.ops.torchops._fft_product_into.default
    for result in (crandn(4, 2, 4), crandn(3, 2, 5), crandn(5), crandn(4, 2, 5).cfloat()):
        with pytest.raises(ValueError, match=r"torchops\.fft_product"):
            run_bare_kernel(into, (result, a, b, False, False, False))
    with pytest.raises(ValueError, match="too large"):
        torchops.fft_product(crandn(1, 1).expand(2**40, 1), crandn(1, 1).expand(1, 2**40))


@pytest.mark.parametrize(
    ("op", "a", "b", "kernel"),
    [
        ("fft_product", (50, 2, 2), (50, 2, 2), "tiny"),
        ("fft_product", (5, 3, 70), (5, 70, 1), "dots"),
        ("fft_product", (5, 17, 19), (5, 19, 21), "each frequency"),
        ("spectral_product", (1, 9, 70), (9, 1, 70), "thin"),
        ("spectral_product", (7, 9, 70), (9, 5, 70), "across frequencies"),
    ],
)
def test_each_kernel(isa, op, a, b, kernel):
    operands = crandn(*a), crandn(*b)
    assert kernels(getattr(torchops, op), *operands) == {("fft_product", kernel)}
    assert_close(getattr(torchops, op)(*operands), getattr(reference, op)(*operands))
