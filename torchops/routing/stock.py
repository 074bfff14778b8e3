"""What our layers compute, in PyTorch's own ops.

All of it passes TorchScript, ``torch.fx`` and both ONNX exporters. So no branch depends on a value
or a size, and `weights` are flat, in the order of ``torch.nn.LSTM``'s parameters.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Proxy
from torch.nn.utils.rnn import PackedSequence

from torchops._wiring.private import assert_in_graph


class LSTMOptions(NamedTuple):
    """Those of ``torch.lstm``, in its order."""

    bias: bool
    layers: int
    dropout: float
    training: bool
    bidirectional: bool


def _state(
    input: Tensor, batch: int, hx: tuple[Tensor, Tensor] | None, weights: list[Tensor], count: int
) -> tuple[Tensor, Tensor]:
    width, hidden = weights[1].size(1), weights[1].size(0) // 4
    if hx is None:
        return input.new_zeros([count, batch, width]), input.new_zeros([count, batch, hidden])
    return hx[0], hx[1]


def _require(holds: bool, message: str) -> None:
    """``torch.lstm`` reads out of bounds where its module has not checked for it."""
    if not torch.jit.is_scripting():
        if isinstance(holds, Proxy):
            return assert_in_graph(holds, message)
        if isinstance(holds, Tensor):  # a trace keeps no checks, of a stock layer either
            return None
    if not holds:
        raise RuntimeError(message)


def _check_operands(
    input: Tensor,
    batch: int,
    hx: tuple[Tensor, Tensor] | None,
    weights: list[Tensor],
    options: LSTMOptions,
) -> None:
    """In stock's words."""
    _require(input.size(-1) == weights[0].size(1), "input.size(-1) must be equal to input_size")
    if hx is not None:
        count, gates = options.layers * (2 if options.bidirectional else 1), weights[1].size(0)
        axes = "(layers x directions, batch, features)"
        _check_size(hx[0], [count, batch, weights[1].size(1)], f"Expected hidden[0] size {axes}")
        _check_size(hx[1], [count, batch, gates // 4], f"Expected hidden[1] size {axes}")


def _check_size(tensor: Tensor, expected: list[int], message: str) -> None:
    _require(tensor.dim() == len(expected), message)
    for axis, size in enumerate(expected):
        _require(tensor.size(axis) == size, message)


def packed_lstm(
    input: PackedSequence,
    hx: tuple[Tensor, Tensor] | None,
    weights: list[Tensor],
    options: LSTMOptions,
) -> tuple[PackedSequence, tuple[Tensor, Tensor]]:
    data, batch_sizes, order, inverse = input
    bias, layers, dropout, training, both = options
    batch = int(batch_sizes[0]) if torch.jit.is_scripting() else batch_sizes[0]
    _check_operands(data, batch, hx, weights, options)  # type: ignore[arg-type]
    h, c = _state(data, batch, hx, weights, layers * (2 if both else 1))  # type: ignore[arg-type]
    if order is not None and hx is not None:
        h, c = h.index_select(1, order), c.index_select(1, order)
    output, h, c = torch.lstm(
        data, batch_sizes, [h, c], weights, bias, layers, dropout, training, both
    )
    if inverse is not None:
        h, c = h.index_select(1, inverse), c.index_select(1, inverse)
    return PackedSequence(output, batch_sizes, order, inverse), (h, c)


def lstm_cell(
    input: Tensor,
    hx: tuple[Tensor, Tensor] | None,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor | None,
    bias_hh: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """With or without a batch axis."""
    _require((input.dim() == 1) | (input.dim() == 2), "LSTMCell: Expected input to be 1D or 2D")
    x = torch.atleast_2d(input)
    if hx is None:
        h = c = x.new_zeros([x.size(0), weight_hh.size(1)])
    else:
        same_rank = (hx[0].dim() == input.dim()) & (hx[1].dim() == input.dim())
        _require(same_rank, "LSTMCell: hx and cx should have as many axes as the input")
        h, c = torch.atleast_2d(hx[0]), torch.atleast_2d(hx[1])
    state = torch.lstm_cell(x, [h, c], weight_ih, weight_hh, bias_ih, bias_hh)
    shape = input.shape[:-1] + weight_hh.shape[1:]
    return state[0].reshape(shape), state[1].reshape(shape)


def live_steps(input: Tensor, lengths: Tensor | None, mask: Tensor | None) -> Tensor | None:
    """(T, B) flags, or None if all steps are."""
    live = None if mask is None else mask.to(input.device) != 0
    if lengths is None:
        return live
    times = torch.arange(input.size(0), device=input.device).unsqueeze(1)
    within = times < lengths.to(input.device).long().reshape(1, -1)
    return within if live is None else within & live


def lstm(
    input: Tensor,
    hx: tuple[Tensor, Tensor] | None,
    live: Tensor | None,
    weights: list[Tensor],
    options: LSTMOptions,
) -> tuple[Tensor, Tensor, Tensor]:
    """`input` is (T, B, I). Returns the output, h_n and c_n."""
    bias, layers, dropout, training, both = options
    directions = 2 if both else 1
    h0, c0 = _state(input, input.size(1), hx, weights, layers * directions)
    if live is None:
        return torch.lstm(input, [h0, c0], weights, bias, layers, dropout, training, both, False)
    each = len(weights) // (layers * directions)
    finals_h, finals_c = [], []
    for layer in range(layers):
        if layer > 0 and training and dropout > 0:
            input = F.dropout(input, dropout)
        outputs = []
        for way in range(directions):
            at = layer * directions + way
            own, state = weights[at * each : (at + 1) * each], (h0[at : at + 1], c0[at : at + 1])
            output, h_n, c_n = masked_direction(input, state, live, own, bias, training, way == 1)
            outputs.append(output)
            finals_h.append(h_n)
            finals_c.append(c_n)
        input = torch.cat(outputs, 2)
    return input, torch.cat(finals_h), torch.cat(finals_c)


def any_lstm(
    input: Tensor,
    hx: tuple[Tensor, Tensor] | None,
    lengths: Tensor | None,
    mask: Tensor | None,
    batch_first: bool,
    weights: list[Tensor],
    options: LSTMOptions,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """With or without a batch axis."""
    _require((input.dim() == 2) | (input.dim() == 3), "LSTM: Expected input to be 2D or 3D")
    if hx is not None:
        same_rank = (hx[0].dim() == input.dim()) & (hx[1].dim() == input.dim())
        _require(same_rank, "hx and cx should have as many axes as the input")
    reshaped = _may_lack_batch(input)
    if lengths is None and mask is None and not reshaped:
        _check_operands(input, input.size(0 if batch_first else 1), hx, weights, options)
        return _dense_lstm(input, hx, weights, options, batch_first)
    if batch_first:
        input = input.transpose(0, -2)
        mask = None if mask is None else mask.transpose(0, -1)
    x = input
    if reshaped:
        x = _with_batch(input)
        mask = None if mask is None else mask.reshape(input.size(0), -1)
        if hx is not None:
            hx = _with_batch(hx[0]), _with_batch(hx[1])
    _check_operands(x, x.size(1), hx, weights, options)
    if lengths is not None:
        _require(lengths.numel() == x.size(1), "lengths must have one value for each sequence")
    if mask is not None:
        _check_size(mask, [x.size(0), x.size(1)], "mask must have a value for each step")
    output, h_n, c_n = lstm(x, hx, live_steps(x, lengths, mask), weights, options)
    if reshaped:
        output, h_n, c_n = _like(output, input), _like(h_n, input), _like(c_n, input)
    return output.transpose(0, -2) if batch_first else output, (h_n, c_n)


def _dense_lstm(
    input: Tensor,
    hx: tuple[Tensor, Tensor] | None,
    weights: list[Tensor],
    options: LSTMOptions,
    batch_first: bool,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Exactly stock's call: the ONNX exporter keeps a dynamic length only through that."""
    bias, layers, dropout, training, both = options
    h, c = _state(
        input, input.size(0 if batch_first else 1), hx, weights, layers * (2 if both else 1)
    )
    output, h, c = torch.lstm(
        input, [h, c], weights, bias, layers, dropout, training, both, batch_first
    )
    return output, (h, c)


def _may_lack_batch(input: Tensor) -> bool:
    if not torch.jit.is_scripting():
        if isinstance(input, Proxy):
            return True  # its rank is unknown
    return input.dim() == 2


def _with_batch(tensor: Tensor) -> Tensor:
    return tensor.reshape(tensor.size(0), -1, tensor.size(-1))


def _like(result: Tensor, input: Tensor) -> Tensor:
    """With the batch axis of `input`, if that has one."""
    return result.reshape(result.shape[:1] + input.shape[1:-1] + result.shape[-1:])


def masked_direction(
    input: Tensor,
    state: tuple[Tensor, Tensor],
    live: Tensor,
    weights: list[Tensor],
    bias: bool,
    training: bool,
    reverse: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Packing has sizes that depend on the data, which exporters refuse. Instead each sequence's
    live steps move to the front, in the order that they are taken. On the rest, one more feature
    shuts the input gate and opens the forget gate, so that c arrives unchanged."""
    times = torch.arange(input.size(0), device=input.device).unsqueeze(1)
    taken, count = live.long().cumsum(0), live.long().sum(0, keepdim=True)
    places = torch.where(live, count - taken if reverse else taken - 1, count + times - taken)
    places = places.unsqueeze(2)
    features = torch.cat(
        [input.masked_fill(~live.unsqueeze(2), 0), (~live).unsqueeze(2).to(input.dtype)], 2
    )
    features = torch.zeros_like(features).scatter(0, places.expand_as(features), features)

    push = torch.full_like(weights[0][:, :1], 1e4).reshape(4, -1, 1)
    column = torch.cat([-push[0], push[1], 0 * push[2], 0 * push[3]])
    own = [torch.cat([weights[0], column], 1)]
    own.extend(weights[1:])
    steps, _, c_n = torch.lstm(
        features, [state[0], state[1]], own, bias, 1, 0.0, training, False, False
    )
    h_n = torch.cat([state[0].to(steps.dtype), steps]).gather(
        0, count.unsqueeze(2).expand_as(state[0])
    )
    # Sizes come from the input, since the ONNX exporter forgets that those of `steps` may vary.
    output = steps.gather(0, places.expand(-1, -1, state[0].size(2)))
    return output.masked_fill(~live.unsqueeze(2), 0), h_n, c_n


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | None,
    target_lengths: Tensor | None,
    blank: int,
    batch_first: bool,
    reduction: str,
    zero_infinity: bool,
    normalize: bool,
) -> Tensor:
    if batch_first:
        log_probs = log_probs.movedim(-2, 0)
    if normalize:
        log_probs = log_probs.log_softmax(-1)
    if input_lengths is None:
        input_lengths = torch.ones_like(log_probs[..., 0], dtype=torch.int64).sum(0)
    if target_lengths is None:
        target_lengths = (targets >= 0).long().cumprod(-1).sum(-1)
    if blank < 0:
        blank = blank + log_probs.size(-1)
    return F.ctc_loss(
        log_probs,
        targets.long(),
        input_lengths,
        target_lengths,
        blank,
        reduction,
        zero_infinity,
    )
