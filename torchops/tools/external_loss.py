"""A loss whose value and gradient both come from code that autograd cannot see."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from torchops._arguments import check_tensor
from torchops._operands import as_axis, batch_first
from torchops._wiring.eager import eager
from torchops._wiring.function import primals
from torchops._wiring.private import (
    in_make_fx,
    save,
    set_forward_grad_enabled,
    tree_leaves,
    tree_map_only,
)

_OP = "external_loss"


def external_loss(
    fn: Callable[..., tuple[Any, Any]], input: Tensor, *args: Any, batch_dim: int = 1
) -> Tensor:
    """The (B,) losses of ``losses, gradient = fn(input, *args)``, differentiable in `input`.

    `fn` gets a detached copy of `input`, and returns tensors, NumPy arrays or lists. `gradient`
    has the shape of `input`; its slice b along `batch_dim` is the gradient of ``losses[b]``.
    """
    if not callable(fn):
        raise TypeError(f"torchops.{_OP}: fn must be callable, got {type(fn).__name__}")
    check_tensor(_OP, "input", input)
    if not input.is_floating_point():
        raise TypeError(f"torchops.{_OP}: input must be floating point, got {input.dtype}")
    return _record(fn, input, args, as_axis(_OP, "batch_dim", batch_dim, input.dim()))


def _tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


@eager
def _record(fn: Callable[..., Any], input: Tensor, args: tuple[Any, ...], batch_dim: int) -> Tensor:
    # A traced graph would hold the losses without their gradient.
    if torch.compiler.is_exporting() or in_make_fx():
        raise NotImplementedError(f"torchops.{_OP} calls Python, so it cannot be exported")

    def evaluate(input: Tensor, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        plain = iter(tensors)
        rest = [
            tree_map_only(Tensor, lambda _: next(plain).detach(), arg) if _tensors_in(arg) else arg
            for arg in args
        ]
        # Autograd would not notice outside code writing to the input.
        results = fn(input.detach().clone(), *rest)
        if not isinstance(results, tuple | list) or len(results) != 2:
            kind = type(results).__name__
            raise TypeError(f"torchops.{_OP}: fn must return (losses, gradient), got {kind}")
        losses = _adopt("losses", results[0], input, [input.shape[batch_dim]])
        return losses, _adopt("gradient", results[1], input, list(input.shape))

    return ExternalLoss.apply(evaluate, batch_dim, input, *_tensors_in(args))[0]


def _adopt(name: str, value: Any, like: Tensor, shape: list[int]) -> Tensor:
    """Always a copy, since outside code may reuse its buffers before the backward pass."""
    if any(stride < 0 for stride in getattr(value, "strides", ())):
        value = value.copy()  # a reversed NumPy view, which PyTorch refuses
    try:
        if isinstance(value, Tensor):
            tensor = value.detach().to(like, copy=True)
        else:
            tensor = torch.tensor(value, dtype=like.dtype, device=like.device)
    except (TypeError, ValueError) as error:
        raise TypeError(f"torchops.{_OP}: fn's {name} must be an array ({error})") from None
    if list(tensor.shape) != shape:
        got = list(tensor.shape)
        raise ValueError(f"torchops.{_OP}: fn's {name} must have shape {shape}, got {got}")
    return tensor


def _refuse_args() -> NoReturn:
    raise NotImplementedError(
        f"torchops.{_OP} has a derivative only for input: detach the tensors in args"
    )


def _scaled(gradient: Tensor, scale: Tensor, sources: list[Tensor]) -> Tensor:
    """The product, in which a scale of zero also silences an inf or a NaN."""
    gradient = Frozen.apply(gradient, *sources)
    return torch.where((scale == 0) & ~gradient.isfinite(), 0, gradient) * scale


class ExternalLoss(torch.autograd.Function):
    @staticmethod
    def forward(evaluate: Callable[..., Any], batch_dim: int, *tensors: Tensor) -> Any:
        return evaluate(*tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.batch_dim = inputs[1]
        ctx.mark_non_differentiable(output[1])
        save(ctx, output[1], *inputs[2:])

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        gradient, *sources = ctx.saved_tensors
        if grad is not None:
            if any(ctx.needs_input_grad[3:]):
                _refuse_args()
            trailing = [1] * (gradient.dim() - 1 - ctx.batch_dim)
            grad = _scaled(gradient, grad.reshape(len(grad), *trailing), sources)
        return None, None, grad, *[None] * (len(sources) - 1)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Tensor, None]:
        if any(tangent is not None for tangent in tangents[3:]):
            _refuse_args()
        # PyTorch turns forward mode off in here, which would make a jvp of a jvp silently zero.
        with set_forward_grad_enabled(True):
            gradient, *sources = primals(ctx)
            terms = _scaled(gradient, tangents[2], sources).movedim(ctx.batch_dim, 0).unsqueeze(-1)
            return terms.sum(list(range(1, terms.dim()))), None

    @staticmethod
    def vmap(info: Any, in_dims: Any, evaluate: Any, batch_dim: int, *tensors: Tensor) -> Any:
        pairs = zip(tensors, in_dims[2:], strict=True)
        stacks = [batch_first(tensor, dim, info.batch_size) for tensor, dim in pairs]
        if not info.batch_size:
            return (stacks[0].sum().expand(0, stacks[0].shape[batch_dim + 1]), stacks[0]), 0
        items = zip(*stacks, strict=True)
        results = [ExternalLoss.apply(evaluate, batch_dim, *item) for item in items]
        return tuple(map(torch.stack, zip(*results, strict=True))), 0


class Frozen(torch.autograd.Function):
    """Makes `value` depend on `sources`, so that asking how is an error and not a zero."""

    generate_vmap_rule = True

    @staticmethod
    def forward(value: Tensor, *sources: Tensor) -> Tensor:
        return value.view_as(value)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> NoReturn:
        raise NotImplementedError(f"torchops.{_OP} has no second derivative")

    jvp = backward
