"""Runs the stages in order, and rewrites verdict.md after each. Fails unless all of them pass."""

import argparse
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from benchmarks.verdict import jobs, report
from benchmarks.verdict.stages import REHEARSAL_SLACK, TOTAL_SECONDS, Stage, stages


def _run_stage(stage: Stage, deadline: float) -> list[jobs.Outcome]:
    if each := stage.seconds_per_job:
        return [jobs.run(job, min(deadline, time.monotonic() + each)) for job in stage.jobs]
    with ThreadPoolExecutor(len(stage.jobs)) as pool:
        return list(pool.map(lambda job: jobs.run(job, deadline), stage.jobs))


def give_verdict(chosen: Sequence[Stage], device: str, folder: Path, seconds: float) -> bool:
    end = time.monotonic() + seconds
    setting, results = report.describe_setting(device), list(map(report.Result, chosen))
    folder.mkdir(parents=True, exist_ok=True)
    report.write(folder, setting, results)
    for result in results:
        start = time.monotonic()
        result.outcomes = _run_stage(result.stage, min(start + result.stage.seconds, end))
        result.seconds = time.monotonic() - start
        report.write(folder, setting, results)
        print(f"{result.stage.name}: {result.status} in {result.seconds:.0f} s", flush=True)
        if result.stage.name == "build" and result.status != "passed":
            break  # whatever library lies there is not this tree's
    print(f"See {folder / 'verdict.md'}")
    return all(result.status == "passed" for result in results)


def main() -> int:
    names = [stage.name for stage in stages("cpu")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.verdict", description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"any of {', '.join(names)}; by default all")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--out", type=Path, required=True, help="the folder for verdict.md")
    options = parser.parse_args()
    if unknown := set(options.stages) - set(names):
        parser.error(f"there is no stage {', '.join(unknown)}; choose from {', '.join(names)}")
    chosen = [s for s in stages(options.device) if s.name in (options.stages or names)]
    slack = 1 if options.device == "cuda" else REHEARSAL_SLACK
    chosen = [replace(stage, seconds=slack * stage.seconds) for stage in chosen]
    return 0 if give_verdict(chosen, options.device, options.out, slack * TOTAL_SECONDS) else 1


if __name__ == "__main__":
    sys.exit(main())
