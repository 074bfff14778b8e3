"""conv3d and its two gradients against F.conv3d, in both memory formats."""

import math
from collections.abc import Callable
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
    under_autocast,
    with_gradients,
)
from benchmarks.measure import Call

FORMATS = {"channels-last": torch.channels_last_3d, "contiguous": torch.contiguous_format}
BACKGROUND = 0.6  # of a scan's voxels
HEADER = "layer, batch, in, out, volume, kernel"


def _size(volume: str) -> list[int]:
    return [int(length) for length in volume.split("x")]


def _stride_and_groups(kind: str, inputs: int) -> tuple[int, int]:
    return 2 if "stride 2" in kind else 1, inputs if "depthwise" in kind else 1


def _background(size: list[int]) -> Tensor:
    """True outside an ellipsoid in the middle of the volume."""
    axes = torch.meshgrid([torch.linspace(-1, 1, length) for length in size], indexing="ij")
    distance = torch.stack(axes).norm(dim=0)
    return distance > distance.quantile(1 - BACKGROUND)


def layer(
    layout: torch.memory_format,
    kind: str,
    batch: int,
    inputs: int,
    outputs: int,
    volume: str,
    kernel: int,
) -> Case:
    """The words of `kind` give the stride, the groups, the dtype and what lies round a body."""
    stride, groups = _stride_and_groups(kind, inputs)
    dtype = getattr(torch, kind) if "float" in kind else torch.float32
    input, weight = tensors = [
        torch.randn(shape, dtype=dtype).to(memory_format=layout).requires_grad_()
        for shape in ((batch, inputs, *_size(volume)), (outputs, inputs // groups, *[kernel] * 3))
    ]
    if "background" in kind:
        input.detach().masked_fill_(_background(_size(volume)), 0)
    if "fill" in kind:
        input.detach().masked_fill_(_background(_size(volume)), float(kind.split()[-1]))
    args = input, weight, None, stride, kernel // 2, 1, groups
    voxels = batch * math.prod(-(-length // stride) for length in _size(volume))
    # The limit on arithmetic is that of the direct algorithm, so Winograd's can pass 100%.
    return Case(
        ours=with_gradients(lambda: torchops.conv3d(*args), tensors),
        peers={"PyTorch": with_gradients(lambda: F.conv3d(*args), tensors)},
        tolerance=1e-2 if dtype == torch.bfloat16 else 1e-4,
        flops=6 * voxels * weight.numel() * (2 if dtype == torch.float64 else 1),
        bytes=3 * (input.nbytes + voxels * outputs * input.element_size()),
    )


def awkward(kind: str, batch: int, channels: int, volume: str, dilation: int) -> Case:
    """Inference, with a 3x3x3 kernel, of layers that have many weights for their voxels."""
    narrow = "bfloat16" in kind
    dtype, layout = (torch.bfloat16, "channels-last") if narrow else (torch.float32, "contiguous")
    input, weight = (
        torch.randn(shape, dtype=dtype).to(memory_format=FORMATS[layout])
        for shape in ((batch, channels, *_size(volume)), (channels, channels, 3, 3, 3))
    )

    def call_of(conv: Callable[..., Tensor]) -> Call:
        def run(weight: Tensor, input: Tensor) -> Tensor:
            return conv(input, weight, None, 1, dilation, dilation)

        if "per-sample" not in kind:
            return partial(run, weight, input)
        gradient = torch.func.grad(lambda weight, item: run(weight, item[None]).square().sum())
        return partial(torch.vmap(gradient, (None, 0)), weight, input)

    peers = {"PyTorch": call_of(F.conv3d)}
    return Case(call_of(torchops.conv3d), peers, tolerance=1e-2 if narrow else 1e-4)


def against_cudnn(precision: str, layout: torch.memory_format, kind: str, *sizes: Any) -> Case:
    """As modules, with biases. cuDNN keeps its default, which rounds float32 to TF32."""
    batch, inputs, outputs, volume, kernel = sizes
    stride, groups = _stride_and_groups(kind, inputs)
    arguments = inputs, outputs, kernel, stride, kernel // 2, 1, groups
    stock, module = torch.nn.Conv3d(*arguments), torchops.nn.Conv3d(*arguments)
    module.load_state_dict(stock.state_dict())
    input = torch.randn(batch, inputs, *_size(volume)).to(memory_format=layout).requires_grad_()

    def call_of(conv: Any) -> Call:
        run = under_autocast(partial(conv.to(memory_format=layout), input), precision)
        return with_gradients(run, [input, *conv.parameters()])

    tolerance = 2e-3 if precision == "float32" else 2e-2
    return Case(call_of(module), {"PyTorch": call_of(stock)}, tolerance=tolerance)


def work(kind: str, batch: int, inputs: int, outputs: int, volume: str, kernel: int) -> float:
    return batch * math.prod(_size(volume))


def tiny() -> TinyCalls:
    input, weight = torch.randn(1, 2, 3, 3, 3), torch.randn(2, 2, 2, 2, 2)
    return lambda: torchops.conv3d(input, weight), lambda: F.conv3d(input, weight), [input, weight]


DENSE = [
    ("dense", 2, 32, 32, "48x48x48", 3),
    ("dense", 2, 64, 64, "32x32x32", 3),
    ("dense", 4, 128, 128, "8x28x28", 3),
    ("dense", 2, 256, 256, "8x8x8", 3),
]
SCANS = [(f"{BACKGROUND:.0%} background", 2, 32, 32, "48x48x48", 3)]
FILLS = [
    ("CT, fill -9999", 2, 32, 32, "48x48x48", 3),
    ("CT, fill -9999", 1, 16, 16, "64x64x64", 3),
    ("CT, fill 1e20", 2, 32, 32, "48x48x48", 3),
]
UNDER_THE_PEAK = [
    ("first layer", 2, 1, 32, "64x64x64", 3),
    ("video stem, stride 2", 2, 3, 64, "16x64x64", 7),
    ("stride 2", 2, 32, 64, "48x48x48", 3),
    ("depthwise", 2, 96, 96, "16x28x28", 3),
    ("depthwise", 2, 48, 48, "32x32x32", 7),
    ("batch 1", 1, 16, 16, "32x32x32", 3),
    ("float64", 2, 16, 16, "24x24x24", 3),
]
NO_LOSS = [("pointwise", 2, 96, 192, "16x28x28", 1), ("pointwise", 2, 64, 256, "8x28x28", 1)]
# Without oneDNN's kernels, as on AVX2, PyTorch takes about a minute a call.
if torch.ops.mkldnn._is_mkldnn_bf16_supported():
    NO_LOSS.append(("bfloat16", 2, 64, 64, "32x32x32", 3))
AWKWARD = [
    ("dilated", 1, 256, "8x16x16", 12),
    ("dilated", 1, 256, "8x16x16", 6),
    ("one slice", 8, 256, "1x14x14", 1),
    ("one slice", 16, 512, "1x4x4", 1),
    ("tiny volume", 1, 512, "2x3x3", 1),
    ("per-sample gradients", 4, 16, "12x12x12", 1),
    ("per-sample gradients", 4, 16, "24x24x24", 1),
]
if torch.ops.mkldnn._is_mkldnn_bf16_supported():
    AWKWARD.append(("bfloat16, channels-last", 1, 512, "2x7x7", 1))
ODD = [
    ("dense", 3, 30, 35, "37x41x43", 3),
    ("dense", 1, 72, 100, "9x27x30", 3),
    ("first layer", 1, 4, 24, "50x61x67", 3),
    ("stride 2", 3, 24, 48, "31x45x47", 3),
    ("depthwise", 3, 54, 54, "13x29x31", 5),
]
TENFOLD = [
    pair
    for row in (DENSE[1], DENSE[3], *UNDER_THE_PEAK)
    for kind, batch, inputs, outputs, volume, kernel in [row]
    for pair in (
        (row, (kind, 10 * batch, inputs, outputs, volume, kernel)),
        (row, (kind, batch, inputs, outputs, volume.replace("x", "0x", 1), kernel)),
    )
]
SUITES = [
    *(
        Comparison(
            f"{title}, {name}",
            HEADER,
            partial(layer, layout),
            rows,
            gate,
            min(gate, 1),
            ("dense", 1, 16, 16, "12x12x12", 3),
        )
        for title, rows, gate in (
            ("Dense 3x3x3", DENSE, 1.5),
            ("A ball on zeros", SCANS, 1.5),
            ("A ball in a no-data value", FILLS, 1),
            ("Layers where PyTorch is far under the peak", UNDER_THE_PEAK, 4),
            ("No loss", NO_LOSS, 0.9),
            ("Odd sizes", ODD, 1.5),
        )
        for name, layout in FORMATS.items()
    ),
    Comparison("Awkward layers", "layer, batch, channels, volume, dilation", awkward, AWKWARD),
    Scaling(
        "conv3d at ten times the batch or depth",
        partial(layer, FORMATS["contiguous"]),
        TENFOLD,
        work,
    ),
    Overhead("conv3d on a tiny input", {"conv3d": tiny}),
]
CUDA_ROWS = [
    *DENSE[:2],
    *UNDER_THE_PEAK[:5],
    ("depthwise", 2, 32, 32, "96x96x96", 3),
    ("depthwise", 8, 216, 216, "16x14x14", 3),
    ("depthwise, stride 2", 2, 64, 64, "48x48x48", 3),
    ODD[4],
    ("thin", 2, 8, 8, "64x64x64", 3),
    ("thin", 2, 2, 4, "64x64x64", 5),
    ("head", 2, 32, 3, "64x64x64", 1),
]
CUDA_SUITES = [
    Comparison(
        f"conv3d, {precision}, {name}", HEADER, partial(against_cudnn, precision, layout), CUDA_ROWS
    )
    for precision in ("float32", "bfloat16")
    for name, layout in FORMATS.items()
]
