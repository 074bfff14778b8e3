"""Turns the stock layers of a model into ours.

A layer keeps its identity and changes its class, as PyTorch's own lazy and parametrized modules do.
Nothing is copied, so whatever refers to the layer, its parameters or its hooks stays right.
"""

import logging
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils.parametrize import is_parametrized

import torchops.nn as ours
from torchops.nn import swapped_lstm
from torchops.nn._layer import Layer
from torchops.ops.conv3d.arguments import Algorithm, algorithm_number

Model = TypeVar("Model", bound=nn.Module)

log = logging.getLogger("torchops")
_MOST_NAMES = 3
_WAY_OUT = (
    ".\nSubclasses, TorchScript and functions such as F.ctc_loss are reached inside "
    "`with torchops.accelerated():`. `torchops.explain()` shows what ran where."
)

# Each stock class, ours, and the settings that only ours has. The stock loss takes its scores as
# they are, so ours must not normalise them.
_SWAPS: dict[type[nn.Module], tuple[type[nn.Module], dict[str, Any]]] = {
    nn.LSTM: (swapped_lstm.LSTM, {"recurrent_dropout": 0.0}),
    nn.LSTMCell: (ours.LSTMCell, {}),
    nn.Conv3d: (ours.Conv3d, {"algorithm": "auto"}),
    nn.ConvTranspose3d: (ours.ConvTranspose3d, {"algorithm": "auto"}),
    nn.CTCLoss: (ours.CTCLoss, {"batch_first": False, "normalize": False}),
}
# These are swapped only in a model that has a 3D convolution. Elsewhere they would meet no volume.
VOLUME_LAYERS = {
    getattr(nn, name): getattr(ours, name)
    for name in (
        "BatchNorm3d",
        "GELU",
        "GroupNorm",
        "InstanceNorm3d",
        "MaxPool3d",
        "PReLU",
        "Upsample",
    )
}
_SWAPS |= {stock: (kind, {}) for stock, kind in VOLUME_LAYERS.items()}
_OURS = tuple(getattr(ours, name) for name in ours.__all__)


def accelerate(model: Model, *, algorithm: Algorithm = "auto") -> Model:
    """Swaps every ``nn.LSTM``, ``nn.LSTMCell``, ``nn.Conv3d``, ``nn.ConvTranspose3d`` and
    ``nn.CTCLoss`` in `model`, or `model` itself, for ours, in place. Beside a 3D convolution it
    also swaps the layers that lie between such and, unless `keep_memory` has been called, keeps
    freed memory while the model lives on the CPU. Returns `model`.

    Layers and parameters stay the same objects, so optimizers, checkpoints, tied weights and hooks
    carry on. A layer that cannot be swapped faithfully is left, and one warning on the "torchops"
    logger says which and why. `algorithm` goes to each convolution. `restore` undoes it all.
    """
    check_module("accelerate", model)
    algorithm_number("accelerate", algorithm)
    layers = dict(named_layers(model))
    has_volumes = any(
        isinstance(layer, nn.Conv3d | nn.ConvTranspose3d) for layer in layers.values()
    )
    left: dict[str, list[str]] = {}
    for path, layer in layers.items():
        stock = _stock_class(layer)
        if stock is None or (stock in VOLUME_LAYERS and not has_volumes):
            continue
        name = f"{path or 'the model'} ({type(layer).__name__})"
        if obstacle := _obstacle(layer, stock):
            left.setdefault(obstacle, []).append(name)
            continue
        layer.__class__, settings = _SWAPS[stock]
        vars(layer).update(settings, _swapped=True)
        log.info("torchops.accelerate swapped %s", name)
    found = [layer for layer in layers.values() if isinstance(layer, _OURS)]
    for layer in found:
        if algorithm != "auto" and isinstance(layer, ours.Conv3d | ours.ConvTranspose3d):
            layer.algorithm = algorithm
        if has_volumes and isinstance(layer, Layer):
            layer._keeps_memory = True
            layer._keep_memory_on_cpu()
    if left or not found:
        log.warning("%s", _summary(model, left, bool(found)))
    return model


def named_layers(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """``named_modules``, and the layers that those keep in plain lists, tuples and dicts."""
    seen: set[nn.Module] = set()
    roots = [("", model)]
    for prefix, root in roots:
        for path, layer in root.named_modules(seen, prefix):
            yield path, layer
            for name, value in vars(layer).items():
                if name != "_modules":
                    roots += _layers_in(value, f"{path}.{name}".lstrip("."), depth=2)


def _layers_in(value: object, path: str, depth: int) -> Iterator[tuple[str, nn.Module]]:
    if isinstance(value, nn.Module):
        yield path, value
    elif depth and isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _layers_in(item, f"{path}[{key!r}]", depth - 1)


def _summary(model: nn.Module, left: dict[str, list[str]], has_ours: bool) -> str:
    """`left` has the names of the layers that each obstacle kept."""
    lines = [] if has_ours else [f"found no layer to swap in {type(model).__name__}"]
    for obstacle, names in left.items():
        more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
        lines.append(f"left {', '.join(names[:_MOST_NAMES])}{more}: {obstacle}")
    return "torchops.accelerate " + ".\nIt ".join(lines) + _WAY_OUT


def check_module(function: str, model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"torchops.{function}: model must be a torch.nn.Module, got {type(model).__name__}"
        )


def _stock_class(layer: nn.Module) -> type[nn.Module] | None:
    if isinstance(layer, torch.jit.ScriptModule):
        return next((stock for stock in _SWAPS if stock.__name__ == layer.original_name), None)
    if isinstance(layer, _OURS):
        return None
    return next((stock for stock in _SWAPS if isinstance(layer, stock)), None)


def _obstacle(layer: nn.Module, stock: type[nn.Module]) -> str | None:
    if isinstance(layer, torch.jit.ScriptModule):
        return "it is compiled by TorchScript"
    if is_parametrized(layer):
        return "it has parametrizations; register them after accelerate"
    if isinstance(layer, LazyModuleMixin):
        return "it is lazy; run a batch through it first"
    if type(layer) is not stock:
        return f"it is a subclass of nn.{stock.__name__}, and may behave differently"
    for name in vars(layer):
        if callable(getattr(stock, name, None)):
            return f"its method {name} has been replaced"
    for name in _SWAPS[stock][1]:
        if hasattr(layer, name):
            return f"it has an attribute {name}, to which ours gives a meaning"

    for weight in layer.parameters(recurse=False):
        if type(weight) not in (nn.Parameter, torch.Tensor):
            return f"a parameter is a {type(weight).__name__}"
        is_lstm = stock in (nn.LSTM, nn.LSTMCell)
        if not (weight.is_floating_point() or (weight.is_complex() and not is_lstm)):
            return f"there is no kernel for {weight.dtype}"
    return None
