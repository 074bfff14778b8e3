"""The half of the contract that concerns PyTorch's features. See contract.py."""

import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

from contract.compositions import CompositionContract
from sample import assert_close, assert_same_bits, leaves


class RawCalls(TorchDispatchMode):
    """Records the calls that reach torch.ops.torchops."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "torchops":
            self.calls.append((op, tree_map_only(torch.Tensor, torch.Tensor.detach, args)))
        return op(*args, **(kwargs or {}))


class Wrapper(torch.nn.Module):
    def __init__(self, op, sample):
        super().__init__()
        self.op, self.names = op, list(sample.tensors())
        self.options = {name: value for name, value in sample.items() if name not in self.names}

    def forward(self, tensors):
        return self.op(**dict(zip(self.names, tensors, strict=True)), **self.options)

    def by_keyword(self, module):
        return lambda **sample: module([sample[name] for name in self.names])


class PyTorchContract(CompositionContract):
    def first_sample(self, device):
        return self.convert(next(iter(self.small_samples())), torch.float64, device)

    def closure(self, sample, op=None):
        """The op as a function of its differentiable inputs alone, and those inputs."""
        tensors = sample.tensors(self.differentiable)

        def function(*values):
            arguments = sample.but(**dict(zip(tensors, values, strict=True)))
            return tuple(leaves((op or self.op)(**arguments)))

        return function, tuple(tensor.detach().requires_grad_() for tensor in tensors.values())

    @staticmethod
    def energy(outputs):
        """A scalar with derivatives of every order."""
        reals = (torch.view_as_real(out) if out.is_complex() else out for out in leaves(outputs))
        return sum((out + 1).sin().sum() for out in reals)

    def transformed(self, sample, op):
        """Derivatives of the first and second order by each route that torch.func has."""
        function, inputs = self.closure(sample, op)
        inputs = tuple(tensor.detach() for tensor in inputs)
        tangents = tuple(tensor.cos() for tensor in inputs)
        every = tuple(range(len(inputs)))

        def loss(*values):
            return self.energy(function(*values))

        def slope(*values):
            return torch.func.jvp(loss, values, tangents)[1]

        gradient = torch.func.grad(loss, every)
        return [
            gradient(*inputs),
            torch.func.jvp(function, inputs, tangents),
            torch.func.jvp(gradient, inputs, tangents),
            torch.func.jvp(slope, inputs, tangents),
            torch.func.grad(slope, every)(*inputs),
            torch.vmap(gradient)(*(torch.stack([tensor, tensor / 2]) for tensor in inputs)),
        ]

    def test_function_transforms(self, device):
        sample = self.first_sample(device)
        expected = self.transformed(sample.map(torch.Tensor.cpu), self.reference)
        assert_close(self.transformed(sample, self.op), expected)

    def test_vmap_over_each_input(self, device):
        sample = self.first_sample(device)
        for name, tensor in sample.tensors((*self.differentiable, *self.discrete)).items():
            items = [tensor, tensor if name in self.discrete else tensor / 2, tensor]

            def function(value, name=name):
                return leaves(self.op(**sample.but(**{name: value})))

            expected = [torch.stack(outs) for outs in zip(*map(function, items), strict=True)]
            assert_close(torch.vmap(function, -1)(torch.stack(items, -1)), expected, name)

    def test_vectorized_jacobian_is_differentiable(self, device):
        sample = self.first_sample(device)

        def second_order(op):
            function, inputs = self.closure(sample, op)
            jacobian = torch.autograd.functional.jacobian(
                lambda *values: self.energy(function(*values)),
                inputs,
                create_graph=True,
                vectorize=True,
            )
            return torch.autograd.grad(self.energy(jacobian), inputs)

        assert_close(second_order(self.op), second_order(self.reference))

    def test_opcheck(self, device):
        sample = self.first_sample(device)
        with RawCalls() as inference:
            self.op(**sample)
        with RawCalls() as training:
            self.run(self.op, sample)
        assert inference.calls
        for op, args in inference.calls:
            torch.library.opcheck(op, args)
        for op, args in training.calls:  # these may return workspace, which has no set value
            torch.library.opcheck(op, args, test_utils=("test_schema", "test_faketensor"))

    def test_compiles_once_for_all_sizes(self, device):
        torch.compiler.reset()
        first, *others = (self.convert(s, torch.float32, device) for s in self.resized_samples())
        wrapper = Wrapper(self.op, first)
        compiled = wrapper.by_keyword(torch.compile(wrapper, fullgraph=True, dynamic=True))
        assert_close(self.run(compiled, first), self.run(self.op, first))
        with torch.compiler.set_stance("fail_on_recompile"):
            for sample in others:
                assert_close(self.run(compiled, sample), self.run(self.op, sample), sample)

    def test_compiled_gradient_transform(self, device):
        torch.compiler.reset()
        sample = self.first_sample(device)
        wrapper, tensors = Wrapper(self.op, sample), sample.tensors()
        position = next(i for i, name in enumerate(tensors) if name in self.differentiable)
        values = list(tensors.values())

        def loss(value):
            return self.energy(wrapper([*values[:position], value, *values[position + 1 :]]))

        compiled = torch.compile(torch.func.grad(loss), fullgraph=True, backend="aot_eager")
        assert_close(compiled(values[position]), torch.func.grad(loss)(values[position]))

    def test_exported_program_keeps_its_derivatives(self, device):
        first, *others = (self.convert(s, torch.float64, device) for s in self.resized_samples())
        wrapper, tensors = Wrapper(self.op, first), list(first.tensors().values())
        shapes = [dict.fromkeys(range(t.dim()), torch.export.Dim.AUTO) for t in tensors]
        stored = io.BytesIO()
        torch.export.save(
            torch.export.export(wrapper, (tensors,), dynamic_shapes=(shapes,)), stored
        )
        stored.seek(0)
        exported = wrapper.by_keyword(torch.export.load(stored).module())
        for sample in others:
            assert_close(self.run(exported, sample), self.run(self.op, sample), sample)
        assert_close(self.transformed(first, exported), self.transformed(first, self.op))

    def test_meta_tensors(self, device):
        for sample in self.small_samples():
            actual = self.run(self.op, sample.map(lambda t: t.to("meta")))
            expected = self.run(self.op, sample.map(lambda t: t.to(device)))
            assert all(tensor.is_meta for tensor in actual)
            assert [(t.shape, t.dtype) for t in actual] == [(t.shape, t.dtype) for t in expected]

    def test_derivatives_with_discrete_inputs_left_on_the_host(self, device):
        """Meta tensors stand in for a GPU's."""
        sample = self.first_sample("cpu")
        away = sample.map(
            lambda t: t.to("meta" if device == "cpu" else device), self.differentiable
        )
        function, inputs = self.closure(away)
        first = torch.autograd.grad(self.energy(function(*inputs)), inputs, create_graph=True)
        second = torch.autograd.grad(self.energy(first), inputs)
        assert [(t.shape, t.device) for t in second] == [(t.shape, t.device) for t in inputs]

    def test_inference_mode(self, device):
        sample = self.first_sample(device)
        with torch.inference_mode():
            actual = self.op(**sample.map(torch.clone))
        assert_same_bits(actual, self.op(**sample))

    @pytest.mark.parametrize("reentrant", [False, True])
    def test_checkpointing(self, device, reentrant):
        function, inputs = self.closure(self.first_sample(device))
        expected = torch.autograd.grad(self.energy(function(*inputs)), inputs)
        self.energy(checkpoint(function, *inputs, use_reentrant=reentrant)).backward()
        assert_same_bits([tensor.grad for tensor in inputs], expected)

    def test_autocast(self, device):
        sample = self.convert(self.first_sample(device), torch.bfloat16, device)
        expected = self.run(self.op, self.convert(sample, self.autocast_result, device))

        def autocast_op(**arguments):
            with torch.autocast(device, torch.bfloat16):
                outputs = self.op(**arguments)
            assert {out.dtype.to_real() for out in leaves(outputs)} == {self.autocast_result}
            return outputs

        actual = self.run(autocast_op, self.convert(sample, torch.float32, device))
        assert_close([a.to(e.dtype) for a, e in zip(actual, expected, strict=True)], expected)

    def test_calls_from_several_threads(self, device):
        samples = [self.convert(s, torch.float32, device) for s in self.resized_samples()] * 4
        expected = [self.run(self.op, sample) for sample in samples]
        with ThreadPoolExecutor(4) as pool:
            assert_same_bits(list(pool.map(lambda s: self.run(self.op, s), samples)), expected)
