"""What a convolution costs, by FFT, by our direct kernels and by PyTorch's.

A cost is nanoseconds for a forward pass, or for a third of both passes; only ratios matter. The
CPU's constants are fitted to some hundreds of random layers on two x86 cores.
"""

import math
from collections.abc import Sequence

import torch
from torch.backends.cpu import get_cpu_capability

from torchops.ops.fft_conv.problem import Problem

# By FFT on a CPU.
CALL_NS, FFT_INFERENCE_SHARE, FLOAT64_FACTOR = 180_000, 0.8, 2
# With AVX-512 the direct kernels gain more than the transforms and their copies do.
RELATIVE_SLOWNESS = 1.4 if get_cpu_capability() == "AVX512" else 1
TILE_NS, LINE_NS = 25, 1  # to cut or paste a tile, and each line along its last axis
# These are per real of a spectrum.
OCTAVE_NS, CACHED_OCTAVES, LARGE_OCTAVE_NS = 0.027, 15, 0.06  # per doubling, and past the cache
SIGNAL_READ_NS, WEIGHT_READ_NS, MULTIPLICATION_NS = 0.1, 0.12, 0.043  # in the product

# By conv3d's direct kernels. The costs are per call, per vector of products, per such vector as if
# no lane were idle, per element read or written, and per weight.
NATIVE_NS = {
    "inference": (29_000, 0.023, 0.08, 0.13, 0.55),
    "training": (58_000, 0.1, 0.05, 0.18, 1),
}
NATIVE_LANES = 16

# PyTorch on a CPU, when it unfolds each group's input into a matrix.
MOST_UNFOLDED_INPUTS = 20480  # elements, over which a lone float32 item goes to oneDNN
UNFOLD_CALL_NS, UNFOLD_GROUP_NS, UNFOLD_OUTPUT_NS = 30_000, 7_000, 0.4
CACHED_MATRIX_ELEMENTS, UNFOLD_IN_CACHE_NS, UNFOLD_IN_MEMORY_NS = 4e6, 0.35, 1.8
UNFOLD_MULTIPLICATION_NS, UNFOLD_INFERENCE_SHARE = 0.02, 0.7
# oneDNN. Its unrolled kernels take rows of so many taps, or going forward of so much padding.
MOST_UNROLLED_TAPS, MOST_UNROLLED_PADDING, BLOCK_CHANNELS = 14, 6, 16
DEPTHWISE_CALL_NS, DEPTHWISE_ELEMENT_NS = 100_000, 0.2
DEPTHWISE_TAP_NS = {"unrolled": 0.03, "wide": 0.5, "plain training": 0.25, "training": 0.55}
WIDE_CALL_NS, WIDE_MULTIPLICATION_NS, WIDE_OUTPUT_TAP_NS = 90_000, 0.01, 0.03
WIDE_INPUT_TAP_NS = {"inference": 0.3, "training": 0.55}
BLOCKED_CALL_NS, BLOCKED_MULTIPLICATION_NS, GRADIENT_OUTPUT_TAP_NS = 130_000, 0.007, 0.025
BLOCKED_TAP_NS = {"inference": 0.05, "training": 0.6}
REORDER_NS = {"inference": 0.17, "training": 0.25}  # per element

# To choose the tiles on a GPU, from an H100's rates.
GPU_CROSSING_NS, GPU_MULTIPLICATION_NS = 0.004, 1e-4


def by_fft(problem: Problem, sizes: Sequence[int]) -> float:
    rows, pairs = problem.rows(sizes), problem.inputs * problem.outputs
    signals, is_double = rows * (problem.inputs + problem.outputs), problem.dtype == torch.float64
    if problem.on_gpu:
        # A tile crosses memory to be cut, once per axis to be transformed, and to be multiplied.
        per_element = (signals + pairs) * (3 + len(sizes)) * GPU_CROSSING_NS
        per_element += 2 * rows * pairs * GPU_MULTIPLICATION_NS
        return (1 + is_double) * problem.groups * math.prod(sizes) * per_element
    length = 2 * problem.frequencies(sizes)
    weight_lines = math.prod(axis.kernel for axis in problem.axes[:-1])
    octaves = math.log2(length)
    transform = OCTAVE_NS * octaves + LARGE_OCTAVE_NS * max(octaves - CACHED_OCTAVES, 0)
    per_real = signals * (transform + SIGNAL_READ_NS) + pairs * (transform + WEIGHT_READ_NS)
    per_real += MULTIPLICATION_NS * rows * pairs
    copies = (signals + pairs) * TILE_NS
    copies += (signals * math.prod(sizes[:-1]) + pairs * weight_lines) * LINE_NS
    per_real *= FLOAT64_FACTOR if is_double else 1
    return RELATIVE_SLOWNESS * (CALL_NS + problem.groups * (copies + length * per_real))


def natively(problem: Problem, training: bool) -> float:
    """The lanes hold whichever of groups, inputs and outputs leaves the fewest idle."""
    batch, groups, inputs, outputs, axes, dtype, _ = problem
    width = 2 if dtype == torch.float64 else 1
    lanes, pairs = NATIVE_LANES // width, groups * inputs * outputs
    vectors = min(pairs // count * -(-count // lanes) for count in (groups, inputs, outputs))
    read = batch * math.prod(axis.length for axis in axes)
    written = batch * math.prod(axis.outputs for axis in axes)
    taps = math.prod(axis.kernel for axis in axes)
    moved = width * groups * (read * inputs + written * outputs)
    counts = 1, written * taps * vectors, written * taps * pairs / lanes, moved, taps * pairs
    rates = NATIVE_NS["training" if training else "inference"]
    return sum(count * rate for count, rate in zip(counts, rates, strict=True))


def is_unfolded(problem: Problem) -> bool:
    """Whether PyTorch on a CPU does without oneDNN, and so without its set-up."""
    batch, groups, inputs, _, axes, dtype, _ = problem
    area = math.prod(axis.length for axis in axes[:2])
    lone = batch == groups == 1 and inputs * area <= MOST_UNFOLDED_INPUTS
    slim = len(axes) == 1 or min(axis.kernel for axis in axes[-2:]) <= 3
    return dtype == torch.float64 or (dtype == torch.float32 and lone and slim)


def directly(problem: Problem, training: bool) -> float:
    """PyTorch's time per multiplication spans a factor of 500, by the route it takes. Its weight
    gradient falls off the fast routes sooner than its forward pass does."""
    batch, groups, inputs, outputs, axes, dtype, _ = problem
    lengths, kernel = [axis.length for axis in axes], [axis.kernel for axis in axes]
    read = batch * groups * math.prod(lengths)
    written = batch * groups * math.prod(axis.outputs for axis in axes)
    taps, use = written * math.prod(kernel), "training" if training else "inference"
    if is_unfolded(problem):
        unfolded = taps * inputs * dtype.itemsize / 4
        cached = unfolded < CACHED_MATRIX_ELEMENTS * groups
        per_element = UNFOLD_MULTIPLICATION_NS * outputs
        per_element += UNFOLD_IN_CACHE_NS if cached else UNFOLD_IN_MEMORY_NS
        work = unfolded * per_element + UNFOLD_OUTPUT_NS * written * outputs
        share = 1 if training else UNFOLD_INFERENCE_SHARE
        return UNFOLD_CALL_NS + UNFOLD_GROUP_NS * groups + share * work
    wide = kernel[-1] > MOST_UNROLLED_TAPS and (training or axes[-1].before > MOST_UNROLLED_PADDING)
    if groups > 1 and inputs == 1:
        plain = len(axes) < 3 and all(axis.dilation == 1 for axis in axes)
        route = ("plain training" if plain else use) if training else "wide" if wide else "unrolled"
        work = taps * DEPTHWISE_TAP_NS[route] + DEPTHWISE_ELEMENT_NS * read * outputs
        return DEPTHWISE_CALL_NS + work
    if wide and (training or inputs > 4):
        per_input = WIDE_MULTIPLICATION_NS * outputs + WIDE_INPUT_TAP_NS[use]
        return WIDE_CALL_NS + taps * (inputs * per_input + WIDE_OUTPUT_TAP_NS * outputs)
    block = BLOCK_CHANNELS if groups == 1 else 1
    reordered = read * max(inputs, block) + written * max(outputs, block)
    per_tap = BLOCKED_MULTIPLICATION_NS * inputs * max(outputs, BLOCK_CHANNELS)
    per_tap += BLOCKED_TAP_NS[use] + training * GRADIENT_OUTPUT_TAP_NS * outputs
    return BLOCKED_CALL_NS + taps * per_tap + REORDER_NS[use] * reordered
