"""The table of functions that have a node, and what those ask of their operands."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

from torchops._arguments import PLAIN_TENSORS
from torchops._operands import is_channels_last
from torchops.graph import nodes
from torchops.graph.nodes import Node, strides_of
from torchops.graph.placeholder import Placeholder

_DTYPES = torch.float32, torch.float64


class Layer:
    def __init__(self, note: Callable[..., Any], in_place: bool = False) -> None:
        self.note, self._in_place = note, in_place
        self._names = list(inspect.signature(note).parameters)
        self._keywords = {*self._names} - {"input"}

    def takes(self, kwargs: dict[str, Any]) -> bool:
        return kwargs.keys() <= self._keywords

    def is_in_place(self, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        if "inplace" not in self._keywords:
            return self._in_place
        return self._in_place or bool(
            {**dict(zip(self._names, args, strict=False)), **kwargs}.get("inplace")
        )


LAYERS: dict[Any, Layer] = {}


def layer_of(*functions: Any, in_place: Sequence[Any] = ()) -> Callable[[Any], Any]:
    def register(note: Any) -> Any:
        LAYERS.update(dict.fromkeys(functions, Layer(note)))
        LAYERS.update(dict.fromkeys(in_place, Layer(note, in_place=True)))
        return note

    return register


def is_pending(value: Any) -> bool:
    return type(value) is Placeholder and value.node is not None


def is_plain(tensor: Any, dtype: torch.dtype) -> bool:
    plain = type(tensor) in PLAIN_TENSORS and tensor.is_cpu and tensor.layout is torch.strided
    return plain and tensor.dtype is dtype and not (tensor.is_nested or tensor.is_neg())


def _has_two_formats(shape: Sequence[int]) -> bool:
    """With one channel or one voxel, PyTorch's ops each tell the formats apart in their own way."""
    return shape[1] > 1 and shape[2] * shape[3] * shape[4] > 1


def node_of(value: Any, any_strides: bool = False) -> Node | None:
    if type(value) is Placeholder:
        if value.node:
            return value.node
        value = value.stock
    if (
        type(value) not in PLAIN_TENSORS
        or value.dtype not in _DTYPES
        or not is_plain(value, value.dtype)
    ):
        return None
    if value.dim() != 5 or not value.numel():
        return None
    last = is_channels_last(value) and _has_two_formats(value.shape)
    return (
        nodes.Given(value, last)
        if any_strides or value.stride() == strides_of(value.shape, last)
        else None
    )


def has_one_format(shape: Sequence[int], last: bool) -> bool:
    return not last or _has_two_formats(shape)
