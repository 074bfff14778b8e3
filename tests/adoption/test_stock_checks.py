"""A swapped layer refuses what the stock one refuses, on every route."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import pack_sequence

import torchops
from sample import assert_close
from torchops import accelerate
from torchops.routing import rules

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def outcome(call, *args):
    try:
        return call(*args)
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        return error


def assert_same_outcome(stock, *args):
    expected = outcome(stock, *args)
    for ours in accelerate(copy.deepcopy(stock)), torchops.accelerated()(stock):
        actual = outcome(ours, *args)
        if isinstance(expected, Exception):
            assert (type(actual), str(actual)) == (type(expected), str(expected))
        else:
            assert_close(actual, expected)


def state(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype), torch.randn(shape, dtype=dtype)


BAD_LSTM_CALLS = {
    "features": (torch.randn(5, 8, 12), None),
    "the state's batch": (torch.randn(5, 8, 16), state(1, 1, 32)),
    "the state's layers": (torch.randn(5, 8, 16), state(2, 8, 32)),
    "the state's width": (torch.randn(5, 8, 16), state(1, 8, 16)),
    "the cell's width": (torch.randn(5, 8, 16), (torch.randn(1, 8, 32), torch.randn(1, 8, 4))),
    "the state's rank": (torch.randn(5, 16), state(1, 1, 32)),
    "rank": (torch.randn(5, 2, 2, 16), None),
}
BAD_VALUES = {
    "dtype": (torch.randn(5, 8, 16).double(), None),
    "the state's dtype": (torch.randn(5, 8, 16), state(1, 8, 32, dtype=torch.float64)),
    "no steps": (torch.randn(0, 8, 16), None),
}


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("name", BAD_LSTM_CALLS | BAD_VALUES)
def test_an_lstm_gives_stocks_error(name, grad):
    args = (BAD_LSTM_CALLS | BAD_VALUES)[name]
    assert isinstance(outcome(nn.LSTM(16, 32), *args), Exception)
    with torch.set_grad_enabled(grad):
        assert_same_outcome(nn.LSTM(16, 32), *args)


class Holder(nn.Module):
    def __init__(self, lstm):
        super().__init__()
        self.lstm = lstm

    def forward(self, x, hx: tuple[torch.Tensor, torch.Tensor]):
        return self.lstm(x, hx)


def handed_over(model, monkeypatch):
    """As on a GPU, or on a CPU with AMX."""
    monkeypatch.setattr(rules, "lstm", lambda *_, **__: "a reason")
    return model


@pytest.mark.parametrize(
    "route",
    [
        lambda model, _: torch.jit.script(model),
        lambda model, _: torch.fx.symbolic_trace(model),
        handed_over,
    ],
    ids=["script", "fx", "handed over"],
)
@pytest.mark.parametrize("swapped", [False, True])
def test_pytorchs_lstm_is_never_reached_unchecked(monkeypatch, route, swapped):
    lstm = accelerate(nn.LSTM(16, 32)) if swapped else torchops.nn.LSTM(16, 32)
    model, good = route(Holder(lstm), monkeypatch), (torch.randn(5, 8, 16), state(1, 8, 32))
    assert_close(model(*good), lstm(*good))
    for x, hx in BAD_LSTM_CALLS.values():
        errors = RuntimeError, ValueError, AssertionError, torch.jit.Error
        with pytest.raises(errors, match=r"input_size|hidden\[|2D or 3D|hx and cx|torchops\.nn"):
            model(x, hx or good[1])


def test_a_packed_batch_is_checked_too(monkeypatch):
    lstm = handed_over(accelerate(nn.LSTM(16, 32)), monkeypatch)
    with pytest.raises(ValueError, match="h0 must have shape"):
        lstm(pack_sequence([torch.randn(3, 16)] * 8), state(1, 1, 32))


@pytest.mark.parametrize(
    "args",
    [
        (torch.randn(8, 12), None),
        (torch.randn(2, 8, 16), None),
        (torch.randn(8, 16), state(1, 32)),
        (torch.randn(16), state(1, 32)),
        (torch.randn(8, 16).double(), None),
    ],
)
def test_a_cell_gives_stocks_error(args):
    assert_same_outcome(nn.LSTMCell(16, 32), *args)


@settings(max_examples=300)
@given(st.data())
def test_a_convolution_gives_stocks_result_or_error(data):
    def number(low, high):
        return data.draw(st.integers(low, high))

    layer = {"stride": number(1, 3), "padding": number(0, 2), "dilation": number(1, 2)}
    if number(0, 1):
        stock = nn.ConvTranspose3d(2, 4, number(1, 3), output_padding=number(0, 2), **layer)
    else:
        stock = nn.Conv3d(2, 4, number(1, 3), groups=number(1, 2), **layer)
    batch = data.draw(st.sampled_from([(), (0,), (2,), (2,), (1, 1)]))
    shape = *batch, data.draw(st.sampled_from([2, 2, 2, 3])), number(0, 5), 4, 5
    dtype = data.draw(st.sampled_from([torch.float64] * 4 + [torch.float32, torch.int64]))
    assert_same_outcome(stock.double(), torch.randn(shape).to(dtype))


@pytest.mark.parametrize(
    ("targets", "frames", "labels"),
    [
        ([[1, 2]], [7], [2]),
        ([[1, 2]], [5], [3]),
        ([[1, 2]], [5, 5], [2]),
        ([1, 2, 1], [5], [2]),
        ([[1, 0]], [5], [2]),
        ([[1, 0]], [5], [1]),
    ],
)
def test_pytorchs_ctc_function_keeps_its_result_or_error(targets, frames, labels):
    args = torch.randn(5, 1, 3).log_softmax(2), torch.tensor(targets), frames, labels
    expected, actual = (
        outcome(F.ctc_loss, *args),
        outcome(torchops.accelerated()(F.ctc_loss), *args),
    )
    if isinstance(expected, Exception):
        assert (type(actual), str(actual)) == (type(expected), str(expected))
    else:
        assert_close(actual, expected)


def test_a_swapped_lstm_has_stocks_helpers_and_survives_a_pickle():
    lstm, x = pickle.loads(pickle.dumps(accelerate(nn.LSTM(2, 3)))), torch.randn(4, 5, 2)
    assert isinstance(lstm, nn.LSTM)
    assert lstm.get_expected_hidden_size(x, None) == (1, 5, 3)
    lstm.double().check_forward_args(x.double(), state(1, 5, 3), None)
    assert lstm._flat_weights == list(lstm.parameters()) == lstm.all_weights[0]
    assert isinstance(type(lstm)(2, 3, num_layers=2), nn.LSTM)
