"""Reuse of the memory of large CPU tensors, which spares each layer the cost of fresh pages."""

import logging
import os
import weakref
from pathlib import Path

from torchops._arguments import as_int
from torchops._native import _C

DEFAULT_LIMIT = 2 << 30
_NO_LIMIT = 2**63 - 1
_OWN_GROUPS, _ALL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

_limit_was_chosen = False
# The accelerated layers on the CPU, by id. Without a choice, memory is kept while there are any.
_users: dict[int, weakref.ref[object]] = {}


def _container_limit() -> int:
    """The least limit on memory of the process's control group and of those round it, in either
    version of that interface."""
    limits = [_NO_LIMIT]
    for line in _OWN_GROUPS.read_text().splitlines() if os.access(_OWN_GROUPS, os.R_OK) else ():
        _, controllers, path = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        for group in Path(path), *Path(path).parents:
            file = _ALL_GROUPS / controllers / group.relative_to("/") / name
            if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
                limits.append(int(text))
    return min(limits)


def _keep(limit: int) -> None:
    if not _C.keep_pages(limit, _container_limit() if limit else _NO_LIMIT):
        logging.getLogger("torchops").info(
            "torchops keeps no memory: that needs Linux, and PyTorch's own allocator"
        )


def keep_memory(limit: int = DEFAULT_LIMIT) -> None:
    """From now on, keeps up to `limit` bytes of this process's freed large CPU tensors for new
    ones. 0 turns that off. What is kept already stays until it is used or given back."""
    global _limit_was_chosen
    limit = as_int("keep_memory", "limit", limit)
    if not 0 <= limit <= _NO_LIMIT:
        raise ValueError(f"torchops.keep_memory: limit must be a number of bytes, got {limit}")
    _limit_was_chosen = True
    _keep(limit)


def release_memory() -> int:
    """Returns the memory that `keep_memory` kept to the system, and its size in bytes."""
    return _C.release_pages()


def keep_memory_for(user: object, wanted: bool) -> None:
    """Until it is no longer `wanted`, or `user` is gone."""
    key = id(user)
    if not wanted:
        return _forget(key)
    if not _users and not _limit_was_chosen:
        _keep(DEFAULT_LIMIT)
    _users[key] = weakref.ref(user, lambda _: _forget(key))


def _forget(key: int) -> None:
    if _users.pop(key, None) and not _users and not _limit_was_chosen:
        _keep(0)
        release_memory()
