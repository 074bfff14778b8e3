import math

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import emulator
import torchops
from contract import Contract
from sample import Sample, assert_close, assert_same_bits, golden_cases, randn, threads
from strategies import OTHER_DTYPES, broadcastable, strided, whole_numbers
from torchops import advanced_inc_subtensor as inc
from torchops import advanced_set_subtensor as overwrite
from torchops import advanced_subtensor as take
from torchops.reference import subtensor as reference


class SubtensorContract(Contract):
    differentiable = ("x", "values")
    discrete = ("indices",)
    autocast_result = torch.float32

    def call(self, shape, index_shape, dim=0, crowded=0.0):
        indices = torch.randint(-shape[dim], max(shape[dim], 1), index_shape)
        indices = indices.masked_fill(torch.rand(index_shape) < crowded, shape[dim] // 3)
        sample = Sample(x=randn(*shape), indices=indices, dim=dim)
        if "values" in self.differentiable:
            sample["values"] = torch.randn_like(reference.advanced_subtensor(**sample))
        return sample

    def samples(self):
        for width in (1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 32, 33, 65, 4097):
            yield self.call((6, width), (9,))
        for count in (1, 7, 8, 9, 511, 512, 513):
            yield self.call((40,), (count,))
        yield self.call((3000, 2), (40,), crowded=0.3)
        yield self.call((3, 5, 4), (2, 20), dim=1)
        yield self.call((3, 4, 5), (40,), dim=-1)
        yield self.call((50, 4, 2), (2,), dim=1)
        yield self.call((4, 3), ())
        yield self.call((4, 3), (0,))
        yield self.call((0, 3), (2, 0))
        yield self.call((4, 0), (5,))

    def small_samples(self):
        yield self.call((4, 3), (5,)).but(indices=torch.tensor([2, 0, -2, 3, 0]))
        yield self.call((2, 3, 2), (2, 2), dim=1)

    def large_samples(self):
        yield self.call((3000, 40), (4000,))
        yield self.call((60000,), (50000,))
        yield self.call((20, 3), (50000,))
        yield self.call((20000, 5), (30000,), crowded=0.9)
        yield self.call((3, 40000), (4,))
        yield self.call((70, 90, 3), (400,), dim=1)

    def cuda_samples(self):
        yield self.call((300, 8), (700,))  # two passes of the sort
        yield self.call((5, 4), (9000,), crowded=0.95)  # a segment with three levels of sums
        yield self.call((70000,), (300,), crowded=0.2)  # too many rows for set's table
        yield self.call((3, 1, 8), (16, 16), dim=1)  # nothing to sort

    def gpu_samples(self):
        yield self.call((500000, 2), (700001,), crowded=0.3)  # every multiprocessor sorts

    def resized_samples(self):
        return self.call((7, 3), (5,)), self.call((4, 17), (9,)), self.call((30, 2), (40,))

    def bad_samples(self):
        good = self.call((4, 3), (2, 2))

        def with_index(value, dtype):
            return good.but(indices=torch.tensor([[0, 1], [value, 9]], dtype=dtype))

        place = r"indices\[1, 0\] "
        for value, dtype in [(4, torch.int8), (-5, torch.half), (-(2**63), torch.int64)]:
            yield with_index(value, dtype), IndexError, f"{place}is out of range .* 4, got {value}"
        yield with_index(2**64 - 1, torch.uint64), IndexError, f"{place}.* got {2**64 - 1}"
        yield with_index(-1e300, torch.double), IndexError, rf"{place}.* got -1e\+300"
        for value in (math.nan, math.inf, -math.inf):
            sample = with_index(value, torch.float).but(rounding="floor")
            yield sample, ValueError, f"{place}must be finite, got {value}"
        yield with_index(2.5, torch.float), ValueError, f"{place}.* rounding='exact', got 2.5"
        coarse = self.call((300, 1), (2,)).map(torch.Tensor.bfloat16, ["indices"])
        yield coarse, ValueError, "indices is bfloat16, which is too coarse"
        yield good.map(torch.Tensor.bool, ["indices"]), ValueError, "indices must .* got bool"
        yield good.but(x=randn(0, 3)), IndexError, "axis of size 0"
        yield good.but(indices=None), TypeError, "indices must be a tensor"
        yield good.but(x=[1.0]), TypeError, "x must be a tensor"
        yield good.but(dim=2), IndexError, "dim must be one of 2 axes, got 2"
        yield good.but(rounding="up"), ValueError, "rounding must be one of"
        if "values" in good:
            yield (
                good.but(values=randn(2, 2)),
                ValueError,
                r"broadcast to \(2, 2, 3\), got \(2, 2\)",
            )
            yield good.but(values=randn(1, 2, 2, 3)), ValueError, "values must broadcast"
            yield good.but(values=good["values"] * 1j), TypeError, "values must be castable"
            yield good.but(values="1"), TypeError, "values must be a tensor or a number"
            yield good.but(x=good["x"].long(), values=0.5), ValueError, "values must fit"
        else:
            yield good.but(dim=1, indices=[0], sparse_grad=True), ValueError, "needs dim=0"

    @pytest.mark.parametrize("dtype", OTHER_DTYPES, ids=str)
    def test_other_dtypes(self, device, isa, dtype):
        others = self.call((9, 3), (30000,)), self.call((9,), (5,)), self.call((4, 16), (7,))
        for sample in [*self.small_samples(), *others]:
            sample = sample.map(lambda t: whole_numbers(*t.shape, dtype=dtype), self.differentiable)
            expected, sample = self.reference(**sample), sample.map(lambda t: t.to(device))
            assert_same_bits(self.op(**sample).cpu(), expected, sample)

    @pytest.mark.emulated
    def test_complex_gradients(self, device):
        sample = self.first_sample(device).map(lambda t: (t * (1 + 2j)).conj(), self.differentiable)
        self.check(sample)

    def test_large_16_bit_sums_round_once(self):
        for sample in self.large_samples():
            self.check(self.convert(sample, torch.bfloat16, "cpu"))

    @pytest.mark.cuda_only
    def test_16_bit_sums_round_once_on_a_gpu(self, device):
        for sample in self.cuda_samples():
            self.check(self.convert(sample, torch.bfloat16, device))


class TestTake(SubtensorContract):
    op = staticmethod(take)
    reference = staticmethod(reference.advanced_subtensor)
    differentiable = ("x",)

    def calls(self):
        yield from super().calls()
        sample = self.convert(self.first_sample("cpu"), torch.float32, "cpu")
        yield lambda: self.run(self.op, sample.but(sparse_grad=True))


class TestInc(SubtensorContract):
    op = staticmethod(inc)
    reference = staticmethod(reference.advanced_inc_subtensor)

    def calls(self):
        yield from super().calls()
        sample = self.convert(self.first_sample("cpu"), torch.float32, "cpu")
        yield lambda: self.op(**sample.map(torch.clone), inplace=True)


class TestSet(SubtensorContract):
    op = staticmethod(overwrite)
    reference = staticmethod(reference.advanced_set_subtensor)

    def calls(self):
        yield from super().calls()
        sample = self.convert(self.first_sample("cpu"), torch.float32, "cpu")
        yield lambda: self.op(**sample.map(torch.clone), inplace=True)


@pytest.mark.parametrize("suite", [TestTake(), TestInc(), TestSet()], ids=lambda s: s.op.__name__)
@pytest.mark.emulated
@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_any_rank_axis_and_strides(suite, device, data):
    sizes = st.sampled_from([1, 2, 3, 5, 17])
    shape = data.draw(st.lists(sizes, min_size=1, max_size=4))
    index_shape = data.draw(st.lists(sizes, max_size=2))
    sample = suite.call(shape, index_shape, data.draw(st.integers(-len(shape), len(shape) - 1)))
    if "values" in sample:
        sample["values"] = data.draw(broadcastable(sample["values"].shape))
    dtype = data.draw(st.sampled_from([torch.int8, torch.int64, torch.half, torch.double]))
    sample["indices"] = sample["indices"].to(dtype)
    suite.check(sample.map(lambda tensor: data.draw(strided(tensor.to(device)))))


@pytest.mark.emulated
@pytest.mark.parametrize("case", golden_cases("subtensor"), ids=lambda case: case["note"])
def test_results_of_the_theano_ops(device, case):
    case = Sample(case).map(lambda t: t.detach().to(device))
    name = "advanced_subtensor" if case["op"] == "take" else f"advanced_{case['op']}_subtensor"
    inputs = {key: case[key].requires_grad_() for key in ("x", "y") if key in case}

    def results(module):
        output = getattr(module, name)(*inputs.values(), case["idx"])
        grads = torch.autograd.grad(output, list(inputs.values()), case["output_grad"])
        return dict(zip(["output", "grad_x", "grad_y"], [output, *grads], strict=False))

    for key, ours in results(torchops).items():
        assert_close(ours, results(reference)[key] if key in case["disagrees"] else case[key], key)


@pytest.mark.parametrize("rounding", ["trunc", "floor", "nearest"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_both_passes_round_alike(device, isa, rounding, dtype):
    quarters = torch.arange(-16, 17, dtype=dtype) / 4
    indices = torch.cat([quarters.nextafter(quarters + step) for step in (-1, 0, 1)])
    sample = Sample(x=randn(6, 2), indices=indices, rounding=rounding)
    TestTake().check(sample.map(lambda t: t.to(device)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_long_runs_of_float_indices(everywhere, dtype):
    x, indices = randn(200), torch.randint(-200, 200, (1100,)).to(dtype)
    assert_same_bits(take(x, indices), x[indices.long()])
    indices[600] = -0.5
    assert_same_bits(take(x, indices, rounding="floor"), x[indices.floor().long()])
    for bad in (0.5, 200, -201, math.nan, math.inf, -math.inf):
        indices[600] = bad
        with pytest.raises((ValueError, IndexError), match=r"indices\[600\]"):
            take(x, indices.cpu())


def test_the_first_bad_index_is_named_at_any_thread_count():
    indices = torch.zeros(200000).index_fill(0, torch.tensor([70001, 70002, 190000]), 7)
    with threads(4), pytest.raises(IndexError, match=r"indices\[70001\]"):
        take(torch.zeros(3), indices)


def test_set_keeps_the_last_repeat_and_only_it_gets_a_gradient(everywhere):
    values = torch.tensor([[1.0], [2.0]], requires_grad=True)
    result = overwrite(torch.zeros(1, 1), values, [0, 0])
    assert result.item() == 2
    assert torch.autograd.grad(result, values)[0].tolist() == [[0], [1]]


def test_a_thousand_bfloat16_ones_add_up(everywhere):
    assert inc(torch.zeros(1, dtype=torch.bfloat16), 1, [0] * 1000).item() == 1000


def test_crowded_sums_and_scalar_gradients_have_the_same_bits_in_every_run():
    values, indices, weights = torch.randn(40000), torch.randint(4, (40000,)), torch.randn(4)
    scalar = torch.ones((), requires_grad=True)

    def run(count):
        with threads(count):
            result = inc(inc(torch.zeros(4), values, indices), scalar, indices)
            return result, torch.autograd.grad(result, scalar, weights)

    for count in [1, 2, 3, 8] * 5:
        assert_same_bits(run(count), run(1))


def test_tangents_of_indices_count_for_nothing(everywhere):
    x = randn(4, 2)
    for function in (lambda i: take(x, i), lambda i: inc(x, 1, i), lambda i: overwrite(x, 1, i)):
        result, tangent = torch.func.jvp(function, (torch.tensor([1.0, 3]),), (torch.ones(2),))
        assert torch.equal(tangent, torch.zeros_like(result))


@pytest.mark.emulated
@pytest.mark.parametrize("compiled", [False, True])
def test_sparse_gradient_trains_with_sparse_adam(device, compiled):
    table = torch.nn.Parameter(torch.randn(6, 3, device=device))
    before, indices = table.detach().clone(), torch.tensor([[4.2, -2], [0.9, 4]])

    def loss(sparse):
        return take(table, indices, rounding="nearest", sparse_grad=sparse).sin().sum()

    (torch.compile(loss, backend="aot_eager") if compiled else loss)(True).backward()
    assert table.grad.is_sparse
    assert_close(table.grad.to_dense(), torch.autograd.grad(loss(False), table))
    torch.optim.SparseAdam([table]).step()
    assert (table != before).any(1).nonzero().flatten().tolist() == [1, 4]


def test_sparse_gradient_is_differentiable(everywhere):
    x = randn(5, 2).requires_grad_()

    def second_order(sparse):
        loss = take(x, [3, 3, 0], sparse_grad=sparse).sin().sum()
        (grad,) = torch.autograd.grad(loss, x, create_graph=True)
        return torch.autograd.grad(grad.to_dense().square().sum(), x)[0].to_dense()

    assert_close(second_order(True), second_order(False))


def test_raw_ops_refuse_bad_arguments(everywhere):
    raw, x, indices = torch.ops.torchops, torch.zeros(3, 2), torch.tensor([0], device="cpu")
    for call in (
        lambda: raw.advanced_subtensor(x, indices, -1, 0, False, False),
        lambda: raw.advanced_subtensor(x, indices, 0, 4, False, False),
        lambda: raw.advanced_subtensor(x, indices.expand(2**61), 0, 0, False, False),
        lambda: raw.advanced_subtensor_rows(indices, -1, 0),
        lambda: raw.advanced_inc_subtensor(x, x[0].double(), indices, 0, 0),
        lambda: raw.advanced_set_subtensor_(x[0, 0], x[0, 0], indices, 0, 0),
    ):
        with pytest.raises((ValueError, IndexError), match=r"torchops\.advanced"):
            call()


@pytest.mark.skipif(not emulator.AVAILABLE, reason="a failed assertion disables a real GPU")
@pytest.mark.parametrize("bad", [3, -4, -(2**63), 0.5, 1e300, math.nan, -math.inf])
def test_kernels_assert_on_indices_that_the_host_cannot_see(bad):
    x, indices = torch.zeros(3, 2), [0, bad]
    for call in (
        lambda: take(x, indices),
        lambda: take(x[:, :0], indices),
        lambda: take(x[:0], indices),
        lambda: inc(x, 1, indices, inplace=True),
        lambda: overwrite(x, 1, indices, inplace=True),
    ):
        with (
            emulator.running(discrete_on_host=False),
            pytest.raises(RuntimeError, match="in range"),
        ):
            call()
    assert not x.any()


def test_results_follow_the_operand_and_not_the_indices():
    """The meta device stands in for a GPU."""
    x, indices = torch.zeros(3, 2, device="meta"), torch.tensor([1.0])
    assert inc(x, torch.tensor(2.0), indices).is_meta
    for function in (lambda i: take(x, i), lambda i: overwrite(x, 1, i)):
        assert torch.func.jvp(function, (indices,), (indices,))[1].is_meta
