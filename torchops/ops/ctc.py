"""Connectionist temporal classification."""

from typing import Any, Literal, get_args

import torch
from torch import Tensor

from torchops._arguments import Discrete, as_discrete, as_int64, as_lengths, by_name, check_tensor
from torchops._native import ops
from torchops._wiring.autocast import autocast_dtype, to_float32
from torchops._wiring.autograd import wire
from torchops._wiring.definitions import pull_back
from torchops._wiring.function import NativeFunction
from torchops._wiring.private import run_kernel
from torchops.reference import ctc as reference

Reduction = Literal["none", "mean", "sum"]
REDUCTIONS = get_args(Reduction)


class CTCLoss(NativeFunction):
    """The Function of `torchops.ctc_loss`.

    ``apply(log_probs, targets, input_lengths, target_lengths, blank, batch_first, reduction,
    zero_infinity, normalize)`` returns the loss, and a workspace for `backward`. `log_probs` gets a
    gradient; `targets`, the lengths and the options get None.
    """

    op, saving_op = "ctc_loss", "ctc_loss_forward"
    tensor_count, differentiable = 4, (0,)
    autocast = staticmethod(to_float32)

    @classmethod
    def apply(
        cls,
        log_probs: Tensor,
        targets: Discrete,
        input_lengths: Discrete | None = None,
        target_lengths: Discrete | None = None,
        blank: int = 0,
        batch_first: bool = False,
        reduction: Reduction | int = "mean",
        zero_infinity: bool = False,
        normalize: bool = True,
    ) -> tuple[Tensor, Tensor]:
        given = log_probs, targets, input_lengths, target_lengths, blank, batch_first
        options = _reduction_number(by_name(reduction, REDUCTIONS)), zero_infinity, normalize
        return cls.run(*checked_inputs(cls.op, *given), *options)

    @staticmethod
    def forward(
        log_probs: Tensor,
        targets: Tensor,
        input_lengths: Tensor | None,
        target_lengths: Tensor | None,
        blank: int,
        batch_first: bool,
        reduction: int,
        zero_infinity: bool,
        normalize: bool,
    ) -> tuple[Tensor, Tensor]:
        batch = log_probs, targets, input_lengths, target_lengths, blank, batch_first
        options = reduction, zero_infinity, normalize
        return run_kernel(ops.ctc_loss_forward.default, batch + options)

    @staticmethod
    def fake(log_probs: Tensor, targets: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        _, _, _, batch_first, reduction, _, _ = rest
        frames, batch, classes = (log_probs.transpose(0, 1) if batch_first else log_probs).shape
        record_size = 2 * batch + torch.sym_min(batch * classes, targets.numel() + batch)
        wide = torch.promote_types(log_probs.dtype, torch.float32)
        loss = log_probs.new_empty((batch,) if REDUCTIONS[reduction] == "none" else ())
        return loss, log_probs.new_empty(frames * record_size, dtype=wide)

    @staticmethod
    def reference(*args: Any) -> Tensor:
        *inputs, batch_first, reduction, zero_infinity, normalize = args
        options = {"reduction": REDUCTIONS[reduction], "zero_infinity": zero_infinity}
        return reference.ctc_loss(*inputs, **options, batch_first=batch_first, normalize=normalize)

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor | None, _: None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        grad = None
        if grad_loss is not None and ctx.needs_input_grad[0]:
            *inputs, saved = ctx.saved_tensors
            grad = _ctc_loss_backward(grad_loss, saved, *inputs, *ctx.options)
        return grad, None, None, None, None, None, None, None, None


class CTCLossGradient(NativeFunction):
    op = "ctc_loss_backward"
    tensor_count, differentiable = 6, (0, 2)

    @staticmethod
    def forward(*args: Any) -> Tensor:
        return run_kernel(ops.ctc_loss_backward.default, args)

    @staticmethod
    def fake(grad_loss: Tensor, saved: Tensor, log_probs: Tensor, *_: Any) -> Tensor:
        return log_probs.new_empty(log_probs.shape)

    @staticmethod
    def reference(grad_loss: Tensor, saved: Tensor, *args: Any) -> Tensor:
        return pull_back(CTCLoss.reference, args, [0], [grad_loss])[0]


class CTCPosteriors(NativeFunction):
    """The Function of `torchops.ctc_posteriors`.

    ``apply(log_probs, targets, input_lengths, target_lengths, blank, batch_first)`` returns the
    posteriors. `log_probs` gets a gradient; `targets`, the lengths and the options get None.
    """

    op = "ctc_posteriors"
    tensor_count, differentiable = 4, (0,)
    autocast = staticmethod(to_float32)

    @classmethod
    def apply(
        cls,
        log_probs: Tensor,
        targets: Discrete,
        input_lengths: Discrete | None = None,
        target_lengths: Discrete | None = None,
        blank: int = 0,
        batch_first: bool = False,
    ) -> Tensor:
        given = log_probs, targets, input_lengths, target_lengths, blank, batch_first
        return cls.run(*checked_inputs(cls.op, *given))

    @staticmethod
    def forward(
        log_probs: Tensor,
        targets: Tensor,
        input_lengths: Tensor | None,
        target_lengths: Tensor | None,
        blank: int,
        batch_first: bool,
    ) -> Tensor:
        batch = log_probs, targets, input_lengths, target_lengths, blank, batch_first
        return run_kernel(ops.ctc_posteriors.default, batch)

    @staticmethod
    def fake(log_probs: Tensor, *_: Any) -> Tensor:
        return log_probs.new_empty(log_probs.shape)

    @staticmethod
    def reference(*args: Any) -> Tensor:
        return reference.ctc_posteriors(*args[:-1], batch_first=args[-1])

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        if grad is not None:
            grad = _ctc_posteriors_backward(grad, *ctx.saved_tensors, *ctx.options)
        return grad, None, None, None, None, None


class CTCPosteriorsGradient(NativeFunction):
    op = "ctc_posteriors_backward"
    tensor_count, differentiable = 5, (0, 1)

    @staticmethod
    def forward(*args: Any) -> Tensor:
        return run_kernel(ops.ctc_posteriors_backward.default, args)

    @staticmethod
    def fake(grad: Tensor, log_probs: Tensor, *_: Any) -> Tensor:
        return log_probs.new_empty(log_probs.shape)

    @staticmethod
    def reference(grad: Tensor, *args: Any) -> Tensor:
        return pull_back(CTCPosteriors.reference, args, [0], [grad])[0]


_ctc_loss = wire(CTCLoss)
_ctc_loss_backward = wire(CTCLossGradient)
_ctc_posteriors = wire(CTCPosteriors)
_ctc_posteriors_backward = wire(CTCPosteriorsGradient)


def as_targets(op: str, targets: Discrete) -> Tensor:
    if isinstance(targets, list | tuple) and all(isinstance(row, list | tuple) for row in targets):
        width = max([0, *[len(row) for row in targets]])
        targets = [[*row, *[-1] * (width - len(row))] for row in targets]
    tensor = as_discrete(op, "targets", targets)
    check_tensor(op, "targets", tensor)
    return tensor


def _reduction_number(reduction: str) -> int:
    if reduction not in REDUCTIONS:
        raise ValueError(
            f"torchops.ctc_loss: reduction must be one of {REDUCTIONS}, got {reduction!r}"
        )
    return REDUCTIONS.index(reduction)


def checked_inputs(
    op: str,
    log_probs: Tensor,
    targets: Discrete,
    input_lengths: Discrete | None,
    target_lengths: Discrete | None,
    blank: int,
    batch_first: bool,
) -> tuple[Any, ...]:
    check_tensor(op, "log_probs", log_probs)
    if not isinstance(targets, Tensor):
        targets = as_targets(op, targets)
    input_lengths = as_lengths(op, "input_lengths", input_lengths)
    target_lengths = as_lengths(op, "target_lengths", target_lengths)
    return (
        log_probs,
        targets,
        input_lengths,
        target_lengths,
        as_int64(op, "blank", blank),
        batch_first,
    )


def batched_inputs(op: str, *given: Any) -> tuple[Any, ...]:
    """The same for a public call, which follows autocast and takes a single sequence too."""
    log_probs, targets, *rest, batch_first = checked_inputs(op, *given)
    if autocast_dtype(log_probs):
        log_probs = log_probs.float()
    if log_probs.dim() == 2:
        log_probs, targets, batch_first = log_probs[None], torch.atleast_2d(targets), True
    return log_probs, targets, *rest, batch_first


def ctc_loss(
    log_probs: Tensor,
    targets: Discrete,
    input_lengths: Discrete | None = None,
    target_lengths: Discrete | None = None,
    blank: int = 0,
    reduction: Reduction = "mean",
    zero_infinity: bool = False,
    *,
    batch_first: bool = False,
    normalize: bool = True,
) -> Tensor:
    """The CTC loss, with the log-softmax fused. Takes every valid call of ``F.ctc_loss``.

    Args:
        log_probs: (T, B, C) logits or log-probabilities; (B, T, C) with `batch_first`; or (T, C).
        targets: (B, L) padded labels, or all of them concatenated.
        input_lengths: (B,) frames per sequence. By default T.
        target_lengths: (B,) labels per sequence. By default up to the first negative label.
        blank: the blank's class. A negative one counts from the last.
        reduction: "none", "sum", or "mean" of the losses each divided by its target's length.
        zero_infinity: a target that cannot fit gives 0 instead of inf. Its gradient is always 0.
        normalize: if False the scores are used as they are, and the gradient is minus the
            posteriors.
    """
    number = _reduction_number(reduction)
    inputs = batched_inputs(
        "ctc_loss", log_probs, targets, input_lengths, target_lengths, blank, batch_first
    )
    loss = _ctc_loss(*inputs, number, zero_infinity, normalize)
    return loss[0] if reduction == "none" and log_probs.dim() == 2 else loss


def ctc_posteriors(
    log_probs: Tensor,
    targets: Discrete,
    input_lengths: Discrete | None = None,
    target_lengths: Discrete | None = None,
    blank: int = 0,
    *,
    batch_first: bool = False,
) -> Tensor:
    """Each class's occupancy per frame given the target, shaped like `log_probs`.

    It is zero on padding and where the target cannot fit. Arguments are as for `ctc_loss`.
    """
    inputs = batched_inputs(
        "ctc_posteriors", log_probs, targets, input_lengths, target_lengths, blank, batch_first
    )
    posteriors = _ctc_posteriors(*inputs)
    return posteriors[0] if log_probs.dim() == 2 else posteriors
