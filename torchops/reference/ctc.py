"""CTC in plain PyTorch, differentiable to any order."""

import torch
import torch.nn.functional as F
from torch import Tensor

_NEVER = float("-inf")


def _log_sum_exp(terms: Tensor) -> Tensor:
    """Over the last axis. Where every term is -inf, the derivatives are zero and not NaN."""
    never = (terms == _NEVER).all(-1, keepdim=True)
    top = torch.where(never, 0, terms.detach().amax(-1, keepdim=True))
    total = torch.where(never, 1, (terms - top).exp().sum(-1, keepdim=True))
    return torch.where(never, _NEVER, top + total.log()).squeeze(-1)


def _padded_targets(targets: Tensor, lengths: Tensor | None, frames: int) -> tuple[Tensor, Tensor]:
    if lengths is None:
        targets = torch.atleast_2d(targets)
        return targets, (targets >= 0).cumprod(1).sum(1)
    lengths = lengths.long()
    if targets.dim() == 1:
        width = min(len(targets), frames)  # a longer target cannot fit anyway
        places = (lengths.cumsum(0) - lengths)[:, None] + torch.arange(width, device=targets.device)
        targets = targets[places.clamp(max=len(targets) - 1)]
    return targets, lengths


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | None = None,
    target_lengths: Tensor | None = None,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
    *,
    batch_first: bool = False,
    normalize: bool = True,
) -> Tensor:
    """`torchops.ctc_loss` on batched tensors."""
    scores = log_probs.transpose(0, 1) if batch_first else log_probs
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    frames, batch, classes = scores.shape
    device = scores.device
    targets = targets.to(device)
    target_lengths = None if target_lengths is None else target_lengths.to(device)
    if input_lengths is None:
        input_lengths = torch.full((batch,), frames, device=device)
    input_lengths = input_lengths.to(device)
    live = torch.arange(frames, device=device)[:, None] < input_lengths.long()
    scores = torch.where(live[..., None], scores, 0)
    if normalize:
        normalizer = _log_sum_exp(scores)[..., None]
        scores = scores - torch.where(normalizer == _NEVER, 0, normalizer)

    # The states are blank, label 0, blank, label 1, ..., blank.
    targets, label_counts = _padded_targets(targets.detach(), target_lengths, frames)
    state = torch.arange(2 * targets.shape[1] + 1, device=device)
    last_state = 2 * label_counts[:, None]
    is_label = (state % 2 == 1) & (state < last_state)
    emitted = torch.where(is_label, F.pad(targets, (0, 1))[:, state // 2], 0).long()
    emitted = torch.where(is_label, emitted, blank % classes)
    may_skip = is_label & (emitted != emitted.roll(2, 1))

    alpha = torch.where(state == 0, 0, _NEVER).to(scores.dtype).expand(batch, -1)
    taken_out = scores[:0].sum((0, 2))  # each row is shifted to peak at 0, for float32's sake
    for t in range(frames):
        shifted = F.pad(alpha, (2, 0), value=_NEVER)
        sources = alpha, shifted[:, 1:-1], torch.where(may_skip, shifted[:, :-2], _NEVER)
        stepped = _log_sum_exp(torch.stack(sources, -1)) + scores[t].gather(1, emitted)
        alpha = torch.where(live[t, :, None], stepped, alpha)
        peak = torch.where(state <= last_state, alpha.detach(), _NEVER).amax(1).nan_to_num(neginf=0)
        alpha, taken_out = alpha - peak[:, None], taken_out + peak
    is_final = (state == last_state) | (state == last_state - 1)
    is_final = is_final & (label_counts <= frames)[:, None]
    losses = -taken_out - _log_sum_exp(torch.where(is_final, alpha, _NEVER))

    if zero_infinity:
        losses = torch.where(losses == torch.inf, 0, losses)
    if reduction == "mean":
        losses = (losses / label_counts.clamp(min=1)).mean()
    return (losses.sum() if reduction == "sum" else losses).to(log_probs.dtype)


def ctc_posteriors(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | None = None,
    target_lengths: Tensor | None = None,
    blank: int = 0,
    *,
    batch_first: bool = False,
) -> Tensor:
    """The gradient of the log of the sum over all paths."""

    def log_total(scores: Tensor) -> Tensor:
        lengths = input_lengths, target_lengths
        return -ctc_loss(
            scores, targets, *lengths, blank, "sum", True, batch_first=batch_first, normalize=False
        )

    return torch.func.grad(log_total)(log_probs)
