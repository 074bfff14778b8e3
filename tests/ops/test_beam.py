import itertools
import math

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import emulator
import torchops
from contract import Contract
from sample import FLOAT_DTYPES, Sample, assert_close, assert_same_bits, golden_cases, randn
from strategies import OTHER_DTYPES, broadcastable, strided, whole_numbers
from torchops import multi_batch_beam, multi_batch_beam_add
from torchops.reference import beam as reference

MODES = ("pad", "wrap_around")


class BeamContract(Contract):
    discrete = ("start_idxs", "batch_lens")
    autocast_result = torch.float32

    def call(self, shape, width, wrap_mode="pad", idx_dim=0, batch_dim=1):
        rows, batch = shape[idx_dim], shape[batch_dim]
        sample = Sample(
            array=randn(*shape),
            start_idxs=torch.randint(-width, rows + 1, (batch,)),
            batch_lens=torch.randint(0 if wrap_mode == "pad" else 1, rows + 1, (batch,)),
            wrap_mode=wrap_mode,
            idx_dim=idx_dim,
            batch_dim=batch_dim,
        )
        beam = torch.randn_like(reference.multi_batch_beam(**sample, beam_width=width))
        if "beam" in self.differentiable:
            return sample.but(beam=beam)
        if wrap_mode == "pad":
            pad_shape = beam.movedim((idx_dim, batch_dim), (0, 1)).shape
            sample.update(pad_left=randn(*pad_shape[2:]), pad_right=randn(*pad_shape[1:]))
        return sample.but(beam_width=width)

    def samples(self):
        for mode in MODES:
            for features in (1, 3, 8, 15, 16, 17, 33, 4097):
                yield self.call((6, 3, features), 9, mode)
            for axes in itertools.permutations(range(3), 2):
                yield self.call((5, 4, 6), 7, mode, *axes)
            yield self.call((20, 3, 300), 600, mode, -1, -2)
            yield self.call((9, 4), 5, mode)
            yield self.call((40, 6, 3), 4, mode)
            yield self.call((4, 2, 3), 0, mode)
            yield self.call((4, 0, 3), 2, mode)
            yield self.call((4, 2, 0), 2, mode)
        yield self.call((0, 2, 3), 4)

    def small_samples(self):
        windows = {"start_idxs": torch.tensor([-2, 1, -1]), "batch_lens": torch.tensor([4, 3, 2])}
        yield self.call((4, 3, 2), 4).but(**windows)
        yield self.call((2, 2, 3), 5, "wrap_around", 2, 0)

    def large_samples(self):
        for mode in MODES:
            yield self.call((50, 20, 300), 90, mode)
            yield self.call((1, 300, 200), 700, mode, 1, 0)
            yield self.call((3, 1, 30000), 5, mode)

    def cuda_samples(self):
        for mode in MODES:
            yield self.call((9, 5, 24), 40, mode)
            yield self.call((8, 3, 12), 16, mode, 2, 1)
        sample = self.call((5, 9, 8), 600)  # a scalar pad's sum has three levels
        yield (
            sample.but(pad_left=randn(), pad_right=randn(9, 1)) if "pad_left" in sample else sample
        )

    def resized_samples(self):
        return self.call((7, 3, 4), 5), self.call((12, 2, 17), 5), self.call((3, 6, 2), 5)

    def bad_samples(self):
        good = self.call((4, 2, 3), 5)
        for length in (5, -1):
            message = rf"batch_lens\[1\] must be between 0 and 4, got {length}"
            yield good.but(batch_lens=[2, length]), ValueError, message
        wrapping = good.but(wrap_mode="wrap_around", batch_lens=[0, 1])
        yield wrapping, ValueError, r"batch_lens\[0\] .* to wrap around, got 0"
        for start in (math.nan, math.inf, 2.0**63):
            yield good.but(start_idxs=[0, start]), ValueError, r"start_idxs\[1\] must be finite"
        unsigned = torch.tensor([0, 2**63], dtype=torch.uint64)
        yield good.but(start_idxs=unsigned), ValueError, "must fit in int64"
        yield good.but(start_idxs=[0]), ValueError, r"start_idxs must have shape \(2,\), got \(1,\)"
        coarse = self.call((300, 2), 2).map(torch.Tensor.bfloat16, ["start_idxs"])
        yield coarse, ValueError, "start_idxs is bfloat16, which is too coarse"
        yield good.but(batch_lens=None), TypeError, "batch_lens must be a tensor"
        yield good.but(array=randn(4)), ValueError, "at least 2 axes"
        yield good.but(idx_dim=3), IndexError, "idx_dim must be one of 3 axes"
        yield good.but(idx_dim=-2), ValueError, "must differ"
        yield good.but(wrap_mode="clip"), ValueError, "wrap_mode must be one of"
        if "beam" in good:
            yield good.but(beam=randn(5, 2, 1)), ValueError, r"beam must have shape \(5, 2, 3\)"
            yield good.but(beam=randn(5)), ValueError, "beam must have shape"
            return
        for width in (-1, math.nan, 2**63, torch.ones(2)):
            yield good.but(beam_width=width), ValueError, "beam_width must be"
        yield good.but(beam_width=2**62), ValueError, "too large"
        yield good.but(beam_width="3"), TypeError, "beam_width must be"
        yield good.but(pad_left=randn(2)), ValueError, r"pad_left must broadcast to \(5, 2, 3\)"
        yield good.but(pad_right=None), TypeError, "pad_right must be a tensor or a number"

    @pytest.mark.parametrize("dtype", OTHER_DTYPES, ids=str)
    def test_other_dtypes(self, device, isa, dtype):
        for sample in [*self.small_samples(), self.call((4, 3, 16), 6)]:
            sample = sample.map(lambda t: whole_numbers(*t.shape, dtype=dtype), self.differentiable)
            expected, sample = self.reference(**sample), sample.map(lambda t: t.to(device))
            assert_same_bits(self.op(**sample).cpu(), expected, sample)
            if dtype.is_complex:
                self.check(sample)


class TestBeam(BeamContract):
    op = staticmethod(multi_batch_beam)
    reference = staticmethod(reference.multi_batch_beam)
    differentiable = ("array", "pad_left", "pad_right")

    def padding(self, sample):
        axes = sample["idx_dim"], sample["batch_dim"]
        array = sample["array"].movedim(axes, (0, 1))
        late = torch.arange(len(array))[:, None] >= sample["batch_lens"]
        return {"array": late[(..., *[None] * (array.dim() - 2))].movedim((0, 1), axes)}


class TestBeamAdd(BeamContract):
    op = staticmethod(multi_batch_beam_add)
    reference = staticmethod(reference.multi_batch_beam_add)
    differentiable = ("array", "beam")

    def calls(self):
        yield from super().calls()
        sample = self.convert(self.first_sample("cpu"), torch.float32, "cpu")
        yield lambda: self.op(**sample.map(torch.clone), inplace=True)


@pytest.mark.parametrize("suite", [TestBeam(), TestBeamAdd()], ids=lambda s: s.op.__name__)
@pytest.mark.emulated
@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_any_rank_axes_strides_and_mode(suite, device, data):
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 5, 17]), min_size=2, max_size=4))
    axes = data.draw(st.permutations(range(len(shape))))[:2]
    width = data.draw(st.integers(0, 20))
    sample = suite.call(shape, width, data.draw(st.sampled_from(MODES)), *axes)
    if "pad_left" in sample:
        pads = broadcastable((width, *sample["pad_right"].shape))
        sample.update(pad_left=data.draw(pads), pad_right=data.draw(pads))
    fraction = data.draw(st.sampled_from([0, 0.3, 0.5, -0.5]))
    sample["start_idxs"] = sample["start_idxs"] + fraction
    suite.check(sample.map(lambda tensor: data.draw(strided(tensor.to(device)))))


@pytest.mark.emulated
@pytest.mark.parametrize("case", golden_cases("beam"), ids=lambda case: case["note"])
def test_results_of_the_theano_op(device, case):
    case = Sample(case).map(lambda t: t.detach().to(device))
    names = [name for name in TestBeam.differentiable if f"cpu_grad_{name}" in case]
    inputs = [case[name].requires_grad_() for name in names]
    order = "array start_idxs batch_lens beam_width wrap_mode pad_left pad_right idx_dim batch_dim"
    output = multi_batch_beam(*map(case.get, order.split()))
    assert torch.equal(output, case["output"])
    grads = torch.autograd.grad(output, inputs, case["output_grad"])
    assert_close(grads, [case[f"cpu_grad_{name}"] for name in names])


def rows_and_gradient(length, start, width, *options):
    array = torch.arange(float(length))[:, None].requires_grad_()
    beam = multi_batch_beam(array, [start], [length], width, *options)
    return beam.flatten().tolist(), torch.autograd.grad(beam.sum(), array)[0].flatten().tolist()


def test_both_passes_round_half_to_even(everywhere):
    for start in (1.6, 1.5, 2.5):
        assert rows_and_gradient(4, start, 1) == ([2], [0, 0, 1, 0])
    for width in (1.5, 2.5, torch.tensor(2.4, requires_grad=True)):
        assert rows_and_gradient(4, 0, width) == ([0, 1], [1, 1, 0, 0])


def test_gradients_of_repeated_rows_add_up(everywhere):
    assert rows_and_gradient(3, 0, 7) == ([0, 1, 2, 0, 1, 2, 0], [3, 2, 2])
    ones = torch.ones(1000, 1, dtype=torch.bfloat16)
    assert multi_batch_beam_add(ones[:1] * 0, ones, [0], [1]).item() == 1000


@pytest.mark.parametrize("start", [2**63 - 1, 2**63 - 3, -(2**63), 1 - 2**63, -(2.0**63), 2.0**62])
def test_starts_at_the_ends_of_int64(everywhere, start):
    assert rows_and_gradient(5, start, 5) == ([(int(start) + j) % 5 for j in range(5)], [1] * 5)
    assert rows_and_gradient(5, start, 4, "pad", -1, 9) == ([9 if start > 0 else -1] * 4, [0] * 5)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("wanted", list(itertools.product([True, False], repeat=3))[:-1], ids=str)
def test_a_plain_backward_pass_has_the_bits_of_a_recorded_one(mode, wanted):
    operands = randn(3, 4, 9).float(), randn(4).float(), randn(3, 1).float()
    array, *pads = (t.requires_grad_(want) for t, want in zip(operands, wanted, strict=True))
    anchor = torch.zeros((), requires_grad=True)  # wrapping drops the pads
    beam = multi_batch_beam(array, [-2, 1, 5], [9, 4, 7], 6, mode, *pads, 2, 0) + anchor
    leaves, grad = [t for t in operands if t.requires_grad], torch.randn(beam.shape)
    grad.requires_grad_()
    plain, recorded = (
        torch.autograd.grad(beam, leaves, grad, True, create_graph, allow_unused=True)
        for create_graph in (False, True)
    )
    torch.testing.assert_close(plain, recorded, rtol=0, atol=0)


def test_pads_get_no_gradient_when_wrapping(everywhere):
    array, pad = randn(3, 1).requires_grad_(), randn().requires_grad_()
    multi_batch_beam(array, [-1], [3], 5, pad_left=pad, pad_right=pad).sum().backward()
    assert pad.grad is None


def test_module_learns_parameters_and_keeps_buffers(everywhere):
    module = torchops.nn.MultiBatchBeam(4, "pad", torch.nn.Parameter(torch.ones(2)), torch.ones(2))
    assert list(module.state_dict()) == ["pad_left", "pad_right"]
    beam = module(torch.zeros(3, 1, 2, dtype=torch.bfloat16), [-3], [3])
    assert beam.dtype == torch.bfloat16
    beam.sum().backward()
    assert [parameter.grad.tolist() for parameter in module.parameters()] == [[3, 3]]


def test_width_may_follow_a_dynamic_shape():
    def whole(array, starts, lengths):
        return multi_batch_beam(array, starts, lengths, len(array) + 1, "pad", -1.5)

    compiled = torch.compile(whole, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows, stance in ((5, "default"), (8, "fail_on_recompile")):
        args = randn(rows, 2, 3), torch.tensor([-1, 2]), torch.tensor([rows, 3])
        with torch.compiler.set_stance(stance):
            assert_same_bits(compiled(*args), whole(*args))


def test_raw_ops_refuse_bad_arguments(everywhere):
    raw, array, windows = torch.ops.torchops, torch.zeros(3, 1), (torch.tensor([1]),) * 2
    for call in (
        lambda: raw.multi_batch_beam(array, None, None, *windows, -1, True, 0, 1),
        lambda: raw.multi_batch_beam(array, None, None, *windows, 2, True, 0, 2),
        lambda: raw.multi_batch_beam(array, array.half(), None, *windows, 3, False, 0, 1),
        lambda: raw.multi_batch_beam_add(array, array.half(), *windows, True, 0, 1),
        lambda: raw.multi_batch_beam_pad_sum(array, *windows, 3, [2, 2], True, 0, 1),
        lambda: raw.multi_batch_beam_pad_sum(array, *windows, 3, [-1], True, 0, 1),
    ):
        with pytest.raises((ValueError, IndexError), match=r"torchops\.multi_batch_beam"):
            call()


@pytest.mark.parametrize("pad", [-1.5, 0])
@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_a_number_pads_whole_vectors(everywhere, dtype, pad):
    array = torch.ones(1, 1, 16, dtype=dtype)
    beam = multi_batch_beam(array, [-1], [1], 3, "pad", pad, torch.tensor(2, device="cpu"))
    assert beam[:, 0].tolist() == [[pad] * 16, [1] * 16, [2] * 16]


@pytest.mark.skipif(not emulator.AVAILABLE, reason="a failed assertion disables a real GPU")
@pytest.mark.parametrize(
    ("start", "length", "message"),
    [
        ([0], [4], "within its axis"),
        ([0], [-1], "within its axis"),
        ([0], [0], "cannot wrap around"),
        ([0], [math.inf], "must be finite"),
        ([math.nan], [1], "must be finite"),
        ([2.0**63], [1], "fit in int64"),
        (torch.tensor([2**63], dtype=torch.uint64), [1], "fit in int64"),
    ],
)
def test_kernels_assert_on_windows_that_the_host_cannot_see(start, length, message):
    array = torch.zeros(3, 1)
    with emulator.running(discrete_on_host=False):
        with pytest.raises(RuntimeError, match=message):
            multi_batch_beam(array, start, length, 2)
        with pytest.raises(RuntimeError, match=message):
            multi_batch_beam_add(array, torch.ones(2, 1), start, length, inplace=True)
    assert not array.any()
