"""Instance, group and batch norm of volumes, as one op."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchops._arguments import as_int64, check_optional, check_tensor
from torchops._native import ops
from torchops._operands import empty_volume, is_channels_last, is_to_be_last, memory_format
from torchops._wiring.autograd import wire
from torchops._wiring.elsewhere import run_on_cuda
from torchops._wiring.function import NativeFunction
from torchops._wiring.gradients import GradientsFunction
from torchops._wiring.private import run_kernel, save
from torchops.reference import volume_norm as reference

_OP = "volume_norm"


class VolumeNorm(NativeFunction):
    """The Function of `torchops.volume_norm`, and of `nn.InstanceNorm3d`, `nn.GroupNorm` and
    `nn.BatchNorm3d`.

    ``apply(input, weight, bias, mean, variance, groups, across_batch, eps, channels_last)`` returns
    the output, and each set's mean and biased variance, which have no gradient. `input`, `weight`
    and `bias` get gradients; the given statistics and the options get None.
    """

    op = _OP
    tensor_count, differentiable = 5, (0, 1, 2)
    has_cuda_kernel = False

    @classmethod
    def apply(
        cls,
        input: Tensor,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        mean: Tensor | None = None,
        variance: Tensor | None = None,
        groups: int | None = None,
        across_batch: bool = False,
        eps: float = 1e-5,
        channels_last: bool | None = None,
    ) -> tuple[Tensor, Tensor]:
        checked = _checked(input, weight, bias, mean, variance, groups)
        return cls.run(*checked, across_batch, eps, is_to_be_last(channels_last, input))

    @staticmethod
    def forward(
        input: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        mean: Tensor | None,
        variance: Tensor | None,
        groups: int,
        across_batch: bool,
        eps: float,
        channels_last: bool,
    ) -> tuple[Tensor, Tensor]:
        options = groups, across_batch, eps, channels_last
        return run_kernel(ops.volume_norm.default, (input, weight, bias, mean, variance, *options))

    @staticmethod
    def fake(input: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
        groups, across_batch, _, channels_last = args[4:]
        sets = groups if across_batch else input.shape[0] * groups
        output = torch.empty_like(input, memory_format=memory_format(channels_last))
        return output, input.new_empty(2, sets, dtype=torch.float64)

    @staticmethod
    def reference(*args: Any) -> tuple[Tensor, Tensor]:
        return reference.with_statistics(*args[:-1])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.mark_non_differentiable(output[1])
        save(ctx, *inputs[:5], output[1])
        ctx.options = inputs[5:]

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        *tensors, statistics = ctx.saved_tensors
        needed = ctx.needs_input_grad
        if grad is None:
            return (None,) * len(needed)
        found = _backward(grad, statistics, *tensors, *ctx.options, needed[0])
        kept = [grad if need else None for grad, need in zip(found, needed, strict=False)]
        return *kept, *[None] * (len(needed) - len(kept))

    @classmethod
    def jvp(cls, ctx: Any, *tangents: Tensor | None) -> tuple[Tensor, None]:
        return super().jvp(ctx, *tangents)[0], None


class VolumeNormGradients(GradientsFunction):
    of, result_count, kept_count = VolumeNorm, 2, 1
    has_cuda_kernel = False

    @classmethod
    def split(cls, args: tuple[Any, ...]) -> tuple[Sequence[Any], Sequence[bool]]:
        """Only the input has a flag. A weight and a bias get a gradient if they are there."""
        *own, wants_input = args[cls.result_count :]
        return own, (wants_input, own[1] is not None, own[2] is not None)

    @classmethod
    def fake(cls, *args: Any) -> tuple[Tensor, ...]:
        (volume, *rest), (channels_last, wants_input) = super().fake(*args), args[-2:]
        return empty_volume(
            volume, volume.shape[2:], channels_last
        ) if wants_input else volume, *rest


with_statistics, _backward = wire(VolumeNorm), wire(VolumeNormGradients)


def _forward_elsewhere(*args: Any) -> tuple[Tensor, Tensor]:
    output, statistics = VolumeNorm.reference(*args)
    return output.contiguous(memory_format=memory_format(args[-1])), statistics


def _backward_elsewhere(grad: Tensor, _: Tensor, input: Tensor, *args: Any) -> tuple[Tensor, ...]:
    """Autograd is out of a kernel's reach, so these are the formulas of statistics.h."""
    weight, bias, mean, variance, groups, across_batch, eps, channels_last, wants_input = args
    wide, shape = torch.promote_types(input.dtype, torch.float32), (groups, -1)
    layer = mean, variance, groups, across_batch, eps
    unit, statistics = reference.with_statistics(input.to(wide), None, None, *layer)
    g, axes = grad.to(wide), [0, 2, 3, 4]
    rest = [
        grad.new_empty(0) if like is None else terms.sum(axes).to(like.dtype)
        for like, terms in ((weight, g * unit), (bias, g))
    ]
    if not wants_input:
        return grad.new_empty(0), *rest
    g = (g if weight is None else g * weight[:, None, None, None]).unflatten(1, shape)
    if mean is None:
        unit, axes = unit.unflatten(1, shape), [0, 2, 3, 4, 5] if across_batch else [2, 3, 4, 5]
        g = g - g.mean(axes, keepdim=True) - unit * (g * unit).mean(axes, keepdim=True)
    scale = (statistics[1] + eps).rsqrt().to(wide).reshape(-1, groups, 1, 1, 1, 1)
    found = (g * scale).flatten(1, 2).to(input.dtype)
    return found.contiguous(memory_format=memory_format(channels_last)), *rest


run_on_cuda("volume_norm", _forward_elsewhere)
run_on_cuda("volume_norm_backward", _backward_elsewhere, checked=False)


def _checked(input: Tensor, *rest: Any) -> tuple[Any, ...]:
    weight, bias, mean, variance, groups = rest
    check_tensor(_OP, "input", input)
    check_optional(_OP, weight=weight, bias=bias, mean=mean, variance=variance)
    return input, weight, bias, mean, variance, as_int64(_OP, "groups", groups)


def volume_norm(
    input: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    across_batch: bool = False,
    mean: Tensor | None = None,
    variance: Tensor | None = None,
) -> Tensor:
    """``F.group_norm`` of a volume. With a group per channel it is instance norm, or with
    `across_batch` batch norm. The output has the input's dtype and memory format.

    Args:
        input: (N, C, D, H, W).
        weight: (C,), in any float dtype.
        bias: (C,).
        across_batch: whether all items share their statistics.
        mean: (groups,), to use with `variance` in place of the input's own, across the batch.
            Neither gets a gradient.
    """
    checked = _checked(input, weight, bias, mean, variance, groups)
    return with_statistics(*checked, across_batch, eps, is_channels_last(input))[0]
