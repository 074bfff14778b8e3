"""The LSTM modules, called as PyTorch's would be: taggers, forecasters, speech and single steps."""

import random
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._pytree import tree_leaves

import torchops
from benchmarks.bench_lstm import compared, twins
from benchmarks.harness import Case
from benchmarks.sweep import Arguments, Sweep, log_uniform

DTYPES = ["float32"] * 6 + ["float64", "bfloat16"]


def _width(rng: random.Random) -> int:
    return rng.choice([log_uniform(rng, 8, 1024), 2 ** rng.randint(4, 10)])


def draw_layers(rng: random.Random) -> Arguments | None:
    frames, batch = log_uniform(rng, 1, 500), rng.choice([1, *[log_uniform(rng, 2, 256)] * 3])
    inputs, hidden = log_uniform(rng, 1, 768), _width(rng)
    layers, directions = rng.choice([1, 1, 2, 3]), rng.choice([1, 2])
    use = rng.choice(["inference", "training"])
    form = rng.choice(["time first", "batch first", "packed"])
    weights = 4 * hidden * (inputs + layers * directions * hidden) * directions
    work = (weights * (batch + 4) + 4e5 * layers * directions) * frames + 20 * weights
    if work * (1 if use == "inference" else 6 if form == "packed" else 3) > 6e8:
        return None
    sizes = {"frames": frames, "batch": batch, "inputs": inputs, "hidden": hidden}
    return {
        "use": use,
        **sizes,
        "layers": layers,
        "directions": directions,
        "projection": hidden // 2 if rng.random() < 0.1 else 0,
        "form": form,
        "dtype": rng.choice(DTYPES),
    }


def layers(
    use: str,
    frames: int,
    batch: int,
    inputs: int,
    hidden: int,
    layers: int,
    directions: int,
    projection: int,
    form: str,
    dtype: str,
) -> Case:
    options = {"bidirectional": directions == 2, "batch_first": form == "batch first"}
    modules = twins(
        inputs, hidden, layers, proj_size=projection, dtype=getattr(torch, dtype), **options
    )
    shape = (batch, frames) if form == "batch first" else (frames, batch)
    x: Any = torch.randn(*shape, inputs, dtype=getattr(torch, dtype))
    if form == "packed":
        x = pack_padded_sequence(x, torch.linspace(frames, frames / 2, batch).ceil().long())

    def run(lstm: Any) -> Tensor:
        output = lstm(x)[0]
        return output.data if form == "packed" else output

    return compared(use, tree_leaves(x)[0], modules, run, precision=dtype)


def draw_cell(rng: random.Random) -> Arguments | None:
    batch, inputs, hidden = log_uniform(rng, 1, 512), log_uniform(rng, 2, 1024), _width(rng)
    if 4 * hidden * (inputs + hidden) * (batch + 20) > 2e8:
        return None
    sizes = {"batch": batch, "inputs": inputs, "hidden": hidden}
    return {"use": rng.choice(["inference", "training"]), **sizes, "dtype": rng.choice(DTYPES)}


def cell(use: str, batch: int, inputs: int, hidden: int, dtype: str) -> Case:
    kind = getattr(torch, dtype)
    module, stock = (nn.LSTMCell(inputs, hidden, dtype=kind) for nn in (torchops.nn, torch.nn))
    module.load_state_dict(stock.state_dict())
    x, state = torch.randn(batch, inputs, dtype=kind), torch.randn(2, batch, hidden, dtype=kind)
    h, c = state
    return compared(use, x, (module, stock), lambda step: step(x, (h, c)), precision=dtype)


SWEEPS = [Sweep("nn.LSTM", draw_layers, layers, count=300), Sweep("nn.LSTMCell", draw_cell, cell)]
