"""external_loss: scaling, ownership of buffers, and every way of differentiating it."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.func import grad, jacfwd, jacrev, jvp, vmap
from torch.fx.experimental.proxy_tensor import make_fx

import torchops


def cubes(x, weight=1.0):
    x, weight = x.numpy(), np.asarray(weight)
    return (weight * x**3).sum((0, 2)), 3 * weight * x**2


def ours(x, *args):
    return torchops.external_loss(cubes, x, *args)


def plain(x, weight=1.0):
    return (weight * x**3).sum((0, 2))


@pytest.fixture
def x():
    return torch.randn(3, 3, 3, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize("batch_dim", [0, 1, 2, -1])
def test_first_derivatives(x, batch_dim):
    def fn(x):
        return x.sin().movedim(batch_dim, 0).sum((1, 2)).tolist(), x.cos()

    torch.autograd.gradcheck(
        lambda x: torchops.external_loss(fn, x, batch_dim=batch_dim),
        x,
        check_forward_ad=True,
        check_batched_grad=True,
    )


def test_vector_input_takes_dtype_of_input():
    x = torch.tensor([1.0, 2], dtype=torch.bfloat16, requires_grad=True)
    losses = torchops.external_loss(lambda x: ([1, 4], np.array([4.0, 2])[::-1]), x, batch_dim=0)
    losses.backward(torch.tensor([10, -1]))
    assert (losses.dtype, x.grad.tolist()) == (torch.bfloat16, [20, -4])
    pushed = jvp(lambda x: torchops.external_loss(lambda x: (x, x), x, batch_dim=0), (x,), (x,))
    assert pushed[1].tolist() == [1, 4]


def test_transforms(x):
    weights = torch.randn(2, dtype=torch.float64)

    def results(f):
        return (
            jacrev(f)(x),
            jacfwd(f)(x),
            vmap(f)(x.expand(0, 3, 3, 3)),
            torch.autograd.functional.jvp(f, x, x),
            vmap(grad(lambda x, w: f(x, w).sum()), (None, 0))(x, weights),
            grad(lambda xs: vmap(f, 1)(xs).square().sum())(torch.stack([x, -x], 1)),
        )

    torch.testing.assert_close(results(ours), results(plain))


def test_outside_code_may_write_to_its_input_and_reuse_buffers():
    buffer = np.zeros((1, 2), np.float32)

    def fn(x, calls):
        calls.append(x.requires_grad)
        buffer[:] = x.numpy()
        x.numpy()[:] = 0
        return buffer[0], torch.from_numpy(buffer)

    x, calls = torch.tensor([[1.0, 2]], requires_grad=True), []
    losses = torchops.external_loss(fn, x, calls)
    buffer[:] = 9
    losses.sum().backward()
    assert x.tolist() == x.grad.tolist() == [losses.tolist()] == [[1, 2]]
    assert calls == [False]


def test_dropped_sequence_gets_zero_gradient():
    x = torch.ones(1, 2, requires_grad=True)
    losses = torchops.external_loss(lambda x: ([np.inf, 1], [[np.nan, 5]]), x)
    losses[losses.isfinite()].sum().backward()
    assert x.grad.tolist() == [[0, 5]]


def twice(f, x):
    (first,) = torch.autograd.grad(f(x), x, create_graph=True)
    return torch.autograd.grad((first + x).sum(), x)


def dual_over_backward(f, x):
    with forward_ad.dual_level():
        return torch.autograd.grad(f(forward_ad.make_dual(x, x)), x)


@pytest.mark.parametrize(
    "differentiate",
    [
        twice,
        dual_over_backward,
        torch.autograd.functional.hessian,
        *(
            lambda f, x, outer=outer, inner=inner: outer(inner(f))(x)
            for outer in (jacrev, jacfwd)
            for inner in (jacrev, jacfwd)
        ),
    ],
)
def test_second_derivatives_raise(x, differentiate):
    with pytest.raises(NotImplementedError, match="no second derivative"):
        differentiate(lambda x: ours(x).sum(), x)


@pytest.mark.parametrize("transform", [jacrev, jacfwd])
@pytest.mark.parametrize("wrap", [lambda w: w, lambda w: [w]])
def test_derivatives_for_args_raise(x, transform, wrap):
    weight = torch.tensor(2.0)
    with pytest.raises(NotImplementedError, match="detach the tensors in args"):
        transform(lambda w: ours(x, wrap(w)))(weight)
    with pytest.raises(NotImplementedError, match=r"external_loss has"):
        transform(lambda w: grad(lambda x: ours(x, wrap(w * 2)).sum())(x))(weight)


def test_compile_breaks_the_graph_and_export_refuses(x):
    class Model(torch.nn.Module):
        def forward(self, x):
            return torchops.external_loss(lambda x: (plain(x), 3 * x**2), x.sin()).square().sum()

    actual = torch.compile(Model(), backend="aot_eager")(x)
    expected = plain(x.sin()).square().sum()
    torch.testing.assert_close(*((y, torch.autograd.grad(y, x)) for y in (actual, expected)))
    with pytest.raises(NotImplementedError, match="cannot be exported"):
        torch.export.export(Model(), (x,))
    with pytest.raises(NotImplementedError, match="cannot be exported"):
        make_fx(Model())(x)
    with pytest.raises(torch._dynamo.exc.Unsupported):
        torch.export.export(Model(), (x,), strict=True)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"fn": 1}, TypeError, "fn must be callable"),
        ({"input": [1.0]}, TypeError, "input must be a tensor"),
        ({"input": torch.ones(2, 3).long()}, TypeError, "input must be floating point"),
        ({"batch_dim": 2}, IndexError, "batch_dim must be one of 2 axes"),
        ({"fn": lambda x: x}, TypeError, r"must return \(losses, gradient\)"),
        ({"fn": lambda x: (x[0], None)}, TypeError, "gradient must be an array"),
        ({"fn": lambda x: (1.0, x)}, ValueError, r"losses must have shape \[3\], got \[\]"),
        ({"fn": lambda x: (x[0], x.T)}, ValueError, r"must have shape \[2, 3\], got \[3, 2\]"),
    ],
)
def test_bad_input(change, error, message):
    with pytest.raises(error, match=message):
        torchops.external_loss(**{"fn": lambda x: (x[0], x), "input": torch.ones(2, 3)} | change)
