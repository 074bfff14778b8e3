"""A differentiable op from a few lines of C++."""

import re
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, Signature
from types import MethodType, SimpleNamespace
from typing import Any, NoReturn

import torch
from torch import Tensor

from torchops._arguments import as_discrete, check_tensor
from torchops._native import ops
from torchops._wiring.autocast import to_float32
from torchops._wiring.autograd import wire
from torchops._wiring.definitions import as_tuple
from torchops._wiring.eager import eager
from torchops._wiring.function import NativeFunction
from torchops._wiring.private import assert_async, run_kernel, save
from torchops.tools._call_site import call_site
from torchops.tools._native_build import digest
from torchops.tools._native_declaration import Array, check_placement, is_name, parse
from torchops.tools._native_program import Pass, Program

_HALVES = torch.float16, torch.bfloat16
_WIDER_INTEGERS = {
    torch.uint8: ("int16", "int32", "int64"),
    torch.int8: ("int16", "int32", "int64"),
    torch.int16: ("int32", "int64"),
    torch.int32: ("int64",),
}
_library = torch.library.Library("torchops", "FRAGMENT")
_registered: dict[str, tuple[Program, Callable[..., Any]]] = {}


def native_op(
    name: str,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    forward: str,
    backward: str | None = None,
    *,
    support: str = "",
    check_bounds: bool = True,
) -> Callable[..., Any]:
    """Defines a CPU op, which compiles on first use, and returns it as a function of `inputs`.

    `inputs` and `outputs` map names to declarations such as ``"real[T, B]"``, ``"int64[B]"``,
    ``"real[T - 1]"`` or ``"disconnected real"``. `real` is the caller's float type.

    `forward` and `backward` are C++ statements. They see each axis as an integer and each array
    as ``x(t, b)``. `forward` fills the outputs; `backward` fills ``grad_x`` for each connected
    input from ``grad_y`` of each connected output. What they fill starts as zeros. `support` is
    code for both to use.
    """
    if not is_name(name):
        raise ValueError(f"torchops.native_op: name must be an identifier, got {name!r}")
    op = f"native_op({name})"
    texts = {"forward": forward, "backward": "" if backward is None else backward}
    for label, text in (texts | {"support": support}).items():
        if not isinstance(text, str):
            raise TypeError(f"torchops.{op}: {label} must be a string, got {type(text).__name__}")
    reads, writes = parse(op, inputs, outputs)
    passes = Pass("forward", reads, writes, forward), _backward_pass(op, reads, writes, backward)

    # Named by content, so that no compiled graph can outlive the definition it was made for.
    arrays = [[tuple(array) for array in group] for group in (reads, writes)]
    key = f"{name}_{digest(arrays, forward, backward, support, check_bounds)}"
    if key not in _registered:
        program = Program(op, passes, support, check_bounds, call_site())
        _registered[key] = program, _register(key, program, *passes)
    program, call = _registered[key]
    program.site = call_site()

    function = _front_end(op, reads, writes, call)
    function.__name__ = function.__qualname__ = name
    # Dynamo counts recompilations per code object, so each op needs its own.
    function.__code__ = function.__code__.replace(co_name=name)
    parameters = [Parameter(array.name, Parameter.POSITIONAL_OR_KEYWORD) for array in reads]
    owner = Parameter("__owner", Parameter.POSITIONAL_ONLY)
    function.__signature__ = Signature([owner, *parameters])  # type: ignore[attr-defined]
    function.__doc__ = f"{dict(inputs)} -> {dict(outputs)}"
    definition = name, dict(inputs), dict(outputs), forward, backward, support, check_bounds
    return MethodType(function, _Definition(definition))


class _Definition:
    """A function is pickled by its name alone, but a method with its owner. So an op is a method of
    its definition."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return _define_again, self.arguments

    def __deepcopy__(self, memo: object) -> "_Definition":
        return self


def _define_again(name: str, *definition: Any) -> SimpleNamespace:
    """Pickles name this function, and then take the method from its result."""
    *texts, support, check_bounds = definition
    return SimpleNamespace(
        **{name: native_op(name, *texts, support=support, check_bounds=check_bounds)}
    )


def _backward_pass(op: str, inputs: list[Array], outputs: list[Array], body: str | None) -> Pass:
    """It reads only the outputs that it names, but every input: that is how a second derivative
    finds it, and is refused."""
    code = re.sub(r"//[^\n]*|/\*.*?\*/", " ", body or "", flags=re.DOTALL)
    words = set(re.findall(r"\w+", code))
    for array in inputs + outputs:
        if body is not None and array.connected and array.gradient().name not in words:
            raise ValueError(
                f"torchops.{op}: backward must use {array.gradient().name}, "
                f"unless {array.name} is declared disconnected"
            )
    kept = [array for array in outputs if array.name in words]
    incoming, outgoing = ([a.gradient() for a in g if a.connected] for g in (outputs, inputs))
    return Pass("backward", inputs + kept + incoming, outgoing, body)


def _register(key: str, program: Program, forward: Pass, backward: Pass) -> Callable[..., Any]:
    inputs, outputs = forward.reads, forward.writes
    kept = [index for index, array in enumerate(outputs) if array in backward.reads]

    def refusal(what: str) -> Any:
        def refuse(*_: Any) -> NoReturn:
            raise NotImplementedError(f"torchops.{program.op} has no {what}")

        return staticmethod(refuse)

    def define(op: str, which: Pass, **methods: Any) -> Callable[..., Any]:
        def results(method: Callable[..., list[Tensor]]) -> Callable[..., Any]:
            return lambda *tensors: _one_or_tuple(method(which, *tensors))

        arguments = [f"Tensor{'?' * a.optional} arg{i}" for i, a in enumerate(which.reads)]
        returns = ["Tensor"] * len(which.writes)
        _library.define(f"{op}({', '.join(arguments)}) -> ({', '.join(returns)})")
        _library.impl(op, eager(results(program.run)), "CompositeExplicitAutograd")
        raw_op = getattr(ops, op).default
        methods |= {"forward": staticmethod(lambda *tensors: run_kernel(raw_op, tensors))}
        methods |= {"op": op, "fake": staticmethod(results(program.fake))}
        floats = [i for i, a in enumerate(which.reads) if a.dtype(torch.float32).is_floating_point]
        methods |= {"tensor_count": len(which.reads), "differentiable": floats}
        return wire(type(op, (NativeFunction,), methods))

    def setup_context(ctx: Any, args: tuple[Tensor, ...], output: Any) -> None:
        results = as_tuple(output)
        pairs = zip(outputs, results, strict=True)
        ctx.mark_non_differentiable(*(result for array, result in pairs if not array.connected))
        save(ctx, *args, *(results[index] for index in kept))

    def pull_back(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        incoming = [grad for array, grad in zip(outputs, grads, strict=True) if array.connected]
        if not backward.writes or all(grad is None for grad in incoming):
            return (None,) * len(inputs)
        outgoing = iter(as_tuple(run_backward(*ctx.saved_tensors, *incoming)))
        return tuple(next(outgoing) if array.connected else None for array in inputs)

    if backward.writes:
        run_backward = define(
            f"{key}_backward",
            backward,
            setup_context=staticmethod(lambda *_: None),
            backward=refusal("second derivative"),
            jvp=refusal("second derivative"),
        )
    return define(
        key,
        forward,
        autocast=staticmethod(to_float32),
        setup_context=staticmethod(setup_context),
        backward=staticmethod(pull_back),
        jvp=refusal("forward-mode derivative"),
    )


def _one_or_tuple(tensors: Sequence[Tensor]) -> Any:
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


def _front_end(
    op: str, inputs: list[Array], outputs: list[Array], call: Callable[..., Any]
) -> Callable[..., Any]:
    """Binds and converts the arguments, in code that Dynamo can trace. The raw op checks them."""
    names = [array.name for array in inputs]

    def function(_: object, /, *args: Any, **kwargs: Any) -> Any:
        rest = names[len(args) :]
        if len(args) > len(names) or set(kwargs) != set(rest):
            raise TypeError(
                f"torchops.{op} takes ({', '.join(names)}), "
                f"got {len(args)} by position and {list(kwargs)} by name"
            )
        pairs = list(zip(inputs, [*args, *(kwargs[name] for name in rest)], strict=True))
        dtypes = [v.dtype for a, v in pairs if a.type == "real" and isinstance(v, Tensor)]
        dtypes = dtypes or [torch.get_default_dtype()]
        real = torch.float64 if dtypes[0] == torch.float64 else torch.float32
        results = call(*(_as_input(op, array, value, real) for array, value in pairs))
        if dtypes[0] in _HALVES and all(dtype == dtypes[0] for dtype in dtypes):
            rounded = zip(outputs, as_tuple(results), strict=True)
            return _one_or_tuple([r.to(dtypes[0]) if a.type == "real" else r for a, r in rounded])
        return results

    return function


def _as_input(op: str, array: Array, value: Any, real: torch.dtype) -> Tensor:
    if not isinstance(value, Tensor):
        return _from_numbers(op, array, value, array.dtype(real))
    check_placement(op, array.name, value)
    if array.type == "real" and value.dtype in _HALVES:
        value = value.float()
    elif array.type in _WIDER_INTEGERS.get(value.dtype, ()):
        value = value.to(array.dtype(real))
    return value if array.connected or not value.is_floating_point() else value.detach()


def _from_numbers(op: str, array: Array, value: Any, dtype: torch.dtype) -> Tensor:
    tensor = as_discrete(op, array.name, value)
    check_tensor(op, array.name, tensor)
    if dtype.is_floating_point and not tensor.is_complex():
        return tensor.to(dtype)
    if tensor.numel() and (tensor.is_floating_point() or tensor.is_complex()):
        raise TypeError(f"torchops.{op}: {array.name} must be {dtype}, got {tensor.dtype}")
    converted = tensor.to(dtype)
    if dtype != tensor.dtype:
        fits, rule = (converted == tensor).all(), f"torchops.{op}: {array.name} must fit in {dtype}"
        if torch.compiler.is_compiling():
            assert_async(fits, rule)
        elif not fits:
            raise ValueError(f"{rule}, got {value!r}")
    return converted
