"""The LSTM modules against PyTorch's, and frame by frame against ONNX Runtime."""

import io
import math
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence, pad_packed_sequence
from torch.utils._pytree import tree_leaves

import torchops
from benchmarks.harness import (
    Case,
    Comparison,
    Overhead,
    Scaling,
    TinyCalls,
    under_autocast,
    with_gradients,
)
from benchmarks.measure import Call
from benchmarks.truth import ROUNDED_ONCE, ROUNDED_PRODUCTS, assert_close, in_float64
from torchops.reference import lstm as reference

TOLERANCES = ROUNDED_ONCE | {"bfloat16": ROUNDED_PRODUCTS}


def twins(*sizes: Any, **options: Any) -> tuple[Any, Any]:
    stock, module = torch.nn.LSTM(*sizes, **options), torchops.nn.LSTM(*sizes, **options)
    module.load_state_dict(stock.state_dict())
    return module, stock


def compared(
    kind: str,
    x: Tensor,
    modules: Any,
    run: Any,
    peer: Any = None,
    precision: str = "float32",
    **case: Any,
) -> Case:
    """Each side calls `run(module)`, unless the peer has a way of its own."""

    def call_of(way: Any, module: Any, owner: Any) -> Call:
        if kind == "inference":
            return torch.no_grad()(partial(way, module))
        return with_gradients(partial(way, module), [x.requires_grad_(), *owner.parameters()])

    ours, stock = modules
    made = Case(call_of(run, ours, ours), {"PyTorch": call_of(peer or run, stock, stock)}, **case)
    if precision in ("bfloat16", "float16"):  # where PyTorch rounds the state at every step
        made.exact = call_of(run, in_float64(stock, getattr(torch, precision)), stock)
    made.tolerance = TOLERANCES[precision]
    return made


def without_packing(stock: Any, x: Tensor, lengths: Tensor, layer: int = 0) -> Tensor:
    """PyTorch's quickest way: each direction on the padded batch, which oneDNN takes, with every
    sequence reversed by a gather."""
    times = torch.arange(len(x))[:, None]
    live = times < lengths
    mirror = torch.where(live, lengths - 1 - times, times)[..., None]
    zeros = [x.new_zeros(1, x.shape[1], stock.hidden_size)] * 2

    def one_way(x: Tensor, weights: list[Tensor]) -> Tensor:
        return torch.lstm(x, zeros, weights, True, 1, 0.0, True, False, False)[0]

    forward = one_way(x, stock.all_weights[2 * layer])
    backward = one_way(x.gather(0, mirror.expand_as(x)), stock.all_weights[2 * layer + 1])
    both = torch.cat([forward, backward.gather(0, mirror.expand_as(backward))], 2)
    return both * live[..., None]


def layer(kind: str, frames: int, batch: int, inputs: int, hidden: int) -> Case:
    modules, x = twins(inputs, hidden, bidirectional=True), torch.randn(frames, batch, inputs)
    evenly = torch.linspace(frames, frames // 2, batch, device="cpu").long()
    lengths = evenly if kind in ("ragged", "expert") else None

    def peer(stock: Any) -> Tensor:
        if lengths is None:
            return stock(x)[0]
        if kind == "expert":
            return without_packing(stock, x, lengths)
        return pad_packed_sequence(stock(pack_padded_sequence(x, lengths))[0])[0]

    rows = frames * batch if lengths is None else int(lengths.sum())
    flops = (2 if kind == "inference" else 6) * rows * work(1, 1, inputs, hidden)
    case = compared(kind, x, modules, lambda ours: ours(x, lengths=lengths)[0], peer, flops=flops)
    name = {"ragged": "PyTorch, packed", "expert": "PyTorch, padded"}.get(kind, "PyTorch")
    return replace(case, peers={name: case.peers["PyTorch"]})


def streaming(frames: int, batch: int, inputs: int, hidden: int, layers: int) -> Case:
    import onnxruntime

    module, stock = (each.eval() for each in twins(inputs, hidden, layers))
    x, state = torch.randn(frames, batch, inputs), tuple(torch.randn(2, layers, batch, hidden))
    file, names = io.BytesIO(), ["x", "h", "c"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(stock, (x, state), file, input_names=names, dynamo=False)  # type: ignore[arg-type]
    feed = {name: tensor.numpy() for name, tensor in zip(names, (x, *state), strict=True)}
    peers: dict[str, Call] = {}
    for name, stops in ("ONNX Runtime", "1"), ("ONNX Runtime, spinning", "0"):  # between calls
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", stops)
        peers[name] = partial(
            onnxruntime.InferenceSession(file.getvalue(), options).run, None, feed
        )
    return Case(
        lambda: module(x, state), peers, exact=lambda: stock(x, state), rest=0.06, grad=False
    )


def cell(kind: str, batch: int, inputs: int, hidden: int) -> Case:
    stock, module = torch.nn.LSTMCell(inputs, hidden), torchops.nn.LSTMCell(inputs, hidden)
    module.load_state_dict(stock.state_dict())
    x, state = torch.randn(batch, inputs), tuple(torch.randn(2, batch, hidden))
    return compared(kind, x, (module, stock), lambda step: step(x, state))


def skewed(kind: str, spread: str, hidden: int) -> Case:
    lengths = torch.tensor([2000] + [20] * 255)
    if spread == "log-normal":
        lengths = torch.empty(256).log_normal_(3.3, 0.95).ceil().clamp(max=820).long()
        lengths[0] = 820
    x = pack_sequence([torch.randn(length, 300) for length in lengths], enforce_sorted=False)
    modules = twins(300, hidden, bidirectional=True)
    return compared(kind, x.data, modules, lambda lstm: lstm(x)[0].data)


def narrow(precision: str, kind: str, frames: int, batch: int, hidden: int) -> Case:
    dtype = torch.float32 if precision == "autocast" else getattr(torch, precision)
    modules, x = twins(hidden, hidden, dtype=dtype), torch.randn(frames, batch, hidden, dtype=dtype)
    run = under_autocast(lambda lstm: lstm(x)[0], "bfloat16" if dtype.itemsize == 4 else "float32")
    return compared(kind, x, modules, run, precision=precision.replace("autocast", "bfloat16"))


def derivative(kind: str, frames: int, batch: int, hidden: int) -> Case:
    x, tangent = torch.randn(2, frames, batch, hidden)

    def run(lstm: Any) -> Any:
        if kind == "second":
            leaf = x.detach().requires_grad_()
            (grad,) = torch.autograd.grad(lstm(leaf)[0].square().sum(), leaf, create_graph=True)
            return torch.autograd.grad(grad.square().sum(), list(lstm.parameters()))
        if kind == "jacrev":
            return torch.func.jacrev(lambda x: lstm(x)[0][-1])(x)
        with torch.backends.mkldnn.flags(enabled=False):  # which has no forward mode
            return torch.func.jvp(lambda x: lstm(x)[0], (x,), (tangent,))

    module, stock = twins(hidden, hidden)
    return Case(partial(run, module), {"PyTorch": partial(run, stock)})


def dropped(frames: int, batch: int, inputs: int, hidden: int) -> Case:
    """The peer is our own layer without it."""
    x = torch.randn(frames, batch, inputs)
    modules = [torchops.nn.BLSTM(inputs, hidden, recurrent_dropout=p) for p in (0.25, 0.0)]
    case = compared("training", x, modules, lambda lstm: lstm(x)[0])

    def by_definition() -> Tensor:
        factors = torch.dropout(torch.ones(2, batch, hidden), 0.25, train=True)
        ways = [(ih, a + b, hh, None) for ih, hh, a, b in modules[0].all_weights]
        arguments: Any = x, *ways[0], None, *ways[1], *[None] * 5, False, False, factors
        return reference.layer(*arguments)[0]

    def check() -> None:
        results = []
        for call in case.ours, with_gradients(by_definition, [x, *modules[0].parameters()]):
            torch.manual_seed(0)
            results.append(call())
        assert_close(results[0], results[1], case.tolerance)

    return Case(case.ours, {"ours without": case.peers["PyTorch"]}, check=check)


def against_cudnn(precision: str, kind: str, frames: int, batch: int, *sizes: int) -> Case:
    """Both sides get the same call: ragged batches come packed, as a stock model has them."""
    inputs, hidden, directions = sizes
    module, stock = twins(inputs, hidden, bidirectional=directions == 2)
    x: Any = torch.randn(frames, batch, inputs)
    if kind == "packed":
        x = pack_padded_sequence(x, torch.linspace(frames, frames // 2, batch).long().cpu())
    leaf = (x.data if kind == "packed" else x).requires_grad_(kind != "inference")

    def call_of(lstm: torch.nn.Module) -> Call:
        run = under_autocast(lambda: tree_leaves(lstm(x))[0], precision)
        if kind == "inference":
            return torch.no_grad()(run)
        return with_gradients(run, [leaf, *lstm.parameters()])

    return Case(call_of(module), {"cuDNN": call_of(stock)}, tolerance=5e-3)


def work(frames: int, batch: int, inputs: int, hidden: int) -> float:
    """Multiplications in the forward pass."""
    return 2 * frames * batch * 4 * hidden * (inputs + hidden)


def tiny() -> TinyCalls:
    gates, weight = torch.randn(2, 1, 16), torch.randn(16, 4)
    state, weights = [torch.zeros(1, 1, 4)] * 2, [torch.eye(16), weight]
    return (
        lambda: torchops.lstm(gates, weight)[0],
        lambda: torch.lstm(gates, state, weights, False, 1, 0.0, True, False, False)[0],
        [gates, weight],
    )


HEADER = "T, B, input, H"
ROWS = [
    (100, 32, 64, 64),
    (200, 32, 128, 128),
    (200, 32, 256, 256),
    (200, 16, 512, 512),
    (300, 1, 128, 256),
]
TENFOLD = [
    *(((t, b, i, h), (10 * t, b, i, h)) for t, b, i, h in ROWS),
    *(((t, b, i, h), (t, 10 * b, i, h)) for t, b, i, h in ROWS),
]
STREAMS = [
    (1, 1, 128, 128, 1),
    (1, 1, 256, 256, 2),
    (1, 1, 640, 640, 2),
    (1, 5, 512, 512, 1),
    (1, 16, 512, 512, 1),
    (8, 1, 512, 512, 2),
]
KINDS = "inference", "training"
CELLS = [(kind, *row) for kind in KINDS for row in [(1, 128, 128), (1, 640, 640), (64, 512, 512)]]
SKEWS = [
    (kind, *row) for kind in KINDS for row in [("2000 and 255 of 20", 256), ("log-normal", 128)]
]
NARROW = [
    *(("bfloat16", kind, *row) for kind in KINDS for row in [(100, 32, 256), (50, 32, 1024)]),
    *(
        (precision, "inference", 1, batch, 512)
        for precision in ("bfloat16", "float16")
        for batch in (1, 32)
    ),
    *((precision, "training", 1, 1, 512) for precision in ("bfloat16", "float16")),
]
if torch.ops.mkldnn._is_mkldnn_bf16_supported():  # or else PyTorch's raises an error
    NARROW += [("autocast", kind, 100, 32, 512) for kind in KINDS]
DERIVATIVES = [(kind, *row) for kind in ("second", "jvp") for row in [(50, 8, 64), (100, 16, 256)]]
DERIVATIVES += [("jacrev", 20, 2, 32), ("jacrev", 30, 1, 64)]
SUITES = [
    Comparison(
        "BLSTM, ragged, against packing", HEADER, partial(layer, "ragged"), ROWS[:-1], gate=6
    ),
    Comparison(
        "BLSTM, ragged, against padding",
        HEADER,
        partial(layer, "expert"),
        ROWS[:-1],
        gate=2.2,
    ),
    Comparison("BLSTM, full lengths", HEADER, partial(layer, "full"), ROWS, gate=1.3),
    Comparison("BLSTM, inference", HEADER, partial(layer, "inference"), ROWS, gate=1.2),
    Comparison(
        "Streaming, against ONNX Runtime",
        f"{HEADER}, layers",
        streaming,
        STREAMS,
        gate=1.3,
        needs="onnxruntime",
    ),
    Comparison("nn.LSTMCell", "use, B, input, H", cell, CELLS),
    Comparison(
        "Packed BLSTM, skewed lengths", "use, lengths, H", skewed, SKEWS, gate=1, memory=1.5
    ),
    Comparison(
        "LSTM in 16 bits",
        "precision, use, T, B, H",
        narrow,
        NARROW,
        gate=1,
        floor=0.9,
        memory=math.inf,
    ),
    Comparison(
        "LSTM, other derivatives",
        "kind, T, B, H",
        derivative,
        DERIVATIVES,
        gate=0.9,
        floor=0.9,
        memory=math.inf,
    ),
    Comparison("BLSTM with recurrent dropout, against ours without", HEADER, dropped, ROWS[:3]),
    Scaling("BLSTM at ten times the length or batch", partial(layer, "full"), TENFOLD, work),
    Overhead("LSTM on a tiny input", {"lstm": tiny}),
]
CUDA_ROWS = [
    *((*row, 2) for row in ROWS),
    (100, 128, 256, 256, 2),
    (400, 32, 640, 320, 2),
    (200, 64, 512, 512, 2),
    (100, 32, 1024, 1024, 2),
    (35, 20, 650, 650, 1),
    (200, 64, 256, 256, 1),
    (8, 16, 256, 256, 1),
]
CUDA_SUITES = [
    Comparison(
        f"LSTM, {kind}, {precision}",
        f"{HEADER}, directions",
        partial(against_cudnn, precision, kind),
        CUDA_ROWS,
    )
    for precision in ("float32", "float16")
    for kind in ("training", "packed", "inference")
]
