"""The two signatures that TorchScript compiles an LSTM's `forward` with. It looks for them under
the name of the class's module, so each class gets its own copies."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn.utils.rnn import PackedSequence


def on_tensors(module: str) -> Callable[..., Any]:
    def forward(
        self,
        input: Tensor,
        hx: tuple[Tensor, Tensor] | None = None,
        lengths: Tensor | None = None,
        mask: Tensor | None = None,
        reset: Tensor | None = None,
        return_cells: bool = False,
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        pass

    forward.__module__ = module
    return forward


def on_packed(module: str) -> Callable[..., Any]:
    def forward(
        self,
        input: PackedSequence,
        hx: tuple[Tensor, Tensor] | None = None,
        lengths: Tensor | None = None,
        mask: Tensor | None = None,
        reset: Tensor | None = None,
        return_cells: bool = False,
    ) -> tuple[PackedSequence, tuple[Tensor, Tensor]]:
        pass

    forward.__module__ = module
    return forward
