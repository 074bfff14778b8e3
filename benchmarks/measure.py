"""Clocks, peak memory, and this machine's arithmetic and bandwidth limits."""

import ctypes
import gc
import platform
import re
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

import torchops

Call = Callable[[], object]


@dataclass(frozen=True)
class Timing:
    median: float  # seconds
    spread: float  # interquartile range over the median


# What is measured. It is not PyTorch's default device, which would slow every call down.
device = torch.device("cpu")
least_turns = 5  # with 0, the trial runs count


def on_gpu() -> bool:
    return device.type == "cuda"


def seconds_per_call(call: Call, repeats: int = 1) -> float:
    if on_gpu():
        before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        before.record()
        for _ in range(repeats):
            call()
        after.record()
        after.synchronize()
        return before.elapsed_time(after) / 1e3 / repeats
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def interleave(calls: Sequence[Call], seconds: float, rest: float = 0) -> list[Timing]:
    """Times the calls in turns, so that all of them meet the same machine.

    A turn repeats a short call for about 10 ms. A call of many seconds has only its two trial runs.
    With `rest`, a turn waits that long for the last one's threads to stop spinning, warms up, and
    then takes many short samples.
    """
    trials = [[seconds_per_call(call), seconds_per_call(call)] for call in calls]
    samples = [trial if min(trial) > 5 or not least_turns else [] for trial in trials]
    turns, deadline = 0, time.perf_counter() + seconds
    while turns < least_turns or time.perf_counter() < deadline:
        turns += 1
        for call, trial, times in zip(calls, map(min, trials), samples, strict=True):
            repeats = max(1, int(0.01 / trial))
            if rest:
                time.sleep(rest)
                seconds_per_call(call, repeats)
                times += [seconds_per_call(call, max(1, repeats // 4)) for _ in range(16)]
            elif trial <= 5:
                times.append(seconds_per_call(call, repeats))
    return _timings(samples)


def interleave_warm(calls: Sequence[Call], seconds: float) -> list[Timing]:
    """The same for long calls, each timed right after one of its own, as in a loop. In a pause of
    seconds kept pages go back to the system, while an engine holds on to its own."""
    samples: list[list[float]] = [[] for _ in calls]
    deadline = time.perf_counter() + seconds
    while len(samples[0]) < max(least_turns - 2, 2) or time.perf_counter() < deadline:
        for call, times in zip(calls, samples, strict=True):
            call()
            times.append(seconds_per_call(call))
    return _timings(samples)


def _timings(samples: Sequence[Sequence[float]]) -> list[Timing]:
    quartiles = (statistics.quantiles(times, method="inclusive") for times in samples)
    return [Timing(median, (high - low) / median) for low, median, high in quartiles]


def _status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def peak_memory(call: Call) -> float:
    """How far one call raises the resident set, in bytes: results and all scratch. Needs glibc."""
    if on_gpu():
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - held
    if platform.libc_ver()[0] != "glibc":
        return float("nan")
    gc.collect()
    torchops.release_memory()  # so that the pages which the call keeps count too
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _status_bytes("VmRSS")
    results = call()
    peak = _status_bytes("VmHWM")
    del results
    return max(peak - before, 0)


class Limits:
    """Short calls that run at the machine's limits. They take turns with each row, because on a
    shared machine the limits move from one second to the next."""

    _ROUNDS = 1_000_000

    def __init__(self) -> None:
        self._source, self._target = torch.zeros(2, 32 << 20, device=device)
        if on_gpu():
            self._source.normal_()  # it multiplies zeros faster than data
        self.flops = self.multiply()
        self.bytes = 2 * self._source.nbytes

    def multiply(self) -> int:
        if not on_gpu():
            return torch.ops.torchops._fma_rounds(self._ROUNDS)
        square = self._source[: 4096**2].view(4096, 4096)  # cuBLAS stands in for bare FMAs
        torch.mm(square, square)
        return 2 * 4096**3

    def copy(self) -> None:
        self._target.copy_(self._source)


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    name, family = (re.findall(rf"{key}\s*: (.*)", text) for key in ("model name", "cpu family"))
    cpu = f"{name[0]} (family {family[0]})" if name and family else platform.machine()
    hardware = f"{cpu}, {torch.get_num_threads()} threads, {torchops.build_info()['isa']}"
    limits = Limits()
    multiply, copy = interleave([limits.multiply, limits.copy], 1)
    return (
        f"{torch.cuda.get_device_name() if on_gpu() else hardware}, "
        f"torch {torch.__version__}; {limits.flops / multiply.median / 1e9:.0f} GFLOP/s in bare "
        f"FMAs, {limits.bytes / copy.median / 1e9:.0f} GB/s read plus written in a copy"
    )
