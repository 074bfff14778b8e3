"""Fast, exact custom autograd ops for PyTorch."""

from torchops import nn
from torchops._native import __version__, build_info
from torchops.ops.beam import multi_batch_beam, multi_batch_beam_add
from torchops.ops.ctc import ctc_loss, ctc_posteriors
from torchops.ops.lstm import blstm, lstm
from torchops.ops.subtensor import (
    advanced_inc_subtensor,
    advanced_set_subtensor,
    advanced_subtensor,
)

__all__ = [
    "__version__",
    "advanced_inc_subtensor",
    "advanced_set_subtensor",
    "advanced_subtensor",
    "blstm",
    "build_info",
    "ctc_loss",
    "ctc_posteriors",
    "lstm",
    "multi_batch_beam",
    "multi_batch_beam_add",
    "nn",
]
