"""A norm for a compiler: the statistics on our kernel, and the rest as arithmetic that it can fuse
with the next layers."""

from typing import Any

import torch
from torch import Tensor

from torchops._native import ops
from torchops._operands import is_channels_last
from torchops._wiring.autograd import wire
from torchops._wiring.elsewhere import run_on_cuda
from torchops._wiring.function import NativeFunction
from torchops._wiring.private import TRANSFORMS_KEY, run_kernel
from torchops.reference import volume_norm as reference


class VolumeNormFactors(NativeFunction):
    """Returns (3, N, C): a plane's output is (x - the first) times the second plus the third."""

    op = "volume_norm_factors"
    tensor_count, differentiable = 3, (0, 1, 2)
    has_cuda_kernel = False

    @staticmethod
    def forward(*args: Any) -> Tensor:
        return run_kernel(ops.volume_norm_factors.default, args)

    @staticmethod
    def fake(input: Tensor, *_: Any) -> Tensor:
        dtype = torch.promote_types(input.dtype, torch.float32)
        return input.new_empty(3, *input.shape[:2], dtype=dtype)

    @staticmethod
    def reference(*args: Any) -> Tensor:
        return reference.factors(*args[:-1])


_factors = wire(VolumeNormFactors)
run_on_cuda("volume_norm_factors", VolumeNormFactors.reference)


def _in_steps(
    input: Tensor,
    groups: int,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    across_batch: bool,
) -> Tensor:
    factors = _factors(input, weight, bias, groups, across_batch, eps, is_channels_last(input))
    centre, slope, constant = factors[..., None, None, None].unbind()
    return ((input - centre) * slope + constant).to(input.dtype)


# One node in Dynamo's graph, for our own back end. Any other compiler sees its steps.
_library = torch.library.Library("torchops", "FRAGMENT")
_library.define(
    "_fusable_norm(Tensor input, SymInt groups, Tensor? weight, Tensor? bias, float eps, "
    "bool across_batch) -> Tensor"
)
for _key in "CompositeImplicitAutograd", TRANSFORMS_KEY:
    _library.impl("_fusable_norm", _in_steps, _key)


def fusable_norm(
    input: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    across_batch: bool = False,
) -> Tensor:
    return ops._fusable_norm.default(input, groups, weight, bias, eps, across_batch)
