"""The FFT products against matmul and einsum, and fft_conv against three other ways."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torchops
from benchmarks.harness import (
    Case,
    Comparison,
    Overhead,
    Scaling,
    TinyCalls,
    installed,
    with_gradients,
)
from benchmarks.measure import interleave
from benchmarks.table import Table
from benchmarks.truth import ROUNDED_ONCE

warnings.filterwarnings("ignore", module="fft_conv_pytorch")  # its way of indexing is deprecated

Product = Callable[[Tensor, Tensor], Tensor]
_mixed = partial(torch.einsum, "bif,iof->bof")


def _product(ours: Product, peer: Product, a: Tensor, b: Tensor, sizes: tuple[int, ...]) -> Case:
    frequencies, m, k, n = sizes
    return Case(
        ours=with_gradients(lambda: ours(a, b), [a, b]),
        peers={"PyTorch": with_gradients(lambda: peer(a, b), [a, b])},
        tolerance=2e-5,
        flops=3 * 8 * math.prod(sizes),
        bytes=3 * 8 * frequencies * (m * k + k * n + m * n),
    )


def _spectrum(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.complex64, requires_grad=True)


def matrices(frequencies: int, m: int, k: int, n: int) -> Case:
    a, b = _spectrum(frequencies, m, k), _spectrum(frequencies, k, n)
    return _product(torchops.fft_product, torch.matmul, a, b, (frequencies, m, k, n))


def spectra(frequencies: int, m: int, k: int, n: int) -> Case:
    a, b = _spectrum(m, k, frequencies), _spectrum(k, n, frequencies)
    return _product(torchops.spectral_product, _mixed, a, b, (frequencies, m, k, n))


def filtered(frequencies: int, batch: int, channels: int) -> Case:
    a, b = _spectrum(batch, channels, frequencies), _spectrum(channels, frequencies)
    return _product(
        torchops.spectral_product, torch.mul, a, b, (frequencies * channels, batch, 1, 1)
    )


def long_convolution(kind: str, batch: int, channels: int, length: int) -> Case:
    """As in Hyena and S4: causal, with a kernel as long as the signal for each channel."""
    u, k = torch.randn(batch, channels, length), torch.randn(channels, length) / length**0.5

    def ours() -> Tensor:
        return torchops.fft_conv(u, k.flip(-1)[:, None], padding="causal", groups=channels)

    def formula() -> Tensor:
        spectrum = torch.fft.rfft(u, 2 * length) * torch.fft.rfft(k, 2 * length)
        return torch.fft.irfft(spectrum)[..., :length]

    if kind == "inference":
        return Case(ours, {"rfft": formula}, tolerance=2e-5)
    inputs = [u.requires_grad_(), k.requires_grad_()]
    return Case(
        with_gradients(ours, inputs), {"rfft": with_gradients(formula, inputs)}, tolerance=2e-5
    )


def by_hand(input: Tensor, weight: Tensor, groups: int) -> Tensor:
    """What an expert writes with torch.fft. `groups` is 1 or the number of channels."""
    size, dims = input.shape[2:], list(range(2, input.dim()))
    x, w = torch.fft.rfftn(input, size, dims), torch.fft.rfftn(weight, size, dims).conj()
    y = torch.einsum("bi...,oi...->bo...", x, w) if groups == 1 else x * w[:, 0]
    valid = (slice(length - k + 1) for length, k in zip(size, weight.shape[2:], strict=True))
    return torch.fft.irfftn(y, size, dims)[(..., *valid)]


def _convolutions(
    batch: int, inputs: int, outputs: int, size: tuple[int, ...], kernel: int, groups: int
) -> dict[str, Callable[[], object]]:
    x = torch.randn(batch, inputs, *size, requires_grad=True)
    w = torch.randn(outputs, inputs // groups, *[kernel] * len(size), requires_grad=True)
    ways: dict[str, Callable[..., Tensor]] = {
        "auto": torchops.fft_conv,
        "fft": partial(torchops.fft_conv, method="fft"),
        "by hand": by_hand,
        "direct": (F.conv1d, F.conv2d, F.conv3d)[len(size) - 1],
    }
    if installed("fft_conv_pytorch"):
        from fft_conv_pytorch import fft_conv

        ways["fft-conv-pytorch"] = fft_conv
    return {
        name: with_gradients(partial(way, x, w, groups=groups), [x, w])
        for name, way in ways.items()
    }


def convolution(
    batch: int, inputs: int, outputs: int, size: tuple[int, ...], kernel: int, groups: int
) -> Case:
    peers = _convolutions(batch, inputs, outputs, size, kernel, groups)
    del peers["fft"]
    signals = 3 * inputs * math.prod(size) + 2 * outputs * math.prod(n - kernel + 1 for n in size)
    # One tile: two real transforms of every signal and kernel, and three complex products.
    points, pairs = math.prod(size), inputs * outputs // groups
    transforms = 2 * (batch * (inputs + outputs) + pairs)
    flops = points * (2.5 * math.log2(points) * transforms + 3 * 4 * batch * pairs)
    return Case(peers.pop("auto"), peers, flops, bytes=4 * batch * signals, tolerance=2e-5)


def audio(pauses: str, batch: int, channels: int, kernel: int) -> Case:
    """Ten seconds at 16 kHz, of which a third are pauses, through a filter for each channel."""
    x, w = torch.randn(batch, channels, 160_000), torch.randn(channels, 1, kernel)
    x[..., torch.arange(160_000) % 24_000 >= 16_000] *= 0 if pauses == "silent" else 1e-3
    tensors = [x.requires_grad_(), w.requires_grad_()]
    ours, *peers = (
        with_gradients(partial(way, x, w, groups=channels), tensors)
        for way in (torchops.fft_conv, by_hand, F.conv1d)
    )
    return Case(ours, dict(zip(("by hand", "direct"), peers, strict=True)), tolerance=2e-5)


def tiny_matrices(frequencies: int, m: int, k: int, n: int) -> Case:
    a, b = _spectrum(frequencies, m, k).detach(), _spectrum(frequencies, k, n).detach()
    moved = 8 * frequencies * (m * k + k * n + m * n)
    peers = {"matmul": partial(torch.matmul, a, b)}
    return Case(partial(torchops.fft_product, a, b), peers, bytes=moved, tolerance=2e-5)


def depthwise(shape: tuple[int, ...], kernel: int, precision: str) -> Case:
    dtype, channels, rank = getattr(torch, precision), shape[1], len(shape) - 2
    x, w = torch.randn(shape, dtype=dtype), torch.randn(channels, 1, *[kernel] * rank, dtype=dtype)
    layer = x, w, None, 1, kernel // 2, 1, channels
    stock = (F.conv1d, F.conv2d, F.conv3d)[rank - 1]
    return Case(
        ours=partial(torchops.fft_conv, *layer),
        peers={f"F.conv{rank}d": partial(stock, *layer)},
        exact=lambda: stock(x.float(), w.float(), *layer[2:]).to(dtype),
        flops=2 * x.numel() * kernel**rank,
        bytes=2 * x.nbytes,
        tolerance=ROUNDED_ONCE[precision],
    )


def by_fft(*layer: Any) -> Case:
    """Against cuDNN alone, which rounds to TF32."""
    ways = _convolutions(*layer)
    return Case(ways["fft"], {"direct": ways["direct"]}, exact=ways["by hand"], tolerance=2e-3)


@dataclass
class KernelSweep:
    """Time against kernel size. "auto" may take at most `limit` times the better method's."""

    title: str
    layer: tuple[int, int, int, tuple[int, ...]]
    kernels: tuple[int, ...]
    image: str
    limit: float = 1.5

    def run(self, seconds: float) -> Table:
        table, worst = Table(self.title, {"kernel": "{}"}, chart=self.image), 0.0
        for kernel in self.kernels:
            calls = _convolutions(*self.layer, kernel, 1)
            # The calls after the peers find the heap handed back, so two turns are not counted.
            _, _, *timings = interleave([calls["fft"], calls["fft"], *calls.values()], seconds)
            now = {name: t.median * 1e3 for name, t in zip(calls, timings, strict=True)}
            table.columns |= {f"{name} ms": "{:.1f}" for name in now}
            table.rows.append([kernel, *now.values()])
            worst = max(worst, now["auto"] / min(now["fft"], now["direct"]))
        table.passed = worst <= self.limit
        table.remark = ['"auto" takes at most {:.2f}x the time of the better method.', worst]
        return table


def tiny(ours: Product, peer: Product) -> TinyCalls:
    a, b = (torch.randn(2, 2, 2, dtype=torch.complex64) for _ in range(2))
    return lambda: ours(a, b), lambda: peer(a, b), [a, b]


def tiny_convolution() -> TinyCalls:
    x, weight = torch.randn(1, 2, 8), torch.randn(2, 2, 3)
    return lambda: torchops.fft_conv(x, weight), lambda: F.conv1d(x, weight), [x, weight]


def positions(
    batch: int, inputs: int, outputs: int, size: tuple[int, ...], kernel: int, groups: int
) -> float:
    return batch * math.prod(length - kernel + 1 for length in size)


PRODUCTS = [(2112, 16, 32, 32), (544, 64, 64, 64), (8320, 8, 8, 8), (33024, 4, 3, 16)]
MORE_PRODUCTS = [
    *((row, (10 * row[0], *row[1:])) for row in PRODUCTS[:2]),
    *((row, (row[0], 10 * row[1], *row[2:])) for row in PRODUCTS[:2]),
]
TINY_PRODUCTS = [(100_000, *sizes) for sizes in [(2, 2, 2), (3, 3, 3), (4, 4, 4), (4, 4, 1)]]
DEPTHWISE = [
    (shape, kernel, precision)
    for shape, kernel in [
        ((2, 64, 56, 56), 13),
        ((2, 64, 3136), 3),
        ((2, 64, 56, 56), 3),
        ((2, 64, 14, 14, 16), 3),
    ]
    for precision in ("float32", "bfloat16")
]
AUDIO = [
    (pauses, *row) for pauses in ("silent", "60 dB down") for row in [(4, 1, 1001), (2, 8, 257)]
]
FILTERS = [(1025, 16, 256), (4097, 4, 128), (16385, 1, 256), (257, 128, 64)]
LONG = [
    (kind, *row)
    for kind in ("inference", "training")
    for row in [(16, 256, 1024), (4, 128, 8192), (1, 64, 65536), (8, 128, 784)]
]
LAYER_HEADER = "batch, in, out, size, kernel, groups"
LAYERS = [
    (8, 16, 16, (16384,), 513, 1),
    (4, 256, 256, (4096,), 1024, 256),
    (8, 16, 16, (128, 128), 15, 1),
    (2, 8, 8, (48, 48, 48), 9, 1),
]
MORE_LAYERS = [
    *((row, (*row[:3], (10 * row[3][0], *row[3][1:]), *row[4:])) for row in LAYERS),
    *((row, (10 * row[0], *row[1:])) for row in LAYERS),
]
SUITES = [
    Comparison("fft_product against matmul", "frequencies, m, k, n", matrices, PRODUCTS, gate=1.5),
    Comparison("spectral_product against einsum", "frequencies, B, in, out", spectra, PRODUCTS, 5),
    Comparison(
        "A filter per channel, against a product", "frequencies, B, C", filtered, FILTERS, 1
    ),
    Comparison(
        "Long convolution, against the rfft formula", "use, B, C, L", long_convolution, LONG
    ),
    Comparison("fft_conv layers", LAYER_HEADER, convolution, LAYERS, 2),
    Comparison("Audio with pauses", "pauses, batch, channels, kernel", audio, AUDIO, 1),
    Comparison("Tiny matrices, inference", "frequencies, m, k, n", tiny_matrices, TINY_PRODUCTS),
    Comparison("Short depthwise kernels, inference", "input, kernel, dtype", depthwise, DEPTHWISE),
    KernelSweep(
        "Kernel size in 1D: batch 4, 16 channels, 8192 samples",
        (4, 16, 16, (8192,)),
        (3, 9, 17, 33, 65, 257, 1025),
        "fft_kernel_1d",
    ),
    KernelSweep(
        "Kernel size in 2D: batch 4, 16 channels, 96 x 96",
        (4, 16, 16, (96, 96)),
        (3, 5, 7, 11, 15, 31),
        "fft_kernel_2d",
    ),
    *(
        Scaling(f"{name} at ten times the size", make, MORE_PRODUCTS, lambda *row: math.prod(row))
        for name, make in (("fft_product", matrices), ("spectral_product", spectra))
    ),
    Scaling("fft_conv at ten times the length or batch", convolution, MORE_LAYERS, positions),
    Overhead(
        "A tiny input",
        {
            "fft_product": partial(tiny, torchops.fft_product, torch.matmul),
            "spectral_product": partial(tiny, torchops.spectral_product, _mixed),
            "fft_conv": tiny_convolution,
        },
    ),
]
KERNELS = [
    *((4, 16, 16, (8192,), kernel, 1) for kernel in (17, 257, 1025)),
    *((16, 64, 64, (16384,), kernel, 1) for kernel in (17, 65, 257)),
    *((16, 256, 256, (4096,), kernel, 256) for kernel in (9, 33, 129, 1024)),
    *((8, 32, 32, (128, 128), kernel, 1) for kernel in (5, 11, 31)),
    *((16, 64, 64, (56, 56), kernel, 64) for kernel in (7, 13, 31)),
    *((2, 8, 8, (48, 48, 48), kernel, 1) for kernel in (3, 9)),
]
CUDA_SUITES = [
    *SUITES[:2],
    Comparison("By FFT, by kernel size", LAYER_HEADER, by_fft, KERNELS),
]
