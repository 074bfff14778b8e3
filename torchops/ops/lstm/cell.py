"""One fused LSTM step, for decoders that compute their own gate input."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from torchops._arguments import Discrete, as_discrete, check_tensor
from torchops._native import ops
from torchops._operands import batch_first
from torchops._wiring.autocast import Operands, autocast_dtype
from torchops._wiring.autograd import wire
from torchops._wiring.function import NativeFunction
from torchops._wiring.gradients import GradientsFunction, native_gradients
from torchops._wiring.private import run_kernel
from torchops.reference import lstm_cell as reference

_OP = "lstm_cell"


def _as_one_batch(
    call: Callable[..., Sequence[Tensor]], size: int, in_dims: Sequence[Any], args: Sequence[Any]
) -> tuple[tuple[Tensor, ...], int]:
    """Rows are independent, so vmap's axis joins the batch."""

    def joined(arg: Any, dim: int | None) -> Any:
        if not isinstance(arg, Tensor):
            return arg
        arg = batch_first(arg, dim, size)
        if arg.dim() < 2:
            raise ValueError(f"torchops.{_OP}: every tensor must have a batch axis, got a scalar")
        return arg.flatten(0, 1)

    results = call(*map(joined, args, in_dims))
    return tuple(rows.unflatten(0, (size, rows.shape[0] // size)) for rows in results), 0


def _promoted(operands: Operands) -> Operands:
    """Under autocast, a cell of another dtype than the gates becomes float32."""
    gates, cell = operands
    if cell.dtype != gates.dtype and autocast_dtype(gates) and autocast_dtype(cell):
        cell = cell.float()
    return gates, cell


class LSTMCell(NativeFunction):
    """The Function of `torchops.lstm_cell`.

    ``apply(gates, cell, mask)`` returns ``h, c``. `gates` and `cell` get gradients; `mask` gets
    None.
    """

    op = _OP
    tensor_count, differentiable = 3, (0, 1)
    autocast = staticmethod(_promoted)
    reference = staticmethod(reference.lstm_cell)

    @classmethod
    def apply(
        cls, gates: Tensor, cell: Tensor, mask: Discrete | None = None
    ) -> tuple[Tensor, Tensor]:
        check_tensor(_OP, "gates", gates)
        check_tensor(_OP, "cell", cell)
        return cls.run(gates, cell, as_discrete(_OP, "mask", mask))

    @staticmethod
    def forward(gates: Tensor, cell: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        return run_kernel(ops.lstm_cell.default, (gates, cell, mask))

    @staticmethod
    def fake(gates: Tensor, cell: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        return cell.new_empty(cell.shape), cell.new_empty(cell.shape)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return native_gradients(_backward, ctx, grads, 2)

    @classmethod
    def vmap(cls, info: Any, in_dims: tuple[Any, ...], *args: Any) -> Any:
        if not info.batch_size:
            return super().vmap(info, in_dims, *args)
        return _as_one_batch(_forward, info.batch_size, in_dims, args)


class LSTMCellGradients(GradientsFunction):
    of, result_count = LSTMCell, 2

    @classmethod
    def vmap(cls, info: Any, in_dims: tuple[Any, ...], *args: Any) -> Any:
        if not info.batch_size:
            return super().vmap(info, in_dims, *args)
        return _as_one_batch(_backward, info.batch_size, in_dims, args)


_forward, _backward = wire(LSTMCell), wire(LSTMCellGradients)


def lstm_cell(gates: Tensor, cell: Tensor, mask: Discrete | None = None) -> tuple[Tensor, Tensor]:
    """One LSTM step. Returns ``h, c``, each with the shape and dtype of `cell`.

    Args:
        gates: (B, 4H) in the order i, f, g, o, with the bias and the recurrent term added.
        cell: (B, H), in the dtype of `gates`, or in float32 beside 16-bit gates.
        mask: (B,). A row with 0 is skipped: its h is zero and its c is `cell`.
    """
    check_tensor(_OP, "gates", gates)
    check_tensor(_OP, "cell", cell)
    if cell.dtype != gates.dtype:
        gates, cell = _promoted((gates, cell))
    return _forward(gates, cell, None if mask is None else as_discrete(_OP, "mask", mask))
