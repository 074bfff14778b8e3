"""Draws the pages under docs/benchmarks, their overview and the charts from benchmarks/data:
``python -m benchmarks.pages``."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean

from benchmarks import charts
from benchmarks.table import RATIO, WORDS, Table, load, shown, store, stored_pages

DOCS = Path(__file__).parent.parent / "docs"
HUGE_PAGES = "huge_pages"  # which is one line of the index, and no page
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


def _grid(table: Table) -> list[str]:
    rows = (map(shown, table.columns.values(), row) for row in table.rows)
    lines: list[Iterable[str]] = [table.columns, ["---"] * len(table.columns), *rows]
    return [f"| {' | '.join(line)} |" for line in lines]


def markdown(table: Table) -> str:
    sentences = []
    if table.has_mean and table.ratios:
        sentences.append(f"Geometric mean **{geometric_mean(table.ratios):.2f}x**.")
    if table.remark:
        sentences.append(shown(table.remark[0], table.remark[1:]))
    parts = f"## {table.title}", "\n".join(_grid(table)), " ".join(sentences)
    return "\n\n".join(filter(None, parts)) + "\n"


def judgement(table: Table) -> str:
    return f"{table.demand}{'' if table.passed else ' **Missed.**'}\n"


def _page(name: str, tables: Sequence[Table]) -> str:
    machine = tables[0].machine
    parts = [f"# {name}\n", f"Measured on {machine}. See [the method](../benchmarks.md).\n"]
    for table in tables:
        parts.append(markdown(table))
        if table.machine != machine:
            parts.append(f"This table was measured on {table.machine}.\n")
        if table.chart:
            parts.append(f"![{table.title}](../images/{table.chart}.png)\n")
    return "\n".join(parts)


def _filled(text: str, name: str, lines: Sequence[str]) -> str:
    """Replaces what lies between the two comments of this name."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, rest = text.partition(start)
    return "\n".join([before + start, *lines, end + rest.partition(end)[2]])


def _index(pages: dict[str, list[Table]]) -> str:
    columns = {"page": WORDS, "table": WORDS}
    columns |= dict.fromkeys(["geometric mean", "lowest row", "highest row"], RATIO)
    rows = [
        [f"[{name}](benchmarks/{name}.md)", table.title]
        + [summary(table.ratios) for summary in (geometric_mean, min, max)]
        for name, tables in pages.items()
        for table in tables
        if table.has_mean
    ]
    means = "; ".join(f"{title} {mean:.1f}x" for title, mean in load(HUGE_PAGES)[0].rows)
    text = (DOCS / "benchmarks.md").read_text("utf-8")
    text = _filled(text, "overview", _grid(Table("", columns, rows)))
    return _filled(text, "huge pages", [f"With `THP_MEM_ALLOC_ENABLE=1` for PyTorch: {means}."])


def _pages() -> dict[str, list[Table]]:
    return {name: load(name) for name in stored_pages() if name != HUGE_PAGES}


def texts() -> Iterator[tuple[Path, str]]:
    pages = _pages()
    yield DOCS / "benchmarks.md", _index(pages)
    for name, tables in pages.items():
        yield DOCS / "benchmarks" / f"{name}.md", _page(name, tables)


def draw() -> None:
    for path, text in texts():
        path.write_text(text, "utf-8")
    pages = _pages()
    tables = {(name, table.title): table for name in pages for table in pages[name]}
    charts.draw_overview({label: tables[key] for key, label in HEADLINES.items()})
    charts.draw_networks(pages["networks"])
    for table in tables.values():
        if table.chart:
            charts.draw_kernel_sizes(table)


def record(name: str, titles: Sequence[str], measured: Sequence[Table]) -> None:
    """`titles` are those of the whole page. A table that was not measured keeps its figures."""
    stored = load(name) if name in stored_pages() else []
    tables = {table.title: table for table in (*stored, *measured)}
    store(name, [tables[title] for title in titles if title in tables])
    draw()


def record_huge_pages(measured: Sequence[Table]) -> None:
    rows = [[table.title, geometric_mean(table.ratios)] for table in measured]
    columns = {"table": WORDS, "geometric mean": RATIO}
    store(HUGE_PAGES, [Table("With huge pages", columns, rows, machine=measured[0].machine)])
    draw()


if __name__ == "__main__":
    draw()
