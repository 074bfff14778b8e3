"""The light curve of a transit across a limb-darkened star."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchops._arguments import Discrete, as_numbers
from torchops._native import ops
from torchops._operands import batch_first
from torchops._wiring.autocast import autocast_dtype, to_float32
from torchops._wiring.autograd import wire
from torchops._wiring.function import NativeFunction
from torchops._wiring.gradients import GradientsFunction, native_gradients
from torchops._wiring.private import run_kernel
from torchops.reference import limb_darkening as reference

_OP = "limb_darkening"
_UNTYPED = int, float, list, tuple  # which take the dtype of the tensors beside them


class LimbDarkening(NativeFunction):
    """The Function of `torchops.limb_darkening`.

    ``apply(u, b, r, los)`` returns the change in flux. `u`, `b` and `r` get gradients; `los` gets
    None.
    """

    op = _OP
    tensor_count, differentiable = 4, (0, 1, 2)
    autocast = staticmethod(to_float32)
    reference = staticmethod(reference.limb_darkening)

    @classmethod
    def apply(cls, u: Discrete, b: Discrete, r: Discrete, los: Discrete | None = None) -> Tensor:
        return _light_curve(cls.run, u, b, r, los)

    @staticmethod
    def forward(u: Tensor, b: Tensor, r: Tensor, los: Tensor | None) -> Tensor:
        return run_kernel(ops.limb_darkening.default, (u, b, r, los))

    @staticmethod
    def fake(u: Tensor, b: Tensor, r: Tensor, los: Tensor | None) -> Tensor:
        return b.new_empty(max((t.shape for t in (b, r, los) if t is not None), key=len))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return (None,) * 4 if grads[0] is None else native_gradients(_backward, ctx, grads, 3)

    @classmethod
    def vmap(cls, info: Any, in_dims: tuple[Any, ...], *args: Any) -> Any:
        """For one star, vmap's axis is only more points."""
        if in_dims[0] is not None:
            return super().vmap(info, in_dims, *args)
        u, *points = args
        moved = [
            None if t is None else batch_first(t, dim, info.batch_size).movedim(0, -1)
            for t, dim in zip(points, in_dims[1:], strict=True)
        ]
        flux = _forward(u, *_broadcast(*moved))
        return flux, flux.dim() - 1


class LimbDarkeningGradients(GradientsFunction):
    of, result_count = LimbDarkening, 1


_forward, _backward = wire(LimbDarkening), wire(LimbDarkeningGradients)


def _broadcast(*operands: Tensor | None) -> tuple[Tensor | None, ...]:
    """An operand with one element is left without axes, so that the kernel sums its gradient."""
    shaped = [t for t in operands if t is not None and t.dim()]
    if all(t.shape == shaped[0].shape for t in shaped):
        return operands
    try:
        shape = torch.broadcast_tensors(*shaped)[0].shape
    except RuntimeError:
        shapes = " and ".join(str(tuple(t.shape)) for t in shaped)
        raise ValueError(f"torchops.{_OP}: b, r and los must broadcast, got {shapes}") from None
    single = all(size == 1 for size in shape)
    return tuple(
        t if t is None else t.reshape(()) if t.numel() == 1 and not single else t.expand(shape)
        for t in operands
    )


def _stacked(name: str, value: Any) -> Any:
    """A list that holds tensors, such as ``[u1, u2]``, as one tensor that keeps their gradients."""
    if not isinstance(value, list | tuple):
        return value
    parts = [_stacked(name, part) for part in value]
    tensors = [part for part in parts if isinstance(part, Tensor)]
    if not tensors:
        return value
    like = next((t for t in tensors if t.is_floating_point()), tensors[0].double())
    parts = [p if isinstance(p, Tensor) else as_numbers(_OP, name, p).to(like) for p in parts]
    if any(part.shape != parts[0].shape for part in parts):
        shapes = " and ".join(str(tuple(part.shape)) for part in parts)
        raise ValueError(f"torchops.{_OP}: the entries of {name} must have one shape, got {shapes}")
    return torch.stack(parts)


def _light_curve(run: Callable[..., Tensor], u: Any, b: Any, r: Any, los: Any) -> Tensor:
    given = {"u": _stacked("u", u), "b": _stacked("b", b), "r": _stacked("r", r)}
    tensors = {name: as_numbers(_OP, name, value) for name, value in given.items()}
    typed = [tensors[name] for name, value in given.items() if not isinstance(value, _UNTYPED)]
    dtypes = [t.dtype for t in typed if t.is_floating_point()] or [torch.get_default_dtype()]
    wide = torch.float64 if torch.float64 in dtypes else torch.float32
    dtype = dtypes[0] if all(other == dtypes[0] for other in dtypes) else wide
    device = next((t.device for t in typed if not t.is_cpu), None)

    def operand(name: str) -> Tensor:
        tensor = tensors[name]
        if device and tensor.is_cpu and (tensor is not given[name] or tensor.dim() == 0):
            return tensor.to(device, wide, non_blocking=True)
        return tensor if tensor.dtype == wide else tensor.to(wide)

    sight = None if los is None else as_numbers(_OP, "los", los)
    flux = run(operand("u"), *_broadcast(operand("b"), operand("r"), sight))
    return flux if dtype == wide or autocast_dtype(flux) else flux.to(dtype)


def limb_darkening(u: Discrete, b: Discrete, r: Discrete, los: Discrete | None = None) -> Tensor:
    """The relative change in a star's flux, 0 or below, while a dark disc covers it.

    The star has radius 1 and the brightness ``1 - sum(u[n - 1] * (1 - mu) ** n)``, n from 1, where
    ``mu = sqrt(1 - rho ** 2)``. `b`, `r` and `los` broadcast. The result has the widest dtype of
    the tensors among `u`, `b` and `r`, and is always computed in float64.

    Args:
        u: (N,) coefficients: two for the quadratic law, none for a uniform star.
        b: the distance between the centres.
        r: the disc's radius.
        los: the disc's place along the line of sight. Where it is 0 or below, the disc is behind
            the star and hides nothing. It gets no gradient.
    """
    return _light_curve(_forward, u, b, r, los)
