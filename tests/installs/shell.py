"""What the checks of installs share."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from building.recipe import ROOT

PYTHON = Path(sys.executable)
SELF_CHECK = ("-m", "torchops")
# The tests that every platform must pass, as arguments for pytest.
PORTABLE_TESTS = "@tests/installs/portable.txt"


def run(*command: str | Path, cwd: Path, capture: bool = False, **environment: Any) -> str:
    words = list(map(str, command))
    print("$", shlex.join(words), flush=True)
    output = subprocess.PIPE if capture else None
    done = subprocess.run(words, cwd=cwd, env=os.environ | environment, stdout=output, text=True)
    print(done.stdout or "", end="")
    require(not done.returncode, f"status {done.returncode} from {shlex.join(words)}")
    return done.stdout


def require(holds: object, fault: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {fault}")


def empty_folder(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def copy_of_source(folder: Path) -> Path:
    """The working tree, without what git ignores: no earlier build can help."""
    empty_folder(folder)
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for file in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines():
        if (ROOT / file).is_file():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / file, folder / file)
    return folder


def copy_of_tests(folder: Path) -> Path:
    """Without its own packages, the source tests the installed ones."""
    copy_of_source(folder)
    shutil.rmtree(folder / "torchops")
    shutil.rmtree(folder / "torchops_launch")
    return folder


def wheel(platform: str, python: str) -> Path:
    """Builds it, unless it is up to date."""
    options = "--platforms", platform, "--pythons", python
    return Path(run(PYTHON, "-m", "building.wheels", *options, cwd=ROOT, capture=True).strip())
