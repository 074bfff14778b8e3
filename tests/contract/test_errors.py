"""Mistakes that users make often get a message that names the cause."""

import re
from pathlib import Path

import pytest
import torch

import torchops
from torchops._wiring import private

HUGE = 2**15  # cubed, it is more bytes than any address space has


@pytest.mark.parametrize(
    "call",
    [
        lambda: torchops.conv3d(torch.ones(1, 1, 1, 1, 1), torch.ones(2, 1, 1, 1, 1), padding=HUGE),
        lambda: torchops.nn.ConvTranspose3d(1, 2, 1, 2 * HUGE)(torch.ones(1, 1, 2, 2, 2)),
        lambda: torchops.lstm_cell(*(torch.ones(1).expand(2**44, n) for n in (64, 16))),
        lambda: torchops.multi_batch_beam(torch.ones(2, 1, 4), [0], [2], 2**48),
        lambda: torchops.ctc_loss(torch.ones(1, 1, 2).expand(2**46, 1, 2), [[1]]),
    ],
    ids=["conv3d", "with gradients", "lstm_cell", "beam", "scratch"],
)
def test_a_failed_allocation_is_one_that_batch_size_finders_know(call):
    with pytest.raises(torch.OutOfMemoryError, match=r"^torchops\.\w+: out of memory") as caught:
        call()
    assert isinstance(caught.value, ValueError)
    [message] = caught.value.args
    assert message.count("DefaultCPUAllocator: can't allocate memory") == 1


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        (torchops.ctc_loss, ([[1], [2]],)),
        (torchops.ctc_loss, (torch.tensor([1, 2]), [7, 7], [1, 1])),
        (torchops.ctc_posteriors, ([[1], [2]],)),
        (torchops.ctc_align, ([[1], [2]],)),
        (torchops.ctc_greedy_decode, ([7, 5],)),
        (torchops.ctc_beam_search, ([7, 5],)),
    ],
)
def test_scores_the_other_way_round(op, arguments, batch_first):
    scores = torch.randn(7, 2, 3) if batch_first else torch.randn(2, 7, 3)
    with pytest.raises(ValueError, match=f"{'leave out' if batch_first else 'pass'} batch_first"):
        op(scores, *arguments, batch_first=batch_first)


def test_an_lstms_input_the_other_way_round():
    with pytest.raises(ValueError, match="batch_first=True"):
        torchops.nn.LSTM(3, 4)(torch.randn(2, 7, 3), lengths=[7, 5])


@pytest.mark.parametrize("lengths", [[7, 5], (7, 5, 2), torch.tensor([7, 5])])
def test_lengths_in_the_place_of_the_state(lengths):
    gates, weight = torch.randn(7, len(lengths), 4), torch.randn(4, 1)
    for call in (
        lambda: torchops.nn.LSTM(4, 1)(gates, lengths),
        lambda: torchops.lstm(gates, weight, lengths),
        lambda: torchops.blstm(gates, gates, weight, weight, lengths),
    ):
        with pytest.raises(TypeError, match="lengths="):
            call()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_an_error_keeps_its_type_inside_a_graph(mode):
    """Inference mode skips every kernel of ours in Python."""
    take = torch.compile(torchops.advanced_subtensor, backend="aot_eager", fullgraph=True)
    with mode(), pytest.raises(IndexError, match=r"^torchops\.advanced_subtensor: "):
        take(torch.ones(3), torch.tensor([7]))


def test_no_exception_of_ours_leaves_the_library():
    """PyTorch gets only a message, from which Python takes the kind."""
    sources = (Path(__file__).parents[2] / "csrc").rglob("*.*")
    kernels = [line for file in sources for line in re.findall(r"\.impl\(.*", file.read_text())]
    assert len(kernels) > 50
    assert [line for line in kernels if not re.search(r", (boxed|guarded)<", line)] == []
    with (
        torch.inference_mode(),
        pytest.raises(RuntimeError, match=r"^\[ValueError\] torchops\.gelu: input"),
    ):
        private.bare_kernel(torch.ops.torchops.gelu.default)(torch.ones(1), False)


@pytest.mark.parametrize(
    ("op", "name"),
    [
        *((op, "blank") for op in ("ctc_loss", "ctc_align", "ctc_posteriors", "ctc_greedy_decode")),
        *(("ctc_beam_search", name) for name in ("blank", "beam_width", "n_best")),
        ("volume_norm", "groups"),
    ],
)
def test_an_integer_too_large_for_any_op(op, name):
    scores = torch.zeros(4, 1, 3)
    arguments = (scores,) if op.endswith(("decode", "search")) else (scores, [[1]])
    arguments = (torch.zeros(1, 1, 2, 2, 2),) if op == "volume_norm" else arguments
    with pytest.raises(ValueError, match=f"{op}: {name} must fit in 64 bits"):
        getattr(torchops, op)(*arguments, **{name: 2**70})
