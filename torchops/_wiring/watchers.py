"""Puts Python functions before kernels in the dispatcher, for a while."""

import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch

from torchops._wiring.eager import eager
from torchops._wiring.private import scoped_library

COMPOSITE = "CompositeImplicitAutograd"

# Another thread may have entered a watcher, and be waiting for the GIL, when it is removed. The
# dispatcher would free it at once, so a handle keeps it for far longer than such a wait.
_GRACE_SECONDS = 10
_removed: deque[tuple[float, list[Any]]] = deque()


class Watcher(NamedTuple):
    op: Any
    key: str
    # Gets the call as a function of nothing, and its arguments. Returns its result.
    run: Callable[[Callable[[], Any], Sequence[Any]], Any]


def _kernel(watcher: Watcher) -> Any:
    return torch.library.get_kernel(watcher.op, "CPU" if watcher.key == COMPOSITE else watcher.key)


def _before_its_kernel(watcher: Watcher) -> Callable[..., Any]:
    kernel, run = _kernel(watcher), eager(watcher.run)
    return lambda keys, *args, **named: run(partial(kernel.call_boxed, keys, *args, **named), args)


@contextmanager
def installed(namespace: str, watchers: Iterable[Watcher]) -> Iterator[None]:
    handles = []
    with scoped_library(namespace, "IMPL") as library:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for watcher in watchers:
                function = _before_its_kernel(watcher)
                library.impl(
                    watcher.op, function, watcher.key, with_keyset=True, allow_override=True
                )
                handles.append(_kernel(watcher))
        try:
            yield
        finally:
            while _removed and _removed[0][0] < time.monotonic():
                _removed.popleft()
            _removed.append((time.monotonic() + _GRACE_SECONDS, handles))
