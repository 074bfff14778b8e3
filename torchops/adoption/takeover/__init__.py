"""Takes PyTorch's own calls over in its dispatcher, without changing any model."""

import atexit
import threading
from collections.abc import Callable, Iterable
from contextlib import ContextDecorator, ExitStack

from torch import Tensor
from torch.nn import Parameter
from torch.nn.modules.module import register_module_parameter_registration_hook

from torchops._wiring.eager import eager
from torchops._wiring.watchers import Watcher, installed
from torchops.adoption import nnunet
from torchops.adoption.fusion import fusing
from torchops.adoption.takeover import handlers, scope
from torchops.memory import keep_memory_for
from torchops.ops.conv3d.arguments import Algorithm, algorithm_number

_lock = threading.RLock()
# Once installed, watchers stay until `disable`: a block's backward pass may come at any time.
_watchers, _while_enabled = ExitStack(), ExitStack()
_installed: set[Callable[[], Iterable[Watcher]]] = set()
_open_blocks, _fusion_is_due = 0, False


def _install(*kinds: Callable[[], Iterable[Watcher]]) -> None:
    with _lock:
        for kind in kinds:
            if kind not in _installed:
                _watchers.enter_context(installed(kind()))
                _installed.add(kind)


def _meet_volumes() -> None:
    _install(handlers.any_rank_watchers)
    keep_memory_for(_while_enabled, True)
    _start_fusing()


def _start_fusing() -> None:
    global _fusion_is_due
    with _lock:
        if _fusion_is_due:
            _fusion_is_due = False
            _while_enabled.enter_context(fusing(on_network=handlers.meet_network))


def _meet_parameter(_: object, __: str, parameter: Tensor | None) -> None:
    if _fusion_is_due and type(parameter) is Parameter and parameter.dim() == 5:
        _start_fusing()


def enable_for_any_program(fusion: bool) -> None:
    """`enable`, but what would cost a program without volumes anything waits for its first."""
    global _fusion_is_due
    with _lock:
        _while_enabled.close()
        _install(handlers.main_watchers)
        scope.everywhere, _fusion_is_due = True, fusion
        handlers.on_first_volume.append(_meet_volumes)
        _while_enabled.callback(handlers.on_first_volume.clear)
        _while_enabled.callback(keep_memory_for, _while_enabled, False)
        _while_enabled.enter_context(register_module_parameter_registration_hook(_meet_parameter))
        _while_enabled.enter_context(nnunet.taken_over())


def enable(*, fusion: bool = True) -> None:
    """From now on, all threads' calls of PyTorch's 3D convolutions, of the layers between them, of
    very long 1D and 2D convolutions, of the LSTM and of the CTC loss run on our kernels. With
    `fusion`, a 3D network that runs without gradients is also fused.

    No model is changed, and a call that ours cannot take faithfully goes to PyTorch. To reach
    spawned processes too, use ``torchops run``.
    """
    enable_for_any_program(fusion)
    _install(handlers.any_rank_watchers)
    _start_fusing()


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
