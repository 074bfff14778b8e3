"""Chooses how to run a convolution: directly or by FFT, and then with which tiles.

A plan depends on the call alone, never on timings, so results repeat from run to run.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch

from torchops.ops.fft_conv import costs
from torchops.ops.fft_conv.problem import ODD_PARTS, Axis, Problem

# A step has about this many elements of tiles, which keeps them in cache. It must not depend on the
# threads: it decides the order of sums, and of the spectra that the backward pass finds.
PIECE = 1 << 21
# On a GPU every piece costs launches, so pieces only bound the memory.
GPU_PIECE = 1 << 26
# Where PyTorch's convolution overtakes our direct kernels.
LEAST_BLOCKED_INPUTS, LEAST_BLOCKED_OUTPUTS, MOST_SMALL_WIDTH = 8, 16, 32
# The costs are estimates, so a stock call is taken over only for a long kernel and a wide margin.
FEWEST_SURE_TAPS, SURE_GAIN = 100, 3
LEAST_NATIVE_USES, LEAST_NATIVE_SHARE, LEAST_NATIVE_NS = 64, 1 / 8, 90_000


@dataclass(frozen=True)
class Plan:
    """A row is one tile of one batch item. A step multiplies some rows of some groups."""

    cost: float
    sizes: tuple[int, ...]  # of a tile
    frequencies: int
    tiles_per_piece: int
    rows: int
    rows_per_step: int
    groups_per_step: int
    # Per axis: size, tiles, step, offset, count and spacing, as csrc/ops/fft_conv has them.
    input_grid: list[int]
    weight_grid: list[int]
    output_grid: list[int]
    input_tiles: int
    weight_tiles: int

    def cost_of(self, training: bool) -> float:
        return self.cost if training else costs.NS.inference_share * self.cost

    def reals_in(self, tiles: int) -> int:
        """Their spectra and their loudness, as whole complex numbers."""
        return 2 * self.frequencies * tiles + tiles + tiles % 2


@lru_cache(maxsize=64)
def _smooth_sizes(bits: int) -> list[int]:
    """Up to 2^bits: 1, and the even numbers with few prime factors but 2, all of them small."""
    sizes = (odd << shift for odd in (*ODD_PARTS, 7) for shift in range(1, bits + 1))
    return [1, *sorted(size for size in sizes if size <= 1 << bits)]


def _candidates(axis: Axis, must_be_smooth: bool) -> list[int]:
    """The least size for some numbers of tiles, and the powers of two."""
    found, tiles = [], 0
    for size in _smooth_sizes((axis.whole - 1).bit_length()):
        if size >= axis.reach and (axis.tiles(size) != tiles or size.bit_count() == 1):
            found.append(size)
            tiles = axis.tiles(size)
    if must_be_smooth:
        return found
    counts = {2, 3, 4, *map(axis.tiles, found)} - {1}
    tight = (axis.reach + (axis.outputs - 1) // count * axis.stride for count in counts)
    return [*sorted({size for size in tight if size < axis.whole}), axis.whole]


def _even_step(count: int, limit: int) -> int:
    """The step that cuts `count` into the fewest nearly equal parts of at most `limit`."""
    return -(-count // -(-count // max(limit, 1)))


def _plan_with_sizes(problem: Problem, sizes: Sequence[int]) -> Plan:
    input_grid, weight_grid, output_grid = [], [], []
    for axis, size in zip(problem.axes, sizes, strict=True):
        tiles, outputs = axis.tiles(size), axis.outputs_per_tile(size)
        input_grid += [size, tiles, outputs * axis.stride, axis.before, size, 1]
        weight_grid += [size, 1, 0, 0, axis.kernel, axis.dilation]
        output_grid += [size, tiles, outputs, 0, outputs, axis.stride]
    rows, pairs = problem.rows(sizes), problem.inputs * problem.outputs
    frequencies = problem.frequencies(sizes)
    fitting = GPU_PIECE // math.prod(sizes) if problem.on_gpu else PIECE // (2 * frequencies)
    widest = max(problem.inputs, problem.outputs)
    # Every step reads all its weights, so it takes enough rows to make that worthwhile.
    least_rows = min(problem.inputs, problem.outputs, 32)
    return Plan(
        cost=costs.by_fft(problem, sizes),
        sizes=tuple(sizes),
        frequencies=frequencies,
        tiles_per_piece=max(fitting, 1),
        rows=rows,
        rows_per_step=_even_step(rows, max(fitting // widest, least_rows)),
        groups_per_step=_even_step(problem.groups, fitting // max(rows * widest, pairs)),
        input_grid=input_grid,
        weight_grid=weight_grid,
        output_grid=output_grid,
        input_tiles=problem.groups * rows * problem.inputs,
        weight_tiles=problem.groups * pairs,
    )


def _cheapest_sizes(problem: Problem) -> list[int]:
    """Starts from one tile, and improves one axis at a time until none can be."""
    choices = [_candidates(axis, problem.by_torch_fft) for axis in problem.axes]
    sizes, before = [choice[-1] for choice in choices], None
    while sizes != before:
        before = list(sizes)
        for d, choice in enumerate(choices):
            trials = ([*sizes[:d], size, *sizes[d + 1 :]] for size in choice)
            sizes = min(trials, key=lambda trial: costs.by_fft(problem, trial))
    return sizes


def is_unsafe_in_pytorch(problem: Problem) -> bool:
    """oneDNN gives some such layers a wrong weight gradient, with no error: in bfloat16 where
    padding is much of an axis, and with one tap and a stride on few channels."""
    has_one_tap = all(axis.kernel == 1 for axis in problem.axes)
    return problem.dtype.itemsize == 2 or has_one_tap


@lru_cache(maxsize=1024)
def suits_native(problem: Problem) -> bool:
    """Whether a direct convolution should run on `conv3d`'s kernels, and not on PyTorch's."""
    batch, groups, inputs, outputs, axes, dtype, on_gpu = problem
    if on_gpu or 0 in (batch, inputs, outputs):
        return False
    if is_unsafe_in_pytorch(problem):
        return True
    unfolded = costs.is_unfolded(problem)
    if unfolded and costs.directly(problem, training=True) < LEAST_NATIVE_NS:
        return False  # PyTorch would be done before our call had been set up
    if groups > 1 and inputs == 1:
        return True
    written = math.prod(axis.outputs for axis in axes)
    if written < LEAST_NATIVE_SHARE * math.prod(axis.length / axis.stride for axis in axes):
        return False  # our input gradient takes every tap at every position
    if not unfolded and costs.natively(problem, training=False) < costs.NS.blocked_call:
        return True  # and here we are done before oneDNN is set up
    if inputs >= LEAST_BLOCKED_INPUTS and outputs >= LEAST_BLOCKED_OUTPUTS:
        # oneDNN runs at the FMAs' limit. It skips the padding, which is much of a small image.
        small = len(axes) > 1 and axes[-1].outputs <= MOST_SMALL_WIDTH
        blocked = groups == 1 or outputs % LEAST_BLOCKED_OUTPUTS == 0
        if small and blocked and dtype == torch.float32:
            return False
    return batch * written >= LEAST_NATIVE_USES  # of each weight, which our kernels pack


@lru_cache(maxsize=1024)
def plan(problem: Problem, method: str, training: bool) -> Plan | None:
    """None stands for a direct convolution, which also takes every empty problem. `training` says
    whether the weight's gradient will be wanted."""
    if method == "direct" or 0 in (problem.batch, problem.inputs, problem.outputs):
        return None
    if method == "auto" and problem.on_gpu:  # where a tile's outliers would spoil all of it
        return None
    best = _plan_with_sizes(problem, _cheapest_sizes(problem))
    rival = costs.natively if suits_native(problem) else costs.directly
    return best if method == "fft" or best.cost_of(training) < rival(problem, training) else None


@lru_cache(maxsize=1024)
def outruns_pytorch(problem: Problem, training: bool) -> bool:
    """Whether an FFT surely beats PyTorch's convolution."""
    if problem.on_gpu or math.prod(axis.kernel for axis in problem.axes) < FEWEST_SURE_TAPS:
        return False
    best = plan(problem, "fft", training)
    return best is not None and SURE_GAIN * best.cost_of(training) < costs.directly(
        problem, training
    )
