"""A layer without dropout, packing or bfloat16 products, as exported programs of versions 0.1 and
0.2 hold it and as `functions.LSTM` takes it. Each call becomes one of `LSTMLayer`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchops._native import ops
from torchops._wiring.private import TRANSFORMS_KEY
from torchops.ops.lstm.call import OPERANDS, RESULTS, TENSORS, LayerCall
from torchops.ops.lstm.functions import LSTMLayer
from torchops.ops.lstm.operands import checked_fields


class LSTMArguments(NamedTuple):
    """Those of `LSTM.apply`, in their order. `weight_hh` is required."""

    input: Tensor  # (T, B, I); without `weight_ih`, the (T, B, 4H) gates
    weight_ih: Tensor | None = None
    bias: Tensor | None = None
    weight_hh: Tensor | None = None
    weight_hr: Tensor | None = None
    input_reverse: Tensor | None = None  # by default `input`
    weight_ih_reverse: Tensor | None = None
    bias_reverse: Tensor | None = None
    weight_hh_reverse: Tensor | None = None  # adds a second direction
    weight_hr_reverse: Tensor | None = None
    h0: Tensor | None = None
    c0: Tensor | None = None
    lengths: Tensor | None = None
    mask: Tensor | None = None
    reset: Tensor | None = None
    reverse: bool = False
    return_cells: bool = False


def upgraded(args: Sequence[Any]) -> LayerCall:
    return LayerCall(**LSTMArguments(*args)._asdict())


class LSTM(LSTMLayer):
    """`LSTMLayer` on the fields of `LSTMArguments`, with the others at their defaults."""

    op, saving_op, tensor_count = "lstm", "lstm_forward", TENSORS - 1

    @classmethod
    def apply(cls, *args: Any, **named: Any) -> tuple[Tensor, ...]:
        return cls.run(*checked_fields(LSTMArguments, args, named))

    @staticmethod
    def forward(*args: Any) -> Any:
        return LSTMLayer.forward(*upgraded(args))  # type: ignore[arg-type]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        LSTMLayer.setup_context(ctx, upgraded(inputs), output)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return LSTMLayer.backward(ctx, *grads)[: len(LSTMArguments._fields)]


def _forward(*args: Any) -> Any:
    return ops.lstm_layer_forward.default(*upgraded(args))


def _backward(*args: Any) -> Any:
    grads_and_saved, layer, wanted = args[: RESULTS + 1], args[RESULTS + 1 : -1], args[-1]
    return ops.lstm_layer_backward.default(*grads_and_saved, *upgraded(layer), wanted)


_INPUTS = (
    "Tensor input, Tensor? weight_ih, Tensor? bias, Tensor weight_hh, Tensor? weight_hr, "
    "Tensor? input_reverse, Tensor? weight_ih_reverse, Tensor? bias_reverse, "
    "Tensor? weight_hh_reverse, Tensor? weight_hr_reverse, Tensor? h0, Tensor? c0, "
    "Tensor? lengths, Tensor? mask, Tensor? reset, bool reverse, bool return_cells"
)
_RESULTS = "Tensor output, Tensor h_n, Tensor c_n, Tensor cells"
_GRADS = "Tensor? grad_output, Tensor? grad_h_n, Tensor? grad_c_n, Tensor? grad_cells"
_GRADIENTS = ", ".join(["Tensor"] * OPERANDS)
_KERNELS = {
    f"lstm({_INPUTS}) -> ({_RESULTS})": lambda *args: ops.lstm_layer.default(*upgraded(args)),
    f"lstm_forward({_INPUTS}) -> ({_RESULTS}, Tensor saved)": _forward,
    f"lstm_backward({_GRADS}, Tensor saved, {_INPUTS}, int wanted) -> ({_GRADIENTS})": _backward,
}

_library = torch.library.Library("torchops", "FRAGMENT")
for _schema, _kernel in _KERNELS.items():
    _name = _library.define(_schema)
    _library.impl(_name, _kernel, "CompositeImplicitAutograd")
    _library.impl(_name, _kernel, TRANSFORMS_KEY)
