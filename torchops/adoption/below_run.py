"""What a process below ``torchops run`` does, once it has imported torch."""

import atexit
import os
import sys
import threading
from contextlib import ExitStack
from functools import partial
from uuid import uuid4

import torch

from torchops.adoption.takeover import enable_for_any_program, handlers
from torchops.routing.explain import recording
from torchops.routing.report import Kind, Report
from torchops_launch import ledger

_until_exit = ExitStack()


class _SharedReport(Report):
    """Keeps each row in a file of the ledger."""

    def __init__(self, book: ledger.Ledger) -> None:
        super().__init__()
        self._book = book
        self._names: dict[tuple[int, Kind], str] = {}
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._totals.clear)
            os.register_at_fork(after_in_child=self._names.clear)

    def _add(self, kind: Kind, seconds: float) -> None:
        super()._add(kind, seconds)
        if (key := (threading.get_ident(), kind)) not in self._names:
            self._names[key] = uuid4().hex
        self._book.write_row(self._names[key], kind, *self._totals[key])
        if kind.ran == "torchops" and self._totals[key][0] == 1:
            self._book.write(ledger.REACHED)


def join(book: ledger.Ledger) -> None:
    book.write(ledger.ENABLED)
    handlers.on_first_call.append(partial(book.write, ledger.REACHED))
    atexit.register(lambda: torch.cuda.is_initialized() and book.write(ledger.ON_GPU))
    enable_for_any_program(book.fusion)
    if book.report:
        _until_exit.enter_context(recording(_SharedReport(book)))
        atexit.register(_until_exit.close)
