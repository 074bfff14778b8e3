"""What `explain` found, as rows and as a table."""

import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple


class Kind(NamedTuple):
    op: str
    shapes: str
    ran: Literal["torchops", "pytorch"]
    kernel: str
    reason: str


class Call(NamedTuple):
    """All the calls of one op, on the same shapes, that took the same path."""

    op: str
    shapes: str  # of the first two operands, and their dtype
    ran: Literal["torchops", "pytorch"]
    kernel: str
    reason: str  # why PyTorch ran it; empty otherwise
    count: int  # type: ignore[assignment]
    seconds: float


class Report:
    """Print it for a table, or read `calls`."""

    def __init__(self) -> None:
        # By thread too, so that each entry has one writer and needs no lock.
        self._totals: dict[tuple[int, Kind], tuple[int, float]] = {}
        self._start, self._end = time.perf_counter(), 0.0

    @classmethod
    def _of_rows(cls, rows: Iterable[Any], seconds: float) -> "Report":
        """Of several processes. A row is a kind, a count and its seconds."""
        report = cls()
        report._start, report._end = 0.0, seconds
        for writer, (kind, *totals) in enumerate(rows):
            report._totals[writer, Kind(*kind)] = tuple(totals)
        return report

    def _add(self, kind: Kind, seconds: float) -> None:
        key = threading.get_ident(), kind
        count, before = self._totals.get(key, (0, 0.0))
        self._totals[key] = count + 1, before + seconds

    def _close(self) -> None:
        self._end = time.perf_counter()

    @property
    def calls(self) -> list[Call]:
        """Slowest first."""
        sums: dict[Kind, tuple[int, float]] = {}
        for (_, kind), (count, seconds) in self._totals.copy().items():
            earlier = sums.get(kind, (0, 0.0))
            sums[kind] = earlier[0] + count, earlier[1] + seconds
        calls = (Call(*kind, *totals) for kind, totals in sums.items())
        return sorted(calls, key=lambda call: -call.seconds)

    def __repr__(self) -> str:
        calls = self.calls
        if not calls:
            return "torchops ran nothing: there was no call that it has a kernel for."
        ours, theirs = (
            sum(call.seconds for call in calls if call.ran == side)
            for side in ("torchops", "pytorch")
        )
        # The calls of several threads can add up to more than the block.
        whole = max((self._end or time.perf_counter()) - self._start, ours + theirs)
        headline = (
            f"torchops ran {ours / whole:.0%} of {whole:.3g} s. PyTorch ran {theirs / whole:.0%} "
            "in the calls below, and the rest went elsewhere."
        )
        rows = [
            (f"{c.seconds * 1e3:.2f}", str(c.count), c.op, c.shapes, c.ran, c.reason or c.kernel)
            for c in calls
        ]
        header = "ms", "count", "op", "shapes", "ran", "kernel, or why not"
        return "\n".join([headline, *_aligned([header, *rows], numbers=2)])


def _aligned(rows: Sequence[Sequence[str]], numbers: int) -> list[str]:
    """The first columns hold `numbers`."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    forms = [f"{'>' if i < numbers else '<'}{width}" for i, width in enumerate(widths)]
    return ["  ".join(map(format, row, forms)).rstrip() for row in rows]
