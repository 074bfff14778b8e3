"""Puts Python functions before kernels in the dispatcher.

An op and a key get one Python kernel, however many watch them, so watchers may come and go in any
order.
"""

import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchops._wiring.private import hide_from_dynamo, scoped_library

COMPOSITE = "CompositeImplicitAutograd"

# Another thread may have entered a kernel, and be waiting for the GIL, when it is removed. The
# dispatcher would free it at once, so a handle keeps it for far longer than such a wait.
_GRACE_SECONDS = 10
_removed: deque[tuple[float, Any]] = deque()


class Watcher(NamedTuple):
    op: Any
    key: str
    # Gets the call as a function of nothing, and then its arguments. Returns its result.
    run: Callable[..., Any]
    goes_first: bool = False  # or else next to the kernel


def aten_op(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def tensors_among(args: Iterable[Any]) -> list[Tensor]:
    flat = (item for arg in args for item in (arg if isinstance(arg, list) else [arg]))
    return [item for item in flat if isinstance(item, Tensor)]


def _kernel(op: Any, key: str) -> Any:
    return torch.library.get_kernel(op, "CPU" if key == COMPOSITE else key)


class _Post:
    """The Python kernel of one op and key."""

    def __init__(self, op: Any, key: str) -> None:
        self.watchers: tuple[Watcher, ...] = ()  # from the kernel outwards
        original = _kernel(op, key).call_boxed

        @hide_from_dynamo
        def enter(keys: Any, *args: Any, **named: Any) -> Any:
            call = partial(original, keys, *args, **named)
            for watcher in self.watchers:
                call = partial(watcher.run, call, *args, **named)
            return call()

        self._registration = ExitStack()
        library = self._registration.enter_context(scoped_library(op.namespace, "IMPL"))
        library.impl(op, enter, key, with_keyset=True, allow_override=True)
        self._handle = _kernel(op, key)

    def close(self) -> None:
        while _removed and _removed[0][0] < time.monotonic():
            _removed.popleft()
        _removed.append((time.monotonic() + _GRACE_SECONDS, self._handle))
        self._registration.close()


_lock = threading.RLock()
_posts: dict[tuple[Any, str], _Post] = {}


def _add(watcher: Watcher) -> None:
    if (post := _posts.get(watcher[:2])) is None:
        post = _posts[watcher[:2]] = _Post(*watcher[:2])
    post.watchers = (*post.watchers, watcher) if watcher.goes_first else (watcher, *post.watchers)


def _remove(watcher: Watcher) -> None:
    with _lock:
        post = _posts[watcher[:2]]
        post.watchers = tuple(other for other in post.watchers if other is not watcher)
        if not post.watchers:
            _posts.pop(watcher[:2]).close()


@contextmanager
def installed(watchers: Iterable[Watcher]) -> Iterator[None]:
    with ExitStack() as undo:
        with _lock, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for watcher in watchers:
                _add(watcher)
                undo.callback(_remove, watcher)
        yield
