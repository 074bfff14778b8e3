"""Whatever a raw ``torch.ops.torchops`` op is given, it returns or raises an error of ours.

Each example spoils a few arguments of a valid call, so that it gets past the first checks. Under
`make sanitize`, any stray access shows too.
"""

import contextlib
import math
import os
import re
from collections import defaultdict
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils._pytree import tree_map_only

import declared
import emulator
from contract.pytorch import RawCalls
from sample import FLOAT_DTYPES
from strategies import OTHER_DTYPES, strided
from torchops._wiring.private import run_bare_kernel
from torchops.ops import fused

EXAMPLES = int(os.environ.get("TORCHOPS_FUZZ_EXAMPLES", 120))
# Leaves out other tests' native_ops, and the probe whose job is to run for as long as it is told.
# The LSTM's first schema and the fusable norm only pass their calls on.
LEFT_OUT = "_[0-9a-f]{16}|_fma_rounds|_fusable_norm|::lstm(_forward|_backward)?$"
OPS = [op for op in emulator.raw_ops() if not re.search(LEFT_OUT, op.name())]

# Large sizes are too large to allocate, so no example takes long.
INTEGERS = st.integers(-3, 9) | st.sampled_from([2**40, 2**40 + 1, 2**62, 2**63 - 1, -(2**63)])
FLOATS = st.sampled_from([math.nan, math.inf, -math.inf, -1.0, 0.0, 0.5, 1e30, -1e30])
DTYPES = st.sampled_from([*FLOAT_DTYPES, *OTHER_DTYPES, torch.uint32, torch.float8_e5m2])
SHAPES = st.lists(st.integers(0, 4), max_size=6)


class NestedRawCalls(RawCalls):
    """Also records the ops that fft_conv's kernels, which are Python, call."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.name().startswith("torchops::fft_conv"):
            with self:
                op._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args)
        return super().__torch_dispatch__(op, types, args, kwargs)


def fused_calls():
    """Those of a small network, in both passes. Under a dispatch mode nothing would be fused."""
    calls, first, last = [], nn.Conv3d(2, 8, 3, padding=1), nn.Conv3d(16, 3, 1)

    def record(op, args):
        calls.append((op, tree_map_only(torch.Tensor, torch.Tensor.detach, args)))
        return run_bare_kernel(op, args)

    def network(x):
        y = F.gelu(F.instance_norm(first(x)))
        coarse = F.max_pool3d(y, 2) + F.avg_pool3d(y, 2).relu()
        return last(torch.cat([F.interpolate(coarse, scale_factor=2), y], 1))

    fast, x = torch.compile(network, backend="torchops"), torch.randn(1, 2, 4, 4, 6)
    with mock.patch.object(fused, "run_bare_kernel", record):
        with torch.no_grad():
            fast(x)
        fast(x).sum().backward()
    return calls


@pytest.fixture(scope="module")
def valid_calls():
    torch.manual_seed(0)
    raw = torch.ops.torchops
    with NestedRawCalls() as recorded:
        for call in declared.calls():
            call()
        raw._ctc_beam_search_on_host(torch.randn(4, 2, 3), None, 0, False, 4, 2, 9.0)
        raw._matrix_product(torch.randn(3, 4), torch.randn(4, 5))
        raw._vector_function(torch.randn(7), "exp")
        raw._fractional_edges(torch.tensor([7, 3]), torch.rand(2, 4).double(), 1.75, 4)
        grad, starts, lengths = torch.randn(3, 2, 4), torch.tensor([-1, 3]), torch.tensor([5, 4])
        raw._advanced_subtensor_gradient(grad, lengths, [3, 6, 4], 1, 0)
        raw._multi_batch_beam_gradients(grad, starts, lengths, 5, True, [4], [2, 1], False, 0, 1)
    calls = defaultdict(list)
    signal, grid = torch.randn(2, 3, 10), [8, 2, 5, 1, 8, 1]  # only CUDA has these two
    calls[raw._cut_tiles.default].append((signal, grid, 1, 4))
    calls[raw._paste_tiles.default].append(
        (signal, torch.randn(4, 8), torch.randn(3), grid, 1, True)
    )
    for op, args in recorded.calls + fused_calls():
        calls[op].append(args)
    return calls


def refilled(tensor, shape):
    values = tensor.flatten() if tensor.numel() else tensor.new_zeros(1)
    return values[torch.arange(math.prod(shape)) % len(values)].reshape(shape)


@st.composite
def spoiled_tensor(draw, tensor):
    shape = list(tensor.shape)
    way = draw(st.sampled_from(["size", "value", "dtype", "strides", "expand", "rank", "shape"]))
    if way == "dtype":
        return tensor.real.to(draw(DTYPES))
    if way == "strides":
        return draw(strided(tensor))
    if way == "value" and tensor.numel():
        values = tensor.flatten().clone()
        junk = torch.tensor(draw(FLOATS | INTEGERS if tensor.is_floating_point() else INTEGERS))
        values[slice(draw(st.integers(0, len(values) - 1)), None, draw(st.integers(1, 9)))] = junk
        return values.view(shape)
    if way == "shape" or not shape:
        return refilled(tensor, draw(SHAPES))
    axis = draw(st.integers(0, len(shape) - 1))
    if way == "expand":
        return refilled(tensor, [*shape[:axis], 1, *shape[axis + 1 :]]).expand(shape)
    sizes = st.sampled_from([0, 1, max(shape[axis] - 1, 0), shape[axis] + 1, 17])
    count = 1 if way == "size" else draw(st.sampled_from([0, 2]))
    shape[axis : axis + 1] = [draw(sizes) for _ in range(count)]
    return refilled(tensor, shape)


@st.composite
def spoiled(draw, kind, value):
    if isinstance(kind, torch.OptionalType):
        if value is not None and draw(st.integers(0, 4)) == 4:
            return None
        kind = kind.getElementType()
    if isinstance(kind, torch.TensorType):
        return draw(spoiled_tensor(torch.ones(3) if value is None else value))
    if isinstance(kind, torch.ListType):
        if not value or draw(st.integers(0, 4)) == 4:
            are_tensors = isinstance(kind.getElementType(), torch.TensorType)
            items = st.sampled_from(value or [torch.ones(3)]) if are_tensors else INTEGERS
            return draw(st.lists(items, max_size=7))
        index = draw(st.integers(0, len(value) - 1))
        return [
            *value[:index],
            draw(spoiled(kind.getElementType(), value[index])),
            *value[index + 1 :],
        ]
    scalars = {"bool": st.booleans(), "float": FLOATS, "str": st.text("explog", max_size=3)}
    return draw(scalars.get(str(kind), INTEGERS))


def is_meant(error, on_host):
    """An error of ours names its op. On a GPU, a kernel's assertion stands in for it."""
    if isinstance(error, ValueError | TypeError | IndexError):
        return str(error).startswith("torchops.") or isinstance(error, torch.OutOfMemoryError)
    return not on_host and '&& "torchops: ' in str(error)


def bits(tensor):
    return tensor.clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)


@pytest.mark.emulated
@pytest.mark.not_on_gpu  # where a failed assertion would end the process's use of it
@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name().removeprefix("torchops::"))
@settings(max_examples=EXAMPLES)
@given(data=st.data())
def test_spoiled_calls_return_or_raise(valid_calls, op, device, backend, data):
    if backend == "cpu" and op.name().endswith("_tiles"):
        pytest.skip("only CUDA has this op")
    schema, calls = op._schema.arguments, valid_calls[op]
    assert calls, "the `calls` of its contract must reach each raw op"
    call = calls[data.draw(st.integers(0, len(calls) - 1))]
    args = [arg.clone() if isinstance(arg, torch.Tensor) else arg for arg in call]
    for index in data.draw(st.sets(st.integers(0, len(args) - 1), min_size=1, max_size=3)):
        args[index] = data.draw(spoiled(schema[index].type, args[index]))
    tensors = {i: arg for i, arg in enumerate(args) if isinstance(arg, torch.Tensor)}
    before = {i: bits(tensor) for i, tensor in tensors.items()}

    # Discrete inputs "on the GPU" are left to the kernels' assertions, which may come mid-write.
    on_host = backend != "emulated" or data.draw(st.booleans())
    emulated = backend == "emulated"
    with emulator.configured(discrete_on_host=on_host) if emulated else contextlib.nullcontext():
        try:
            run_bare_kernel(op, tuple(args))
            may_write = True
        except Exception as error:
            assert is_meant(error, on_host), repr(error)  # noqa: PT017
            may_write = not on_host
    for index, tensor in tensors.items():
        assert (may_write and schema[index].is_write) or torch.equal(bits(tensor), before[index])
