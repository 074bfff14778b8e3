"""Activations, sums and other arithmetic."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torchops.graph import nodes
from torchops.graph.layers.registry import is_pending, is_plain, layer_of, node_of
from torchops.graph.nodes import Node
from torchops.ops.fused import Activation, constant


def _activate(input: Any, kind: Activation, leak: Any = 0.0) -> Node | None:
    if not is_pending(input) or type(leak) not in (int, float):
        return None
    return nodes.Activate(input.node, kind, constant(leak, input.node.dtype))


@layer_of(F.relu, torch.relu, Tensor.relu, in_place=[torch.relu_, Tensor.relu_])
def _relu(input: Any, inplace: bool = False) -> Node | None:
    return _activate(input, Activation.RELU)


@layer_of(F.leaky_relu, in_place=[F.leaky_relu_])
def _leaky_relu(input: Any, negative_slope: float = 0.01, inplace: bool = False) -> Node | None:
    return _activate(input, Activation.LEAKY, negative_slope)


@layer_of(F.elu)
def _elu(input: Any, alpha: float = 1.0, inplace: bool = False) -> Node | None:
    return _activate(input, Activation.ELU, alpha)


@layer_of(F.silu)
def _silu(input: Any, inplace: bool = False) -> Node | None:
    return _activate(input, Activation.SILU)


@layer_of(F.gelu)
def _gelu(input: Any, approximate: str = "none") -> Node | None:
    return _activate(input, Activation.GELU) if approximate == "none" else None


@layer_of(torch.prelu)
def _prelu(input: Any, weight: Any) -> Node | None:
    if not is_pending(input) or not is_plain(weight, input.node.dtype):
        return None
    fits = weight.shape in ((1,), input.node.shape[1:2])
    return nodes.Activate(input.node, Activation.LEAKY, weight, is_learned=True) if fits else None


@layer_of(F.dropout, F.dropout3d)
def _dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    return input if is_pending(input) and (p == 0 or (not training and 0 <= p <= 1)) else None


@layer_of(Tensor.contiguous)
def _contiguous(input: Any) -> Any:
    return input if is_pending(input) and not input.node.last else None


def _arithmetic(function: Callable[..., Tensor], input: Any, other: Any) -> Node | None:
    """Of a volume and a number, or of two in one format. The second may be broadcast."""
    if type(other) in (int, float):
        return (
            nodes.Call([input.node], input.node.shape, lambda x: function(x, other))
            if is_pending(input)
            else None
        )
    if not (is_pending(input) or is_pending(other)) or not (
        (a := node_of(input)) and (b := node_of(other))
    ):
        return None
    if (
        a.dtype is not b.dtype
        or a.last != b.last
        or any(m not in (1, n) for n, m in zip(a.shape, b.shape, strict=True))
    ):
        return None
    if function is torch.add and a.shape == b.shape:
        return nodes.Add([a, b], a.shape, a.last)
    return nodes.Call([a, b], a.shape, function)


for _name in "add", "sub", "mul":
    _methods = (getattr(Tensor, name) for name in (_name, f"__{_name}__"))
    _in_place = (
        getattr(operator, f"i{_name}"),
        getattr(Tensor, f"{_name}_"),
        getattr(Tensor, f"__i{_name}__"),
    )
    layer_of(getattr(operator, _name), getattr(torch, _name), *_methods, in_place=_in_place)(
        partial(_arithmetic, getattr(torch, _name))
    )


def _pointwise(function: Callable[..., Tensor], input: Any, inplace: bool = False) -> Node | None:
    return nodes.Call([input.node], input.node.shape, function) if is_pending(input) else None


layer_of(torch.sigmoid, Tensor.sigmoid)(partial(_pointwise, torch.sigmoid))
layer_of(torch.tanh, Tensor.tanh)(partial(_pointwise, torch.tanh))
for _function in F.mish, F.hardswish, F.relu6:
    layer_of(_function)(partial(_pointwise, _function))
