"""What `accelerate` makes of a stock LSTM: ours, and still an instance of what it was. Models test
for that, to unpack a state or to choose an initialiser."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from torchops._wiring.private import disable_dynamo, dynamo_allows_lstms, script_overload
from torchops.nn import lstm
from torchops.nn._lstm_signatures import on_packed, on_tensors
from torchops.routing import rules, stock

_eager_forward = disable_dynamo(lstm.LSTM.forward)


def _dynamo_refuses() -> bool:
    """It would go on to try each method that the call reaches, and fail in some."""
    return torch.compiler.is_dynamo_compiling() and not dynamo_allows_lstms()


class LSTM(lstm.LSTM, nn.LSTM):  # type: ignore[misc]
    script_overload(on_tensors(__name__))
    script_overload(on_packed(__name__))

    _swapped = True
    flatten_parameters = nn.LSTM.flatten_parameters

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        nn.LSTM.__init__(self, *args, **kwargs)

    def forward(  # type: ignore[override]
        self,
        input: Tensor,
        hx: tuple[Tensor, Tensor] | None = None,
        lengths: Tensor | None = None,
        mask: Tensor | None = None,
        reset: Tensor | None = None,
        return_cells: bool = False,
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        if not torch.jit.is_scripting():
            forward = _eager_forward if _dynamo_refuses() else lstm.LSTM.forward
            return forward(self, input, hx, lengths, mask, reset, return_cells)
        # TorchScript takes two signatures only for a method that stands in the class itself.
        options = self._stock_options(reset, return_cells)
        if isinstance(input, PackedSequence):
            return stock.packed_lstm(input, hx, self._flat_weights, options)
        else:
            weights = self._flat_weights
            return stock.any_lstm(input, hx, lengths, mask, self.batch_first, weights, options)

    def _check_tensors(self, input: Tensor, hx: Any, weights: list[Tensor]) -> None:
        """A call that stock refuses gets stock's error."""
        if input.dim() not in (2, 3):
            nn.LSTM.forward(self, input, hx)
        shape, count = input.shape, self.num_layers * (1 + self.bidirectional)
        frames, *batch = shape[-2::-1] if self.batch_first else shape[:-1]
        if not frames or rules.stock_lstm_operands(input, hx, weights, count, *batch):
            nn.LSTM.forward(self, input, hx)
        super()._check_tensors(input, hx, weights)
