"""verdict.md, and beside it verdict.log with all that the jobs printed."""

import os
import platform
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from benchmarks.verdict.jobs import ROOT, Outcome
from benchmarks.verdict.stages import Stage

MOST_FAILURES_SHOWN = 60


@dataclass
class Result:
    stage: Stage
    outcomes: list[Outcome] = field(default_factory=list)
    seconds: float = 0

    @property
    def status(self) -> str:
        if not self.outcomes:
            return "NOT RUN"
        return "FAILED" if any(outcome.problem for outcome in self.outcomes) else "passed"


def _ask(*command: str) -> str:
    """The last line of the answer."""
    try:
        answer = subprocess.check_output(command, cwd=ROOT, text=True, stderr=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
    return answer.strip().rpartition("\n")[2]


def describe_setting(device: str) -> list[str]:
    """Without importing torch, so that even a broken install gets its verdict."""
    query = "--query-gpu=name,driver_version", "--format=csv,noheader", "--id=0"
    card = _ask("nvidia-smi", *query) if device == "cuda" else "none: this is a rehearsal"
    return [
        f"- Card and driver: {card}",
        f"- Python {platform.python_version()}, torch {version('torch')}",
        f"- nvcc: {_ask('nvcc', '--version')}",
        f"- Commit: {os.environ.get('COMMIT') or _ask('git', 'describe', '--always', '--dirty')}",
    ]


def _section(outcome: Outcome) -> Iterator[str]:
    yield f"## {outcome.job.name}: {outcome.problem or 'passed'}\n"
    if outcome.problem and (failures := outcome.failures()):
        yield "\n".join(["```text", *failures[:MOST_FAILURES_SHOWN], "```\n"])
    if outcome.job.shown:
        yield re.sub("^## ", "### ", outcome.output, flags=re.M)
    else:
        yield from re.findall(
            r"^(?:\d+ (?:passed|failed)|=+ \w+ SUMMARY).*\n", outcome.output, re.M
        )


def summary(results: Sequence[Result]) -> str:
    rows = (
        f"| {r.stage.name} | {r.status} | {r.seconds:.0f} | {r.stage.seconds:.0f} |"
        for r in results
    )
    return "\n".join(["| stage | result | seconds | budget |", "| --- " * 4 + "|", *rows])


def write(folder: Path, setting: Sequence[str], results: Sequence[Result]) -> None:
    outcomes = [outcome for result in results for outcome in result.outcomes]
    sections = (line for outcome in outcomes for line in _section(outcome))
    lines = ["# Verdict\n", *setting, "", summary(results), "", *sections]
    logs = (f"==== {each.job.name}\n{each.output}{each.errors}" for each in outcomes)
    (folder / "verdict.md").write_text("\n".join(lines))
    (folder / "verdict.log").write_text("\n".join(logs))
