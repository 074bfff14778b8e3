"""Differentiates an op's definition in plain PyTorch, for the derivatives that have no kernel."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from torchops._wiring.private import (
    no_autocast,
    no_saved_tensor_hooks,
)

Tensors = tuple[Tensor, ...]


def as_tuple(results: Any) -> Tensors:
    return (results,) if isinstance(results, Tensor) else tuple(results)


@contextmanager
def _as_defined() -> Iterator[None]:
    """For running a definition in a kernel's place: autocast would round it, and ``func.vjp``
    refuses to run under hooks."""
    with no_autocast(), no_saved_tensor_hooks():
        yield


def _vjp(
    function: Callable[..., Any], args: Sequence[Any], wanted: Sequence[int]
) -> tuple[Tensors, Callable[[Tensors], Tensors]]:
    def of_wanted(*values: Tensor) -> Tensors:
        given = dict(zip(wanted, values, strict=True))
        results = function(*(given.get(index, arg) for index, arg in enumerate(args)))
        return as_tuple(results)

    # A view sheds the wrapper of a transform that has ended, which func.vjp would trip over.
    operands = (args[index].view_as(args[index]) for index in wanted)
    outputs, pull = torch.func.vjp(of_wanted, *operands)[:2]
    return outputs, pull


def pull_back(
    function: Callable[..., Any],
    args: Sequence[Any],
    wanted: Sequence[int],
    grads: Sequence[Tensor | None],
) -> Tensors:
    """The gradients of plain PyTorch code for the arguments `wanted`, themselves differentiable."""
    if not wanted:
        return ()
    with _as_defined():
        outputs, pull = _vjp(function, args, wanted)
        pairs = zip(outputs, grads, strict=False)
        return pull(tuple(torch.zeros_like(out) if grad is None else grad for out, grad in pairs))


def push_forward(
    function: Callable[..., Any], args: Sequence[Any], tangents: dict[int, Tensor]
) -> Tensors:
    """A jvp as the transpose of a vjp, because PyTorch cannot nest forward-mode levels."""
    with _as_defined():
        if not tangents:
            results = function(*args)
            return tuple(map(torch.zeros_like, as_tuple(results)))
        outputs, pull = _vjp(function, args, list(tangents))
        push = torch.func.vjp(pull, tuple(map(torch.zeros_like, outputs)))[1]
        return push(tuple(tangents.values()))[0]
