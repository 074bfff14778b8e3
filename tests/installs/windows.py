"""Installs the Windows wheel beside the real Windows torch, and tests it under Wine."""

import os
import shutil
from pathlib import Path
from typing import Any

from building.wheels import downloads
from building.wheels.platforms import PLATFORMS
from shell import PORTABLE_TESTS, SELF_CHECK, copy_of_tests, require, run, wheel

WINDOWS = PLATFORMS["windows"]
TORCH = os.environ.get("TORCH_VERSION", "2.13.0")
# Wine's own C++ run time lacks what torch needs, and its processors cannot be pinned.
_FOR_WINE: dict[str, Any] = {
    "WINEDEBUG": "-all",
    "WINEDLLOVERRIDES": "ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b;mscoree,mshtml=",
    "KMP_AFFINITY": "disabled",
    "LC_ALL": "C.UTF-8",
}


def check(work: Path) -> None:
    require(shutil.which("wine"), "this needs Wine: Debian's packages wine and wine64")
    built, home = wheel("windows", downloads.USUAL_PYTHON), work / "Zoë's 数据"
    python = home / "python" / "python.exe"
    paths: dict[str, Any] = {
        "WINEPREFIX": str(work / "wine"),
        "WINEPATH": f"{python.parent};{python.parent}/Scripts",
    }

    def wine(*command: str | Path, cwd: Path = work) -> None:
        # Through a pipe, since Python under Wine cannot start on a redirected file.
        run(
            "bash",
            "-c",
            'set -o pipefail; : | wine "$@" 2>&1 | cat',
            "-",
            *command,
            cwd=cwd,
            **_FOR_WINE,
            **paths,
        )

    shutil.rmtree(home, ignore_errors=True)
    shutil.copytree(downloads.python(WINDOWS), python.parent)
    (python.parent / "DLLs" / "_wmi.pyd").unlink()  # which would hang in Wine
    site = python.parent / "Lib" / "site-packages"
    for folder in downloads.torch(WINDOWS, TORCH), downloads.test_packages(WINDOWS):
        shutil.copytree(folder, site, dirs_exist_ok=True)
    wine("winecfg", "-v", "win10")
    wine(python, "-m", "pip", "install", "--quiet", "--no-index", "--no-compile", built)
    wine(python, "-I", *SELF_CHECK)
    wine(python, "-m", "pytest", PORTABLE_TESTS, cwd=copy_of_tests(home / "tests"))
