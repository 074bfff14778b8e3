"""Wires a native op into autograd, torch.func, compile, export and autocast.

An op subclasses `NativeFunction` and calls `wire` once. The same Function then serves eager calls
and the raw ``torch.ops.torchops`` op, so a compiled or exported graph, which holds only the raw op,
keeps every derivative, and Dynamo never has to trace the Function.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from torchops._native import _C, cuda_obstacle, ops, refuse_cuda
from torchops._wiring.errors import as_meant
from torchops._wiring.function import NativeFunction, plain_apply
from torchops._wiring.private import (
    DUAL_LEVEL_NAME,
    TRANSFORMS_KEY,
    any_autocast_enabled,
    any_function_mode,
    bare_apply,
    bare_kernel,
    below_autograd,
    dispatch_mode_count,
    forward_grad_enabled,
    has_storage,
    has_tangent,
    in_dual_level,
    in_fake_mode,
    in_make_fx,
    in_pre_dispatch,
    is_tracing,
    keep_error_types,
    no_autocast,
    run_kernel,
    set_forward_grad_enabled,
    transforms_active,
)

_library = torch.library.Library("torchops", "IMPL")
_grad_enabled = torch.is_grad_enabled
_is_compiling = torch.compiler.is_compiling


# The ways that an eager call can take. The first two are short cuts round the dispatcher.
KERNEL, RECORD, DISPATCH = "straight to the kernel", "through the Function", "as the raw op"

# An entry for each backward pass of torch.func that is running now, on any thread.
_pull_backs: list[None] = []


class _Questions(NamedTuple):
    """What csrc/core/python/plain_call.cpp asks. It takes only calls that `route_of` would send
    straight to the kernel."""

    tensor: type = Tensor
    parameter: type = torch.nn.Parameter
    obstacles: tuple[Any, ...] = transforms_active, any_autocast_enabled, any_function_mode
    pull_backs: list[None] = _pull_backs
    forward_mode: Any = forward_ad
    level_name: str = DUAL_LEVEL_NAME
    grad_enabled: Any = _grad_enabled
    has_storage: Any = has_storage
    requires_grad_name: str = "requires_grad"
    below_autograd: Any = below_autograd


_plain_call = _C.make_plain_call(_Questions())


def wire(function: type[NativeFunction]) -> Callable[..., Any]:
    """Registers `function` with PyTorch, and returns the quickest way to call its op."""
    op = getattr(ops, function.op).default
    recorded_op = getattr(ops, function.saving_op).default if function.saving_op else op
    declared_jvp, tensor_count = function.jvp, function.tensor_count
    record, kernel = bare_apply(function), bare_kernel(op)

    @functools.wraps(declared_jvp)
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        # PyTorch turns forward mode off in here, which would make a jvp of a jvp silently zero.
        with set_forward_grad_enabled(True):
            return declared_jvp(ctx, *tangents)

    function.jvp = staticmethod(jvp)  # type: ignore[method-assign]

    def results_of_op(results: Any) -> Any:
        if recorded_op is op:
            return results
        return results[0] if len(results) == 2 else results[:-1]

    def autograd_kernel(*args: Any) -> Any:
        if is_differentiated(function, args):
            return results_of_op(record(*args))
        return run_kernel(op, args)

    def call(*args: Any) -> Any:
        if _is_compiling():
            return dispatch(op, args)
        try:
            if (results := _plain_call(kernel, args, tensor_count)) is not None:
                return results
        except RuntimeError as error:
            if meant := as_meant(op, error):
                raise meant from None
            raise
        if (route := route_of(args[:tensor_count])) is KERNEL:
            return run_kernel(op, args)
        return results_of_op(record(*args)) if route is RECORD else dispatch(op, args)

    _register(function, op, autograd_kernel, results_of_op)
    if recorded_op is not op:
        _register(function, recorded_op, record, lambda results: results)
    return call


def _register(
    function: type[NativeFunction],
    op: Any,
    autograd_kernel: Callable[..., Any],
    keep: Callable[[Any], Any],
) -> None:
    apply = _for_transforms(function)

    def transforms_kernel(*args: Any) -> Any:
        # torch.func meets an op before autocast does, and `apply` peels its transforms one by one.
        return keep(apply(*_cast(function, args)))

    _library.impl(op, autograd_kernel, "Autograd")
    _library.impl(op, transforms_kernel, TRANSFORMS_KEY)
    register_shared(function, op, lambda *args: keep(function.fake(*args)))


@dataclass
class _Options:
    """Hides a call's other arguments from torch.func, which would search them for tensors a dozen
    times at every level."""

    values: Sequence[Any]


def _for_transforms(function: type[NativeFunction]) -> Callable[..., Any]:
    """`function.apply`, for a call inside torch.func."""
    count = function.tensor_count

    def spread(args: Sequence[Any]) -> tuple[Any, ...]:
        return *args[:count], *args[count].values

    def forward(*args: Any) -> Any:
        return function.forward(*spread(args))

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        function.setup_context(ctx, spread(inputs), output)

    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        # A graph can call a pull-back in a level of forward mode that Python does not know of.
        # While one runs, no call skips its Function, which finds any tangents.
        _pull_backs.append(None)
        try:
            return *function.backward(ctx, *grads)[:count], None
        finally:
            _pull_backs.pop()

    def vmap(info: Any, dims: Sequence[Any], *args: Any) -> Any:
        return function.vmap(
            info, (*dims[:count], *[None] * len(args[count].values)), *spread(args)
        )

    hooks: list[Any] = [forward, setup_context, backward, vmap]
    methods = {hook.__name__: staticmethod(hook) for hook in hooks}
    packed: Any = type(function.__name__, (function,), methods)
    packed.apply = classmethod(plain_apply)
    return lambda *args: packed.apply(*args[:count], _Options(args[count:]))


def register_shared(function: type[NativeFunction], op: Any, fake: Callable[..., Any]) -> None:
    """The kernels that an op and its in-place twin have alike."""

    def autocast_kernel(*args: Any) -> Any:
        operands = _cast(function, args)
        with no_autocast():
            return op(*operands)

    keep_error_types(op)
    _library.impl(op, autocast_kernel, "AutocastCPU")
    _library.impl(op, autocast_kernel, "AutocastCUDA")
    torch.library.register_fake(op, fake, lib=_library)
    if cuda_obstacle and torch.version.cuda and function.has_cuda_kernel:
        _library.impl(op, refuse_cuda, "CUDA")


def _cast(function: type[NativeFunction], args: Sequence[Any]) -> Sequence[Any]:
    if not any_autocast_enabled():
        return args
    operands = {i: args[i] for i in function.differentiable if args[i] is not None}
    cast = dict(zip(operands, function.autocast(list(operands.values())), strict=True))
    return [cast.get(index, arg) for index, arg in enumerate(args)]


def dispatch(op: Any, args: Sequence[Any]) -> Any:
    """Calls the raw op out of autocast's reach. The operands have been cast if they should be, and
    those of a derivative should not."""
    if torch.compiler.is_dynamo_compiling():  # which cannot trace the guard; a second cast is idle
        return op(*args)
    with no_autocast():
        return op(*args)


def route_of(tensors: Sequence[Tensor | None]) -> str:
    """A tensor without storage wraps another, for a transform that may have ended: the pull-back
    of ``func.vjp`` runs on such. Only the dispatcher sees through it to the graph inside."""
    if transforms_active():
        return DISPATCH
    if in_dual_level() or _pull_backs:
        undecided = False
    elif not (undecided := _grad_enabled()):
        return KERNEL
    for tensor in tensors:
        if tensor is not None:
            if not has_storage(tensor):
                return DISPATCH
            if undecided and tensor.requires_grad:
                undecided = False
    return KERNEL if undecided else RECORD


def is_being_recorded() -> bool:
    """By any of the tracers, compilers and exporters."""
    return _is_compiling() or is_tracing() or in_make_fx() or in_pre_dispatch() or in_fake_mode()


def can_read(*tensors: Tensor | None) -> bool:
    """Whether Python can read these values without waiting, and without fixing them in a graph.
    A mode that only watches changes nothing, since it may see just one pass of a checkpoint."""
    if is_being_recorded() or transforms_active():
        return False
    return all(t is None or (type(t) is Tensor and t.is_cpu and has_storage(t)) for t in tensors)


def is_plain_inference(input: Tensor, *others: Tensor | None) -> bool:
    """Whether a call that is not being compiled may go to an op that has only a CPU kernel."""
    if type(input) is not Tensor or dispatch_mode_count() or is_tracing() or in_pre_dispatch():
        return False
    return input.is_cpu and route_of((input, *others)) is KERNEL


def is_plain_call(input: Tensor, *discrete: Tensor | None) -> bool:
    """The same for any call, such as one in a backward pass, which may be batched or traced."""
    if _is_compiling() or not is_plain_inference(input) or not has_storage(input):
        return False
    for tensor in discrete:
        if tensor is not None and not (type(tensor) is Tensor and tensor.is_cpu):
            return False
    return True


def for_plain_inference(op: Any) -> Any:
    """Lets such an op, which it returns, bypass autograd. So it must be private."""
    _library.impl(op, torch.library.fallthrough_kernel, "Autograd")
    return op


def is_differentiated(function: type[NativeFunction], args: Sequence[Any]) -> bool:
    """For a call of the raw op. A compiled or exported graph enters forward mode without telling
    Python, so only the tensors themselves know whether they have tangents."""
    tensors = args[: function.tensor_count]
    if _grad_enabled() and any(t is not None and t.requires_grad for t in tensors):
        return True
    if forward_grad_enabled():
        for index in function.differentiable:
            tensor = tensors[index]
            can_be_dual = tensor is not None and tensor.layout is torch.strided
            if can_be_dual and has_tangent(tensor):
                return True
    return False
