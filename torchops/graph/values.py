"""A volume inside a fused network, and how autograd follows it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchops._operands import memory_format
from torchops._wiring.private import bare_apply
from torchops.ops.fused import Piece

# Fewer would leave most lanes of a vector empty.
FEWEST_INNER_CHANNELS = 8

# Gets the result's gradient, which of the inputs want one, and the saved tensors.
PullBack = Callable[..., Sequence[Tensor | None]]


class Value(NamedTuple):
    pieces: tuple[Piece, ...]
    # What autograd knows it by: the stored tensor if it is just that, or else a tensor of its shape
    # that has no memory. None if it has no gradient.
    tracked: Tensor | None = None
    is_private: bool = False  # no other value reads its one stored tensor

    @property
    def is_whole(self) -> bool:
        """One piece, voxel for voxel."""
        return len(self.pieces) == 1 and not self.pieces[0].is_repeated

    @property
    def is_stored(self) -> bool:
        return self.is_whole and not self.pieces[0].is_mapped

    @property
    def is_shared(self) -> bool:
        return any(piece.is_shared for piece in self.pieces)


def stored(piece: Piece) -> Value:
    is_tracked = piece.stored.requires_grad and torch.is_grad_enabled()
    return Value((piece,), piece.stored if is_tracked else None, not torch.is_grad_enabled())


def inner_format(shape: Sequence[int]) -> bool:
    """Whether a volume inside the network has its channels last."""
    return shape[1] >= FEWEST_INNER_CHANNELS


def new_volume(shape: Sequence[int], dtype: torch.dtype, last: bool) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu", memory_format=memory_format(last))


def stand_in(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(shape, (0,) * 5, dtype=dtype, device="cpu")


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: tuple[Tensor, PullBack, Sequence[Any]], *_: Any) -> Tensor:
        result, ctx.pull_back, saved = step
        ctx.save_for_backward(*saved)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "torchops: a fused network has no second derivative, so its backward pass cannot "
                "have create_graph=True. Use torchops.accelerate in place of torch.compile"
            )
        wanted = ctx.needs_input_grad[1:]
        found = ctx.pull_back(grad, wanted, *ctx.saved_tensors)
        return None, *(each if want else None for each, want in zip(found, wanted, strict=True))


_record = bare_apply(_Step)


def needs_gradient(*inputs: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in inputs)


def recorded(
    result: Tensor, inputs: Sequence[Tensor | None], pull_back: PullBack, *saved: Tensor | None
) -> Tensor:
    """Tells autograd that `result` came from `inputs`, if any of them wants to know."""
    return _record((result, pull_back, saved), *inputs) if needs_gradient(*inputs) else result


def deferred(
    shape: Sequence[int],
    dtype: torch.dtype,
    inputs: Sequence[Tensor | None],
    pull_back: PullBack,
    *saved: Tensor | None,
) -> Tensor | None:
    """The same for a result that is not stored."""
    if not needs_gradient(*inputs):
        return None
    return _record((stand_in(shape, dtype), pull_back, saved), *inputs)
