"""Histograms, against bincount on offset bins and a loop of histc."""

from functools import partial

import torch
from torch import Tensor

import torchops
from benchmarks.harness import Case, Comparison
from torchops.reference.histogram import histogram as reference


def counts(batch: int, channels: int, side: int, bins: int, values: str) -> Case:
    """Half of a ReLU's values are the same, and on an edge."""
    x = torch.randn(batch, channels, side, side)
    x, low, high = (x.relu(), 0, 4) if values == "ReLU" else (x, -4, 4)
    planes = x.view(batch * channels, -1)
    offsets = torch.arange(len(planes), dtype=torch.int32)[:, None] * (bins + 2) + 1

    def by_bincount() -> Tensor:  # with a bin on either side for the outliers
        places = (planes - low).mul_(bins / (high - low)).floor_().clamp_(-1, bins).int()
        found = places.add_(offsets).view(-1).bincount(minlength=len(planes) * (bins + 2))
        return found.view(batch, channels, -1)[..., 1:-1] / side**2

    def by_histc() -> Tensor:
        found = torch.stack([plane.histc(bins, low, high) for plane in planes])
        return found.view(batch, channels, -1) / side**2

    peers = {"histc": by_histc, "bincount": by_bincount}
    # The peers round differently, and put a few values on the other side of an edge.
    ours, exact = (partial(op, x, bins, low, high) for op in (torchops.histogram, reference))
    return Case(ours, peers, bytes=x.nbytes, exact=exact)


ROWS = [
    (32, 16, 128, 64, "normal"),
    (32, 16, 128, 64, "ReLU"),
    (32, 16, 127, 256, "normal"),
    (64, 256, 14, 16, "normal"),
    (1, 1, 2048, 1000, "normal"),
]
SUITES = [Comparison("Histogram", "B, C, side, bins, values", counts, ROWS, gate=4)]
