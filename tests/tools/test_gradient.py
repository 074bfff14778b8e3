"""gradient and hessian_vector: their conventions, and a pass through each family of ops."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import torchops
from torchops import gradient, hessian_vector

LENGTHS = torch.tensor([4, 2])
FAMILIES = {
    "ctc": (lambda x: torchops.ctc_loss(x, [[1, 2], [2]], LENGTHS, reduction="none"), [(4, 2, 3)]),
    "lstm": (lambda x, w: torchops.lstm(x, w, lengths=LENGTHS), [(4, 2, 8), (8, 2)]),
    "beam": (
        lambda x, pad: torchops.multi_batch_beam(x, [-1, 1], LENGTHS, 3, "pad", pad, pad),
        [(4, 2, 3), (3,)],
    ),
    "subtensor": (
        lambda x, y: torchops.advanced_inc_subtensor(x, y, [2.0, 0, 2]),
        [(4, 2), (3, 2)],
    ),
    "conv3d": (torchops.conv3d, [(1, 2, 3, 3, 4), (2, 2, 2, 2, 2), (2,)]),
    "fft": (torchops.fft_product, [(3, 2, 4, 2), (3, 4, 2, 2)]),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_through_each_family_against_finite_differences(family):
    fn, shapes = FAMILIES[family]
    xs, vs = ([torch.randn(s, dtype=torch.float64) for s in shapes] for _ in range(2))

    def reduce(y):
        return y.sin().sum()

    def slope(f, step=1e-6):
        ahead, behind = (
            tree_leaves(f(*(x + s * v for x, v in zip(xs, vs, strict=True)))) for s in (step, -step)
        )
        return [(a - b) / (2 * step) for a, b in zip(ahead, behind, strict=True)]

    g = gradient(fn, reduction=reduce)
    flat = tree_leaves(g(*xs))
    along = [
        sum((part * v).sum() for part, v in zip(flat[start : start + len(xs)], vs, strict=True))
        for start in range(0, len(flat), len(xs))
    ]
    assert_close(along, slope(lambda *xs: [reduce(y) for y in tree_leaves(fn(*xs))]))
    products = hessian_vector(fn, reduction=reduce)(*xs, vectors=vs)
    assert_close(tree_leaves(products), slope(g), rtol=1e-6, atol=1e-6)


def poly(a, n, b, *, c=1.0):
    return a**n * b * c


A, B, C = torch.tensor([2.0, 3, 5])


@pytest.mark.parametrize(
    ("wrt", "expected"),
    [(None, (60, 20, 12)), (0, 60), ("b", 20), (2, 20), (["c", "a"], (12, 60)), (["a"], 60)],
)
def test_wrt_however_the_arguments_are_passed(wrt, expected):
    g = gradient(poly, wrt)
    assert g(A, 2, B, c=C) == g(c=C, b=B, n=2, a=A) == expected


def test_negative_positions_modules_and_repeated_tensors():
    assert gradient(poly, -1)(A, 2, B) == 4
    assert gradient(torch.mul)(A, A) == (2, 2)
    layer = torch.nn.Linear(3, 1)
    assert_close(gradient(layer, "input", "sum")(torch.ones(3)), layer.weight[0])


def test_one_result_per_output():
    def fn(a, b):
        return a * a * b, (b - 3).sqrt()

    assert gradient(fn)(A, B) == ((12, 4), (0, torch.inf))
    assert gradient(fn, "a")(A, B) == (12, 0)
    assert hessian_vector(fn)(A, B, vectors=(C, A))[0] == (6 * 5 + 4 * 2, 4 * 5)
    assert hessian_vector(fn, "a")(A, B, vectors=C) == (30, 0)


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "prod", "std", "var"])
def test_reductions_by_name(name):
    x, v = torch.randn(2, 2, 3, dtype=torch.float64)

    def scalar(x):
        return getattr(x.exp(), name)()

    assert_close(gradient(torch.exp, reduction=name)(x), torch.func.grad(scalar)(x))
    expected = torch.autograd.functional.hvp(scalar, x, v)[1]
    assert_close(hessian_vector(torch.exp, reduction=name)(x, vectors=v), expected)


def test_composes_with_pytorch():
    g, x = gradient(torch.sin, reduction="sum"), torch.randn(2, 3)
    assert_close(gradient(g, reduction="sum")(x), -x.sin())
    assert_close(torch.vmap(g)(x), x.cos())
    assert_close(torch.compile(g, backend="aot_eager", fullgraph=True)(x), x.cos())
    with torch.no_grad():
        assert_close(g(x), x.cos())
        product = hessian_vector(torch.sin, reduction="sum")(A.expand(2, 3), vectors=x)
        assert_close(product, -A.sin() * x)
    with torch.inference_mode(), pytest.raises(RuntimeError, match="inference mode"):
        g(x)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gradient(torch.sin)(torch.ones(2)), ValueError, r"shape \[2\]; pass a reduction"),
        (lambda: gradient(torch.sin, 0, torch.cos)(torch.ones(2)), ValueError, "fix the reduction"),
        (lambda: gradient(torch.sin, reduction="median"), ValueError, "reduction must be"),
        (lambda: gradient(lambda a: (a, a.long()))(A), TypeError, "output 1 .* got torch.int64"),
        (lambda: gradient(lambda a: None)(A), TypeError, "output 0 .* got NoneType"),
        (lambda: gradient(A), TypeError, "fn must be callable"),
        (lambda: gradient(poly, A), TypeError, "wrt must hold positions or names"),
        (lambda: gradient(poly, "z")(A, 2, B), ValueError, "among the arguments passed, got 'z'"),
        (lambda: gradient(poly, 3)(A, 2, B), ValueError, "among the arguments passed, got 3"),
        (lambda: gradient(poly, "n")(A, 2, B), TypeError, "'n' must be a float tensor, got int"),
        (lambda: gradient(poly, [0, "a"])(A, 2, B), ValueError, "each once"),
        (lambda: gradient(poly)(1, 2, 3), ValueError, "one or more float tensors"),
        (lambda: hessian_vector(poly)(A, 2, B, vectors=A), ValueError, "vectors must have shapes"),
        (lambda: hessian_vector(poly, 0)(A, 2, B, vectors=1), TypeError, "must be a tensor"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
