"""Nearest and trilinear upsampling of volumes."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from torchops._arguments import PerAxis, as_float, by_name, check_either, check_tensor, per_axis
from torchops._native import ops
from torchops._operands import empty_volume, is_channels_last, is_to_be_last, memory_format
from torchops._wiring.autograd import wire
from torchops._wiring.elsewhere import run_on_cuda
from torchops._wiring.function import NativeFunction
from torchops._wiring.private import run_kernel

_OP = "upsample3d"
Mode = Literal["nearest", "nearest-exact", "trilinear"]
# Each with its `align_corners`.
MODES = ("nearest", False), ("trilinear", False), ("trilinear", True), ("nearest-exact", False)
ATEN_NAMES = {
    "nearest": "upsample_nearest3d",
    "trilinear": "upsample_trilinear3d",
    "nearest-exact": "_upsample_nearest_exact3d",
}


class Upsample3d(NativeFunction):
    """The Function of `torchops.upsample3d`. It is linear, and its adjoint is the same op.

    ``apply(input, size, scale_d, scale_h, scale_w, mode, adjoint, channels_last)`` returns a volume
    of `size`. `input` gets a gradient; the options get None.
    """

    op = _OP
    tensor_count, differentiable = 1, (0,)
    has_cuda_kernel = False

    @classmethod
    def apply(
        cls,
        input: Tensor,
        size: PerAxis | None = None,
        scale_d: float = 0.0,
        scale_h: float = 0.0,
        scale_w: float = 0.0,
        mode: Mode | int = "nearest",
        adjoint: bool = False,
        channels_last: bool | None = None,
        *,
        scale_factor: float | Sequence[float] | None = None,
        align_corners: bool = False,
    ) -> Tensor:
        check_either(_OP, scale_factor=scale_factor, scale_d=scale_d or scale_h or scale_w or None)
        if adjoint and size is None:
            raise ValueError(f"torchops.{_OP}: adjoint needs the size that was upsampled")
        name = by_name(mode, MODES)
        rule = (
            (name[0], name[1] or align_corners)
            if isinstance(name, tuple)
            else (name, align_corners)
        )
        scales = [as_float(_OP, "a scale", scale) for scale in (scale_d, scale_h, scale_w)]
        if size is None and any(scales):
            scale_factor = scales
        lengths, found, number = _checked(input, size, scale_factor, *rule)
        scales = scales if scale_factor is None else found
        return cls.run(
            input, lengths, *scales, number, adjoint, is_to_be_last(channels_last, input)
        )

    @staticmethod
    def forward(
        input: Tensor,
        size: Sequence[int],
        scale_d: float,
        scale_h: float,
        scale_w: float,
        mode: int,
        adjoint: bool,
        channels_last: bool,
    ) -> Tensor:
        args = input, size, scale_d, scale_h, scale_w, mode, adjoint, channels_last
        return run_kernel(ops.upsample3d.default, args)

    @staticmethod
    def fake(input: Tensor, size: Sequence[int], *options: Any) -> Tensor:
        return empty_volume(input, size, options[-1])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.input_size, ctx.options = inputs[0].shape[2:], inputs[1:]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        _, *rule, adjoint, channels_last = ctx.options
        return resample(grad, ctx.input_size, *rule, not adjoint, channels_last), *[None] * 7

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Tensor:
        return resample(tangents[0], *ctx.options)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], *args: Any) -> Any:
        items = args[0].movedim(in_dims[0], 0)
        return resample(items.flatten(0, 1), *args[1:]).unflatten(0, items.shape[:2]), 0


resample = wire(Upsample3d)


def _elsewhere(input: Tensor, size: Sequence[int], *options: Any) -> Tensor:
    *scales, mode, adjoint, channels_last = options
    name, corners = MODES[mode]
    rule = [corners] * (name == "trilinear") + [scale or None for scale in scales]
    sizes = [input.shape[2:], [*input.shape[:2], *size]] if adjoint else [size]
    op = getattr(torch.ops.aten, ATEN_NAMES[name] + "_backward" * adjoint).default
    return op(input, *sizes, *rule).contiguous(memory_format=memory_format(channels_last))


run_on_cuda(_OP, _elsewhere)


def _checked(
    input: Tensor, size: Any, scale_factor: Any, mode: str, align_corners: bool
) -> tuple[list[int], list[float], int]:
    check_tensor(_OP, "input", input)
    if (mode, align_corners) not in MODES:
        raise ValueError(
            f"torchops.{_OP}: mode must be 'nearest', 'nearest-exact' or, also with "
            f"align_corners, 'trilinear', got {mode!r} and {align_corners=}"
        )
    if (size is None) == (scale_factor is None):
        raise ValueError(f"torchops.{_OP}: pass one of size and scale_factor")
    if scale_factor is None:
        lengths, scales = per_axis(_OP, "size", size, 1), [0.0] * 3
    else:
        scales = list(
            map(float, scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * 3)
        )
        if len(scales) != 3 or not all(0 < scale < 1e9 for scale in scales):
            raise ValueError(
                f"torchops.{_OP}: scale_factor must be one or three positive numbers, "
                f"got {scale_factor!r}"
            )
        lengths = [
            torch.sym_int(n * scale) for n, scale in zip(input.shape[2:], scales, strict=False)
        ]
    return lengths, scales, MODES.index((mode, align_corners))


def upsample3d(
    input: Tensor,
    size: PerAxis | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Mode = "nearest",
    align_corners: bool = False,
) -> Tensor:
    """``F.interpolate`` of an (N, C, D, H, W) volume, to `size` or by `scale_factor`. It also
    shrinks. The output has the input's memory format."""
    lengths, scales, number = _checked(input, size, scale_factor, mode, align_corners)
    return resample(input, lengths, *scales, number, False, is_channels_last(input))
