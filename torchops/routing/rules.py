"""The rules for convolutions, LSTMs and the CTC loss.

Each is a pure function of a call. It returns None for ours, or else the reason for PyTorch's, in
words that say what to change. A `stock` call is one that was written for PyTorch's layer or
function, so it must get PyTorch's errors too.

TorchScript never runs these: each layer leaves its other branch out with ``is_scripting``.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy

from torchops._arguments import has_own_kernels
from torchops._native import _C, cuda_obstacle
from torchops._wiring.autocast import autocast_dtype
from torchops._wiring.autograd import is_being_recorded
from torchops._wiring.private import in_functionalize, in_onnx_export, is_tracing
from torchops.ops.fft_conv.planning import outruns_pytorch
from torchops.ops.fft_conv.problem import Axis, Problem
from torchops.ops.lstm.stack import Stack

Reason = str | None

FLOATS = torch.float32, torch.float64, torch.bfloat16, torch.float16
RECORDED = "the model is being traced or exported for a runtime without our ops"
REFUSED = "our kernels do not take these arguments"
_is_compiling = torch.compiler.is_compiling


def for_each_axis(value: Any) -> list[Any]:
    values = list(value) if isinstance(value, tuple | list) else [value]
    return values * 3 if len(values) == 1 else values


def are_integers(values: Sequence[Any], least: int, most: int) -> bool:
    """Three of them. NumPy's count too."""
    whole = len(values) == 3 and all(isinstance(n, int | Integral | torch.SymInt) for n in values)
    return whole and all(least <= n <= most for n in values)


def any_layer(input: Any, weight: Any = None, stock: bool = False) -> Reason:
    """``torch.compile`` and ``torch.export`` keep our ops."""
    compiling = _is_compiling()
    if isinstance(weight, Proxy) or (not compiling and is_tracing()):
        return RECORDED
    if not isinstance(input, Tensor):
        return RECORDED if isinstance(input, Proxy) else REFUSED if stock else None
    if compiling and torch.compiler.is_exporting() and in_onnx_export():
        return RECORDED
    if input.is_cpu or input.is_meta:
        return None
    if not input.is_cuda or cuda_obstacle:
        return "this build has no kernels for the device"
    if stock:
        return "stock layers stay with PyTorch on a GPU: build the layer from torchops.nn"
    return None


def any_composite(tensors: Sequence[Tensor]) -> Reason:
    """For a stock call that the dispatcher offers above autograd, before the rule of its kind."""
    if is_being_recorded() or in_functionalize():
        return RECORDED
    if any(has_own_kernels(t) or t.layout != torch.strided or t.is_nested for t in tensors):
        return "an operand is sparse, or of a tensor subclass with kernels of its own"
    if not all(t.is_cpu for t in tensors):
        return any_layer(tensors[0], stock=True) or REFUSED
    return None


def stock_convolution(input: Any, weight: Any, bias: Any, *layer: Any) -> Reason:
    """`layer` is the stride, the padding, the dilation, the groups and, for a transposed
    convolution or else None, the output's padding."""
    if reason := any_layer(input, weight, stock=True):
        return reason
    dtype = autocast_dtype(input) or input.dtype
    if not (dtype in FLOATS or dtype.is_complex):
        return "our kernels take only floats"
    for other in weight, bias:
        if other is None or (other.dtype is input.dtype and other.is_cpu is input.is_cpu):
            continue
        if (autocast_dtype(other) or other.dtype) is not dtype or other.device != input.device:
            return REFUSED
    shapes = input.shape, weight.shape, None if bias is None else bias.shape
    if _is_compiling() or type(input.numel()) is not int:  # asking would fix the sizes
        return None
    if list in map(type, layer):
        layer = tuple(tuple(option) if type(option) is list else option for option in layer)
    return None if convolved_shape(*shapes, *layer) else REFUSED


@lru_cache(maxsize=1024)
def convolved_shape(
    shape: Sequence[int],
    kernel: Sequence[int],
    bias: Sequence[int] | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    extra: Any,
) -> tuple[int, ...] | None:
    """None if the sizes do not agree."""
    same = padding == "same"
    options = stride, 0 if same or padding == "valid" else padding, dilation, extra or 0
    lists = [for_each_axis(option) for option in options]
    if len(shape) not in (4, 5) or len(kernel) != 5:
        return None
    if not all(are_integers(each, 0, 2**31 - 1) for each in (*lists, [groups] * 3)):
        return None
    if min(groups, *kernel, *shape[-4:], *lists[0], *lists[2]) < 1 or kernel[0] % groups:
        return None
    if same and {*lists[0]} != {1}:
        return None
    channels = kernel[1] * groups, kernel[0]
    inputs, outputs = channels if extra is None else reversed(channels)
    if shape[-4] != inputs or bias not in (None, (outputs,)):
        return None
    found = []
    for size, taps, step, pad, spacing, more in zip(shape[-3:], kernel[2:], *lists, strict=True):
        reach = (taps - 1) * spacing + 1
        if extra is None:
            found.append(size if same else (size + 2 * pad - reach) // step + 1)
        elif more < max(step, spacing):
            found.append((size - 1) * step + reach + more - 2 * pad)
    return (*shape[:-4], outputs, *found) if len(found) == 3 and min(found) > 0 else None


def long_convolution(
    input: Tensor, weight: Tensor, bias: Tensor | None, layer: Sequence[Any], training: bool
) -> Reason:
    """For ``torch.convolution`` along one or two axes. `layer` is as for `convolved_shape`, as if
    there were three."""
    rank, dtype = weight.dim() - 2, input.dtype
    if input.dim() != rank + 2 or dtype not in FLOATS or layer[4] is not None:
        return REFUSED
    if any(t is not None and (t.dtype is not dtype or not t.is_cpu) for t in (input, weight, bias)):
        return REFUSED
    if not convolved_shape(
        *map(as_if_3d, (input, weight)), bias if bias is None else bias.shape, *layer
    ):
        return REFUSED
    stride, padding, dilation = (option[-rank:] for option in layer[:3])
    axes = tuple(map(Axis, input.shape[2:], weight.shape[2:], stride, padding, padding, dilation))
    channels = weight.shape[1], len(weight) // layer[3]
    if outruns_pytorch(Problem(len(input), layer[3], *channels, axes, dtype, False), training):
        return None
    return "by FFT this call would not surely be faster"


def as_if_3d(tensor: Tensor) -> tuple[int, ...]:
    return *tensor.shape[:2], *[1] * (5 - tensor.dim()), *tensor.shape[2:]


def lstm(input: Any, weights: Sequence[Any], stock: bool, plain: bool) -> Reason:
    """A `plain` call is a padded batch, with no argument that PyTorch lacks."""
    if reason := any_layer(input, weights[0], stock):
        return reason
    if not plain or _is_compiling() or not _C.has_bfloat16_tiles():
        return None
    gates, width = weights[1].shape
    is_large = gates == 4 * width >= 512 and math.prod(input.shape[:-1]) > 16
    narrow = (autocast_dtype(input) or input.dtype) is torch.bfloat16
    if is_large and narrow and type(input) is Tensor and input.is_cpu:
        return "only PyTorch has kernels for this CPU's bfloat16 tiles (AMX)"
    return None


def stock_lstm_operands(input: Tensor, state: Any, weights: Sequence[Any], *axes: int) -> Reason:
    """Whether an LSTM's or a cell's operands agree. A state has these `axes` before its last."""
    dtype, state = autocast_dtype(input) or input.dtype, state or ()
    if dtype not in FLOATS or weights[1].dim() != 2:
        return REFUSED
    gates, width = weights[1].shape
    shapes = [(*axes, width), (*axes, gates // 4)] if state else []
    if weights[0].shape != (gates, input.shape[-1]) or [t.shape for t in state] != shapes:
        return REFUSED
    for tensor in *state, weights[0]:
        if tensor.dtype is not dtype and autocast_dtype(tensor) is not dtype:
            return REFUSED
    return None


def are_lstm_weights(weights: Sequence[Tensor], bias: bool, layers: int, directions: int) -> bool:
    """Whether they are those of such a stack, in one dtype."""
    if min(layers, len(weights) - 1) < 1 or weights[0].dim() != 2 or weights[1].dim() != 2:
        return False
    (gates, features), width, shapes = weights[0].shape, weights[1].shape[1], []
    for layer in range(layers):
        own = [(gates, directions * width if layer else features), (gates, width)]
        shapes += (
            own + [(gates,)] * 2 * bias + [(width, gates // 4)] * (gates != 4 * width)
        ) * directions
    same = all(weight.dtype is weights[0].dtype for weight in weights)
    return (
        same and gates % 4 == 0 < gates * features * width and [w.shape for w in weights] == shapes
    )


def stock_lstm(input: Tensor, batch_sizes: Tensor | None, state: Any, stack: Stack) -> Reason:
    """For ``torch.lstm``, on time-major or packed input."""
    weights, count = stack.weights, stack.layers * stack.directions
    if len(state) != 2 or not are_lstm_weights(weights, stack.bias, stack.layers, stack.directions):
        return REFUSED
    if reason := lstm(input, weights, stock=True, plain=batch_sizes is None):
        return reason
    if input.dim() != (3 if batch_sizes is None else 2) or not len(input):
        return REFUSED
    batch = input.shape[1] if batch_sizes is None else int(batch_sizes[0])
    return stock_lstm_operands(input, state, weights, count, batch)


def stock_lstm_cell(input: Any, state: Any, weights: Sequence[Any]) -> Reason:
    if reason := any_layer(input, weights[0], stock=True):
        return reason
    if input.dim() not in (1, 2) or not isinstance(state, tuple | list | None):
        return REFUSED
    return stock_lstm_operands(input, state, weights, *input.shape[:-1])


def stock_ctc_loss(
    log_probs: Tensor, targets: Tensor, input_lengths: Any, target_lengths: Any, blank: int
) -> Reason:
    """For PyTorch's function, which gives a loss for targets that ours refuses."""
    if reason := any_layer(log_probs, stock=True):
        return reason
    if (
        log_probs.dim() not in (2, 3)
        or log_probs.dtype not in FLOATS
        or targets.dim() not in (1, 2)
    ):
        return REFUSED
    frames, classes = log_probs.shape[0], log_probs.shape[-1]
    if not 0 <= blank < classes:
        return REFUSED
    lengths = input_lengths, target_lengths
    batch, width = log_probs.shape[1] if log_probs.dim() == 3 else 1, targets.shape[-1]
    ends, counts = (torch.as_tensor(each, device="cpu").flatten().tolist() for each in lengths)
    if len(ends) != batch or len(counts) != batch or any(type(n) is not int for n in ends + counts):
        return REFUSED
    if min(ends + counts, default=0) < 0 or max(ends, default=0) > frames:
        return REFUSED
    if targets.dim() == 1:
        rows, counts = [targets.tolist()], [sum(counts)]
        if counts != [width]:
            return REFUSED
    elif len(rows := targets.tolist()) != batch or max(counts, default=0) > width:
        return REFUSED
    labels = set().union(*(row[:count] for row, count in zip(rows, counts, strict=True)))
    if blank in labels or not all(0 <= label < classes and label % 1 == 0 for label in labels):
        return "a target holds the blank, or a label that is no class"
    return None
