"""A histogram of each channel of each item of a batch."""

from typing import Any

import torch
from torch import Tensor

from torchops._arguments import Discrete, as_int64, as_numbers, check_tensor
from torchops._native import ops
from torchops._wiring.autograd import wire
from torchops._wiring.function import NonDifferentiableFunction
from torchops._wiring.private import run_kernel

_OP = "histogram"


class Histogram(NonDifferentiableFunction):
    """The Function of `torchops.histogram`.

    ``apply(input, low, high, bins, normalize)`` returns the histograms. Every argument gets None.
    """

    op, tensor_count = _OP, 3

    @classmethod
    def apply(
        cls, input: Tensor, low: Discrete, high: Discrete, bins: int, normalize: bool = True
    ) -> Tensor:
        return cls.run(*_checked(input, low, high, bins), normalize)

    @staticmethod
    def forward(input: Tensor, low: Tensor, high: Tensor, bins: int, normalize: bool) -> Tensor:
        return run_kernel(ops.histogram.default, (input, low, high, bins, normalize))

    @staticmethod
    def fake(input: Tensor, *rest: Any) -> Tensor:
        _, _, bins, normalize = rest
        shares = input.dtype if input.is_floating_point() else torch.float32
        return input.new_empty(*input.shape[:2], bins, dtype=shares if normalize else torch.int64)


_histogram = wire(Histogram)


def _checked(input: Tensor, low: Discrete, high: Discrete, bins: int) -> tuple[Any, ...]:
    check_tensor(_OP, "input", input)
    lows, highs = as_numbers(_OP, "low", low).double(), as_numbers(_OP, "high", high).double()
    return input, lows, highs, as_int64(_OP, "bins", bins)


def histogram(
    input: Tensor, bins: int, low: Discrete, high: Discrete, *, normalize: bool = True
) -> Tensor:
    """Counts each channel's values in equal bins: (B, C, *spatial) -> (B, C, bins). No gradient.

    The bin of v is ``floor(bins * (v - low) / (high - low))``, and a value on an edge falls as in
    ``numpy.histogram``. `high` counts in the last bin; outliers and NaN are dropped.

    Args:
        input: floats or integers.
        low: the first bin's lower edge: a number, or (C,).
        high: the last bin's upper edge, likewise.
        normalize: divide by the spatial size. Otherwise the result is int64.
    """
    return _histogram(*_checked(input, low, high, bins), normalize)
