"""The stages, most valuable first. With the device "cpu" they rehearse, at small sizes."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.verdict.jobs import ROOT, Job

TOTAL_SECONDS = 520
REHEARSAL_SLACK = 5  # the budgets are for 16 idle cores, and a rehearsal may get two busy ones
FIRST_TO_TIME = "lstm", "ctc", "conv3d", "subtensor", "training"


@dataclass(frozen=True)
class Stage:
    name: str
    seconds: float
    jobs: Sequence[Job]
    seconds_per_job: float | None = None  # jobs then run in turn, and otherwise all at once


def _python(*arguments: str) -> list[str]:
    return [sys.executable, *arguments]


def _pytest(device: str, workers: int, *selection: str) -> list[str]:
    command = _python("-m", "pytest", "-q", "--tb=short", "--backend", device, *selection)
    if device == "cpu":
        return [*command, "tests/ops/test_edit_distance.py", "-k", "strides or dtype"]
    return [*command, "-n", str(workers), "--dist=worksteal", "--max-worker-restart=100"]


def _sanitizer(tool: str, device: str, workers: int) -> Job:
    tests = _pytest(device, workers, "-m", "sanitized")
    if device == "cpu":
        return Job(f"the tests of {tool}, without it", tests)
    options = "--error-exitcode=1", "--target-processes=all", "--kernel-name=kns=torchops"
    # PyTorch's allocator hands out parts of large blocks, which would hide an overrun.
    environment = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "OMP_NUM_THREADS": "1"}
    return Job(tool, ["compute-sanitizer", f"--tool={tool}", *options, *tests], environment)


def _timings(device: str) -> list[Job]:
    ops = sorted(path.stem.removeprefix("bench_") for path in ROOT.glob("benchmarks/bench_*.py"))
    about_the_cpu = "commands", "gemm", "logits", "networks", "sweep", "text", "volume_layers"
    ops = [op for op in ops if op not in about_the_cpu]
    ops = list(dict.fromkeys([*FIRST_TO_TIME, *ops]))
    command = _python("-m", "benchmarks", f"--device={device}", "--seconds=0")
    if device == "cpu":
        return [Job("benchmarks", [*command, "--brief", *ops], shown=True)]
    return [Job(op, [*command, op], shown=True) for op in ops]


def stages(device: str) -> list[Stage]:
    cores = len(os.sched_getaffinity(0))
    # An empty list of architectures stands for those of the visible GPUs.
    for_gpu = {"TORCHOPS_CUDA": "1", "TORCH_CUDA_ARCH_LIST": ""} if device == "cuda" else {}
    build = Job("build", _python("setup.py", "--quiet", "build_ext", "--inplace"), for_gpu)
    self_check = Job("python -m torchops", _python("-m", "torchops", f"--require={device}"))
    one_thread = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    sanitizers = [_sanitizer(tool, device, -(-cores // 2)) for tool in ("memcheck", "racecheck")]
    scaling = _python("-m", "benchmarks.threads", *(["--brief"] if device == "cpu" else []))
    return [
        Stage("build", 180, [build]),
        Stage("self-check", 40, [self_check]),
        Stage("contract", 180, [Job("pytest", _pytest(device, cores), one_thread)]),
        Stage("timings", 200, _timings(device), seconds_per_job=60 if device == "cuda" else None),
        Stage("sanitizers", 100, sanitizers),
        Stage("threads", 50, [Job("CPU scaling", scaling, shown=True)]),
    ]
