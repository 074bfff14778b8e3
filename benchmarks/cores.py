"""Computes how a call would spread over more cores than this machine has.

The kernels plan for that many threads, and one thread runs and times each share in turn. The
timings are then laid out side by side. That shows idle cores, but no contention for memory.
"""

import heapq
import time
from dataclasses import dataclass

import torch
from torch.autograd.profiler import profile

from benchmarks.measure import Call
from torchops import _C

COUNTS = 16, 64
LOOP_COST = 3e-6  # assumed, in seconds, for handing out a loop's shares and waiting for them
LONG = 0.05  # seconds from which a call is run twice, and not four times

Loop = tuple[list[float], list[float]]  # each thread's own share; the queued tasks


@dataclass(frozen=True)
class Plan:
    """In seconds, with the time inside PyTorch's own kernels left out."""

    serial: float
    loops: list[Loop]

    @property
    def parallel(self) -> float:
        return sum(sum(shares) + sum(queued) for shares, queued in self.loops)

    @property
    def tasks(self) -> float:
        """How many equal tasks the loops amount to: their work over that of their longest ones."""
        longest = sum(max(shares + queued) for shares, queued in self.loops)
        return self.parallel / longest if longest else 1

    @property
    def duration(self) -> float:
        return self.serial + sum(LOOP_COST + _finish(*loop) for loop in self.loops)


def _finish(shares: list[float], queued: list[float]) -> float:
    busy = sorted(shares)
    for task in queued:
        heapq.heapreplace(busy, busy[0] + task)
    return max(busy)


def _run(call: Call, threads: int) -> Plan:
    with profile(use_kineto=False, use_cpu=True) as trace:
        _C.begin_rehearsal(threads)
        try:
            start = time.perf_counter()
            call()
            elapsed = time.perf_counter() - start
        finally:
            loops = _C.end_rehearsal()
    events = (event for event in trace.function_events if event.name.startswith("aten::"))
    in_pytorch = sum(event.self_cpu_time_total for event in events) / 1e6
    shared = [loop for loop in loops if len(loop[0]) > 1]
    return Plan(max(elapsed - in_pytorch - Plan(0, shared).parallel, 0), shared)


def rehearse(call: Call, threads: int) -> Plan:
    """Each piece counts with its best time, or one interrupt would pass for a long task."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        runs = [_run(call, threads)]
        runs += [
            _run(call, threads) for _ in range(1 if runs[0].parallel + runs[0].serial > LONG else 3)
        ]
    finally:
        torch.set_num_threads(before)
    loops = [
        (
            [min(times) for times in zip(*(shares for shares, _ in repeats), strict=True)],
            [min(times) for times in zip(*(queued for _, queued in repeats), strict=True)],
        )
        for repeats in zip(*(run.loops for run in runs), strict=True)
    ]
    return Plan(min(run.serial for run in runs), loops)


def describe(call: Call) -> list[str]:
    """For each of `COUNTS`: the equal tasks, the serial share, and the gain over one thread."""
    call()
    alone = rehearse(call, 1).duration
    return [
        f"{plan.tasks:.0f}, {plan.serial / (plan.serial + plan.parallel):.0%}, "
        f"gain {alone / plan.duration:.1f}"
        for plan in (rehearse(call, count) for count in COUNTS)
    ]
