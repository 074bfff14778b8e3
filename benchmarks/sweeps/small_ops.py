"""The ops that have one kernel each, on the cases of their own benchmarks at random sizes."""

import random
from functools import partial

from benchmarks import bench_fractional_pool, bench_histogram, bench_lif, bench_skip_align
from benchmarks.bench_limb_darkening import transit
from benchmarks.bench_lstm_cell import step
from benchmarks.sweep import Arguments, Sweep, log_uniform


def draw_histogram(rng: random.Random) -> Arguments | None:
    batch, channels = log_uniform(rng, 1, 64), log_uniform(rng, 1, 256)
    side, bins = log_uniform(rng, 4, 1024), log_uniform(rng, 2, 1024)
    if batch * channels * (side**2 + bins + 3000) > 2e6:
        return None
    values = rng.choice(["normal", "ReLU"])
    return {"batch": batch, "channels": channels, "side": side, "bins": bins, "values": values}


def draw_neurons(rng: random.Random) -> Arguments | None:
    steps, batch = log_uniform(rng, 1, 100), log_uniform(rng, 1, 256)
    width, passes = log_uniform(rng, 2, 20000), rng.choice(["forward", "both"])
    if steps * (batch * width + 10000) > 6e5:
        return None
    return {"steps": steps, "batch": batch, "width": width, "passes": passes}


def draw_pooling(rng: random.Random) -> Arguments | None:
    batch, channels = log_uniform(rng, 1, 128), log_uniform(rng, 1, 256)
    height, width = log_uniform(rng, 6, 128), log_uniform(rng, 6, 512)
    if batch * channels * height * width > 1e6:
        return None
    sizes = {"batch": batch, "channels": channels, "height": height, "width": width}
    return {**sizes, "passes": rng.choice(["forward", "both"])}


def draw_skips(rng: random.Random) -> Arguments | None:
    batch, tokens = log_uniform(rng, 1, 64), log_uniform(rng, 2, 200)
    frames = tokens * log_uniform(rng, 2, 12)
    most = log_uniform(rng, frames // tokens + 1, frames)
    if batch * tokens * frames * most > 2e7:
        return None
    return {"batch": batch, "tokens": tokens, "frames": frames, "most": most}


def draw_step(rng: random.Random) -> Arguments | None:
    sizes = {"batch": log_uniform(rng, 1, 512), "hidden": log_uniform(rng, 4, 2048)}
    return {"training": rng.random() < 0.5, **sizes, "rows": rng.choice(["all", "masked"])}


def draw_transit(rng: random.Random) -> Arguments | None:
    points, radius = log_uniform(rng, 100, 30000), log_uniform(rng, 5, 1000) / 1000
    return {"points": points, "radius": radius, "order": rng.choice(["in time", "shuffled"])}


SWEEPS = [
    Sweep("histogram", draw_histogram, bench_histogram.counts),
    Sweep("lif", draw_neurons, partial(bench_lif.neurons, "loop")),
    Sweep("fractional_max_pool2d", draw_pooling, bench_fractional_pool.pooling),
    Sweep("skip_align", draw_skips, bench_skip_align.align),
    Sweep("lstm_cell", draw_step, step),
    Sweep("limb_darkening", draw_transit, transit, needs="exoplanet_core"),
]
