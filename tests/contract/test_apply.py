"""`apply` takes what people write: keywords, defaults, names, single integers and lists."""

import inspect
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import torchops
from contract.test_functions import CLASSES, DIFFERENTIABLE, WITH_WORKSPACE, calls, parameters
from sample import assert_close, assert_same_bits, leaves, randn
from torchops import functions

LAST = torch.channels_last_3d


def written():
    """For each class, its public call and keywords that both take."""
    x, volume, kernel = randn(4, 2, 3), randn(1, 2, 3, 4, 3), randn(2, 2, 2, 2, 2)
    windows = {"start_idxs": [-1, 2], "batch_lens": [4, 3]}
    update = {"x": x, "values": 2, "indices": [1.5, -0.5], "dim": -1, "rounding": "floor"}
    ctc = {"log_probs": x, "targets": [[1, 2], [2]], "input_lengths": [4, 3]}
    gates = {"gates_fwd": randn(4, 2, 8), "gates_bwd": randn(4, 2, 8)}
    weights = {"weight_fwd": randn(8, 2), "weight_bwd": randn(8, 2)}
    grad, state = randn(1, 2, 2, 3, 2), (randn(2, 2, 2), randn(2, 2, 2))
    scores = {"scores": x, "token_lengths": [2, 1, 2, 2]}
    edges = {"row_edges": [[0, 1, 3]], "column_edges": [[0, 2]]}
    found = {
        "MultiBatchBeam": {
            "array": x,
            **windows,
            "beam_width": 3,
            "wrap_mode": "pad",
            "pad_left": 5,
        },
        "MultiBatchBeamAdd": {"array": x, "beam": randn(3, 2, 3), **windows, "batch_dim": -2},
        "AdvancedSubtensor": {"x": x, "indices": [1.5, 0.2], "rounding": "floor"},
        "AdvancedIncSubtensor": update,
        "AdvancedSetSubtensor": update,
        "BLSTM": {**gates, **weights, "state": state, "lengths": [4, 2], "return_cells": True},
        "LSTMCell": {"gates": randn(2, 8), "cell": randn(2, 2), "mask": [1, 0]},
        "CTCLoss": {**ctc, "reduction": "sum"},
        "CTCPosteriors": ctc,
        "CTCAlign": ctc,
        "FFTProduct": {"a": randn(3, 2, 2, 2), "b": randn(3, 2, 1, 2)},
        "FFTConv": {"input": x, "weight": randn(1, 2, 2), "padding": "causal", "method": "fft"},
        "Conv3d": {"input": volume.to(memory_format=LAST), "weight": kernel, "padding": "same"},
        "Conv3dInput": {"grad_output": grad, "weight": kernel, "input_size": volume.shape},
        "Conv3dWeight": {
            "input": volume,
            "grad_output": grad,
            "weight_size": kernel.shape,
            "algorithm": "direct",
        },
        "VolumeNorm": {"input": volume, "groups": 2, "bias": randn(2)},
        "MaxPool3d": {"input": volume, "kernel_size": 2},
        "Upsample3d": {"input": volume, "scale_factor": 1.5, "mode": "trilinear"},
        "PReLU": {"input": volume, "weight": randn(2)},
        "GELU": {"input": volume.to(memory_format=LAST)},
        "LIF": {"current": 30 * x, "state": (x[0].abs() / 9, 0 * x[0]), "tau_rc": 0.01},
        "FractionalMaxPool2d": {"input": randn(1, 2, 4, 3), **edges},
        "LimbDarkening": {"u": [0.3, 0.2], "b": x.abs(), "r": 0.1},
        "MonotonicAlign": {**scores, "max_frames": 3},
        "SkipAlign": {**scores, "max_skip": 3},
        "CTCGreedyDecode": {"log_probs": x, "input_lengths": [4, 3]},
        "CTCBeamSearch": {"log_probs": x, "n_best": 2},
        "EditDistance": {"hypotheses": ["kitten", "a"], "references": ["sitting", ""]},
        "Histogram": {"input": x, "bins": 4, "low": -1, "high": [1, 2]},
    }
    public = {name.replace("_", ""): getattr(torchops, name) for name in torchops.__all__}
    return {name: (public[name.lower()], keywords) for name, keywords in found.items()}


NAMES = [name for name in CLASSES if name != "LSTMLayer"]


def results_of(name, keywords):
    results = leaves(getattr(functions, name).apply(**keywords))
    return results[:-1] if name in WITH_WORKSPACE else results


@pytest.mark.parametrize("name", NAMES)
def test_the_public_calls_keywords_give_its_results(name):
    public, keywords = written()[name]
    actual, expected = results_of(name, keywords), leaves(public(**keywords))
    assert_same_bits(actual, expected)
    assert [t.stride() for t in actual] == [t.stride() for t in expected]


@pytest.mark.parametrize("name", NAMES)
def test_the_order_is_the_ops_and_the_defaults_are_the_public_calls(name):
    own = inspect.signature(getattr(functions, name).apply).parameters
    in_order = [key for key, each in own.items() if each.kind is not each.KEYWORD_ONLY]
    assert in_order == parameters(name)
    for key, each in inspect.signature(written()[name][0]).parameters.items():
        if key != "inplace" and each.default is not each.empty:
            assert own[key].default in (each.default, None), key


@pytest.mark.parametrize("name", NAMES)
def test_a_wrong_argument_gets_the_public_calls_error(name):
    public, keywords = written()[name]
    refused = 0
    for key in keywords:
        for wrong in "wrong", object(), torch.ones(7, 1, 7, 1, 7, 1, 7):
            try:
                public(**keywords | {key: wrong})
            except (TypeError, ValueError, IndexError) as error:
                refused += 1
                with pytest.raises(type(error), match=re.escape(str(error))):
                    results_of(name, keywords | {key: wrong})
            except RuntimeError:  # PyTorch's own refusal of a flag
                continue
    assert refused >= 2


@pytest.mark.parametrize("name", sorted({*NAMES} & {*DIFFERENTIABLE}))
def test_under_transforms_and_in_one_graph(name):
    public, keywords = written()[name]
    first = next(key for key, value in keywords.items() if isinstance(value, torch.Tensor))
    function, x = getattr(functions, name), keywords.pop(first)

    def ours(x):
        output = function.apply(**keywords, **{first: x})
        return (output[0] if isinstance(output, tuple) else output).square().sum()

    def theirs(x):
        return leaves(public(**keywords, **{first: x}))[0].square().sum()

    def found(loss):
        slope = torch.func.jvp(loss, (x,), (x.cos(),))
        return slope, torch.vmap(torch.func.grad(loss))(torch.stack([x, 2 * x]))

    assert_close(found(ours), found(theirs))
    torch.compiler.reset()
    compiled, leaf = torch.compile(ours, backend="aot_eager", fullgraph=True), x.detach()
    assert_close(compiled(leaf), theirs(x))
    (grad,) = torch.autograd.grad(compiled(leaf.requires_grad_()), leaf)
    assert_close(grad, torch.func.grad(theirs)(x))


def test_options_by_number_and_by_name_agree():
    for name, place, word in [
        ("AdvancedSubtensor", 3, "exact"),
        ("MultiBatchBeam", 6, "pad"),
        ("MultiBatchBeamAdd", 4, "wrap_around"),
        ("CTCLoss", 6, "mean"),
        ("Conv3d", 7, "auto"),
        ("Upsample3d", 5, "trilinear"),
    ]:
        apply, args = getattr(functions, name).apply, calls()[name][0]
        named = apply(*args[:place], word, *args[place + 1 :])
        assert_same_bits(leaves(named)[0], leaves(apply(*args))[0])


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("MultiBatchBeam", {"wrap": True}),
        ("BLSTM", {"h0": randn(2, 2, 2)}),
        ("LIF", {"voltage": randn(2, 3)}),
        ("Conv3d", {"channels_last": True, "memory_format": torch.contiguous_format}),
        ("Upsample3d", {"scale_h": 2}),
        ("Upsample3d", {"adjoint": True}),
        ("FFTConv", {"padding_before": 1}),
        ("FFTConv", {"padding": None, "padding_before": 2, "padding_after": 1}),
    ],
)
def test_what_could_mean_two_things_is_refused(name, more):
    with pytest.raises((TypeError, ValueError), match=r"not both|adjoint needs|for each axis"):
        results_of(name, written()[name][1] | more)


def test_the_forms_of_people_and_of_the_op_mix():
    x, weight, volume = randn(2, 3, 9), randn(4, 3, 2), randn(1, 1, 2, 3, 2)
    assert_close(functions.FFTConv.apply(x, weight, None, 1, 2)[0], F.conv1d(x, weight, None, 1, 2))
    corners = functions.Upsample3d.apply(volume, 5, mode=np.int64(1), align_corners=True)
    assert_close(corners, F.interpolate(volume, 5, mode="trilinear", align_corners=True))
    spectra, filters = x.cdouble(), x[0].cdouble()
    sums = functions.FFTProduct.apply(spectra, filters, matrices_first=True, frequencies=[1])
    assert_close(sums, (spectra * filters).sum(2, keepdim=True))


@pytest.mark.parametrize("function", [functions.LSTM, functions.LSTMLayer])
def test_the_lstm_takes_keywords(function):
    gates, weight, state = randn(4, 2, 8), randn(8, 2), (randn(2, 2), randn(2, 2))
    options = {"state": state, "lengths": [4, 1], "reverse": True}
    found = function.apply(gates, weight_hh=weight, **options)
    assert_same_bits(found[:3], torchops.lstm(gates, weight, **options))
    with pytest.raises(TypeError, match="weight_hh must be a tensor"):
        function.apply(gates)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_large_ragged_blstm(dtype):
    """Its workspace has only the live steps."""
    shapes = [(40, 16, 256)] * 2 + [(256, 64)] * 2
    inputs, lengths = [(randn(*size) / 8).to(dtype).requires_grad_() for size in shapes], range(16)
    found = []
    for call in functions.BLSTM.apply, torchops.blstm:
        output = call(*inputs, lengths=list(lengths))[0]
        found.append([output, *torch.autograd.grad(output.sum(), inputs)])
    assert_same_bits(*found)


def test_a_subclass_keeps_its_own_backward_when_compiled():
    class Reversed(functions.AdvancedSubtensor):
        @staticmethod
        def backward(ctx, grad):
            return functions.AdvancedSubtensor.backward(ctx, -grad)

    x = torch.zeros(2, requires_grad=True)
    torch.compile(lambda x: Reversed.apply(x, [1]).sum(), backend="aot_eager")(x).backward()
    assert x.grad.tolist() == [0, -1]


def test_autocast_does_not_reach_into_a_compiled_apply():
    x, weight = torch.randn(1, 2, 3, 3, 3), torch.randn(2, 2, 2, 2, 2)
    compiled = torch.compile(functions.Conv3d.apply, backend="aot_eager", fullgraph=True)
    with torch.autocast("cpu", torch.bfloat16):
        assert compiled(x, weight, padding=1).dtype is torch.float32
