"""Builds torchops._C and, beside a CUDA build of torch, torchops._cuda."""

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

from building import compiler, recipe

if torch.__version__ < "2.10.0.dev":  # compared as versions, not as strings
    sys.exit(f"torchops needs torch 2.10 or later, and found {torch.__version__}")

IS_X86 = sysconfig.get_platform().endswith("x86_64")
INCLUDE = [str(recipe.INCLUDE)]
LINK_FLAGS = ["-Wl,--as-needed"] if sys.platform == "linux" else []
FLAGS = [*recipe.FLAGS, *(f"-isystem{path}" for path in cpp_extension.include_paths())]
NVCC_FLAGS = list(recipe.NVCC_FLAGS)
if os.environ.get("TORCHOPS_WERROR") == "1":
    FLAGS.append("-Werror")
    NVCC_FLAGS += ["-Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror"]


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
            "torchops._cuda", recipe.CUDA_SOURCES, extra_compile_args=flags, **options
        )
    ]


class Build(cpp_extension.BuildExtension):
    def run(self) -> None:
        compiler.require()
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
            for target, flags in recipe.instruction_sets(IS_X86).items()
            for compiled in self.compiler.compile(
                recipe.KERNELS,
                output_dir=os.path.join(self.build_temp, target),
                include_dirs=INCLUDE,
                extra_postargs=[*FLAGS, *flags],
            )
        ]

    def shared_checks(self) -> str:
        """The front ends as an archive, from which the other libraries take only what they call."""
        objects = self.compiler.object_filenames(recipe.FRONT_ENDS, output_dir=self.build_temp)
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
    recipe.FRONT_ENDS + recipe.BINDINGS,
    include_dirs=list(INCLUDE),
    extra_compile_args=list(FLAGS),
    extra_link_args=list(LINK_FLAGS),
)
setup(
    ext_modules=[cpu_extension, *cuda_extensions()],
    cmdclass={"build_ext": Build, "build_py": BuildPython},
)
