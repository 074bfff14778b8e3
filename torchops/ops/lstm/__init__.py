"""The LSTM recurrence, in one direction or two.

A call goes from here, or from a module through stack.py, to `LSTMLayer` in functions.py.
"""

from collections.abc import Sequence
from typing import Any, Literal, overload

from torch import Tensor

from torchops._arguments import Discrete, as_discrete, check_tensor
from torchops.ops.lstm.bidirectional import check_operands, spread
from torchops.ops.lstm.call import OF_INPUT
from torchops.ops.lstm.functions import run_layer
from torchops.ops.lstm.operands import State, count_live_steps, split_state, widen

Results = tuple[Tensor, State]
ResultsWithCells = tuple[Tensor, State, Tensor]


def _recur(
    operands: Sequence[Any],
    steps: tuple[Any, ...],
    reverse: bool,
    return_cells: bool,
    narrow: Any,
) -> Results | ResultsWithCells:
    """`operands` and `steps` are a `LayerCall`'s tensors, up to `c0` and from `lengths` to `reset`.
    Naming them would take a twentieth of a small call."""
    gates, weight_hh, (lengths, mask, _) = operands[0], operands[3], steps
    frames = rows = OF_INPUT
    if (live := count_live_steps(gates, weight_hh, lengths, mask)) is not None:
        frames, rows = len(gates), live
    results = run_layer(*operands, *steps, None, reverse, return_cells, frames, rows, False, False)
    output, h_n, c_n, cells = [result.to(narrow) for result in results] if narrow else results
    return (output, (h_n, c_n), cells) if return_cells else (output, (h_n, c_n))


def _steps(op: str, lengths: Any, mask: Any, reset: Any) -> tuple[Tensor | None, ...]:
    return (
        None if lengths is None else as_discrete(op, "lengths", lengths),
        None if mask is None else as_discrete(op, "mask", mask),
        None if reset is None else as_discrete(op, "reset", reset),
    )


@overload
def lstm(
    gates: Tensor,
    weight_hh: Tensor,
    state: State | None = ...,
    *,
    lengths: Discrete | None = ...,
    mask: Discrete | None = ...,
    reverse: bool = ...,
    reset: Discrete | None = ...,
    return_cells: Literal[False] = ...,
) -> Results: ...
@overload
def lstm(
    gates: Tensor,
    weight_hh: Tensor,
    state: State | None = ...,
    *,
    lengths: Discrete | None = ...,
    mask: Discrete | None = ...,
    reverse: bool = ...,
    reset: Discrete | None = ...,
    return_cells: Literal[True],
) -> ResultsWithCells: ...
@overload
def lstm(
    gates: Tensor,
    weight_hh: Tensor,
    state: State | None = ...,
    *,
    lengths: Discrete | None = ...,
    mask: Discrete | None = ...,
    reverse: bool = ...,
    reset: Discrete | None = ...,
    return_cells: bool,
) -> Results | ResultsWithCells: ...
def lstm(
    gates: Tensor,
    weight_hh: Tensor,
    state: State | None = None,
    *,
    lengths: Discrete | None = None,
    mask: Discrete | None = None,
    reverse: bool = False,
    reset: Discrete | None = None,
    return_cells: bool = False,
) -> Results | ResultsWithCells:
    """Runs the LSTM recurrence. Returns ``output, (h_n, c_n)``, with `output` (T, B, H).

    Args:
        gates: (T, B, 4H), the input projection plus bias, in the order i, f, g, o.
        weight_hh: (4H, H).
        state: ``(h0, c0)``, each (B, H). By default zero.
        lengths: (B,), in any order and possibly 0.
        mask: (T, B). A step with 0 is skipped: h and c pass through it and its output is zero.
        reverse: go from each sequence's end to its start. `gates` stays in natural order.
        reset: (T, B). A step with 1 starts from a zero state, unless it is skipped.
        return_cells: also return, third, the (T, B, H) cell state of every step.
    """
    if not type(gates) is type(weight_hh) is Tensor:
        check_tensor("lstm", "gates", gates)
        check_tensor("lstm", "weight_hh", weight_hh)
    h0, c0 = (None, None) if state is None else split_state("lstm", "state", state)
    (gates, weight_hh, h0, c0), narrow = widen("lstm", (gates, weight_hh, h0, c0))
    operands = gates, None, None, weight_hh, None, None, None, None, None, None, h0, c0
    return _recur(operands, _steps("lstm", lengths, mask, reset), reverse, return_cells, narrow)


@overload
def blstm(
    gates_fwd: Tensor,
    gates_bwd: Tensor,
    weight_fwd: Tensor,
    weight_bwd: Tensor,
    state: State | None = ...,
    *,
    lengths: Discrete | None = ...,
    mask: Discrete | None = ...,
    reset: Discrete | None = ...,
    return_cells: Literal[False] = ...,
) -> Results: ...
@overload
def blstm(
    gates_fwd: Tensor,
    gates_bwd: Tensor,
    weight_fwd: Tensor,
    weight_bwd: Tensor,
    state: State | None = ...,
    *,
    lengths: Discrete | None = ...,
    mask: Discrete | None = ...,
    reset: Discrete | None = ...,
    return_cells: Literal[True],
) -> ResultsWithCells: ...
@overload
def blstm(
    gates_fwd: Tensor,
    gates_bwd: Tensor,
    weight_fwd: Tensor,
    weight_bwd: Tensor,
    state: State | None = ...,
    *,
    lengths: Discrete | None = ...,
    mask: Discrete | None = ...,
    reset: Discrete | None = ...,
    return_cells: bool,
) -> Results | ResultsWithCells: ...
def blstm(
    gates_fwd: Tensor,
    gates_bwd: Tensor,
    weight_fwd: Tensor,
    weight_bwd: Tensor,
    state: State | None = None,
    *,
    lengths: Discrete | None = None,
    mask: Discrete | None = None,
    reset: Discrete | None = None,
    return_cells: bool = False,
) -> Results | ResultsWithCells:
    """Runs `lstm` in both directions at once. Returns ``output, (h_n, c_n)``.

    Both directions take their gates in natural time order. `output` is (T, B, 2H), forward half
    first, and each part of a state is (2, B, H).
    """
    check_operands(gates_fwd, gates_bwd, weight_fwd, weight_bwd)
    h0, c0 = split_state("blstm", "state", state)
    given, narrow = widen("blstm", (gates_fwd, gates_bwd, weight_fwd, weight_bwd, h0, c0))
    operands = spread(given)
    return _recur(operands, _steps("blstm", lengths, mask, reset), False, return_cells, narrow)
