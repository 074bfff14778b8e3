"""Our raw ops in plain ATen, for exported programs that are to run without torchops."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torchops._native import ops
from torchops._wiring.definitions import as_tuple
from torchops._wiring.function import NativeFunction
from torchops.ops.beam import WRAP_MODES
from torchops.ops.ctc import CTCLoss
from torchops.ops.fft_conv.functions import direct, evenly_padded
from torchops.ops.lstm.call import LayerCall
from torchops.ops.lstm.first_schema import LSTM, upgraded
from torchops.reference import beam, lstm, lstm_cell
from torchops.routing import stock

_WEIGHTS = "weight_ih", "weight_hh", "bias", "weight_hr"


def decompositions() -> dict[Any, Callable[..., Any]]:
    """For ``ExportedProgram.run_decompositions``: every op that a layer of `torchops.nn` leaves in
    a program, `lstm_cell` and the two FFT products."""
    table: dict[Any, Callable[..., Any]] = {
        ops.conv3d: _conv3d,
        ops.conv3d_input: _conv3d_input,
        ops.ctc_loss: CTCLoss.reference,  # unrolled: aten.ctc_loss cannot be exported
        ops.fft_conv: lambda *args: direct(args[3:], *args[:3]),
        ops.lstm: lambda *args: _lstm(*upgraded(args)),
        ops.lstm_cell: lstm_cell.lstm_cell,
        ops.lstm_layer: _lstm,
        ops.multi_batch_beam: _beam,
    }
    kinds: list[type[NativeFunction]] = [*NativeFunction.__subclasses__(), LSTM]
    for kind in kinds:
        if kind.lowering:
            table[getattr(ops, kind.op)] = kind.lowering
        if kind.saving_op and (lower := table.get(getattr(ops, kind.op))):  # as `apply` leaves it
            table[getattr(ops, kind.saving_op)] = partial(_with_empty_workspace, lower)
    return {packet.default: function for packet, function in table.items()}


def _with_empty_workspace(lower: Callable[..., Any], *args: Any) -> tuple[Tensor, ...]:
    return *as_tuple(lower(*args)), torch.empty(0)


def _in_format(result: Tensor, channels_last: bool) -> Tensor:
    """The program's views were recorded for these strides."""
    layout = torch.channels_last_3d if channels_last else torch.contiguous_format
    return result.clone(memory_format=layout) if channels_last else result.contiguous()


def _conv3d(input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    stride, padding, dilation, groups, _, channels_last = options
    padded, even = evenly_padded(input, padding[:3], padding[-3:])
    return _in_format(F.conv3d(padded, weight, bias, stride, even, dilation, groups), channels_last)


def _conv3d_input(
    grad: Tensor, weight: Tensor, bias: Tensor | None, size: Sequence[int], *options: Any
) -> Tensor:
    stride, padding, dilation, groups, _, channels_last = options
    before, after = padding[:3], padding[-3:]
    if all(
        0 <= b - a < max(s, d) for b, a, s, d in zip(before, after, stride, dilation, strict=True)
    ):
        reaches = [
            (grad.shape[2 + i] - 1) * stride[i] + (weight.shape[2 + i] - 1) * dilation[i] + 1
            for i in range(3)
        ]
        extra = [int(size[2 + i] - reaches[i] + 2 * before[i]) for i in range(3)]
        result = F.conv_transpose3d(grad, weight, bias, stride, before, extra, groups, dilation)
        return _in_format(result, channels_last)
    whole = F.conv_transpose3d(grad, weight, None, stride, 0, 0, groups, dilation)
    ends = [(-before[i], size[2 + i] + before[i] - whole.shape[2 + i]) for i in (2, 1, 0)]
    result = F.pad(whole, [width for pair in ends for width in pair])
    return _in_format(result if bias is None else result + bias[:, None, None, None], channels_last)


def _lstm(*args: Any) -> tuple[Tensor, ...]:
    """As ``aten.lstm`` where that can do it, and otherwise unrolled."""
    layer = LayerCall.sized(args)
    rare = layer.input_reverse, layer.reset, layer.dropout
    is_padded = layer.input.dim() == 3 and not layer.packed
    if (
        layer.weight_ih is None
        or layer.reverse
        or layer.return_cells
        or not is_padded
        or any(t is not None for t in rare)
    ):
        return lstm.general_layer(*layer)
    both, weights = layer.weight_hh_reverse is not None, []
    for way in ("", "_reverse") if both else ("",):
        ih, hh, bias, hr = (getattr(layer, name + way) for name in _WEIGHTS)
        weights += [ih, hh] if bias is None else [ih, hh, bias, torch.zeros_like(bias)]
        weights += [] if hr is None else [hr]
    state: Any = layer.h0, layer.c0
    hx: Any = None if layer.h0 is None else [t if both else t[None] for t in state]
    options = stock.LSTMOptions(layer.bias is not None, 1, 0.0, True, both)
    live = stock.live_steps(layer.input, layer.lengths, layer.mask)
    output, h_n, c_n = stock.lstm(layer.input, hx, live, weights, options)
    return output, h_n if both else h_n[0], c_n if both else c_n[0], output.new_empty(0)


def _beam(array: Tensor, left: Any, right: Any, starts: Tensor, lengths: Tensor, *rest: Any) -> Any:
    width, wrap, *axes = rest
    pads = [0 if pad is None else pad for pad in (left, right)]
    options: Any = width, WRAP_MODES[not wrap], *pads, *axes
    return beam.multi_batch_beam(array, starts, lengths, *options).contiguous()
