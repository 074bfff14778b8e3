"""Compiles the ops once for a platform, and links them with the bindings for each Python."""

import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from building import progress, recipe
from building.wheels import downloads, macho
from building.wheels.platforms import Platform


def _package(name: str) -> Path:
    spec: Any = find_spec(name)
    return Path(spec.origin).parent


ZIG = _package("ziglang") / "zig"
_FLAGS = [
    *recipe.FLAGS,
    "-Werror",
    "-fomit-frame-pointer",
    "-ffunction-sections",
    f"-I{recipe.INCLUDE}",
    f"-isystem{_package('torch')}/include",
]
# A wheel has a C++ library of its own, so its pybind11 must share no state or type with torch's.
BINDING_FLAGS = ['-DPYBIND11_COMPILER_TYPE="torchops"', "-DPYBIND11_EXPORT_EXCEPTION="]
_UNWINDER = (
    "RaiseException Resume DeleteException GetIP SetIP SetGR GetLanguageSpecificData GetRegionStart"
)
_TUNED = "memcpy memmove memset memcmp exp expf log logf sin cos"
_RULES = """
rule compile
  command = $compiler $flags -MD -MF $out.d -c $in -o $out
  depfile = $out.d
  deps = gcc
"""


def compiler(platform: Platform) -> list[str]:
    return [str(ZIG), "c++", "-target", platform.triple, f"-mcpu={platform.cpu}"]


class Objects:
    """Files to compile. Ninja leaves out those that are up to date."""

    def __init__(self, platform: Platform, folder: Path) -> None:
        self.platform, self.folder = platform, folder
        self.folder.mkdir(parents=True, exist_ok=True)
        self._steps: list[str] = []

    def add(self, name: str, sources: Iterable[str], flags: Sequence[str]) -> list[Path]:
        objects = []
        for source in sources:
            target = f"{name}/{source.removesuffix('.cpp')}.o"
            path = str(recipe.ROOT / source).replace(" ", "$ ")
            self._steps.append(f"build {target}: compile {path}\n  flags = {shlex.join(flags)}")
            objects.append(self.folder / target)
        return objects

    def compile(self) -> None:
        command = shlex.join([*compiler(self.platform), *_FLAGS])
        plan = [f"compiler = {command}", _RULES, *self._steps, ""]
        (self.folder / "build.ninja").write_text("\n".join(plan))
        ninja = ["ninja", "--verbose", "-k0", "-C", str(self.folder)]
        if status := progress.run(ninja, f"Building for {self.platform.name}", len(self._steps)):
            sys.exit(status)


class Native:
    def __init__(self, platform: Platform) -> None:
        self.platform, self.folder = platform, recipe.ROOT / "build" / "wheels" / platform.name

    def modules(self, versions: Sequence[str]) -> dict[str, Path]:
        """The extension module for each version of Python."""
        objects = Objects(self.platform, self.folder)
        ops = objects.add("front", recipe.FRONT_ENDS, [])
        for name, flags in recipe.instruction_sets(self.platform.is_x86).items():
            ops += objects.add(name, recipe.KERNELS, flags)
        bindings = {}
        for version in versions:
            headers = downloads.python_headers(self.platform, version)
            flags = [*BINDING_FLAGS, f"-isystem{headers}"]
            bindings[version] = objects.add(version, recipe.BINDINGS, flags)
        objects.compile()
        return {version: self._link(version, own, ops) for version, own in bindings.items()}

    def _link(self, version: str, bindings: list[Path], ops: list[Path]) -> Path:
        digits = version.replace(".", "")
        module = self.folder / version / f"_C{self.platform.module_suffix.format(digits)}"
        if self.platform.system == "linux":
            libraries = self._on_linux()
        elif self.platform.system == "windows":
            libraries = [self._torch("torch_cpu.lib"), *self._on_windows(digits, bindings)]
        else:  # as for every extension there, Python's functions are those of the process
            libraries = [self._torch("libtorch_cpu.dylib"), "-Wl,-undefined,dynamic_lookup"]
            libraries.append("-Wl,-rpath,@loader_path/../torch/lib")
        link = [*compiler(self.platform), "-shared", "-O3", "-s", "-w", "-o", str(module)]
        subprocess.run([*link, *bindings, *ops, *libraries], check=True)
        if self.platform.system == "macos":
            macho.seal(module)
        return module

    def _torch(self, library: str) -> str:
        """The oldest that is supported, so that nothing newer can be needed."""
        return str(downloads.torch(self.platform) / "torch" / "lib" / library)

    def _on_linux(self) -> list[str]:
        """Stand-ins, which make the loader look for the real libraries. PyTorch's exceptions pass
        through our frames, and that works only if both sides use the same unwinder: GCC's."""
        unwinder = [f"_Unwind_{name}" for name in _UNWINDER.split()]
        stand_ins = {"libtorch_cpu.so": ["aoti_torch_check"], "libgcc_s.so.1": unwinder}
        files = []
        for index, (name, functions) in enumerate(stand_ins.items()):
            files.append(str(self.folder / f"stand_in_{index}.so"))
            source = "".join(f"void {function}(void) {{}}\n" for function in functions)
            options = "-shared", "-nostdlib", "-w", f"-Wl,-soname,{name}", "-o", files[-1]
            command = [str(ZIG), "cc", "-target", self.platform.triple, *options, "-xc", "-"]
            subprocess.run(command, input=source, text=True, check=True)
        # Or the process's `new` would replace ours, and throw what we cannot catch.
        (exports := self.folder / "exports.map").write_text("{ global: PyInit__C; local: *; };")
        return [*files, f"-Wl,--version-script={exports}"]

    def _on_windows(self, digits: str, bindings: list[Path]) -> list[str]:
        """Import libraries: for what the bindings take from Python, and for the system's versions
        of some functions that Zig would otherwise bring its own of."""
        used = re.findall(rb"__imp_(_?Py\w+)", b"".join(map(Path.read_bytes, bindings)))
        imports = {f"python{digits}": {name.decode() for name in used}, "ucrtbase": _TUNED.split()}
        libraries = []
        for name, functions in imports.items():
            listing, library = (self.folder / f"from_{name}.{kind}" for kind in ("def", "lib"))
            listing.write_text("\n".join([f"LIBRARY {name}.dll", "EXPORTS", *sorted(functions)]))
            options = "-m", "i386:x86-64", "-d", listing, "-l", library
            subprocess.run([ZIG, "dlltool", *options], check=True)
            libraries.append(str(library))
        return libraries
