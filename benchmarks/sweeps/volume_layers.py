"""The layers between convolutions against their parents, from a bottleneck's volume to a scan."""

import math
import random
from functools import partial

import torch

from benchmarks.bench_conv3d import FORMATS
from benchmarks.bench_volume_layers import compared
from benchmarks.harness import Case
from benchmarks.sweep import Arguments, Sweep, log_uniform
from benchmarks.sweeps.conv3d import draw_channels, draw_usage, draw_volume, triple

# Each kind's class and arguments, for so many channels.
NORMS = {
    "instance norm": lambda channels: ("InstanceNorm3d", channels),
    "affine instance norm": lambda channels: ("InstanceNorm3d", channels, 1e-5, 0.1, True),
    "group norm": lambda channels: ("GroupNorm", math.gcd(8, channels), channels),
    "batch norm": lambda channels: ("BatchNorm3d", channels),
    "frozen batch norm": lambda channels: ("BatchNorm3d", channels),
}
OTHERS = {
    "max pool 2": lambda _: ("MaxPool3d", 2),
    "max pool 1x2x2": lambda _: ("MaxPool3d", (1, 2, 2)),
    "max pool 3, stride 2": lambda _: ("MaxPool3d", 3, 2, 1),
    "max pool 3, stride 1": lambda _: ("MaxPool3d", 3, 1, 1),
    "nearest": lambda _: ("Upsample", None, 2),
    "trilinear": lambda _: ("Upsample", None, 2, "trilinear"),
    "PReLU": lambda _: ("PReLU",),
    "PReLU per channel": lambda channels: ("PReLU", channels),
    "GELU": lambda _: ("GELU",),
}


def draw(kinds: list[str], rng: random.Random) -> Arguments | None:
    kind, volume = rng.choice(kinds), draw_volume(rng, 96)
    batch, channels = log_uniform(rng, 1, 8), draw_channels(rng)
    effort = {"nearest": 8, "trilinear": 16, "max pool 3, stride 1": 8}.get(kind, 1)
    if batch * channels * math.prod(triple(volume)) * effort > 5e6 or triple(volume)[0] < 2:
        return None
    return {"kind": kind, "batch": batch, "channels": channels, "volume": volume, **draw_usage(rng)}


def layer(
    kind: str, batch: int, channels: int, volume: str, layout: str, dtype: str, gradient: bool
) -> Case:
    name, *arguments = (NORMS | OTHERS)[kind](channels)
    torch.manual_seed(1)  # or the input would equal the incoming gradient, which a norm cancels
    x = torch.randn(batch, channels, *triple(volume), dtype=getattr(torch, dtype))
    x = x.to(memory_format=FORMATS[layout]).requires_grad_(gradient)
    return compared(str(name), arguments, x, training="frozen" not in kind)


SWEEPS = [
    Sweep("Norms of volumes", partial(draw, list(NORMS)), layer),
    Sweep("Pooling, upsampling and activations of volumes", partial(draw, list(OTHERS)), layer),
]
