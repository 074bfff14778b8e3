"""Builds CPU wheels into dist/."""

import argparse

from building.recipe import ROOT
from building.wheels import packing
from building.wheels.native import Native
from building.wheels.platforms import PLATFORMS, PYTHONS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m building.wheels", description=__doc__)
    parser.add_argument("--platforms", nargs="+", choices=PLATFORMS, default=list(PLATFORMS))
    parser.add_argument("--pythons", nargs="+", choices=PYTHONS, default=PYTHONS)
    options = parser.parse_args()
    with packing.python_side() as shared:
        for platform in map(PLATFORMS.__getitem__, options.platforms):
            for version, module in Native(platform).modules(options.pythons).items():
                print(packing.pack(shared, module, platform, version, ROOT / "dist"))


if __name__ == "__main__":
    main()
