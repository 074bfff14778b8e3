"""The ops that PyTorch builds from others: the LSTM, its cell, the CTC loss and PReLU. These are
taken above autograd, and get our own backward pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchops._wiring.private import is_wrapper, no_transforms, unwrap
from torchops._wiring.reasons import declined
from torchops.ops.ctc import REDUCTIONS, ctc_loss
from torchops.ops.lstm.stack import ALL_STEPS, Stack, run_cell, run_packed, run_stack
from torchops.routing import like_stock, rules

Results = tuple[Tensor, ...] | None


def _stack(
    weights: Sequence[Tensor], bias: bool, layers: int, dropout: float, training: bool, both: bool
) -> Stack:
    return Stack(weights, bias, layers, dropout if training else 0, 2 if both else 1)


def lstm(input: Tensor, state: Sequence[Tensor], *args: Any) -> Results:
    stack, batch_first = _stack(*args[:-1]), args[-1]
    x = input.transpose(0, 1) if batch_first and input.dim() == 3 else input
    if declined("lstm", rules.stock_lstm(x, None, state, stack)):
        return None
    output, *final = run_stack(stack, x, state[0], state[1], ALL_STEPS)
    return output.transpose(0, 1) if batch_first else output, *final


def packed_lstm(data: Tensor, batch_sizes: Tensor, state: Sequence[Tensor], *args: Any) -> Results:
    stack = _stack(*args)
    if declined("lstm", rules.stock_lstm(data, batch_sizes, state, stack)):
        return None
    return tuple(run_packed(stack, data, batch_sizes, state[0], state[1]))


def lstm_cell(input: Tensor, state: Sequence[Tensor], *parameters: Tensor | None) -> Results:
    weights = [each for each in parameters if each is not None]
    is_whole = input.dim() == len(state) == 2 and rules.are_lstm_weights(
        weights, len(weights) > 2, 1, 1
    )
    reason = rules.stock_lstm_cell(input, state, weights) if is_whole else rules.REFUSED
    if declined("lstm_cell", reason):
        return None
    return run_cell(input, state[0], state[1], weights)


def _values(operand: Any) -> Any:
    """Without the wrappers of torch.func."""
    while isinstance(operand, Tensor) and is_wrapper(operand):
        operand = unwrap(operand)
    return operand


def _ctc_reason(operands: Sequence[Any], blank: int, reduction: int, derives: bool) -> rules.Reason:
    values = [*map(_values, operands)]
    pairs = zip(operands, values, strict=True)
    if any(isinstance(a, Tensor) and a.shape != b.shape for a, b in pairs):
        return "under vmap, the targets cannot be checked"
    if reduction not in range(len(REDUCTIONS)) or values[0].element_size() < 4:
        return rules.REFUSED
    if values[1].dtype not in (torch.int32, torch.int64) or 0 in values[0].shape:
        return rules.REFUSED
    with no_transforms():
        if reason := rules.stock_ctc_loss(*values, blank):  # type: ignore[call-arg]
            return reason
        if derives and not like_stock.are_normalised(values[0]):
            return (
                "the scores are not log-probabilities, so PyTorch's gradient is another than ours"
            )
    return None


def ctc(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: int = 1,
    zero_infinity: bool = False,
) -> Tensor | None:
    """PyTorch's gradient includes that of a log-softmax, as ours does with `normalize`."""
    operands = log_probs, targets, input_lengths, target_lengths
    derives = torch.is_grad_enabled() and log_probs.requires_grad
    if declined("ctc_loss", _ctc_reason(operands, blank, reduction, derives)):
        return None
    loss = ctc_loss(*operands, blank, REDUCTIONS[reduction], zero_infinity, normalize=derives)
    if derives and not zero_infinity and not _values(loss).isfinite().all():
        declined("ctc_loss", "a target cannot fit, where PyTorch's gradient is NaN and ours 0")
        return None
    return loss
