"""The convolutions of video, medical and voxel networks, from their stems to their bottlenecks."""

import math
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torchops
from benchmarks.bench_conv3d import FORMATS
from benchmarks.harness import Case, with_gradients
from benchmarks.sweep import Arguments, Sweep, log_uniform
from benchmarks.truth import ROUNDED_ONCE

Convolution = Callable[..., Tensor]
DTYPES = ["float32"] * 7 + ["float64"]
if torch.ops.mkldnn._is_mkldnn_bf16_supported():  # or else PyTorch takes minutes
    DTYPES += ["bfloat16"] * 2
KERNELS = ["3x3x3"] * 6 + ["1x1x1"] * 2 + ["1x3x3", "3x1x1", "5x5x5", "3x7x7", "7x7x7"]
# Kernel, stride and padding.
UPSAMPLERS = [("2x2x2", "2x2x2", "0x0x0")] * 3 + [
    ("1x2x2", "1x2x2", "0x0x0"),
    ("3x3x3", "2x2x2", "1x1x1"),
    ("3x3x3", "1x1x1", "1x1x1"),
    ("4x4x4", "2x2x2", "1x1x1"),
]


def triple(text: str) -> list[int]:
    return [int(length) for length in text.split("x")]


def draw_channels(rng: random.Random) -> int:
    """Half of them are multiples of 8."""
    count = log_uniform(rng, 4, 512)
    return count if rng.random() < 0.5 else 8 * math.ceil(count / 8)


def draw_volume(rng: random.Random, longest: int) -> str:
    """About a cube, or a few frames."""
    side = log_uniform(rng, 3, longest)
    depth, height, width = (max(round(side * rng.uniform(0.75, 1.25)), 2) for _ in range(3))
    return f"{depth if rng.random() < 0.6 else log_uniform(rng, 1, 16)}x{height}x{width}"


def draw_usage(rng: random.Random) -> Arguments:
    return {
        "layout": rng.choice(list(FORMATS)),
        "dtype": rng.choice(DTYPES),
        "gradient": rng.random() < 0.6,
    }


def _draw_widths(rng: random.Random, kinds: list[str]) -> Arguments:
    kind, width = rng.choice(kinds), draw_channels(rng)
    groups = {"depthwise": width, "grouped": rng.choice([2, 4, 8, 32])}.get(kind, 1)
    inputs, outputs = {
        "dense": (width, math.ceil(width * rng.choice([0.25, 0.5, 1, 1, 1, 2, 4]))),
        "first": (rng.randint(1, 4), min(width, 64)),
        "head": (min(width, 64), log_uniform(rng, 1, 14)),
    }.get(kind, [groups * math.ceil(width / groups)] * 2)
    return {"batch": log_uniform(rng, 1, 8), "inputs": inputs, "outputs": outputs, "groups": groups}


def _if_brief(call: Arguments, windows: float, unfolded_channels: int) -> Arguments | None:
    """PyTorch's time goes with the products, and on its slow paths with the unfolded volume."""
    taps = call["batch"] * windows * math.prod(triple(call["kernel"]))
    products = taps * call["inputs"] * call["outputs"] / call["groups"]
    work = (products + 60 * taps * unfolded_channels) * (3 if call["gradient"] else 1)
    weights = math.prod(triple(call["kernel"])) * call["inputs"] * call["outputs"] / call["groups"]
    elements = (
        call["batch"] * math.prod(triple(call["volume"])) * (call["inputs"] + call["outputs"])
    )
    return (
        call
        if work * (2 if call["dtype"] == "float64" else 1) < 2e9 and elements + weights < 4e6
        else None
    )


def draw(rng: random.Random) -> Arguments | None:
    call = _draw_widths(rng, ["dense"] * 6 + ["first", "head", "depthwise", "grouped"])
    kernel, stride = rng.choice(KERNELS), rng.choice(["1x1x1"] * 6 + ["2x2x2"] * 2 + ["1x2x2"])
    dilation = rng.choice([1] * 8 + [2, 4]) if (kernel, stride) == ("3x3x3", "1x1x1") else 1
    if rng.random() < 0.05:  # patches, or a downsampler
        kernel = stride = rng.choice(["2x2x2", "4x4x4", "2x4x4"])
    padded = kernel != stride and rng.random() < 0.9
    padding = [length // 2 * dilation * padded for length in triple(kernel)]
    volume = draw_volume(rng, 96)
    windows = [
        (length + 2 * zeros - (taps - 1) * dilation - 1) // step + 1
        for length, taps, step, zeros in zip(
            *map(triple, (volume, kernel, stride)), padding, strict=True
        )
    ]
    call |= {"volume": volume, "kernel": kernel, "stride": stride}
    call |= {"padding": "x".join(map(str, padding)), "dilation": dilation}
    call |= {"bias": rng.random() < 0.5, **draw_usage(rng)}
    return _if_brief(call, math.prod(windows), call["inputs"]) if min(windows) > 0 else None


def draw_transposed(rng: random.Random) -> Arguments | None:
    call = _draw_widths(rng, ["dense"] * 7 + ["head", "head", "depthwise"])
    kernel, stride, padding = rng.choice(UPSAMPLERS)
    call |= {"volume": draw_volume(rng, 48), "kernel": kernel, "stride": stride}
    call |= {"padding": padding, "bias": rng.random() < 0.5, **draw_usage(rng)}
    return _if_brief(call, math.prod(triple(call["volume"])), call["outputs"])


def against(
    ours: Convolution, name: str, stock: Convolution, tensors: list[Tensor], **options: Any
) -> Case:
    """Some of PyTorch's weight gradients in bfloat16 are wrong, so there the truth is float32's."""

    def call_of(conv: Convolution) -> Callable[[], object]:
        call = partial(conv, *tensors, **options)
        return with_gradients(call, tensors) if tensors[0].requires_grad else call

    def widened(*operands: Tensor, **layer: Any) -> Tensor:
        return stock(*(operand.float() for operand in operands), **layer).bfloat16()

    case = Case(call_of(ours), {name: call_of(stock)})
    if tensors[0].dtype == torch.bfloat16:
        case.exact, case.tolerance = call_of(widened), ROUNDED_ONCE["bfloat16"]
    return case


def layer(
    transposed: bool,
    *,
    batch: int,
    inputs: int,
    outputs: int,
    groups: int,
    volume: str,
    kernel: str,
    stride: str,
    padding: str,
    dilation: int = 1,
    bias: bool,
    layout: str,
    dtype: str,
    gradient: bool,
) -> Case:
    random_tensor = partial(torch.randn, dtype=getattr(torch, dtype))
    filters = (inputs, outputs // groups) if transposed else (outputs, inputs // groups)
    tensors = [
        random_tensor(shape).to(memory_format=FORMATS[layout])
        for shape in ((batch, inputs, *triple(volume)), (*filters, *triple(kernel)))
    ]
    tensors = [t.requires_grad_(gradient) for t in tensors + [random_tensor(outputs)] * bias]
    options = {"stride": tuple(triple(stride)), "padding": tuple(triple(padding))}
    name = "conv_transpose3d" if transposed else "conv3d"
    ours, stock = (getattr(package, name) for package in (torchops, F))
    return against(ours, "PyTorch", stock, tensors, **options, dilation=dilation, groups=groups)


SWEEPS = [
    Sweep("3D convolution", draw, partial(layer, False), count=300),
    Sweep("Transposed convolution", draw_transposed, partial(layer, True)),
]
