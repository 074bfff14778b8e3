"""An identity that stops when its value or its gradient meets a condition."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from torchops._arguments import check_tensor
from torchops._wiring.eager import eager
from torchops._wiring.private import (
    is_batched_grad,
    is_wrapper,
    no_transforms,
    remove_batch_dim,
    tree_map_only,
    unwrap,
)
from torchops.tools._call_site import Site, call_site


class Event(NamedTuple):
    """What a breakpoint saw. Its tensors are detached."""

    phase: Literal["forward", "backward"]
    value: Tensor
    gradient: Tensor | None  # None in the forward pass
    watch: Any
    site: Site  # the line that placed the breakpoint

    def __str__(self) -> str:
        what = "value" if self.gradient is None else "gradient"
        return (
            f"torchops.breakpoint: stopped by the {what} of a {list(self.value.shape)} tensor "
            f"at {self.site}\n    {self.site.code}"
        )


def breakpoint(
    x: Tensor,
    condition: Callable[[Tensor], Any] | None = None,
    *,
    watch: Any = None,
    on: Literal["forward", "backward", "both"] = "both",
    action: Callable[[Event], object] | None = None,
) -> Tensor:
    """Returns a copy of `x`. Whenever `condition` holds for its value or its gradient, it stops
    in the debugger, or calls `action` with an `Event`.

    The default condition is "not finite". `watch` is a tensor, or a list or dict of them, to have
    at hand in the event; it gets no gradient.
    """
    check_tensor("breakpoint", "x", x)
    if on not in ("forward", "backward", "both"):
        raise ValueError(
            f"torchops.breakpoint: on must be 'forward', 'backward' or 'both', got {on!r}"
        )
    for name, given in (("condition", condition), ("action", action)):
        if given is not None and not callable(given):
            kind = type(given).__name__
            raise TypeError(f"torchops.breakpoint: {name} must be callable, got {kind}")
    if x.is_meta or torch.compiler.is_exporting():
        return x.clone()
    holds = _not_finite if condition is None else condition
    return _place(x, holds, watch, on, _debug if action is None else action)


@eager
def _place(
    x: Tensor, condition: Callable[..., Any], watch: Any, on: str, action: Callable[..., Any]
) -> Tensor:
    seen = Event("forward", _plain(x), None, tree_map_only(Tensor, _plain, watch), call_site())

    def check(tensor: Tensor, event: Event) -> None:
        with no_transforms():
            if torch.as_tensor(condition(tensor)).any():
                action(event)

    @eager
    def check_gradient(gradient: Tensor | None) -> None:
        if gradient is not None:
            gradient = _plain(gradient)
            check(gradient, seen._replace(phase="backward", gradient=gradient))

    if on != "backward":
        check(seen.value, seen)
    # Every derivative is that of `clone`. A view would lose its hook to a later in-place op.
    result = x.clone()
    if on != "forward":
        for layer in _layers(result):
            if layer.requires_grad:
                layer.register_hook(check_gradient)
    return result


def _layers(tensor: Tensor) -> Iterator[Tensor]:
    """The tensor as each torch.func transform sees it, and last as plain PyTorch does."""
    yield tensor
    while is_wrapper(tensor):
        yield (tensor := unwrap(tensor))


def _plain(tensor: Tensor) -> Tensor:
    *_, tensor = _layers(tensor)
    if is_batched_grad(tensor):  # from is_grads_batched=True
        tensor = remove_batch_dim(tensor, 1, 1, 0)
    with no_transforms():
        return tensor.detach()


def _not_finite(tensor: Tensor) -> Tensor:
    return ~(tensor.coalesce().values() if tensor.is_sparse else tensor).isfinite()


def _debug(event: Event) -> None:
    print(f"{event}\nSee event.value, event.gradient and event.watch.", file=sys.stderr)
    sys.breakpointhook()
    return  # the debugger stops on this line, with `event` in scope
