"""`torchops.functions`, called directly."""

import inspect
import re
from pathlib import Path

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence

import declared
import torchops
from sample import assert_same_bits, leaves, randn
from torchops import functions
from torchops._wiring.function import NativeFunction
from torchops.ops.lstm.call import LayerCall

PAGE = (Path(__file__).parents[2] / "docs" / "functions.md").read_text()
LAYER = [1, 2, 1], [1, 0, 0], [1, 1, 1], 1, 0, False
STOCK_LAYER = {"stride": (1, 2, 1), "padding": (1, 0, 0)}
CLASSES = [name for name in functions.__all__ if name not in ("LSTM", "LSTMArguments")]
WITH_WORKSPACE = {"VolumeNorm", *(n for n in CLASSES if getattr(functions, n).saving_op)} - {
    "BLSTM"
}


def whole(*values):
    """Discrete, though it could hold a gradient."""
    return torch.tensor(values, dtype=torch.float32)


def calls():
    """For each class, the arguments of `apply` and the public call that means the same."""
    x, beam, pad, values = randn(4, 2, 3), randn(3, 2, 3), randn(3), randn(3, 2, 3)
    starts, lengths, rows, labels = whole(-1, 2), whole(4, 3), whole(1, 3, 1), whole([1, 2], [2, 2])
    c0, state = randn(2, 2), (randn(2, 2, 2), randn(2, 2, 2))
    a, b = randn(3, 2, 2, 2), randn(3, 2, 1, 2)
    volume, kernel, bias = randn(1, 2, 2, 3, 2), randn(1, 2, 2, 1, 2), randn(1)
    grad, taps, mask = randn(1, 1, 3, 2, 1), randn(1, 2, 2), whole(1, 0)
    batch = x, labels, lengths, None, 0, False
    module, packed = torchops.nn.LSTM(3, 2, bias=False).double(), pack_padded_sequence(x, lengths)
    layer = functions.LSTMArguments(
        packed.data, module.weight_ih_l0, None, module.weight_hh_l0, lengths=lengths
    )

    def on_packed_rows():
        output, (h_n, c_n), cells = module(packed, return_cells=True)
        return output.data, h_n[0], c_n[0], cells.data

    return {
        "MultiBatchBeam": (
            (x, pad, None, starts, lengths, 3, False, 0, 1),
            lambda: torchops.multi_batch_beam(x, starts, lengths, 3, "pad", pad),
        ),
        "MultiBatchBeamAdd": (
            (x, beam, starts, lengths, True, 0, 1),
            lambda: torchops.multi_batch_beam_add(x, beam, starts, lengths),
        ),
        "AdvancedSubtensor": (
            (x, rows, 0, 0, False, False),
            lambda: torchops.advanced_subtensor(x, rows),
        ),
        "AdvancedIncSubtensor": (
            (x, values, rows, 0, 0),
            lambda: torchops.advanced_inc_subtensor(x, values, rows),
        ),
        "AdvancedSetSubtensor": (
            (x, values, rows, 0, 0),
            lambda: torchops.advanced_set_subtensor(x, values, rows),
        ),
        "LSTMLayer": (
            (*layer[:-2], None, False, True, 4, 7, True, False),
            on_packed_rows,
        ),
        "BLSTM": (
            (
                *(both := [randn(4, 2, 8), randn(4, 2, 8), randn(8, 2), randn(8, 2)]),
                *state,
                lengths,
            ),
            lambda: torchops.blstm(*both, state, lengths=lengths),
        ),
        "LSTMCell": ((step := randn(2, 8), c0, mask), lambda: torchops.lstm_cell(step, c0, mask)),
        "CTCLoss": ((*batch, 1, False, True), lambda: torchops.ctc_loss(x, labels, lengths)),
        "CTCPosteriors": (batch, lambda: torchops.ctc_posteriors(x, labels, lengths)),
        "FFTProduct": ((a, b, False, False, False, None), lambda: torchops.fft_product(a, b)),
        "FFTConv": (
            (x, taps, bias, [1], [1], [0], [1], 1, "fft", False, 0, 0),
            lambda: torchops.fft_conv(x, taps, bias, padding="causal", method="fft"),
        ),
        "Conv3d": (
            (volume, kernel, bias, *LAYER),
            lambda: torchops.conv3d(volume, kernel, bias, **STOCK_LAYER),
        ),
        "Conv3dInput": (
            (grad, kernel, None, volume.shape, *LAYER),
            lambda: torchops.conv3d_input(volume.shape, kernel, grad, **STOCK_LAYER),
        ),
        "Conv3dWeight": (
            (volume, grad, kernel.shape, *LAYER),
            lambda: torchops.conv3d_weight(volume, kernel.shape, grad, **STOCK_LAYER),
        ),
        "VolumeNorm": (
            (volume, scale := randn(2), None, None, None, 1, False, 1e-5, False),
            lambda: torchops.volume_norm(volume, 1, scale),
        ),
        "MaxPool3d": (
            (volume, [2] * 3, [1] * 3, [0] * 3, [1] * 3, False, False),
            lambda: torchops.max_pool3d(volume, 2, 1),
        ),
        "Upsample3d": (
            (volume, [3] * 3, 0.0, 0.0, 0.0, 1, False, False),
            lambda: torchops.upsample3d(volume, 3, mode="trilinear"),
        ),
        "CTCAlign": ((*batch, True), lambda: torchops.ctc_align(x, labels, lengths)),
        "MonotonicAlign": ((x, None, None, 1, None), lambda: torchops.monotonic_align(x)),
        "CTCGreedyDecode": ((x, lengths, 0, False), lambda: torchops.ctc_greedy_decode(x, lengths)),
        "CTCBeamSearch": (
            (x, lengths, 0, False, 16, 1, torch.inf),
            lambda: torchops.ctc_beam_search(x, lengths),
        ),
        "EditDistance": (
            (labels, other := labels.flip(0), None, None),
            lambda: torchops.edit_distance(labels, other),
        ),
        **dict(declared.entries("applications")),
    }


DIFFERENTIABLE = [name for name in CLASSES if getattr(functions, name).differentiable]


def applied(name, *args):
    results = leaves(getattr(functions, name).apply(*args))
    return tuple(results[:-1] if name in WITH_WORKSPACE else results)


def tracked_call(name):
    args, public = calls()[name]
    for tensor in leaves(args):
        tensor.requires_grad_()
    return args, public


def parameters(name):
    function = getattr(functions, name)
    found = inspect.signature(function.apply if name == "BLSTM" else function.forward).parameters
    return [each for each in found if each != "state"]


@pytest.mark.parametrize("name", CLASSES)
def test_apply_gives_what_the_public_call_does(name):
    args, public = tracked_call(name)
    actual, expected = applied(name, *args), leaves(public())
    assert_same_bits(actual, expected)
    if name == "BLSTM":
        assert actual[0].grad_fn._forward_cls is functions.BLSTM
    elif name in DIFFERENTIABLE:
        assert expected[0].grad_fn._forward_cls is getattr(functions, name)
    else:
        assert not any(result.requires_grad for result in actual)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradcheck(name):
    args = [
        arg.requires_grad_() if getattr(arg, "dtype", None) is torch.float64 else arg
        for arg in calls()[name][0]
    ]

    def function(*args):
        return applied(name, *args)

    assert torch.autograd.gradcheck(function, args, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(function, args, fast_mode=True)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_backward_gives_none_for_discrete_inputs_and_options(name):
    args, _ = tracked_call(name)
    results = leaves(getattr(functions, name).apply(*args))
    ones = [*map(torch.ones_like, results), *[None] * 2 * (name == "BLSTM")]
    grads = results[0].grad_fn.apply(*ones)
    floats = [getattr(arg, "dtype", None) is torch.float64 for arg in args]
    assert [grad is not None for grad in grads] == floats + [False] * (len(grads) - len(args))


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_autocast_does_not_reach_into_apply(name):
    args = [arg.float() if isinstance(arg, torch.Tensor) else arg for arg in calls()[name][0]]
    with torch.autocast("cpu", torch.bfloat16):
        actual = applied(name, *args)
    assert_same_bits(actual, applied(name, *args))


@pytest.mark.parametrize("name", CLASSES)
def test_source_docstring_and_page_name_the_ops_arguments(name):
    function = getattr(functions, name)
    schema = getattr(torch.ops.torchops, function.op).default._schema
    assert name == "BLSTM" or parameters(name) == [argument.name for argument in schema.arguments]
    source, listed = inspect.getsource(function), ", ".join(parameters(name))
    assert "def forward(" in source
    assert ("def backward(" in source) == (name in DIFFERENTIABLE)
    assert f"apply({listed})" in " ".join(function.__doc__.split())

    (row,) = re.findall(rf"^\| `{name}` \|(.*)\|$", PAGE, re.MULTILINE)
    arguments = row.split("|")[0]
    assert re.findall(r"\w+", arguments) == parameters(name)
    with_gradient = [parameters(name)[index] for index in function.differentiable]
    assert re.findall(r"\*\*`(\w+)`\*\*", arguments) == with_gradient


def test_lstm_takes_the_fields_of_its_arguments():
    operands = [randn(*shape).requires_grad_() for shape in ((4, 2, 8), (8, 2), (2, 2), (2, 2))]
    options = {"lengths": whole(4, 3), "reverse": True, "return_cells": True}

    def apply(gates, weight_hh, h0, c0):
        arguments = functions.LSTMArguments(gates, weight_hh=weight_hh, h0=h0, c0=c0, **options)
        return functions.LSTM.apply(*arguments)[:-1]

    assert_same_bits(apply(*operands), torchops.lstm(*operands[:2], operands[2:], **options))
    assert torch.autograd.gradcheck(apply, operands, check_forward_ad=True, check_batched_grad=True)
    assert apply(*operands)[0].grad_fn._forward_cls is functions.LSTM
    mapped = torch.vmap(apply, (0, None, None, None))(operands[0][None], *operands[1:])
    assert_same_bits([each[0] for each in mapped], apply(*operands))
    assert list(LayerCall._fields) == parameters("LSTMLayer")
    assert set(functions.LSTMArguments._fields) < set(LayerCall._fields)


def test_every_op_has_its_tensors_first():
    """Under torch.func, the other arguments are hidden from the transforms."""
    found = [NativeFunction]
    for function in found:
        found += function.__subclasses__()
        is_op = function.__module__.startswith("torchops.ops") and hasattr(function, "op")
        if is_op and function.__name__ != "BLSTM":
            arguments = getattr(torch.ops.torchops, function.op).default._schema.arguments
            rest = arguments[function.tensor_count :]
            assert not any("Tensor" in str(argument.type) for argument in rest), function
    assert len(found) > len(CLASSES)
