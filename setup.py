"""Builds torchops._C and, beside a CUDA build of torch, torchops._cuda.

Sources are found by pattern, so a new op needs no edit here.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import torch
from setuptools import Extension, setup
from setuptools.command.build_py import build_py
from torch.utils import cpp_extension

if torch.__version__ < "2.10.0.dev":  # compared as versions, not as strings
    sys.exit(f"torchops needs torch 2.10 or later, and found {torch.__version__}")
if sys.platform == "win32":
    sys.exit("torchops needs GCC or Clang, for their vector types. On Windows, use WSL.")


def find(*patterns: str) -> list[str]:
    return sorted({str(path) for pattern in patterns for path in Path("csrc").rglob(pattern)})


KERNELS = find("*_cpu.cpp")
CUDA_SOURCES = find("*.cu", "cuda/*.cpp")
FRONT_ENDS = [source for source in find("*.cpp") if source not in KERNELS + CUDA_SOURCES]

# Narrowest first. The linker keeps the first copy of an inline function that several objects
# share (std::vector's, say), so in this order no caller gets a copy that its CPU cannot run.
TARGETS: dict[str, list[str]] = {"baseline": []}
if sysconfig.get_platform().endswith("x86_64"):  # the platform built for, when cross-compiling too
    TARGETS["avx2"] = ["-mavx2", "-mfma", "-mf16c"]
    TARGETS["avx512"] = [*TARGETS["avx2"], "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]

WERROR = os.environ.get("TORCHOPS_WERROR") == "1"
INCLUDE = [str(Path("csrc").resolve())]
LINK_FLAGS = ["-Wl,--as-needed"] if sys.platform == "linux" else []
FLAGS = [
    "-std=c++20",
    "-O3",
    "-g0",
    "-fno-wrapv",  # Python's own flags ask for wrapping, which hinders loop optimisation
    "-ffp-contract=off",  # kernels spell out each FMA, so inlining cannot change a result
    "-fvisibility=hidden",
    "-Wall",
    "-Wextra",
    "-DTORCH_TARGET_VERSION=0x020a000000000000",  # the stable ABI of torch 2.10
    *(f"-isystem{path}" for path in cpp_extension.include_paths()),
    *(["-Werror"] if WERROR else []),
]
NVCC_FLAGS = [
    "-std=c++20",
    "-O3",
    "--expt-relaxed-constexpr",
    "-Xcompiler=-fvisibility=hidden",
    "-Xptxas=-warn-spills",
    *(["-Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror"] if WERROR else []),
]


def cuda_toolkit() -> str | None:
    """Asks nvcc for its root, since the one on the PATH may be a wrapper script."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    nvcc = shutil.which("nvcc", path=home and f"{home}/bin") or shutil.which(
        "/usr/local/cuda/bin/nvcc"
    )
    if nvcc is None:
        return None
    plan = subprocess.run([nvcc, "--dryrun", "-c", "x.cu"], capture_output=True, text=True).stderr
    found = re.search(r"_HERE_=(.*)", plan)
    return str(Path(found[1] if found else Path(nvcc).parent).resolve().parent)


def cuda_obstacle(toolkit: str | None) -> str | None:
    if torch.version.cuda is None:
        return f"torch {torch.__version__} has no CUDA"
    if toolkit is None:
        return "there is no nvcc on the PATH or under CUDA_HOME"
    banner = subprocess.check_output([f"{toolkit}/bin/nvcc", "--version"], text=True)
    release = re.findall(r"release (\d+)", banner)[0]
    if release != torch.version.cuda.split(".")[0]:
        return f"nvcc is for CUDA {release}, and torch for CUDA {torch.version.cuda}"
    return None


def cuda_extensions() -> list[Extension]:
    choice = os.environ.get("TORCHOPS_CUDA")
    if choice == "0":
        return []
    toolkit = cuda_toolkit()
    if obstacle := cuda_obstacle(toolkit):
        if choice == "1":
            sys.exit(f"torchops: TORCHOPS_CUDA=1, but {obstacle}")
        print(f"torchops: building without CUDA, because {obstacle}")
        return []
    cpp_extension.CUDA_HOME = toolkit
    if not os.environ.get("TORCH_CUDA_ARCH_LIST") and not torch.cuda.is_available():
        os.environ["TORCH_CUDA_ARCH_LIST"] = "7.5;8.0;9.0+PTX"  # runs on any GPU since Turing
    flags = {"cxx": list(FLAGS), "nvcc": NVCC_FLAGS}
    options = {"include_dirs": list(INCLUDE), "extra_link_args": list(LINK_FLAGS)}
    return [
        cpp_extension.CUDAExtension(
            "torchops._cuda", CUDA_SOURCES, extra_compile_args=flags, **options
        )
    ]


class Build(cpp_extension.BuildExtension):
    def run(self) -> None:
        super().run()
        if self.inplace:  # so that torch.compile finds our entry point in a built clone
            self.run_command("egg_info")

    def build_extension(self, ext: Extension) -> None:
        self.force = True  # ninja knows about headers, setuptools does not
        ext.extra_objects = self.kernels() if ext.name == "torchops._C" else [self.shared_checks()]
        super().build_extension(ext)

    def kernels(self) -> list[str]:
        """Compiles every *_cpu.cpp once per instruction set, each into its own namespace."""
        return [
            compiled
            for target, flags in TARGETS.items()
            for compiled in self.compiler.compile(
                KERNELS,
                output_dir=os.path.join(self.build_temp, target),
                include_dirs=INCLUDE,
                extra_postargs=[*FLAGS, *flags, f"-DTORCHOPS_TARGET={target}"],
            )
        ]

    def shared_checks(self) -> str:
        """The front ends as an archive, from which the other libraries take only what they call."""
        objects = self.compiler.object_filenames(FRONT_ENDS, output_dir=self.build_temp)
        archive = Path(self.compiler.library_filename("shared", output_dir=self.build_temp))
        archive.unlink(missing_ok=True)
        self.compiler.create_static_lib(objects, "shared", output_dir=self.build_temp)
        return str(archive)


class BuildPython(build_py):
    def run(self) -> None:
        """Python reads the .pth file at start-up, which is how `torchops run` reaches a process."""
        super().run()
        if not self.editable_mode:
            self.copy_file("torchops_launch/torchops.pth", self.build_lib)


cpu_extension = cpp_extension.CppExtension(
    "torchops._C",
    FRONT_ENDS,
    include_dirs=list(INCLUDE),
    extra_compile_args=list(FLAGS),
    extra_link_args=list(LINK_FLAGS),
)
setup(
    ext_modules=[cpu_extension, *cuda_extensions()],
    cmdclass={"build_ext": Build, "build_py": BuildPython},
)
