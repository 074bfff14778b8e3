"""Fast, exact custom autograd ops for PyTorch."""

from torchops import nn
from torchops._native import __version__, build_info
from torchops.ops.ctc import ctc_loss, ctc_posteriors
from torchops.ops.lstm import blstm, lstm

__all__ = [
    "__version__",
    "blstm",
    "build_info",
    "ctc_loss",
    "ctc_posteriors",
    "lstm",
    "nn",
]
