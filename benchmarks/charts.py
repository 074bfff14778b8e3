"""The pictures of the benchmarks' tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure

from benchmarks.table import Table

IMAGES = Path(__file__).parent.parent / "docs" / "images"
NETWORK_BARS = {
    "Inference after accelerate": ("inference, against the best engine", "#63a4e0"),
    "Fused inference": ("the same, fused", "#1a365d"),
    "Fused training at batch 2": ("fused training, against PyTorch", "#dd8a3c"),
}


def draw_networks(tables: Sequence[Table]) -> None:
    by_title = {table.title: table for table in tables}
    figure = Figure(figsize=(8, 3), layout="constrained")
    axes = figure.subplots()
    for index, (title, (label, colour)) in enumerate(NETWORK_BARS.items()):
        rows = by_title[title].rows
        places = [place + 0.28 * (index - 1) for place in range(len(rows))]
        bars = axes.bar(places, by_title[title].ratios, 0.26, label=label, color=colour)
        axes.bar_label(bars, fmt="%.1fx", fontsize=9)
    axes.set_xticks(range(len(rows)), [row[0].partition(",")[0] for row in rows])
    axes.set_ylabel("times as fast")
    axes.axhline(1, color="#c53030", linewidth=1)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    figure.savefig(IMAGES / "networks.png", dpi=100)


def draw_overview(bars: Mapping[str, Table]) -> None:
    figure = Figure(figsize=(8, 0.3 * len(bars) + 0.8), layout="constrained")
    axes = figure.subplots()
    for y, table in enumerate(bars.values()):
        mean, low, high = (summary(table.ratios) for summary in (geometric_mean, min, max))
        axes.barh(y, mean - 1, left=1, height=0.7, color="#63a4e0")
        axes.plot([low, high], [y, y], "|-", color="#1a365d", linewidth=1)
        axes.annotate(f"{mean:.1f}x", (high, y), (6, 0), textcoords="offset points", va="center")
    axes.set_xscale("log")
    axes.set_xticks([1, 3, 10, 30, 100], ["1x", "3x", "10x", "30x", "100x"])
    axes.set_yticks(range(len(bars)), list(bars))
    axes.set_xlabel("times as fast: the geometric mean, and the range of the rows")
    axes.axvline(1, color="#c53030", linewidth=1)
    axes.set_xlim(0.8, 1.6 * max([100, *(max(table.ratios) for table in bars.values())]))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(IMAGES / "overview.png", dpi=100)


def draw_kernel_sizes(table: Table) -> None:
    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    axes, kernels = figure.subplots(), table.column("kernel")
    for column in list(table.columns)[1:]:
        name = column.removesuffix(" ms")
        label = f'torchops, "{name}"' if name in ("auto", "fft") else name
        axes.loglog(kernels, table.column(column), "o-" if name == "auto" else ".--", label=label)
    axes.set_xticks(kernels, list(map(str, kernels)))
    axes.set_xticks([], minor=True)
    axes.set(xlabel="kernel size", ylabel="forward and backward, ms", title=table.title)
    axes.legend(fontsize=8)
    figure.savefig(IMAGES / f"{table.chart}.png", dpi=100)
