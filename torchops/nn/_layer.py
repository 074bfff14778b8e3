"""What all layers that have a stock counterpart share."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.fx import Proxy

from torchops.memory import keep_memory_for


class Layer(nn.Module):
    # Set by `accelerate`: the model was written for the stock layer, and keeps getting its strides,
    # its errors and, on a GPU, its kernels.
    _swapped = False
    # Likewise, in a model with a 3D convolution.
    _keeps_memory = False

    def _keep_memory_on_cpu(self) -> None:
        if self._keeps_memory:
            keep_memory_for(self, any(weight.is_cpu for weight in self.parameters()))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        super()._apply(fn, recurse)
        self._keep_memory_on_cpu()
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._keep_memory_on_cpu()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Read first: Dynamo gives up on a swapped LSTM here, and on torch 2.16 fails in `super()`.
        hooked = self._forward_hooks or self._forward_pre_hooks
        if hooked and args and (call := self._fx_call(*args, **kwargs)) is not None:
            return call
        return super().__call__(*args, **kwargs)

    def _fx_call(self, input: Any, /, *rest: Any, **named: Any) -> Any:
        """Has ``torch.fx`` record a call of this module, for what it cannot trace: a hook, or a
        branch on a size or on a mode that may yet change. None outside of it."""
        if not isinstance(input, Proxy):
            return None
        tracer: Any = input.tracer
        path = tracer.path_of_module(self)
        return tracer.create_proxy("call_module", path, (input, *rest), named) if path else None

    def _get_name(self) -> str:
        """So that a printed model shows which layers are ours."""
        name = type(self).__name__
        return f"torchops.nn.{name}" if type(self).__module__.startswith("torchops.") else name
