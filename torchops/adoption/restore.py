"""Turns our layers back into stock ones, in place: the reverse of swap.py."""

from typing import Any

from torch import nn
from torch.nn.utils.parametrize import type_before_parametrizations

import torchops.nn as ours
from torchops._wiring.private import list_stock_weights
from torchops.adoption.swap import VOLUME_LAYERS, Model, check_module, log, named_layers
from torchops.memory import keep_memory_for
from torchops.nn import swapped_lstm
from torchops.ops.fft_conv.arguments import padding_ends

# Each of our classes, the stock one, and the settings that only ours has.
_STOCK: dict[type, tuple[type[nn.Module], tuple[str, ...]]] = {
    ours.LSTM: (nn.LSTM, ("recurrent_dropout",)),
    swapped_lstm.LSTM: (nn.LSTM, ("recurrent_dropout",)),
    ours.BLSTM: (nn.LSTM, ("recurrent_dropout",)),
    ours.LSTMCell: (nn.LSTMCell, ()),
    ours.Conv3d: (nn.Conv3d, ("algorithm",)),
    ours.ConvTranspose3d: (nn.ConvTranspose3d, ("algorithm",)),
    ours.CTCLoss: (nn.CTCLoss, ("batch_first", "normalize")),
    ours.FFTConv1d: (nn.Conv1d, ("method",)),
    ours.FFTConv2d: (nn.Conv2d, ("method",)),
    ours.FFTConv3d: (nn.Conv3d, ("method",)),
    **{kind: (stock, ()) for stock, kind in VOLUME_LAYERS.items()},
}
_OURS = tuple(getattr(ours, name) for name in ours.__all__)


def restore(model: Model) -> Model:
    """Undoes `accelerate` in place, also on layers that were built from `torchops.nn`. Returns
    `model`, which then needs torchops for nothing, not even to be unpickled.

    A layer whose stock counterpart would compute something else is left, with a warning on the
    "torchops" logger that says why.
    """
    check_module("restore", model)
    for path, layer in named_layers(model):
        if not isinstance(layer, _OURS):
            continue
        if vars(layer).pop("_keeps_memory", False):
            keep_memory_for(layer, False)
        if obstacle := _obstacle(layer):
            name = f"{path or 'the model'} ({type(layer).__name__})"
            log.warning("torchops.restore left %s: %s", name, obstacle)
        else:
            _make_stock(layer)
    return model


def _obstacle(layer: Any) -> str | None:
    kind = type_before_parametrizations(layer)
    if kind not in _STOCK:
        return "PyTorch has no such layer" if kind in _OURS else "it is a subclass of one of ours"
    if getattr(layer, "padding", None) == "causal":
        return "PyTorch has no causal padding"
    if isinstance(layer, ours.LSTM) and layer.recurrent_dropout:
        return "PyTorch has no recurrent_dropout; once training is over, set it to 0"
    if kind is ours.CTCLoss:
        if layer.normalize:
            return "it takes logits; if it gets log-probabilities, set its normalize to False"
        if layer.batch_first or layer.blank < 0:
            return "nn.CTCLoss has neither batch_first nor a negative blank"
    return None


def _make_stock(layer: Any) -> None:
    kind = type_before_parametrizations(layer)
    stock, settings = _STOCK[kind]
    if stock is nn.LSTM:
        names = layer._weight_names()
        vars(layer).update(mode="LSTM", _all_weights=names)
        layer._flat_weights_names = [name for group in names for name in group]
    if "method" in settings:
        if layer.padding == "full":
            ends = padding_ends("full", layer.kernel_size, layer.stride, layer.dilation)
            layer.padding = tuple(ends[0])
        widths, named = layer._widths(), isinstance(layer.padding, str)
        layer._reversed_padding_repeated_twice = widths if named else tuple(widths)
    for name in *settings, "_swapped":
        vars(layer).pop(name, None)
    if type(layer) is kind:
        layer.__class__ = stock
    else:  # parametrizations are properties of a class made for them
        layer.__class__ = type(f"Parametrized{stock.__name__}", (stock,), {**vars(type(layer))})
    if stock is nn.LSTM:
        list_stock_weights(layer)
