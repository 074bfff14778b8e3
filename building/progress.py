"""Runs a build that uses ninja, and shows one line of progress. All that it said follows only if it
fails."""

import platform
import re
import subprocess
import sys
import time
from collections.abc import Sequence

from building import recipe

_STEP = re.compile(r"\[\d+/\d+\] .*?-o (\S+\.o)\b")


def run(command: Sequence[str], title: str, steps: int) -> int:
    said, done, start = [], 0, time.monotonic()
    is_terminal = sys.stderr.isatty()
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        command, text=True, errors="replace", cwd=recipe.ROOT, **options
    ) as build:  # type: ignore[call-overload]
        for line in build.stdout:
            if not _STEP.match(line):
                said.append(line)
                continue
            done += 1
            if is_terminal:
                seconds = time.monotonic() - start
                status = f"{title}: file {done} of at most {max(steps, done)}, {seconds:.0f} s"
                print(f"\r{status}", end="", file=sys.stderr, flush=True)
            elif done == 1:
                print(f"{title}, which takes some minutes the first time", file=sys.stderr)
    if is_terminal and done:
        print(file=sys.stderr)
    if build.returncode:
        sys.stderr.writelines(said)
    return build.returncode


if __name__ == "__main__":
    sets = recipe.instruction_sets(platform.machine() == "x86_64")
    files = len(recipe.KERNELS) * len(sets) + len(recipe.FRONT_ENDS + recipe.BINDINGS)
    sys.exit(run(sys.argv[1:], "Building torchops", files))
