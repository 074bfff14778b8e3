"""The ``torchops`` command."""

import argparse
import os
import site
import sys
import tempfile
import time
from contextlib import suppress
from importlib.util import find_spec
from typing import NoReturn

from torchops_launch import ledger

if sys.platform == "win32":
    from torchops_launch import windows as process
else:
    from torchops_launch import posix as process

_HERE = os.path.dirname(os.path.abspath(__file__))


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="torchops run",
        usage="%(prog)s [--report] [--no-fusion] COMMAND [ARGUMENTS...]",
        description="Runs a command with PyTorch's calls on torchops' kernels, in all processes.",
        allow_abbrev=False,
    )
    parser.add_argument("--report", action="store_true", help="print what ran where at the end")
    parser.add_argument("--no-fusion", action="store_true", help="run networks layer by layer")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.command[:1] == ["--"]:
        del options.command[0]
    if not options.command:
        parser.error("name a command to run")
    return options


def _environment(book: ledger.Ledger) -> dict[str, str]:
    environment = {**os.environ, ledger.VARIABLE: book.as_text()}
    home = os.path.dirname(_HERE)
    sites = *site.getsitepackages(), site.getusersitepackages()
    if home not in sites or not os.path.exists(os.path.join(home, "torchops.pth")):
        path = os.path.join(_HERE, "startup"), os.environ.get("PYTHONPATH")
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, path))
    return environment


def _likely_cause(book: ledger.Ledger) -> str:
    if book.read(ledger.ON_GPU) is not None:
        return "the program used a GPU, and only its calls on the CPU are taken over"
    if book.read(ledger.ENABLED) is not None:
        return "it made no call that torchops is faster at; --report shows those that PyTorch ran"
    if other := book.read(ledger.OTHER_TORCH):
        return f"it runs {other}, which has a torch of its own: install torchops there"
    return f"no process of it imported torch from {sys.prefix}"


def _summary(book: ledger.Ledger, seconds: float) -> list[str]:
    lines = []
    if rows := list(book.rows()):
        from torchops.routing.report import Report

        lines.append(str(Report._of_rows(rows, seconds)))
    if book.read(ledger.REACHED) is None:
        lines.append(f"torchops run took over no call: {_likely_cause(book)}.")
    return lines


def _run(arguments: list[str]) -> int:
    options, torch = _parse(arguments), find_spec("torch")
    torch_file = os.path.realpath(torch.origin) if torch and torch.origin else ""
    with tempfile.TemporaryDirectory(prefix="torchops-", ignore_cleanup_errors=True) as folder:
        book, start = (
            ledger.Ledger(folder, torch_file, options.report, not options.no_fusion),
            time.perf_counter(),
        )
        try:
            status = process.run(options.command, _environment(book))
        except OSError as error:
            missing = isinstance(error, FileNotFoundError)
            problem = "command not found" if missing else error.strerror
            print(f"torchops run: {options.command[0]}: {problem}", file=sys.stderr)
            return 127 if missing else 126
        with suppress(OSError):  # a closed stream must not change the status
            for line in _summary(book, time.perf_counter() - start) if sys.stderr else ():
                print(line, file=sys.stderr, flush=True)
    return status


def main() -> NoReturn:
    if sys.argv[1:2] == ["run"]:
        process.exit_as(_run(sys.argv[2:]))
    from torchops.__main__ import main as check

    sys.exit(check(sys.argv[1:]))
