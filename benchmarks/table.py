"""A benchmark's results as numbers, and their files under benchmarks/data."""

import json
import string
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

DATA = Path(__file__).parent / "data"
# How a column shows its cells. A cell is words, a number, or a list with a value for each field.
WORDS, TIME, RATIO = "{}", "{:ms} ± {:.0%}", "{:.2f}x"
PEER_TIME = TIME + " ({})"
_STORED = "title", "machine", "columns", "rows", "has_mean", "remark", "chart"


class _Formatter(string.Formatter):
    def format_field(self, value: Any, form: str) -> str:
        if form == "ms":
            form = f".{sum(value < bound for bound in (100, 10, 0.1))}f"
        return format(value, form)


def shown(form: str, cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    return _Formatter().format(form, *(cell if isinstance(cell, list) else [cell]))


@dataclass
class Table:
    title: str
    columns: dict[str, str]  # each one's name and form
    rows: list[list[Any]] = field(default_factory=list)
    has_mean: bool = False  # of the column "ratio"
    remark: list[Any] = field(default_factory=list)  # a form, and the values for its fields
    chart: str = ""  # the name of a picture of the other columns against the first
    machine: str = ""
    # The rest is of one run, and not stored.
    demand: str = ""  # what it takes to pass, and what did not
    passed: bool = True
    is_right: bool = True  # in every row's results

    def column(self, name: str) -> list[Any]:
        place = list(self.columns).index(name)
        return [row[place] for row in self.rows]

    @property
    def ratios(self) -> list[float]:
        return [cell for cell in self.column("ratio") if not isinstance(cell, str)]

    def report_failure(self, label: str, error: Exception) -> None:
        print(f"FAILED {self.title}: {label}: {error}", flush=True)
        self.passed = self.is_right = False


def load(page: str) -> list[Table]:
    """A file has a line for each table, followed by one for each of its rows."""
    tables: list[Table] = []
    for entry in map(json.loads, (DATA / f"{page}.jsonl").read_text("utf-8").splitlines()):
        if isinstance(entry, dict):
            tables.append(Table(**entry))
        else:
            tables[-1].rows.append(entry)
    return tables


def store(page: str, tables: list[Table]) -> None:
    entries: list[Any] = []
    for table in tables:
        head = {name: value for name in _STORED if (value := getattr(table, name))}
        entries += [head, *head.pop("rows", [])]
    lines = (json.dumps(_rounded(entry), ensure_ascii=False) + "\n" for entry in entries)
    (DATA / f"{page}.jsonl").write_text("".join(lines), "utf-8")


def _rounded(entry: Any) -> Any:
    return json.loads(json.dumps(entry), parse_float=lambda text: float(f"{float(text):.5g}"))


def stored_pages() -> list[str]:
    return sorted(path.stem for path in DATA.glob("*.jsonl"))
