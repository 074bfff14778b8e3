"""Kernels with a recurrence or an exponential make no denormals, and leave no trace of that.

Only some CPUs are slow on them, so these tests look at the cause.
"""

import subprocess
import sys

import pytest
import torch
from torch import nn

import torchops
from sample import assert_close, assert_same_bits, leaves, threads

DTYPES = [torch.float32, torch.float64]


def with_gradient(function, x):
    x = x.detach().requires_grad_()
    output = function(x)
    return output, torch.autograd.grad(output, x, torch.ones_like(output))[0]


def floor_of(dtype):
    """The logarithm of the smallest normal number."""
    return torch.tensor(torch.finfo(dtype).tiny, dtype=torch.float64).log().item()


def last_step(dtype):
    gates, weight = torch.randn(700, 8, 256, dtype=dtype), torch.randn(256, 64, dtype=dtype) / 50
    return with_gradient(lambda z: torchops.lstm(z, weight)[0][-1], gates - 1)


def forgetting(dtype):
    gates = torch.tensor([0.0, -1, 0, 0], dtype=dtype).repeat_interleave(16).repeat(700, 2, 1)
    state = torch.ones(2, 2, 16, dtype=dtype).unbind()
    return torchops.lstm(gates, gates.new_zeros(64, 16), state, return_cells=True)


def shut_gates(dtype):
    gates = torch.randn(64, 1024, dtype=dtype) * 4 + floor_of(dtype) / 2
    return with_gradient(lambda z: torchops.lstm_cell(z, gates.new_ones(64, 256))[0], gates)


def silence(dtype):
    voltage = torch.logspace(0, floor_of(dtype), 4096, torch.e, dtype=dtype)
    current = voltage.new_zeros(300, 4096)
    return with_gradient(lambda x: torchops.lif(x, (voltage, 0 * voltage), dt=0.019)[1][0], current)


def tail(dtype):
    return with_gradient(
        torchops.gelu, torch.linspace(-40, 0, 32**3, dtype=dtype).view(1, 1, 1, 1, -1)
    )


def confident(dtype):
    logits = torch.randn(40, 4, 500, dtype=dtype) * 4
    logits[..., 0] -= floor_of(dtype)
    loss = with_gradient(lambda x: torchops.ctc_loss(x, [[1, 2]] * 4), logits)
    return loss, torchops.ctc_posteriors(logits, [[1, 2]] * 4)


def assert_no_denormals(results):
    tiny = torch.finfo(leaves(results)[0].dtype).tiny
    sizes = torch.cat([result.detach().flatten().abs() for result in leaves(results)])
    assert sizes[sizes > 0].min() < tiny * 1e4, "the data has to come near the edge"
    assert not ((sizes > 0) & (sizes < tiny)).any()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("case", [last_step, forgetting, shut_gates, silence, tail, confident])
def test_nothing_decays_into_denormals(isa, case, dtype):
    found = []
    for count in 1, 3:
        torch.manual_seed(0)
        with threads(count):
            found.append(case(dtype))
    assert_no_denormals(found)
    assert_same_bits(*found)


@pytest.mark.parametrize("activation", [nn.GELU, nn.SiLU])
def test_nor_in_a_fused_activation(isa, activation):
    model = nn.Sequential(
        nn.Conv3d(1, 1, 1, bias=False), activation(), nn.Conv3d(1, 1, 1, bias=False)
    )
    for weight in model.parameters():
        nn.init.ones_(weight)
    x = torch.linspace(-100, 0, 32**3).view(1, 1, 32, 32, 32)
    torch.compiler.reset()
    assert_no_denormals(with_gradient(torch.compile(model, backend="torchops"), x))


@pytest.mark.parametrize("scale", [1e-18, 1e-25, 1e-36])
def test_faint_gradients_keep_their_accuracy(isa, scale):
    layer = torchops.nn.BLSTM(8, 24, proj_size=16)
    x, h0, c0 = (
        torch.randn(size).requires_grad_() for size in [(30, 3, 8), (2, 3, 16), (2, 3, 24)]
    )
    results = leaves(layer(x, (h0, c0), lengths=[30, 4, 17], return_cells=True))
    grads, inputs = list(map(torch.randn_like, results)), [x, h0, c0, *layer.parameters()]
    expected = torch.autograd.grad(results, inputs, grads, retain_graph=True)
    found = torch.autograd.grad(results, inputs, [grad * scale for grad in grads])
    unscaled = [grad.double() / scale for grad in found]
    assert_close(unscaled, expected, limit=2e-5 if scale > 1e-30 else 2e-3)


MODE_IS_KEPT = """
import torch, torchops
torch.set_num_threads(4)
gates = torch.empty(64, 4096).fill_(0) if {started} else torch.frombuffer(
    bytearray(1 << 20), dtype=torch.float32).view(64, 4096)
torchops.lstm_cell(gates, gates[:, :1024])
def survivors():
    return int((torch.full((1 << 20,), 1e-30) * 1e-10).view(torch.int32).count_nonzero())
assert survivors() == 1 << 20
if torch.set_flush_denormal(True):
    before = survivors()
    torchops.lstm_cell(gates, gates[:, :1024])
    assert survivors() == before < 1 << 20
"""


@pytest.mark.parametrize("started", [False, True])
def test_every_thread_keeps_its_mode(started):
    """Threads inherit the mode of the one that starts them, which may be inside our kernel."""
    subprocess.run([sys.executable, "-c", MODE_IS_KEPT.format(started=started)], check=True)
