"""Runs the CUDA library's own sources on the host: kernels as fibers, host code on CPU tensors."""

import contextlib
import ctypes
import functools
import os
import shlex
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from unittest import mock

import torch
from filelock import FileLock
from torch.utils.cpp_extension import include_paths, library_paths

import torchops
from torchops._wiring import elsewhere
from torchops.ops.fft_conv import planning

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
BUILD = ROOT / "build" / "emulator"
ORDERS = ("ascending", "descending", "shuffled")

# A build with real CUDA kernels has taken their place in the dispatcher.
AVAILABLE = sys.platform == "linux" and not torchops.build_info()["cuda"]


class Settings(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_int)
        for name in ("order", "grid_blocks", "shared_bytes", "discrete_on_host")
    ]


def _escaped(path):
    return str(path).replace(" ", "$ ")


def build(name="emulated", replacements=None):
    """Builds the library, with some sources swapped for others, and returns its path."""
    csrc = ROOT / "csrc"
    cuda = {*csrc.rglob("*.cu"), *csrc.rglob("cuda/*.cpp")}
    python = {*csrc.rglob("python/*.cpp"), csrc / "module.cpp"}
    shared = {*csrc.rglob("*.cpp")} - cuda - python - {*csrc.rglob("*_cpu.cpp")}
    own = {*cuda - {csrc / "cuda" / "platform.cpp"}, *HERE.glob("*.cpp")}
    own = {(replacements or {}).get(source, source) for source in own}

    def kernels_first(source):  # the linker keeps the first copy of an inline function
        return source.suffix != ".cu", source

    def objects(sources):
        return {
            f"{source.relative_to(ROOT)}.o": source for source in sorted(sources, key=kernels_first)
        }

    flags = [
        *("-std=c++20", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing"),
        *("-Wall", "-Wextra", "-Wno-unknown-pragmas", "-Werror"),
        *(f"-I{HERE}", f"-I{csrc}", *(f"-isystem{path}" for path in include_paths())),
        "-DTORCH_TARGET_VERSION=0x020a000000000000",
    ]
    # A GPU faults on a misaligned access, which x86 would let pass.
    kernel_flags = "-O1 -D__assert_fail=emulator_assert_fail -fsanitize=alignment"
    kernel_flags += " -fno-sanitize-recover=alignment"
    compiler = os.environ.get("CXX", "c++")
    libraries = shlex.join([*(f"-L{path}" for path in library_paths()), "-ltorch_cpu", "-lubsan"])
    lines = [
        "rule compile",
        f"  command = {compiler} -MMD -MF $out.d {shlex.join(flags)} $extra -c $in -o $out",
        "  depfile = $out.d",
        "rule archive\n  command = rm -f $out && ar rcs $out $in",
        f"rule link\n  command = {compiler} -shared $in {libraries} -Wl,--no-undefined -o $out",
        f"build shared.a: archive {' '.join(objects(shared))}",
        f"build {name}.so: link {' '.join(objects(own))} shared.a",
    ]
    # Most of the time would go to parsing the same headers, so each kind of source shares those.
    kinds = {"kernel": kernel_flags, "host": "-O0"}
    for kind in "kernel", "host":
        lines.append(f"build {kind}.h.gch: compile {_escaped(HERE / 'precompiled' / f'{kind}.h')}")
        lines.append(f"  extra = {kinds[kind]} -xc++-header")
    for target, source in objects(own | shared).items():
        if source.parent == HERE:
            lines += [f"build {target}: compile {_escaped(source)}", "  extra = -O1"]
            continue
        kind = "kernel" if source.suffix == ".cu" else "host"
        lines.append(f"build {target}: compile {_escaped(source)} | {kind}.h.gch")
        lines.append(f"  extra = {kinds[kind]} -include {kind}.h -xc++")
    BUILD.mkdir(parents=True, exist_ok=True)
    command = [
        shutil.which("ninja", path=Path(sys.executable).parent) or "ninja",
        "--quiet",
        "-f",
        f"{name}.ninja",
    ]
    with FileLock(BUILD / "lock"):  # parallel workers share the objects
        (BUILD / f"{name}.ninja").write_text("\n".join(lines) + "\n")
        subprocess.run(command, cwd=BUILD, check=True)
    return BUILD / f"{name}.so"


@functools.cache
def _settings():
    library = ctypes.CDLL(os.environ.get("EMULATED_LIBRARY") or build())
    return Settings.in_dll(library, "settings")


@contextlib.contextmanager
def configured(order="shuffled", grid_blocks=5, shared_bytes=99 << 10, discrete_on_host=True):
    """The grid is tiny by default, so that every kernel has to loop over its work."""
    settings = _settings()
    before = bytes(settings)
    settings.__init__(ORDERS.index(order), grid_blocks, shared_bytes, discrete_on_host)
    try:
        yield
    finally:
        ctypes.memmove(ctypes.addressof(settings), before, len(before))


def raw_ops():
    names = torch._C._dispatch_get_all_op_names()
    names = [name.removeprefix("torchops::") for name in names if name.startswith("torchops::")]
    return [getattr(torch.ops.torchops, name).default for name in names]


@contextlib.contextmanager
def _transforms_of_a_gpu():
    planning.plan.cache_clear()
    try:
        with mock.patch.object(planning.Problem, "by_torch_fft", True):
            yield
    finally:
        planning.plan.cache_clear()


@contextlib.contextmanager
def running(**options):
    """Sends CPU tensors to each op's CUDA kernel."""
    scoped = torch.library._scoped_library("torchops", "IMPL")
    with configured(**options), _transforms_of_a_gpu(), scoped as library:
        for op in raw_ops():
            native = op.name().removeprefix("torchops::") not in elsewhere.KERNELS
            if native and op.has_kernel_for_dispatch_key("CUDA"):
                kernel = functools.partial(op._op_dk, torch._C.DispatchKey.CUDA)
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered")
                    library.impl(op, kernel, "CPU", allow_override=True)
        yield
