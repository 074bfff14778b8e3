"""Taking, adding to and overwriting indexed slices.

The ops are linear, and one another's adjoints: take and inc, and set and a take that keeps only the
last of each repeated index. So derivatives of every order run on the same kernels.
"""

from typing import Any, Literal, get_args

import torch
from torch import Tensor

from torchops._arguments import Discrete, by_name, check_tensor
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
from torchops._wiring.private import disable_dynamo, run_bare_kernel, run_kernel, save

Rounding = Literal["exact", "trunc", "floor", "nearest"]
ROUNDINGS = get_args(Rounding)
_gradient = for_plain_inference(ops._advanced_subtensor_gradient.default)


class AdvancedSubtensor(NativeFunction):
    """The Function of `torchops.advanced_subtensor`.

    ``apply(x, indices, dim, rounding, last_only, sparse_grad)`` returns the slices. With
    `last_only`, all but the last of each repeated index give zeros. `x` gets a gradient; `indices`
    and the options get None.
    """

    op = "advanced_subtensor"
    tensor_count, differentiable = 2, (0,)

    @classmethod
    def apply(
        cls,
        x: Tensor,
        indices: Discrete,
        dim: int = 0,
        rounding: Rounding | int = "exact",
        last_only: bool = False,
        sparse_grad: bool = False,
    ) -> Tensor:
        indexing = _indexing(cls.op, x, indices, dim, by_name(rounding, ROUNDINGS))
        if sparse_grad and torch.compiler.is_dynamo_compiling():
            return disable_dynamo(cls.run)(x, *indexing, last_only, True)
        return cls.run(x, *indexing, last_only, sparse_grad)

    @staticmethod
    def forward(
        x: Tensor, indices: Tensor, dim: int, rounding: int, last_only: bool, sparse_grad: bool
    ) -> Tensor:
        args = x, indices, dim, rounding, last_only, sparse_grad
        return run_kernel(ops.advanced_subtensor.default, args)

    @staticmethod
    def fake(x: Tensor, indices: Tensor, dim: int, *_: Any) -> Tensor:
        return x.new_empty((*x.shape[:dim], *indices.shape, *x.shape[dim + 1 :]))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        x, indices, *ctx.options = inputs
        ctx.shape, ctx.dtype, ctx.device = x.shape, x.dtype, x.device
        save(ctx, indices)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        dim, rounding, last_only, sparse_grad = ctx.options
        (indices,) = ctx.saved_tensors
        if grad is None or not ctx.needs_input_grad[0]:
            grad = None
        elif sparse_grad:
            rows = _rows(indices.detach(), ctx.shape[0], rounding).view(1, indices.numel())
            rows = rows.to(grad.device, non_blocking=True)
            values = grad.reshape(indices.numel(), *ctx.shape[1:])
            grad = torch.sparse_coo_tensor(
                rows, values, ctx.shape, device=grad.device, check_invariants=False
            )
        elif not last_only and is_plain_call(grad, indices):
            grad = run_bare_kernel(_gradient, (grad, indices, ctx.shape, dim, rounding))
        else:
            adjoint = _set if last_only else _inc
            grad = adjoint(expanded_zeros(grad, ctx.shape), grad, indices, dim, rounding)
        return grad, None, None, None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor | None, *_: Any) -> Tensor:  # type: ignore[override]
        (indices,) = primals(ctx)
        if tangent is None:
            tangent = zero_tangent(ctx, ctx.shape)
        return _take(tangent, indices, *ctx.options)

    @classmethod
    def vmap(cls, info: Any, in_dims: tuple[Any, ...], *args: Any) -> Any:
        x, indices, dim, rounding, last_only, sparse_grad = args
        x_dim, index_dim = in_dims[:2]
        if index_dim is None:
            return _take(x.movedim(x_dim, 0), indices, dim + 1, rounding, last_only, False), 0
        if x_dim is None and not last_only:
            return _take(x, indices, dim, rounding, False, sparse_grad), dim + index_dim
        return super().vmap(info, in_dims, *args)


class Rows(NativeFunction):
    """The indices as int64 rows, which a sparse gradient has to hold."""

    op = "advanced_subtensor_rows"
    tensor_count, differentiable = 1, ()

    @staticmethod
    def forward(*args: Any) -> Tensor:
        return run_kernel(ops.advanced_subtensor_rows.default, args)

    @staticmethod
    def fake(indices: Tensor, *_: Any) -> Tensor:
        return indices.new_empty(indices.shape, dtype=torch.int64)


class Update(NativeFunction):
    """What inc and set have in common."""

    tensor_count, differentiable = 3, (0, 1)
    autocast = staticmethod(like_the_first)

    @classmethod
    def apply(
        cls,
        x: Tensor,
        values: Operand,
        indices: Discrete,
        dim: int = 0,
        rounding: Rounding | int = "exact",
    ) -> Tensor:
        indexing = _indexing(cls.op, x, indices, dim, by_name(rounding, ROUNDINGS))
        return cls.run(x, as_operand(cls.op, "values", values, x), *indexing)

    @classmethod
    def update(cls, *args: Any) -> Tensor:
        return (_inc if cls.op == AdvancedIncSubtensor.op else _set)(*args)

    @staticmethod
    def fake(x: Tensor, *_: Any) -> Tensor:
        return x.new_empty(x.shape)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        x, values, indices, *ctx.options = inputs
        ctx.shape, ctx.dtype, ctx.device = x.shape, x.dtype, x.device
        ctx.values_shape = values.shape
        save(ctx, indices)

    @classmethod
    def jvp(cls, ctx: Any, x: Tensor | None, values: Tensor | None, *_: Any) -> Tensor:  # type: ignore[override]
        (indices,) = primals(ctx)
        x = zero_tangent(ctx, ctx.shape) if x is None else x
        return cls.update(x, zero_tangent(ctx) if values is None else values, indices, *ctx.options)

    @classmethod
    def vmap(cls, info: Any, in_dims: tuple[Any, ...], *args: Any) -> Any:
        x, values, indices, dim, rounding = args
        if in_dims[2] is not None:
            return super().vmap(info, in_dims, *args)
        x = batch_first(x, in_dims[0], info.batch_size)
        values = batch_first_at_rank(values, in_dims[1], x.dim() - 2 + indices.dim())
        return cls.update(x, values, indices, dim + 1, rounding), 0


class AdvancedIncSubtensor(Update):
    """The Function of `torchops.advanced_inc_subtensor`.

    ``apply(x, values, indices, dim, rounding)`` returns the sum. `x` and `values` get gradients;
    `indices` and the options get None.
    """

    op = "advanced_inc_subtensor"

    @staticmethod
    def forward(x: Tensor, values: Tensor, indices: Tensor, dim: int, rounding: int) -> Tensor:
        return run_kernel(ops.advanced_inc_subtensor.default, (x, values, indices, dim, rounding))

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (indices,) = ctx.saved_tensors
        grad_values = None
        if grad is not None and ctx.needs_input_grad[1]:
            grad_values = _sum_to(
                _take(grad, indices, *ctx.options, False, False), ctx.values_shape
            )
        return grad if ctx.needs_input_grad[0] else None, grad_values, None, None, None


class AdvancedSetSubtensor(Update):
    """The Function of `torchops.advanced_set_subtensor`.

    ``apply(x, values, indices, dim, rounding)`` returns the updated copy. `x` and `values` get
    gradients; `indices` and the options get None.
    """

    op = "advanced_set_subtensor"

    @staticmethod
    def forward(x: Tensor, values: Tensor, indices: Tensor, dim: int, rounding: int) -> Tensor:
        return run_kernel(ops.advanced_set_subtensor.default, (x, values, indices, dim, rounding))

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (indices,) = ctx.saved_tensors
        for_x, for_values = (grad is not None and wanted for wanted in ctx.needs_input_grad[:2])
        grad_x = taken = None
        if for_x and for_values:
            grad_x, taken = _set_backward(grad, indices, *ctx.options)
        elif for_x:
            grad_x = _set(grad, zero_tangent(ctx), indices, *ctx.options)
        elif for_values:  # of repeated indices, only the last
            taken = _take(grad, indices, *ctx.options, True, False)
        grad_values = None if taken is None else _sum_to(taken, ctx.values_shape)
        return grad_x, grad_values, None, None, None


class SetBackward(AdvancedSubtensor):
    """Both of set's gradients, in one pass over the indices. Set is its adjoint."""

    op = "advanced_set_subtensor_backward"

    @staticmethod
    def forward(*args: Any) -> Any:
        return run_kernel(ops.advanced_set_subtensor_backward.default, args)

    @staticmethod
    def fake(grad: Tensor, *rest: Any) -> Any:
        return grad.new_empty(grad.shape), AdvancedSubtensor.fake(grad, *rest)

    @staticmethod
    def backward(ctx: Any, rest: Tensor | None, taken: Tensor | None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        rest = zero_tangent(ctx, ctx.shape) if rest is None else rest
        taken = zero_tangent(ctx) if taken is None else taken
        return _set(rest, taken, *ctx.saved_tensors, *ctx.options), None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor | None, *_: Any) -> Any:  # type: ignore[override]
        tangent = zero_tangent(ctx, ctx.shape) if tangent is None else tangent
        return _set_backward(tangent, *primals(ctx), *ctx.options)

    @classmethod
    def vmap(cls, info: Any, in_dims: tuple[Any, ...], *args: Any) -> Any:
        grad, indices, dim, rounding = args
        if in_dims[1] is not None:
            return super(AdvancedSubtensor, cls).vmap(info, in_dims, *args)
        return _set_backward(grad.movedim(in_dims[0], 0), indices, dim + 1, rounding), (0, 0)


_take, _rows, _inc, _set = (
    wire(AdvancedSubtensor),
    wire(Rows),
    wire(AdvancedIncSubtensor),
    wire(AdvancedSetSubtensor),
)
_set_backward = wire(SetBackward)
_inc_inplace, _set_inplace = wire_inplace(AdvancedIncSubtensor), wire_inplace(AdvancedSetSubtensor)
_take_uncompiled = disable_dynamo(_take)


def _sum_to(grad: Tensor, shape: torch.Size) -> Tensor:
    """PyTorch's sum into one number changes with the thread count, so inc does that one."""
    if any(size != 1 for size in shape):
        return grad.sum_to_size(shape)
    slot = torch.zeros((), dtype=torch.uint8, device=grad.device).expand(grad.shape)
    return _inc(grad.new_zeros(1), grad, slot, 0, 0).view(shape)


def _indexing(
    op: str, x: Tensor, indices: Discrete, dim: int, rounding: str
) -> tuple[Tensor, int, int]:
    is_usual = type(x) is type(indices) is Tensor and type(dim) is int and rounding == "exact"
    if is_usual and 0 <= dim < x.ndim:  # kept quick
        return indices, dim, 0  # type: ignore[return-value]
    check_tensor(op, "x", x)
    if rounding not in ROUNDINGS:
        raise ValueError(f"torchops.{op}: rounding must be one of {ROUNDINGS}, got {rounding!r}")
    axis = as_axis(op, "dim", dim, x.dim())
    return as_indices(op, "indices", indices), axis, ROUNDINGS.index(rounding)


def advanced_subtensor(
    x: Tensor,
    indices: Discrete,
    dim: int = 0,
    *,
    rounding: Rounding = "exact",
    sparse_grad: bool = False,
) -> Tensor:
    """The slices of `x` at `indices` along `dim`. The shape of the indices replaces that axis.

    Args:
        x: a tensor of any dtype.
        indices: integers or floats, of any shape. Negative ones count from the end.
        rounding: what becomes of a fraction: "exact" refuses it; "trunc", "floor" and "nearest"
            (half to even) round it.
        sparse_grad: gives `x` a sparse COO gradient. Needs ``dim=0``.
    """
    indices, dim, number = _indexing("advanced_subtensor", x, indices, dim, rounding)
    if sparse_grad and torch.compiler.is_dynamo_compiling():  # its graphs hold no sparse tensors
        return _take_uncompiled(x, indices, dim, number, False, True)
    return _take(x, indices, dim, number, False, sparse_grad)


def advanced_inc_subtensor(
    x: Tensor,
    values: Operand,
    indices: Discrete,
    dim: int = 0,
    *,
    rounding: Rounding = "exact",
    inplace: bool = False,
) -> Tensor:
    """`x` with `values` added to its slices at `indices`. Repeated indices add up.

    `values` broadcast against ``advanced_subtensor(x, indices, dim)``, which also describes the
    other arguments. With `inplace`, `x` itself is changed and returned.
    """
    indices, dim, number = _indexing(AdvancedIncSubtensor.op, x, indices, dim, rounding)
    values = as_operand(AdvancedIncSubtensor.op, "values", values, x)
    return (_inc_inplace if inplace else _inc)(x, values, indices, dim, number)


def advanced_set_subtensor(
    x: Tensor,
    values: Operand,
    indices: Discrete,
    dim: int = 0,
    *,
    rounding: Rounding = "exact",
    inplace: bool = False,
) -> Tensor:
    """`x` with its slices at `indices` replaced by `values`.

    Of repeated indices the last wins, and only its values get a gradient. Arguments are as for
    `advanced_inc_subtensor`.
    """
    indices, dim, number = _indexing(AdvancedSetSubtensor.op, x, indices, dim, rounding)
    values = as_operand(AdvancedSetSubtensor.op, "values", values, x)
    return (_set_inplace if inplace else _set)(x, values, indices, dim, number)
