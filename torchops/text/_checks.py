"""Checks of the decoder's settings, and its warnings."""

import math
import numbers
import sys
import warnings
from typing import Any

from torchops._arguments import as_int

OP = "CTCDecoder"
PREFIX = f"torchops.{OP}:"


def warn(message: str) -> None:
    """Blames the first caller outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(f"{PREFIX} {message}", stacklevel=level)


def as_weight(name: str, value: Any, least: float = -math.inf) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{PREFIX} {name} must be a number, got {value!r}")
    if not (abs(float(value)) <= 1e6 and least <= float(value)):
        raise ValueError(f"{PREFIX} {name} must be from {max(least, -1e6):g} to 1e6, got {value}")
    return float(value)


def as_count(name: str, value: Any, most: int) -> int:
    count = as_int(OP, name, value)
    if not 1 <= count <= most:
        raise ValueError(f"{PREFIX} {name} must be between 1 and {most}, got {count}")
    return count


def some(words: list[str]) -> str:
    return ", ".join(map(repr, words[:3])) + f" and {len(words) - 3} more" * (len(words) > 3)
