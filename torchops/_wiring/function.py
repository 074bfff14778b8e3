"""The base of every op's ``autograd.Function``."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.autograd.function import FunctionMeta

from torchops._native import ops
from torchops._wiring.autocast import sparing_parts, unchanged
from torchops._wiring.definitions import as_tuple, pull_back, push_forward
from torchops._wiring.private import (
    DUAL_LEVEL,
    bare_apply,
    disable_dynamo,
    has_storage,
    save,
    transforms_active,
    unpack_dual,
)


def plain_apply(function: Any, *args: Any) -> Any:
    """PyTorch's own `apply`, past that of `function`."""
    return super(NativeFunction, function).apply(*args)


_uncompiled_apply = disable_dynamo(plain_apply)


class _Traceable(FunctionMeta):
    """Dynamo takes a class whose type is exactly `FunctionMeta` straight to its `forward`, past
    the `apply` that makes that one's arguments."""


class NativeFunction(torch.autograd.Function, metaclass=_Traceable):
    """A subclass names its op and defines `forward` and `fake`. By default its derivatives are
    those of `reference` and its vmap is a loop; it overrides whichever of them it can do natively.

    Gradients and tangents that are zero arrive as None. A public one's `apply` takes what people
    write, and hands the op's own arguments to `run`.
    """

    op: ClassVar[str]
    # An op that also returns, last, one tensor for the backward pass. It runs in place of `op`
    # when something is differentiated.
    saving_op: ClassVar[str | None] = None
    # The op's first `tensor_count` arguments are tensors or None, and these are not discrete.
    tensor_count: ClassVar[int]
    differentiable: ClassVar[Sequence[int]]

    has_cuda_kernel: ClassVar[bool] = True  # or else its module calls `run_on_cuda`

    fake: ClassVar[Callable[..., Any]]  # of `saving_op` if there is one
    reference: ClassVar[Callable[..., Any]]  # of `op`, in plain PyTorch
    autocast: ClassVar[Callable[..., Any]] = staticmethod(unchanged)  # a rule from autocast.py
    # Of `op`, in ATen ops that can be exported: its entry in `torchops.decompositions`.
    lowering: ClassVar[Callable[..., Any] | None] = None

    @classmethod
    def run(cls, *args: Any) -> Any:
        """PyTorch's `apply`. Graphs and transforms get the raw op, unless a user's subclass may
        differ from that."""
        compiling = torch.compiler.is_compiling()
        tensors = args[: cls.tensor_count]
        if not (compiling or transforms_active()) and all(
            t is None or has_storage(t) for t in tensors
        ):
            return bare_apply(cls)(*args)
        if not cls.__module__.startswith("torchops."):
            return _uncompiled_apply(cls, *args)
        with sparing_parts(args[0]):
            return cls.as_op(*args)

    @classmethod
    def as_op(cls, *args: Any) -> Any:
        """`forward` as a raw op, with all its derivatives."""
        return getattr(ops, cls.saving_op or cls.op).default(*args)

    @classmethod
    def setup_context(cls, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """Leaves the arguments as ``(*ctx.saved_tensors[:tensor_count], *ctx.options)``."""
        tensors = inputs[: cls.tensor_count]
        if cls.saving_op:
            ctx.mark_non_differentiable(output[-1])
            tensors += (output[-1],)
        save(ctx, *tensors)
        ctx.options = inputs[cls.tensor_count :]

    @classmethod
    def backward(cls, ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        args = (*ctx.saved_tensors[: cls.tensor_count], *ctx.options)
        wanted = [index for index in cls.differentiable if ctx.needs_input_grad[index]]
        found = dict(zip(wanted, pull_back(cls.reference, args, wanted, grads), strict=True))
        return tuple(found.get(index) for index in range(len(args)))

    @classmethod
    def jvp(cls, ctx: Any, *tangents: Tensor | None) -> Any:
        args = (*primals(ctx)[: cls.tensor_count], *ctx.options)
        moved = {i: tangent for i in cls.differentiable if (tangent := tangents[i]) is not None}
        results = push_forward(cls.reference, args, moved)
        if cls.saving_op:
            return (*results, None)
        return results if len(results) > 1 else results[0]

    @classmethod
    def vmap(cls, info: Any, in_dims: tuple[Any, ...], *args: Any) -> Any:
        def item(arg: Any, dim: Any, index: int) -> Any:
            if not isinstance(dim, int):
                return arg
            # An empty batch still needs the shapes of its results.
            return arg.select(dim, index) if info.batch_size else arg.sum(dim, dtype=arg.dtype)

        def stack(results: Sequence[Tensor]) -> Tensor:
            return torch.stack(list(results))[: info.batch_size]

        items = [
            cls.as_op(*(item(arg, dim, index) for arg, dim in zip(args, in_dims, strict=True)))
            for index in range(max(info.batch_size, 1))
        ]
        if isinstance(items[0], Tensor):
            return stack(items), 0
        return tuple(map(stack, zip(*items, strict=True))), 0


class NonDifferentiableFunction(NativeFunction):
    """For an op without derivatives: its results never require a gradient."""

    differentiable = ()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        results = as_tuple(output)
        ctx.mark_non_differentiable(*results)
        ctx.no_tangents = (None,) * len(results)

    @staticmethod
    def jvp(ctx: Any, *_: Tensor | None) -> Any:
        return ctx.no_tangents


def primals(ctx: Any) -> list[Any]:
    """The saved tensors without their tangents: what a `jvp` must compute with."""
    return [None if t is None else unpack_dual(t, DUAL_LEVEL).primal for t in ctx.saved_tensors]
