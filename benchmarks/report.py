"""Turns results into the tables and plots of docs/benchmarks.md."""

import re
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.harness import Table

DOCS = Path(__file__).parent.parent / "docs"


def markdown(table: Table) -> str:
    lines = [table.header, ["---"] * len(table.header), *table.rows]
    grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return (
        f"### {table.title}\n\n{grid}\n\n{table.verdict}{'' if table.passed else ' **Missed.**'}\n"
    )


def _plot(tables: Sequence[Table], path: Path) -> None:
    heights = [len(table.ratios) + 1 for table in tables]
    figure = Figure(figsize=(7.5, 0.27 * sum(heights) + 0.4 * len(tables)), layout="constrained")
    panels = figure.subplots(len(tables), squeeze=False, height_ratios=heights)[:, 0]
    for axes, table in zip(panels, tables, strict=True):
        bars = axes.barh(list(table.ratios), list(table.ratios.values()), color="#2b6cb0")
        axes.bar_label(bars, fmt="%.1fx", padding=3, fontsize=8)
        axes.axvline(1, color="#c53030", linewidth=1)
        axes.set_title(table.title, loc="left", fontsize=10)
        axes.tick_params(labelsize=8)
        axes.margins(x=0.1)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("times as fast as the peer (red line)", fontsize=9)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=100)


def write_section(name: str, body: str) -> None:
    """Replaces what stands between the page's two markers of that name."""
    page = DOCS / "benchmarks.md"
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    section = f"{start}\n{body}{end}"
    text, found = re.subn(f"{start}.*{end}", lambda _: section, page.read_text(), flags=re.DOTALL)
    page.write_text(text if found else f"{text}\n{section}\n")


def write_results(name: str, machine: str, tables: Sequence[Table]) -> None:
    parts = [f"Measured on {machine}.\n"]
    if compared := [table for table in tables if table.ratios]:
        _plot(compared, DOCS / "images" / f"bench_{name}.png")
        parts.append(f"![Speed ratios of the rows below](images/bench_{name}.png)\n")
    for table in tables:
        parts.append(markdown(table))
        for image, save in table.figures.items():
            save(DOCS / "images" / f"{image}.png")
            parts.append(f"![{table.title}](images/{image}.png)\n")
    write_section(name, "\n".join(parts))


def write_huge_page_results(name: str, tables: Sequence[Table]) -> None:
    table = Table("With PyTorch on huge pages too", ["suite", "ratio of each row"])
    table.rows = [[t.title, ", ".join(f"{r:.1f}x" for r in t.ratios.values())] for t in tables]
    table.verdict = "Measured with `THP_MEM_ALLOC_ENABLE=1`."
    write_section(f"{name} huge pages", markdown(table))
