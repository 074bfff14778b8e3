"""Compiles for Windows and macOS as far as Clang's warnings, so that neither rots unseen.

It downloads nothing. So this machine's Python lends its headers, which Windows cannot use.
"""

import sysconfig

from building import recipe
from building.wheels.native import BINDING_FLAGS, Objects
from building.wheels.platforms import PLATFORMS

_UNOPTIMIZED = ["-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes"]


def main() -> None:
    for platform in PLATFORMS["windows"], PLATFORMS["macos"]:
        objects = Objects(platform, recipe.ROOT / "build" / "syntax" / platform.name)
        *_, widest = recipe.instruction_sets(platform.is_x86).values()
        objects.add("front", recipe.FRONT_ENDS, _UNOPTIMIZED)
        objects.add("kernels", recipe.KERNELS, [*_UNOPTIMIZED, *widest])
        if platform.system != "windows":
            headers = f"-isystem{sysconfig.get_path('include')}"
            objects.add("bindings", recipe.BINDINGS, [*_UNOPTIMIZED, *BINDING_FLAGS, headers])
        objects.compile()


if __name__ == "__main__":
    main()
