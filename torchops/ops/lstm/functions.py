"""The Functions of one LSTM layer, and of its gradients."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from torchops._native import ops
from torchops._wiring.autocast import to_float32
from torchops._wiring.autograd import wire
from torchops._wiring.function import NativeFunction, primals
from torchops._wiring.private import no_autocast, run_kernel
from torchops.ops.lstm import linearised
from torchops.ops.lstm.call import OPERANDS, RESULTS, TENSORS, GradientCall, LayerCall
from torchops.ops.lstm.operands import checked_fields
from torchops.reference import lstm as reference

# From this many on, gradients under vmap are quicker together in plain PyTorch than one by one.
_FEWEST_BATCHED_GRADIENTS = 16


def layer_gradients(
    ctx: Any, grads: Sequence[Tensor | None], needed: Sequence[bool]
) -> list[Tensor | None]:
    """Of a `LayerCall`'s operands."""
    *tensors, saved = ctx.saved_tensors
    bits = sum([1 << index for index in compress(range(OPERANDS), needed)])
    found = _backward(*grads[:RESULTS], saved, *tensors, *ctx.options, bits)
    return [grad if need else None for grad, need in zip(found, needed, strict=True)]


class LSTMLayer(NativeFunction):
    """The Function of `torchops.lstm`, of `torchops.blstm` and of each layer of `nn.LSTM`.

    ``apply(input, weight_ih, bias, weight_hh, weight_hr, input_reverse, weight_ih_reverse,
    bias_reverse, weight_hh_reverse, weight_hr_reverse, h0, c0, lengths, mask, reset, dropout,
    reverse, return_cells, frames, rows, packed, bfloat16)`` returns ``output, h_n, c_n, cells``,
    and a workspace for `backward`. The tensors up to `c0` get gradients; the others and the options
    get None.
    """

    op, saving_op = "lstm_layer", "lstm_layer_forward"
    tensor_count, differentiable = TENSORS, range(OPERANDS)
    autocast = staticmethod(to_float32)

    @classmethod
    def apply(cls, *args: Any, **named: Any) -> tuple[Tensor, ...]:
        return cls.run(*checked_fields(LayerCall, args, named))

    @staticmethod
    def forward(
        input: Tensor,
        weight_ih: Tensor | None,
        bias: Tensor | None,
        weight_hh: Tensor,
        weight_hr: Tensor | None,
        input_reverse: Tensor | None,
        weight_ih_reverse: Tensor | None,
        bias_reverse: Tensor | None,
        weight_hh_reverse: Tensor | None,
        weight_hr_reverse: Tensor | None,
        h0: Tensor | None,
        c0: Tensor | None,
        lengths: Tensor | None,
        mask: Tensor | None,
        reset: Tensor | None,
        dropout: Tensor | None,
        reverse: bool,
        return_cells: bool,
        frames: int,
        rows: int,
        packed: bool,
        bfloat16: bool,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        first = input, weight_ih, bias, weight_hh, weight_hr, input_reverse
        second = weight_ih_reverse, bias_reverse, weight_hh_reverse, weight_hr_reverse
        shared = h0, c0, lengths, mask, reset, dropout
        options = reverse, return_cells, frames, rows, packed, bfloat16
        return run_kernel(ops.lstm_layer_forward.default, first + second + shared + options)

    @staticmethod
    def fake(*args: Any) -> tuple[Tensor, ...]:
        layer = LayerCall.sized(args)
        input, lengths, weight_hh = layer.input, layer.lengths, layer.weight_hh
        assert weight_hh is not None
        batch = lengths.shape[0] if input.dim() == 2 and lengths is not None else input.shape[1]
        steps = (layer.rows,) if layer.packed else (layer.frames, batch)
        hidden, width = weight_hh.shape[0] // 4, weight_hh.shape[1]
        directions, leading = (1, ()) if layer.weight_hh_reverse is None else (2, (2,))
        saved_per_row = 16 * (5 * ((hidden + 15) // 16) + (width + 15) // 16)
        return (
            input.new_empty(*steps, directions * width),
            input.new_empty(*leading, batch, width),
            input.new_empty(*leading, batch, hidden),
            input.new_empty((*steps, directions * hidden) if layer.return_cells else (0,)),
            input.new_empty(directions * layer.rows * saved_per_row),
        )

    @staticmethod
    def reference(*args: Any) -> tuple[Tensor, ...]:
        return reference.general_layer(*LayerCall.sized(args))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        found = layer_gradients(ctx, grads, ctx.needs_input_grad[:OPERANDS])
        return *found, *[None] * (len(LayerCall._fields) - OPERANDS)

    @classmethod
    def jvp(cls, ctx: Any, *tangents: Tensor | None) -> Any:
        layer = LayerCall.sized((*primals(ctx)[:TENSORS], *ctx.options))
        with no_autocast():
            return *linearised.tangents(run_layer, layer, tangents[:OPERANDS]), None


class LSTMLayerGradients(NativeFunction):
    """Takes a `GradientCall`. A gradient that is not wanted comes back empty."""

    op, tensor_count = "lstm_layer_backward", RESULTS + 1 + TENSORS
    differentiable = (*range(RESULTS), *range(RESULTS + 1, RESULTS + 1 + OPERANDS))

    @staticmethod
    def forward(*args: Any) -> tuple[Tensor, ...]:
        return run_kernel(ops.lstm_layer_backward.default, args)

    @staticmethod
    def fake(*args: Any) -> tuple[Tensor, ...]:
        call = GradientCall.of(args)
        operands: Any = call.layer[:OPERANDS]
        shapes = (t.shape if index in call.wanted else (0,) for index, t in enumerate(operands))
        return tuple(map(call.layer.input.new_empty, shapes))

    @staticmethod
    def reference(*args: Any) -> tuple[Tensor, ...]:
        grads, _, layer, wanted = GradientCall.of(args)
        return linearised.gradients(run_layer, layer, grads, wanted)

    @classmethod
    def vmap(cls, info: Any, in_dims: tuple[Any, ...], *args: Any) -> Any:
        """The rows of a Jacobian share one forward pass."""
        shared = all(dim is None for dim in in_dims[RESULTS:])
        if not shared or info.batch_size < _FEWEST_BATCHED_GRADIENTS:
            return super().vmap(info, in_dims, *args)
        with no_autocast():
            return torch.vmap(cls.reference, in_dims)(*args), 0


run_layer, _backward = wire(LSTMLayer), wire(LSTMLayerGradients)
