"""Every name that torchops takes from PyTorch and that PyTorch does not promise to keep.

Each is resolved here, at import, so a release that drops one fails at once and not in the middle of
a backward pass. tests/package/test_private_names.py checks what each is relied on to do.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from torchops._native import __version__
from torchops._wiring.errors import as_meant

_OLDEST_TORCH, _NEWEST_TORCH = "2.10", "2.16"

try:
    # The dispatcher.
    below_autograd = torch._C._AutoDispatchBelowAutograd
    _call_boxed = torch._C._dispatch_call_boxed
    _has_torch_function = torch._C._has_torch_function
    _function_mode_count, _function_mode = (
        torch._C._len_torch_function_stack,
        torch._C._get_function_stack_at,
    )
    any_function_mode = torch._C._is_torch_function_mode_enabled
    has_storage = torch._C._has_storage
    all_op_names = torch._C._dispatch_get_all_op_names
    scoped_library = torch.library._scoped_library
    no_torch_function = torch._C.DisableTorchFunction
    dispatch_mode_count = torch._C._len_torch_dispatch_stack
    TRANSFORMS_KEY, BATCHED_GRADS_KEY = "FuncTorchDynamicLayerFrontMode", "Batched"
    _ = (
        torch._C._dispatch_key_parse(TRANSFORMS_KEY),
        torch._C._dispatch_key_parse(BATCHED_GRADS_KEY),
    )

    # Autograd.
    increment_version = torch._C._increment_version
    set_forward_grad_enabled = forward_ad._set_fwd_grad_enabled
    forward_grad_enabled = torch._C._is_fwd_grad_enabled
    DUAL_LEVEL = 0  # forward mode does not nest, so it has no other
    DUAL_LEVEL_NAME = "_current_level"  # in forward_ad
    unpack_dual = torch._unpack_dual
    _top_hooks = torch._C._autograd._top_saved_tensors_default_hooks
    _pop_hooks = torch._C._autograd._pop_saved_tensors_default_hooks
    _push_hooks = torch._C._autograd._push_saved_tensors_default_hooks
    _running_node = torch._C._current_autograd_node
    next_node_number = torch._C._autograd._get_sequence_nr  # each thread counts its own
    _creation_meta = torch._C._autograd._get_creation_meta
    _PLAIN_VIEW = torch._C._autograd.CreationMeta.DEFAULT

    # torch.func, and the older vmap of autograd's batched gradients.
    transforms_active = torch._C._are_functorch_transforms_active
    no_transforms = torch._C._DisableFuncTorch
    is_wrapper = torch._C._functorch.is_functorch_wrapped_tensor
    unwrap = torch._C._functorch.get_unwrapped
    is_batched_grad = torch._C._functorch.is_legacy_batchedtensor
    _transforms = torch._C._functorch.get_interpreter_stack
    _FUNCTIONALIZE = torch._C._functorch.TransformType.Functionalize
    _pop_transform = torch._C._functorch.pop_dynamic_layer_stack
    _push_transform = torch._C._functorch.push_dynamic_layer_stack
    remove_batch_dim = torch._remove_batch_dim

    # Autocast.
    any_autocast_enabled = torch._C._is_any_autocast_enabled
    no_autocast = torch._C._DisableAutocast

    # Compile and export.
    assert_async = torch._assert_async
    check_value = torch._check_value
    assert_in_graph = torch._assert
    disable_dynamo = torch._disable_dynamo
    DYNAMO_MODULE = "torch._dynamo"  # not imported here: that takes over a second
    _frames: Any = torch._C._dynamo.eval_frame
    _NEVER_COMPILE = _frames._FrameExecStrategy(
        _frames._FrameAction.SKIP, _frames._FrameAction.SKIP
    )
    _set_strategy = _frames.set_code_exec_strategy
    _dispatch_mode = torch._C._get_dispatch_mode
    _set_dispatch_mode = torch._C._set_dispatch_mode
    _unset_dispatch_mode = torch._C._unset_dispatch_mode
    _MAKE_FX, _FAKE = torch._C._TorchDispatchModeKey.PROXY, torch._C._TorchDispatchModeKey.FAKE
    _key_is_included = torch._C._dispatch_tls_is_dispatch_key_included
    _PRE_DISPATCH = torch._C.DispatchKey.PreDispatch

    # Stock layers.
    _select_conv_backend = torch._C._select_conv_backend
    _backend_memory_format = torch._C._conv_determine_backend_memory_format
    _LogSoftmaxBackward = torch._C._functions.LogSoftmaxBackward0  # type: ignore[attr-defined]
    list_stock_weights = torch.nn.LSTM._init_flat_weights  # and flatten them for cuDNN
    is_tracing = torch._C._is_tracing  # torch.jit.is_tracing, at a third of the cost
    script_overload = torch._jit_internal._overload_method

    # Tensors that stand for others.
    NO_TORCH_FUNCTION: Any = torch._C._disabled_torch_function_impl
    swap_tensor_data = torch._C._swap_tensor_impl
    _make_wrapper = Tensor._make_wrapper_subclass
    _refuse_access = torch._C._set_throw_on_mutable_data_ptr
    _FakeTensor = torch._subclasses.FakeTensor

    # Modules, and other people's C++.
    MODULE_CALL = "_call_impl"
    _module_calls = torch.nn.Module._call_impl, torch.nn.Module._compiled_call_impl
    _dynamo_callback = _frames.get_eval_frame_callback
    PYTHON_TENSOR_SYMBOL = "THPVariableClass"  # which a library has if it takes Python's tensors

    # Nested containers of tensors.
    keystr = torch.utils._pytree.keystr
    register_namedtuple = torch.utils._pytree._register_namedtuple
    tree_flatten_with_path = torch.utils._pytree.tree_flatten_with_path
    tree_leaves = torch.utils._pytree.tree_leaves
    tree_map_only = torch.utils._pytree.tree_map_only

    # The functions below read these when they are called.
    _read_later = forward_ad._current_level, Tensor._base, torch.ops.aten.alias.default._handle
    _replaced_later = torch.ops.aten.alias.default._op
    _read_of_results = _LogSoftmaxBackward._saved_dim, Tensor._version
    _context: Any = torch._C._FunctionBase
    _written_later = _context.materialize_grads, _context.to_save, _context.saved_for_forward
except (AttributeError, RuntimeError) as error:
    raise ImportError(
        f"torchops {__version__} works with torch {_OLDEST_TORCH} to {_NEWEST_TORCH}, and torch "
        f"{torch.__version__} lacks something that it needs: {error}\n"
        "Upgrade torchops, or install one of those with\n"
        f'    pip install "torch=={_NEWEST_TORCH}.*"'
    ) from error


def run_kernel(op: Any, args: tuple[Any, ...]) -> Any:
    """Calls a raw op beneath autograd and autocast. On a GPU, autocast would round the operands of
    whatever a kernel hands to cuDNN or cuBLAS."""
    if any_autocast_enabled():
        with no_autocast():
            return run_kernel(op, args)
    with below_autograd():
        return run_bare_kernel(op, args)


def run_bare_kernel(op: Any, args: tuple[Any, ...]) -> Any:
    """`run_kernel` for an op that autograd and autocast pass by anyway."""
    try:
        # The op's own search for __torch_function__ costs 0.25 microseconds per argument.
        return op(*args) if _has_torch_function(args) else _call_boxed(op._handle, *args)
    except RuntimeError as error:
        if meant := as_meant(op, error):
            raise meant from None
        raise


def bare_kernel(op: Any) -> Callable[..., Any]:
    """The quickest call of a raw op, for where autograd and autocast are out of the way."""
    return partial(_call_boxed, op._handle)


def keep_error_types(op: Any) -> None:
    """For a raw op that is called as such. A graph may do that beneath autograd, and so beneath all
    our kernels in Python."""
    call = op._op

    def call_and_translate(*args: Any, **kwargs: Any) -> Any:
        try:
            return call(*args, **kwargs)
        except RuntimeError as error:
            if meant := as_meant(op, error):
                raise meant from None
            raise

    op._op = call_and_translate


def bare_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply` without its Python half, which spends 8 microseconds binding default
    arguments. That half also deals with torch.func, so the arguments must not be its wrappers."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def save(ctx: Any, *tensors: Tensor | None) -> None:
    """Keeps tensors for both `backward` and `jvp`, and lets zero gradients arrive as None. It is
    three methods of `ctx` without their checks, which would be a tenth of a small forward pass."""
    ctx.materialize_grads = False
    ctx.to_save = ctx.saved_for_forward = tensors


def in_dual_level() -> bool:
    """Knows only of levels that Python entered, and not of those that a graph did."""
    return forward_ad._current_level >= 0


def has_tangent(tensor: Tensor) -> bool:
    """Asking makes a view. Inductor fails if a trace of an in-place op holds that."""
    tracer = _unset_dispatch_mode(_MAKE_FX)
    try:
        return unpack_dual(tensor, DUAL_LEVEL).tangent is not None
    finally:
        if tracer is not None:
            _set_dispatch_mode(tracer)


@contextmanager
def no_saved_tensor_hooks() -> Iterator[None]:
    """Sets aside those of checkpointing, ``save_on_cpu`` and the like."""
    stack = []
    while hooks := _top_hooks(False):
        stack.append(hooks)
        _pop_hooks()
    try:
        yield
    finally:
        for hooks in reversed(stack):
            _push_hooks(*hooks)


def base_of(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def is_plain_view(view: Tensor) -> bool:
    """Autograd cannot follow a write to one of several results of an op, or to a view that was
    made while it was off."""
    return _creation_meta(view) == _PLAIN_VIEW


def in_onnx_export() -> bool:
    return torch.onnx.is_in_onnx_export()


# Dynamo would take PyTorch's function for False. This is `torch.compiler.assume_constant_result`,
# without its import of Dynamo.
in_onnx_export._dynamo_marked_constant = True  # type: ignore[attr-defined]


def dynamo_allows_lstms() -> bool:
    """Only for while it traces, when it has been imported."""
    return torch._dynamo.config.allow_rnn


def hide_from_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that C++ calls: Dynamo compiles neither it nor what it calls. That costs a
    call nothing, and needs no import of Dynamo."""
    _set_strategy(function.__code__, _NEVER_COMPILE)
    return function


def running_node_number() -> int | None:
    """Of the node whose backward pass this thread is in."""
    return None if (node := _running_node()) is None else node._sequence_nr()


def tensor_without_data(kind: type[Tensor], shape: Any, strides: Any, dtype: torch.dtype) -> Tensor:
    """On the CPU. C++ that asks for its data to write to gets a RuntimeError."""
    tensor = _make_wrapper(kind, shape, strides, dtype=dtype, device="cpu")  # type: ignore[arg-type]
    _refuse_access(tensor)
    return tensor


def is_plain_fake(value: object) -> bool:
    """Whether a value of Dynamo's stands for a tensor that is of no subclass."""
    return type(value) is _FakeTensor and getattr(value, "pytype", None) in (None, Tensor)


def is_compiled(module: torch.nn.Module) -> bool:
    return module._compiled_call_impl is not None or "_orig_mod" in module._modules


def in_compiled_region() -> bool:
    """Between the graphs of a compiled function, where Dynamo looks at each new frame."""
    return _dynamo_callback() is not None


def compiled_extensions() -> list[str]:
    """Those that this process has loaded through ``torch.utils.cpp_extension``."""
    builder = sys.modules.get("torch.utils.cpp_extension")
    return list(builder.JIT_EXTENSION_VERSIONER.entries) if builder else []


@contextmanager
def outside_transforms() -> Iterator[None]:
    stack = [_pop_transform() for _ in _transforms() or ()]
    try:
        yield
    finally:
        for transform in reversed(stack):
            _push_transform(transform)


def in_function_mode() -> bool:
    """In one of ``__torch_function__``, other than that of a default device."""
    modes = map(_function_mode, range(_function_mode_count()))
    return any(type(mode).__module__ != "torch.utils._device" for mode in modes)


def in_functionalize() -> bool:
    return any(transform.key() == _FUNCTIONALIZE for transform in _transforms() or ())


def in_make_fx() -> bool:
    return _dispatch_mode(_MAKE_FX) is not None


def in_pre_dispatch() -> bool:
    """In a trace above autograd, whose modes are not on the stack with the others."""
    return _key_is_included(_PRE_DISPATCH)


def in_fake_mode() -> bool:
    return _dispatch_mode(_FAKE) is not None


def in_checkpoint() -> bool:
    """In either pass of a checkpoint that is not reentrant."""
    hooks = _top_hooks(False)
    return bool(hooks) and hooks[0].__module__ == "torch.utils.checkpoint"


def conv_memory_format(input: Tensor, weight: Tensor, *layer: Any) -> torch.memory_format:
    """Of the result of ``torch.convolution``, whose arguments after the bias `layer` has."""
    return _backend_memory_format(input, weight, _select_conv_backend(input, weight, None, *layer))


def log_softmax_axis(tensor: Tensor) -> int | None:
    """None unless autograd has recorded `tensor` as the result of a log-softmax, and nothing has
    written to it since."""
    if not isinstance(node := tensor.grad_fn, _LogSoftmaxBackward) or tensor._version:
        return None
    return (node._saved_dim + 2**63) % 2**64 - 2**63  # it comes unsigned


def argument_names(op: Any) -> list[str]:
    return [argument.name for argument in op._schema.arguments]
