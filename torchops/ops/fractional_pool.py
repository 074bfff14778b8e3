"""Fractional max pooling of a batch of images of mixed sizes."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torchops._arguments import Discrete, as_float, as_numbers, check_tensor
from torchops._native import ops
from torchops._operands import as_indices
from torchops._wiring.autograd import can_read, for_plain_inference, is_plain_call, wire
from torchops._wiring.function import NativeFunction
from torchops._wiring.private import assert_async, run_bare_kernel, run_kernel, save
from torchops.reference import fractional_pool as reference

_OP = "fractional_max_pool2d"
_make_edges = for_plain_inference(ops._fractional_edges.default)
_CODES_PER_ROW = reference.LONGEST_STEP + 1


def _places(
    winners: Tensor, row_edges: Tensor, column_edges: Tensor, width: int
) -> tuple[Tensor, Tensor]:
    """Each winner's place in its flattened image, and whether its window is live."""
    top, _, in_rows = reference.windows(row_edges, winners.device)
    left, _, in_columns = reference.windows(column_edges, winners.device)
    rows = top[:, None, :, None] + winners // _CODES_PER_ROW
    places = rows * width + left[:, None, None] + winners % _CODES_PER_ROW
    return places.flatten(2), in_rows[:, None, :, None] & in_columns[:, None, None]


class FractionalMaxPool2d(NativeFunction):
    """The Function of `torchops.fractional_max_pool2d`.

    ``apply(input, row_edges, column_edges)`` returns the output, and a workspace for `backward`.
    `input` gets a gradient; the edges get None.
    """

    op, saving_op = _OP, f"{_OP}_forward"
    tensor_count, differentiable = 3, (0,)
    lowering = staticmethod(reference.fractional_max_pool2d)

    @classmethod
    def apply(
        cls, input: Tensor, row_edges: Discrete, column_edges: Discrete
    ) -> tuple[Tensor, Tensor]:
        return cls.run(*_checked(input, row_edges, column_edges))

    @staticmethod
    def forward(input: Tensor, row_edges: Tensor, column_edges: Tensor) -> tuple[Tensor, Tensor]:
        args = input, row_edges, column_edges
        return run_kernel(ops.fractional_max_pool2d_forward.default, args)

    @staticmethod
    def fake(input: Tensor, row_edges: Tensor, column_edges: Tensor) -> tuple[Tensor, Tensor]:
        shape = *input.shape[:2], row_edges.shape[1] - 1, column_edges.shape[1] - 1
        return input.new_empty(shape), input.new_empty(shape, dtype=torch.uint8)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.mark_non_differentiable(output[1])
        save(ctx, output[1], *inputs[1:])
        ctx.size = inputs[0].shape[2:]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        grad = None if grads[0] is None else _unpool(grads[0], *ctx.saved_tensors, *ctx.size)
        return grad, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Tensor, None]:
        winners, *edges = ctx.saved_tensors
        if tangents[0] is None:
            return None, None  # type: ignore[return-value]
        places, live = _places(winners, edges[0], edges[1], ctx.size[1])
        images = tangents[0].reshape(*winners.shape[:2], math.prod(ctx.size))
        return torch.where(live, images.gather(2, places).view(winners.shape), 0), None


class FractionalMaxPool2dGradient(NativeFunction):
    """Adds each gradient at its winner."""

    op = f"{_OP}_backward"
    tensor_count, differentiable = 4, (0,)

    @staticmethod
    def forward(*args: Any) -> Tensor:
        return run_kernel(ops.fractional_max_pool2d_backward.default, args)

    @staticmethod
    def fake(grad: Tensor, *rest: Any) -> Tensor:
        return grad.new_empty(*grad.shape[:2], *rest[-2:])

    @staticmethod
    def reference(grad: Tensor, *rest: Any) -> Tensor:
        winners, row_edges, column_edges, height, width = rest
        places, live = _places(winners, row_edges, column_edges, width)
        zeros = grad.new_zeros(*grad.shape[:2], height * width)
        sums = zeros.scatter_add(2, places, torch.where(live, grad, 0).flatten(2))
        return sums.unflatten(2, (height, width))


_pool, _unpool = wire(FractionalMaxPool2d), wire(FractionalMaxPool2dGradient)


def _checked(input: Tensor, rows: Discrete, columns: Discrete) -> tuple[Tensor, Tensor, Tensor]:
    check_tensor(_OP, "input", input)
    return input, as_indices(_OP, "row_edges", rows), as_indices(_OP, "column_edges", columns)


def fractional_max_pool2d(input: Tensor, row_edges: Discrete, column_edges: Discrete) -> Tensor:
    """The maximum of each window: (B, C, H, W) -> (B, C, M_rows, M_columns), zero on padding.

    A window covers both of its edges. The gradient goes to its first maximum, in row-major order.

    Args:
        row_edges: (B, M + 1), as from `fractional_edges`. Each is 1 to 15 more than the one
            before, and an image's edges end at the first negative one.
        column_edges: likewise, with an M of their own.
    """
    return _pool(*_checked(input, row_edges, column_edges))


def as_factor(op: str, value: float) -> float:
    factor = as_float(op, "factor", value)
    if not 1 < factor <= 2:
        raise ValueError(f"torchops.{op}: factor must be above 1 and at most 2, got {factor}")
    return factor


def checked_sizes(op: str, sizes: Tensor, limit: int) -> Tensor:
    """As int64. Sizes that the host cannot read without waiting are left to an assertion."""
    if sizes.dtype is torch.int64 and can_read(sizes):
        values = sizes.tolist()
        if not values or 2 <= min(values) <= max(values) <= limit:
            return sizes
    wide = sizes.detach().double()
    good = (wide >= 2) & (wide <= limit) & (wide == wide.floor())
    if torch.compiler.is_compiling() or not sizes.is_cpu:
        assert_async(good.all(), f"torchops.{op}: sizes must be whole, from 2 to the image's own")
    elif not good.all():
        bad = float(wide[~good][0])
        raise ValueError(f"torchops.{op}: sizes must be whole, from 2 to {limit}, got {bad:g}")
    return wide.long()


def pooled_size(size: int, factor: float) -> int:
    least: Any = min if type(size) is int else torch.sym_min
    return least(math.ceil(size / factor), size - 1)


def make_edges(
    sizes: Tensor, factor: float, room: int, even: bool, generator: torch.Generator | None = None
) -> tuple[Tensor, Tensor]:
    """(B, room + 1) edges, and how many windows each size has."""
    keys = None
    if not even:
        device = sizes.device if generator is None else generator.device
        shape = sizes.shape[0], room
        keys = torch.rand(shape, dtype=torch.float64, device=device, generator=generator)
    if is_plain_call(sizes, keys):
        return run_bare_kernel(_make_edges, (sizes, keys, factor, room))
    sizes = sizes[:, None]
    # On a GPU, PyTorch and its compiler divide by a constant through its reciprocal, which rounds
    # unlike `pooled_size`. No size is below the factor, so this is the factor, but no constant.
    divisor = sizes.double().clamp(max=factor)
    counts = torch.minimum((sizes / divisor).ceil().long(), sizes - 1)
    index = torch.arange(room + 1, device=sizes.device)
    if keys is None:
        edges = (2 * index * (sizes - 1) + counts) // (2 * counts)
    else:
        order = torch.where(index[1:] <= counts, keys.to(sizes.device), 2).argsort(1)
        edges = F.pad((1 + (order < sizes - counts - 1)).cumsum(1), (1, 0))
    return torch.where(index <= counts, edges, -1), counts[:, 0]


def fractional_edges(
    sizes: Discrete, factor: float, *, generator: torch.Generator | None = None, even: bool = False
) -> Tensor:
    """Random edges of windows along one axis: (B,) sizes -> (B, M + 1) int64, -1 on padding.

    A size s has ``m = min(ceil(s / factor), s - 1)`` windows. Its edges run from 0 to s - 1 in
    shuffled steps of 1 and 2.

    Args:
        sizes: each at least 2.
        factor: above 1 and at most 2.
        even: spread the steps of 2 evenly, and draw no random numbers.
    """
    op = "fractional_edges"
    factor, sizes = as_factor(op, factor), as_numbers(op, "sizes", sizes)
    if sizes.dim() != 1:
        raise ValueError(f"torchops.{op}: sizes must have shape (B,), got {tuple(sizes.shape)}")
    sizes = checked_sizes(op, sizes, 2**26 - 1)
    room = pooled_size(int(sizes.max()), factor) if sizes.shape[0] else 0
    return make_edges(sizes, factor, room, even, generator)[0]
