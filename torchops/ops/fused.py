"""The kernels of a fused network, which read and write through a seam: see csrc/volume/seam.h.

They are private, for the CPU, and know nothing of autograd.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchops._native import ops
from torchops._wiring.autograd import for_plain_inference
from torchops._wiring.private import no_torch_function, run_bare_kernel

NOTHING = torch.empty(0, device="cpu")
RAW_OPS: set[Any] = set()
_constants: dict[tuple[float, torch.dtype], Tensor] = {}


def constant(value: float, dtype: torch.dtype) -> Tensor:
    if (known := _constants.get((value, dtype))) is None:
        with no_torch_function(), torch.inference_mode(False):
            known = _constants[value, dtype] = torch.full((1,), value, dtype=dtype, device="cpu")
    return known


def is_constant(tensor: Tensor) -> bool:
    return tensor is NOTHING or any(tensor is known for known in _constants.copy().values())


class Activation(IntEnum):
    NONE = 0
    RELU = 1
    LEAKY = 2
    GELU = 3
    SILU = 4
    ELU = 5


class Piece(NamedTuple):
    """Some channels of a volume: activation((stored - centre) slope + constant), with each voxel
    repeated along each axis."""

    stored: Tensor
    factors: Tensor = NOTHING  # (3, N, C): the centres, the slopes and the constants
    leaks: Tensor = NOTHING  # (1,) or (C,): LEAKY's slope, and ELU's scale, below zero
    activation: Activation = Activation.NONE
    repeats: tuple[int, ...] = (1, 1, 1)
    moments: Tensor = NOTHING  # (2, N, C): the means and variances of `stored`, if known
    is_shared: bool = False  # the program holds `stored`, and may write to it

    @property
    def is_mapped(self) -> bool:
        return self.factors is not NOTHING or self.activation is not Activation.NONE

    @property
    def is_repeated(self) -> bool:
        return self.repeats != (1, 1, 1)


def as_arguments(pieces: Sequence[Piece]) -> tuple[list[Tensor], list[int]]:
    tensors = [tensor for piece in pieces for tensor in piece[:3]]
    return tensors, [step for piece in pieces for step in (int(piece.activation), *piece.repeats)]


def _kernel(name: str) -> Callable[..., Any]:
    op = for_plain_inference(getattr(ops, f"_fused_{name}").default)
    RAW_OPS.add(op)
    return lambda *args: run_bare_kernel(op, args)


conv3d, conv3d_weight = _kernel("conv3d"), _kernel("conv3d_weight")
add, max_pool3d, avg_pool3d = _kernel("sum"), _kernel("max_pool3d"), _kernel("avg_pool3d")
norm_factors, norm_backward = _kernel("norm_factors"), _kernel("norm_backward")
activation_backward = _kernel("activation_backward")
