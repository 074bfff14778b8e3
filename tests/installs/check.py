"""Builds and installs torchops as users do, outside the checkout, and runs every op each time."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PYTHON = Path(sys.executable)
SELF_CHECK = ("-m", "torchops")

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


def run(*command: str | Path, cwd: Path, capture: bool = False, **environment: Any) -> str:
    words = list(map(str, command))
    print("$", shlex.join(words), flush=True)
    output = subprocess.PIPE if capture else None
    done = subprocess.run(words, cwd=cwd, env=os.environ | environment, stdout=output, text=True)
    print(done.stdout or "", end="")
    if done.returncode:
        sys.exit(f"FAILED with status {done.returncode}: {shlex.join(words)}")
    return done.stdout


class Checks:
    def __init__(self, work: Path) -> None:
        self.work = work

    def empty_folder(self, name: str) -> Path:
        folder = self.work / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        return folder

    def source(self, name: str) -> Path:
        """The working tree, without what git ignores: no earlier build can help."""
        folder = self.empty_folder(f"source-{name}")
        listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
        for file in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines():
            if (ROOT / file).is_file():
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / file, folder / file)
        return folder

    @cached_property
    def sdist(self) -> Path:
        source = self.source("sdist")
        build = "from setuptools import build_meta; build_meta.build_sdist('dist')"
        run(PYTHON, "-c", build, cwd=source)
        return next(source.glob("dist/*.tar.gz"))

    @cached_property
    def wheel(self) -> Path:
        folder = self.empty_folder("wheel")
        build = ("wheel", "--quiet", "--no-deps", "--no-build-isolation", self.sdist)
        run(PYTHON, "-m", "pip", *build, cwd=folder)
        wheel = next(folder.glob("*.whl"))
        with zipfile.ZipFile(wheel) as archive:
            packed = set(archive.namelist())
        source = self.sdist.parents[1]
        files = [path.relative_to(source) for path in source.glob("torchops/**/*.*")]
        if missing := {str(file) for file in files if file.suffix != ".pyc"} - packed:
            sys.exit(f"FAILED: the wheel lacks {sorted(missing)}")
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
        """The same wheel each time. Without its own package, the source tests the installed one."""
        python, source = self.venv(name), self.source("tests")
        shutil.rmtree(source / "torchops")
        requirements = (ROOT / "requirements-dev.txt").read_text().splitlines()
        unpinned = [line for line in requirements if line and "==" not in line]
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

    def aarch64(self) -> None:
        """Links against the last torch whose Arm wheel needs no CUDA libraries."""
        site = self.empty_folder("aarch64")
        foreign = ("--platform", "manylinux_2_28_aarch64", "--only-binary=:all:", "--no-deps")
        packages = ("torch==2.10.0", "typing_extensions", "sympy", "mpmath<1.4")
        self.pip_install(PYTHON, *foreign, "--target", site, *packages)
        source = self.built(
            "aarch64",
            CC="aarch64-linux-gnu-gcc",
            CXX="aarch64-linux-gnu-g++",
            LDFLAGS=f"-L{site}/torch/lib",
            _PYTHON_HOST_PLATFORM="linux-aarch64",
            SETUPTOOLS_EXT_SUFFIX=".so",
        )
        if python := os.environ.get("AARCH64_PYTHON"):
            emulator = ("qemu-aarch64", "-cpu", "neoverse-n1", "-L", "/usr/aarch64-linux-gnu")
            run(*emulator, python, *SELF_CHECK, cwd=source, PYTHONPATH=str(site))
        else:
            print("Compiled and linked. To run it too, set AARCH64_PYTHON.")

    def old_cpus(self) -> None:
        """The emulator stops at any instruction that its CPU lacks."""
        for model, isa in OLD_CPUS.items():
            report = run("qemu-x86_64", "-cpu", model, PYTHON, *SELF_CHECK, cwd=ROOT, capture=True)
            if f"CPU: {isa} of {isa}" not in report:
                sys.exit(f"FAILED: {model} should have {isa} as its best instruction set")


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
    "aarch64": Checks.aarch64,
    "old-cpus": Checks.old_cpus,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=CHECKS)
    parser.add_argument("--keep", type=Path, help="work in this folder, and reuse its torches")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="torchops-") as temporary:
        work = (arguments.keep or Path(temporary)).resolve() / "torchops-installs"
        work.mkdir(parents=True, exist_ok=True)
        checks = Checks(work)
        for name in arguments.names:
            CHECKS[name](checks)
            print(f"PASSED: {name}", flush=True)


if __name__ == "__main__":
    main()
