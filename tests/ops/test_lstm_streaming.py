"""Inference in one native call, 16-bit weights, and `nn.LSTMCell`."""

import copy

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils.rnn import pack_padded_sequence

import torchops
from ops.test_lstm_module import twins, with_gradients
from sample import FLOAT_DTYPES, assert_close, assert_same_bits, kernels, leaves, randn, threads
from torchops import _C

# Of products whose operands are rounded to bfloat16. PyTorch's own are further off.
BFLOAT16_PRODUCTS = 2 * torch.finfo(torch.bfloat16).eps


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
@pytest.mark.parametrize("batch", [1, 2, 3, 4, 7, 9, 16, 20, 300])
def test_one_frame(isa, dtype, batch):
    for inputs, hidden, options in [
        (1, 1, {}),
        (17, 33, {"bias": False, "bidirectional": True}),
        (16, 63, {"num_layers": 3, "proj_size": 19}),
    ]:
        ours, stock = twins(inputs, hidden, **options)
        stock.load_state_dict(ours.to(dtype).state_dict())
        x, *state = (
            t.to(dtype) for t in (randn(1, batch, inputs), *stock(randn(1, batch, inputs))[1])
        )
        with torch.no_grad():
            assert_close(ours(x, state), stock(x.double(), [t.double() for t in state]), options)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
@torch.no_grad()
def test_every_small_batch_of_a_wide_layer(isa, dtype):
    """From some size on, the rows go into the lanes."""
    ours, stock = twins(270, 275, proj_size=261)
    stock.load_state_dict(ours.to(dtype).state_dict())
    for batch in range(1, 34):
        x = randn(1, batch, 270).to(dtype)
        x[0, -1] = x[0, 0]
        output = ours(x)[0]
        rounds = dtype is torch.bfloat16 and _C.has_bfloat16_vectors()
        assert_close(output, stock(x.double())[0], batch, BFLOAT16_PRODUCTS if rounds else None)
        assert torch.equal(output[0, -1], output[0, 0])


@pytest.mark.parametrize("batch_first", [False, True])
@torch.no_grad()
def test_frame_by_frame_gives_the_whole_sequence(isa, batch_first):
    module, time = torchops.nn.LSTM(20, 70, 2, batch_first=batch_first), int(batch_first)
    x, state, outputs = torch.randn(30, 3, 20).movedim(0, time), None, []
    for chunk in x.split([1, 1, 2, 1, 8, 1, 16], time):
        output, state = module(chunk, state)
        outputs.append(output)
    assert_close((torch.cat(outputs, time), state), module(x))


@pytest.mark.parametrize("form", ["lengths", "packed", "reset"])
def test_inference_has_the_bits_of_training(form):
    module, x = torchops.nn.BLSTM(5, 18, 3, proj_size=7), torch.randn(6, 4, 5)
    extra = {"lengths": {"lengths": [3, 6, 0, 1]}, "reset": {"reset": x[..., 0] > 0}}.get(form, {})
    if form == "packed":
        x = pack_padded_sequence(x, [3, 6, 2, 1], enforce_sorted=False)
    state = torch.randn(6, 4, 7), torch.randn(6, 4, 18)
    with torch.inference_mode():
        actual = module(x, state, **extra)
    assert_same_bits(actual, module(x, state, **extra))


@pytest.mark.parametrize("shape", [(1, 1), (3, 2), (1, 16), (1, 60), (5, 30)])
@torch.no_grad()
def test_same_bits_at_any_thread_count(isa, shape):
    module, x = torchops.nn.LSTM(200, 330, 2, proj_size=150), torch.randn(*shape, 200)
    with threads(1):
        expected = module(x)
    for count in (2, 3, 8):
        with threads(count):
            assert_same_bits(module(x), expected, count)


@pytest.mark.parametrize("change", ["optimizer", "load_state_dict", "data", "assignment"])
def test_changed_weights_are_seen(change):
    ours, stock = twins(3, 5, 2)
    x, other = randn(1, 1, 3), twins(3, 5, 2)[1].state_dict()
    with torch.no_grad():
        before = ours(x)[0]
    for module in (ours, stock):
        if change == "optimizer":
            module(x)[0].sum().backward()
            torch.optim.SGD(module.parameters(), 1).step()
        elif change == "load_state_dict":
            module.load_state_dict(other)
        elif change == "data":
            module.weight_ih_l1.data.mul_(2)
        else:
            module.bias_hh_l0 = nn.Parameter(other["bias_hh_l0"])
    with torch.no_grad():
        assert_close(ours(x), stock(x))
        assert not torch.equal(ours(x)[0], before)


def test_a_frozen_layer_still_passes_derivatives_on():
    ours, stock = (module.requires_grad_(False) for module in twins(3, 5, proj_size=2))
    x = randn(1, 2, 3).requires_grad_()
    assert_close(*(torch.autograd.grad(module(x)[0].sum(), x) for module in (ours, stock)))
    with torch.no_grad(), torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(x, x.cos())
        assert_close(*(torch.autograd.forward_ad.unpack_dual(m(dual)[0]) for m in (ours, stock)))


@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_a_graph_traced_without_gradients_has_them_and_any_lengths(pre_dispatch):
    module, x = torchops.nn.LSTM(3, 64, 2).double(), randn(8, 64, 3)

    def run(x, lengths):
        return module(x)[0] + module(x, lengths=lengths)[0]

    with torch.no_grad():
        graph = make_fx(run, pre_dispatch=pre_dispatch)(x, torch.full((64,), 2))
    x, lengths = x.requires_grad_(), torch.arange(64) % 9
    assert_close(*(torch.autograd.grad(f(x, lengths).sum(), x) for f in (graph, run)))


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ([torch.ones(2, 1, 9)], r"last of size 3, got \(2, 1, 9\)"),
        ([torch.ones(2, 1, 3), [torch.ones(1, 1, 5)] * 2], r"h0 must have shape \(1, 2, 5\)"),
        ([torch.ones(2, 1, 3), [torch.ones(1, 2, 5).double()] * 2], "h0 must be float32"),
        ([torch.ones(2, 1, 3).double()], "must be float64, got float32"),
    ],
)
@torch.no_grad()
def test_bad_frame(arguments, pattern):
    with pytest.raises(ValueError, match=rf"torchops\.nn\.LSTM: .*{pattern}"):
        torchops.nn.LSTM(3, 5, batch_first=True)(*arguments)


@pytest.mark.parametrize(
    "sizes",
    [
        (1, 2, 65, 64),
        (1, 30, 65, 64),
        (9, 7, 33, 67),
        (40, 13, 70, 90, 1, True, False, 0, True, 35),
    ],
)
def test_a_wide_bfloat16_layer(isa, sizes):
    module = torchops.nn.LSTM(*sizes[2:], dtype=torch.bfloat16)
    x = torch.randn(sizes[:3]).bfloat16().requires_grad_()
    lengths = torch.randint(1, len(x) + 1, sizes[1:2])

    def run(module, x):
        return with_gradients(module, module(x, lengths=lengths), [x])

    with threads(1):
        actual = run(module, x)
    limit = BFLOAT16_PRODUCTS if _C.has_bfloat16_vectors() else None
    assert_close(actual, run(copy.deepcopy(module).double(), x.double()), limit=limit)
    with threads(3):
        assert_same_bits(run(module, x), actual)
        with torch.no_grad():
            assert_same_bits(module(x, lengths=lengths), actual[0])


def test_bfloat16_products():
    if not _C.has_bfloat16_vectors():
        pytest.skip("needs a CPU with AVX512-BF16")
    module, x = torchops.nn.LSTM(70, 90).bfloat16(), torch.randn(40, 13, 70).bfloat16()
    with threads(1):
        ran = kernels(lambda: module(x)[0].sum().backward())
    assert ran == {("lstm", "bfloat16 pairs"), ("lstm_backward", "bfloat16 pairs")}


def test_large_bfloat16_batches_go_to_amx(monkeypatch):
    monkeypatch.setattr(_C, "has_bfloat16_tiles", lambda: True)
    ours, stock = (module.bfloat16() for module in twins(8, 128))
    x = torch.randn(6, 3, 8).bfloat16()
    assert_same_bits(ours(x), stock(x))
    assert kernels(ours, x) == {("lstm", "pytorch")}
    assert_close(ours(x[:1]), stock.double()(x[:1].double()))


def cells(*args, **options):
    stock = nn.LSTMCell(*args, **options, dtype=torch.float64)
    return torchops.accelerate(copy.deepcopy(stock)), stock


@pytest.mark.emulated
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("batch", [(), (0,), (1,), (70,), (2400,)], ids=str)
def test_cell_equals_pytorchs(device, bias, batch, monkeypatch):
    monkeypatch.setattr("torchops.ops.lstm.stack._has_faster_products", lambda: True)
    ours, stock = torchops.nn.LSTMCell(5, 19, bias).double(), nn.LSTMCell(5, 19, bias).double()
    ours.load_state_dict(stock.state_dict())
    ours, stock = ours.to(device), stock.to(device)
    x, h, c = (randn(*batch, size).to(device).requires_grad_() for size in (5, 19, 19))
    for hx in (), ((h, c),):
        expected = with_gradients(stock, stock(x, *hx), [x, *leaves(hx)])
        assert_close(with_gradients(ours, ours(x, *hx), [x, *leaves(hx)]), expected)
        with torch.no_grad():
            assert_close(ours(x, *hx), expected[0])


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_cell_has_pytorchs_dtypes_under_autocast(dtype, training):
    x, h, c = torch.randn(3, 2, 8).to(dtype)
    with torch.autocast("cpu"), torch.set_grad_enabled(training):
        actual, expected = (cell.float()(x, (h, c)) for cell in cells(8, 8))
    assert [t.dtype for t in actual] == [t.dtype for t in expected]
    assert_close(actual, expected, limit=BFLOAT16_PRODUCTS)


@pytest.mark.parametrize("route", ["script", "trace", "fx", "export", "compile", "restore"])
@torch.no_grad()
def test_swapped_cell_ships(route):
    ours, stock = (nn.Sequential(cell) for cell in cells(3, 4))
    assert type(ours[0]) is torchops.nn.LSTMCell
    x = randn(2, 3)
    shipped = {
        "script": lambda: torch.jit.script(ours),
        "trace": lambda: torch.jit.trace(ours, x),
        "fx": lambda: torch.fx.symbolic_trace(ours),
        "export": lambda: torch.export.export(ours, (x,)).module(),
        "compile": lambda: torch.compile(ours, fullgraph=True, backend="aot_eager"),
        "restore": lambda: torchops.restore(ours),
    }[route]()
    assert_close(shipped(x.cos()), stock(x.cos()))


@pytest.mark.parametrize("removed", [["bias_ih"], ["bias_hh"], ["bias_ih", "bias_hh"]], ids=str)
def test_cell_whose_biases_were_set_to_none(removed):
    pair, x = cells(128, 128), randn(32, 128)
    for cell in pair:
        for name in removed:
            setattr(cell, name, None)
    assert_close(*(with_gradients(cell, cell(x), []) for cell in pair))
    with torch.no_grad():
        assert_close(*(cell(x) for cell in pair))


def test_scripted_cell_refuses_what_pytorchs_does():
    cell = torch.jit.script(torchops.nn.LSTMCell(3, 4))
    assert cell(torch.ones(3))[0].shape == (4,)
    for arguments in [torch.ones(5, 2, 3)], [torch.ones(2, 3), (torch.ones(4, 2),) * 2]:
        with pytest.raises((RuntimeError, torch.jit.Error), match=r"1D or 2D|batch size"):
            cell(*arguments)


def test_stock_cell_inside_accelerated():
    ours, stock = cells(30, 40)
    x = randn(2, 30)
    with torch.no_grad(), torchops.accelerated():
        assert_same_bits(stock(x), ours(x))


@pytest.mark.parametrize("training", [False, True])
def test_bad_call_of_a_cell(training):
    cell = torchops.nn.LSTMCell(3, 4)
    for arguments, pattern in [
        ([torch.ones(1, 2, 3)], r"input must have 1 or 2 axes"),
        ([torch.ones(2, 3), [torch.ones(1, 4)] * 2], r"h0 and c0 must have shape \(2, 4\)"),
        ([torch.ones(2, 3), [torch.ones(1, 2, 4)] * 2], r"h0 and c0 must have shape \(2, 4\)"),
    ]:
        with torch.set_grad_enabled(training), pytest.raises(ValueError, match=pattern):
            cell(*arguments)
