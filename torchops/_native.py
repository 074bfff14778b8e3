"""Loads the native library, which registers every op under ``torch.ops.torchops``."""

import ctypes
import importlib.util
import os
from typing import NoReturn, TypedDict

import torch

__version__ = "0.3.0"
_REBUILD = "pip install --force-reinstall --no-deps --no-build-isolation ."

if torch.__version__ < "2.10.0.dev":  # compared as versions, not as strings
    raise ImportError(
        f"torchops needs torch 2.10 or later, and found {torch.__version__}. Upgrade it with\n"
        '    pip install "torch>=2.10"'
    )

try:
    import torchops._C as _C
except ImportError as error:
    raise ImportError(
        f"torchops could not load its native library beside torch {torch.__version__}: {error}\n"
        "Install the wheel for this Python and system, or rebuild it from the source folder with\n"
        f"    {_REBUILD}\n"
        "or, to import it from inside that folder, with `make build`."
    ) from error

if forced_isa := os.environ.get("TORCHOPS_ISA"):
    _C.set_isa(forced_isa)

ops = torch.ops.torchops


def _load_cuda() -> str | None:
    """Returns None, or why there are no CUDA kernels. The CPU ops work either way."""
    spec = importlib.util.find_spec("torchops._cuda")
    if spec is None:
        return "this build has no CUDA kernels"
    if torch.version.cuda is None:
        return f"torch {torch.__version__} has no CUDA"
    try:
        ctypes.CDLL(spec.origin)
    except OSError as error:
        return f"its CUDA library does not load beside torch {torch.__version__} ({error})"
    return None


cuda_obstacle = _load_cuda()


def refuse_cuda(*_: object) -> NoReturn:
    raise RuntimeError(
        f"torchops got a CUDA tensor, but {cuda_obstacle}. With the nvcc of CUDA "
        f"{torch.version.cuda} on the PATH, rebuild it from the source folder with\n"
        f"    TORCHOPS_CUDA=1 {_REBUILD}"
    )


class BuildInfo(TypedDict):
    version: str
    isa: str
    isas: list[str]
    cuda: bool


def build_info() -> BuildInfo:
    """The version, the instruction set in use, those this CPU has, and whether CUDA is built."""
    return {"version": __version__, "isa": _C.isa(), "isas": _C.isas(), "cuda": not cuda_obstacle}
