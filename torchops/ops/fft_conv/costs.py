"""What a convolution costs, by FFT, by our direct kernels and by PyTorch's.

A cost is nanoseconds for a forward pass, or for a third of both passes; only ratios matter.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from torchops._native import _C
from torchops.ops.fft_conv.problem import Problem


@dataclass
class Costs:
    """Fitted to some hundreds of random layers on two cores of an AMD Zen 2, and the factor for
    AVX-512 on an Intel Ice Lake. ``python -m benchmarks.fit.fft_conv`` fits them again."""

    # By FFT. With AVX-512 the direct kernels gain more than the transforms and their copies do.
    call: float = 180_000
    inference_share: float = 0.8
    float64_factor: float = 2
    avx512_factor: float = 1.4
    # To cut or paste a tile, and each line along its last axis.
    tile: float = 25
    line: float = 1
    # Per real of a spectrum: for each doubling, for each past the cache, and in the product.
    octave: float = 0.027
    large_octave: float = 0.06
    signal_read: float = 0.1
    weight_read: float = 0.12
    multiplication: float = 0.043

    # By conv3d's direct kernels: per call, per vector of products, per such vector as if no lane
    # were idle, per element read or written, and per weight. Then the same in training.
    native_call: float = 29_000
    native_vector: float = 0.023
    native_full_vector: float = 0.08
    native_element: float = 0.13
    native_weight: float = 0.55
    native_call_training: float = 58_000
    native_vector_training: float = 0.1
    native_full_vector_training: float = 0.05
    native_element_training: float = 0.18
    native_weight_training: float = 1

    # By PyTorch, when it unfolds each group's input into a matrix.
    unfold_call: float = 30_000
    unfold_group: float = 7_000
    unfold_output: float = 0.4
    unfold_in_cache: float = 0.35
    unfold_in_memory: float = 1.8
    unfold_multiplication: float = 0.02
    unfold_inference_share: float = 0.7
    # By oneDNN, depthwise.
    depthwise_call: float = 100_000
    depthwise_element: float = 0.2
    depthwise_unrolled_tap: float = 0.03
    depthwise_wide_tap: float = 0.5
    depthwise_plain_tap_training: float = 0.25
    depthwise_tap_training: float = 0.55
    # With rows of taps that are too wide to unroll.
    wide_call: float = 90_000
    wide_multiplication: float = 0.01
    wide_output_tap: float = 0.03
    wide_input_tap: float = 0.3
    wide_input_tap_training: float = 0.55
    # In blocks of channels, into which it reorders each element.
    blocked_call: float = 130_000
    blocked_multiplication: float = 0.007
    blocked_tap: float = 0.05
    blocked_tap_training: float = 0.6
    gradient_output_tap: float = 0.025
    reorder: float = 0.17
    reorder_training: float = 0.25


NS = Costs()

HAS_AVX512 = _C.isa() == "avx512"
CACHED_OCTAVES, CACHED_MATRIX_ELEMENTS, NATIVE_LANES = 15, 4e6, 16
MOST_UNFOLDED_INPUTS = 20480  # elements, over which a lone float32 item goes to oneDNN
# oneDNN's unrolled kernels take rows of so many taps, or going forward of so much padding.
MOST_UNROLLED_TAPS, MOST_UNROLLED_PADDING, BLOCK_CHANNELS = 14, 6, 16
# To choose the tiles on a GPU, from an H100's published rates.
GPU_CROSSING_NS, GPU_MULTIPLICATION_NS = 0.004, 1e-4


def _for_use(name: str, training: bool) -> float:
    return getattr(NS, f"{name}_training" if training else name)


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
    transform = NS.octave * octaves + NS.large_octave * max(octaves - CACHED_OCTAVES, 0)
    per_real = signals * (transform + NS.signal_read) + pairs * (transform + NS.weight_read)
    per_real += NS.multiplication * rows * pairs
    copies = (signals + pairs) * NS.tile
    copies += (signals * math.prod(sizes[:-1]) + pairs * weight_lines) * NS.line
    per_real *= NS.float64_factor if is_double else 1
    slowness = NS.avx512_factor if HAS_AVX512 else 1
    return slowness * (NS.call + problem.groups * (copies + length * per_real))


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
    names = "call", "vector", "full_vector", "element", "weight"
    rates = (_for_use(f"native_{name}", training) for name in names)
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
    taps = written * math.prod(kernel)
    if is_unfolded(problem):
        unfolded = taps * inputs * dtype.itemsize / 4
        cached = unfolded < CACHED_MATRIX_ELEMENTS * groups
        per_element = NS.unfold_multiplication * outputs
        per_element += NS.unfold_in_cache if cached else NS.unfold_in_memory
        work = unfolded * per_element + NS.unfold_output * written * outputs
        share = 1 if training else NS.unfold_inference_share
        return NS.unfold_call + NS.unfold_group * groups + share * work
    wide = kernel[-1] > MOST_UNROLLED_TAPS and (training or axes[-1].before > MOST_UNROLLED_PADDING)
    if groups > 1 and inputs == 1:
        plain = len(axes) < 3 and all(axis.dilation == 1 for axis in axes)
        if training:
            per_tap = NS.depthwise_plain_tap_training if plain else NS.depthwise_tap_training
        else:
            per_tap = NS.depthwise_wide_tap if wide else NS.depthwise_unrolled_tap
        work = taps * per_tap + NS.depthwise_element * read * outputs
        return NS.depthwise_call + work
    if wide and (training or inputs > 4):
        per_input = NS.wide_multiplication * outputs + _for_use("wide_input_tap", training)
        return NS.wide_call + taps * (inputs * per_input + NS.wide_output_tap * outputs)
    block = BLOCK_CHANNELS if groups == 1 else 1
    reordered = read * max(inputs, block) + written * max(outputs, block)
    per_tap = NS.blocked_multiplication * inputs * max(outputs, BLOCK_CHANNELS)
    per_tap += _for_use("blocked_tap", training) + training * NS.gradient_output_tap * outputs
    return NS.blocked_call + taps * per_tap + _for_use("reorder", training) * reordered
