"""Greedy decoding, alignment and the edit distance, from one word to a long recording."""

import random

from benchmarks import bench_align, bench_decode
from benchmarks.sweep import Arguments, Sweep, log_uniform


def draw_scores(rng: random.Random) -> Arguments | None:
    frames, batch = log_uniform(rng, 8, 5000), log_uniform(rng, 1, 128)
    classes = log_uniform(rng, 5, 8000)
    if frames * batch * (classes + 20) > 2e6:
        return None
    return {"frames": frames, "batch": batch, "classes": classes}


def draw_labelled(rng: random.Random) -> Arguments | None:
    if call := draw_scores(rng):
        labels = log_uniform(rng, 1, call["frames"] // 3)
        if call["frames"] * call["batch"] * labels < 5e5:
            return call | {"labels": labels, "normalize": rng.random() < 0.5}
    return None


def draw_monotonic(rng: random.Random) -> Arguments | None:
    batch, tokens = log_uniform(rng, 1, 64), log_uniform(rng, 4, 500)
    frames = tokens * log_uniform(rng, 2, 12)
    if batch * tokens * frames > 1e6:
        return None
    return {"batch": batch, "tokens": tokens, "frames": frames}


def draw_pairs(rng: random.Random) -> Arguments | None:
    pairs, length = log_uniform(rng, 1, 200), log_uniform(rng, 4, 5000)
    if pairs * length**2 > 5e7:
        return None
    sizes = {"pairs": pairs, "length": length, "vocabulary": rng.choice([28, 1000, 50000])}
    return sizes | {"errors": rng.choice(["3%", "10%", "30%", "100%"])}


SWEEPS = [
    Sweep("ctc_greedy_decode", draw_scores, bench_decode.greedy),
    Sweep("ctc_align", draw_labelled, bench_align.ctc, needs="torchaudio"),
    Sweep(
        "monotonic_align", draw_monotonic, bench_align.monotonic, needs="monotonic_alignment_search"
    ),
    Sweep("edit_distance", draw_pairs, bench_decode.edit_distance, needs="rapidfuzz"),
]
