"""One call of a network. Layers that can be fused are only noted as they are called. They run when
something else needs their results, and by then each knows all that will read it."""

import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from torchops._arguments import PLAIN_TENSORS
from torchops._wiring.autograd import is_being_recorded
from torchops._wiring.private import (
    any_autocast_enabled,
    dispatch_mode_count,
    in_dual_level,
    no_autocast,
    no_torch_function,
    transforms_active,
    tree_leaves,
    tree_map_only,
)
from torchops.graph.layers import LAYERS, is_pending
from torchops.graph.nodes import Node, Norm
from torchops.graph.placeholder import Placeholder

# What a placeholder can answer by itself.
_QUESTIONS: set[Any] = {Tensor.size, Tensor.dim, Tensor.stride, Tensor.numel, Tensor.__len__}
_QUESTIONS |= {Tensor.is_contiguous, Tensor.is_floating_point, Tensor.is_complex}
_QUESTIONS |= {getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "layout")}
_QUESTIONS |= {getattr(Tensor, name).__get__ for name in ("device", "is_cpu", "is_cuda", "is_meta")}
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
    def __init__(self, *, with_gradients: bool) -> None:
        """Autograd knows nothing of a placeholder, so gradients are for code that is all in sight:
        a hidden Function would lose them."""
        self._with_gradients = with_gradients
        self._pending: deque[Node] = deque()
        self._placeholders: weakref.WeakValueDictionary[int, Placeholder] = (
            weakref.WeakValueDictionary()
        )
        self._has_tracked = False  # whether a norm updates its running statistics
        self._modes = _modes()  # of autograd, in which the nodes were noted

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """``function(*args, **kwargs)``, where any tensor may be a placeholder."""
        if function is getattr and type(args[0]) in _KNOWN_TYPES and hasattr(Tensor, args[1]):
            function, args = getattr(Tensor, args[1]).__get__, args[:1]
        if function in _QUESTIONS or (function == _REQUIRES_GRAD and not self._with_gradients):
            return function(_unwrapped(args[0]), *args[1:], **kwargs)
        layer = LAYERS.get(function)
        if layer and (placeholder := self._note(layer, args, kwargs)) is not None:
            return placeholder
        if not (function is Tensor.add_ and _is_counter(args[0]) and type(args[1]) is int):
            args, kwargs = self.as_stock((args, kwargs))
        return function(*args, **kwargs)

    def as_stock(self, tree: Any) -> Any:
        placeholders = [leaf for leaf in tree_leaves(tree) if type(leaf) is Placeholder]
        self.settle(placeholders)
        return tree_map_only(Placeholder, _unwrapped, tree) if placeholders else tree

    def live_placeholders(self) -> list[Placeholder]:
        return list(self._placeholders.values())

    def _can_note(self) -> bool:
        if _modes() != self._modes:
            self.settle(self.live_placeholders())
            self._modes = _modes()
        return not obstacle() and (self._with_gradients or not self._modes[0])

    def _note(self, layer: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Placeholder | None:
        if not (args and layer.takes(kwargs) and self._can_note()):
            return None
        in_place = layer.is_in_place(args, kwargs)
        if in_place and not is_pending(args[0]):
            return None
        if not isinstance(found := layer.note(*args, **kwargs), Node):
            return found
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
        nodes = {id(each): (each, each.node) for each in wanted if each.node}
        if not (nodes or self._pending or self._placeholders):
            return
        grad, inference = self._modes
        # Without a graph, this may be inside the very mode that notes the layers.
        with (
            nullcontext() if self._with_gradients else no_torch_function(),
            torch.inference_mode(inference),
            torch.set_grad_enabled(grad),
            no_autocast(),
        ):
            for _, node in nodes.values():
                node.is_wanted = True
            self._run_pending()
            for placeholder, node in nodes.values():
                placeholder.stock = node.as_stock()
                placeholder.stand_for(None)
            for other in self.live_placeholders():
                if other.node and other.node.get().is_shared:
                    other.node.store()

    def _run_pending(self) -> None:
        for node in reversed(self._pending):
            if not (node.users or node.is_held or node.has_effects):
                node.leave()
        while self._pending:
            node = self._pending.popleft()
            if node.is_due:
                node.run()
            node.leave()


def _unwrapped(tensor: Any) -> Any:
    return tensor.stock if type(tensor) is Placeholder and tensor.node is None else tensor
