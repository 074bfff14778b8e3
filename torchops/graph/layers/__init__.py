"""PyTorch's functions as nodes. Each takes its function's arguments, and returns None for a call
that it does not know to be sound, which then runs as it is and gets PyTorch's error."""

from torchops.graph.layers import convolutions, elementwise, shapes  # noqa: F401 - they register
from torchops.graph.layers.norms import norm_output
from torchops.graph.layers.registry import LAYERS, is_pending

__all__ = ["LAYERS", "is_pending", "norm_output"]
