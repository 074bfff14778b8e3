"""Pythons from conda-forge, and torches from pip, for any platform. Each is fetched once."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from building.recipe import ROOT
from building.wheels.platforms import PLATFORMS, Platform

FOLDER = Path(os.environ.get("TORCHOPS_DOWNLOADS") or ROOT / "build" / "downloads")
OLDEST_TORCH = "2.10.0"
USUAL_PYTHON = "3.12"
_OTHER_TAGS = {"macos": ["macosx_14_0_arm64"], "linux-aarch64": ["manylinux2014_aarch64"]}


def _once(name: str, fetch: Callable[[Path], None]) -> Path:
    folder = FOLDER / name
    if not (folder / "fetched").exists():
        print(f"Fetching {name}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        FOLDER.mkdir(parents=True, exist_ok=True)
        fetch(folder)
        (folder / "fetched").touch()
    return folder


def python(platform: Platform, version: str = USUAL_PYTHON) -> Path:
    """Its prefix."""
    if not shutil.which("micromamba"):
        sys.exit("The Pythons of other platforms come from conda-forge: install micromamba.")
    create = ["micromamba", "create", "--quiet", "--yes", "--override-channels", "-cconda-forge"]
    wanted = ["--platform", platform.conda, f"python={version}"]

    def fetch(folder: Path) -> None:
        subprocess.run([*create, "--no-pyc", "--prefix", folder, *wanted], check=True)

    return _once(f"python-{version}-{platform.name}", fetch)


def python_headers(platform: Platform, version: str) -> Path:
    """CPython's headers are the same everywhere but for pyconfig.h, and what they need of that is
    the same in every version. So one Python of each version and one of each platform serve all."""

    def header(prefix: Path, name: str) -> Path:
        return next(prefix.glob(f"include/**/{name}"))

    def fetch(folder: Path) -> None:
        shutil.copytree(
            header(python(PLATFORMS["linux-x86_64"], version), "Python.h").parent, folder
        )
        shutil.copy(header(python(platform), "pyconfig.h"), folder)

    return _once(f"headers-{version}-{platform.name}", fetch)


def install(platform: Platform, folder: Path, *wanted: str | Path) -> None:
    tags = platform.tag, *_OTHER_TAGS.get(platform.name, ())
    foreign = [f"--platform={tag}" for tag in tags]
    foreign += ["--only-binary=:all:", f"--python-version={USUAL_PYTHON}", f"--target={folder}"]
    options = "--quiet", "--disable-pip-version-check", "--no-compile", "--upgrade"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *options, *foreign, *wanted], check=True
    )


def torch(platform: Platform, version: str = OLDEST_TORCH) -> Path:
    """The folder that holds the package. pip would choose its dependencies for this machine."""
    return _once(
        f"torch-{version}-{platform.name}",
        lambda folder: install(platform, folder, "--no-deps", f"torch==={version}"),
    )


def test_packages(platform: Platform) -> Path:
    """What torch and the portable tests need."""
    names = "filelock fsspec jinja2 networkx setuptools sympy typing_extensions"
    names += " colorama hypothesis jiwer numpy pip pytest scipy"
    return _once(
        f"packages-{platform.name}", lambda folder: install(platform, folder, *names.split())
    )
