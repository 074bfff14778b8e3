"""The layers between convolutions against their parents, in the same memory format."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

import torchops
from benchmarks.harness import Case, Comparison, with_gradients
from benchmarks.measure import Call
from benchmarks.truth import ROUNDED_ONCE, in_float64

FORMATS = {"contiguous": torch.contiguous_format, "channels-last": torch.channels_last_3d}


def layer(layout: torch.memory_format, kind: str, batch: int, channels: int, volume: str) -> Case:
    name, *arguments = {
        "instance norm": ("InstanceNorm3d", channels, 1e-5, 0.1, True),
        "group norm": ("GroupNorm", 8, channels),
        "batch norm": ("BatchNorm3d", channels),
        "max pool 2": ("MaxPool3d", 2),
        "max pool 3, stride 2": ("MaxPool3d", 3, 2, 1),
        "nearest": ("Upsample", None, 2),
        "trilinear": ("Upsample", None, 2, "trilinear"),
        "PReLU": ("PReLU",),
        "PReLU per channel": ("PReLU", channels),
        "GELU": ("GELU",),
    }[kind]
    torch.manual_seed(1)  # or the input would equal the incoming gradient, which a norm cancels
    x = torch.randn(batch, channels, *map(int, volume.split("x")))
    x = x.to(memory_format=layout).requires_grad_()

    return compared(str(name), arguments, x)


def compared(name: str, arguments: Sequence[Any], x: Tensor, training: bool = True) -> Case:
    """The truth is float64's, since PyTorch sums a norm's or a slope's gradient less exactly."""
    ours, stock = (
        getattr(package, name)(*arguments).to(x.dtype).train(training)
        for package in (torchops.nn, torch.nn)
    )

    def call_of(function: Any, owner: torch.nn.Module) -> Call:
        call = partial(function, x)
        return with_gradients(call, [x, *owner.parameters()]) if x.requires_grad else call

    return Case(
        call_of(ours, ours),
        {"PyTorch": call_of(stock, stock)},
        exact=call_of(in_float64(stock, x.dtype), stock),
        tolerance=ROUNDED_ONCE[str(x.dtype).removeprefix("torch.")],
        grad=x.requires_grad,
    )


KINDS = (
    "instance norm",
    "group norm",
    "batch norm",
    "max pool 2",
    "max pool 3, stride 2",
    "PReLU",
    "PReLU per channel",
    "GELU",
)
ROWS = [
    *((kind, *size) for kind in KINDS for size in [(2, 32, "32x48x48"), (1, 24, "15x19x21")]),
    *(
        (kind, *size)
        for kind in ("nearest", "trilinear")
        for size in [(2, 32, "16x24x24"), (1, 24, "15x19x21")]
    ),
]
SUITES = [
    Comparison(
        f"Volume layers, {name}", "layer, batch, channels, volume", partial(layer, layout), ROWS
    )
    for name, layout in FORMATS.items()
]
