"""The Function of `blstm`: `LSTMLayer` with only the arguments that it needs for that."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from torchops._arguments import Discrete, as_discrete, check_either, check_optional, check_tensor
from torchops._wiring.function import NativeFunction
from torchops.ops.lstm.call import OF_INPUT, OPERANDS, LayerCall
from torchops.ops.lstm.functions import LSTMLayer, layer_gradients
from torchops.ops.lstm.operands import NARROW, State, count_live_steps, split_state, widen

_OP = "blstm"
_FIELDS = "input", "input_reverse", "weight_hh", "weight_hh_reverse", "h0", "c0"
_PLACES = [LayerCall._fields.index(name) for name in _FIELDS]


def spread(values: Sequence[Any], missing: Any = None) -> list[Any]:
    """Moves what belongs to the first six arguments to its place among a layer's operands."""
    found = [missing] * OPERANDS
    for place, value in zip(_PLACES, values, strict=False):
        found[place] = value
    return found


def check_operands(*operands: Tensor) -> None:
    for name, tensor in zip(
        ("gates_fwd", "gates_bwd", "weight_fwd", "weight_bwd"), operands, strict=True
    ):
        check_tensor(_OP, name, tensor)


def _as_layer(args: Sequence[Any]) -> LayerCall:
    lengths, mask, reset, return_cells, frames, rows = args[len(_FIELDS) :]
    return LayerCall(*spread(args), lengths, mask, reset, None, False, return_cells, frames, rows)  # type: ignore[call-arg]


class BLSTM(NativeFunction):
    """The Function of `torchops.blstm`.

    ``apply(gates_fwd, gates_bwd, weight_fwd, weight_bwd, h0, c0, lengths, mask, reset,
    return_cells)`` returns ``output, h_n, c_n`` and, with `return_cells`, the cells. The tensors up
    to `c0` get gradients; the others and the option get None.
    """

    op, saving_op = LSTMLayer.op, LSTMLayer.saving_op
    tensor_count, differentiable = 9, range(len(_FIELDS))

    @classmethod
    def apply(
        cls,
        gates_fwd: Tensor,
        gates_bwd: Tensor,
        weight_fwd: Tensor,
        weight_bwd: Tensor,
        h0: Tensor | None = None,
        c0: Tensor | None = None,
        lengths: Discrete | None = None,
        mask: Discrete | None = None,
        reset: Discrete | None = None,
        return_cells: bool = False,
        *,
        state: State | None = None,
    ) -> tuple[Tensor, ...]:
        check_operands(gates_fwd, gates_bwd, weight_fwd, weight_bwd)
        check_either(_OP, state=state, h0=h0, c0=c0)
        if state is not None:
            h0, c0 = split_state(_OP, "state", state)
        check_optional(_OP, h0=h0, c0=c0)
        operands: Sequence[Any] = gates_fwd, gates_bwd, weight_fwd, weight_bwd, h0, c0
        operands, narrow = widen(_OP, operands) if gates_fwd.dtype in NARROW else (operands, None)
        steps = {"lengths": lengths, "mask": mask, "reset": reset}
        discrete = [as_discrete(_OP, name, value) for name, value in steps.items()]
        live = count_live_steps(gates_fwd, weight_fwd, *discrete[:2])
        sizes = (OF_INPUT, OF_INPUT) if live is None else (len(gates_fwd), live)
        results = cls.run(*operands, *discrete, return_cells, *sizes)[: 3 + bool(return_cells)]
        return tuple(result.to(narrow) for result in results) if narrow else results

    @classmethod
    def as_op(cls, *args: Any) -> Any:
        return LSTMLayer.as_op(*_as_layer(args))

    @staticmethod
    def forward(
        gates_fwd: Tensor,
        gates_bwd: Tensor,
        weight_fwd: Tensor,
        weight_bwd: Tensor,
        h0: Tensor | None,
        c0: Tensor | None,
        lengths: Tensor | None,
        mask: Tensor | None,
        reset: Tensor | None,
        return_cells: bool,
        frames: int,
        rows: int,
    ) -> tuple[Tensor, ...]:
        operands = gates_fwd, gates_bwd, weight_fwd, weight_bwd, h0, c0
        layer: Any = _as_layer((*operands, lengths, mask, reset, return_cells, frames, rows))
        return LSTMLayer.forward(*layer)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        LSTMLayer.setup_context(ctx, _as_layer(inputs), output)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        found = layer_gradients(ctx, grads, spread(ctx.needs_input_grad, False))
        return *(found[place] for place in _PLACES), *[None] * 6

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        return LSTMLayer.jvp(ctx, *spread(tangents))
