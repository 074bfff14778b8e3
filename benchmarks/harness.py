"""What a bench_<op>.py declares in its `SUITES`, and how each kind of suite is run.

A GPU runs the module's `CUDA_SUITES`, or without those the comparisons among its `SUITES`.
"""

import importlib.util
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

import torchops
from benchmarks import measure, truth
from benchmarks.measure import (
    Call,
    Limits,
    Timing,
    interleave,
    interleave_warm,
    peak_memory,
    seconds_per_call,
)
from benchmarks.table import PEER_TIME, RATIO, TIME, WORDS, Table
from torchops.memory import DEFAULT_LIMIT


@dataclass
class Case:
    """Calls that do the same job and return the same tensors."""

    ours: Call
    peers: Mapping[str, Call] = field(default_factory=dict)  # the fastest sets the ratio
    flops: float = 0  # float32 operations, a float64 one counting twice
    bytes: float = 0  # that have to cross the memory bus
    exact: Call | None = None  # the truth, where the first peer is too inexact to be it
    tolerance: float = 1e-4
    check: Callable[[], None] | None = None  # in place of comparing the results
    memory_peer: str = ""  # in place of the fastest, if that may set its memory aside in advance
    rest: float = 0  # see `interleave`
    warm: bool = False  # see `interleave_warm`
    grad: bool = True  # for calls too short to hold a no_grad block of their own

    def race(self, seconds: float, *others: Call) -> tuple[str, list[Timing]]:
        """The fastest peer's name, and the timings of ours, of that peer and of the `others`."""
        with torch.set_grad_enabled(self.grad):
            peers = self._contenders() if self.warm else self.peers
            timer = interleave_warm if self.warm else partial(interleave, rest=self.rest)
            ours, *rest = timer([self.ours, *peers.values(), *others], seconds)
        name, peer = min(zip(peers, rest, strict=False), key=lambda pair: pair[1].median)
        return name, [ours, peer, *rest[len(peers) :]]

    def _contenders(self) -> Mapping[str, Call]:
        """The peers whose second call takes at most half as long again as the fastest's."""
        trials = {name: (call(), seconds_per_call(call))[1] for name, call in self.peers.items()}
        most = 1.5 * min(trials.values())
        return {name: call for name, call in self.peers.items() if trials[name] <= most}


def installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def on_the_host(function: Callable[..., Tensor], *tensors: Tensor) -> Call:
    """A GPU's peer where PyTorch has no such op: there and back again, through our CPU kernel."""
    return lambda: function(*(tensor.cpu() for tensor in tensors)).to(measure.device)


def under_autocast(function: Callable[..., Any], precision: str) -> Callable[..., Any]:
    """`precision` is "float32", which needs none, or autocast's dtype."""
    if precision == "float32":
        return function
    return torch.autocast(measure.device.type, getattr(torch, precision))(function)


def keeping_memory(case: Case) -> Case:
    """Ours runs as after `accelerate`, and its peers as without: the setting is the process's."""

    def with_limit(limit: int, call: Call) -> object:
        torchops.keep_memory(limit)
        return call()

    peers = {name: partial(with_limit, 0, call) for name, call in case.peers.items()}
    return replace(case, ours=partial(with_limit, DEFAULT_LIMIT, case.ours), peers=peers, warm=True)


def with_gradients(function: Callable[[], Any], inputs: Iterable[Tensor]) -> Call:
    """Forward plus backward. The incoming gradients are random, made once, and the same for every
    function with outputs of the same shapes."""
    leaves = list(inputs)
    cotangents: list[Tensor] = []

    def call() -> list[Tensor]:
        results = function()
        outputs = [results] if isinstance(results, Tensor) else tree_leaves(results)
        if not cotangents:
            generator = torch.Generator(outputs[0].device).manual_seed(0)
            for output in outputs:
                values = output.new_empty(output.shape).normal_(generator=generator)
                cotangents.append(torch.empty_like(output).copy_(values))
        return [*outputs, *torch.autograd.grad(outputs, leaves, cotangents)]

    return call


def verify(case: Case) -> None:
    if case.check:
        return case.check()
    exact = case.exact or next(iter(case.peers.values()))
    truth.assert_close(case.ours(), exact(), case.tolerance)


def is_handed_over(case: Case) -> bool:
    """Whether timing it would set PyTorch's kernel against itself."""
    with torch.set_grad_enabled(case.grad), torchops.explain() as report:
        case.ours()
    return {call.ran for call in report.calls} == {"pytorch"}


def milliseconds(timing: Timing) -> list[float]:
    return [timing.median * 1e3, timing.spread]


@dataclass
class Comparison:
    """Rows against their peers. With a `gate`, the geometric mean of the ratios must reach it, no
    row may fall under `floor`, and none may need more than `memory` times its peer's."""

    title: str
    row_header: str
    make: Callable[..., Case]
    rows: Sequence[tuple[Any, ...]]
    gate: float | None = None
    floor: float = 1.0
    brief_row: tuple[Any, ...] | None = None  # for --brief, if even the first row takes long
    needs: str = "torch"  # the peer's module
    memory: float = 1.0

    def run(self, seconds: float) -> Table:
        columns = {self.row_header: WORDS, "ours ms": TIME, "peer ms": PEER_TIME, "ratio": RATIO}
        columns |= {"ours MB": "{:.0f}", "peer MB": "{:.0f}", "of limit": "{:.0%} {}"}
        table, limits, hungry = Table(self.title, columns, has_mean=True), Limits(), list[str]()
        for row in self.rows:
            label = ", ".join(map(str, row))
            try:
                hungry += [label] * self._add_row(table, label, row, limits, seconds)
            except (AssertionError, RuntimeError, ValueError) as error:
                table.report_failure(label, error)  # the other rows still count
        if self.gate is None or not table.ratios:
            return table
        mean, lowest = statistics.geometric_mean(table.ratios), min(table.ratios)
        table.passed &= mean >= self.gate and lowest >= self.floor and not hungry
        table.demand = f"The gate is {self.gate:g}x."
        if lowest < self.floor:
            table.demand += f" A row is under {self.floor:g}x."
        if hungry:
            table.demand += f" More memory than the peer: {'; '.join(hungry)}."
        return table

    def _add_row(
        self, table: Table, label: str, row: tuple[Any, ...], limits: Limits, seconds: float
    ) -> bool:
        """Returns whether ours needs too much memory."""
        torch.manual_seed(0)
        with measure.device:
            case = self.make(*row)
        if is_handed_over(case):
            table.rows.append([label, "", "", "runs on PyTorch", "", "", ""])
            return False
        verify(case)
        name, (ours, peer, copy, multiply) = case.race(seconds, limits.copy, limits.multiply)
        floor, limit = max(
            (case.flops / limits.flops * multiply.median, "FMA"),
            (case.bytes / limits.bytes * copy.median, "copy"),
        )
        memory = (
            peak_memory(case.ours) / 1e6,
            peak_memory(case.peers[case.memory_peer or name]) / 1e6,
        )
        times = milliseconds(ours), [*milliseconds(peer), name], peer.median / ours.median
        table.rows.append([label, *times, *memory, [floor / ours.median, limit] if floor else ""])
        return memory[0] > self.memory * memory[1] + 2.1  # the resident set moves in huge pages


@dataclass
class Scaling:
    """Time per unit of work may grow by at most half from each row to its larger twin."""

    title: str
    make: Callable[..., Case]
    rows: Sequence[tuple[tuple[Any, ...], tuple[Any, ...]]]
    work: Callable[..., float]

    def run(self, seconds: float) -> Table:
        table = Table(self.title, {"from": WORDS, "to": WORDS, "time per unit of work": RATIO})
        for small, large in self.rows:
            before, after = interleave([self.make(*small).ours, self.make(*large).ours], seconds)
            growth = after.median / self.work(*large) / (before.median / self.work(*small))
            table.rows.append([*(", ".join(map(str, r)) for r in (small, large)), growth])
            table.passed &= growth <= 1.5
        table.demand = "The limit is 1.5x."
        return table


# Our call and PyTorch's, which return one tensor, and their differentiable inputs.
TinyCalls = tuple[Callable[[], Tensor], Callable[[], Tensor], Sequence[Tensor]]


@dataclass
class Overhead:
    """The cost of a tiny call. Without gradients it may not exceed PyTorch's."""

    title: str
    rows: Mapping[str, Callable[[], TinyCalls]]

    def run(self, seconds: float) -> Table:
        sides = [f"{side} µs" for side in ("ours", "PyTorch")]
        header = [*sides, *(f"with the backward pass, {side}" for side in sides)]
        table = Table(self.title, {"call": WORDS, **dict.fromkeys(header, "{:.1f}")})
        for label, make in self.rows.items():
            (*plain, _), (*recording, inputs) = make(), make()
            truth.assert_close(plain[0](), plain[1](), 1e-4)
            leaves = [tensor.requires_grad_() for tensor in inputs]
            both = [with_gradients(call, leaves) for call in recording]
            times = [t.median * 1e6 for t in interleave([*plain, *both], seconds)]
            table.rows.append([label, *times])
            table.passed &= times[0] <= times[1]
        table.demand = "Without gradients, the limit is PyTorch's time."
        return table
