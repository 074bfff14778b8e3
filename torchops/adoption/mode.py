"""Sends calls of PyTorch's functions to our kernels, without changing any model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from inspect import signature
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from torchops._wiring.private import tree_leaves
from torchops._wiring.reasons import declined
from torchops.adoption.transformers import sparing_fast_paths
from torchops.ops.conv3d import Algorithm, algorithm_number, conv3d, conv_transpose3d
from torchops.ops.ctc import REDUCTIONS, ctc_loss
from torchops.ops.lstm.stack import ALL_STEPS, Stack, run_cell, run_packed, run_stack
from torchops.routing import like_stock, rules, volume_calls, volume_rules


@contextmanager
def accelerated(*, algorithm: Algorithm = "auto") -> Iterator[None]:
    """Inside it, this thread's calls of ``F.conv3d``, ``F.conv_transpose3d``, ``F.ctc_loss``, of
    the stock LSTM and its cell, and of the layers between 3D convolutions run on our kernels. It is
    also a decorator.

    A call that ours cannot take faithfully goes to PyTorch. `algorithm` goes to each convolution.
    """
    algorithm_number("accelerated", algorithm)
    mode = _Accelerated(algorithm)
    with sparing_fast_paths(mode), mode:
        yield


class _Accelerated(TorchFunctionMode):
    """Each method takes the arguments of the function that it stands for, and may decline with
    None."""

    def __init__(self, algorithm: Algorithm) -> None:
        super().__init__()
        self.algorithm = algorithm

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _OURS:
            op, ours = _OURS[function]
            tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
            reason = rules.any_function(
                tensors, [k for k in kwargs if k not in _KEYWORDS[function]]
            )
            result = None if declined(op, reason) else ours(self, *args, **kwargs)
            if result is not None:
                return result
        elif function is F.max_pool3d_with_indices:
            declined("max_pool3d", volume_rules.NO_INDICES)
        return function(*args, **kwargs)

    def _convolve(
        self,
        function: Callable[..., Tensor],
        input: Tensor,
        weight: Tensor,
        bias: Any,
        **layer: Any,
    ) -> Tensor | None:
        geometry = [layer[name] for name in ("stride", "padding", "dilation")]
        groups, extra = layer["groups"], layer.get("output_padding")
        reason = rules.stock_convolution(input, weight, bias, *geometry, groups, extra)
        if declined("conv3d", reason):
            return None
        stride, padding, dilation, extra = (
            value if isinstance(value, str | None) else rules.for_each_axis(value)
            for value in (*geometry, extra)
        )
        layout = like_stock.memory_format(input, weight, stride, padding, dilation, groups, extra)
        return function(
            input, weight, bias, **layer, algorithm=self.algorithm, memory_format=layout
        )

    def conv3d(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor | None:
        layer = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        return self._convolve(conv3d, input, weight, bias, **layer)

    def conv_transpose3d(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
    ) -> Tensor | None:
        layer = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        layer["output_padding"] = output_padding
        return self._convolve(conv_transpose3d, input, weight, bias, **layer)

    def ctc_loss(
        self,
        log_probs: Tensor,
        targets: Tensor,
        input_lengths: Any,
        target_lengths: Any,
        blank: int = 0,
        reduction: Any = "mean",
        zero_infinity: bool = False,
    ) -> Tensor | None:
        if reduction in range(len(REDUCTIONS)):  # as torch.ctc_loss has it
            reduction = REDUCTIONS[reduction]
        reason = rules.stock_ctc_loss(log_probs, targets, input_lengths, target_lengths, blank)
        if declined("ctc_loss", reason if reduction in REDUCTIONS else rules.REFUSED):
            return None
        arguments = log_probs, targets, input_lengths, target_lengths, blank, reduction
        normalize = like_stock.comes_from_log_softmax(log_probs)
        return ctc_loss(*arguments, zero_infinity, normalize=normalize)

    def lstm(self, input: Tensor, *rest: Any) -> tuple[Tensor, ...] | None:
        """The batch sizes of a packed input come second, and `batch_first` of any other last."""
        sizes = rest[0] if isinstance(rest[0], Tensor) else None
        (h0, c0), weights, bias, layers, dropout, training, both = (
            rest[:-1] if sizes is None else rest[1:]
        )
        batch_first = sizes is None and rest[-1]
        x = input.transpose(0, 1) if batch_first else input

        stack = Stack(weights, bias, layers, dropout if training else 0, 2 if both else 1)
        if declined(
            "lstm", rules.stock_lstm(x, sizes, (h0, c0), weights, layers * stack.directions)
        ):
            return None
        if sizes is not None:
            return tuple(run_packed(stack, x, sizes, h0, c0))
        output, *state = run_stack(stack, x, h0, c0, ALL_STEPS)
        return output.transpose(0, 1) if batch_first else output, *state

    def lstm_cell(
        self,
        input: Tensor,
        hx: Sequence[Tensor],
        w_ih: Tensor,
        w_hh: Tensor,
        b_ih: Any = None,
        b_hh: Any = None,
    ) -> tuple[Tensor, ...] | None:
        weights = [w_ih, w_hh] if b_ih is None else [w_ih, w_hh, b_ih, b_hh]
        is_whole = input.dim() == 2 and (b_ih is None) == (b_hh is None)
        reason = rules.stock_lstm_cell(input, hx, weights) if is_whole else rules.REFUSED
        if declined("lstm_cell", reason):
            return None
        return run_cell(input, hx[0], hx[1], weights)


def _without_mode(function: Callable[..., Any]) -> Callable[..., Any]:
    return wraps(function)(lambda _, *args, **kwargs: function(*args, **kwargs))


_OURS: dict[Any, tuple[str, Callable[..., Any]]] = {
    torch.conv3d: ("conv3d", _Accelerated.conv3d),
    torch.conv_transpose3d: ("conv3d", _Accelerated.conv_transpose3d),
    F.ctc_loss: ("ctc_loss", _Accelerated.ctc_loss),
    torch.ctc_loss: ("ctc_loss", _Accelerated.ctc_loss),
    torch.lstm: ("lstm", _Accelerated.lstm),
    torch.lstm_cell: ("lstm_cell", _Accelerated.lstm_cell),
    F.batch_norm: ("volume_norm", _without_mode(volume_calls.batch_norm)),
    F.max_pool3d: ("max_pool3d", _without_mode(volume_calls.max_pool3d)),
    F.interpolate: ("upsample3d", _without_mode(volume_calls.interpolate)),
    F.group_norm: ("volume_norm", _without_mode(volume_calls.group_norm)),
    F.instance_norm: ("volume_norm", _without_mode(volume_calls.instance_norm)),
    F.prelu: ("prelu", _without_mode(volume_calls.prelu)),
    F.gelu: ("gelu", _without_mode(volume_calls.gelu)),
}
# A call with any other, such as `out`, is PyTorch's.
_KEYWORDS = {function: tuple(signature(ours).parameters) for function, (_, ours) in _OURS.items()}
