"""What pip calls. It is setuptools, but it borrows the torch that is installed already.

pip hides the installed packages from a build, and would fetch gigabytes of a second torch. Any
torch will do, since a build serves them all, and only the user's own says which CUDA to build for.
"""

import os
import site
import sys
import sysconfig
from importlib.metadata import distributions
from typing import Any

from setuptools.build_meta import *  # noqa: F403

from building import compiler

_OLDEST = 2, 10


def _folders_of_packages() -> list[str]:
    """pip builds with the Python that it installs for. uv has another, but leaves the variable."""
    prefixes = filter(None, [sys.prefix, os.environ.get("VIRTUAL_ENV")])
    in_base = sys.prefix == sys.base_prefix
    own = [site.getusersitepackages(), sysconfig.get_path("platlib")] if in_base else []
    return own + site.getsitepackages(list(prefixes))


def _borrow_torch() -> bool:
    found = distributions(name="torch", path=sys.path + _folders_of_packages())
    torch = next(iter(found), None)
    if torch is None or tuple(map(int, torch.version.split(".")[:2])) < _OLDEST:
        return False
    sys.path.append(str(torch.locate_file("")))
    return True


_has_torch = _borrow_torch()


def get_requires_for_build_sdist(config_settings: Any = None) -> list[str]:
    return [] if _has_torch else ["torch>={}.{}".format(*_OLDEST)]


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    compiler.require()  # before anything is downloaded
    return get_requires_for_build_sdist()


get_requires_for_build_editable = get_requires_for_build_wheel
