"""Modules over the ops. Each takes the place of its namesake in ``torch.nn``."""

from torchops.nn.beam import MultiBatchBeam
from torchops.nn.ctc import CTCLoss
from torchops.nn.lstm import BLSTM, LSTM

__all__ = [
    "BLSTM",
    "LSTM",
    "CTCLoss",
    "MultiBatchBeam",
]
