"""``torch.compile(model, backend="torchops")``. An entry point names it."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import fx

from torchops.adoption.takeover import accelerated
from torchops.graph.rewrite import fused


def compile_graph(module: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
    """A layer that cannot be fused, such as one in 16 bits, still runs on our kernels."""
    return accelerated()(fused(module))
