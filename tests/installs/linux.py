"""The Linux wheels: on the oldest and newest torch and Python, and on emulated Arm."""

import re
import shutil
from pathlib import Path
from typing import Any

from building.recipe import ROOT
from building.wheels import downloads
from building.wheels.platforms import PLATFORMS
from shell import PORTABLE_TESTS, SELF_CHECK, copy_of_tests, require, run, wheel


def _audit(file: Path) -> None:
    """auditwheel may miss no library but torch's, which the user's own torch supplies."""
    from auditwheel.wheel_abi import analyze_wheel_abi

    excluded = frozenset({"libtorch_cpu.so"})
    options: dict[str, Any] = {"disable_isa_ext_check": False, "allow_graft": False}
    found = analyze_wheel_abi(None, None, file, excluded, **options).overall_policy
    claimed = found.name.split("_", 3)
    print(f"auditwheel finds {file.name} fit for {found.name}")
    require(claimed[0] == "manylinux" and int(claimed[2]) <= 28, "that is not manylinux_2_28")


def check_beside(work: Path, version: str, torch: str) -> None:
    """With no compiler on the PATH."""
    _audit(file := wheel("linux-x86_64", version))
    prefix = work / f"python-{version}"
    run(
        downloads.python(PLATFORMS["linux-x86_64"], version) / "bin/python",
        "-m",
        "venv",
        prefix,
        cwd=work,
    )
    python, path = prefix / "bin" / "python", str(prefix / "bin")
    pip = python, "-m", "pip", "install", "--quiet", "--no-compile"
    run(*pip, torch, "numpy", cwd=work, PATH=path)
    run(*pip, "--force-reinstall", "--no-deps", file, cwd=work, PATH=path)
    run(prefix / "bin" / "torchops", cwd=work, PATH=path)
    readme = (ROOT / "README.md").read_text()
    for example in re.findall(r"^```python\n(.*?)^```", readme, re.DOTALL | re.MULTILINE):
        run(prefix / "bin" / "torchops", "run", "python", "-c", example, cwd=work, PATH=path)


def check_on_arm(work: Path) -> None:
    """Beside the last torch whose Arm wheel needs no CUDA libraries."""
    require(shutil.which("qemu-aarch64"), "this needs Debian's qemu-user and libc6-arm64-cross")
    arm, site = PLATFORMS["linux-aarch64"], work / "aarch64"
    _audit(file := wheel(arm.name, downloads.USUAL_PYTHON))
    downloads.install(arm, site, "--no-deps", file)
    prefix, folders = (
        downloads.python(arm),
        (site, downloads.torch(arm), downloads.test_packages(arm)),
    )
    python = (
        "qemu-aarch64",
        "-cpu",
        "neoverse-n1",
        "-L",
        "/usr/aarch64-linux-gnu",
        prefix / "bin/python",
    )
    found: dict[str, Any] = {"PYTHONPATH": ":".join(map(str, folders))}
    run(*python, *SELF_CHECK, cwd=work, **found)
    # An emulated process cannot start another, and float64 under emulation takes hours.
    selection = (
        "-k",
        "(test_cpu_layer or test_values_and_gradients and not float64) and not emulated",
    )
    run(
        *python,
        "-m",
        "pytest",
        PORTABLE_TESTS,
        *selection,
        cwd=copy_of_tests(work / "tests"),
        **found,
    )
