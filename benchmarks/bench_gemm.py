"""The matrix kernel that the ops share, against the machine's FMA peak."""

from functools import partial

import torch

from benchmarks.measure import Limits, interleave
from benchmarks.table import WORDS, Table

SIZES = [(1024, 1024, 1024), (1500, 1500, 1500), (2048, 2048, 2048), (6400, 512, 1024)]


class ShareOfPeak:
    title = "Matrix product"

    def run(self, seconds: float) -> Table:
        rates = dict.fromkeys(["GFLOP/s", "torch.mm GFLOP/s", "bare FMAs GFLOP/s"], "{:.0f}")
        header = {"rows, depth, columns": WORDS, **rates, "ours of the FMAs": "{:.0%}"}
        table, limits = Table(self.title, header), Limits()
        for rows, depth, columns in SIZES:
            a, b = torch.randn(rows, depth), torch.randn(depth, columns)
            product = partial(torch.ops.torchops._matrix_product, a, b)
            torch.testing.assert_close(product(), a @ b, rtol=1e-4, atol=1e-3)
            timings = interleave([product, limits.multiply, partial(torch.mm, a, b)], seconds)
            flops = 2 * rows * depth * columns, limits.flops, 2 * rows * depth * columns
            ours, peak, peer = (n / t.median / 1e9 for n, t in zip(flops, timings, strict=True))
            label = f"{rows}, {depth}, {columns}"
            table.rows.append([label, ours, peer, peak, ours / peak])
            table.passed &= ours >= 0.85 * peak
        table.remark = [
            "Packing and a fresh result are included. A row's rates are timed in turns."
        ]
        table.demand = "The gate is 85% of the peak."
        return table


SUITES = [ShareOfPeak()]
