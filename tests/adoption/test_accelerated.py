"""Inside `accelerated()`, PyTorch's functions run on our kernels."""

import copy
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.checkpoint import checkpoint

import torchops
from adoption.models import LipReader, batch, ops_run, with_gradients
from sample import assert_close, assert_same_bits, kernels, randn
from torchops import accelerated

EVERY_LAYER = {"conv3d", "conv3d_input", "lstm", "ctc_loss"}
STOCK = {"conv3d!", "lstm!", "ctc_loss!"}


def test_reaches_a_whole_model_and_changes_none_of_it():
    model, args = LipReader(), batch()
    before, expected = repr(model), with_gradients(model, *args)
    with accelerated():
        assert ops_run(model, *args) == EVERY_LAYER
        assert_close(with_gradients(model, *args), expected)
    assert (repr(model), ops_run(model, *args)) == (before, STOCK)


def test_reaches_subclasses_and_decorates():
    class Standardised(nn.Conv3d):
        @accelerated(algorithm="direct")
        def forward(self, x):
            return F.conv3d(input=x, weight=self.weight - self.weight.mean(), padding="same")

    layer, x = Standardised(2, 3, 3).double(), randn(1, 2, 4, 4, 4)
    for _ in range(2):
        assert ops_run(layer, x) == {"conv3d"}
    assert_close(layer(x), Standardised.forward.__wrapped__(layer, x))


@pytest.mark.parametrize("form", ["time first", "batch first", "unbatched", "packed"])
@pytest.mark.parametrize("options", [{}, {"bidirectional": True, "bias": False, "dropout": 0.5}])
def test_each_form_of_the_lstm(form, options):
    lstm = nn.LSTM(2, 3, 2, batch_first=form == "batch first", **options).double()
    x, shape = randn(4, 4, 2), (2 + 2 * lstm.bidirectional, 4, 3)
    state = randn(*shape), randn(*shape)
    if form == "packed":
        x = pack_padded_sequence(x, [2, 4, 1, 3], enforce_sorted=False)
    if form == "unbatched":
        x, state = x[0], tuple(each[:, 0] for each in state)

    def run():
        torch.manual_seed(1)
        output, final = lstm(x, state)
        return output.data if form == "packed" else output, final

    expected = run()
    with accelerated():
        assert ops_run(run) == {"lstm"}
        assert_close(run(), expected)


def test_other_threads_are_not_affected():
    model, args = LipReader(), batch()
    with accelerated(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(ops_run, model, *args).result() == STOCK


@pytest.mark.parametrize(
    "call",
    [
        lambda: F.conv3d(*torch.ones(2, 1, 1, 2, 2, 2, dtype=torch.int64)),
        lambda: F.ctc_loss(torch.zeros(3, 1, 2), torch.tensor([[0]]), [3], [1]),
    ],
    ids=["integers", "the blank as a target"],
)
def test_what_ours_cannot_take_goes_to_pytorch(call):
    with accelerated():
        actual = call()
    assert type(actual) is type(call())
    assert_same_bits(actual, call())


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_a_transformer_keeps_its_fast_path():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 2).eval()
    x, padding = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad():
        expected = encoder(x, src_key_padding_mask=padding)
        with accelerated(), accelerated():
            assert_same_bits(encoder(x, src_key_padding_mask=padding), expected)
            assert ops_run(nn.Conv3d(1, 1, 1), torch.ones(1, 1, 1, 1)) == {"conv3d"}
    assert not expected[1, 3:].any(), "only the fast path gives zeros there"


def test_errors_are_pytorchs():
    with accelerated(), pytest.raises(RuntimeError, match=r"expected input.* to have 2 channels"):
        F.conv3d(torch.ones(1, 1, 2, 2, 2), torch.ones(1, 2, 1, 1, 1))
    with (
        pytest.raises(ValueError, match=r"torchops\.accelerated: algorithm"),
        accelerated(algorithm=""),
    ):
        pass


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("forward_inside", [False, True])
@pytest.mark.parametrize("backward_inside", [False, True])
def test_a_checkpoint_goes_by_its_forward_pass(reentrant, forward_inside, backward_inside):
    conv, lstm = nn.Conv3d(1, 4, 2).double(), nn.LSTM(2, 3, 2, dropout=0.5).double()
    x = randn(1, 3, 2, 3).requires_grad_()

    def model(x):
        return lstm(conv(x)[:, :, 0])[0].square()

    torch.manual_seed(1)
    expected = torch.autograd.grad(model(x).sum(), x)
    torch.manual_seed(1)
    with accelerated() if forward_inside else nullcontext():
        loss = checkpoint(model, x, use_reentrant=reentrant).sum()
    with accelerated() if backward_inside else nullcontext():
        ran = ops_run(loss.backward)
    assert_close(x.grad, expected)
    assert {op.endswith("!") for op in ran} == {not forward_inside}
    assert not forward_inside or ran >= {"conv3d_input", "conv3d_weight", "lstm_backward"}


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_block_inside_a_checkpoint(reentrant):
    lstm, x = nn.LSTM(2, 3), torch.randn(4, 2, 2, requires_grad=True)
    loss = checkpoint(accelerated()(lambda x: lstm(x)[0]), x, use_reentrant=reentrant).sum()
    assert ops_run(loss.backward) == {"lstm", "lstm_backward"}


def test_a_later_backward_pass_keeps_its_blocks_algorithm():
    conv, x = nn.Conv3d(16, 16, 3), torch.randn(1, 16, 12, 12, 12)
    losses = [accelerated(algorithm=name)(conv)(x).sum() for name in ("direct", "winograd")]
    for loss, name in zip([*losses, conv(x).sum()], ("direct", "winograd", "pytorch"), strict=True):
        assert any(kernel.startswith(name) for _, kernel in kernels(loss.backward))


def test_beside_accelerate_transforms_and_compile():
    stock, x = nn.Conv3d(2, 3, 2).double(), randn(2, 1, 2, 3, 3, 3)
    swapped, graphs = torchops.accelerate(copy.deepcopy(stock)), []

    def gradients(layer):
        return torch.vmap(torch.func.grad(lambda x: layer(x).square().sum()))(x)

    expected = gradients(stock), stock(x[0])
    compiled = torch.compile(
        stock, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True
    )
    with accelerated():
        assert_close((gradients(swapped), swapped(x[0])), expected)
        assert_close((gradients(stock), compiled(x[0])), expected)
        assert ops_run(compiled, x[0]) == {"conv3d"}
    assert "torchops" not in graphs[0].code
