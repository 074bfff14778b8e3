"""Joining, upsampling, pooling and padding."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from torchops._native import ops
from torchops._operands import is_channels_last
from torchops.graph import nodes
from torchops.graph.layers.registry import has_one_format, is_pending, layer_of, node_of
from torchops.graph.nodes import Node
from torchops.ops import fused
from torchops.ops.volume.max_pool3d import max_pool3d, pooled_size
from torchops.ops.volume.upsample3d import MODES, resample
from torchops.routing.rules import are_integers, for_each_axis

_EXACT_REPEATS = 1, 2, 4, 8  # by others, PyTorch's nearest voxel depends on its rounding


@layer_of(torch.cat, torch.concat)
def _cat(input: Any, dim: int = 0) -> Node | None:
    if dim not in (1, -4) or type(input) not in (list, tuple) or not any(map(is_pending, input)):
        return None
    parts: list[Any] = [*map(node_of, input)]
    if None in parts or len({(part.dtype, part.shape[0], part.shape[2:]) for part in parts}) > 1:
        return None
    batch, _, *size = parts[0].shape
    shape = batch, sum(part.shape[1] for part in parts), *size
    return nodes.Cat(parts, shape, all(part.last for part in parts))


def _resize(node: Node, size: Sequence[int], scales: Sequence[float], mode: int) -> Node | None:
    shape = *node.shape[:2], *size
    if not are_integers(size, 1, 1 << 20) or not has_one_format(shape, node.last):
        return None
    if MODES[mode][0] == "trilinear":
        return nodes.Call(
            [node], shape, lambda x: resample(x, size, *scales, mode, False, is_channels_last(x))
        )
    for inputs, outputs, scale in zip(node.shape[2:], size, scales, strict=True):
        if not any(outputs == by * inputs and scale in (0, by) for by in _EXACT_REPEATS):
            return None
    return nodes.Repeat([node], shape, node.last)


@layer_of(F.interpolate)
def _interpolate(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Node | None:
    if recompute_scale_factor or antialias or (size is None) == (scale_factor is None):
        return None
    if (mode, bool(align_corners)) not in MODES or (
        mode != "trilinear" and align_corners is not None
    ):
        return None
    given = scale_factor if size is None else size
    given = list(given) if isinstance(given, list | tuple) else [given] * 3
    if (
        not is_pending(input)
        or len(given) != 3
        or not all(type(n) in (int, float) and 0 < n < 1e6 for n in given)
    ):
        return None
    number = MODES.index((mode, bool(align_corners)))
    if size is not None:
        return _resize(input.node, given, [0.0] * 3, number)
    return _resize(
        input.node,
        [int(n * by) for n, by in zip(input.node.shape[2:], given, strict=True)],
        [*map(float, given)],
        number,
    )


@layer_of(ops.upsample3d.default)
def _our_upsample(input: Any, size: Sequence[int], *options: Any) -> Node | None:
    *scales, mode, adjoint, last = options
    if not is_pending(input) or adjoint or last != input.node.last or mode not in range(len(MODES)):
        return None
    return _resize(input.node, size, scales, mode)


def _pooled_shape(
    input: Any, kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool
) -> tuple[Any, Any] | None:
    """And the window, for each axis."""
    window = [*map(for_each_axis, (kernel_size, stride or kernel_size, padding))]
    if not is_pending(input) or not all(map(are_integers, window, (1, 1, 0), [1 << 20] * 3)):
        return None
    if any(
        2 * pad > taps or taps > n
        for n, taps, pad in zip(input.node.shape[2:], window[0], window[2], strict=True)
    ):
        return None
    shape = *input.node.shape[:2], *pooled_size(input, [*window, (1, 1, 1)], ceil_mode)
    return (shape, window) if has_one_format(shape, input.node.last) else None


@layer_of(F.max_pool3d)
def _max_pool3d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Node | None:
    if (
        return_indices
        or for_each_axis(dilation) != [1, 1, 1]
        or not (found := _pooled_shape(input, kernel_size, stride, padding, ceil_mode))
    ):
        return None
    shape, window = found
    if torch.is_grad_enabled():
        return nodes.Call([input.node], shape, lambda x: max_pool3d(x, *window, 1, ceil_mode))  # type: ignore[call-arg]
    return nodes.Pool(input.node, fused.max_pool3d, window, shape[2:])


@layer_of(ops.max_pool3d.default)
def _our_max_pool3d(input: Any, *options: Any) -> Node | None:
    return _max_pool3d(input, *options[:-1]) if options[-1] == is_channels_last(input) else None


@layer_of(F.avg_pool3d)
def _avg_pool3d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Node | None:
    if ceil_mode or divisor_override is not None:
        return None
    if not (found := _pooled_shape(input, kernel_size, stride, padding, ceil_mode)):
        return None
    shape, (taps, steps, pads) = found
    tiles = taps == steps and [*map(operator.mul, shape[2:], taps)] == [*input.node.shape[2:]]
    if any(pads) or (torch.is_grad_enabled() and not tiles):
        return None
    return nodes.Pool(input.node, fused.avg_pool3d, found[1], shape[2:])


@layer_of(F.pad)
def _pad(
    input: Any, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Node | None:
    if (
        not is_pending(input)
        or mode != "constant"
        or len(pad) != 6
        or not all(type(n) is int and n >= 0 for n in pad)
    ):
        return None
    shape, widths = list(input.node.shape), list(pad)
    for axis in range(3):
        shape[4 - axis] += widths[2 * axis] + widths[2 * axis + 1]
    return nodes.Call([input.node], shape, lambda x: F.pad(x, widths, mode, value))
