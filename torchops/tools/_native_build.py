"""Compiles the source of a native_op into a library, cached by content.

There is no lock to go stale or to wait for: each build has a folder of its own, and its result
enters the cache by an atomic rename.
"""

import contextlib
import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import torch

_HEADER = Path(__file__).with_name("native_op.h")
_FLAGS = ["-std=c++20", "-O3", "-ffp-contract=off", "-fvisibility=hidden", "-Werror=return-type"]
_SUFFIX = ".dll" if sys.platform == "win32" else ".so"
_LINK_FLAGS = ["-Wl,--as-needed"] if sys.platform == "linux" else []
_GET_A_COMPILER = {
    "linux": "the package g++ or gcc-c++ of your system",
    "darwin": "Apple's with `xcode-select --install`",
}


class MissingToolError(RuntimeError):
    pass


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def load(source: str) -> ctypes.CDLL:
    toolchain = os.environ.get("CXX"), sys.platform, platform.machine(), torch.__version__
    key = digest(source, _HEADER.read_bytes(), _FLAGS, toolchain)
    library = _cache_folder() / f"{key}{_SUFFIX}"
    with contextlib.suppress(OSError):  # missing or unusable
        return ctypes.CDLL(str(library))
    _build(source, library)
    return ctypes.CDLL(str(library))


def _cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    root = os.environ.get("TORCH_EXTENSIONS_DIR") or home / "torch_extensions"
    return Path(root).absolute() / "torchops"


def _build(source: str, library: Path) -> None:
    library.parent.mkdir(parents=True, exist_ok=True)
    # By that prefix, fusion tells it from an extension that takes Python's tensors.
    with tempfile.TemporaryDirectory(
        prefix="torchops_", dir=library.parent, ignore_cleanup_errors=True
    ) as folder:
        file = Path(folder, "op.cpp")
        file.write_text(source, encoding="utf-8")
        built = _with_zig(file) if sys.platform == "win32" else _with_torch(file)
        with contextlib.suppress(PermissionError):  # on Windows, if a rival's is in use already
            os.replace(built, library)


def _with_torch(file: Path) -> str:
    from torch.utils import cpp_extension  # slow to import, and a cached op never needs it

    compiler = cpp_extension.get_cxx_compiler()
    if not shutil.which(shlex.split(compiler)[0]):
        which = _GET_A_COMPILER.get(sys.platform, "GCC or Clang")
        raise MissingToolError(f"a C++20 compiler, and found no {compiler}. Install {which}")
    if not shutil.which("ninja"):
        raise MissingToolError("ninja on the PATH. Install it with `pip install ninja`")
    return cpp_extension.load(
        file.parent.name,
        [str(file)],
        extra_cflags=list(_FLAGS),
        extra_ldflags=list(_LINK_FLAGS),
        extra_include_paths=[str(_HEADER.parent)],
        build_directory=str(file.parent),
        is_python_module=False,
    )


def _with_zig(file: Path) -> str:
    """PyTorch would need Visual Studio, and its developer prompt."""
    if not find_spec("ziglang"):
        raise MissingToolError("a C++20 compiler. Install one with `pip install ziglang`")
    built = str(file.with_suffix(_SUFFIX))
    options = *_FLAGS, "-mcpu=baseline", "-shared", f"-I{_HEADER.parent}", "-o", built
    done = subprocess.run(
        [sys.executable, "-m", "ziglang", "c++", *options, file],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return built
