"""Which of ATen's ops are taken over, by which handler, and where in the dispatcher.

Where an op has a kernel of its own, its handler stands before that: beneath autograd, tracers and
tensor subclasses. They all see the stock op, and its backward op is taken over by itself.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from torchops._wiring.private import (
    TRANSFORMS_KEY,
    no_autocast,
    no_torch_function,
    set_forward_grad_enabled,
    transforms_active,
)
from torchops._wiring.reasons import declined
from torchops._wiring.watchers import COMPOSITE, Watcher, aten_op, tensors_among
from torchops.adoption.takeover import composites, convolutions, norms, scope, volumes
from torchops.ops.fft_conv.planning import FEWEST_SURE_TAPS
from torchops.ops.volume.upsample3d import ATEN_NAMES
from torchops.routing import rules, volume_calls

Handler = Callable[..., Any]

_OF_VOLUMES: dict[str, Handler] = {
    "max_pool3d_with_indices": volumes.max_pool3d,
    "max_pool3d_with_indices_backward": volumes.max_pool3d_backward,
    **{name: partial(volumes.upsample, mode) for mode, name in ATEN_NAMES.items()},
    **{
        f"{name}_backward": partial(volumes.upsample_backward, mode)
        for mode, name in ATEN_NAMES.items()
    },
}
_OF_ANY_RANK: dict[str, Handler] = {
    "native_batch_norm": norms.batch_norm,
    "_native_batch_norm_legit": norms.batch_norm,
    "_native_batch_norm_legit.no_stats": norms.untracked_batch_norm,
    "native_batch_norm_backward": norms.batch_norm_backward,
    "native_group_norm": norms.group_norm,
    "native_group_norm_backward": norms.group_norm_backward,
    "gelu": volume_calls.gelu,
    "gelu_backward": volumes.gelu_backward,
}
_COMPOSITES: dict[str, tuple[str, Handler]] = {
    "lstm.input": ("lstm", composites.lstm),
    "lstm.data": ("lstm", composites.packed_lstm),
    "lstm_cell": ("lstm_cell", composites.lstm_cell),
    "ctc_loss.IntList": ("ctc_loss", composites.ctc),
    "ctc_loss.Tensor": ("ctc_loss", composites.ctc),
}

# Each is called once, with the first call that a handler takes or the first 3D convolution.
on_first_call: list[Callable[[], None]] = []
on_first_volume: list[Callable[[], None]] = []


class _Thread(threading.local):
    in_handler = False  # where our planner may choose PyTorch's kernel, and must get it


_thread = _Thread()


def _fire(callbacks: list[Callable[[], None]]) -> None:
    with suppress(IndexError):  # rather than a lock between threads
        while callbacks:
            callbacks.pop()()


def meet_network() -> None:
    """A fused one calls none of ATen's convolutions."""
    _fire(on_first_volume)
    _fire(on_first_call)


def _or_stock(result: Any, call: Callable[[], Any]) -> Any:
    if result is None:
        return call()
    if on_first_call:
        _fire(on_first_call)
    return result


def _as_kernel(handler: Handler, call: Callable[[], Any], *args: Any, **named: Any) -> Any:
    if _thread.in_handler or not scope.algorithm() or torch.compiler.is_compiling():
        return call()
    _thread.in_handler = True
    try:
        with no_torch_function(), no_autocast(), torch.no_grad(), set_forward_grad_enabled(False):
            result = handler(*args, **named)
    finally:
        _thread.in_handler = False
    return _or_stock(result, call)


def _convolution(handler: Handler, place: int, call: Callable[[], Any], *args: Any) -> Any:
    """The weight is at `place`. Most calls of a 2D network get no further than its shape."""
    with no_torch_function():
        kernel = args[place].shape[2:]
    if len(kernel) == 3 and on_first_volume:
        _fire(on_first_volume)
    if len(kernel) == 3 or (len(kernel) < 3 and kernel.numel() >= FEWEST_SURE_TAPS):
        return _as_kernel(handler, call, *args)
    return call()


def _of_volumes(handler: Handler, call: Callable[[], Any], *args: Any, **named: Any) -> Any:
    with no_torch_function():
        is_volume = args[0].dim() == 5
    return _as_kernel(handler, call, *args, **named) if is_volume else call()


def _composite(op: str, handler: Handler, key: str, call: Callable[[], Any], *args: Any) -> Any:
    """Our Functions cannot start in the middle of a transform, so there the call was offered at
    the transforms' own key."""
    if not scope.algorithm() or (key == COMPOSITE and transforms_active()):
        return call()
    with no_torch_function():
        reason = rules.any_composite(tensors_among(args))
        result = None if declined(op, reason) else handler(*args)
    return _or_stock(result, call)


def _watcher(name: str, key: str, run: Handler, *settings: Any) -> Watcher:
    return Watcher(aten_op(name), key, partial(run, *settings), goes_first=True)


def _of_composite(name: str, op: str, handler: Handler) -> Iterator[Watcher]:
    for key in COMPOSITE, TRANSFORMS_KEY:
        yield _watcher(name, key, _composite, op, handler, key)


def main_watchers() -> Iterator[Watcher]:
    yield _watcher("_convolution", "CPU", _convolution, convolutions.forward, 1)
    yield _watcher("convolution_backward", "CPU", _convolution, convolutions.backward, 2)
    for name, handler in _OF_VOLUMES.items():
        yield _watcher(name, "CPU", _of_volumes, handler)
    for name, (op, handler) in _COMPOSITES.items():
        yield from _of_composite(name, op, handler)


def any_rank_watchers() -> Iterator[Watcher]:
    """These would also cost each norm and activation of a 2D network some microseconds."""
    for name, handler in _OF_ANY_RANK.items():
        yield _watcher(name, "CPU", _of_volumes, handler)
    yield from _of_composite("prelu", "prelu", volume_calls.prelu)
