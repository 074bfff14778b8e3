"""Finds lines of the user's code, for messages."""

import inspect
import linecache
import os
from typing import NamedTuple

import torch

from torchops._wiring import eager

_LIBRARIES = tuple(
    os.path.dirname(file) + os.sep for file in (__file__, eager.__file__, torch.__file__)
)


class Site(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def code(self) -> str:
        return linecache.getline(self.file, self.line).strip()


def call_site() -> Site:
    """The innermost caller that is neither one of these tools nor PyTorch."""
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return Site(frame.f_code.co_filename, frame.f_lineno)


def find_text(text: str, near: Site) -> Site | None:
    """Where a string starts in the file of `near`. A partial match will do, since the string may
    have been dedented or formatted."""
    source = linecache.getlines(near.file)
    lines = [(i, line.strip()) for i, line in enumerate(text.split("\n")) if line.strip(" \t{}")]

    def matches(start: int) -> int:
        return sum(start + i < len(source) and line in source[start + i] for i, line in lines)

    start = max(range(len(source)), key=lambda s: (matches(s), -abs(s - near.line)), default=0)
    return Site(near.file, start + 1) if 2 * matches(start) >= max(len(lines), 1) else None
