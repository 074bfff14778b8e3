"""Vector maths, 16-bit conversions and the matrix kernel, each on its own."""

import itertools
import math

import numpy as np
import pytest
import torch

from sample import assert_close, assert_same_bits, randn, threads
from torchops._native import ops

EXACT = {"exp": np.exp, "log": np.log, "tanh": np.tanh, "sigmoid": lambda x: 1 / (1 + np.exp(-x))}
ULPS = {"exp": 1.5, "log": 2.5, "sigmoid": 3, "tanh": 3.5}


def arguments(name, dtype):
    info = torch.finfo(dtype)
    spread = torch.linspace(math.log(info.tiny) - 12, math.log(info.max) - 1e-3, 200_001).double()
    near = torch.linspace(-4, 4, 200_001).double()
    if name == "log":
        return torch.cat([spread.exp(), 1 + near / 5]).to(dtype)
    if name == "tanh":
        return torch.cat([spread.exp(), -spread.exp(), near, 5 * near]).to(dtype)
    if name == "sigmoid":
        spread = spread[spread > math.log(info.tiny)]
    return torch.cat([spread, near, 5 * near]).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", EXACT)
def test_error_bound(isa, name, dtype):
    if dtype == torch.float64 and np.finfo(np.longdouble).nmant < 63:
        pytest.skip("this platform has no type wider than float64")
    x = arguments(name, dtype)
    exact = EXACT[name](x.numpy().astype(np.longdouble))
    error = np.abs(ops._vector_function(x, name).numpy() - exact)
    assert (error / np.spacing(np.abs(exact).astype(x.numpy().dtype))).max() <= ULPS[name]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", EXACT)
def test_special_values(isa, name, dtype):
    largest = torch.finfo(dtype).max
    x = torch.tensor([math.nan, math.inf, 0, largest, 1e30, 1000], dtype=dtype)
    x = torch.cat([x, -x])
    actual, expected = ops._vector_function(x, name), getattr(torch, name)(x)
    torch.testing.assert_close(actual, expected, rtol=1e-6, atol=0, equal_nan=True)
    assert torch.equal(actual.signbit()[expected == 0], expected.signbit()[expected == 0])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", ["identity", "exp"])
def test_every_16_bit_value_widens_and_rounds_like_pytorch(isa, name, dtype):
    x = torch.arange(-(2**15), 2**15).short().view(dtype)[:-3]
    expected = ops._vector_function(x.float(), name).to(dtype)
    actual = ops._vector_function(x, name)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_every_tile_shape(isa, dtype):
    for rows, columns in itertools.product(range(14), range(67)):
        a, b = randn(rows, 19).to(dtype), randn(19, columns).to(dtype)
        assert_close(ops._matrix_product(a, b), a.double() @ b.double(), (rows, columns))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("sizes", [(5, 0, 7), (49, 1, 17), (200, 257, 65), (97, 530, 1100)])
def test_blocking_and_packing_give_the_same_bits_in_any_layout(isa, dtype, sizes):
    rows, depth, columns = sizes
    a, b = randn(rows, depth).to(dtype), randn(depth, columns).to(dtype)
    expected = ops._matrix_product(a, b)
    assert_close(expected, a.double() @ b.double())
    layouts = [lambda m: m, lambda m: m.T.contiguous().T, lambda m: torch.stack([m, m], 2)[..., 0]]
    for count, (left, right) in enumerate(itertools.product(layouts, layouts), 1):
        with threads(count):
            assert_same_bits(ops._matrix_product(left(a), right(b)), expected)
