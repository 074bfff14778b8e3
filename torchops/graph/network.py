"""One call of a network. Layers that can be fused are only noted as they are called. They run when
something else needs their results, and by then each knows all that will read it."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from torchops._arguments import PLAIN_TENSORS
from torchops._wiring.autograd import is_being_recorded
from torchops._wiring.private import (
    any_autocast_enabled,
    dispatch_mode_count,
    has_storage,
    in_dual_level,
    no_autocast,
    no_torch_function,
    outside_transforms,
    transforms_active,
    tree_leaves,
    tree_map_only,
)
from torchops.graph.layers import LAYERS, is_pending
from torchops.graph.nodes import Given, Node, Norm
from torchops.graph.placeholder import QUESTIONS, Placeholder

_KNOWN_TYPES = Placeholder, *PLAIN_TENSORS
_REQUIRES_GRAD: Any = Tensor.requires_grad.__get__  # type: ignore[attr-defined]


def _modes() -> tuple[bool, bool]:
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled()


def obstacle() -> str | None:
    """Why no layer that is called now can be fused."""
    if any_autocast_enabled():
        return "only float32 and float64 are fused, and autocast is on"
    if transforms_active() or in_dual_level() or dispatch_mode_count() or is_being_recorded():
        return "a transform, a tracer or a dispatch mode is watching each op"
    return None


def _is_counter(value: Any) -> bool:
    """Such as a batch norm's, which no layer reads."""
    return type(value) is Tensor and value.dtype is torch.int64 and not value.dim()


class Network:
    def __init__(self, *, is_closed: bool) -> None:
        """In a closed network every op passes through `call`. In an open one, a hidden Function
        could lose a placeholder's gradient, and NumPy or TorchScript could write to an operand."""
        self._is_closed = is_closed
        self._lock = threading.RLock()
        self._pending: deque[Node] = deque()
        self._placeholders = weakref.WeakValueDictionary[int, Placeholder]()
        self._modes = _modes()  # of autograd, in which the nodes were noted
        self._has_tracked = False  # whether a norm updates its running statistics
        self.has_failed = False

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """``function(*args, **kwargs)``, where any tensor may be a placeholder."""
        if function is getattr and type(args[0]) in _KNOWN_TYPES and hasattr(Tensor, args[1]):
            function, args = getattr(Tensor, args[1]).__get__, args[:1]
        if function in QUESTIONS or (function == _REQUIRES_GRAD and not self._is_closed):
            return function(_unwrapped(args[0]), *args[1:], **kwargs)
        if layer := LAYERS.get(function):
            with self._lock:
                if (placeholder := self._note(layer, args, kwargs)) is not None:
                    return placeholder
        if not (function is Tensor.add_ and _is_counter(args[0]) and type(args[1]) is int):
            args, kwargs = self.as_stock((args, kwargs))
        return function(*args, **kwargs)

    def as_stock(self, tree: Any) -> Any:
        placeholders = [leaf for leaf in tree_leaves(tree) if type(leaf) is Placeholder]
        with self._lock:
            self.settle(placeholders)
            if self._is_closed:
                return tree_map_only(Placeholder, _unwrapped, tree) if placeholders else tree
            for placeholder in placeholders:
                if type(placeholder) is Placeholder:  # it may come twice
                    self._placeholders.pop(id(placeholder), None)
                    placeholder.become_real()
        return tree

    def live_placeholders(self) -> list[Placeholder]:
        return list(self._placeholders.values())

    def _can_note(self, operands: Iterable[Any]) -> bool:
        if _modes() != self._modes:
            self.as_stock(self.live_placeholders())
            self._modes = _modes()
        if obstacle() or self.has_failed:
            return False
        return self._is_closed or not (self._modes[0] or any(map(_is_numpys, operands)))

    def _note(self, layer: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Placeholder | None:
        if not (args and layer.takes(kwargs) and self._can_note((*args[1:], *kwargs.values()))):
            return None
        in_place = layer.is_in_place(args, kwargs)
        if in_place and not is_pending(args[0]):
            return None
        if not isinstance(found := layer.note(*args, **kwargs), Node):
            return found
        for given in () if self._is_closed else found.inputs:
            if isinstance(given, Given):
                given.store()
        if isinstance(found, Norm):
            self._has_tracked |= found.has_effects
            found.may_run_early = not (found.measures or self._has_tracked)
        self._pending.append(found)
        if in_place:
            args[0].stand_for(found)
            return args[0]
        placeholder = Placeholder.of(self, found)
        self._placeholders[id(placeholder)] = placeholder
        return placeholder

    def settle(self, wanted: Iterable[Placeholder]) -> None:
        """Before an op that may read the `wanted`, and write to any real tensor."""
        with self._lock:
            # Another thread may have made some real.
            nodes = {
                id(own): (own, own.node) for own in wanted if type(own) is Placeholder and own.node
            }
            if self.has_failed and nodes:
                raise RuntimeError("torchops: an earlier error left this tensor without its values")
            if not self.has_failed and (nodes or self._pending or self._placeholders):
                self.has_failed = True
                with self._as_when_noted():
                    self._make_real(list(nodes.values()))
                self.has_failed = False

    @contextmanager
    def _as_when_noted(self) -> Iterator[None]:
        grad, inference = self._modes
        # An open network may be asked inside the very mode that notes its layers.
        unseen = nullcontext() if self._is_closed else no_torch_function()
        with (
            unseen,
            outside_transforms(),
            torch.inference_mode(inference),
            torch.set_grad_enabled(grad),
            no_autocast(),
        ):
            yield

    def _make_real(self, wanted: Sequence[tuple[Placeholder, Node]]) -> None:
        for _, node in wanted:
            node.is_wanted = True
        for node in reversed(self._pending):
            if not (node.users or node.is_held or node.has_effects):
                node.leave()
        while self._pending:
            if (node := self._pending.popleft()).is_due:
                node.run()
            node.leave()
        for placeholder, node in wanted:
            placeholder.stock = node.as_stock()
            placeholder.stand_for(None)
        for other in self.live_placeholders():
            if other.node and other.node.get().is_shared:
                other.node.store()


def _is_numpys(value: Any) -> bool:
    """Whether its memory is shared with NumPy or the like."""
    is_dense = type(value) in PLAIN_TENSORS and has_storage(value)
    return is_dense and not value.untyped_storage().resizable()


def _unwrapped(tensor: Any) -> Any:
    return tensor.stock if type(tensor) is Placeholder and tensor.node is None else tensor
