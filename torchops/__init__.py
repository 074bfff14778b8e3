"""Fast, exact custom autograd ops for PyTorch."""

from torchops import nn
from torchops._native import __version__, build_info
from torchops.ops.ctc import ctc_loss, ctc_posteriors

__all__ = [
    "__version__",
    "build_info",
    "ctc_loss",
    "ctc_posteriors",
    "nn",
]
