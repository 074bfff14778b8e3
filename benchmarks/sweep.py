"""Looks for slow corners: many seeded, random calls of an op, of which the worst are shown."""

import math
import random
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from benchmarks.harness import Case, is_handed_over, milliseconds, verify
from benchmarks.measure import seconds_per_call
from benchmarks.table import PEER_TIME, RATIO, TIME, WORDS, Table

Arguments = dict[str, Any]
FLOOR = 0.9
FIXED_COST = 1e-4  # seconds: what a Function in Python may take on top of an op of PyTorch's own
SHOWN = 10


class Times(NamedTuple):
    ours: float
    peer: float

    @property
    def ratio(self) -> float:
        return self.peer / self.ours

    @property
    def standing(self) -> float:
        """The ratio with the fixed cost forgiven, or tiny calls would hide every slow kernel."""
        return self.peer / max(self.ours - FIXED_COST, 1e-9)


def log_uniform(rng: random.Random, low: int, high: int) -> int:
    """Small sizes are as common as large ones, and most are not round."""
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def _label(arguments: Arguments) -> str:
    return ", ".join(f"{name} {value}" for name, value in arguments.items())


def _glance(case: Case) -> Times:
    """The best of three short turns."""
    calls = [case.ours, *case.peers.values()]
    with torch.set_grad_enabled(case.grad):
        repeats = [max(1, int(1e-3 / seconds_per_call(call))) for call in calls]
        turns = [list(map(seconds_per_call, calls, repeats)) for _ in range(3)]
    ours, *peers = map(min, zip(*turns, strict=True))
    return Times(ours, min(peers))


def _remark(calls: list[Times], handed_over: int) -> list[Any]:
    mean = statistics.geometric_mean(call.ratio for call in calls)
    lowest = min(calls, key=lambda call: call.ratio)
    slow = [call for call in calls if call.ratio < FLOOR]
    form = (
        "Over {} calls the geometric mean is {:.2f}x. Under {}x: {}, and by more than {:g} ms: {}. "
        "The lowest is {:.2f}x, at {:.2f} ms."
    )
    very_slow = sum(call.standing < FLOOR for call in slow)
    values = len(calls), mean, FLOOR, len(slow), FIXED_COST * 1e3, very_slow
    form += " Another {} run on PyTorch's kernels." * bool(handed_over)
    return [form, *values, lowest.ratio, lowest.ours * 1e3, handed_over]


@dataclass
class Sweep:
    """`draw` gives the keyword arguments of `make`, or None for a call that nobody would make or
    that would take long. Every call is checked and glanced at; the worst are then timed in full."""

    title: str
    draw: Callable[[random.Random], Arguments | None]
    make: Callable[..., Case]
    count: int = 200
    needs: str = "torch"  # the peer's module

    def calls(self) -> Iterator[Arguments]:
        rng, seen = random.Random(self.title), set[str]()
        while len(seen) < self.count:
            if (arguments := self.draw(rng)) and _label(arguments) not in seen:
                seen.add(_label(arguments))
                yield arguments

    def case(self, arguments: Arguments) -> Case:
        torch.manual_seed(0)
        return self.make(**arguments)

    def run(self, seconds: float) -> Table:
        table = Table(
            self.title, {"call": WORDS, "ours ms": TIME, "peer ms": PEER_TIME, "ratio": RATIO}
        )
        calls, times = {_label(arguments): arguments for arguments in self.calls()}, {}
        for label, arguments in calls.items():
            case = self.case(arguments)
            if is_handed_over(case):
                continue
            try:
                with torch.set_grad_enabled(case.grad):
                    verify(case)
            except AssertionError as error:
                table.report_failure(label, error)
            times[label] = _glance(case)

        def worst() -> list[str]:
            return sorted(times, key=lambda label: times[label].standing)[:SHOWN]

        rows: dict[str, list[Any]] = {}
        while untimed := [label for label in worst() if label not in rows]:
            for label in untimed:
                times[label], rows[label] = self._time(label, calls[label], seconds / SHOWN)
        table.rows += [rows[label] for label in worst()]
        table.remark = _remark(list(times.values()), len(calls) - len(times))
        table.demand = f"No call may fall under {FLOOR}x by more than the fixed cost."
        table.passed &= times[worst()[0]].standing >= FLOOR
        return table

    def _time(self, label: str, arguments: Arguments, seconds: float) -> tuple[Times, list[Any]]:
        name, (ours, peer) = self.case(arguments).race(seconds)
        times = Times(ours.median, peer.median)
        return times, [label, milliseconds(ours), [*milliseconds(peer), name], times.ratio]
