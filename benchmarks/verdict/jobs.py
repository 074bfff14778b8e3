"""Commands in processes of their own, so that a crash or a hang costs only that one's result."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parents[2]
GRACE_SECONDS = 4  # for an interrupted pytest to print what it has found
# The lines in which pytest, the self-check, a compiler and compute-sanitizer name a failure.
FAILURE = re.compile(
    r"^(?:FAILED|ERROR) .*|^.* FAILED$|^.*\berror: .*|^=+ (?:Invalid|Error).*", re.M
)


@dataclass(frozen=True)
class Job:
    name: str
    command: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    shown: bool = False  # it prints Markdown that belongs in the verdict


@dataclass(frozen=True)
class Outcome:
    job: Job
    problem: str | None
    output: str = ""
    errors: str = ""

    def failures(self) -> list[str]:
        text = self.output + self.errors
        return list(dict.fromkeys(FAILURE.findall(text))) or text.strip().splitlines()[-3:]


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """With its children, which may hold the GPU."""
    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGINT)
        process.wait(GRACE_SECONDS)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def run(job: Job, deadline: float) -> Outcome:
    """`deadline` is on the clock of `time.monotonic`."""
    if (seconds := deadline - time.monotonic()) <= 0:
        return Outcome(job, "not run, for lack of time")
    environment = {**os.environ, "PYTHONUNBUFFERED": "1", **job.environment}
    with (
        tempfile.TemporaryFile("w+", errors="replace") as output,
        tempfile.TemporaryFile("w+", errors="replace") as errors,
    ):
        try:
            process = subprocess.Popen(
                job.command,
                cwd=ROOT,
                env=environment,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )
        except OSError as error:
            return Outcome(job, f"not run: {error}")
        try:
            problem = f"exit status {status}" if (status := process.wait(seconds)) else None
        except subprocess.TimeoutExpired:
            problem = f"stopped after {seconds:.0f} s"
        finally:
            _stop(process)
        output.seek(0)
        errors.seek(0)
        return Outcome(job, problem, output.read(), errors.read())
