"""Fractional max pooling by a factor of √2, against F.fractional_max_pool2d to the same size."""

import torch
import torch.nn.functional as F
from torch import Tensor

import torchops
from benchmarks.harness import Case, Comparison, with_gradients
from benchmarks.measure import Call
from torchops.reference.fractional_pool import fractional_max_pool2d as reference


def pooling(batch: int, channels: int, height: int, width: int, passes: str) -> Case:
    """Both sides draw their windows in each call. The peer's are all 2 by 2, and so are smaller."""
    x = torch.randn(batch, channels, height, width, requires_grad=passes == "both")
    generator = torch.Generator()
    sizes = [torch.full((batch,), size, device="cpu") for size in (height, width)]

    def edges() -> list[Tensor]:
        generator.manual_seed(0)
        return [torchops.fractional_edges(own, 2**0.5, generator=generator) for own in sizes]

    size = [own.shape[1] - 1 for own in edges()]
    calls: list[Call] = [
        lambda: torchops.fractional_max_pool2d(x, *edges()),
        lambda: F.fractional_max_pool2d(x, 2, output_size=size),
        lambda: reference(x, *edges()),
    ]
    ours, peer, exact = (with_gradients(call, [x]) if x.requires_grad else call for call in calls)
    moved = x.nbytes + 4 * batch * channels * size[0] * size[1]
    return Case(ours, {"PyTorch": peer}, bytes=moved * (1 + x.requires_grad), exact=exact)


ROWS = [
    (32, 32, 64, 512, "both"),
    (32, 32, 64, 512, "forward"),
    (8, 3, 333, 517, "both"),
    (64, 64, 32, 32, "both"),
]
SUITES = [
    Comparison(
        "Fractional max pooling", "B, C, H, W, passes", pooling, ROWS, 1.5, brief_row=ROWS[2]
    )
]
