"""The LSTM and its cell."""

from collections.abc import Iterator

import torch
from torch import Tensor

import torchops
from torchops._self_check import Check, Shapes, same_call
from torchops.ops.lstm.call import LayerCall
from torchops.ops.lstm.functions import LSTMLayer
from torchops.reference import lstm_cell


def checks() -> Iterator[Check]:
    lengths = torch.tensor([20, 9, 14])

    def ours(*x: Tensor) -> object:
        return torchops.blstm(x[0], x[1], x[2], x[3], lengths=lengths)

    def reference(*x: Tensor) -> object:
        layer = LayerCall(
            x[0], input_reverse=x[1], weight_hh=x[2], weight_hh_reverse=x[3], lengths=lengths
        )
        return LSTMLayer.reference(*layer)[:3]

    for hidden in (19, 130):
        shapes: Shapes = [(20, 3, 4 * hidden)] * 2 + [(4 * hidden, hidden)] * 2
        yield Check(f"blstm, H = {hidden}", ours, reference, shapes)
    yield same_call("lstm_cell", lstm_cell, [(3, 76), (3, 19)], torch.tensor([1, 0, 1]))
