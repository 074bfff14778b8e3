"""What every differentiable op promises. An op's test class inherits it and declares samples."""

import contextlib
from functools import partial

import pytest
import torch

import emulator
import gpu
from contract.pytorch import PyTorchContract
from sample import (
    FLOAT_DTYPES,
    assert_close,
    assert_same_bits,
    cast,
    leaves,
    other_thread_counts,
    threads,
)


def _spaced(tensor):
    """Every second element along each axis."""
    wide = tensor.new_zeros([2 * size for size in tensor.shape])
    return wide[(slice(None, None, 2),) * tensor.dim()].copy_(tensor)


def _reversed_axes(tensor):
    order = list(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)


def _padded_rows(tensor):
    """Contiguous rows with gaps between them, starting at an odd offset."""
    if tensor.dim() == 0:
        return tensor
    return tensor.new_zeros(*tensor.shape[:-1], tensor.shape[-1] + 3)[..., 1:-2].copy_(tensor)


def _unaligned(tensor):
    return tensor.new_zeros(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


_EXPECTED = {}


class Contract(PyTorchContract):
    op = None  # the public function, or an adapter that takes a sample's keywords
    reference = None
    differentiable = ()  # names of arguments
    discrete = ()
    dtypes = FLOAT_DTYPES
    autocast_result = None  # dtype of the results for float32 inputs under bfloat16 autocast

    def __init_subclass__(cls):
        """A test that does not apply is not collected."""
        super().__init_subclass__()
        applies = {
            "test_padding_changes_nothing": cls.padding is not Contract.padding,
            "test_discrete_inputs_get_no_gradient": cls.discrete,
            "test_forms_of_discrete_inputs": cls.discrete,
        }
        for name in applies:
            if name not in vars(cls):
                setattr(cls, name, getattr(Contract, name) if applies[name] else None)

    def samples(self):
        """Sizes around each vector and tile edge, every option, and empty dimensions."""
        raise NotImplementedError

    def small_samples(self):
        """A few with only dozens of elements, for gradcheck. The first has every feature."""
        raise NotImplementedError

    def large_samples(self):
        """Big enough to be split between threads, in each way that the op splits."""
        raise NotImplementedError

    def cuda_samples(self):
        """Just big enough to fill several warps and to reach each of the CUDA kernels."""
        return []

    def gpu_samples(self):
        """Big enough to fill a real GPU, in the ways that the large samples do not."""
        return []

    def resized_samples(self):
        """Calls that differ only in sizes (all above 1) and in the values of tensors."""
        raise NotImplementedError

    def bad_samples(self):
        """(sample, exception type, pattern of the message after the op's name)."""
        raise NotImplementedError

    def padding(self, sample):
        """For each argument with elements that must not matter, a mask of them."""
        raise NotImplementedError

    def checkable(self, sample):
        """The `closure` that gradcheck gets. An op leaves out any result with a surrogate."""
        return self.closure(sample)

    def calls(self):
        """For the tests of raw ops and of memory. An op adds any that its samples do not make."""
        for sample in [*self.small_samples(), next(iter(self.resized_samples()))]:
            sample = self.convert(sample, torch.float32, "cpu")
            yield partial(self.run, self.op, sample)
            yield partial(self.op, **sample)

    def run(self, function, sample, grad_layout=lambda grad: grad):
        """The outputs, then the gradients for fixed random cotangents that every dtype holds."""
        sample = sample.map(lambda t: t.detach().requires_grad_(), self.differentiable)
        inputs = list(sample.tensors(self.differentiable).values())
        outputs = leaves(function(**sample))
        generator = torch.Generator().manual_seed(1)
        cotangents = []
        for output in outputs:
            dtype = torch.complex64 if output.is_complex() else torch.float32
            values = torch.randn(output.shape, generator=generator, dtype=dtype, device="cpu")
            values = values if output.is_complex() else (values * 16).round() / 16
            cotangents.append(grad_layout(values.to(output)))
        live = [pair for pair in zip(outputs, cotangents, strict=True) if pair[0].requires_grad]
        if not live:
            return outputs + [torch.zeros_like(tensor) for tensor in inputs]
        tracked, cotangents = zip(*live, strict=True)
        return [*outputs, *torch.autograd.grad(tracked, inputs, cotangents, materialize_grads=True)]

    def convert(self, sample, dtype, device):
        return sample.map(lambda t: cast(t, dtype), self.differentiable).map(lambda t: t.to(device))

    def expected(self, sample):
        with torch.device("cpu"):
            return self.run(self.reference, self.convert(sample, torch.float64, "cpu"))

    def check(self, sample, key=None):
        """Compares values and gradients with the float64 reference on the same inputs. Tests that
        give the same `key`, on any back end, have the same sample and share that work."""
        if _EXPECTED.get("class") is not type(self):
            _EXPECTED.clear()
            _EXPECTED["class"] = type(self)
        if key is None or key not in _EXPECTED:
            _EXPECTED[key] = self.expected(sample)
        expected = _EXPECTED[key]
        actual = self.run(self.op, sample)
        assert_close(actual, expected, sample)
        return actual

    def pytest_generate_tests(self, metafunc):
        if metafunc.function is Contract.test_values_and_gradients:
            metafunc.parametrize("dtype", self.dtypes, ids=str)

    def test_values_and_gradients(self, device, isa, dtype):
        for index, sample in enumerate(self.samples()):
            sample = self.convert(sample, dtype, device)
            results = self.check(sample, (index, dtype))
            assert {result.dtype.to_real() for result in results} == {dtype}
            with torch.no_grad():
                outputs = leaves(self.op(**sample))
            assert_same_bits(outputs, results[: len(outputs)], sample)

    def test_gradcheck(self, device, isa):
        for sample in self.small_samples():
            function, inputs = self.checkable(self.convert(sample, torch.float64, device))
            assert torch.autograd.gradcheck(function, inputs, check_batched_grad=True)

    def test_gradcheck_in_forward_mode(self, device):
        for sample in self.small_samples():
            function, inputs = self.checkable(self.convert(sample, torch.float64, device))
            options = {"check_forward_ad": True, "check_batched_forward_grad": True}
            assert torch.autograd.gradcheck(function, inputs, **options, fast_mode=True)

    def test_gradgradcheck(self, device):
        for sample in self.small_samples():
            function, inputs = self.checkable(self.convert(sample, torch.float64, device))
            options = {"check_fwd_over_rev": True, "check_batched_grad": True}
            assert torch.autograd.gradgradcheck(function, inputs, **options, fast_mode=True)

    @pytest.mark.emulated
    def test_each_gradient_alone(self, device):
        sample = self.first_sample(device)
        names = list(sample.tensors(self.differentiable))
        function, inputs = self.closure(sample)
        expected = torch.autograd.grad(self.energy(function(*inputs)), inputs)
        for name, grad in zip(names, expected, strict=True):
            leaf = sample[name].detach().requires_grad_()
            self.energy(self.op(**sample.but(**{name: leaf}))).backward()
            assert_close(leaf.grad, grad, name)

    @pytest.mark.emulated
    def test_discrete_inputs_get_no_gradient(self, device):
        for sample in self.small_samples():
            sample = self.convert(sample, torch.float64, device)
            floats = sample.map(lambda t: t.float().requires_grad_(), self.discrete)
            assert_same_bits(self.run(self.op, floats), self.run(self.op, sample))
            discrete = list(floats.tensors(self.discrete).values())
            floats = floats.map(lambda t: t.requires_grad_(), self.differentiable)
            self.energy(self.op(**floats)).backward()
            assert all(tensor.grad is None for tensor in discrete)

    @pytest.mark.emulated
    @pytest.mark.parametrize("form", ["list", "int32", "int16", "float16", "bfloat16", "float64"])
    def test_forms_of_discrete_inputs(self, device, form):
        sample = self.first_sample(device)
        change = torch.Tensor.tolist if form == "list" else lambda t: t.to(getattr(torch, form))
        assert sample.tensors(self.discrete)
        assert_same_bits(self.op(**sample.map(change, self.discrete)), self.op(**sample))

    @pytest.mark.parametrize("layout", [_spaced, _reversed_axes, _padded_rows, _unaligned])
    def test_layouts(self, device, isa, layout):
        for sample in [*self.small_samples(), *self.resized_samples()]:
            sample = self.convert(sample, torch.float32, device)
            actual = self.run(self.op, sample.map(layout), grad_layout=layout)
            assert_close(actual, self.run(self.op, sample), sample)

    @pytest.mark.parametrize("axis", [0, -1])
    def test_expanded_tensors(self, device, isa, axis):
        def expand(tensor):
            return tensor.narrow(axis, 0, 1).expand_as(tensor) if tensor.dim() else tensor

        sample = self.first_sample(device).map(expand, self.differentiable)
        expected = self.run(self.op, sample.map(torch.clone), lambda grad: expand(grad).clone())
        assert_close(self.run(self.op, sample, grad_layout=expand), expected)

    @pytest.mark.emulated
    def test_offsets_past_32_bits(self, device):
        sample = self.convert(self.first_sample(device), torch.float32, device)
        expected = self.run(self.op, sample)
        for name, tensor in sample.tensors(self.differentiable).items():
            if tensor.dim() < 2 or len(tensor) < 2:
                continue
            stride = 2**31 // (len(tensor) - 1) + 1
            try:  # only the pages that get touched are real
                storage = tensor.new_empty(stride * (len(tensor) - 1) + tensor[0].numel())
            except RuntimeError:
                pytest.skip("cannot reserve the address space")
            far = storage.as_strided(tensor.shape, (stride, *tensor[0].contiguous().stride()))
            assert_close(self.run(self.op, sample.but(**{name: far.copy_(tensor)})), expected, name)

    def test_padding_changes_nothing(self, device, isa):
        spoiled = 0
        for sample in self.samples():
            sample = self.convert(sample, torch.float32, device)
            if not (masks := self.padding(sample.map(torch.Tensor.cpu))):
                continue
            spoiled += sum(int(mask.sum()) for mask in masks.values())
            junk = {
                name: sample[name].masked_fill(
                    mask.to(device), torch.nan if sample[name].is_floating_point() else 12345
                )
                for name, mask in masks.items()
            }
            results = self.run(self.op, sample.but(**junk))
            assert_same_bits(results, self.run(self.op, sample), sample)
            names = list(sample.tensors(self.differentiable))
            for name, grad in zip(names, results[-len(names) :], strict=True):
                assert name not in masks or not grad.masked_select(masks[name].to(device)).any()
        assert spoiled

    def test_same_bits_at_any_thread_count(self, isa):
        for index, sample in enumerate(self.large_samples()):
            sample = self.convert(sample, torch.float32, "cpu")
            with threads(1):
                expected = self.check(sample, (index, "large"))
            for count in threads(2), *other_thread_counts():
                with count:
                    assert_same_bits(self.run(self.op, sample), expected, sample)

    def test_threads_may_change_between_the_passes(self):
        def then_more_threads(*args, **kwargs):
            with threads(1):
                return self.op(*args, **kwargs)

        for sample in self.large_samples():
            sample = self.convert(sample, torch.float32, "cpu")
            with threads(5):
                assert_same_bits(self.run(then_more_threads, sample), self.run(self.op, sample))

    @pytest.mark.gpu_only
    def test_large_samples_on_a_gpu(self, device):
        for sample in [*self.large_samples(), *self.gpu_samples()]:
            sample = self.convert(sample, torch.float32, device)
            assert_same_bits(self.check(sample), self.run(self.op, sample), sample)

    @pytest.mark.gpu_only
    def test_side_stream(self, device):
        def both_passes(sample):  # copies nothing from the host, which would wait for the stream
            function, inputs = self.closure(sample)
            outputs = function(*inputs)
            return outputs, torch.autograd.grad(self.energy(outputs), inputs)

        for sample in [*self.small_samples(), *self.cuda_samples()]:
            sample = self.convert(sample, torch.float32, device)
            assert_close(both_passes(sample), gpu.on_a_busy_side_stream(both_passes, sample))

    @pytest.mark.cuda_only
    @pytest.mark.sanitized
    def test_same_bits_in_any_order_of_gpu_threads(self, device, backend):
        for sample in [*self.small_samples(), *self.resized_samples(), *self.cuda_samples()]:
            sample = self.convert(sample, torch.float32, device)
            expected = self.check(sample)
            for order, blocks in ("ascending", 2**31 - 1), ("descending", 2):
                emulated = backend == "emulated"
                with emulator.configured(order, blocks) if emulated else contextlib.nullcontext():
                    assert_same_bits(self.run(self.op, sample), expected, (order, sample))

    @pytest.mark.emulated
    def test_inputs_and_saved_tensors_stay_unchanged(self, device):
        sample = self.first_sample(device)
        before = sample.map(torch.clone)
        function, inputs = self.closure(sample)
        loss = self.energy(function(*inputs))
        first = torch.autograd.grad(loss, inputs, retain_graph=True)
        assert_same_bits(torch.autograd.grad(loss, inputs), first)
        assert_same_bits(sample.tensors(), before.tensors())

    @pytest.mark.emulated
    def test_bad_input(self, device):
        for sample, error, pattern in self.bad_samples():
            # Discrete inputs stay on the host: on a GPU a bad one would fail an assertion.
            sample = sample.map(lambda t: t.to(device), set(sample) - set(self.discrete))
            before = sample.map(torch.clone).tensors()
            with pytest.raises(error, match=rf"torchops\.[\w.]+: .*{pattern}"):
                self.op(**sample)
            torch.testing.assert_close(sample.tensors(), before, rtol=0, atol=0, equal_nan=True)
