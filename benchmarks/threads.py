"""How the CPU kernels scale: one row of each op at 1, 2, 4, 8 and 16 threads."""

import argparse
import os
from collections.abc import Callable
from functools import partial

import torch

from benchmarks import bench_conv3d, bench_ctc, bench_fft, bench_lstm, bench_subtensor, pages
from benchmarks.harness import Case
from benchmarks.measure import describe_machine, interleave
from benchmarks.table import WORDS, Table

_conv3d = partial(bench_conv3d.layer, torch.channels_last_3d)
ROWS: list[tuple[str, Callable[..., Case], tuple[object, ...]]] = [
    ("CTC", bench_ctc.loss, bench_ctc.ROWS[1]),
    ("BLSTM", bench_lstm.layer, ("full", *bench_lstm.ROWS[1])),
    ("BLSTM", bench_lstm.layer, ("inference", *bench_lstm.ROWS[4])),
    ("conv3d", _conv3d, bench_conv3d.DENSE[1]),
    ("conv3d", _conv3d, bench_conv3d.UNDER_THE_PEAK[3]),
    ("take", bench_subtensor.take, bench_subtensor.ROWS[0]),
    ("spectral_product", bench_fft.spectra, bench_fft.PRODUCTS[0]),
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.threads", description=__doc__)
    parser.add_argument("--brief", action="store_true", help="run just the first row")
    counts = [count for count in (1, 2, 4, 8, 16) if count <= (os.cpu_count() or 1)]
    header = [
        *(f"speed-up on {count}" for count in counts[1:]),
        f"ratio to PyTorch on {counts[-1]}",
    ]
    columns = {"call": WORDS, "ms on one thread": "{:.1f}", **dict.fromkeys(header, "{:.1f}x")}
    table = Table("Threads", columns)
    for name, make, row in ROWS[: 1 if parser.parse_args().brief else None]:
        case, times = make(*row), []
        for count in counts:
            torch.set_num_threads(count)
            times.append(interleave([case.ours], 0.1)[0].median)
        ours, *peers = (t.median for t in interleave([case.ours, *case.peers.values()], 0.1))
        ratios = [*(times[0] / time for time in times[1:]), min(peers) / ours]
        label = ", ".join(map(str, (name, *row)))
        table.rows.append([label, times[0] * 1e3, *ratios])
    print(describe_machine(), pages.markdown(table), sep="\n\n")


if __name__ == "__main__":
    main()
