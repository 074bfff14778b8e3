"""Turns results into the pages under docs/benchmarks, their overview and its chart."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks.harness import Table

DOCS = Path(__file__).parent.parent / "docs"
SPEECH = "3-layer BLSTM-CTC on ragged batches"
# The chart's bars, by page and table.
HEADLINES = {
    ("ctc", "CTC loss"): "CTC loss",
    ("lstm", "BLSTM, ragged, against padding"): "ragged BLSTM, against padding",
    ("lstm", "BLSTM, ragged, against packing"): "ragged BLSTM, against packing",
    ("lstm", "BLSTM, full lengths"): "BLSTM, full lengths",
    ("conv3d", "Dense 3x3x3, contiguous"): "conv3d, dense 3x3x3",
    ("conv3d", "Layers where PyTorch is far under the peak, contiguous"): "conv3d, other layers",
    ("fft", "fft_product against matmul"): "FFT product",
    ("fft", "fft_conv layers"): "FFT convolution",
    ("beam", "Beam with learned pads"): "multi-batch beam",
    ("subtensor", "Take against index_select"): "advanced subtensor",
    ("training", f"{SPEECH}, against padding"): "speech model, against padding",
    ("training", f"{SPEECH}, against packing"): "speech model, against packing",
    ("training", "3D U-Net"): "training step, 3D U-Net",
}

NETWORK_BARS = {
    "Inference": ("inference, against the best engine", "#63a4e0"),
    "Compiled inference": ("the same with torch.compile", "#1a365d"),
    "Training at batch 2": ("training, against PyTorch", "#dd8a3c"),
}


class Summary(NamedTuple):
    page: str
    title: str
    mean: float
    low: float
    high: float


def markdown(table: Table) -> str:
    lines = [table.header, ["---"] * len(table.header), *table.rows]
    grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"## {table.title}\n\n{grid}\n" + f"\n{table.summary}\n" * bool(table.summary)


def judgement(table: Table) -> str:
    return f"{table.demand}{'' if table.passed else ' **Missed.**'}\n"


def _plot_networks(page: str) -> None:
    sections = {section.partition("\n")[0]: section for section in page.split("\n## ")}
    figure = Figure(figsize=(8, 3), layout="constrained")
    axes = figure.subplots()
    for index, (title, (label, colour)) in enumerate(NETWORK_BARS.items()):
        rows = re.findall(r"^\| ([^,|]+),.*\| ([\d.]+)x \|", sections[title], re.MULTILINE)
        places = [place + 0.28 * (index - 1) for place in range(len(rows))]
        bars = axes.bar(places, [float(row[1]) for row in rows], 0.26, label=label, color=colour)
        axes.bar_label(bars, fmt="%.1fx", fontsize=9)
    axes.set_xticks(range(len(rows)), [row[0] for row in rows])
    axes.set_ylabel("times as fast")
    axes.axhline(1, color="#c53030", linewidth=1)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    figure.savefig(DOCS / "images" / "networks.png", dpi=100)


def _plot(bars: Mapping[str, Summary]) -> None:
    figure = Figure(figsize=(8, 0.3 * len(bars) + 0.8), layout="constrained")
    axes = figure.subplots()
    for y, (_, _, mean, low, high) in enumerate(bars.values()):
        axes.barh(y, mean - 1, left=1, height=0.7, color="#63a4e0")
        axes.plot([low, high], [y, y], "|-", color="#1a365d", linewidth=1)
        axes.annotate(f"{mean:.1f}x", (high, y), (6, 0), textcoords="offset points", va="center")
    axes.set_xscale("log")
    axes.set_xticks([1, 3, 10, 30, 100], ["1x", "3x", "10x", "30x", "100x"])
    axes.set_yticks(range(len(bars)), list(bars))
    axes.set_xlabel("times as fast: the geometric mean, and the range of the rows")
    axes.axvline(1, color="#c53030", linewidth=1)
    axes.set_xlim(0.8, 1.6 * max([100, *(summary.high for summary in bars.values())]))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images" / "overview.png", dpi=100)


def write_results(name: str, machine: str, tables: Sequence[Table]) -> None:
    parts = [f"# {name}\n", f"Measured on {machine}. See [the method](../benchmarks.md).\n"]
    for table in tables:
        parts.append(markdown(table))
        for image, save in table.figures.items():
            save(DOCS / "images" / f"{image}.png")
            parts.append(f"![{table.title}](../images/{image}.png)\n")
    (DOCS / "benchmarks" / f"{name}.md").write_text("\n".join(parts))
    if name == "networks":
        _plot_networks("\n".join(parts))
    _write_overview()


def _recorded() -> Iterator[Summary]:
    for page in sorted((DOCS / "benchmarks").glob("*.md")):
        for section in page.read_text().split("\n## ")[1:]:
            if mean := re.search(r"Geometric mean \*\*([\d.]+)x", section):
                ratios = list(map(float, re.findall(r"\| ([\d.]+)x \|", section)))
                title = section.partition("\n")[0]
                yield Summary(page.stem, title, float(mean[1]), min(ratios), max(ratios))


def _fill(name: str, lines: Sequence[str]) -> None:
    """Replaces what the index has between the two comments of this name."""
    start, end, index = f"<!-- {name} -->", f"<!-- /{name} -->", DOCS / "benchmarks.md"
    before, _, rest = index.read_text().partition(start)
    index.write_text("\n".join([before + start, *lines, end + rest.partition(end)[2]]))


def write_huge_pages(tables: Sequence[Table]) -> None:
    means = (f"{table.title} {geometric_mean(table.ratios.values()):.1f}x" for table in tables)
    _fill("huge pages", [f"With `THP_MEM_ALLOC_ENABLE=1` for PyTorch: {'; '.join(means)}."])


def _write_overview() -> None:
    """From the pages as they stand, since a run may cover just one of them."""
    summaries = list(_recorded())
    rows = [
        f"| [{page}](benchmarks/{page}.md) | {title} | {mean:.2f}x | {low:.2f}x | {high:.2f}x |"
        for page, title, mean, low, high in summaries
    ]
    header = ["| page | table | geometric mean | lowest row | highest row |", "| --- " * 5 + "|"]
    _fill("overview", [*header, *rows])
    found = {(summary.page, summary.title): summary for summary in summaries}
    _plot({label: found[key] for key, label in HEADLINES.items() if key in found})
