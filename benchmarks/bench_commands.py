"""Whole commands, unedited, with and without ``torchops run`` in front."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import torchops
from benchmarks import real_tools
from benchmarks.real_tools import Command
from benchmarks.table import RATIO, WORDS, Table

MOST_DIFFERING_LABELS = 1e-4
# A child's peak starts at its parent's, so a small process stands between.
METER = """import pathlib, resource, subprocess, sys
status = subprocess.call(sys.argv[2:])
pathlib.Path(sys.argv[1]).write_text(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
sys.exit(status)"""


class Row(NamedTuple):
    label: str
    make: Callable[[Path], Command]
    gate: float = 0
    memory: float = float("inf")  # the most that its largest process may take, against stock's


class Outcome(NamedTuple):
    seconds: float
    megabytes: float
    labels: Any


def run(command: Command, *prefix: str) -> Outcome:
    import nibabel

    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile() as log:
        arguments = [str(each).replace("{out}", out) for each in (*prefix, *command.arguments)]
        own = {name: value.replace("{out}", out) for name, value in command.environment.items()}
        peak, home = Path(out) / "peak", Path(torchops.__file__).parents[1]
        metered = [sys.executable, "-S", "-c", METER, str(peak), *arguments]
        start = time.perf_counter()
        process = subprocess.run(metered, env=os.environ | own, cwd=home, stdout=log, stderr=log)
        seconds = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            raise RuntimeError(log.read().decode()[-2000:])
        image: Any = command.labels and nibabel.load(Path(out) / command.labels)
        return Outcome(seconds, int(peak.read_text()) / 1e3, np.asarray(image and image.dataobj))


@dataclass
class Commands:
    """A command of some seconds runs three times each way, in turns, and a longer one once."""

    title: str
    rows: Sequence[Row]
    needs: str = "nnunetv2"

    def run(self, _: float) -> Table:
        columns = {
            "command": WORDS,
            "stock s": "{:.1f}",
            "torchops run s": "{:.1f}",
            "ratio": RATIO,
        }
        columns |= {
            "stock MB": "{:.0f}",
            "torchops run MB": "{:.0f}",
            "labels that differ": "{:.4%}",
        }
        table = Table(self.title, columns, demand="Each row has a gate of its own.")
        for row in self.rows:
            try:
                self._add_row(table, row)
            except RuntimeError as error:
                table.report_failure(row.label, error)
        return table

    def _add_row(self, table: Table, row: Row) -> None:
        with tempfile.TemporaryDirectory() as home:
            command, pairs = row.make(Path(home)), list[tuple[Outcome, Outcome]]()
            while len(pairs) < (3 if not pairs or pairs[0][0].seconds < 15 else 1):
                pairs.append((run(command), run(command, sys.executable, "-m", "torchops", "run")))
        (stock, ours), sides = pairs[0], zip(*pairs, strict=True)
        before, after = (statistics.median(each.seconds for each in side) for side in sides)
        differing = float((stock.labels != ours.labels).mean())
        figures = before, after, before / after, stock.megabytes, ours.megabytes
        table.rows.append([row.label, *figures, differing if command.labels else ""])
        table.is_right &= differing <= MOST_DIFFERING_LABELS
        table.passed &= (
            before / after >= row.gate and ours.megabytes <= row.memory * stock.megabytes
        )
        table.passed &= after <= 1.03 * before + 0.3


def _nnunet(size: Sequence[int], *options: str) -> Callable[[Path], Command]:
    return lambda home: real_tools.nnunet_prediction(home, size, *options)


SUITES = [
    Commands(
        "Whole commands",
        [
            Row(
                "nnU-Net, --disable_tta, 256x256x96",
                _nnunet((256, 256, 96), "--disable_tta"),
                2.5,
                1,
            ),
            Row("nnU-Net, with mirroring, 200x200x90", _nnunet((200, 200, 90)), 3.5, 1),
            Row("SynthStrip, 176x190x170", real_tools.synthstrip, 1.6, 0.6),
        ],
    ),
    Commands(
        "Other programs",
        [
            Row("deepbet", real_tools.deepbet),
            Row("a MONAI bundle's sliding windows", real_tools.monai_bundle),
            Row("nnU-Net, a training epoch", real_tools.nnunet_training),
            Row("wav2vec 2.0, fine-tuning", real_tools.wav2vec2),
            Row("a small 2D network, training", real_tools.digits),
        ],
    ),
]
