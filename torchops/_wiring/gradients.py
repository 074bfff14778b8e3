"""The Function of a backward op that runs its forward op's work again."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from torch import Tensor

from torchops._native import ops
from torchops._wiring.definitions import pull_back
from torchops._wiring.function import NativeFunction
from torchops._wiring.private import run_kernel


class GradientsFunction(NativeFunction):
    """Its op takes the gradients of the results of `of`, that op's arguments, and for each
    differentiable one whether it wants a gradient. One that is not wanted comes back empty, in the
    dtype of the first argument."""

    of: ClassVar[type[NativeFunction]]
    result_count: ClassVar[int]
    kept_count: ClassVar[int] = 0  # of the last results, which have no gradient and come themselves
    raw_op: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "of" in vars(cls):
            cls.op, count = f"{cls.of.op}_backward", cls.result_count
            cls.raw_op = getattr(ops, cls.op).default
            cls.tensor_count = count + cls.of.tensor_count
            cls.differentiable = (
                *range(count - cls.kept_count),
                *(count + i for i in cls.of.differentiable),
            )

    @classmethod
    def forward(cls, *args: Any) -> tuple[Tensor, ...]:
        return run_kernel(cls.raw_op, args)

    @classmethod
    def fake(cls, *args: Any) -> tuple[Tensor, ...]:
        return cls._results(
            args, lambda own, wanted: [own[i].new_empty(own[i].shape) for i in wanted]
        )

    @classmethod
    def reference(cls, *args: Any) -> tuple[Tensor, ...]:
        grads = *args[: cls.result_count - cls.kept_count], *[None] * cls.kept_count
        return cls._results(
            args, lambda own, wanted: pull_back(cls.of.reference, own, wanted, grads)
        )

    @classmethod
    def split(cls, args: tuple[Any, ...]) -> tuple[Sequence[Any], Sequence[bool]]:
        """The arguments of `of`, and which of its differentiable ones want a gradient."""
        count = len(cls.of.differentiable)
        return args[cls.result_count : -count], args[-count:]

    @classmethod
    def _results(cls, args: tuple[Any, ...], find: Callable[..., Any]) -> tuple[Tensor, ...]:
        places, (own, wants) = cls.of.differentiable, cls.split(args)
        wanted = [place for place, flag in zip(places, wants, strict=True) if flag]
        found = dict(zip(wanted, find(own, wanted), strict=True))
        return tuple(found[place] if place in found else own[0].new_zeros(0) for place in places)


def native_gradients(
    call: Callable[..., Any], ctx: Any, grads: tuple[Tensor | None, ...], count: int
) -> tuple[Tensor | None, ...]:
    """A `backward` by such an op's `call`, when the first `count` arguments are differentiable."""
    needs = ctx.needs_input_grad
    found = call(*grads, *ctx.saved_tensors, *ctx.options, *needs[:count])
    kept = [grad if need else None for grad, need in zip(found, needs, strict=False)]
    return *kept, *[None] * (len(needs) - count)
