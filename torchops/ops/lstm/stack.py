"""Layers of LSTMs on top of each other, over a padded or a packed batch, or for a single step."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchops._native import _C, ops
from torchops._wiring.autocast import autocast_dtype
from torchops._wiring.autograd import for_plain_inference, is_plain_inference
from torchops._wiring.private import any_autocast_enabled, run_bare_kernel
from torchops.ops.lstm.call import OF_INPUT
from torchops.ops.lstm.cell import lstm_cell
from torchops.ops.lstm.functions import run_layer
from torchops.ops.lstm.operands import State, count_live_steps, narrow_dtype, widened

_OP = "nn.LSTM"
_PACKED_GOES_BY_STEPS = torch.__version__ < "2.13"  # in PyTorch, even with equal lengths
_FEWEST_BFLOAT16_UNITS = 64  # with fewer, the gates take longer than the products
_PAIRS, _WIDE = (tuple, list), (torch.float32, torch.float64)
_is_compiling = torch.compiler.is_compiling
_all_layers = for_plain_inference(ops._lstm_stack.default)


class Stack(NamedTuple):
    weights: Sequence[Tensor]  # in the order of torch.nn.LSTM's parameters
    bias: bool
    layers: int
    dropout: float  # 0 outside of training
    directions: int
    recurrent_dropout: float = 0.0  # likewise


class Steps(NamedTuple):
    """See `torchops.lstm`. The rest is for a PackedSequence."""

    lengths: Tensor | None = None
    mask: Tensor | None = None
    reset: Tensor | None = None
    frames: int | None = None
    order: Tensor | None = None  # its `sorted_indices`


ALL_STEPS = Steps()


def _direction(weights: Sequence[Tensor], bias: bool) -> tuple[Any, ...]:
    """weight_ih, the bias, weight_hh and weight_hr."""
    projection = weights[-1] if len(weights) % 2 else None
    return weights[0], weights[2] + weights[3] if bias else None, weights[1], projection


def _recurrent_factors(stack: Stack, batch: int, order: Tensor | None) -> Tensor | None:
    """A seed gives a sequence the same ones whether it is padded or packed."""
    if not stack.recurrent_dropout:
        return None
    weight_hh = stack.weights[1]
    shape = stack.layers * stack.directions, batch, weight_hh.shape[1]
    ones = torch.ones(shape, dtype=weight_hh.dtype, device=weight_hh.device)
    factors = F.dropout(ones, stack.recurrent_dropout)
    return factors if order is None else factors.index_select(1, order)


def _layer_by_layer(
    stack: Stack, x: Tensor, h0: Any, c0: Any, steps: Steps, return_cells: bool, bfloat16: bool
) -> tuple[Tensor, ...]:
    """Where the host knows the live steps, only those are saved and passed between layers."""
    weights, both, packed = stack.weights, stack.directions == 2, x.dim() == 2
    each = len(weights) // (stack.layers * stack.directions)
    lengths: Any = steps.lengths
    frames: Any = steps.frames if packed else x.shape[0]
    batch = lengths.shape[0] if packed else x.shape[1]
    live = x.shape[0] if packed else count_live_steps(x, weights[1], lengths, steps.mask)
    if live is not None and lengths is None:  # packed rows do not show the size of the batch
        lengths = torch.full((batch,), frames, device="cpu")
    factors = _recurrent_factors(stack, batch, steps.order)
    sizes = (OF_INPUT, OF_INPUT) if live is None else (frames, live)
    finals_h, finals_c = [], []
    for layer in range(stack.layers):
        if layer and stack.dropout:
            x = F.dropout(x, stack.dropout)
        at, is_last = layer * stack.directions * each, layer == stack.layers - 1
        first = _direction(weights[at : at + each], stack.bias)
        second = _direction(weights[at + each : at + 2 * each], stack.bias) if both else [None] * 4
        own = slice(2 * layer, 2 * layer + 2) if both else layer
        h, c, dropout = [None if t is None else t[own] for t in (h0, c0, factors)]
        tensors = x, *first, None, *second, h, c, lengths, steps.mask, steps.reset, dropout
        packs = packed or (live is not None and not is_last)
        options = False, return_cells and is_last, *sizes, packs, bfloat16
        x, h_n, c_n, cells = run_layer(*tensors, *options)
        finals_h.append(h_n)
        finals_c.append(c_n)
    joined = torch.cat if both else torch.stack
    return x, joined(finals_h), joined(finals_c), *[cells] * return_cells


def _result_dtypes(stack: Stack, input: Tensor, c0: Tensor | None, steps: Steps) -> Any:
    """Of h and c under autocast. On a CPU, PyTorch runs ragged and projected layers step by step,
    where only the products are narrow."""
    narrow = autocast_dtype(input)
    projected = len(stack.weights) // (stack.layers * stack.directions) % 2
    packed = input.dim() == 2 or (steps.frames is not None and _PACKED_GOES_BY_STEPS)
    if narrow is None or not ((projected or packed) and input.is_cpu):
        return None
    cell = torch.promote_types(narrow, (input if c0 is None else c0).dtype)
    return narrow if projected else cell, cell


def _run_layers(
    stack: Stack, x: Any, h0: Any, c0: Any, steps: Steps, return_cells: bool, narrow: Any
) -> Sequence[Tensor]:
    """Returns the output, h_n, c_n and, if asked for, the cells, each rounded at most once."""
    weights, bias, layers, dropout, directions, recurrent_dropout = stack
    bfloat16 = False
    if narrow:
        h0, c0 = widened((h0, c0))
        is_large = len(weights[1]) >= 4 * _FEWEST_BFLOAT16_UNITS
        bfloat16 = narrow is torch.bfloat16 and is_large and x.is_cpu
    simple = not (dropout or recurrent_dropout or return_cells)
    if simple and not _is_compiling() and is_plain_inference(x, h0, c0, *weights):
        stored = weights[0].dtype
        if all(w.dtype is stored for w in weights) if narrow else stored is x.dtype:
            options = bias, layers, directions == 2, bfloat16
            (x,) = widened([x]) if autocast_dtype(x) else [x]
            return run_bare_kernel(_all_layers, (x, weights, h0, c0, *steps[:3], *options))
    if narrow:
        x, *weights = widened((x, *weights))
        stack = stack._replace(weights=weights)
    return _layer_by_layer(stack, x, h0, c0, steps, return_cells, bfloat16)


def run_stack(
    stack: Stack, x: Tensor, h0: Any, c0: Any, steps: Steps, return_cells: bool = False
) -> Sequence[Tensor]:
    """`x` is (T, B, I), or packed rows. Returns the output, h_n, c_n and perhaps the cells."""
    narrow = narrow_dtype(_OP, (x, h0, c0, *stack.weights))
    results = _run_layers(stack, x, h0, c0, steps, return_cells, narrow)
    if narrow is None:
        return results
    of_h, of_c = _result_dtypes(stack, x, c0, steps) or (narrow, narrow)
    return [t.to(dtype) for t, dtype in zip(results, (of_h, of_h, of_c, of_c), strict=False)]


def run_at_once(
    x: Tensor, hx: Any, weights: Sequence[Tensor], bias: bool, layers: int, both: bool
) -> Any:
    """`run_stack` with no more Python than a frame of float32 inference can afford. An `x` of two
    axes is a cell's. None for any other call, and for a bad one, which the long way explains."""
    if hx is None:
        h0 = c0 = None
    elif type(hx) in _PAIRS and len(hx) == 2 and type(hx[0]) is type(hx[1]) is Tensor:
        h0, c0 = hx
    else:
        return None
    if (dtype := x.dtype) is not weights[0].dtype or dtype not in _WIDE or any_autocast_enabled():
        return None
    if not is_plain_inference(x, h0, c0, *weights):
        return None
    try:
        return run_bare_kernel(
            _all_layers, (x, weights, h0, c0, None, None, None, bias, layers, both, False)
        )
    except ValueError:
        return None


def run_packed(
    stack: Stack,
    data: Tensor,
    batch_sizes: Tensor,
    h0: Any,
    c0: Any,
    order: Tensor | None = None,
    return_cells: bool = False,
) -> Sequence[Tensor]:
    """The same for the rows of a PackedSequence. States are in its sorted order."""
    frames, batch = len(batch_sizes), int(batch_sizes[0])
    if (batch_sizes[1:] > batch_sizes[:-1]).any():
        raise ValueError(f"torchops.{_OP}: the batch_sizes of a PackedSequence must not grow")
    if batch_sizes[-1] < batch:
        lengths = torch.searchsorted(-batch_sizes, -torch.arange(batch, device="cpu"))
        steps = Steps(lengths, frames=frames, order=order)
        return run_stack(stack, data, h0, c0, steps, return_cells)
    padded, steps = data.unflatten(0, (frames, batch)), Steps(frames=frames, order=order)
    output, h_n, c_n, *cells = run_stack(stack, padded, h0, c0, steps, return_cells)
    return output.flatten(0, 1), h_n, c_n, *[each.flatten(0, 1) for each in cells]


def _has_faster_products() -> bool:
    """PyTorch's are MKL's, which reach the FMAs' limit on Intel's CPUs alone."""
    return _C.isa() == "avx512" and not _C.is_intel()


def _repays_packing(x: Tensor, weights: Sequence[Tensor]) -> bool:
    """Whether a cell's step with gradients is quicker as a layer than on PyTorch's products."""
    if not x.is_cpu or x.dtype not in _WIDE or any_autocast_enabled() or not _has_faster_products():
        return False
    return len(x) >= 4 and len(x) * (weights[0].numel() + weights[1].numel()) >= 1 << 22


def run_cell(x: Tensor, h: Tensor, c: Tensor, weights: Sequence[Tensor]) -> State:
    """One step on (B, features) tensors, with the parameters of ``torch.nn.LSTMCell``."""
    bias = len(weights) == 4
    if not _is_compiling() and (
        is_plain_inference(x, h, c, *weights) or _repays_packing(x, weights)
    ):
        narrow = narrow_dtype("nn.LSTMCell", (x, h, c, *weights))
        given = x.unsqueeze(0), h.unsqueeze(0), c.unsqueeze(0)
        _, h, c_n = _run_layers(Stack(weights, bias, 1, 0, 1), *given, ALL_STEPS, False, narrow)
        if narrow:
            dtype = torch.promote_types(narrow, c.dtype)
            h, c_n = h.to(dtype), c_n.to(dtype)
        return h.squeeze(0), c_n.squeeze(0)
    bias_ih, bias_hh = weights[2:] if bias else (None, None)
    gates = F.linear(x, weights[0], bias_ih) + F.linear(h, weights[1], bias_hh)
    if not x.is_cpu and autocast_dtype(c):  # where PyTorch narrows the whole step
        c = c.to(gates.dtype)
    return lstm_cell(gates, c)
