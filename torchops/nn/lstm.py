"""LSTM modules. They do not subclass ``torch.nn.LSTM``, whose instances Dynamo refuses.

`accelerate` gives a subclass to stock instances, so they may hold no state that those lack.
"""

import math
import numbers
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Literal, overload

import torch
from torch import Tensor, nn
from torch.fx import Proxy
from torch.nn.utils.rnn import PackedSequence

from torchops._arguments import Discrete, as_discrete, as_int, check_tensor
from torchops._wiring.private import is_tracing, list_stock_weights, script_overload
from torchops._wiring.reasons import declined
from torchops.nn._layer import Layer
from torchops.nn._lstm_signatures import on_packed, on_tensors
from torchops.ops.lstm.operands import State, split_state
from torchops.ops.lstm.stack import ALL_STEPS, Stack, Steps, run_at_once, run_packed, run_stack
from torchops.routing import rules, stock

_OP = "nn.LSTM"
_is_compiling = torch.compiler.is_compiling
# A module's attributes are slow to read one by one.
_settings = itemgetter(
    "training", "batch_first", "_parameters", "num_layers", "bidirectional", "bias", "proj_size"
)


def _names(layers: int, bidirectional: bool, bias: bool, proj_size: int) -> list[list[str]]:
    """Of the parameters of each layer and direction."""
    names = ["weight_ih", "weight_hh"]
    names += ["bias_ih", "bias_hh"] * bool(bias) + ["weight_hr"] * bool(proj_size)
    ways = ("", "_reverse") if bidirectional else ("",)
    return [[f"{name}_l{k}{way}" for name in names] for k in range(layers) for way in ways]


@cache
def _cached_names(*shape: Any) -> list[str]:
    return [name for names in _names(*shape) for name in names]


@cache
def _weight_getter(*shape: Any) -> Callable[[Any], Any]:
    return itemgetter(*_cached_names(*shape))


def _flat_names(*shape: Any) -> list[str]:
    return (_cached_names.__wrapped__ if _is_compiling() else _cached_names)(*shape)


class LSTM(Layer):
    """A drop-in for ``torch.nn.LSTM``, with the same parameters and initialisation, that also takes
    a padded batch with `lengths` or a `mask` and spends no work on the padding.

    In training, `recurrent_dropout` zeroes units of h where it meets ``weight_hh``, with one mask
    for all the steps of a sequence, layer and direction.
    """

    mode = "LSTM"
    recurrent_dropout = 0.0
    __jit_unused_properties__ = ["all_weights"]
    script_overload(on_tensors(__name__))
    script_overload(on_packed(__name__))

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
        *,
        recurrent_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        _check_options(input_size, hidden_size, num_layers, dropout, proj_size)
        _check_probability("recurrent_dropout", recurrent_dropout)
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.num_layers = num_layers
        self.bias = bias
        self.batch_first = batch_first
        self.dropout = float(dropout)
        self.bidirectional = bidirectional
        self.proj_size = proj_size
        self.recurrent_dropout = float(recurrent_dropout)

        gates, width = 4 * hidden_size, proj_size or hidden_size
        for names in self._weight_names():
            inputs = input_size if "_l0" in names[0] else width * (2 if bidirectional else 1)
            shapes: list[tuple[int, ...]] = [(gates, inputs), (gates, width)]
            shapes += [(gates,)] * 2 * bool(bias) + [(proj_size, hidden_size)] * bool(proj_size)
            for name, shape in zip(names, shapes, strict=True):
                values = torch.empty(shape, device=device, dtype=dtype)
                self.register_parameter(name, nn.Parameter(values))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def flatten_parameters(self) -> None:
        """Our kernels read each parameter where it lies."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        if type(self) is not LSTM or "_flat_weights_names" not in state:
            return super().__setstate__(state)
        # Versions 0.1 and 0.2 stored a swapped layer under this class, without stock's caches.
        from torchops.nn import swapped_lstm

        layer: Any = self
        layer.__class__ = swapped_lstm.LSTM
        layer.__setstate__({**state, "_flat_weights": []})
        list_stock_weights(layer)

    def __prepare_scriptable__(self) -> "LSTM":
        self._flat_weights = self._weights()
        self.recurrent_dropout = float(self.recurrent_dropout)  # TorchScript sees no class default
        return self

    @property
    def all_weights(self) -> list[list[Tensor]]:
        return [[getattr(self, name) for name in names] for names in self._weight_names()]

    def _weight_names(self) -> list[list[str]]:
        return _names(self.num_layers, self.bidirectional, self.bias, self.proj_size)

    def _weights(self) -> list[Tensor]:
        """A module's attributes are slow to read, but only they show hooks' weights and fx's."""
        first: Any = self.weight_ih_l0
        names = _flat_names(self.num_layers, self.bidirectional, self.bias, self.proj_size)[1:]
        quick: Any = {} if isinstance(first, Proxy) else self._parameters
        return [first, *[quick[name] if name in quick else getattr(self, name) for name in names]]

    def extra_repr(self) -> str:
        defaults = {"proj_size": 0, "num_layers": 1, "bias": True, "batch_first": False}
        defaults |= {"dropout": 0, "bidirectional": False, "recurrent_dropout": 0}
        changed = [f"{k}={getattr(self, k)}" for k, v in defaults.items() if getattr(self, k) != v]
        return ", ".join([str(self.input_size), str(self.hidden_size), *changed])

    if TYPE_CHECKING:  # `forward` is annotated for TorchScript, as it compiles a subclass

        @overload
        def __call__(
            self,
            input: Tensor,
            hx: State | None = ...,
            *,
            lengths: Discrete | None = ...,
            mask: Discrete | None = ...,
            reset: Discrete | None = ...,
            return_cells: Literal[False] = ...,
        ) -> tuple[Tensor, State]: ...
        @overload
        def __call__(
            self,
            input: PackedSequence,
            hx: State | None = ...,
            *,
            return_cells: Literal[False] = ...,
        ) -> tuple[PackedSequence, State]: ...
        @overload
        def __call__(
            self,
            input: Tensor | PackedSequence,
            hx: State | None = ...,
            *,
            lengths: Discrete | None = ...,
            mask: Discrete | None = ...,
            reset: Discrete | None = ...,
            return_cells: bool,
        ) -> tuple[Any, ...]: ...
        def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def forward(
        self,
        input: Tensor,
        hx: tuple[Tensor, Tensor] | None = None,
        lengths: Tensor | None = None,
        mask: Tensor | None = None,
        reset: Tensor | None = None,
        return_cells: bool = False,
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Returns ``output, (h_n, c_n)`` as ``torch.nn.LSTM`` does.

        `lengths`, `mask` and `reset` are as for `torchops.lstm`; the last two are (B, T) with
        `batch_first`, and (T,) for unbatched input. With `return_cells` the last layer's cell
        state of every step comes third, laid out like `output`.
        """
        if not torch.jit.is_scripting():
            if lengths is mask is reset is None and return_cells is False:
                streamed = self._streamed(input, hx)
                if streamed is not None:
                    return streamed
            if self.training and (self.dropout or self.recurrent_dropout):
                call = self._fx_call(input, hx, lengths, mask, reset, return_cells)
                if call is not None:
                    return call
            weights = self._weights()
            steps = _checked(input, hx, lengths, mask, reset)
            if not isinstance(weights[0], Proxy) and (_is_compiling() or not is_tracing()):
                self._check(input, hx, weights, steps)
            if not self._goes_to_pytorch(input, weights, steps, return_cells):
                return self._natively(input, hx, weights, steps, return_cells)
            lengths, mask, reset = steps[:3]
        else:
            weights = self._flat_weights
        options = self._stock_options(reset, return_cells)
        if isinstance(input, PackedSequence):
            return stock.packed_lstm(input, hx, weights, options)
        else:  # which TorchScript then leaves out
            return stock.any_lstm(input, hx, lengths, mask, self.batch_first, weights, options)

    def _stock_options(self, reset: Tensor | None, return_cells: bool) -> stock.LSTMOptions:
        if reset is not None or return_cells:
            raise NotImplementedError(
                "torchops.nn.LSTM: PyTorch's LSTM has no reset or return_cells, so this call "
                "cannot be traced, scripted, exported to ONNX or run on a device without kernels. "
                "Use torch.export, or do without them; torchops.restore then gives a stock model"
            )
        if self.training and self.recurrent_dropout > 0:
            raise NotImplementedError(
                "torchops.nn.LSTM: PyTorch's LSTM has no recurrent_dropout, so in training this "
                "layer cannot be traced, scripted, exported to ONNX or run on a device without "
                "kernels. Call eval() first, or use torch.export"
            )
        return stock.LSTMOptions(
            self.bias, self.num_layers, self.dropout, self.training, self.bidirectional
        )

    def _streamed(self, input: Any, hx: Any) -> Any:
        """A short cut for plain inference, where Python would take longer than a frame. Or None."""
        if _is_compiling() or type(input) is not Tensor or input.dim() != 3:
            return None
        try:
            training, batch_first, stored, layers, both, bias, proj_size = _settings(self.__dict__)
            weights = _weight_getter(layers, both, bias, proj_size)(stored)
        except KeyError:  # a hook or a parametrization computes one
            return None
        if training and (self.dropout or self.recurrent_dropout):
            return None
        x = input.transpose(0, 1) if batch_first else input
        if self._swapped and not is_tracing() and not x.shape[0]:  # which stock refuses
            return None
        if (results := run_at_once(x, hx, weights, bias, layers, both)) is None:
            return None
        return results[0].transpose(0, 1) if batch_first else results[0], results[1:]

    def _check(self, input: Any, hx: Any, weights: list[Tensor], steps: Steps) -> None:
        """Before either side gets the call: PyTorch's own op would read out of bounds."""
        if isinstance(input, PackedSequence):
            data, batch_sizes = input[:2]
            _check_shape("the packed data", data, (int(batch_sizes.sum()), self.input_size))
            return self._check_state(hx, (int(batch_sizes[0]),))
        check_tensor(_OP, "input", input)
        self._check_tensors(input, hx, weights)
        if _are_all(steps):
            return
        _check_shape("mask", steps.mask, input.shape[:-1])
        _check_shape("reset", steps.reset, input.shape[:-1])
        if steps.lengths is None or input.dim() == 2:
            return
        frames, batch = input.shape[1::-1] if self.batch_first else input.shape[:2]
        if steps.lengths.shape != (batch,):
            hint = f". Should the layer have batch_first={not self.batch_first}?"
            raise ValueError(
                f"torchops.{_OP}: lengths must have shape ({batch},), got "
                f"{tuple(steps.lengths.shape)}{hint if steps.lengths.shape == (frames,) else ''}"
            )

    def _check_tensors(self, input: Tensor, hx: Any, weights: list[Tensor]) -> None:
        shape = input.shape
        if len(shape) not in (2, 3) or shape[-1] != self.input_size:
            raise ValueError(
                f"torchops.{_OP}: input must have 2 or 3 axes, the last of size {self.input_size}, "
                f"got {tuple(shape)}"
            )
        if hx is not None:
            self._check_state(hx, () if len(shape) == 2 else (shape[0 if self.batch_first else 1],))

    def _check_state(self, hx: Any, batch: tuple[int, ...]) -> None:
        if hx is not None:
            count = self.num_layers * (2 if self.bidirectional else 1)
            _check_shape("h0", hx[0], (count, *batch, self.proj_size or self.hidden_size))
            _check_shape("c0", hx[1], (count, *batch, self.hidden_size))

    def _goes_to_pytorch(
        self, input: Any, weights: list[Tensor], steps: Steps, return_cells: bool
    ) -> bool:
        """What PyTorch cannot do was asked of us by name, even in a layer that was swapped."""
        only_ours = steps.reset is not None or return_cells
        only_ours = only_ours or (self.training and self.recurrent_dropout > 0)
        packed = isinstance(input, PackedSequence)
        plain = _are_all(steps) and not (only_ours or packed)
        data = input.data if packed else input
        return declined("lstm", rules.lstm(data, weights, self._swapped and not only_ours, plain))

    def _natively(
        self, input: Any, hx: Any, weights: list[Tensor], steps: Steps, return_cells: bool
    ) -> Any:
        between, within = (self.dropout, self.recurrent_dropout) if self.training else (0, 0)
        directions = 2 if self.bidirectional else 1
        stack = Stack(weights, self.bias, self.num_layers, between, directions, within)
        h0, c0 = hx or (None, None)
        if isinstance(input, PackedSequence):
            output, h, c, *cells = self._forward_packed(stack, input, h0, c0, return_cells)
        else:
            output, h, c, *cells = self._forward_tensor(stack, input, h0, c0, steps, return_cells)
        return output, (h, c), *cells

    def _forward_tensor(
        self, stack: Stack, input: Tensor, h0: Any, c0: Any, steps: Steps, return_cells: bool
    ) -> Sequence[Any]:
        lengths, *flags = steps[:3]
        if input.dim() == 2:
            h0, c0, *flags = [None if t is None else t.unsqueeze(1) for t in (h0, c0, *flags)]
            steps = Steps(None if lengths is None else lengths.reshape(-1), flags[0], flags[1])
            results = run_stack(stack, input.unsqueeze(1), h0, c0, steps, return_cells)
            return [each.squeeze(1) for each in results]
        if not self.batch_first:
            return run_stack(stack, input, h0, c0, steps, return_cells)
        steps = Steps(lengths, *[None if flag is None else flag.T for flag in flags])  # type: ignore[arg-type]
        output, h, c, *cells = run_stack(stack, input.transpose(0, 1), h0, c0, steps, return_cells)
        return output.transpose(0, 1), h, c, *[each.transpose(0, 1) for each in cells]

    def _forward_packed(
        self, stack: Stack, packed: PackedSequence, h0: Any, c0: Any, return_cells: bool
    ) -> Sequence[Any]:
        data, batch_sizes, order, inverse = packed
        if h0 is not None and order is not None:
            h0, c0 = h0.index_select(1, order), c0.index_select(1, order)
        output, h, c, *cells = run_packed(stack, data, batch_sizes, h0, c0, order, return_cells)
        if inverse is not None:
            h, c = h.index_select(1, inverse), c.index_select(1, inverse)
        sequences = [PackedSequence(t, batch_sizes, order, inverse) for t in (output, *cells)]
        return sequences[0], h, c, *sequences[1:]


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
        *,
        recurrent_dropout: float = 0.0,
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
            recurrent_dropout=recurrent_dropout,
        )


def _checked(input: Any, hx: Any, *discrete: Any) -> Steps:
    """Returns lengths, mask and reset as tensors."""
    if hx is not None and not isinstance(hx, Proxy):
        split_state(_OP, "hx", hx)
    if discrete[0] is discrete[1] is discrete[2] is None:
        return ALL_STEPS
    if isinstance(input, PackedSequence):
        raise ValueError(f"torchops.{_OP}: a PackedSequence takes no lengths, mask or reset")
    pairs = zip(("lengths", "mask", "reset"), discrete, strict=True)
    given: Any = [x if isinstance(x, Proxy) else as_discrete(_OP, name, x) for name, x in pairs]
    return Steps(*given)


def _are_all(steps: Steps) -> bool:
    """Torch 2.10 cannot compile ``is`` between tuples."""
    return steps.lengths is None and steps.mask is None and steps.reset is None


def _check_shape(name: str, tensor: Tensor | None, expected: tuple[int, ...]) -> None:
    if tensor is not None and tensor.shape != expected:
        raise ValueError(
            f"torchops.{_OP}: {name} must have shape {tuple(expected)}, got {tuple(tensor.shape)}"
        )


def _check_probability(name: str, value: float) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= value <= 1:
        raise ValueError(f"torchops.{_OP}: {name} must be a probability, got {value!r}")


def _check_options(inputs: int, hidden: int, layers: int, dropout: float, proj_size: int) -> None:
    for name, size in ("input_size", inputs), ("hidden_size", hidden), ("num_layers", layers):
        if as_int(_OP, name, size) <= 0:
            raise ValueError(f"torchops.{_OP}: {name} must be positive, got {size}")
    if not 0 <= as_int(_OP, "proj_size", proj_size) < hidden:
        raise ValueError(
            f"torchops.{_OP}: proj_size must be between 0 and {hidden - 1}, got {proj_size}"
        )
    _check_probability("dropout", dropout)
    if dropout and layers == 1:
        warnings.warn("dropout acts between layers, so one layer gets none", stacklevel=3)
