"""Builds torchops._C. Sources are found by pattern, so a new op needs no edit here."""

import os
import platform
import sys
from pathlib import Path

from setuptools import Extension, setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, include_paths

SOURCES = sorted(str(path) for path in Path("csrc").rglob("*.cpp"))
KERNELS = [source for source in SOURCES if source.endswith("_cpu.cpp")]

# Narrowest first. The linker keeps the first copy of an inline function that several objects
# share (std::vector's, say), so in this order no caller gets a copy that its CPU cannot run.
TARGETS: dict[str, list[str]] = {"baseline": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    TARGETS["avx2"] = ["-mavx2", "-mfma", "-mf16c"]
    TARGETS["avx512"] = [*TARGETS["avx2"], "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]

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
    *(f"-isystem{path}" for path in include_paths()),
    *(["-Werror"] if os.environ.get("TORCHOPS_WERROR") == "1" else []),
]


class BuildPerTarget(BuildExtension):
    """Compiles every *_cpu.cpp once per instruction set, each into its own namespace."""

    def build_extension(self, ext: Extension) -> None:
        self.force = True  # ninja knows about headers, setuptools does not
        ext.extra_objects = [
            compiled
            for target, flags in TARGETS.items()
            for compiled in self.compiler.compile(
                KERNELS,
                output_dir=os.path.join(self.build_temp, target),
                include_dirs=ext.include_dirs,
                extra_postargs=[*FLAGS, *flags, f"-DTORCHOPS_TARGET={target}"],
            )
        ]
        super().build_extension(ext)


setup(
    ext_modules=[
        CppExtension(
            "torchops._C",
            [source for source in SOURCES if source not in KERNELS],
            include_dirs=[str(Path("csrc").resolve())],
            extra_compile_args=list(FLAGS),
            extra_link_args=["-Wl,--as-needed"] if sys.platform == "linux" else [],
        )
    ],
    cmdclass={"build_ext": BuildPerTarget},
)
