"""What differs between the platforms that get wheels."""

from typing import NamedTuple

PYTHONS = "3.10", "3.11", "3.12", "3.13", "3.14", "3.15"


class Platform(NamedTuple):
    name: str
    tag: str  # of its wheels, and of torch's
    triple: str  # with the oldest system that it runs on
    cpu: str
    conda: str
    module_suffix: str  # with a place for the Python version, as in 312

    @property
    def system(self) -> str:
        return self.name.partition("-")[0]

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")


PLATFORMS = {
    platform.name: platform
    for platform in (
        Platform(
            "linux-x86_64",
            "manylinux_2_28_x86_64",
            "x86_64-linux-gnu.2.28",
            "x86_64",
            "linux-64",
            ".cpython-{}-x86_64-linux-gnu.so",
        ),
        Platform(
            "linux-aarch64",
            "manylinux_2_28_aarch64",
            "aarch64-linux-gnu.2.28",
            "generic",
            "linux-aarch64",
            ".cpython-{}-aarch64-linux-gnu.so",
        ),
        Platform(
            "windows", "win_amd64", "x86_64-windows-gnu", "x86_64", "win-64", ".cp{}-win_amd64.pyd"
        ),
        Platform(
            "macos",
            "macosx_11_0_arm64",
            "aarch64-macos.11.0",
            "apple_m1",
            "osx-arm64",
            ".cpython-{}-darwin.so",
        ),
    )
}
