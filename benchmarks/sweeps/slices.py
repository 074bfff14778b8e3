"""The beam and the subtensors, from a few rows to an embedding table."""

import random

from benchmarks import bench_beam, bench_subtensor
from benchmarks.sweep import Arguments, Sweep, log_uniform


def draw_beam(rng: random.Random) -> Arguments | None:
    frames, batch = log_uniform(rng, 8, 4000), log_uniform(rng, 1, 256)
    features, width = log_uniform(rng, 1, 1024), log_uniform(rng, 1, min(frames, 256))
    if bench_beam.work(frames, batch, features, width) > 4e6:
        return None
    return {"frames": frames, "batch": batch, "features": features, "width": width}


def draw_indices(rng: random.Random) -> Arguments | None:
    rows, width = log_uniform(rng, 4, 10**6), log_uniform(rng, 1, 2048)
    count = log_uniform(rng, 1, 10**6)
    if (width + 8) * (rows + 3 * count) > 3e6:
        return None
    return {"rows": rows, "width": width, "count": count}


def draw_updates(rng: random.Random) -> Arguments | None:
    call = draw_indices(rng)
    return call and call | {"crowded": rng.choice([0, 0, 0, 0.5])}


SWEEPS = [
    Sweep("multi_batch_beam", draw_beam, bench_beam.padded),
    Sweep("advanced_subtensor", draw_indices, bench_subtensor.take),
    Sweep("advanced_inc_subtensor", draw_updates, bench_subtensor.inc),
    Sweep("advanced_set_subtensor", draw_updates, bench_subtensor.overwrite),
]
