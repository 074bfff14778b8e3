"""`make lint` runs this: each part of the source may use only itself and those beneath it."""

import ast
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
BENEATH = {
    "core": set(),
    "cpu": {"core", "pages"},
    "cuda": {"core"},
    "pages": {"core"},
    "sequence": {"core", "cpu", "cuda"},
    "volume": {"core", "cpu"},
    "ops": {"core", "cpu", "cuda", "sequence", "volume"},
}
# A part of the package may import from the layers before its own.
LAYERS = [
    {"_C", "_before_import"},
    {"_native", "_arguments"},
    {"_operands", "_wiring", "memory"},
    {"reference"},
    {"ops"},
    {"routing", "functions", "text", "tools"},
    {"nn", "graph"},
    {"adoption"},
    {"__init__"},
    {"_self_check"},
    {"__main__"},
]
RANKS = {part: rank for rank, parts in enumerate(LAYERS) for part in parts}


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


def imported_parts(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for package, part, *_ in (f"{start}{each.name}.".split(".") for each in node.names):
                if package == "torchops":
                    yield part if part in RANKS else "__init__"


def import_violations(root):
    for file in sorted(root.rglob("*.py")):
        source = file.relative_to(root)
        own = source.parts[0].removesuffix(".py")
        for part in imported_parts(file):
            if part != own and RANKS[part] >= RANKS[own]:
                yield f"{source} may not import {part}"


if __name__ == "__main__":
    found = *violations(ROOT / "csrc"), *import_violations(ROOT / "torchops")
    sys.exit("\n".join(found) or None)
