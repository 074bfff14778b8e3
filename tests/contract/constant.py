"""What every op without derivatives promises. An op's test class inherits it."""

import io
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

import emulator
import gpu
from contract import _padded_rows, _reversed_axes, _spaced, _unaligned
from contract.pytorch import RawCalls, Wrapper
from sample import assert_same_bits, leaves, other_thread_counts, threads


class ConstantContract:
    op = None
    scores = "log_probs"  # the argument that is not discrete, if there is one

    def resized_samples(self):
        """Calls that differ only in sizes (all above 1) and in the values of tensors."""
        raise NotImplementedError

    def large_samples(self):
        """Big enough to be split between threads."""
        raise NotImplementedError

    def bad_samples(self):
        """(sample, exception type, pattern of the message after the op's name)."""
        raise NotImplementedError

    def calls(self):
        """For the tests of raw ops and of memory."""
        return [partial(self.op, **self.first("cpu"))]

    def first(self, device):
        return next(iter(self.resized_samples())).map(lambda t: t.to(device))

    @pytest.mark.emulated
    @pytest.mark.sanitized
    def test_any_strides(self, device):
        sample = self.first(device)
        for layout in _spaced, _reversed_axes, _padded_rows, _unaligned:
            assert_same_bits(self.op(**sample.map(layout)), self.op(**sample), layout)
        expanded = sample.map(lambda t: t[:1].expand_as(t))
        assert_same_bits(self.op(**expanded), self.op(**expanded.map(torch.clone)))

    def test_same_bits_at_any_thread_count(self, isa):
        for sample in self.large_samples():
            with threads(1):
                expected = self.op(**sample)
            for count in other_thread_counts():
                with count:
                    assert_same_bits(self.op(**sample), expected, sample)

    @pytest.mark.gpu_only
    def test_large_samples_on_a_gpu(self, device):
        for sample in self.large_samples():
            actual = self.op(**sample.map(lambda t: t.to(device)))
            torch.testing.assert_close(actual, self.op(**sample), check_device=False)

    @pytest.mark.gpu_only
    def test_side_stream(self, device):
        sample = self.first(device)
        expected = self.op(**sample)
        assert_same_bits(gpu.on_a_busy_side_stream(lambda s: self.op(**s), sample), expected)

    def test_inference_mode_autocast_and_python_threads(self, device):
        sample = self.first(device)
        expected = self.op(**sample)
        with torch.inference_mode(), torch.autocast(device, torch.bfloat16):
            assert_same_bits(self.op(**sample), expected)
        with ThreadPoolExecutor(4) as pool:
            assert_same_bits(list(pool.map(lambda _: self.op(**sample), range(8))), [expected] * 8)

    @pytest.mark.skipif(not emulator.AVAILABLE, reason="needs the emulator")
    def test_same_bits_in_any_order_of_gpu_threads(self):
        sample, results = [*self.resized_samples()][-1], []
        for order, blocks in ("ascending", 2**31 - 1), ("descending", 2):
            with emulator.running(order=order, grid_blocks=blocks, discrete_on_host=False):
                results.append(self.op(**sample))
        assert_same_bits(*results)
        torch.testing.assert_close(results[0], self.op(**sample))

    def test_no_gradient(self, device):
        plain = self.first(device)
        sample = plain.map(lambda t: t.float().detach().requires_grad_())
        assert not any(result.requires_grad for result in leaves(self.op(**sample)))
        assert_same_bits(self.op(**sample), self.op(**plain.map(torch.Tensor.float)))

    def test_opcheck(self, device):
        with RawCalls() as recorded:
            self.op(**self.first(device))
        ((op, args),) = recorded.calls
        torch.library.opcheck(op, args)

    def test_meta_tensors(self):
        actual, expected = (leaves(self.op(**self.first(device))) for device in ("meta", "cpu"))
        assert all(tensor.is_meta for tensor in actual)
        assert [(t.shape, t.dtype) for t in actual] == [(t.shape, t.dtype) for t in expected]

    def test_vmap(self, device):
        sample = self.first(device)
        for name, tensor in sample.tensors().items():

            def function(value, name=name):
                return leaves(self.op(**sample.but(**{name: value})))

            items = [tensor, tensor.flip(0)]
            expected = [torch.stack(results) for results in zip(*map(function, items), strict=True)]
            assert_same_bits(torch.vmap(function, -1)(torch.stack(items, -1)), expected, name)

    def test_compile_and_export_serve_all_sizes(self, device):
        torch.compiler.reset()
        first, second, *_ = (s.map(lambda t: t.to(device)) for s in self.resized_samples())
        wrapper, tensors = Wrapper(self.op, first), list(first.tensors().values())
        compiled = torch.compile(wrapper, fullgraph=True, dynamic=True, backend="aot_eager")
        assert_same_bits(compiled(tensors), self.op(**first))
        shapes = [dict.fromkeys(range(t.dim()), torch.export.Dim.AUTO) for t in tensors]
        stored = io.BytesIO()
        program = torch.export.export(wrapper, (tensors,), dynamic_shapes=(shapes,))
        torch.export.save(program, stored)
        stored.seek(0)
        with torch.compiler.set_stance("fail_on_recompile"):
            for module in compiled, torch.export.load(stored).module():
                actual, expected = wrapper.by_keyword(module)(**second), self.op(**second)
                assert type(actual) is type(expected)
                assert_same_bits(actual, expected)

    @pytest.mark.emulated
    def test_bad_input(self, device):
        for sample, error, pattern in self.bad_samples():
            with pytest.raises(error, match=rf"torchops\.{self.op.__name__}: .*{pattern}"):
                self.op(**sample.map(lambda t: t.to(device), [self.scores]))
