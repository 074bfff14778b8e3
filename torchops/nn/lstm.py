"""LSTM modules. They cannot subclass ``torch.nn.LSTM``, whose instances Dynamo refuses.

`accelerate` gives this class to stock instances, so it may hold no state that they lack.
"""

import math
import numbers
import warnings
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from torchops._arguments import Discrete, as_discrete, as_int, check_tensor
from torchops.ops.lstm import State, lstm_layer, split_state, widen

_OP = "nn.LSTM"
_PARAMETERS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")


class LSTM(nn.Module):
    """A drop-in for ``torch.nn.LSTM``, with the same parameters and initialisation, that also takes
    a padded batch with `lengths` or a `mask` and spends no work on the padding."""

    mode = "LSTM"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        _check_options(input_size, hidden_size, num_layers, dropout, proj_size)
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.num_layers = num_layers
        self.bias = bias
        self.batch_first = batch_first
        self.dropout = float(dropout)
        self.bidirectional = bidirectional
        self.proj_size = proj_size

        gates, width = 4 * hidden_size, proj_size or hidden_size
        for suffix in self._suffixes:
            inputs = input_size if suffix.startswith("_l0") else width * (2 if bidirectional else 1)
            shapes: dict[str, tuple[int, ...]] = {
                "weight_ih": (gates, inputs),
                "weight_hh": (gates, width),
            }
            if bias:
                shapes |= {"bias_ih": (gates,), "bias_hh": (gates,)}
            if proj_size:
                shapes["weight_hr"] = (proj_size, hidden_size)
            for name, shape in shapes.items():
                values = torch.empty(shape, device=device, dtype=dtype)
                self.register_parameter(name + suffix, nn.Parameter(values))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def flatten_parameters(self) -> None:
        """Does nothing: the kernels read each parameter where it lies."""

    @property
    def all_weights(self) -> list[list[Tensor]]:
        return [[w for w in self._weights(suffix) if w is not None] for suffix in self._suffixes]

    @property
    def _suffixes(self) -> list[str]:
        directions = ("", "_reverse") if self.bidirectional else ("",)
        return [f"_l{layer}{way}" for layer in range(self.num_layers) for way in directions]

    def _weights(self, suffix: str) -> list[Any]:
        present = True, True, self.bias, self.bias, self.proj_size
        pairs = zip(_PARAMETERS, present, strict=True)
        return [getattr(self, name + suffix) if exists else None for name, exists in pairs]

    def extra_repr(self) -> str:
        defaults = {"proj_size": 0, "num_layers": 1, "bias": True, "batch_first": False}
        defaults |= {"dropout": 0, "bidirectional": False}
        changed = [f"{k}={getattr(self, k)}" for k, v in defaults.items() if getattr(self, k) != v]
        return ", ".join([str(self.input_size), str(self.hidden_size), *changed])

    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: State | None = None,
        *,
        lengths: Discrete | None = None,
        mask: Discrete | None = None,
        reset: Discrete | None = None,
        return_cells: bool = False,
    ) -> tuple[Any, ...]:
        """Returns ``output, (h_n, c_n)`` as ``torch.nn.LSTM`` does.

        `lengths`, `mask` and `reset` are as for `torchops.lstm`; the last two are (B, T) with
        `batch_first`, and (T,) for unbatched input. With `return_cells` the last layer's cell
        state of every step comes third, laid out like `output`.
        """
        h0, c0 = split_state(_OP, "hx", hx)
        lengths = as_discrete(_OP, "lengths", lengths)
        flags = [as_discrete(_OP, "mask", mask), as_discrete(_OP, "reset", reset)]
        if isinstance(input, PackedSequence):
            if lengths is not None or mask is not None or reset is not None:
                raise ValueError(
                    f"torchops.{_OP}: a PackedSequence takes no lengths, mask or reset"
                )
            sequences, state = self._forward_packed(input, h0, c0, return_cells)
        else:
            check_tensor(_OP, "input", input)
            sequences, state = self._forward_tensor(input, h0, c0, lengths, flags, return_cells)
        return sequences[0], state, *sequences[1:]

    def _forward_tensor(
        self,
        input: Tensor,
        h0: Tensor | None,
        c0: Tensor | None,
        lengths: Tensor | None,
        flags: list[Tensor | None],
        return_cells: bool,
    ) -> tuple[list[Any], State]:
        if input.dim() not in (2, 3) or input.shape[-1] != self.input_size:
            raise ValueError(
                f"torchops.{_OP}: input must have 2 or 3 axes, the last of size {self.input_size}, "
                f"got {tuple(input.shape)}"
            )
        for name, flag in zip(("mask", "reset"), flags, strict=True):
            _check_shape(name, flag, input.shape[:-1])
        if input.dim() == 2:
            self._check_state(h0, c0, ())
            h0, c0, *flags = [None if t is None else t.unsqueeze(1) for t in (h0, c0, *flags)]
            lengths = None if lengths is None else lengths.reshape(-1)
            input = input.unsqueeze(1)
            sequences, (h_n, c_n) = self._forward_padded(
                input, h0, c0, return_cells, lengths, *flags
            )
            return [each.squeeze(1) for each in sequences], (h_n.squeeze(1), c_n.squeeze(1))
        if self.batch_first:
            input, flags = input.transpose(0, 1), [None if f is None else f.T for f in flags]
        self._check_state(h0, c0, input.shape[1:2])
        sequences, state = self._forward_padded(input, h0, c0, return_cells, lengths, *flags)
        return [each.transpose(0, 1) if self.batch_first else each for each in sequences], state

    def _check_state(self, h0: Tensor | None, c0: Tensor | None, batch: tuple[int, ...]) -> None:
        if h0 is not None:
            _check_shape(
                "h0", h0, (len(self._suffixes), *batch, self.proj_size or self.hidden_size)
            )
            _check_shape("c0", c0, (len(self._suffixes), *batch, self.hidden_size))

    def _forward_packed(
        self, packed: PackedSequence, h0: Tensor | None, c0: Tensor | None, return_cells: bool
    ) -> tuple[list[Any], State]:
        data, batch_sizes, order = packed.data, packed.batch_sizes, packed.sorted_indices
        frames, batch = len(batch_sizes), int(batch_sizes[0])
        _check_shape("the packed data", data, (int(batch_sizes.sum()), self.input_size))
        self._check_state(h0, c0, (batch,))
        mask = torch.arange(batch, device="cpu") < batch_sizes[:, None]
        times, ranks = mask.nonzero().to(data.device).unbind(1)
        places = times * batch + (ranks if order is None else order[ranks])
        if packed.unsorted_indices is not None:
            mask = mask.to(data.device)[:, packed.unsorted_indices]
        padded = data.new_empty(frames * batch, self.input_size).index_put((places,), data)
        padded = padded.view(frames, batch, -1)
        sequences, state = self._forward_padded(padded, h0, c0, return_cells, None, mask)
        rows = [each.flatten(0, 1).index_select(0, places) for each in sequences]
        return [packed._replace(data=each) for each in rows], state

    def _forward_padded(
        self,
        x: Any,
        h0: Any,
        c0: Any,
        return_cells: bool,
        lengths: Any,
        mask: Any = None,
        reset: Any = None,
    ) -> tuple[list[Tensor], State]:
        """Returns a list of the output and, if asked for, the cells; and the final state."""
        weights = [weight for suffix in self._suffixes for weight in self._weights(suffix)]
        (x, h0, c0, *weights), narrow = widen(_OP, [x, h0, c0, *weights])
        directions = 2 if self.bidirectional else 1
        finals_h, finals_c = [], []
        for layer in range(self.num_layers):
            if layer and self.training and self.dropout:
                x = F.dropout(x, self.dropout)
            operands: list[Tensor | None] = [x, *[None] * 9]
            for way in range(directions):
                first = len(_PARAMETERS) * (layer * directions + way)
                weight_ih, weight_hh, bias_ih, bias_hh, weight_hr = weights[first : first + 5]
                bias = bias_ih + bias_hh if self.bias else None
                operands[5 * way + 1 : 5 * way + 5] = weight_ih, bias, weight_hh, weight_hr
            own = slice(2 * layer, 2 * layer + 2) if self.bidirectional else layer
            state = (None, None) if h0 is None else (h0[own], c0[own])
            with_cells = return_cells and layer == self.num_layers - 1
            x, h_n, c_n, cells = lstm_layer(
                *operands, *state, lengths, mask, reset, False, with_cells
            )
            finals_h.append(h_n)
            finals_c.append(c_n)
        join = torch.cat if self.bidirectional else torch.stack
        results = [join(finals_h), join(finals_c), x, *([cells] if return_cells else [])]
        h_n, c_n, *sequences = [result.to(narrow) for result in results] if narrow else results
        return sequences, (h_n, c_n)


class BLSTM(LSTM):
    """`LSTM` with ``bidirectional=True``."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = True,
        proj_size: int = 0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if not bidirectional:
            raise ValueError("torchops.nn.BLSTM: bidirectional must be True; use LSTM for one way")
        super().__init__(
            input_size,
            hidden_size,
            num_layers,
            bias,
            batch_first,
            dropout,
            True,
            proj_size,
            device,
            dtype,
        )


def _check_shape(name: str, tensor: Tensor | None, expected: tuple[int, ...]) -> None:
    if tensor is not None and tensor.shape != expected:
        raise ValueError(
            f"torchops.{_OP}: {name} must have shape {tuple(expected)}, got {tuple(tensor.shape)}"
        )


def _check_options(inputs: int, hidden: int, layers: int, dropout: float, proj_size: int) -> None:
    for name, size in ("input_size", inputs), ("hidden_size", hidden), ("num_layers", layers):
        if as_int(_OP, name, size) <= 0:
            raise ValueError(f"torchops.{_OP}: {name} must be positive, got {size}")
    if not 0 <= as_int(_OP, "proj_size", proj_size) < hidden:
        raise ValueError(
            f"torchops.{_OP}: proj_size must be between 0 and {hidden - 1}, got {proj_size}"
        )
    if isinstance(dropout, bool) or not isinstance(dropout, numbers.Real) or not 0 <= dropout <= 1:
        raise ValueError(f"torchops.{_OP}: dropout must be a probability, got {dropout!r}")
    if dropout and layers == 1:
        warnings.warn("dropout acts between layers, so one layer gets none", stacklevel=3)
