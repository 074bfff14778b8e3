"""Convolutions and their transposes."""

import operator
from collections.abc import Sequence
from typing import Any

import torch

from torchops._native import ops
from torchops.graph import nodes
from torchops.graph.layers.registry import has_one_format, is_pending, is_plain, layer_of, node_of
from torchops.graph.nodes import Node
from torchops.ops.conv3d.arguments import named_padding
from torchops.routing import like_stock, rules
from torchops.routing.rules import for_each_axis


def _per_axis(option: Any) -> Any:
    return option if isinstance(option, str | None) else tuple(for_each_axis(option))


def _convolve(
    input: Any, weight: Any, bias: Any, layer: Sequence[Any], last: bool | None = None
) -> Node | None:
    """`layer` is as for `rules.stock_convolution`."""
    if not (node := node_of(input, any_strides=True)):
        return None
    input = input if is_pending(input) else node.get().pieces[0].stored
    if not all(t is None or is_plain(t, node.dtype) for t in (weight, bias)):
        return None
    if rules.stock_convolution(input, weight, bias, *layer):
        return None
    groups, (stride, padding, dilation, extra) = layer[3], map(_per_axis, (*layer[:3], layer[4]))
    shape = rules.convolved_shape(
        node.shape, weight.shape, None, stride, padding, dilation, groups, extra
    )
    if last is None:
        last = (
            like_stock.memory_format(input, weight, stride, padding, dilation, groups, extra)
            == torch.channels_last_3d
        )
    if not shape or not has_one_format(shape, last):
        return None
    if isinstance(padding, str):
        ends = named_padding("conv3d", padding, weight.shape[2:], list(stride), list(dilation))
    else:
        ends = [*padding, *map(operator.sub, padding, extra or (0, 0, 0))]
    return nodes.Convolve(
        node, weight, bias, (stride, ends, dilation, groups, extra is not None), shape, last
    )


@layer_of(torch.conv3d)
def _conv3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Node | None:
    return _convolve(input, weight, bias, (stride, padding, dilation, groups, None))


@layer_of(torch.conv_transpose3d)
def _conv_transpose3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Node | None:
    return _convolve(input, weight, bias, (stride, padding, dilation, groups, output_padding))


@layer_of(ops.conv3d.default)
def _our_conv3d(input: Any, weight: Any, bias: Any, *options: Any) -> Node | None:
    stride, ends, dilation, groups, algorithm, last = options
    if algorithm or ends[:3] != ends[-3:]:
        return None
    return _convolve(input, weight, bias, (stride, ends[:3], dilation, groups, None), last)


@layer_of(ops.conv3d_input.default)
def _our_conv_transpose3d(
    input: Any, weight: Any, bias: Any, size: Sequence[int], *options: Any
) -> Node | None:
    stride, ends, dilation, groups, algorithm, last = options
    layer = (
        tuple(stride),
        tuple(ends[:3]),
        tuple(dilation),
        groups,
        tuple(map(operator.sub, ends[:3], ends[-3:])),
    )
    if algorithm or rules.convolved_shape(input.shape, weight.shape, None, *layer) != tuple(size):
        return None
    return _convolve(input, weight, bias, layer, last)
