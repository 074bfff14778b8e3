"""Plans for many cores: they make enough tasks, and change no bit. Nothing here is timed."""

from functools import partial

import pytest
import torch

import torchops
from sample import assert_same_bits, kernels, planned_for, threads
from torchops import _C


def widest_loops(call, count):
    """How many tasks each parallel loop of a call has, most first."""
    _C.begin_rehearsal(count)
    try:
        call()
    finally:
        loops = _C.end_rehearsal()
    return sorted(loops, reverse=True)


def test_a_rehearsal_plans_for_its_threads_until_it_ends():
    x = torch.randn(1, 64, 32, 32, 32)
    assert widest_loops(partial(torchops.gelu, x), 16) == [16]
    torchops.gelu(x)
    assert _C.end_rehearsal() == []
    with pytest.raises(ValueError, match="at least one thread"):
        _C.begin_rehearsal(0)


@pytest.mark.parametrize(("channels", "side"), [(16, 32), (64, 16), (256, 8)])
def test_a_convolution_at_batch_1_has_work_for_16_cores(channels, side):
    x, weight = torch.randn(1, channels, side, side, side), torch.randn(channels, channels, 3, 3, 3)
    assert widest_loops(partial(torchops.conv3d, x, weight, padding=1), 16)[0] >= 8
    assert widest_loops(partial(torchops.conv3d_weight, x, weight.shape, x, padding=1), 16)[0] >= 8


def test_a_few_sequences_share_their_scores_and_split_their_lattices():
    logits, labels = torch.randn(400, 4, 500), torch.randint(1, 500, (4, 50))
    assert widest_loops(partial(torchops.ctc_loss, logits, labels), 16)[:2] == [16, 8]


@pytest.mark.parametrize("options", [{}, {"bidirectional": True}, {"proj_size": 70}], ids=str)
@pytest.mark.parametrize(
    "lengths",
    [[40], [1] * 50, [90, *[3] * 40], [9] * 5],
    ids=lambda lengths: f"batch {len(lengths)}",
)
def test_an_lstm_has_the_same_bits_as_shards_and_as_slices(isa, options, lengths):
    lstm = torchops.nn.LSTM(100, 200, **options)
    x = torch.randn(max(lengths), len(lengths), 100, requires_grad=True)

    def both_passes():
        output = lstm(x, lengths=lengths)[0]
        return output, torch.autograd.grad(output, [x, *lstm.parameters()], output.detach())

    with threads(1):
        expected = both_passes()
    for count in 4, 16, 64:
        with planned_for(count):
            assert_same_bits(both_passes(), expected)


@pytest.mark.parametrize(("batch", "hidden", "division"), [(64, 48, "shards"), (1, 1024, "slices")])
def test_an_lstm_is_divided_by_its_batch_or_its_weights(isa, batch, hidden, division):
    gates, weight = torch.randn(40, batch, 4 * hidden), torch.randn(4 * hidden, hidden)
    with planned_for(4):
        assert kernels(torchops.lstm, gates, weight) == {("lstm", f"packed by {division}")}
