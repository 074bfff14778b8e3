"""Nothing on Linux runs the macOS wheel. This checks that all it needs would be there."""

import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from building.recipe import ROOT
from building.wheels import downloads
from building.wheels.platforms import PLATFORMS
from shell import require, wheel

MACOS = PLATFORMS["macos"]
NEWEST_TORCH = (ROOT / "requirements-newest.txt").read_text().split("torch==")[1].split()[0]


def _read(file: Path) -> Any:
    import lief

    return lief.parse(str(file))


def _require_exports(names: set[str], file: Path) -> None:
    library = _read(file)  # which must outlive its symbols
    missing = names - {symbol.name for symbol in library.exported_symbols}
    require(names and not missing, f"{file} lacks {sorted(missing)}")
    print(f"All {len(names)} symbols are exported by {file}")


def check(work: Path) -> None:
    with zipfile.ZipFile(wheel("macos", downloads.USUAL_PYTHON)) as archive:
        [name] = (name for name in archive.namelist() if name.endswith(".so"))
        module = _read(Path(archive.extract(name, work / "macos")))
    needs = defaultdict(set)
    loaded = [own.name for own in module.libraries if own.command.name == "LOAD_DYLIB"]
    for symbol in module.imported_symbols:
        needs[dict(enumerate(loaded, 1)).get(symbol.library_ordinal, "Python")].add(symbol.name)
    torch = "@rpath/libtorch_cpu.dylib"
    # The linker has checked the system's symbols against its own list.
    require(set(needs) == {"Python", torch, "/usr/lib/libSystem.B.dylib"}, f"it needs {set(needs)}")
    require(not module.dyld_info.weak_bind[1], "the system could replace parts of its C++ library")
    require(module.has_code_signature, "macOS on Arm loads nothing without a signature")
    for version in downloads.OLDEST_TORCH, NEWEST_TORCH:
        _require_exports(
            needs[torch], downloads.torch(MACOS, version) / "torch/lib/libtorch_cpu.dylib"
        )
    _require_exports(
        needs["Python"], downloads.python(MACOS) / "bin" / f"python{downloads.USUAL_PYTHON}"
    )
