"""Finds out in a second whether this system's compiler can build torchops."""

import os
import platform
import shlex
import subprocess
import sys
import sysconfig

from building.wheels.platforms import PLATFORMS

_PROBE = """
#include <Python.h>
#include <algorithm>
#include <bit>
#include <numbers>
#include <span>
typedef float Vector __attribute__((vector_size(16)));
Vector larger(Vector a, Vector b) { return a > b ? a : b + std::numbers::pi_v<float>; }
int bits(std::span<float> values) { return std::bit_cast<int>(*std::ranges::max_element(values)); }
"""
_WHEELS = {
    ("linux", "x86_64"): PLATFORMS["linux-x86_64"].tag,
    ("linux", "aarch64"): PLATFORMS["linux-aarch64"].tag,
    ("win32", "AMD64"): PLATFORMS["windows"].tag,
    ("darwin", "arm64"): PLATFORMS["macos"].tag,
}


def _obstacle() -> str | None:
    if sys.platform == "win32":
        return "PyTorch builds extensions with MSVC on Windows, which lacks vector types"
    compiler = os.environ.get("CXX") or "c++"
    probe = ["-std=c++20", "-fsyntax-only", f"-I{sysconfig.get_path('include')}", "-xc++", "-"]
    try:
        done = subprocess.run(
            [*shlex.split(compiler), *probe], input=_PROBE, capture_output=True, text=True
        )
    except OSError:
        return f"there is no {compiler} on the PATH"
    said = next((line for line in done.stderr.splitlines() if "error" in line), done.stderr)
    return f"{compiler} says: {said.strip()}" if done.returncode else None


def require() -> None:
    """Ends the build, with what to do instead, unless it can work."""
    if not (obstacle := _obstacle()):
        return
    lines = [f"torchops cannot be built from source here: {obstacle}."]
    if system := _WHEELS.get((sys.platform, platform.machine())):
        python = "cp{}{}".format(*sys.version_info)
        lines += [
            "Install the wheel, which needs no compiler:",
            f"    pip install torchops-VERSION-{python}-{python}-{system}.whl",
            "`make wheels` builds it on Linux.",
        ]
    if sys.platform != "win32":
        lines.append(
            "A source build needs a compiler such as GCC 12 or Clang 14, and Python's headers."
        )
    sys.exit("\n".join(lines))
