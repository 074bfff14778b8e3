"""What the program holds in place of a volume that may never be stored."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from torchops._wiring.private import (
    NO_TORCH_FUNCTION,
    hide_from_dynamo,
    swap_tensor_data,
    tensor_without_data,
    tree_map_only,
)
from torchops.graph.nodes import Node, strides_of

if TYPE_CHECKING:
    from torchops.graph.network import Network

# What a placeholder can answer by itself.
QUESTIONS: set[Any] = {Tensor.size, Tensor.dim, Tensor.stride, Tensor.numel, Tensor.__len__}
QUESTIONS |= {Tensor.is_contiguous, Tensor.is_floating_point, Tensor.is_complex, Tensor.is_neg}
QUESTIONS |= {getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "layout")}
QUESTIONS |= {getattr(Tensor, name).__get__ for name in ("device", "is_cpu", "is_cuda", "is_meta")}


def _network_of(placeholder: Tensor) -> "Network | None":
    """None if another thread has just made it real."""
    return vars(placeholder).get("network")


def _once_real(name: str) -> Callable[..., Any]:
    """For a method that neither a mode in another thread nor the dispatcher would see."""

    def method(self: "Placeholder", *args: Any, **kwargs: Any) -> Any:
        network = _network_of(self)
        return getattr(Tensor, name)(network.as_stock(self) if network else self, *args, **kwargs)

    return method


class Placeholder(Tensor):
    """It has stock's shape and strides. Either a node stands behind it, or a real tensor."""

    network: "Network"
    node: Node | None = None
    stock: Tensor | None = None

    __torch_function__ = NO_TORCH_FUNCTION
    as_subclass, data_ptr, numpy, tolist = map(
        _once_real, ("as_subclass", "data_ptr", "numpy", "tolist")
    )

    @staticmethod
    def of(network: "Network", node: Node) -> "Placeholder":
        strides = strides_of(node.shape, node.last)
        placeholder: Any = tensor_without_data(Placeholder, node.shape, strides, node.dtype)
        placeholder.network = network
        placeholder.stand_for(node)
        return placeholder

    def stand_for(self, node: Node | None) -> None:
        """An op in place gives it a new node. The old one's users still see the old value."""
        if self.node:
            self.node.holder = None
        if node:
            node.hold(self)
        self.node = node

    @classmethod
    @hide_from_dynamo
    def __torch_dispatch__(cls, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        """For calls that do not pass through Python, such as TorchScript's."""

        def real(placeholder: Placeholder) -> Tensor | None:
            if network := _network_of(placeholder):
                network.settle([placeholder])
            return vars(placeholder).get("stock", placeholder)

        args, kwargs = tree_map_only(Placeholder, real, (args, kwargs or {}))
        return op(*args, **kwargs)

    def become_real(self) -> None:
        """The same object, as a plain tensor on the memory of its `stock`."""
        assert self.stock is not None
        twin: Any = self.stock.detach()
        swap_tensor_data(self, twin)
        twin.__class__, twin.network, twin.stock = Placeholder, self.network, self.stock
        for name in "network", "node", "stock":
            vars(self).pop(name, None)
        self.__class__ = torch.Tensor  # type: ignore[assignment]
