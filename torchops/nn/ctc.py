"""The CTC loss as a module."""

from torch import Tensor, nn

from torchops._arguments import Discrete
from torchops.ops.ctc import ctc_loss


class CTCLoss(nn.CTCLoss):
    """A drop-in for ``torch.nn.CTCLoss`` that also takes raw logits. See `torchops.ctc_loss`."""

    def __init__(
        self,
        blank: int = 0,
        reduction: str = "mean",
        zero_infinity: bool = False,
        *,
        batch_first: bool = False,
        normalize: bool = True,
    ) -> None:
        super().__init__(blank, reduction, zero_infinity)
        self.batch_first = batch_first
        self.normalize = normalize

    def forward(
        self,
        log_probs: Tensor,
        targets: Discrete,
        input_lengths: Discrete | None = None,
        target_lengths: Discrete | None = None,
    ) -> Tensor:
        return ctc_loss(
            log_probs,
            targets,
            input_lengths,
            target_lengths,
            self.blank,
            self.reduction,
            self.zero_infinity,
            batch_first=self.batch_first,
            normalize=self.normalize,
        )

    def extra_repr(self) -> str:
        options = "blank", "reduction", "zero_infinity", "batch_first", "normalize"
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in options)
