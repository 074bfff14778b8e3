"""The sources and flags of every build. Sources are found by pattern, so a new op needs no edit."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def _find(*patterns: str) -> list[str]:
    found = {path for pattern in patterns for path in (ROOT / "csrc").rglob(pattern)}
    return sorted(path.relative_to(ROOT).as_posix() for path in found)


KERNELS = _find("*_cpu.cpp")  # compiled once per instruction set
CUDA_SOURCES = _find("*.cu", "cuda/*.cpp")
BINDINGS = _find("module.cpp", "python/*.cpp")  # the only ones that see Python
FRONT_ENDS = [path for path in _find("*.cpp") if path not in KERNELS + CUDA_SOURCES + BINDINGS]

INCLUDE = ROOT / "csrc"
FLAGS = [
    "-std=c++20",
    "-O3",
    "-g0",
    "-DNDEBUG",
    "-fno-wrapv",  # Python's own flags ask for wrapping, which hinders loop optimisation
    "-ffp-contract=off",  # kernels spell out each FMA, so inlining cannot change a result
    "-fvisibility=hidden",
    "-Wall",
    "-Wextra",
    "-DTORCH_TARGET_VERSION=0x020a000000000000",  # the stable ABI of torch 2.10
]
NVCC_FLAGS = [
    "-std=c++20",
    "-O3",
    "--expt-relaxed-constexpr",
    "-Xcompiler=-fvisibility=hidden",
    "-Xptxas=-warn-spills",
]

_AVX2 = ["-mavx2", "-mfma", "-mf16c"]
_AVX512 = [*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]


def instruction_sets(is_x86: bool) -> dict[str, list[str]]:
    """The flags of each, narrowest first. The linker keeps the first copy of an inline function
    that several objects share, so in this order no caller gets a copy that its CPU cannot run."""
    sets = {"baseline": [], **({"avx2": _AVX2, "avx512": _AVX512} if is_x86 else {})}
    return {name: [*flags, f"-DTORCHOPS_TARGET={name}"] for name, flags in sets.items()}
