"""Leaky integrate-and-fire neurons, fused over time."""

from typing import Any

import torch
from torch import Tensor

from torchops._arguments import as_float, check_either, check_optional, check_tensor
from torchops._native import ops
from torchops._operands import batch_first
from torchops._wiring.autocast import Operands, to_float32
from torchops._wiring.autograd import wire
from torchops._wiring.function import NativeFunction
from torchops._wiring.gradients import GradientsFunction, native_gradients
from torchops._wiring.private import run_kernel
from torchops.reference import lif as reference

_OP = "lif"
_NARROW = torch.bfloat16, torch.float16

State = tuple[Tensor, Tensor]


def _with_wide_state(operands: Operands) -> Operands:
    return [operands[0], *to_float32(operands[1:])]


def _as_more_neurons(
    size: int, in_dims: tuple[Any, ...], args: tuple[Any, ...], series: tuple[int, ...]
) -> list[Any]:
    """Neurons are independent, so vmap's axis becomes their first. The `series` have time before
    it."""

    def moved(index: int, arg: Any, dim: int | None) -> Any:
        if not isinstance(arg, Tensor):
            return arg
        arg = batch_first(arg, dim, size)
        if index in series and arg.dim() < 2:
            raise ValueError(f"torchops.{_OP}: current must have shape (T, ...), got ()")
        return arg.transpose(0, 1) if index in series else arg

    return [moved(index, *pair) for index, pair in enumerate(zip(args, in_dims, strict=True))]


class LIF(NativeFunction):
    """The Function of `torchops.lif`.

    ``apply(current, voltage, refractory, dt, tau_rc, tau_ref, surrogate_slope)`` returns
    ``spikes, voltage, refractory``. The three tensors get gradients; the options get None.
    """

    op = _OP
    tensor_count, differentiable = 3, (0, 1, 2)
    autocast = staticmethod(_with_wide_state)
    reference = lowering = staticmethod(reference.run)

    @classmethod
    def apply(
        cls,
        current: Tensor,
        voltage: Tensor | None = None,
        refractory: Tensor | None = None,
        dt: float = 0.001,
        tau_rc: float = 0.02,
        tau_ref: float = 0.002,
        surrogate_slope: float = 25.0,
        *,
        state: State | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        check_tensor(_OP, "current", current)
        check_optional(_OP, voltage=voltage, refractory=refractory)
        check_either(_OP, state=state, voltage=voltage, refractory=refractory)
        if state is not None:
            voltage, refractory = _checked_state(state)
        return cls.run(
            current, voltage, refractory, *_checked(dt, tau_rc, tau_ref, surrogate_slope)
        )

    @staticmethod
    def forward(
        current: Tensor,
        voltage: Tensor | None,
        refractory: Tensor | None,
        dt: float,
        tau_rc: float,
        tau_ref: float,
        surrogate_slope: float,
    ) -> tuple[Tensor, Tensor, Tensor]:
        args = current, voltage, refractory, dt, tau_rc, tau_ref, surrogate_slope
        return run_kernel(ops.lif.default, args)

    @staticmethod
    def fake(current: Tensor, *_: Any) -> tuple[Tensor, ...]:
        wide = torch.promote_types(current.dtype, torch.float32)
        state = (current.new_empty(current.shape[1:], dtype=wide) for _ in range(2))
        return current.new_empty(current.shape), *state

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return native_gradients(_backward, ctx, grads, 3)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], *args: Any) -> Any:
        return _forward(*_as_more_neurons(info.batch_size, in_dims, args, (0,))), (1, 0, 0)


class LIFGradients(GradientsFunction):
    of, result_count = LIF, 3

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], *args: Any) -> Any:
        results = _backward(*_as_more_neurons(info.batch_size, in_dims, args, (0, 3)))
        pairs = zip((1, 0, 0), args[-3:], strict=True)
        return results, tuple(dim if wanted else None for dim, wanted in pairs)


_forward, _backward = wire(LIF), wire(LIFGradients)


def _checked_state(state: State) -> list[Tensor]:
    if not isinstance(state, tuple | list) or len(state) != 2:
        kind = type(state).__name__
        raise TypeError(f"torchops.{_OP}: state must be (voltage, refractory), got {kind}")
    check_tensor(_OP, "voltage", state[0])
    check_tensor(_OP, "refractory", state[1])
    return [t.float() if t.dtype in _NARROW else t for t in state]


def _checked(*neuron: float) -> list[float]:
    names = "dt", "tau_rc", "tau_ref", "surrogate_slope"
    return [as_float(_OP, name, value) for name, value in zip(names, neuron, strict=True)]


def lif(
    current: Tensor,
    state: State | None = None,
    *,
    dt: float = 0.001,
    tau_rc: float = 0.02,
    tau_ref: float = 0.002,
    surrogate_slope: float = 25.0,
) -> tuple[Tensor, State]:
    """Runs leaky integrate-and-fire neurons. Returns ``spikes, (voltage, refractory)``.

    The spikes are 0 or 1, with the shape and dtype of `current`. They have the surrogate derivative
    ``1 / (1 + surrogate_slope * |v - 1|) ** 2``; the state has its true derivatives.

    Args:
        current: (T, ...), in units of the threshold.
        state: the voltage and the refractory time that is left, each (...), in float32 at least.
            By default zeros.
        dt: the length of a step.
        tau_rc: the membrane's time constant.
        tau_ref: how long a neuron rests after a spike.
    """
    check_tensor(_OP, "current", current)
    first = (None, None) if state is None else _checked_state(state)
    neuron = _checked(dt, tau_rc, tau_ref, surrogate_slope)
    spikes, voltage, refractory = _forward(current, *first, *neuron)
    return spikes, (voltage, refractory)
