"""What the code that chooses a path tells `explain`, while that listens."""

import threading

import torch

listeners: list[object] = []
# For each thread: an op's name, and why the thread's next stock call of that kind is not ours.
pending: dict[int, tuple[str, str]] = {}
_is_compiling = torch.compiler.is_compiling


def declined(op: str, reason: str | None) -> bool:
    """Whether a rule gave a reason for PyTorch's kernel."""
    if reason is None:
        return False
    if not _is_compiling() and listeners:
        pending[threading.get_ident()] = op, reason
    return True
