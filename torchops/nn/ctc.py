"""The CTC loss as a module."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.fx import Proxy

from torchops._arguments import Discrete, as_discrete
from torchops._wiring.reasons import declined
from torchops.nn._layer import Layer
from torchops.ops.ctc import Reduction, as_targets, ctc_loss
from torchops.routing import rules, stock
from torchops.routing.like_stock import comes_from_log_softmax

_OP = "nn.CTCLoss"


class CTCLoss(Layer, nn.CTCLoss):
    """A drop-in for ``torch.nn.CTCLoss`` that also takes raw logits. See `torchops.ctc_loss`."""

    def __init__(
        self,
        blank: int = 0,
        reduction: Reduction = "mean",
        zero_infinity: bool = False,
        *,
        batch_first: bool = False,
        normalize: bool = True,
    ) -> None:
        super().__init__(blank, reduction, zero_infinity)
        self.batch_first = batch_first
        self.normalize = normalize

    if TYPE_CHECKING:  # `forward` is annotated for TorchScript, which takes only tensors
        reduction: Reduction

        def __call__(
            self,
            log_probs: Tensor,
            targets: Discrete,
            input_lengths: Discrete | None = None,
            target_lengths: Discrete | None = None,
        ) -> Tensor: ...

    def forward(
        self,
        log_probs: Tensor,
        targets: Tensor,
        input_lengths: Tensor | None = None,
        target_lengths: Tensor | None = None,
    ) -> Tensor:
        if not torch.jit.is_scripting():
            if not declined("ctc_loss", rules.any_layer(log_probs, stock=self._swapped)):
                return ctc_loss(
                    log_probs,
                    targets,
                    input_lengths,
                    target_lengths,
                    self.blank,
                    self.reduction,
                    self.zero_infinity,
                    batch_first=self.batch_first,
                    normalize=self.normalize
                    or (self._swapped and comes_from_log_softmax(log_probs)),
                )
            targets, input_lengths, target_lengths = _as_stock_takes(
                targets, input_lengths, target_lengths
            )
        return stock.ctc_loss(
            log_probs,
            targets,
            input_lengths,
            target_lengths,
            self.blank,
            self.batch_first,
            self.reduction,
            self.zero_infinity,
            self.normalize,
        )

    def extra_repr(self) -> str:
        options = "blank", "reduction", "zero_infinity", "batch_first", "normalize"
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in options)


def _as_stock_takes(targets: Any, *lengths: Any) -> list[Any]:
    """Two sequences stay as they are, since a tracer may have put sizes into them."""
    if not isinstance(targets, Tensor | Proxy):
        targets = as_targets(_OP, targets)
    if not all(isinstance(each, list | tuple | Proxy) for each in lengths):
        tensors = (n if isinstance(n, Proxy) else as_discrete(_OP, "lengths", n) for n in lengths)
        lengths = tuple(None if n is None else n.long() for n in tensors)
    return [targets, *lengths]
