"""Puts a native module and the Python side into a wheel."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wheel.wheelfile import WheelFile

from building import progress
from building.recipe import ROOT
from building.wheels.platforms import Platform


@contextmanager
def python_side() -> Iterator[Path]:
    """A folder with what all wheels share, as `pip install .` would install it."""
    with tempfile.TemporaryDirectory() as folder:
        steps = "build_py", "--build-lib", folder, "dist_info", "--output-dir", folder
        command = sys.executable, "setup.py", *steps
        if status := progress.run(command, "", 0):
            sys.exit(status)
        [info] = Path(folder).glob("*.dist-info")
        shutil.copy(ROOT / "building" / "wheels" / "NOTICE", info / "licenses")
        yield Path(folder)


def pack(shared: Path, module: Path, platform: Platform, version: str, out: Path) -> Path:
    [info] = shared.glob("*.dist-info")
    python = f"cp{version.replace('.', '')}"
    tag = f"{python}-{python}-{platform.tag}"
    (info / "WHEEL").write_text(
        f"Wheel-Version: 1.0\nGenerator: torchops\nRoot-Is-Purelib: false\nTag: {tag}\n"
    )
    out.mkdir(parents=True, exist_ok=True)
    with WheelFile(path := out / f"{info.stem}-{tag}.whl", "w") as wheel:
        wheel.write(module, f"torchops/{module.name}")
        wheel.write_files(str(shared))
    return path
