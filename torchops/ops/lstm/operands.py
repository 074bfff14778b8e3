"""What the LSTM's functions and layers do to their operands before the op gets them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy

from torchops._arguments import as_discrete, check_either, check_optional, check_tensor
from torchops._wiring.autocast import autocast_dtype
from torchops._wiring.autograd import can_read
from torchops.ops.lstm.call import OPERANDS
from torchops.reference.lstm import live_steps

State = tuple[Tensor, Tensor]

NARROW = (torch.bfloat16, torch.float16)
_FEWEST_COUNTED_UNITS = 1 << 15  # T B H; the padding of fewer is not worth counting


def split_state(op: str, name: str, state: State | None) -> Sequence[Tensor | None]:
    if state is None:
        return None, None
    if type(state) is tuple and len(state) == 2 and type(state[0]) is type(state[1]) is Tensor:
        return state
    is_sequence = isinstance(state, tuple | list)
    if is_sequence and len(state) == 2 and all(isinstance(t, Tensor | Proxy) for t in state):
        return state
    numbers = is_sequence and all(isinstance(item, int | float) for item in state)
    if numbers or (isinstance(state, Tensor) and state.dim() == 1):
        raise TypeError(
            f"torchops.{op}: {name} must be a pair (h0, c0), got one number per sequence. "
            "Pass lengths by name, as lengths="
        )
    if is_sequence and len(state) == 2:
        check_tensor(op, "h0", state[0])
        check_tensor(op, "c0", state[1])
    raise TypeError(f"torchops.{op}: {name} must be a pair (h0, c0), got {type(state).__name__}")


def checked_fields(kind: Any, args: Sequence[Any], named: dict[str, Any]) -> list[Any]:
    """The arguments of an `apply` that takes the fields of `kind`, or `state` for two of them."""
    state = named.pop("state", None)
    fields = dict(zip(kind._fields, kind(*args, **named), strict=True))
    check_either("lstm", state=state, h0=fields["h0"], c0=fields["c0"])
    if state is not None:
        fields["h0"], fields["c0"] = split_state("lstm", "state", state)
    check_tensor("lstm", "input", fields["input"])
    check_tensor("lstm", "weight_hh", fields["weight_hh"])
    check_optional("lstm", **{name: fields[name] for name in kind._fields[:OPERANDS]})
    for name in "lengths", "mask", "reset":
        fields[name] = as_discrete("lstm", name, fields[name])
    return list(fields.values())


def narrow_dtype(op: str, tensors: Sequence[Any]) -> torch.dtype | None:
    """The recurrence runs in float32 or wider. This is the 16-bit dtype, if any, that its results
    are to be rounded to."""
    narrow = autocast_dtype(tensors[0])
    if narrow is None:
        narrow = tensors[0].dtype
        if narrow not in NARROW:
            return None
        for tensor in tensors:
            if tensor is not None and tensor.dtype != narrow:
                raise ValueError(
                    f"torchops.{op}: weights and state must be {narrow} like the input, "
                    f"got {tensor.dtype}"
                )
    return narrow


def widened(tensors: Sequence[Any]) -> list[Any]:
    return [t.float() if t is not None and t.dtype in NARROW else t for t in tensors]


def widen(op: str, tensors: Sequence[Any]) -> tuple[Sequence[Any], torch.dtype | None]:
    narrow = narrow_dtype(op, tensors)
    return widened(tensors) if narrow else tensors, narrow


def count_live_steps(input: Tensor, weight_hh: Any, lengths: Any, mask: Any) -> int | None:
    """None if all are, or if the host cannot tell. What is malformed is left to the op's checks."""
    if (lengths is None and mask is None) or not can_read(lengths, mask) or input.dim() != 3:
        return None
    frames, batch = input.shape[:2]
    if weight_hh.dim() != 2 or frames * batch * len(weight_hh) < 4 * _FEWEST_COUNTED_UNITS:
        return None
    for given, shape in (lengths, (batch,)), (mask, (frames, batch)):
        if given is not None and (given.shape != shape or given.is_complex()):
            return None
    if mask is None:
        live = int(lengths.long().clamp(0, frames).sum())
    else:
        live = int(live_steps(mask, frames, lengths, mask).sum())  # type: ignore[union-attr]
    return live if live < frames * batch else None
