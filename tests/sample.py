"""The arguments of one call, and the comparisons that all tests share."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

import torchops
from torchops import _C

FLOAT_DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


class Sample(dict):
    """Keyword arguments of an op. Differentiable ones are made in float64 or complex128."""

    def tensors(self, names=None):
        return {
            name: value
            for name, value in self.items()
            if isinstance(value, torch.Tensor) and (names is None or name in names)
        }

    def but(self, **changes):
        return Sample(self, **changes)

    def map(self, change, names=None):
        return self.but(**{name: change(value) for name, value in self.tensors(names).items()})

    def __repr__(self):
        shown = {name: tuple(value.shape) for name, value in self.tensors().items()}
        return repr({**self, **shown})


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


def cast(tensor, dtype):
    """To `dtype`, or to its complex counterpart."""
    return tensor.to(dtype.to_complex() if tensor.is_complex() else dtype)


def leaves(results):
    return [leaf for leaf in tree_leaves(results) if isinstance(leaf, torch.Tensor)]


def relative_error(actual, expected):
    """In the L2 norm. Infinities must match exactly."""
    assert actual.shape == expected.shape
    actual, expected = (cast(t.detach().cpu(), torch.float64) for t in (actual, expected))
    error = torch.where(actual == expected, 0, actual - expected).norm()
    return float(error and error / expected[expected.isfinite()].norm())


def tolerance(dtype):
    """1e-10 in float64, 2e-5 in float32, and one more rounding in 16 bits."""
    bits = torch.finfo(dtype).bits
    return 1e-10 if bits == 64 else 2e-5 if bits == 32 else 2e-5 + torch.finfo(dtype).eps / 2


def assert_close(actual, expected, context=None, limit=None):
    for index, (ours, theirs) in enumerate(zip(leaves(actual), leaves(expected), strict=True)):
        error = relative_error(ours, theirs)
        assert error <= (limit or tolerance(ours.dtype)), f"result {index} of {context}"


def assert_same_bits(actual, expected, context=None):
    for index, (ours, theirs) in enumerate(zip(leaves(actual), leaves(expected), strict=True)):
        assert torch.equal(ours, theirs), f"result {index} of {context}"


@contextlib.contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def planned_for(count):
    """The kernels plan for this many threads, and one does all their shares."""
    _C.begin_rehearsal(count)
    try:
        yield
    finally:
        _C.end_rehearsal()


def kernels(call, *args, **options):
    """Each op that a call reaches, with the kernel that ran it, or with "pytorch"."""
    with torchops.explain() as report:
        call(*args, **options)
    return {
        (
            each.op,
            each.kernel.removesuffix(_C.isa()).strip() if each.ran == "torchops" else each.ran,
        )
        for each in report.calls
    }


def other_thread_counts():
    return [*map(threads, (2, 3, 8)), *map(planned_for, (16, 64))]


def also_emulated(test):
    """Repeats a test on the CUDA kernels: emulated, or with new tensors on a GPU."""
    return pytest.mark.emulated(pytest.mark.usefixtures("default_device")(test))


def golden_cases(name):
    """The recorded results of the Theano or RETURNN op that ours succeeds, a dict per case."""
    cases = {}
    with np.load(Path(__file__).parent / "data" / f"{name}.npz") as archive:
        for key, value in archive.items():
            case, field = key.split("/")
            numeric = value.dtype.kind in "biuf"
            cases.setdefault(case, {})[field] = torch.tensor(value) if numeric else value.tolist()
    return list(cases.values())
