"""The raw op behind `fft_conv`, and its derivatives.

It is one opaque op, planned when it runs, so a compiled graph serves every size. The op is written
in Python, round native transforms and products. On a GPU the transforms are ``torch.fft``'s.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torchops._arguments import check_either
from torchops._native import _C, ops
from torchops._operands import batch_merged
from torchops._wiring.autocast import to_16_bits
from torchops._wiring.autograd import wire
from torchops._wiring.function import NativeFunction, primals
from torchops._wiring.private import run_kernel
from torchops._wiring.reasons import declined, listeners
from torchops.ops.fft_conv import native
from torchops.ops.fft_conv.arguments import (
    Ints,
    Method,
    NamedPadding,
    check_like,
    checked_options,
    checked_problem,
    error,
    per_axis,
)
from torchops.ops.fft_conv.overlap_save import OverlapSave, Store
from torchops.ops.fft_conv.planning import (
    Plan,
    is_unsafe_in_pytorch,
    outruns_pytorch,
    plan,
    suits_native,
)
from torchops.ops.fft_conv.problem import Problem
from torchops.ops.fft_conv.transforms import new_empty
from torchops.ops.fft_product import bilinear_tangent

Route = Callable[[Tensor, Tensor, Tensor | None], Tensor]  # takes input, weight and bias
_CONVOLUTIONS = (F.conv1d, F.conv2d, F.conv3d)
_MOST_KEPT_REALS = 1 << 22  # past the caches, a CPU transforms again as fast as it keeps spectra
_NOT_BY_FFT = {
    "auto": 'a direct convolution suits this call better; method="fft" keeps our kernel',
    "direct": 'method="direct" was asked for',
    "fft": "the call is empty",
}
# A transform's relative error, and the share of a weight's largest gradient that may be error.
_ROUNDING = {torch.float32: 2.0**-22, torch.float64: 2.0**-51}
_MOST_NOISE = {torch.float32: 1e-4, torch.float64: 1e-10}

# `training` tells method "auto" to count the cost of the weight's gradient.
# The first `input_room` reals of `saved` are for the input's spectra and the next `weight_room` for
# the weight's. Spectra that do not fit are not kept, and the backward pass computes them.
_OPTIONS = (
    "SymInt[] stride, SymInt[] padding_before, SymInt[] padding_after, SymInt[] dilation, "
    "SymInt groups, str method, bool training, SymInt input_room, SymInt weight_room"
)
_library = torch.library.Library("torchops", "FRAGMENT")
_library.define(f"fft_conv(Tensor input, Tensor weight, Tensor? bias, {_OPTIONS}) -> Tensor")
_library.define(
    f"fft_conv_forward(Tensor input, Tensor weight, Tensor? bias, {_OPTIONS}) "
    "-> (Tensor output, Tensor saved)"
)
_library.define(
    "fft_conv_backward(Tensor grad, Tensor input, Tensor weight, Tensor? saved, bool for_input, "
    f"bool for_weight, {_OPTIONS}) -> (Tensor grad_input, Tensor grad_weight)"
)


def _output_shape(problem: Problem) -> list[int]:
    return [problem.batch, problem.groups * problem.outputs, *(a.outputs for a in problem.axes)]


def evenly_padded(input: Tensor, before: Sequence[int], after: Sequence[int]) -> tuple[Tensor, Any]:
    """PyTorch's convolutions pad both ends alike, so the excess of either end is padded here."""
    if before == after:
        return input, before
    even = list(map(torch.sym_min, before, after))
    excess = [end[d] - even[d] for d in reversed(range(len(even))) for end in (before, after)]
    return F.pad(input, excess), even


def direct(options: Sequence[Any], input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    stride, before, after, dilation, groups, method = options[:6]
    if listeners:
        declined("fft_conv", _NOT_BY_FFT[method])
    padded, padding = (input, before) if before == after else evenly_padded(input, before, after)
    return _CONVOLUTIONS[len(stride) - 1](padded, weight, bias, stride, padding, dilation, groups)


def _is_native(problem: Problem, input: Tensor, options: Sequence[Any]) -> bool:
    # Where `torchops.enable` would send PyTorch's convolution to the FFT, "direct" cannot use that.
    if options[5] == "direct" and any(outruns_pytorch(problem, use) for use in (False, True)):
        return input.is_cpu
    allowed = options[5] == "auto" or is_unsafe_in_pytorch(problem)
    return allowed and input.is_cpu and suits_native(problem)


def without_fft(problem: Problem, input: Tensor, options: Sequence[Any]) -> Route:
    if _is_native(problem, input, options):
        return partial(native.forward, native.layer_of(options, problem.dtype))
    return partial(direct, options)


def _direct_backward(
    grad: Tensor, input: Tensor, weight: Tensor, wanted: Sequence[bool], *options: Any
) -> Sequence[Tensor]:
    declined("fft_conv", _NOT_BY_FFT[options[5]])
    stride, before, after, dilation, groups = options[:5]
    padded, padding = evenly_padded(input, before, after)
    geometry = stride, padding, dilation, False, [0] * len(stride), groups
    grad_input, grad_weight, _ = torch.ops.aten.convolution_backward(
        grad, padded, weight, None, *geometry, [*wanted, False]
    )
    for d in range(len(stride)) if wanted[0] else ():
        grad_input = grad_input.narrow(2 + d, before[d] - padding[d], input.shape[2 + d])
    pairs = zip((grad_input, grad_weight), wanted, strict=True)
    return [found.contiguous() if want else grad.new_empty(0) for found, want in pairs]


def _wide(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype is torch.float64 else torch.float32


def _engine(
    problem: Problem, chosen: Plan, saved: Tensor | None, rooms: Sequence[int], filled: bool
) -> OverlapSave:
    def store(start: int, room: int, tiles: int) -> Store | None:
        need = chosen.reals_in(tiles)
        if saved is None or room < need or len(saved) < start + need or start % 2:
            return None
        return Store(saved[start : start + need], tiles, chosen.frequencies, filled)

    if listeners:
        _C.note(f"fft {'x'.join(map(str, chosen.sizes))}")
    inputs = store(0, rooms[0], chosen.input_tiles)
    return OverlapSave(problem, chosen, inputs, store(rooms[0], rooms[1], chosen.weight_tiles))


def _convolve(
    saved: Tensor | None, input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any
) -> Tensor:
    problem = checked_problem(input, weight, bias, *options)
    if (chosen := plan(problem, *options[5:7])) is None:
        return without_fft(problem, input, options)(input, weight, bias).contiguous()
    wide = _wide(input.dtype)
    engine = _engine(problem, chosen, saved, options[7:], filled=False)
    shift = None if bias is None else bias.to(wide).contiguous()
    return engine.forward(input.to(wide), weight.to(wide), shift).to(input.dtype)


def has_fixed_sizes(input: Tensor, weight: Tensor) -> bool:
    return not torch.compiler.is_compiling() and isinstance(input.numel() + weight.numel(), int)


def rooms_for(
    problem: Problem, input: Tensor, weight: Tensor, method: str, training: bool
) -> tuple[int, int] | None:
    """For the spectra that are worth keeping. None if the call will not go by FFT."""
    if not has_fixed_sizes(input, weight):
        # Planning would fix the sizes. This room is enough unless the weight's spectra dwarf the
        # data.
        padded = problem.batch * problem.groups * (problem.inputs + problem.outputs)
        for axis in problem.axes:
            padded = padded * (axis.before + axis.length + axis.after)
        rooms = 4 * padded, 4 * padded
    elif (chosen := plan(problem, method, training)) is None:
        return None
    else:
        rooms = chosen.reals_in(chosen.input_tiles), chosen.reals_in(chosen.weight_tiles)
        if not problem.on_gpu and 2 * chosen.frequencies * chosen.input_tiles > _MOST_KEPT_REALS:
            rooms = 0, rooms[1]
    # Each operand's spectra serve the other's gradient.
    return rooms[0] if training else 0, rooms[1] if input.requires_grad else 0


def _total_room(rooms: Sequence[int]) -> int:
    if not all(0 <= room < 2**60 for room in rooms):
        raise error(f"input_room and weight_room must be sizes, got {rooms[0]} and {rooms[1]}")
    return sum(rooms)


def _convolve_saving(input: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    saved = new_empty(input.new_empty(0, dtype=_wide(input.dtype)), [_total_room(args[-2:])])
    return _convolve(saved, input, *args), saved


def _gradients(
    grad: Tensor, input: Tensor, weight: Tensor, saved: Tensor | None, *args: Any
) -> tuple[Tensor, ...]:
    wanted, options = args[:2], args[2:]
    problem = checked_problem(input, weight, None, *options)
    check_like("grad", grad, _output_shape(problem), input)
    if (chosen := plan(problem, *options[5:7])) is None:
        backward = native.backward if _is_native(problem, input, options) else _direct_backward
        return tuple(backward(grad, input, weight, wanted, *options))
    wide = _wide(input.dtype)
    if saved is not None:
        _total_room(options[7:])
        if saved.dim() != 1 or saved.dtype != wide or saved.device != input.device:
            raise error("saved must be the workspace that the forward pass returned")
        saved = saved.clone() if saved.storage_offset() % 2 else saved.contiguous()
    engine = _engine(problem, chosen, saved, options[7:], filled=True)
    operands = grad.to(wide), input.to(wide), weight.to(wide)
    of_input, of_weight = engine.backward(*operands, *wanted)
    if _is_drowned(engine, wide, wide):
        of_weight = _weight_gradient_in_float64(problem, chosen, *operands, *options)
    return of_input.to(input.dtype), of_weight.to(input.dtype)


def _is_drowned(engine: OverlapSave, arithmetic: torch.dtype, result: torch.dtype) -> bool:
    """Whether huge values that no tap joins have left too much of their rounding in the weight's
    gradient, as when a masked loss hides a no-data value."""
    noise = engine.cancellation * math.sqrt(engine.plan.frequencies) * _ROUNDING[arithmetic]
    return noise > _MOST_NOISE[result]


def _weight_gradient_in_float64(
    problem: Problem, chosen: Plan, grad: Tensor, input: Tensor, weight: Tensor, *options: Any
) -> Tensor:
    """Or directly, where even that is not enough."""
    if grad.dtype != torch.float64:
        engine = OverlapSave(problem, chosen, None, None)
        found = engine.backward(grad.double(), input.double(), weight.double(), False, True)[1]
        if not _is_drowned(engine, torch.float64, grad.dtype):
            return found
    return native.backward(grad, input, weight, (False, True), *options)[1]


_library.impl("fft_conv", lambda *args: _convolve(None, *args), "CompositeExplicitAutograd")
_library.impl("fft_conv_forward", _convolve_saving, "CompositeExplicitAutograd")
_library.impl("fft_conv_backward", _gradients, "CompositeExplicitAutograd")


def _unsaved(options: Sequence[Any]) -> tuple[Any, ...]:
    return (*options[:-2], 0, 0)


def _conv_tangent(options: Sequence[Any], *tensors: Any) -> Tensor:
    return bilinear_tangent(lambda x, w: conv(x, w, None, *_unsaved(options)), *tensors)


class FFTConv(NativeFunction):
    """The Function of `torchops.fft_conv`.

    ``apply(input, weight, bias, stride, padding_before, padding_after, dilation, groups, method,
    training, input_room, weight_room)`` returns the output, and a workspace for `backward`. The
    three tensors get gradients; the options get None.
    """

    op, saving_op = "fft_conv", "fft_conv_forward"
    tensor_count, differentiable = 3, (0, 1, 2)
    autocast = staticmethod(to_16_bits)

    @classmethod
    def apply(
        cls,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding_before: Ints | NamedPadding | None = None,
        padding_after: Sequence[int] | None = None,
        dilation: Ints = 1,
        groups: int = 1,
        method: Method = "auto",
        training: bool | None = None,
        input_room: int | None = None,
        weight_room: int | None = None,
        *,
        padding: Ints | NamedPadding | None = None,
    ) -> tuple[Tensor, Tensor]:
        check_either(cls.op, padding=padding, padding_before=padding_before)
        both = next(given for given in (padding, padding_before, 0) if given is not None)
        options = checked_options(input, weight, bias, stride, both, dilation, groups, method)
        if padding_after is not None:  # a bare number there may have been meant as the dilation
            if not isinstance(padding_after, list | tuple) or padding_before is None:
                raise error("padding_after must be a size for each axis, beside padding_before")
            options[2] = per_axis("padding", padding_after, weight.dim() - 2)
        if training is None:
            training = weight.requires_grad and torch.is_grad_enabled()
        problem = checked_problem(input, weight, bias, *options)
        planned = rooms_for(problem, input, weight, method, training) or (0, 0)
        input_room = planned[0] if input_room is None else input_room
        weight_room = planned[1] if weight_room is None else weight_room
        return cls.run(input, weight, bias, *options, training, input_room, weight_room)

    @staticmethod
    def forward(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stride: Sequence[int],
        padding_before: Sequence[int],
        padding_after: Sequence[int],
        dilation: Sequence[int],
        groups: int,
        method: str,
        training: bool,
        input_room: int,
        weight_room: int,
    ) -> tuple[Tensor, Tensor]:
        layer = stride, padding_before, padding_after, dilation, groups
        planning = method, training, input_room, weight_room
        return run_kernel(ops.fft_conv_forward.default, (input, weight, bias, *layer, *planning))

    @staticmethod
    def fake(input: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
        output = input.new_empty(_output_shape(checked_problem(input, *args)))
        return output, input.new_empty(args[-2] + args[-1], dtype=_wide(input.dtype))

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        grads: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
        if grad is None:
            return tuple(grads)
        (input, weight, _, saved), wanted = ctx.saved_tensors, ctx.needs_input_grad[:2]
        if any(wanted):
            found = _conv_backward(grad, input, weight, saved, *wanted, *ctx.options)
            grads[:2] = (one if want else None for one, want in zip(found, wanted, strict=True))
        if ctx.needs_input_grad[2]:
            grads[2] = native.bias_gradient(grad)
        return tuple(grads)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor, None]:
        moved = _conv_tangent(ctx.options, *primals(ctx)[:2], *tangents[:2])
        if (shift := tangents[2]) is not None:
            moved = moved + shift.reshape(-1, *[1] * (moved.dim() - 2))
        return moved, None

    @classmethod
    def vmap(cls, info: Any, in_dims: tuple[Any, ...], *args: Any) -> Any:
        """Mapped inputs join the batch, and mapped weights become more groups."""
        size, (*geometry, groups, method, training, _, _) = info.batch_size, args[3:]
        if in_dims[1] is None and in_dims[2] is None:
            input = args[0].movedim(in_dims[0], 0)
            output = conv(input.flatten(0, 1), *args[1:3], *_unsaved(args[3:]))
            output = output.unflatten(0, input.shape[:2])
        elif size == 0:
            return super().vmap(info, in_dims, *args)
        else:
            input, weight, bias = (
                None if tensor is None else batch_merged(tensor, dim, size, axis)
                for tensor, dim, axis in zip(args, in_dims, (1, 0, 0), strict=False)
            )
            output = conv(input, weight, bias, *geometry, size * groups, method, training, 0, 0)
            output = output.unflatten(1, (size, output.shape[1] // size)).transpose(0, 1)
        # Nothing is saved: a backward pass will see the unmerged problem, with other spectra.
        return (output, output.new_empty(0)), (0, None)


class FFTConvGradients(NativeFunction):
    """The input's gradient is bilinear in (grad, weight), and the weight's in (grad, input)."""

    op = "fft_conv_backward"
    tensor_count, differentiable = 4, (0, 1, 2)

    @staticmethod
    def forward(*args: Any) -> tuple[Tensor, Tensor]:
        return run_kernel(ops.fft_conv_backward.default, args)

    @staticmethod
    def fake(grad: Tensor, input: Tensor, weight: Tensor, *args: Any) -> tuple[Tensor, ...]:
        pairs = zip((input, weight), args[1:3], strict=True)
        return tuple(grad.new_empty(like.shape if want else 0) for like, want in pairs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        (grad, input, weight, _), needs = ctx.saved_tensors, ctx.needs_input_grad
        options = ctx.options[2:]
        of_input, of_weight = (
            g if want else None for g, want in zip(grads, ctx.options[:2], strict=True)
        )
        results: list[Tensor | None] = [None] * len(needs)
        if needs[0] and (of_input is not None or of_weight is not None):
            results[0] = _conv_tangent(options, input, weight, of_input, of_weight)
        if needs[1] and of_weight is not None:
            results[1] = _conv_backward(grad, input, of_weight, None, True, False, *options)[0]
        if needs[2] and of_input is not None:
            results[2] = _conv_backward(grad, of_input, weight, None, False, True, *options)[1]
        return tuple(results)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor, Tensor]:
        (grad, input, weight, _), (for_input, for_weight, *options) = primals(ctx), ctx.options

        def of_input(g: Tensor, w: Tensor) -> Tensor:
            return _conv_backward(g, input, w, None, for_input, False, *options)[0]

        def of_weight(g: Tensor, x: Tensor) -> Tensor:
            return _conv_backward(g, x, weight, None, False, for_weight, *options)[1]

        return (
            bilinear_tangent(of_input, grad, weight, tangents[0], tangents[2]),
            bilinear_tangent(of_weight, grad, input, tangents[0], tangents[1]),
        )


conv = wire(FFTConv)
_conv_backward = wire(FFTConvGradients)
