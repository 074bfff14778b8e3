"""Takes PyTorch's own calls over in its dispatcher, without changing any model."""

import atexit
import threading
from collections.abc import Callable, Iterable
from contextlib import ContextDecorator, ExitStack

from torchops._wiring.eager import eager
from torchops._wiring.watchers import Watcher, installed
from torchops.adoption import nnunet
from torchops.adoption.takeover import handlers, scope
from torchops.memory import keep_memory_for
from torchops.ops.conv3d import Algorithm, algorithm_number

_lock = threading.RLock()
# Once installed, watchers stay until `disable`: a block's backward pass may come at any time.
_watchers, _while_enabled = ExitStack(), ExitStack()
_installed: set[Callable[[], Iterable[Watcher]]] = set()
_open_blocks = 0


def _install(*kinds: Callable[[], Iterable[Watcher]]) -> None:
    with _lock:
        for kind in kinds:
            if kind not in _installed:
                _watchers.enter_context(installed(kind()))
                _installed.add(kind)


def _meet_volumes() -> None:
    _install(handlers.any_rank_watchers)
    keep_memory_for(_while_enabled, True)


def enable_for_any_program() -> None:
    """`enable`, but norms and activations wait for the first 3D convolution."""
    with _lock:
        _install(handlers.main_watchers)
        if not scope.everywhere:
            scope.everywhere = True
            handlers.on_first_volume.append(_meet_volumes)
            _while_enabled.callback(handlers.on_first_volume.clear)
            _while_enabled.callback(keep_memory_for, _while_enabled, False)
            _while_enabled.enter_context(nnunet.taken_over())


def enable() -> None:
    """From now on, all threads' calls of PyTorch's 3D convolutions, of the layers between them, of
    very long 1D and 2D convolutions, of the LSTM and of the CTC loss run on our kernels.

    No model is changed, and a call that ours cannot take faithfully goes to PyTorch. To reach
    spawned processes too, use ``torchops run``.
    """
    enable_for_any_program()
    _install(handlers.any_rank_watchers)


@atexit.register  # while what it undoes still stands
def disable() -> None:
    """Undoes `enable`."""
    with _lock:
        scope.everywhere = False
        _while_enabled.close()
        if not _open_blocks:
            _watchers.close()
            _installed.clear()


@eager
def _open_block(algorithm: Algorithm) -> None:
    global _open_blocks
    with _lock:
        _open_blocks += 1
        _install(handlers.main_watchers, handlers.any_rank_watchers)
    scope.open_block(algorithm)


@eager
def _close_block() -> None:
    global _open_blocks
    scope.close_block()
    with _lock:
        _open_blocks -= 1


class accelerated(ContextDecorator):
    """What `enable` does, for this thread's calls inside one block, and for their backward pass. It
    is also a decorator. `algorithm` goes to each 3D convolution."""

    def __init__(self, *, algorithm: Algorithm = "auto") -> None:
        algorithm_number("accelerated", algorithm)
        self._algorithm = algorithm

    def __enter__(self) -> None:
        _open_block(self._algorithm)

    def __exit__(self, *_: object) -> None:
        _close_block()
