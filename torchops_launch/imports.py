"""Runs a function when a module has been imported, and shortens the import of a large one."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_FROZEN_BY_PYTHON = gc.get_freeze_count()  # any more are the program's, and must stay frozen

# Gets the module, and the function that executes it.
Run = Callable[[ModuleType, Callable[[], None]], None]


class _Loader:
    """Stands in for the module's loader until that has its turn."""

    def __init__(self, spec: ModuleSpec, run: Run) -> None:
        self._spec, self._loader, self._run = spec, spec.loader, run

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        loader: Any = self._loader
        module.__loader__ = self._spec.loader = loader
        self._run(module, partial(loader.exec_module, module))


class RoundImport:
    """For the front of ``sys.meta_path``."""

    def __init__(self, name: str, run: Run) -> None:
        self._name, self._run = name, run

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != self._name:
            return None
        finders: list[Any] = sys.meta_path[sys.meta_path.index(self) + 1 :]
        for finder in finders:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if spec.loader:
                    spec.loader = _Loader(spec, self._run)
                return spec
        return None


@contextmanager
def once_imported(name: str, action: Callable[[ModuleType], None]) -> Iterator[None]:
    """Now if it has been, or else when it is, during the block."""

    def run(module: ModuleType, execute: Callable[[], None]) -> None:
        execute()
        action(module)

    if module := sys.modules.get(name):
        action(module)
    sys.meta_path.insert(0, finder := RoundImport(name, run))
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


@contextmanager
def no_collections() -> Iterator[None]:
    """A large import makes a million objects that all stay, and Python spends a fifth of its time
    searching them for garbage, again and again. Here they go straight to the oldest generation."""
    pauses = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if pauses and gc.get_freeze_count() <= _FROZEN_BY_PYTHON:
            gc.freeze()
            gc.unfreeze()
        if pauses:
            gc.enable()
