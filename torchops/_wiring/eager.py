"""Keeps Dynamo out of code that must run as plain Python."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from torchops._wiring.private import DYNAMO_MODULE, disable_dynamo


def eager(function: Callable[..., Any]) -> Callable[..., Any]:
    """`torch.compiler.disable`, but it spares programs that never compile the import of Dynamo."""
    disabled = disable_dynamo(function)

    def call(*args: Any) -> Any:
        if torch.compiler.is_compiling() or DYNAMO_MODULE in sys.modules:
            return disabled(*args)
        return function(*args)

    return call
