"""The LSTM's single step, as a module."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Proxy

from torchops._arguments import check_tensor
from torchops._wiring.reasons import declined
from torchops.nn._layer import Layer
from torchops.ops.lstm.operands import State, split_state
from torchops.ops.lstm.stack import run_at_once, run_cell
from torchops.routing import rules, stock

_OP = "nn.LSTMCell"
_WEIGHTS = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
_is_compiling = torch.compiler.is_compiling


class LSTMCell(Layer, nn.LSTMCell):
    """A drop-in for ``torch.nn.LSTMCell``. On a CPU, inference is one pass over the weights."""

    def forward(
        self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Returns ``h, c``."""
        if not torch.jit.is_scripting():
            if isinstance(input, Proxy):  # whose rank is unknown
                call = self._fx_call(input, hx)
                if call is not None:
                    return call
            weights = self._weights()
            streamed = self._streamed(input, hx, weights)
            if streamed is not None:
                return streamed
            if self._swapped and not isinstance(input, Proxy):
                if declined("lstm_cell", rules.stock_lstm_cell(input, hx, weights)):
                    return super().forward(input, hx)
                return self._natively(input, hx, weights)
            if not declined("lstm_cell", rules.any_layer(input, weights[0], self._swapped)):
                return self._natively(input, hx, weights)
        return stock.lstm_cell(
            input, hx, self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        )

    def _weights(self) -> list[Tensor]:
        """With both biases or neither, though a model may have set just one to None."""
        stored: Any = self._parameters  # quicker than attributes, which only hooks' weights need
        weights = [stored[name] if name in stored else getattr(self, name) for name in _WEIGHTS]
        if weights[2] is None or weights[3] is None:
            bias = weights[3] if weights[2] is None else weights[2]
            weights[2:] = [] if bias is None else [bias, torch.zeros_like(bias)]
        return weights

    def _streamed(self, input: Any, hx: Any, weights: list[Tensor]) -> Any:
        """A short cut for plain inference, where Python would take longer than a step. Or None."""
        if _is_compiling() or type(input) is not Tensor or input.dim() != 2:
            return None
        results = run_at_once(input, hx, weights, len(weights) == 4, 1, False)
        return results and results[1:]

    def _natively(self, input: Tensor, hx: Any, weights: list[Tensor]) -> State:
        check_tensor(_OP, "input", input)
        if input.dim() not in (1, 2) or input.shape[-1] != self.input_size:
            raise ValueError(
                f"torchops.{_OP}: input must have 1 or 2 axes, the last of size {self.input_size}, "
                f"got {tuple(input.shape)}"
            )
        shape = (*input.shape[:-1], self.hidden_size)
        state: Any = [input.new_zeros(shape)] * 2 if hx is None else split_state(_OP, "hx", hx)
        h, c = state
        if h.shape != shape or c.shape != shape:
            raise ValueError(
                f"torchops.{_OP}: h0 and c0 must have shape {shape}, got {tuple(h.shape)} and "
                f"{tuple(c.shape)}"
            )
        if input.dim() == 2:
            return run_cell(input, h, c, weights)
        h, c = run_cell(input[None], h[None], c[None], weights)
        return h[0], c[0]
