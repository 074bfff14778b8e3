"""The part of the contract that nests PyTorch's features, two at a time. See contract.py.

A feature turns a function of tensors into another function of the same tensors, so any feature can
go round any other. Derivatives come back beside the results, so that an outer feature
differentiates both.
"""

import functools
import itertools
import re

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from sample import assert_close, cast, tolerance


def energy(outputs):
    """A scalar whose gradient is `outputs`."""
    reals = (torch.view_as_real(out) if out.is_complex() else out for out in outputs)
    return sum(out.square().sum() for out in reals) / 2


def with_backward(function, create_graph=True):
    def run(*inputs):
        outputs = function(*inputs)
        return *outputs, *torch.autograd.grad(energy(outputs), inputs, create_graph=create_graph)

    return run


def with_grad(function):
    def loss(inputs):
        outputs = function(*inputs)
        return energy(outputs), outputs

    def run(*inputs):
        grads, outputs = torch.func.grad(loss, has_aux=True)(inputs)
        return *outputs, *grads

    return run


def with_vjp(function):
    def run(*inputs):
        outputs, pull = torch.func.vjp(function, *inputs)
        return *outputs, *pull(outputs)

    return run


def with_jvp(function):
    def run(*inputs):
        outputs, tangents = torch.func.jvp(function, inputs, tuple(x.cos() for x in inputs))
        return *outputs, *tangents

    return run


def with_dual(function):
    def run(*inputs):
        with forward_ad.dual_level():
            outputs = function(*[forward_ad.make_dual(x, x.cos()) for x in inputs])
            pairs = [forward_ad.unpack_dual(output) for output in outputs]
        tangents = [torch.zeros_like(y) if tangent is None else tangent for y, tangent in pairs]
        return *[y for y, _ in pairs], *tangents

    return run


def with_vmap(function):
    return lambda *inputs: torch.vmap(function)(*[torch.stack([x, x / 2]) for x in inputs])


def with_loop(function):
    def run(*inputs):
        items = function(*inputs), function(*[x / 2 for x in inputs])
        return tuple(map(torch.stack, zip(*items, strict=True)))

    return run


def with_checkpoint(function):
    return lambda *inputs: checkpoint(function, *inputs, use_reentrant=False)


def with_autocast(function):
    def run(*inputs):
        with torch.autocast("cpu", torch.bfloat16):
            return function(*inputs)

    return run


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def with_export(function, inputs):
    return torch.export.export(Module(function), inputs).module()


FEATURES = {
    "backward": with_backward,
    "grad": with_grad,
    "vjp": with_vjp,
    "jvp": with_jvp,
    "dual": with_dual,
    "vmap": with_vmap,
    "checkpoint": with_checkpoint,
    "autocast": with_autocast,
    "compile": functools.partial(torch.compile, backend="aot_eager", fullgraph=True),
    "export": with_export,
}
# What each feature means, in the plainest way to compute it. The others change no number.
MEANINGS = {
    "backward": with_grad,
    "grad": with_grad,
    "vjp": with_grad,
    "jvp": with_jvp,
    "dual": with_jvp,
    "vmap": with_loop,
}
DERIVATIVES = {"backward", "grad", "vjp", "jvp", "dual"}

# The (outer, inner) pairs that PyTorch cannot do with its own ops either. An attempt can leave its
# global state broken, so test_compositions.py makes each in a process of its own.
IMPOSSIBLE = {
    *itertools.product(["grad", "vjp", "jvp", "vmap"], ["compile"]),
    *itertools.product(["grad", "vjp", "vmap"], ["checkpoint"]),
    *itertools.product(["checkpoint", "export"], ["grad", "vjp"]),
    *itertools.product(["jvp", "vmap"], ["backward", "dual"]),
    *itertools.product(["dual"], ["jvp", "dual"]),
    ("export", "backward"),  # for any op that saves more than its operands and results
    ("export", "vmap"),  # for any op that leaves the mapped axis elsewhere than first
}
if torch.__version__ < "2.13":  # whose checkpoint has a Function without a jvp
    IMPOSSIBLE |= {("jvp", "checkpoint"), ("dual", "checkpoint")}
if torch.__version__ >= "2.14":  # whose Dynamo refuses a dual tensor
    IMPOSSIBLE.add(("dual", "compile"))
PAIRS = [pair for pair in itertools.product(FEATURES, repeat=2) if pair not in IMPOSSIBLE]


class Subject:
    """A function and its definition at one point, with the work that pairs can share."""

    def __init__(self, function, definition, inputs):
        self.function, self.definition, self.inputs = function, definition, inputs
        self._expected = {}

    @functools.cached_property
    def exported(self):
        return with_export(self.function, self.inputs)

    def run(self, outer, inner):
        """A pair without a derivative is followed by a backward pass."""
        if "compile" in (outer, inner):
            torch.compiler.reset()
        plain = not DERIVATIVES & {outer, inner}
        tracked = plain or "backward" in (outer, inner)
        inputs = tuple(x.detach().requires_grad_(tracked) for x in self.inputs)
        function = self.exported if inner == "export" else FEATURES[inner](self.function)
        if outer == "export":
            function = with_export(function, inputs)
        elif outer == "backward":
            function = with_backward(function, create_graph=False)
        elif (outer, inner) == ("compile", "backward"):  # which breaks the graph
            function = FEATURES[outer](function, fullgraph=False)
        else:
            function = FEATURES[outer](function)
        return (with_backward(function, create_graph=False) if plain else function)(*inputs)

    def expected(self, outer, inner):
        steps = [MEANINGS[name] for name in (inner, outer) if name in MEANINGS]
        steps = tuple(steps if DERIVATIVES & {outer, inner} else [*steps, with_grad])
        if steps not in self._expected:
            function = functools.reduce(lambda inside, step: step(inside), steps, self.definition)
            self._expected[steps] = function(*self.inputs)
        return self._expected[steps]


class CompositionContract:
    def __init_subclass__(cls):
        """A class that only gives another's op other samples has the same wiring."""
        if "op" not in vars(cls) and cls.__base__.__name__.startswith("Test"):
            for name in filter(lambda name: name.startswith("test_"), vars(CompositionContract)):
                setattr(cls, name, None)

    def subject(self, for_autocast=False):
        subjects = _SUBJECTS.setdefault(type(self), {})
        if for_autocast not in subjects:
            torch.manual_seed(0)
            subjects[for_autocast] = self._make_subject(for_autocast)
        return subjects[for_autocast]

    def _make_subject(self, for_autocast):
        sample = self.first_sample("cpu")
        if for_autocast:  # which leaves float64 alone
            sample = self.convert(self.convert(sample, torch.bfloat16, "cpu"), torch.float32, "cpu")
        function, inputs = self.closure(sample)
        reference, _ = self.closure(sample, self.reference)
        result = self.autocast_result or torch.float32

        def rounded_reference(*values):
            return tuple(
                cast(y, result) for y in reference(*[cast(x, torch.float64) for x in values])
            )

        definition = rounded_reference if for_autocast else reference
        return Subject(function, definition, tuple(x.detach() for x in inputs))

    @pytest.mark.parametrize(("outer", "inner"), PAIRS, ids=[" of ".join(pair) for pair in PAIRS])
    def test_composition(self, outer, inner):
        autocast = "autocast" in (outer, inner)
        subject = self.subject(autocast)
        # A derivative is rounded on its way in, and again on its way out.
        limit = 2 * tolerance(self.autocast_result or torch.float32) if autocast else None
        assert_close(subject.run(outer, inner), subject.expected(outer, inner), limit=limit)

    def test_exported_program_takes_what_autocast_gives(self):
        """Each operand in turn comes from a layer that autocast runs in 16 bits."""
        subject = self.subject(for_autocast=True)
        for index, narrow in enumerate(subject.inputs):
            inputs = list(subject.inputs)
            inputs[index] = narrow if narrow.is_complex() else narrow.bfloat16()
            exported, eager = (with_autocast(f) for f in (subject.exported, subject.function))
            try:
                expected = with_grad(eager)(*inputs)
            except ValueError as error:  # as a complex einsum does, the products refuse a mixture
                with pytest.raises(ValueError, match=re.escape(str(error))):
                    exported(*inputs)
            else:
                limit = 2 * tolerance(torch.bfloat16)
                assert_close(with_grad(exported)(*inputs), expected, index, limit)
                assert_close(exported(*inputs), eager(*inputs), index, limit)


_SUBJECTS = {}
