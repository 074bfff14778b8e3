"""Sends calls of PyTorch's functions to our kernels, without changing any model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from torchops._wiring.private import in_checkpoint, tree_leaves
from torchops.adoption import like_stock, volume_layers
from torchops.adoption.cuda_wins import conv3d_kind, lstm_kind
from torchops.adoption.rule import cell_goes_to_pytorch, goes_to_pytorch, lstm_is_for_tiles
from torchops.ops.conv3d import Algorithm, algorithm_number, conv3d, conv_transpose3d
from torchops.ops.ctc import REDUCTIONS, ctc_loss
from torchops.ops.lstm_stack import ALL_STEPS, Stack, run_cell, run_packed, run_stack


@contextmanager
def accelerated(*, algorithm: Algorithm = "auto") -> Iterator[None]:
    """Inside it, this thread's calls of ``F.conv3d``, ``F.conv_transpose3d``, ``F.ctc_loss``, of
    the stock LSTM and its cell, and of the layers between 3D convolutions run on our kernels. It is
    also a decorator.

    A call that ours cannot take faithfully goes to PyTorch. `algorithm` goes to each convolution.
    """
    algorithm_number("accelerated", algorithm)
    with _Accelerated(algorithm):
        yield


def _triple(value: Any) -> Any:
    return (value,) * 3 if isinstance(value, int) else value


def _may_take(*arguments: Any) -> bool:
    if torch.compiler.is_compiling():
        return True
    if in_checkpoint():  # whose second pass, outside of this mode, must save the same tensors
        return False
    tensors = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)]
    return all(type(t) in (Tensor, nn.Parameter) and t.layout == torch.strided for t in tensors)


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
        if (ours := _OURS.get(function)) and _may_take(args, kwargs):
            try:
                if (result := ours(self, *args, **kwargs)) is not None:
                    return result
            except torch.OutOfMemoryError:
                raise
            except (ValueError, TypeError, IndexError):
                pass  # ours is stricter in places, and a caller may expect PyTorch's own error
        return function(*args, **kwargs)

    def _convolve(
        self,
        function: Callable[..., Tensor],
        input: Tensor,
        weight: Tensor,
        bias: Any,
        **layer: Any,
    ) -> Tensor | None:
        stride, padding, dilation = (_triple(layer[k]) for k in ("stride", "padding", "dilation"))
        groups, extra = layer["groups"], _triple(layer.get("output_padding"))

        def kind(*_: Tensor) -> str:
            plain = extra is None and {*stride, *dilation} == {1}
            return conv3d_kind(input, weight, groups, plain)

        if goes_to_pytorch(input, weight, kind if self.algorithm == "auto" else None):
            return None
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
        if goes_to_pytorch(log_probs) or blank < 0:
            return None
        if isinstance(reduction, int):  # as torch.ctc_loss has it
            reduction = REDUCTIONS[reduction]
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

        def kind(*_: Tensor) -> str:
            return lstm_kind(x, weights[1], len(x if sizes is None else sizes), h0.shape[1])

        stack = Stack(weights, bias, layers, dropout if training else 0, 2 if both else 1)
        # A reentrant checkpoint would run the call again on cuDNN, which draws other masks.
        if goes_to_pytorch(input, weights[0], kind) or (input.is_cuda and stack.dropout):
            return None
        if sizes is not None:
            return tuple(run_packed(stack, x, sizes, h0, c0)) if x.dim() == 2 else None
        if x.dim() != 3 or lstm_is_for_tiles(x, weights[1]):
            return None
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
        if cell_goes_to_pytorch(input, w_ih, True) or (b_ih is None) != (b_hh is None):
            return None
        h, c = hx
        if input.dim() != 2 or not h.shape == c.shape == (len(input), w_hh.shape[-1]):
            return None
        return run_cell(input, h, c, [w_ih, w_hh] if b_ih is None else [w_ih, w_hh, b_ih, b_hh])


def _without_mode(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *args, **kwargs: function(*args, **kwargs)


_OURS: dict[Any, Callable[..., Any]] = {
    torch.conv3d: _Accelerated.conv3d,
    torch.conv_transpose3d: _Accelerated.conv_transpose3d,
    F.ctc_loss: _Accelerated.ctc_loss,
    torch.ctc_loss: _Accelerated.ctc_loss,
    torch.lstm: _Accelerated.lstm,
    torch.lstm_cell: _Accelerated.lstm_cell,
    F.batch_norm: _without_mode(volume_layers.batch_norm),
    F.max_pool3d: _without_mode(volume_layers.max_pool3d),
    F.interpolate: _without_mode(volume_layers.interpolate),
    F.group_norm: _without_mode(volume_layers.group_norm),
    F.instance_norm: _without_mode(volume_layers.instance_norm),
    F.prelu: _without_mode(volume_layers.prelu),
    F.gelu: _without_mode(volume_layers.gelu),
}
