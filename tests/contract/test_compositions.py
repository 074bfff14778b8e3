"""Compositions that the contract's table of pairs does not reach. See contract_compositions.py."""

import copy
import functools
import io
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import torchops
from contract.compositions import (
    IMPOSSIBLE,
    PAIRS,
    Module,
    Subject,
    with_autocast,
    with_backward,
    with_dual,
    with_export,
    with_grad,
    with_jvp,
)
from sample import assert_close, assert_same_bits, cast, randn, tolerance
from torchops.reference.lstm_cell import lstm_cell as reference_cell

ROWS = torch.tensor([2, 0, 2])


def set_in_place(x, values):
    return (torchops.advanced_set_subtensor(x.sin(), values, ROWS, inplace=True),)


def set_by_definition(x, values):
    return (torch.stack([values[1], x[1].sin(), values[2]]),)


@functools.cache
def in_place_subject():
    inputs = torch.linspace(-1, 2, 12, dtype=torch.float64).view(2, 3, 2)
    return Subject(set_in_place, set_by_definition, tuple(x.clone() for x in inputs))


@pytest.mark.parametrize(
    ("outer", "inner"), [pair for pair in PAIRS if "autocast" not in pair], ids=str
)
def test_pairs_of_an_in_place_op(outer, inner):
    subject = in_place_subject()
    assert_close(subject.run(outer, inner), subject.expected(outer, inner))


def report_impossible_pairs():
    """Runs in a fresh interpreter, which has started no threads and so may fork."""
    subject = Subject(torchops.lstm_cell, reference_cell, (randn(2, 8), randn(2, 2)))
    # These pay for PyTorch's lazy imports once. A backward pass could start autograd's threads.
    torch.compile(subject.exported, backend="aot_eager")(*subject.inputs)
    with_jvp(lambda x: (x.sin(),))(randn(2))
    for pair in sorted(IMPOSSIBLE):
        if os.fork():
            os.wait()
            continue
        expected = subject.expected(*pair)
        try:
            found = [torch.tensor(t.tolist(), dtype=t.dtype) for t in subject.run(*pair)]
        except Exception:
            verdict = "refused"
        else:
            verdict = "right" if all(map(torch.allclose, found, expected)) else "wrong"
        print(verdict, *pair, flush=True)
        os._exit(0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_an_impossible_pair_never_gives_another_number(tmp_path):
    code = "import contract.test_compositions as tests; tests.report_impossible_pairs()"
    path = os.pathsep.join(
        map(str, [Path(__file__).parents[1], Path(torchops.__file__).parents[1]])
    )
    env = os.environ | {"PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    # Elsewhere than in the checkout, whose sources would hide an installed package.
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
    verdicts = done.stdout.splitlines()
    assert len(verdicts) == len(IMPOSSIBLE), done.stderr
    assert not [verdict for verdict in verdicts if verdict.startswith("wrong")]


@pytest.mark.parametrize("op", [torchops.advanced_set_subtensor, torchops.advanced_inc_subtensor])
@pytest.mark.parametrize("inplace", [False, True])
def test_a_tensor_that_outlives_its_transform_keeps_its_graph(op, inplace):
    """The wrapper requires no gradient, and the tensor inside it does."""
    x, values, kept = randn(3, 2), randn(3, 2).requires_grad_(), []
    torch.func.grad(lambda x: kept.append(values * 2) or x.sum())(x)
    actual = op(x.clone(), kept[0], ROWS, inplace=inplace)
    expected = op(x, values * 2, ROWS)
    assert_same_bits(*(torch.autograd.grad(y.square().sum(), values) for y in (actual, expected)))


def with_jacfwd(function):
    return lambda *inputs: torch.func.jacfwd(function)(*inputs)


def with_dual_cotangent(function):
    """The tangent enters only in the backward pass, where nothing requires a gradient."""

    def run(*inputs):
        outputs, pull = torch.func.vjp(function, *inputs)
        with torch.no_grad():
            return with_dual(lambda *cotangents: pull(cotangents))(*outputs)

    return run


@pytest.mark.parametrize("feature", [with_dual, with_jvp, with_jacfwd, with_dual_cotangent])
@pytest.mark.parametrize("compiler", ["eager", "inductor"])
def test_forward_mode_on_the_other_backends(feature, compiler):
    """The first runs the graph on real dual tensors, and the second traces the tangents."""

    def take(x):
        return (torchops.advanced_subtensor(x.sin(), ROWS),)

    torch.compiler.reset()
    x = randn(3, 2)
    compiled = torch.compile(feature(take), backend=compiler, fullgraph=True)
    assert_close(compiled(x), feature(lambda x: (x.sin()[ROWS],))(x))


def test_a_graph_gives_tangents_to_a_pull_back_that_saved_nothing():
    """The gradient of a bias comes from the cotangent alone."""

    def biased(bias):
        return (torchops.conv3d(volume, weight, bias),)

    torch.compiler.reset()
    volume, weight, bias = randn(1, 1, 2, 2, 2), randn(2, 1, 1, 1, 1), randn(2)
    compiled = torch.compile(with_dual_cotangent(biased), backend="eager", fullgraph=True)
    stock = with_dual_cotangent(lambda bias: (torch.conv3d(volume, weight, bias),))
    assert_close(compiled(bias), stock(bias))


def test_second_derivative_under_saved_tensor_hooks():
    inputs, packed = (randn(2, 8).requires_grad_(), randn(2, 2).requires_grad_()), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: packed.append(t) or t, lambda t: t):
        actual = with_backward(with_backward(torchops.lstm_cell))(*inputs)
        packed.clear()
        inputs[0].sin()
    assert len(packed) == 1, "the hooks are back in force"
    assert_close(actual, with_grad(with_grad(reference_cell))(*inputs))


def test_exported_model_under_autocast_is_as_stock():
    stock, x = nn.Sequential(nn.Linear(4, 4), nn.Conv3d(2, 3, 2)), torch.randn(1, 2, 3, 3, 4)
    models = stock, torchops.accelerate(copy.deepcopy(stock))
    expected, actual = (with_autocast(with_export(model, (x,)))(x) for model in models)
    assert actual.dtype == expected.dtype == torch.bfloat16
    assert_close(actual, expected, limit=2 * tolerance(torch.bfloat16))  # each is rounded


def test_exported_update_in_place_takes_values_in_16_bits():
    x, values = torch.randn(3, 2), torch.randn(3, 2)
    exported = with_export(set_in_place, (x, values))
    for function in exported, with_grad(exported):
        actual = with_autocast(function)(x, values.bfloat16())
        assert_same_bits(actual[0], set_by_definition(x, values.bfloat16().float()))


@pytest.mark.parametrize(
    "op",
    [
        torchops.conv3d,
        lambda x, grad: torchops.conv3d_weight(x, (2, 2, 2, 2, 2), grad),
        functools.partial(torchops.fft_conv, method="fft"),
        functools.partial(torchops.fft_conv, method="direct"),
    ],
    ids=["conv3d", "conv3d_weight", "fft", "direct"],
)
def test_autocast_leaves_a_complex_convolution_alone(op):
    torch.compiler.reset()
    inputs = tuple(torch.randn(2, 2, n, n, n, dtype=torch.complex64) for n in (3, 2))
    torch.export.save(torch.export.export(Module(op), inputs), stored := io.BytesIO())
    stored.seek(0)
    compiled = torch.compile(op, backend="aot_eager", fullgraph=True)
    for function in op, compiled, torch.export.load(stored).module():
        assert_close(with_autocast(function)(*inputs), op(*inputs))


def _convolve(x, weight):
    return (torchops.conv3d(x[None, None], weight[None, None, None]),)


def _convolve_by_fft(x, weight):
    return (torchops.fft_conv(x, weight[None, :, :3], method="fft"),)


def _recur(gates, weight):
    return (torchops.lstm(gates, weight.T)[0],)


def _compiled_grad(function):
    return torch.compile(with_grad(function), backend="aot_eager", fullgraph=True)


@pytest.mark.parametrize("function", [_convolve, _convolve_by_fft, _recur])
@pytest.mark.parametrize("feature", [with_backward, with_grad, _compiled_grad])
def test_a_float32_region_keeps_float32_gradients(function, feature):
    """The backward pass runs outside the region, where autocast is on."""

    def region(*inputs):
        with torch.autocast("cpu", enabled=False):
            return function(*inputs)

    torch.compiler.reset()
    inputs = torch.randn(3, 2, 8), torch.randn(2, 8)
    expected = with_grad(function)(*(cast(x, torch.float64) for x in inputs))
    actual = with_autocast(feature(region))(
        *(x.requires_grad_(feature is with_backward) for x in inputs)
    )
    assert {found.dtype for found in actual} == {torch.float32}
    assert_close(actual, expected)


def test_autocast_does_not_round_inside_a_tangent():
    inputs = torch.randn(3, 2, 8), torch.randn(2, 8)
    expected = with_jvp(_recur)(*(x.double() for x in inputs))
    exported = with_export(_recur, inputs)  # whose results stay in float32
    assert_close(with_autocast(with_dual(exported))(*inputs), expected)
