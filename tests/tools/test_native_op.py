"""native_op: values, derivatives, argument checks, and its place in PyTorch."""

import copy
import inspect
import io
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad

import torchops

# Outputs: one that the backward body reads, one that it does not, a workspace and an integer.
leaky_sum = torchops.native_op(
    "leaky_sum",
    inputs={"x": "real[T, B]", "decay": "real", "gain": "disconnected real[B]", "lens": "int32[B]"},
    outputs={"y": "real[T, B]", "total": "real", "peak": "disconnected real", "steps": "int64"},
    forward="""
        for (int b = 0; b < B; ++b)
          for (int t = 0; t < lens(b); ++t, ++steps) {
            y(t, b) = gain(b) * x(t, b) + (t ? decay * y(t - 1, b) : 0);
            total += square(x(t, b));
            peak = std::max(peak, abs(y(t, b)));
          }
    """,
    backward="""
        for (int b = 0; b < B; ++b) {
          real carry = 0;
          for (int t = lens(b) - 1; t >= 0; --t) {
            carry = grad_y(t, b) + decay * carry;
            grad_x(t, b) = gain(b) * carry + 2 * x(t, b) * grad_total;
            if (t) grad_decay += carry * y(t - 1, b);
          }
        }
    """,
    support="real square(real a) { return a * a; }",
)

# Its backward body reads neither the input nor a differentiable output.
exp_sum = torchops.native_op(
    "exp_sum",
    {"x": "float64[N]"},
    {"total": "float64", "terms": "disconnected float64[N]"},
    "for (int i = 0; i < N; ++i) total += terms(i) = exp(x(i));",
    "for (int i = 0; i < N; ++i) grad_x(i) = grad_total * terms(i);",
    check_bounds=False,
)

pair_steps = torchops.native_op(
    "pair_steps",
    {"x": "real[N, 2]", "keep": "bool[2 * N]"},
    {"y": "real[min(N - 1, 3)]"},
    "for (int i = 0; i < y.size(0); ++i) y(i) = keep(2 * i) * (x(i + 1, 0) - x.data()[2 * i + 1]);",
)


def reference(x, decay, gain, lens):
    live = torch.arange(len(x))[:, None] < torch.as_tensor(lens)
    state, rows = 0, []
    for row in x:
        rows.append(state := gain.detach() * row + decay * state)
    y = torch.stack(rows) * live
    return y, (x * live).square().sum(), y.detach().abs().max(), live.sum()


def sample(steps=5, dtype=torch.float64):
    floats = torch.randn(3, steps).T, torch.tensor(0.5), torch.randn(()).expand(3)
    lens = torch.tensor([steps, 0, 2], dtype=torch.int32)
    return *(t.to(dtype).requires_grad_() for t in floats), lens


def loss(op):
    def scalar(*args):
        y, total, *_ = op(*args)
        return y.sin().sum() + total

    return scalar


def results(op, args):
    outputs = op(*args)
    scalar = loss(lambda: outputs)()
    return *outputs, *torch.autograd.grad(scalar, args[:3], allow_unused=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_matches_its_definition(dtype):
    args = sample(dtype=dtype)
    actual = results(leaky_sum, args)
    torch.testing.assert_close(actual, results(reference, args))
    assert actual[-1] is None
    assert [t.requires_grad for t in actual[:4]] == [True, True, False, False]


def test_gradcheck_with_missing_and_batched_gradients():
    x, decay, *rest = sample()
    torch.autograd.gradcheck(
        lambda *args: leaky_sum(*args, *rest)[:2], (x, decay), check_batched_grad=True
    )


def test_16_bit_is_computed_in_float32():
    args = sample(dtype=torch.bfloat16)
    wide = [t.float() for t in args[:3]]
    y = leaky_sum(*args)[0]
    torch.testing.assert_close(y, leaky_sum(*wide, args[3])[0].bfloat16(), rtol=0, atol=0)
    assert torch.autograd.grad(y.sum(), args[0])[0].dtype == torch.bfloat16
    assert leaky_sum(args[0], *wide[1:], args[3])[0].dtype == torch.float32


def test_takes_names_numbers_lists_and_narrower_integers():
    x = torch.ones(2, 1, dtype=torch.float64)
    assert leaky_sum(x, lens=[2], gain=[1], decay=0.1)[0].tolist() == [[1], [1.1]]
    assert leaky_sum([[1], [1]], 2, [1], torch.tensor([2], dtype=torch.uint8))[0][1] == 3
    assert list(inspect.signature(leaky_sum).parameters) == ["x", "decay", "gain", "lens"]


def test_empty_axes_and_lazy_negation():
    assert leaky_sum(torch.ones(4, 0), 1, [], [])[0].shape == (4, 0)
    assert leaky_sum(torch.tensor([[2j]]).conj().imag, 1, [1], [1])[0] == -2


def test_shapes_are_expressions_of_axes():
    x = torch.arange(12.0).view(6, 2).square()
    assert pair_steps(x, [True] * 4 + [False] * 8).tolist() == [3, 7, 0]
    assert pair_steps(x[:2], [True] * 4).shape == (1,)
    with pytest.raises(ValueError, match=r"keep must have shape \[2 \* N\] = \[12\], got \[6\]"):
        pair_steps(x, [True] * 6)
    with pytest.raises(ValueError, match=r"y must have shape .* impossible with {'N': 0}"):
        pair_steps(x[:0], [])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": torch.ones(5)}, ValueError, r"x must have shape \[T, B\], got \[5\]"),
        ({"gain": [1, 2]}, ValueError, r"gain must have shape \[B\] = \[3\], got \[2\]"),
        ({"x": torch.ones(5, 3).long()}, TypeError, "x must be torch.float32, got torch.int64"),
        ({"gain": torch.ones(3).double()}, TypeError, "gain must be torch.float32, got"),
        ({"lens": torch.ones(3).long()}, TypeError, "lens must be torch.int32, got torch.int64"),
        ({"lens": [1.5, 1, 1]}, TypeError, "lens must be torch.int32, got torch.float64"),
        ({"lens": [2**32, 1, 1]}, ValueError, "lens must fit in torch.int32"),
        ({"x": torch.ones(5, 3).to_sparse()}, ValueError, "x must be a dense tensor on the CPU"),
        ({"x": None}, TypeError, "x must be a tensor, got NoneType"),
        ({"x": "text"}, TypeError, "x must be a tensor or a list"),
        ({"extra": 1}, TypeError, r"takes \(x, decay, gain, lens\)"),
        ({"lens": [6, 0, 0]}, IndexError, "index 5 is outside axis 0 of [xy], whose size is 5"),
    ],
)
def test_bad_arguments(change, error, message):
    args = {"x": torch.ones(5, 3), "decay": 1, "gain": [1, 1, 1], "lens": [1, 1, 1]}
    with pytest.raises(error, match=rf"torchops.native_op\(leaky_sum\).*{message}"):
        leaky_sum(**args | change)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"name": "my op"}, ValueError, "name must be an identifier"),
        ({"inputs": ["x"]}, TypeError, "inputs must map names to strings"),
        ({"outputs": {}}, ValueError, "outputs must not be empty"),
        ({"forward": None}, TypeError, "forward must be a string"),
        ({"inputs": {"x": "float[N]"}}, ValueError, "x must be declared like"),
        ({"inputs": {"x": "real[N +]"}}, ValueError, "x must be declared like"),
        ({"outputs": {"y": "real[M]"}}, ValueError, r"axes \['N'\], got 'M'"),
        ({"outputs": {"y": "real[N / 2]"}}, ValueError, "got 'N / 2'"),
        ({"outputs": {"x": "real[N]"}}, ValueError, "'x' names two things"),
        ({"outputs": {"grad_x": "real[N]"}}, ValueError, "'grad_x' names two things"),
        ({"outputs": {"real": "real[N]"}}, ValueError, "'real' cannot name"),
        ({"outputs": {"new": "real[N]"}}, ValueError, "'new' cannot name"),
        ({"inputs": {"x": "int64[N]"}}, ValueError, "needs a real input"),
        ({"backward": "grad_y(0); // grad_x"}, ValueError, "backward must use grad_x, unless x"),
        ({"backward": "grad_x(0) = 1;"}, ValueError, "backward must use grad_y, unless y"),
    ],
)
def test_bad_definitions(change, error, message):
    given = {"name": "op", "inputs": {"x": "real[N]"}, "outputs": {"y": "real[N]"}, "forward": ""}
    with pytest.raises(error, match=message):
        torchops.native_op(**given | change)


def test_only_outputs_that_backward_reads_are_protected():
    y, total, *_ = leaky_sum(*sample())
    total.mul_(2).backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.mul_(2).sum().backward()


def test_reverse_mode_transforms():
    x, *rest = (t.detach() for t in sample())
    stack = torch.stack([x, 2 * x], 1)
    actual, expected = (
        (
            torch.func.vmap(torch.func.grad(loss(op), (0, 1)), (1, None, None, None))(stack, *rest),
            torch.func.jacrev(lambda x, op=op: op(x, *rest)[0])(x),
        )
        for op in (leaky_sum, reference)
    )
    torch.testing.assert_close(actual, expected)


def test_meta_and_inference_tensors():
    y = leaky_sum(torch.empty(7, 2, device="meta"), 1, [1, 1], [3, 3])[0]
    assert (y.shape, y.is_meta) == ((7, 2), True)
    with torch.inference_mode():
        torch.testing.assert_close(leaky_sum(*(args := sample())), reference(*args))


def twice(f, x):
    (first,) = torch.autograd.grad(f(x.requires_grad_()), x, create_graph=True)
    return torch.autograd.grad((first + x).sum(), x)


def dual(f, x):
    with forward_ad.dual_level():
        return f(forward_ad.make_dual(x, x))


class Model(torch.nn.Module):
    def __init__(self, op):
        super().__init__()
        self.op = op

    def forward(self, *args):
        return self.op(*args)


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize(
    ("differentiate", "missing"),
    [
        (twice, "second"),
        (lambda f, x: torch.func.jacrev(torch.func.grad(f))(x), "second"),
        (lambda f, x: torch.autograd.functional.hessian(f, x), "second"),
        (lambda f, x: torch.autograd.functional.jvp(f, x, x), "second"),
        (lambda f, x: torch.func.jvp(torch.func.vjp(f, x)[1], (x[0],), (x[0],)), "second"),
        (dual, "forward-mode"),
        (lambda f, x: torch.func.jacfwd(f)(x), "forward-mode"),
        (lambda f, x: torchops.hessian_vector(f)(x, vectors=x), "forward-mode"),
    ],
)
def test_other_derivatives_raise(differentiate, missing, exported):
    x, f = torch.randn(3, dtype=torch.float64), Model(lambda x: exp_sum(x)[0])
    if exported:
        f = torch.export.export(f, (x,)).module()
    torch.testing.assert_close(torch.func.grad(f)(x), x.exp())
    with pytest.raises(NotImplementedError, match=rf"\(exp_sum\) has no {missing} derivative"):
        differentiate(f, x)


@pytest.mark.parametrize("compiled", [False, True])
def test_without_a_backward_body_only_differentiating_fails(compiled):
    op = torch.compile(pair_steps, backend="aot_eager", fullgraph=True) if compiled else pair_steps
    y = op(torch.ones(2, 2, requires_grad=True), [True] * 4)
    assert y == 0
    with pytest.raises(NotImplementedError, match=r"\(pair_steps\) has no backward body"):
        y.sum().backward()


def test_compiles_once_for_all_lengths():
    torch.compiler.reset()
    torch.compile(exp_sum, backend="eager")(torch.ones(2, dtype=torch.float64))
    compiled = torch.compile(leaky_sum, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for steps in (5, 8):
            x, decay, gain, lens = sample(steps)
            args = x.contiguous().detach().requires_grad_(), decay, gain, lens
            torch.testing.assert_close(results(compiled, args), results(leaky_sum, args))


def test_compiles_with_numbers_and_lists():
    compiled = torch.compile(leaky_sum, backend="aot_eager", fullgraph=True, dynamic=True)
    x = torch.randn(4, 2, dtype=torch.float64)
    for decay, lens in ((0.1, [4, 2]), (0.3, [3, 4])):
        actual, expected = (op(x, decay, [1, 2], lens=lens) for op in (compiled, leaky_sum))
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_forward_mode_raises_inside_a_graph():
    """It enters the level as a graph does. A real one that raised would never leave it."""
    x = torch.randn(3, dtype=torch.float64)
    exported = torch.export.export(Model(exp_sum), (x,)).module()
    level = torch._C._enter_dual_level()
    try:
        with pytest.raises(NotImplementedError, match="has no forward-mode derivative"):
            exported(forward_ad.make_dual(x, x, level=level))
    finally:
        torch._C._exit_dual_level(level=level)


def test_exported_program_takes_what_autocast_gives():
    *reals, lens = sample()
    reals = [tensor.detach().bfloat16() for tensor in reals]
    wide = *(tensor.float() for tensor in reals), lens
    exported = torch.export.export(Model(leaky_sum), wide).module()
    with torch.autocast("cpu", torch.bfloat16):
        actual = exported(*reals, lens)
    torch.testing.assert_close(actual, leaky_sum(*wide), rtol=0, atol=0)


def test_exported_program_keeps_gradient_and_checks():
    shapes = (({0: torch.export.Dim.DYNAMIC}, None, None, None),)
    program = torch.export.export(Model(leaky_sum), sample(), dynamic_shapes=shapes)
    torch.export.save(program, file := io.BytesIO())
    args = sample(8)
    loaded = torch.export.load(file).module()
    torch.testing.assert_close(results(loaded, args), results(reference, args))
    (raw,) = (node.target for node in program.graph.nodes if "leaky_sum" in str(node.target))
    torch.library.opcheck(raw, (*args[:2], args[2].detach(), args[3]))
    with pytest.raises(ValueError, match="gain must have shape"):
        raw(*args[:2], args[2][:1], args[3])
    with pytest.raises(TypeError, match="x must be a tensor"):
        raw(None, *args[1:])


def test_a_model_that_holds_one_is_pickled_with_its_definition(tmp_path):
    model, x = torch.nn.Module(), torch.tensor([0.0, 1.0], dtype=torch.float64)
    model.op = exp_sum
    torch.save(model, tmp_path / "model.pt")
    assert torch.equal(copy.deepcopy(model).op(x)[0], exp_sum(x)[0])
    code = """
import sys, torch
x = torch.zeros(3, dtype=torch.float64, requires_grad=True)
torch.load(sys.argv[1], weights_only=False).op(x)[0].backward()
print(x.grad.tolist())
"""
    command, root = (
        [sys.executable, "-c", code, tmp_path / "model.pt"],
        Path(torchops.__file__).parents[1],
    )
    assert subprocess.check_output(command, cwd=root, text=True) == "[1.0, 1.0, 1.0]\n"
