"""Modules over the ops. Each takes the place of its namesake in ``torch.nn``."""

from torchops.nn.ctc import CTCLoss

__all__ = [
    "CTCLoss",
]
