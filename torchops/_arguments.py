"""Checks and conversions that public functions apply before the native front ends see a call."""

import numbers
import operator
from collections.abc import Sequence
from typing import Any, overload

import torch
from torch import Tensor

Discrete = Tensor | Sequence[Any] | int | float
PerAxis = int | Sequence[int]
PLAIN_TENSORS = Tensor, torch.nn.Parameter  # the types that override no op


def has_own_kernels(tensor: Tensor) -> bool:
    """Other subclasses, such as MONAI's MetaTensor, only wrap what PyTorch's functions return."""
    kind = type(tensor)
    return kind not in PLAIN_TENSORS and kind.__torch_dispatch__ is not Tensor.__torch_dispatch__


def check_tensor(op: str, name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"torchops.{op}: {name} must be a tensor, got {type(value).__name__}")


def as_int(op: str, name: str, value: Any) -> int:
    if type(value) is int or isinstance(value, int | torch.SymInt):
        return value  # type: ignore[return-value]
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"torchops.{op}: {name} must be an integer, got {value!r}") from None


def as_int64(op: str, name: str, value: Any) -> int:
    number = as_int(op, name, value)
    if not -(2**63) <= number < 2**63:
        raise ValueError(f"torchops.{op}: {name} must fit in 64 bits, got {number}")
    return number


def as_float(op: str, name: str, value: Any) -> float:
    """Refuses a tensor, whose gradient would be lost."""
    if type(value) is not float and not isinstance(value, numbers.Real | torch.SymFloat):
        raise TypeError(f"torchops.{op}: {name} must be a number, got {type(value).__name__}")
    return float(value)


def check_optional(op: str, **tensors: object) -> None:
    for name, value in tensors.items():
        if value is not None:
            check_tensor(op, name, value)


def by_name(value: Any, names: Sequence[Any]) -> Any:
    """`apply` also takes an option as the raw op does: as its place among the names."""
    is_number = isinstance(value, int) or (hasattr(value, "dtype") and value.ndim == 0)  # NumPy's
    return names[int(value)] if is_number and value in range(len(names)) else value


def check_either(op: str, **forms: Any) -> None:
    """The first keyword is another way to give the others."""
    (name, value), *others = forms.items()
    for other, given in others:
        if value is not None and given is not None:
            raise TypeError(f"torchops.{op}: pass {name} or {other}, and not both")


@overload
def as_discrete(op: str, name: str, value: Discrete) -> Tensor: ...
@overload
def as_discrete(op: str, name: str, value: Discrete | None) -> Tensor | None: ...
def as_discrete(op: str, name: str, value: Discrete | None) -> Tensor | None:
    """Turns numbers and lists into tensors, without rounding any float."""
    if value is None or isinstance(value, Tensor):
        return value
    try:
        tensor = torch.tensor(value, device="cpu")
        if tensor.is_floating_point():
            tensor = torch.tensor(value, dtype=torch.float64, device="cpu")
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise TypeError(
            f"torchops.{op}: {name} must be a tensor or a list of numbers, "
            f"got {type(value).__name__} ({error})"
        ) from None
    return tensor


def as_numbers(op: str, name: str, value: Discrete) -> Tensor:
    """The same for real numbers that need not be whole, and must be given."""
    if type(value) is float:
        return torch.scalar_tensor(value, dtype=torch.float64, device="cpu")
    tensor = as_discrete(op, name, value)
    check_tensor(op, name, tensor)
    if tensor.is_complex():
        raise ValueError(f"torchops.{op}: {name} must be real, got {tensor.dtype}")
    return tensor


def as_lengths(op: str, name: str, lengths: Discrete | None) -> Tensor | None:
    if not isinstance(lengths, Tensor):
        lengths = as_discrete(op, name, lengths)
    return lengths if lengths is None or lengths.dim() == 1 else lengths.reshape(-1)


def per_axis(op: str, name: str, value: Any, least: int) -> list[int]:
    if type(value) is int and least <= value < 2**31:
        return [value, value, value]
    if type(value) is tuple and len(value) == 3:  # the other common form, also kept quick
        d, h, w = value
        whole = type(d) is type(h) is type(w) is int
        if whole and least <= d < 2**31 and least <= h < 2**31 and least <= w < 2**31:
            return [d, h, w]
    items = value if isinstance(value, tuple | list) else [value]
    values = [as_int(op, name, item) for item in items]
    if len(values) == 1:
        values *= 3
    if len(values) != 3 or not all(least <= item < 2**31 for item in values):
        raise ValueError(
            f"torchops.{op}: {name} must be one or three integers from {least} to 2^31 - 1, "
            f"got {value!r}"
        )
    return values
