"""A window per sequence of a padded batch.

The beam is linear in the array and the pads. Its adjoints are the beam's add and the sums over its
padding, and theirs is the beam, so derivatives of every order run on the same kernels.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from torchops._arguments import Discrete, as_int, by_name, check_either, check_tensor
from torchops._native import ops
from torchops._operands import (
    Operand,
    as_axis,
    as_indices,
    as_operand,
    batch_first,
    batch_first_at_rank,
    expanded_zeros,
    zero_tangent,
)
from torchops._wiring.autocast import like_the_first
from torchops._wiring.autograd import for_plain_inference, is_plain_call, wire
from torchops._wiring.function import NativeFunction, primals
from torchops._wiring.inplace import wire_inplace
from torchops._wiring.private import run_bare_kernel, run_kernel, save

WrapMode = Literal["wrap_around", "pad"]
WRAP_MODES = get_args(WrapMode)
_BEAM, _ADD = "multi_batch_beam", "multi_batch_beam_add"
_gradients = for_plain_inference(ops._multi_batch_beam_gradients.default)


def _resized(shape: Sequence[int], dim: int, size: int) -> tuple[int, ...]:
    return (*shape[:dim], size, *shape[dim + 1 :])


class MultiBatchBeam(NativeFunction):
    """The Function of `torchops.multi_batch_beam`.

    ``apply(array, pad_left, pad_right, start_idxs, batch_lens, beam_width, wrap, idx_dim,
    batch_dim)`` returns the beam. A pad is a tensor, or None for zeros. The array and the pads get
    gradients; `start_idxs`, `batch_lens` and the options get None.
    """

    op = _BEAM
    tensor_count, differentiable = 5, (0, 1, 2)
    autocast = staticmethod(like_the_first)

    @classmethod
    def apply(
        cls,
        array: Tensor,
        pad_left: Operand | None = None,
        pad_right: Operand | None = None,
        start_idxs: Discrete | None = None,
        batch_lens: Discrete | None = None,
        beam_width: int | float | Tensor | None = None,
        wrap: WrapMode | bool | None = None,
        idx_dim: int = 0,
        batch_dim: int = 1,
        *,
        wrap_mode: WrapMode | None = None,
    ) -> Tensor:
        layout = _layout(_BEAM, array, _wrap_mode(cls.op, wrap, wrap_mode), idx_dim, batch_dim)
        left = None if pad_left is None else _as_pad("pad_left", pad_left, array)
        right = None if pad_right is None else _as_pad("pad_right", pad_right, array)
        windows = _windows(_BEAM, start_idxs, batch_lens)
        return cls.run(array, left, right, *windows, _as_width(beam_width), *layout)

    @staticmethod
    def forward(
        array: Tensor,
        pad_left: Tensor | None,
        pad_right: Tensor | None,
        start_idxs: Tensor,
        batch_lens: Tensor,
        beam_width: int,
        wrap: bool,
        idx_dim: int,
        batch_dim: int,
    ) -> Tensor:
        tensors = array, pad_left, pad_right, start_idxs, batch_lens
        options = beam_width, wrap, idx_dim, batch_dim
        return run_kernel(ops.multi_batch_beam.default, tensors + options)

    @staticmethod
    def fake(array: Tensor, *rest: Any) -> Tensor:
        width, _, idx_dim, _ = rest[4:]
        return array.new_empty(_resized(array.shape, idx_dim, width))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        array, left, right, starts, lengths, *ctx.options = inputs
        ctx.shape, ctx.dtype, ctx.device = array.shape, array.dtype, array.device
        ctx.pad_shapes = [None if pad is None else pad.shape for pad in (left, right)]
        save(ctx, starts, lengths)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        grads: list[Tensor | None] = [None] * 9
        if grad is None:
            return tuple(grads)
        windows, (for_array, for_left, for_right) = ctx.saved_tensors, ctx.needs_input_grad[:3]
        _, wrap, *axes = ctx.options
        rows, (left, right) = ctx.shape[axes[0]], ctx.pad_shapes
        pads = left if for_left and not wrap else None, right if for_right and not wrap else None
        if is_plain_call(grad, *windows):
            args = grad, *windows, rows, for_array, *pads, wrap, *axes
            grads[:3] = run_bare_kernel(_gradients, args)
            return tuple(grads)
        for position, shape in enumerate(pads, 1):
            if shape is not None:
                grads[position] = _pad_sum(grad, *windows, rows, shape, position == 2, *axes)
        if for_array:
            grads[0] = _add(expanded_zeros(grad, ctx.shape), grad, *windows, wrap, *axes)
        return tuple(grads)

    @staticmethod
    def jvp(ctx: Any, array: Tensor | None, *rest: Any) -> Tensor:  # type: ignore[override]
        starts, lengths = primals(ctx)
        if array is None:
            array = zero_tangent(ctx, ctx.shape)
        return _beam(array, *rest[:2], starts, lengths, *ctx.options)

    @classmethod
    def vmap(cls, info: Any, in_dims: tuple[Any, ...], *args: Any) -> Any:
        array, left, right, starts, lengths, width, wrap, idx_dim, batch_dim = args
        if in_dims[3] is not None or in_dims[4] is not None:
            return super().vmap(info, in_dims, *args)
        array = batch_first(array, in_dims[0], info.batch_size)
        pads = [  # for a pad, vmap's axis is the first after the beam's and the batch's
            None if pad is None else batch_first_at_rank(pad, dim, array.dim() - 1).movedim(0, 2)
            for pad, dim in zip((left, right), in_dims[1:3], strict=True)
        ]
        return _beam(array, *pads, starts, lengths, width, wrap, idx_dim + 1, batch_dim + 1), 0


class MultiBatchBeamAdd(NativeFunction):
    """The Function of `torchops.multi_batch_beam_add`.

    ``apply(array, beam, start_idxs, batch_lens, wrap, idx_dim, batch_dim)`` returns the sum. The
    array and the beam get gradients; `start_idxs`, `batch_lens` and the options get None.
    """

    op = _ADD
    tensor_count, differentiable = 4, (0, 1)
    autocast = staticmethod(like_the_first)

    @classmethod
    def apply(
        cls,
        array: Tensor,
        beam: Tensor,
        start_idxs: Discrete,
        batch_lens: Discrete,
        wrap: WrapMode | bool | None = None,
        idx_dim: int = 0,
        batch_dim: int = 1,
        *,
        wrap_mode: WrapMode | None = None,
    ) -> Tensor:
        wrap_mode = _wrap_mode(cls.op, wrap, wrap_mode)
        return cls.run(
            *_addition(array, beam, start_idxs, batch_lens, wrap_mode, idx_dim, batch_dim)
        )

    @staticmethod
    def forward(
        array: Tensor,
        beam: Tensor,
        start_idxs: Tensor,
        batch_lens: Tensor,
        wrap: bool,
        idx_dim: int,
        batch_dim: int,
    ) -> Tensor:
        args = array, beam, start_idxs, batch_lens, wrap, idx_dim, batch_dim
        return run_kernel(ops.multi_batch_beam_add.default, args)

    @staticmethod
    def fake(array: Tensor, *_: Any) -> Tensor:
        return array.new_empty(array.shape)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        array, beam, starts, lengths, *ctx.options = inputs
        ctx.shapes, ctx.dtype, ctx.device = (array.shape, beam.shape), array.dtype, array.device
        save(ctx, starts, lengths)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        grad_beam = None
        if grad is not None and ctx.needs_input_grad[1]:
            width = ctx.shapes[1][ctx.options[1]]
            grad_beam = _beam(grad, None, None, *ctx.saved_tensors, width, *ctx.options)
        return grad if ctx.needs_input_grad[0] else None, grad_beam, None, None, None, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Tensor:
        starts, lengths = primals(ctx)
        pairs = zip(tangents[:2], ctx.shapes, strict=True)
        array, beam = (zero_tangent(ctx, shape) if t is None else t for t, shape in pairs)
        return _add(array, beam, starts, lengths, *ctx.options)

    @classmethod
    def vmap(cls, info: Any, in_dims: tuple[Any, ...], *args: Any) -> Any:
        starts, lengths, wrap, idx_dim, batch_dim = args[2:]
        if in_dims[2] is not None or in_dims[3] is not None:
            return super().vmap(info, in_dims, *args)
        array, beam = (batch_first(args[i], in_dims[i], info.batch_size) for i in (0, 1))
        return _add(array, beam, starts, lengths, wrap, idx_dim + 1, batch_dim + 1), 0


class PadSum(NativeFunction):
    """The gradient of one pad, in its shape, from that of the beam."""

    op = "multi_batch_beam_pad_sum"
    tensor_count, differentiable = 3, (0,)

    @staticmethod
    def forward(*args: Any) -> Tensor:
        return run_kernel(ops.multi_batch_beam_pad_sum.default, args)

    @staticmethod
    def fake(beam: Tensor, starts: Tensor, lengths: Tensor, *options: Any) -> Tensor:
        return beam.new_empty(options[1])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        beam, starts, lengths, *ctx.options = inputs
        ctx.shape, ctx.dtype, ctx.device = beam.shape, beam.dtype, beam.device
        save(ctx, starts, lengths)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        rows, _, right, idx_dim, batch_dim = ctx.options
        if grad is not None:
            array = expanded_zeros(grad, _resized(ctx.shape, idx_dim, rows))
            pads = (None, grad) if right else (grad, None)
            options = ctx.shape[idx_dim], False, idx_dim, batch_dim
            grad = _beam(array, *pads, *ctx.saved_tensors, *options)
        return grad, None, None, None, None, None, None, None

    @staticmethod
    def jvp(ctx: Any, beam: Tensor | None, *_: Any) -> Tensor:  # type: ignore[override]
        starts, lengths = primals(ctx)
        if beam is None:
            return zero_tangent(ctx, ctx.options[1]).clone()
        return _pad_sum(beam, starts, lengths, *ctx.options)

    @classmethod
    def vmap(cls, info: Any, in_dims: tuple[Any, ...], *args: Any) -> Any:
        beam, starts, lengths, rows, shape, right, idx_dim, batch_dim = args
        if in_dims[1] is not None or in_dims[2] is not None:
            return super().vmap(info, in_dims, *args)
        full = [*[1] * (beam.dim() - 1 - len(shape)), *shape]
        full.insert(2, info.batch_size)
        beam = beam.movedim(in_dims[0], 0)
        sums = _pad_sum(beam, starts, lengths, rows, full, right, idx_dim + 1, batch_dim + 1)
        return sums.movedim(2, 0).reshape(info.batch_size, *shape), 0


_beam, _add, _pad_sum = wire(MultiBatchBeam), wire(MultiBatchBeamAdd), wire(PadSum)
_add_inplace = wire_inplace(MultiBatchBeamAdd)


def _wrap_mode(op: str, wrap: WrapMode | bool | None, wrap_mode: WrapMode | None) -> Any:
    check_either(op, wrap_mode=wrap_mode, wrap=wrap)
    if wrap is None:
        return WRAP_MODES[0] if wrap_mode is None else wrap_mode
    return by_name(wrap, WRAP_MODES[::-1])


def _windows(op: str, start_idxs: Any, batch_lens: Any) -> tuple[Tensor, Tensor]:
    if type(start_idxs) is type(batch_lens) is Tensor:
        return start_idxs, batch_lens
    return as_indices(op, "start_idxs", start_idxs), as_indices(op, "batch_lens", batch_lens)


def _layout(
    op: str, array: Tensor, wrap_mode: str, idx_dim: int, batch_dim: int
) -> tuple[bool, int, int]:
    check_tensor(op, "array", array)
    if wrap_mode not in WRAP_MODES:
        raise ValueError(f"torchops.{op}: wrap_mode must be one of {WRAP_MODES}, got {wrap_mode!r}")
    rank = array.dim()
    if rank < 2:
        raise ValueError(f"torchops.{op}: array must have at least 2 axes, got {rank}")
    return (
        wrap_mode == "wrap_around",
        as_axis(op, "idx_dim", idx_dim, rank),
        as_axis(op, "batch_dim", batch_dim, rank),
    )


def _as_width(width: Any) -> int:
    if isinstance(width, Tensor) and width.numel() == 1:
        width = width.item()
    if isinstance(width, float | torch.SymFloat) or hasattr(width, "dtype"):  # NumPy's numbers too
        if getattr(width, "ndim", 0) or not -math.inf < width < math.inf:
            raise ValueError(f"torchops.{_BEAM}: beam_width must be a finite number, got {width}")
        width = round(width)
    if not 0 <= (width := as_int(_BEAM, "beam_width", width)) < 1 << 63:
        raise ValueError(f"torchops.{_BEAM}: beam_width must be from 0 to 2^63 - 1, got {width}")
    return width


def _as_pad(name: str, pad: Operand, array: Tensor) -> Tensor | None:
    return None if type(pad) is int and pad == 0 else as_operand(_BEAM, name, pad, array)


def _addition(
    array: Tensor, beam: Tensor, start_idxs: Discrete, batch_lens: Discrete, *layout: Any
) -> tuple[Any, ...]:
    layout = _layout(_ADD, array, *layout)
    check_tensor(_ADD, "beam", beam)
    beam = as_operand(_ADD, "beam", beam, array)
    return array, beam, *_windows(_ADD, start_idxs, batch_lens), *layout


def multi_batch_beam(
    array: Tensor,
    start_idxs: Discrete,
    batch_lens: Discrete,
    beam_width: int | float | Tensor,
    wrap_mode: WrapMode = "wrap_around",
    pad_left: Operand = 0,
    pad_right: Operand = 0,
    idx_dim: int = 0,
    batch_dim: int = 1,
) -> Tensor:
    """A window per sequence: ``out[j, b] = array[start_idxs[b] + j, b]`` for j below `beam_width`.

    Args:
        array: a tensor of any dtype, with time along `idx_dim` and sequences along `batch_dim`.
            The result has its axes, with `beam_width` along `idx_dim`.
        start_idxs: (B,) the first row of each window. Floats round half to even, here and in the
            lengths and the width.
        batch_lens: (B,) rows per sequence. What lies past them is never read.
        wrap_mode: "wrap_around" takes rows modulo the length. "pad" gives `pad_left` before row 0
            and `pad_right` from the length on.
        pad_left: a number, or a tensor that broadcasts against (beam, batch, the other axes in
            order) and gets a gradient.
        pad_right: likewise.
    """
    layout = _layout(_BEAM, array, wrap_mode, idx_dim, batch_dim)
    left = right = None
    if not layout[0]:
        left, right = _as_pad("pad_left", pad_left, array), _as_pad("pad_right", pad_right, array)
    is_plain = type(beam_width) is int and 0 <= beam_width < 1 << 63
    width = beam_width if is_plain else _as_width(beam_width)
    return _beam(array, left, right, *_windows(_BEAM, start_idxs, batch_lens), width, *layout)


def multi_batch_beam_add(
    array: Tensor,
    beam: Tensor,
    start_idxs: Discrete,
    batch_lens: Discrete,
    wrap_mode: WrapMode = "wrap_around",
    idx_dim: int = 0,
    batch_dim: int = 1,
    *,
    inplace: bool = False,
) -> Tensor:
    """`array` with each row of `beam` added where `multi_batch_beam` reads it from: its adjoint.

    Rows that would be padding are dropped. With `inplace`, `array` itself is changed and returned.
    """
    args = _addition(array, beam, start_idxs, batch_lens, wrap_mode, idx_dim, batch_dim)
    return (_add_inplace if inplace else _add)(*args)
