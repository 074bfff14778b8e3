"""Compiles the source of a native_op into a library, cached by content.

There is no lock to go stale or to wait for: each build has a folder of its own, and its result
enters the cache by an atomic rename.
"""

import contextlib
import ctypes
import hashlib
import os
import platform
import sys
import tempfile
from pathlib import Path

import torch

_HEADER = Path(__file__).with_name("native_op.h")
_FLAGS = ["-std=c++20", "-O3", "-ffp-contract=off", "-fvisibility=hidden", "-Werror=return-type"]
_LINK_FLAGS = ["-Wl,--as-needed"] if sys.platform == "linux" else []


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def load(source: str) -> ctypes.CDLL:
    toolchain = os.environ.get("CXX"), sys.platform, platform.machine(), torch.__version__
    key = digest(source, _HEADER.read_bytes(), _FLAGS, toolchain)
    library = _cache_folder() / f"{key}.so"
    with contextlib.suppress(OSError):  # missing or unusable
        return ctypes.CDLL(str(library))
    _build(source, library)
    return ctypes.CDLL(str(library))


def _cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    root = os.environ.get("TORCH_EXTENSIONS_DIR") or home / "torch_extensions"
    return Path(root).absolute() / "torchops"


def _build(source: str, library: Path) -> None:
    from torch.utils import cpp_extension  # slow to import, and a cached op never needs it

    library.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix="build_", dir=library.parent, ignore_cleanup_errors=True
    ) as folder:
        file = Path(folder, "op.cpp")
        file.write_text(source, encoding="utf-8")
        built = cpp_extension.load(
            Path(folder).name,
            [str(file)],
            extra_cflags=list(_FLAGS),
            extra_ldflags=list(_LINK_FLAGS),
            extra_include_paths=[str(_HEADER.parent)],
            build_directory=folder,
            is_python_module=False,
        )
        os.replace(built, library)
