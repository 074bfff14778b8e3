"""`make lint` runs this: each folder of csrc may include only itself and those beneath it."""

import re
import sys
from pathlib import Path

CSRC = Path(__file__).parent.parent / "csrc"
BENEATH = {
    "core": set(),
    "cpu": {"core", "pages"},
    "cuda": {"core"},
    "pages": {"core"},
    "sequence": {"core", "cpu", "cuda"},
    "ops": {"core", "cpu", "cuda", "sequence"},
}


def part_of(path):
    """Each op is a part of its own."""
    return "/".join(path.parts[: 2 if path.parts[0] == "ops" else 1])


def violations(root):
    for file in sorted(path for path in root.glob("*/**/*.*")):
        source = file.relative_to(root)
        allowed = {part_of(source), *BENEATH[source.parts[0]]}
        for header in re.findall(r'#include "(.*)"', file.read_text()):
            if part_of(Path(header)) not in allowed:
                yield f"{source} may not include {header}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(CSRC)) or None)
