"""Loads the native library, which registers every op under ``torch.ops.torchops``."""

import os
from typing import TypedDict

import torch

__version__ = "0.1.0"

try:
    import torchops._C as _C
except ImportError as error:
    raise ImportError(
        f"torchops could not load its native library beside torch {torch.__version__}: {error}\n"
        "Rebuild it from the source folder with\n"
        "    pip install --force-reinstall --no-deps --no-build-isolation .\n"
        "or, to import it from inside that folder, with `make build`."
    ) from error

if forced_isa := os.environ.get("TORCHOPS_ISA"):
    _C.set_isa(forced_isa)

ops = torch.ops.torchops


class BuildInfo(TypedDict):
    version: str
    isa: str
    isas: list[str]
    cuda: bool


def build_info() -> BuildInfo:
    """The version, the instruction set in use, those this CPU has, and whether CUDA is built."""
    return {"version": __version__, "isa": _C.isa(), "isas": _C.isas(), "cuda": False}
