"""Fits a cost model's table to this machine.

What counts is the time of the plan that the model chooses, and not how well it predicts times. So
the search changes one constant at a time, asks `explain` which plans the calls then get, and keeps
the change if those are faster. Half of the calls stay out of it, to judge the result.
"""

import argparse
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import torch

import torchops
from benchmarks.harness import Case
from benchmarks.measure import describe_machine, seconds_per_call
from benchmarks.sweep import Sweep

Costs = Mapping[str, float]
Update = Callable[[dict[str, float]], dict[str, float]]  # applies changes, and returns all values
Plan = frozenset[tuple[str, str, str]]

FACTORS = 0.5, 0.8, 1.25, 2
TURNS, TURN_SECONDS = 7, 0.005
LEAST_GAIN = 0.005  # over all the calls; less is noise


@dataclass
class Problem:
    case: Case
    update: Update
    start: Costs
    times: dict[Plan, float] = field(default_factory=dict)  # over that of the first plan

    def seconds(self, costs: Costs) -> float:
        self.update(dict(costs))
        with torch.set_grad_enabled(self.case.grad):
            repeats = max(1, int(TURN_SECONDS / seconds_per_call(self.case.ours)))
            return seconds_per_call(self.case.ours, repeats)

    def plan(self, costs: Costs) -> Plan:
        self.update(dict(costs))
        with torch.set_grad_enabled(self.case.grad), torchops.explain() as report:
            self.case.ours()
        return frozenset((call.op, call.shapes, call.kernel) for call in report.calls)

    def time(self, costs: Costs) -> float:
        """A new plan takes turns with the first, so that both meet the same machine."""
        if not self.times:
            self.times[self.plan(self.start)] = 1
        if (plan := self.plan(costs)) not in self.times:
            turns = (self.seconds(costs) / self.seconds(self.start) for _ in range(TURNS))
            self.times[plan] = statistics.median(turns)
        return self.times[plan]


def search(start: Costs, time_of: Callable[[Costs], float], rounds: int) -> Costs:
    best, least = start, time_of(start)
    for name in list(start) * rounds:
        trials = [{**best, name: float(f"{best[name] * factor:.3g}")} for factor in FACTORS]
        time, trial = min(((time_of(trial), trial) for trial in trials), key=lambda pair: pair[0])
        if time < least * (1 - LEAST_GAIN):
            best, least = trial, time
    return best


def _mean_time(problems: Sequence[Problem], costs: Costs) -> float:
    return statistics.geometric_mean(problem.time(costs) for problem in problems)


def main(table: str, update: Update, sweeps: Sequence[Sweep]) -> None:
    """`table` is the file that has the constants."""
    parser = argparse.ArgumentParser(description=f"Fits the constants of {table}.")
    parser.add_argument("--calls", type=int, default=200, help="how many random calls to draw")
    parser.add_argument("--rounds", type=int, default=1, help="passes over the constants")
    options, start = parser.parse_args(), update({})
    each = math.ceil(options.calls / len(sweeps))
    cases = [sweep.case(call) for sweep in sweeps for call in islice(sweep.calls(), each)]
    problems = [Problem(case, update, start) for case in cases]
    fitting, judging = problems[::2], problems[1::2]
    print(describe_machine(), flush=True)
    best = search(start, partial(_mean_time, fitting), options.rounds)
    changes = [
        f"  {name}: {start[name]:g} -> {best[name]:g}"
        for name in start
        if best[name] != start[name]
    ]
    print(f"Changes for {table}:", *changes or ["  none"], sep="\n")
    for name, group in ("fitted", fitting), ("other", judging):
        print(f"The {len(group)} {name} calls take {_mean_time(group, best):.3f} of their time.")
