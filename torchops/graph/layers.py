"""PyTorch's functions as nodes. Each takes its function's arguments, and returns None for a call
that it does not know to be sound, which then runs as it is and gets PyTorch's error."""

import inspect
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torchops._arguments import PLAIN_TENSORS
from torchops._native import ops
from torchops._operands import is_channels_last
from torchops.graph import nodes
from torchops.graph.nodes import Node, strides_of
from torchops.graph.placeholder import Placeholder
from torchops.ops import fused
from torchops.ops.conv3d import named_padding
from torchops.ops.fused import Activation, constant
from torchops.ops.volume.max_pool3d import max_pool3d, pooled_size
from torchops.ops.volume.upsample3d import MODES, resample
from torchops.routing import like_stock, rules
from torchops.routing.rules import are_integers, for_each_axis

_DTYPES = torch.float32, torch.float64
_EXACT_REPEATS = 1, 2, 4, 8  # by others, PyTorch's nearest voxel depends on its rounding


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


def _of(*functions: Any, in_place: Sequence[Any] = ()) -> Callable[[Any], Any]:
    def register(note: Any) -> Any:
        LAYERS.update(dict.fromkeys(functions, Layer(note)))
        LAYERS.update(dict.fromkeys(in_place, Layer(note, in_place=True)))
        return note

    return register


def is_pending(value: Any) -> bool:
    return type(value) is Placeholder and value.node is not None


def _is_plain(tensor: Any, dtype: torch.dtype) -> bool:
    plain = type(tensor) in PLAIN_TENSORS and tensor.is_cpu and tensor.layout is torch.strided
    return plain and tensor.dtype is dtype and not (tensor.is_nested or tensor.is_neg())


def _has_two_formats(shape: Sequence[int]) -> bool:
    """With one channel or one voxel, PyTorch's ops each tell the formats apart in their own way."""
    return shape[1] > 1 and shape[2] * shape[3] * shape[4] > 1


def _node(value: Any, any_strides: bool = False) -> Node | None:
    if type(value) is Placeholder:
        if value.node:
            return value.node
        value = value.stock
    if (
        type(value) not in PLAIN_TENSORS
        or value.dtype not in _DTYPES
        or not _is_plain(value, value.dtype)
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


def _fits(shape: Sequence[int], last: bool) -> bool:
    return not last or _has_two_formats(shape)


# Convolutions.


def _per_axis(option: Any) -> Any:
    return option if isinstance(option, str | None) else tuple(for_each_axis(option))


def _convolve(
    input: Any, weight: Any, bias: Any, layer: Sequence[Any], last: bool | None = None
) -> Node | None:
    """`layer` is as for `rules.stock_convolution`."""
    if not (node := _node(input, any_strides=True)):
        return None
    input = input if is_pending(input) else node.get().pieces[0].stored
    if not all(t is None or _is_plain(t, node.dtype) for t in (weight, bias)):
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
    if not shape or not _fits(shape, last):
        return None
    if isinstance(padding, str):
        ends = named_padding("conv3d", padding, weight.shape[2:], list(stride), list(dilation))
    else:
        ends = [*padding, *map(operator.sub, padding, extra or (0, 0, 0))]
    return nodes.Convolve(
        node, weight, bias, (stride, ends, dilation, groups, extra is not None), shape, last
    )


@_of(torch.conv3d)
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


@_of(torch.conv_transpose3d)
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


@_of(ops.conv3d.default)
def _our_conv3d(input: Any, weight: Any, bias: Any, *options: Any) -> Node | None:
    stride, ends, dilation, groups, algorithm, last = options
    if algorithm or ends[:3] != ends[-3:]:
        return None
    return _convolve(input, weight, bias, (stride, ends[:3], dilation, groups, None), last)


@_of(ops.conv3d_input.default)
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


# Norms.


def _norm(
    input: Any,
    affine: Sequence[Any],
    running: Sequence[Any],
    sets: tuple[Any, bool, float],
    momentum: float | None,
    keeps_format: bool = True,
) -> Node | None:
    """Without a number of groups, each channel is one."""
    if not (node := _node(input)):
        return None
    batch, channels, *size = node.shape
    groups, across_batch, eps = sets[0] or channels, *sets[1:]
    if not all(
        t is None or (_is_plain(t, node.dtype) and t.shape == (channels,))
        for t in (*affine, *running)
    ):
        return None
    tracks = [t is not None and not t.requires_grad for t in running]
    if not (all(tracks) or (momentum is not None and running[0] is running[1] is None)):
        return None
    count = size[0] * size[1] * size[2] * (batch if across_batch else 1)
    if groups < 1 or channels % groups or not eps > 0 or (momentum is not None and count < 2):
        return None
    return nodes.Norm(
        node,
        node.last and keeps_format,
        affine,
        running,
        (groups, across_batch or momentum is None, eps),
        momentum,
    )


@_of(F.batch_norm)
def _batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Node | None:
    running = running_mean, running_var
    return _norm(input, (weight, bias), running, (None, True, eps), momentum if training else None)


@_of(F.instance_norm)
def _instance_norm(
    input: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Node | None:
    running, rate = (running_mean, running_var), momentum if use_input_stats else None
    return _norm(input, (weight, bias), running, (None, False, eps), rate, keeps_format=False)


@_of(F.group_norm)
def _group_norm(
    input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Node | None:
    return _our_norm(input, num_groups, weight, bias, eps, False)


@_of(ops._fusable_norm.default)
def _our_norm(
    input: Any, groups: int, weight: Any, bias: Any, eps: float, across_batch: bool
) -> Node | None:
    return _norm(input, (weight, bias), (None, None), (groups or -1, across_batch, eps), 0.0)


def norm_output(*args: Any) -> Tensor:
    """Of our raw op, for a graph that leaves its statistics unused."""
    return ops.volume_norm.default(*args)[0]


@_of(norm_output)
def _our_raw_norm(
    input: Any, weight: Any, bias: Any, mean: Any, _: Any, *options: Any
) -> Node | None:
    groups, across_batch, eps, last = options
    if mean is not None or is_channels_last(input) != last:
        return None
    return _our_norm(input, groups, weight, bias, eps, across_batch)


# Activations.


def _activate(input: Any, kind: Activation, leak: Any = 0.0) -> Node | None:
    if not is_pending(input) or type(leak) not in (int, float):
        return None
    return nodes.Activate(input.node, kind, constant(leak, input.node.dtype))


@_of(F.relu, torch.relu, Tensor.relu, in_place=[torch.relu_, Tensor.relu_])
def _relu(input: Any, inplace: bool = False) -> Node | None:
    return _activate(input, Activation.RELU)


@_of(F.leaky_relu, in_place=[F.leaky_relu_])
def _leaky_relu(input: Any, negative_slope: float = 0.01, inplace: bool = False) -> Node | None:
    return _activate(input, Activation.LEAKY, negative_slope)


@_of(F.elu)
def _elu(input: Any, alpha: float = 1.0, inplace: bool = False) -> Node | None:
    return _activate(input, Activation.ELU, alpha)


@_of(F.silu)
def _silu(input: Any, inplace: bool = False) -> Node | None:
    return _activate(input, Activation.SILU)


@_of(F.gelu)
def _gelu(input: Any, approximate: str = "none") -> Node | None:
    return _activate(input, Activation.GELU) if approximate == "none" else None


@_of(torch.prelu)
def _prelu(input: Any, weight: Any) -> Node | None:
    if not is_pending(input) or not _is_plain(weight, input.node.dtype):
        return None
    fits = weight.shape in ((1,), input.node.shape[1:2])
    return nodes.Activate(input.node, Activation.LEAKY, weight, is_learned=True) if fits else None


@_of(F.dropout, F.dropout3d)
def _dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    return input if is_pending(input) and (p == 0 or (not training and 0 <= p <= 1)) else None


@_of(Tensor.contiguous)
def _contiguous(input: Any) -> Any:
    return input if is_pending(input) and not input.node.last else None


# Sums, and other arithmetic.


def _arithmetic(function: Callable[..., Tensor], input: Any, other: Any) -> Node | None:
    """Of a volume and a number, or of two in one format. The second may be broadcast."""
    if type(other) in (int, float):
        return (
            nodes.Call([input.node], input.node.shape, lambda x: function(x, other))
            if is_pending(input)
            else None
        )
    if not (is_pending(input) or is_pending(other)) or not (
        (a := _node(input)) and (b := _node(other))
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
    _of(getattr(operator, _name), getattr(torch, _name), *_methods, in_place=_in_place)(
        partial(_arithmetic, getattr(torch, _name))
    )


def _pointwise(function: Callable[..., Tensor], input: Any, inplace: bool = False) -> Node | None:
    return nodes.Call([input.node], input.node.shape, function) if is_pending(input) else None


_of(torch.sigmoid, Tensor.sigmoid)(partial(_pointwise, torch.sigmoid))
_of(torch.tanh, Tensor.tanh)(partial(_pointwise, torch.tanh))
for _function in F.mish, F.hardswish, F.relu6:
    _of(_function)(partial(_pointwise, _function))


# Changes of shape.


@_of(torch.cat, torch.concat)
def _cat(input: Any, dim: int = 0) -> Node | None:
    if dim not in (1, -4) or type(input) not in (list, tuple) or not any(map(is_pending, input)):
        return None
    parts: list[Any] = [*map(_node, input)]
    if None in parts or len({(part.dtype, part.shape[0], part.shape[2:]) for part in parts}) > 1:
        return None
    batch, _, *size = parts[0].shape
    shape = batch, sum(part.shape[1] for part in parts), *size
    return nodes.Cat(parts, shape, all(part.last for part in parts))


def _resize(node: Node, size: Sequence[int], scales: Sequence[float], mode: int) -> Node | None:
    shape = *node.shape[:2], *size
    if not are_integers(size, 1, 1 << 20) or not _fits(shape, node.last):
        return None
    if MODES[mode][0] == "trilinear":
        return nodes.Call(
            [node], shape, lambda x: resample(x, size, *scales, mode, False, is_channels_last(x))
        )
    for inputs, outputs, scale in zip(node.shape[2:], size, scales, strict=True):
        if not any(outputs == by * inputs and scale in (0, by) for by in _EXACT_REPEATS):
            return None
    return nodes.Repeat([node], shape, node.last)


@_of(F.interpolate)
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


@_of(ops.upsample3d.default)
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
    return (shape, window) if _fits(shape, input.node.last) else None


@_of(F.max_pool3d)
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


@_of(ops.max_pool3d.default)
def _our_max_pool3d(input: Any, *options: Any) -> Node | None:
    return _max_pool3d(input, *options[:-1]) if options[-1] == is_channels_last(input) else None


@_of(F.avg_pool3d)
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


@_of(F.pad)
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
