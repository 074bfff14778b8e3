"""Finds out which calls ran on our kernels, and why the others did not.

For the length of the block, a watcher stands in the dispatcher before each of our kernels and each
of their counterparts. So it sees every thread and both passes, and leaves nothing behind.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchops._native import _C, cuda_obstacle, ops
from torchops._wiring import elsewhere, reasons
from torchops._wiring.private import (
    all_op_names,
    argument_names,
    in_fake_mode,
    is_tracing,
    no_torch_function,
)
from torchops._wiring.watchers import COMPOSITE, Watcher, aten_op, installed, tensors_among
from torchops.routing.counterparts import COUNTERPARTS, Counterpart
from torchops.routing.report import Kind, Report
from torchops.routing.volume_rules import NO_VOLUME

_UNREACHED = "the call never reached torchops: use accelerate(model), enable() or torchops run"
_HANDED_OVER = {
    "cpu": 'PyTorch is faster for this layer on this CPU; algorithm="direct" keeps our kernel',
    "cuda": 'dense layers go to cuDNN; algorithm="direct" keeps our kernel',
}
_AS_FORWARD = "PyTorch ran its forward pass"
_WORKSPACES = "saved", "statistics"
_NAMES = {"lstm_layer": "lstm", "lstm_stack": "lstm", "lstm_layer_backward": "lstm_backward"}
_OF_PIECES = {f"fused_{op}": op for op in ("conv3d", "conv3d_weight", "max_pool3d", "avg_pool3d")}
_OF_PIECES["fused_sum"] = "copy"  # whose kernel says what it adds
_NAMES |= _OF_PIECES | {
    "fused_norm_factors": "volume_norm",
    "fused_norm_backward": "volume_norm_backward",
}
_NAMES |= {"fused_activation_backward": "activation_backward"}

_lock = threading.Lock()
_watchers = ExitStack()
_reports: list[Any] = reasons.listeners
# For a backward call, which asks no rule: the op and the reason of the last forward call of a kind,
# and of the last whose result had a shape.
_earlier: dict[Any, tuple[str, str]] = {}


class _Thread(threading.local):
    in_call = False  # what runs inside a call counts as part of it
    handed_over = False


_thread = _Thread()


@contextmanager
def explain() -> Iterator[Report]:
    """Records which calls in the block ran on our kernels, on which, and why the others did not.

    It covers both passes, all threads, and the calls of PyTorch's ops that we have a kernel for but
    never got. Print the report for a table, or read its `calls`.
    """
    with recording(Report()) as report:
        yield report


@contextmanager
def recording(report: Report) -> Iterator[Report]:
    with _lock:
        if not _reports:
            _watchers.enter_context(_watching())
        _reports.append(report)
    try:
        yield report
    finally:
        report._close()
        with _lock:
            _reports.remove(report)
            if not _reports:
                _watchers.close()


@contextmanager
def _watching() -> Iterator[None]:
    devices = ["CPU", "CUDA"] if torch.cuda.is_available() else ["CPU"]
    with installed([*_of_ours(devices), *_of_theirs(devices)]):
        _C.want_notes(True)
        try:
            yield
        finally:
            _C.want_notes(False)
            _earlier.clear()
            reasons.pending.clear()


def _keys_of(op: Any, devices: Sequence[str]) -> list[str]:
    has_kernel = op.has_kernel_for_dispatch_key
    return [key for key in devices if has_kernel(key) or has_kernel("CompositeExplicitAutograd")]


def _of_ours(devices: Sequence[str]) -> Iterator[Watcher]:
    for space, _, name in (whole.partition("::") for whole in all_op_names()):
        if space == "torchops":
            op, shown = getattr(ops, name).default, name.strip("_").removesuffix("_forward")
            operands = [i for i, each in enumerate(argument_names(op)) if each not in _WORKSPACES]
            native = devices[:1] if cuda_obstacle or name in elsewhere.KERNELS else devices
            for key in _keys_of(op, native):
                yield Watcher(op, key, partial(_run_ours, shown, operands))


def _of_theirs(devices: Sequence[str]) -> Iterator[Watcher]:
    for name, counterpart in COUNTERPARTS.items():
        op = aten_op(name)
        # A device's own kernel would take a composite's derivatives away.
        for key in [COMPOSITE] if counterpart.is_composite else _keys_of(op, devices):
            yield Watcher(op, key, partial(_run_theirs, f"aten::{name}", counterpart))


@contextmanager
def unrecorded() -> Iterator[None]:
    before, _thread.in_call = _thread.in_call, True
    try:
        yield
    finally:
        _thread.in_call = before


def as_one_call(
    op: str, operand: Tensor | None, reason: str | None, call: Callable[[], Any]
) -> Any:
    """Gives a step on the CPU a row of its own. With a `reason` it is not ours."""
    if not _reports or _thread.in_call:
        return call()
    result, seconds = _timed(call, "cpu")
    shapes = "" if operand is None else _described([operand])[0]
    _record(
        Kind(op, shapes, "pytorch", "", reason)
        if reason
        else Kind(op, shapes, "torchops", _C.isa(), ""),
        seconds,
    )
    return result


def _run_ours(op: str, places: Sequence[int], call: Callable[[], Any], *args: Any) -> Any:
    if _thread.in_call:
        return call()
    shapes, device = _described([args[place] for place in places if place < len(args)])
    if op in _OF_PIECES:
        shapes = _described_pieces(*args)
    op = _NAMES.get(op, op)
    _C.take_notes()
    _thread.handed_over = False
    result, seconds = _timed(call, device)
    notes, (_, reason) = _C.take_notes(), _take_pending() or ("", _HANDED_OVER.get(device, ""))
    if _thread.handed_over:
        _record(Kind(op, shapes, "pytorch", "aten::convolution", reason), seconds)
    else:
        kernel = f"{notes} {_C.isa() if device == 'cpu' else device}".lstrip()
        _record(Kind(op, shapes, "torchops", kernel, ""), seconds)
    return result


def _run_theirs(
    name: str, counterpart: Counterpart, call: Callable[[], Any], *args: Any, **_: Any
) -> Any:
    if _thread.in_call:
        _thread.handed_over |= counterpart.op == "conv3d"
        return call()
    if in_fake_mode() or is_tracing():
        return call()
    first = _shape_of(args[0])
    shapes, device = _described(args)
    if device == "meta" or not (found := _op_and_reason(counterpart, first)):
        return call()
    result, seconds = _timed(call, device)
    op, reason = found
    if counterpart.is_backward:
        op += "_backward"
    else:
        shape = _shape_of(result[0] if isinstance(result, tuple) else result)
        _earlier[counterpart.op, shape] = _earlier[counterpart.op] = found
    _record(Kind(op, shapes, "pytorch", name, reason), seconds)
    return result


def _op_and_reason(counterpart: Counterpart, first: tuple[int, ...]) -> tuple[str, str] | None:
    """None for a call that we have no kernel for. A backward op's first operand is a gradient, with
    the shape of the forward op's result."""
    op, pending = counterpart.op, _take_pending()
    if counterpart.is_backward:
        known = _earlier.get((op, first))
    else:
        serves = (op, "fft_conv") if op == "conv3d" else (op,)
        known = pending if pending and pending[0] in serves and pending[1] != NO_VOLUME else None
    if counterpart.volumes_only and len(first) != 5:
        return known if known and known[0] == "fft_conv" else None
    return known or (
        _earlier.get(op, (op, _AS_FORWARD)) if counterpart.is_backward else (op, _UNREACHED)
    )


def _take_pending() -> tuple[str, str] | None:
    return reasons.pending.pop(threading.get_ident(), None)


def _shape_of(tensor: Tensor | None) -> tuple[int, ...]:
    with no_torch_function():
        return () if tensor is None or tensor.is_nested else tuple(tensor.shape)


def _described(args: Sequence[Any]) -> tuple[str, str]:
    """The first two tensors in words, and their device."""
    tensors = tensors_among(args)[:2]
    shapes = ", ".join("x".join(map(str, _shape_of(tensor))) or "scalar" for tensor in tensors)
    with no_torch_function():
        dtype, device = tensors[0].dtype, tensors[0].device
    return f"{shapes} {str(dtype).removeprefix('torch.')}", device.type


def _described_pieces(source: Sequence[Tensor], _: Any, second: Any, *__: Any) -> str:
    """Of a fused op, whose source has three tensors for each piece."""
    more = [f"{'x'.join(map(str, piece.shape))} + " for piece in source[:-3:3]]
    return "".join(more) + _described([source[-3], *[second] * isinstance(second, Tensor)])[0]


def _timed(call: Callable[[], Any], device: str) -> tuple[Any, float]:
    wait: Any = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    _thread.in_call, start = True, time.perf_counter()
    try:
        result = call()
    finally:
        _thread.in_call = False
    wait()
    return result, time.perf_counter() - start


def _record(kind: Kind, seconds: float) -> None:
    for report in _reports.copy():
        report._add(kind, seconds)
