"""Fuses the 3D networks of a program that never asked for it, while they run without gradients.

The forward pass runs once, as written, on placeholders. So there is no capture to wait for, nothing
to guard, and branches, hooks and side effects keep their meaning.
"""

import ctypes
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, partial
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from torchops._wiring.autograd import is_being_recorded
from torchops._wiring.private import (
    MODULE_CALL,
    PYTHON_TENSOR_SYMBOL,
    compiled_extensions,
    hide_from_dynamo,
    in_compiled_region,
    in_function_mode,
    is_compiled,
)
from torchops._wiring.watchers import tensors_among
from torchops.graph.network import Network, obstacle
from torchops.routing.explain import as_one_call

# Noting a layer takes about 0.1 ms. Fusing saves that if the first convolution writes so many
# elements for each layer of the network.
FEWEST_ELEMENTS_PER_LAYER = 12_000
_CONVOLUTIONS = nn.Conv3d, nn.ConvTranspose3d
_stock_call = getattr(nn.Module, MODULE_CALL)


class _Thread(threading.local):
    in_network = False


_thread = _Thread()


class _Noting(TorchFunctionMode):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    @hide_from_dynamo
    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():  # a compiled function, inside the network
            return function(*args, **(kwargs or {}))
        return self.network.call(function, *args, **(kwargs or {}))


@cache
def _takes_tensors(library: str) -> bool:
    with suppress(OSError):
        if sys.platform == "win32":  # where a library lists only its own symbols
            return b"torch_python.dll" in Path(library).read_bytes()
        return hasattr(ctypes.CDLL(library, os.RTLD_NOLOAD), PYTHON_TENSOR_SYMBOL)
    return False


@lru_cache(maxsize=1)
def _foreign_extension(_modules: int) -> str | None:
    """One that Python calls directly, and that would find no data in a placeholder."""
    for name, module in sys.modules.copy().items():
        file = getattr(module, "__dict__", {}).get("__file__")
        is_library = isinstance(file, str) and file.endswith(tuple(EXTENSION_SUFFIXES))
        if (
            is_library
            and not name.startswith(("torch.", "torchops.", "functorch."))
            and _takes_tensors(file)
        ):
            return name
    return None


def _obstacle(layers: Sequence[nn.Module], volume: Tensor) -> str | None:
    if isinstance(layers[0], torch.jit.ScriptModule):
        return "TorchScript runs its layers out of Python's sight"
    if type(volume) is not Tensor:
        return f"its input is a {type(volume).__name__}: pass a plain tensor"
    if volume.dtype not in (torch.float32, torch.float64):
        return "only float32 and float64 are fused"
    first: Any = next((layer for layer in layers if isinstance(layer, _CONVOLUTIONS)), None)
    voxels = len(volume) * volume.shape[2:].numel()
    written = voxels * first.out_channels / math.prod(first.stride) if first else 0
    if written < FEWEST_ELEMENTS_PER_LAYER * len(layers):
        return "on so small a volume only torch.compile gains by fusing"
    if any(isinstance(layer, nn.MultiheadAttention) for layer in layers):
        return "nn.MultiheadAttention would leave its fast path, whose results differ"
    if in_function_mode():
        return "a mode of __torch_function__ is watching each op"
    built = (name for name in compiled_extensions() if not name.startswith("torchops"))
    if extension := _foreign_extension(len(sys.modules)) or next(built, None):
        return f"it might call the C++ extension {extension}: use torch.compile"
    return obstacle()


def _is_convolution(layer: nn.Module) -> bool:
    if isinstance(layer, torch.jit.ScriptModule):
        return layer.original_name in ("Conv3d", "ConvTranspose3d")
    return isinstance(layer, _CONVOLUTIONS)


def _fused(call: Callable[[], Any]) -> Any:
    network = Network(is_closed=False)
    try:
        with _Noting(network):
            return call()
    except KeyboardInterrupt:
        network.has_failed = True
        raise
    finally:
        if not network.has_failed:  # a hook or an attribute may hold any of them
            network.as_stock(network.live_placeholders())


def _call(on_network: Callable[[], None], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    call = partial(_stock_call, module, *args, **kwargs)
    volume = next((t for t in tensors_among((*args, *kwargs.values())) if t.dim() == 5), None)
    if volume is None or not volume.is_cpu:
        return call()
    _thread.in_network = True
    try:
        layers = list(module.modules())
        if (
            len(layers) == 1
            or not any(map(_is_convolution, layers))
            or any(map(is_compiled, layers))
        ):
            return call()
        if reason := _obstacle(layers, volume):
            as_one_call(
                "fusion", volume, f"{type(module).__name__} ran unfused: {reason}", lambda: None
            )
            return call()
        on_network()
        return _fused(call)
    finally:
        _thread.in_network = False


class _OutermostCall:
    """In place of the method through which every module is called. Any call that could not be fused
    gets that very method, so no tracer finds a frame of ours."""

    def __init__(self, on_network: Callable[[], None]) -> None:
        self._on_network = on_network

    @hide_from_dynamo
    def __get__(self, module: nn.Module | None, kind: type | None = None) -> Any:
        if (
            module is None
            or torch.is_grad_enabled()
            or _thread.in_network
            or is_being_recorded()
            or in_compiled_region()
        ):
            return _stock_call.__get__(module, kind)
        return partial(_call, self._on_network, module)


@contextmanager
def fusing(on_network: Callable[[], None]) -> Iterator[None]:
    setattr(nn.Module, MODULE_CALL, _OutermostCall(on_network))
    try:
        yield
    finally:
        setattr(nn.Module, MODULE_CALL, _stock_call)
