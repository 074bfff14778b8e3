"""The FFT products, and `fft_conv` as a user would swap it in: on short kernels as on long ones."""

import math
import random

import torch
import torch.nn.functional as F

import torchops
from benchmarks import bench_fft
from benchmarks.harness import Case
from benchmarks.sweep import Arguments, Sweep, log_uniform
from benchmarks.sweeps.conv3d import DTYPES, against

# The longest signal and kernel for each rank.
LONGEST = {1: (50_000, 2048), 2: (256, 31), 3: (48, 11)}


def draw_product(rng: random.Random) -> Arguments | None:
    frequencies = log_uniform(rng, 4, 50_000)
    m, k, n = (log_uniform(rng, 1, 256) for _ in range(3))
    if frequencies * (m * k * n / 16 + m * k + k * n + m * n + 200) > 1e6:
        return None
    return {"frequencies": frequencies, "m": m, "k": k, "n": n}


def draw_layer(rng: random.Random) -> Arguments | None:
    rank = rng.choice([1, 1, 2, 2, 3])
    side = log_uniform(rng, 8, LONGEST[rank][0])
    kernel = log_uniform(rng, 3, min(side - 1, LONGEST[rank][1])) | 1
    batch, width = log_uniform(rng, 1, 32), log_uniform(rng, 1, 256)
    groups = rng.choice([1, 1, 1, width, width, rng.choice([2, 4])])
    inputs = groups * math.ceil(width / groups)
    outputs = inputs if groups > 1 else math.ceil(inputs * rng.choice([0.5, 1, 1, 2, 8]))
    stride = rng.choice([1] * 7 + [2])
    gradient, dtype = rng.random() < 0.6, rng.choice(DTYPES)
    taps = batch * (side / stride * kernel) ** rank * inputs
    work = taps * (outputs / groups + 30) * (3 if gradient else 1) * (1 + (dtype == "float64"))
    weights = inputs * outputs / groups * kernel**rank
    if work > 2e9 or batch * side**rank * (inputs + outputs) + weights > 3e6:
        return None
    sizes = {"batch": batch, "inputs": inputs, "outputs": outputs, "groups": groups}
    sizes |= {"rank": rank, "side": side, "kernel": kernel, "stride": stride}
    padding = rng.choice([0, kernel // 2, kernel // 2])
    return sizes | {"padding": padding, "dtype": dtype, "gradient": gradient}


def layer(
    batch: int,
    inputs: int,
    outputs: int,
    groups: int,
    rank: int,
    side: int,
    kernel: int,
    stride: int,
    padding: int,
    dtype: str,
    gradient: bool,
) -> Case:
    shapes = (batch, inputs, *[side] * rank), (outputs, inputs // groups, *[kernel] * rank)
    tensors = [
        torch.randn(shape, dtype=getattr(torch, dtype), requires_grad=gradient)
        for shape in (*shapes, (outputs,))
    ]
    stock, options = f"conv{rank}d", {"stride": stride, "padding": padding, "groups": groups}
    return against(torchops.fft_conv, f"F.{stock}", getattr(F, stock), tensors, **options)


SWEEPS = [
    Sweep("fft_product", draw_product, bench_fft.matrices),
    Sweep("spectral_product", draw_product, bench_fft.spectra),
    Sweep("fft_conv", draw_layer, layer, count=300),
]
