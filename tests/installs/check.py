"""Builds and installs torchops as users do, outside the checkout, and runs every op each time."""

import argparse
import os
import tempfile
import zipfile
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import linux
import macos
import windows
from building.recipe import ROOT
from building.wheels.downloads import OLDEST_TORCH
from building.wheels.platforms import PYTHONS
from shell import PYTHON, SELF_CHECK, copy_of_source, copy_of_tests, empty_folder, require, run

# What differs between compilers is the kernels; between torch releases, the wiring into PyTorch.
KERNEL_TESTS = "test_cpu_layer or test_values_and_gradients or test_same_bits_at_any or bad_input"
WIRING_TESTS = (
    "(TestLoss or TestBlstm or TestInc or TestBeamAdd or TestTransposed or TestFftConv) and "
    "(transform or vmap or jacobian or opcheck or exported or autocast or inference or bad_input)"
    " or test_inplace and not test_compiled_call or test_errors or test_accelerate or test_restore"
    " or test_stock_checks or test_keep_memory or test_private_names or test_explain"
)
TORCHES = {
    "torch-2.10": "torch==2.10.*",
    "torch-2.13": "torch==2.13.*",
    "torch-newest": f"--requirement={ROOT / 'requirements-newest.txt'}",
}
# A CPU without AVX, and one without AVX-512, with the instruction set that each must choose.
OLD_CPUS = {"Nehalem": "baseline", "Haswell": "avx2"}


class Checks:
    def __init__(self, work: Path) -> None:
        self.work = work

    def source(self, name: str) -> Path:
        return copy_of_source(self.work / f"source-{name}")

    @cached_property
    def sdist(self) -> Path:
        source = self.source("sdist")
        build = "from setuptools import build_meta; build_meta.build_sdist('dist')"
        run(PYTHON, "-c", build, cwd=source)
        return next(source.glob("dist/*.tar.gz"))

    @cached_property
    def wheel(self) -> Path:
        folder = empty_folder(self.work / "wheel")
        build = ("wheel", "--quiet", "--no-deps", "--no-build-isolation", self.sdist)
        run(PYTHON, "-m", "pip", *build, cwd=folder)
        wheel = next(folder.glob("*.whl"))
        with zipfile.ZipFile(wheel) as archive:
            packed = set(archive.namelist())
        source = self.sdist.parents[1]
        files = [path.relative_to(source) for path in source.glob("torchops/**/*.*")]
        missing = {str(file) for file in files if file.suffix != ".pyc"} - packed
        require(not missing, f"the wheel lacks {sorted(missing)}")
        return wheel

    def pip_install(self, python: Path, *what: str | Path) -> None:
        path = f"{python.parent}{os.pathsep}{os.environ['PATH']}"  # as activating the venv does
        run(python, "-m", "pip", "install", "--quiet", *what, cwd=self.work, PATH=path)

    def venv(self, name: str, *options: str) -> Path:
        run(PYTHON, "-m", "venv", *options, name, cwd=self.work)
        return self.work / name / "bin" / "python"

    def install(self, *steps: list[str | Path]) -> None:
        """One `pip install` per step, into a fresh environment."""
        python = self.venv("fresh", "--clear")
        for step in steps:
            self.pip_install(python, *step)
        run(python, "-I", *SELF_CHECK, cwd=self.work)

    def git_url(self) -> str:
        source = self.source("git")
        author = ("-c", "user.name=check", "-c", "user.email=")
        for command in (["init", "--quiet"], ["add", "."], [*author, "commit", "-qm", "Check"]):
            run("git", *command, cwd=source)
        return f"git+{source.as_uri()}"

    def pytest(self, python: Path, source: Path, selection: str) -> None:
        selection = f"({selection}) and not emulated"
        run(python, "-m", "pytest", "-q", "--tb=short", "-k", selection, cwd=source)

    def on_torch(self, name: str, requirement: str) -> None:
        """The same wheel each time."""
        python, source = self.venv(name), copy_of_tests(self.work / "tests")
        requirements = (ROOT / "requirements-dev.txt").read_text().splitlines()
        unpinned = [line.split()[0] for line in requirements if line and "==" not in line]
        self.pip_install(python, requirement, *unpinned)
        self.pip_install(python, "--force-reinstall", "--no-deps", self.wheel)
        run(python, "-I", *SELF_CHECK, cwd=self.work)
        self.pytest(python, source, WIRING_TESTS)

    def built(self, name: str, **environment: Any) -> Path:
        source = self.source(name)
        build = ("setup.py", "--quiet", "build_ext", "--inplace")
        run(PYTHON, *build, cwd=source, TORCHOPS_WERROR="1", TORCHOPS_CUDA="0", **environment)
        return source

    def clang(self) -> None:
        source = self.built("clang", CC="clang", CXX="clang++")
        run(PYTHON, *SELF_CHECK, cwd=source)
        self.pytest(PYTHON, source, KERNEL_TESTS)

    def old_cpus(self) -> None:
        """The emulator stops at any instruction that its CPU lacks."""
        for model, isa in OLD_CPUS.items():
            report = run("qemu-x86_64", "-cpu", model, PYTHON, *SELF_CHECK, cwd=ROOT, capture=True)
            require(f"CPU: {isa} of {isa}" in report, f"{model} should have {isa} at best")


CHECKS: dict[str, Callable[[Checks], None]] = {
    "folder": lambda checks: checks.install([checks.source("folder")]),
    "git": lambda checks: checks.install([checks.git_url()]),
    "sdist": lambda checks: checks.install([checks.sdist]),
    "wheel": lambda checks: checks.install([checks.wheel]),
    "no-isolation": lambda checks: checks.install(
        ["torch", "setuptools>=77", "ninja"], ["--no-build-isolation", checks.source("folder")]
    ),
    **{name: partial(Checks.on_torch, name=name, requirement=pin) for name, pin in TORCHES.items()},
    "clang": Checks.clang,
    "borrowed-torch": lambda checks: checks.install(["torch==2.13.0"], [checks.source("folder")]),
    "oldest": lambda checks: linux.check_beside(checks.work, PYTHONS[0], f"torch=={OLDEST_TORCH}"),
    "newest": lambda checks: linux.check_beside(
        checks.work, PYTHONS[-1], f"torch=={macos.NEWEST_TORCH}"
    ),
    "aarch64": lambda checks: linux.check_on_arm(checks.work),
    "windows": lambda checks: windows.check(checks.work),
    "macos": lambda checks: macos.check(checks.work),
    "old-cpus": Checks.old_cpus,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=CHECKS)
    parser.add_argument("--keep", type=Path, help="work in this folder, and reuse its torches")
    arguments = parser.parse_args()
    os.environ.pop("PYTHONPATH", None)  # or the checkout would pass for an installed package
    with tempfile.TemporaryDirectory(prefix="torchops-") as temporary:
        work = (arguments.keep or Path(temporary)).resolve() / "torchops-installs"
        work.mkdir(parents=True, exist_ok=True)
        checks = Checks(work)
        for name in arguments.names:
            CHECKS[name](checks)
            print(f"PASSED: {name}", flush=True)


if __name__ == "__main__":
    main()
