"""A fused network gives what eager mode gives: results, strides, gradients and buffers."""

import copy
import os

import pytest
import torch
from hypothesis import assume, given, note, settings
from hypothesis import strategies as st

import torchops
from graph.programs import CHANNELS, Program
from torchops.adoption import fusion

EXAMPLES = int(os.environ.get("TORCHOPS_FUZZ_EXAMPLES", 120))
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def draw_case(data):
    channels = data.draw(CHANNELS)
    model = Program(data.draw, channels).double()
    size = data.draw(st.sampled_from([(4, 4, 6), (2, 6, 20), (8, 10, 8)]))
    x = torch.randn(data.draw(st.integers(1, 2)), channels, *size, dtype=torch.float64)
    note(repr(model))
    return model, x.to(memory_format=torch.channels_last_3d) if data.draw(
        st.integers(0, 3)
    ) == 3 else x


def outcome(model, x, wrap=lambda model: model):
    model, leaf = copy.deepcopy(model), x.clone().requires_grad_(torch.is_grad_enabled())
    outputs = wrap(model)(input := leaf.clone())
    found = [*outputs, input, *model.buffers()]
    if torch.is_grad_enabled():
        loss = sum(output.contiguous().sin().sum() for output in outputs)
        found += torch.autograd.grad(loss, [leaf, *model.parameters()], materialize_grads=True)
    return found, [output.stride() for output in outputs]


def assert_same(found, expected):
    assert all(type(tensor) is torch.Tensor for tensor in found[0])
    torch.testing.assert_close(found[0], expected[0], rtol=1e-8, atol=1e-8)
    assert found[1] == expected[1]


def stock_outcome(model, x):
    """With the takeover, since PyTorch's instance norm can misread a gradient."""
    try:
        return torchops.accelerated()(outcome)(model, x)
    except RuntimeError as error:
        assume("inplace operation" not in str(error) and "unsupported operation" not in str(error))
        raise


def noted(model):
    """As the back end runs it, without the seconds that Dynamo takes."""

    def run(x):
        network = fusion.Network(is_closed=True)
        with fusion._Noting(network):
            outputs = model(x)
        return network.as_stock(outputs)

    return torchops.accelerated()(run)


@pytest.mark.parametrize("grad", [False, True])
@settings(max_examples=EXAMPLES)
@given(st.data())
def test_noted_layers(isa, grad, data):
    model, x = draw_case(data)
    with torch.set_grad_enabled(grad):
        expected = stock_outcome(model, x)
        assert_same(torchops.accelerated()(outcome)(model, x, noted), expected)


@pytest.mark.parametrize("grad", [False, True])
@settings(max_examples=EXAMPLES // 8)
@given(st.data(), st.booleans())
def test_compiled(grad, data, swapped):
    torch.compiler.reset()
    model, x = draw_case(data)

    def compiled(model):
        fast = torch.compile(torchops.accelerate(model) if swapped else model, backend="torchops")
        state = copy.deepcopy(model.state_dict())
        fast(torch.randn_like(x).requires_grad_(grad).clone())  # which makes the plan
        model.load_state_dict(state)
        return fast

    with torch.set_grad_enabled(grad):
        expected = stock_outcome(model, x)
        assert_same(torchops.accelerated()(outcome)(model, x, compiled), expected)


@settings(max_examples=EXAMPLES)
@given(st.data(), st.sampled_from([torch.no_grad, torch.inference_mode]))
def test_enabled(monkeypatch, data, mode):
    monkeypatch.setattr(fusion, "FEWEST_ELEMENTS_PER_LAYER", 0)
    monkeypatch.setattr(fusion, "_foreign_extension", lambda _: None)
    model, x = draw_case(data)
    with mode():
        expected = stock_outcome(model, x)
        torchops.enable()
        try:
            assert_same(outcome(model, x), expected)
        finally:
            torchops.disable()
