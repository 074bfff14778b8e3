"""The arguments of the LSTM's raw op, by name."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

OF_INPUT = -1  # as both `frames` and `rows`: every step of a padded input


class LayerCall(NamedTuple):
    """Those of `LSTMLayer.apply` and of the raw op, in their order. `weight_hh` is required."""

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
    dropout: Tensor | None = None
    reverse: bool = False
    return_cells: bool = False
    frames: int = OF_INPUT
    rows: int = OF_INPUT  # of packed arrays, and of what is saved
    packed: bool = False  # whether the results are
    bfloat16: bool = False

    @classmethod
    def sized(cls, args: Sequence[Any]) -> "LayerCall":
        """With the numbers that `OF_INPUT` stands for."""
        call = cls(*args)
        if type(call.frames) is not int or call.frames != OF_INPUT:
            return call
        frames, batch = call.input.shape[:2]
        return call._replace(frames=frames, rows=frames * batch)


RESULTS = 4  # output, h_n, c_n and cells
PER_DIRECTION = LayerCall._fields.index("input_reverse")
OPERANDS = LayerCall._fields.index("lengths")  # the arguments that have gradients
TENSORS = LayerCall._fields.index("reverse")


class GradientCall(NamedTuple):
    """Those of the backward op, which takes them flat."""

    grads: Sequence[Tensor | None]  # of the results
    saved: Tensor
    layer: LayerCall
    wanted: list[int]  # the operands that want a gradient; the op takes a bit for each

    @classmethod
    def of(cls, args: Sequence[Any]) -> "GradientCall":
        saved, *layer, bits = args[RESULTS:]
        wanted = [index for index in range(OPERANDS) if bits >> index & 1]
        return cls(args[:RESULTS], saved, LayerCall.sized(layer), wanted)
