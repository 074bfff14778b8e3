"""What only a real GPU can show."""

import pytest
import torch

import torchops
from sample import assert_close, assert_same_bits

pytestmark = [pytest.mark.gpu_only, pytest.mark.usefixtures("device")]


def test_fresh_memory_is_poisoned():
    assert torch.ops.torchops._new_empty(torch.zeros(1, device="cuda"), [9]).isnan().all()


def training_step(hidden):
    module = torchops.nn.BLSTM(4, hidden, device="cuda")
    x, lengths = torch.randn(9, 3, 4, device="cuda"), torch.tensor([9, 5, 7], device="cuda")
    labels = torch.tensor([[1, 2], [3, -1], [2, 2]], device="cuda")

    def step():
        loss = torchops.ctc_loss(module(x, lengths=lengths)[0], labels, lengths)
        return loss.detach(), torch.autograd.grad(loss, list(module.parameters()))

    return step, lengths


@pytest.mark.parametrize("hidden", [8, 160])
def test_a_cuda_graph_captures_a_training_step(hidden):
    step, lengths = training_step(hidden)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()  # cuBLAS sets itself up on first use
    with torch.cuda.graph(graph, stream=stream):
        captured = step()
    lengths.copy_(torch.tensor([4, 9, 6]))
    graph.replay()
    assert_close(captured, step())


def test_discrete_inputs_may_stay_on_the_host():
    logits, labels = torch.randn(9, 2, 4, device="cuda"), torch.tensor([[1, 2], [3, 3]])
    assert_same_bits(torchops.ctc_loss(logits, labels), torchops.ctc_loss(logits, labels.cuda()))


def test_capture_refuses_lengths_on_the_host():
    gates, weight = torch.zeros(2, 1, 4, device="cuda"), torch.zeros(4, 1, device="cuda")
    with pytest.raises(ValueError, match="graph capture"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        torchops.lstm(gates, weight, lengths=[2])


def test_operands_must_share_a_device():
    with pytest.raises(ValueError, match="weight_hh must be on cuda:0, got cpu"):
        torchops.lstm(torch.zeros(2, 1, 4, device="cuda:0"), torch.zeros(4, 1))
