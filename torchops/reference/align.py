"""The alignments in plain PyTorch, one sequence at a time and in float64."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from torchops.reference.ctc import _padded_targets

_NEVER = -math.inf


def _lengths(lengths: Tensor | None, batch: int, full: int) -> list[int]:
    return [full] * batch if lengths is None else lengths.long().tolist()


def _best_states(scores: Tensor, emitted: Tensor) -> tuple[float, list[int]]:
    """The states are blank, label 0, blank, label 1, ..., blank, and emit these classes."""
    may_skip = emitted != emitted.roll(2)
    totals = F.pad(scores.new_zeros(1), (0, len(emitted) - 1), value=_NEVER)
    moves = []
    for frame in scores:
        shifted = F.pad(totals, (2, 0), value=_NEVER)
        sources = totals, shifted[1:-1], torch.where(may_skip, shifted[:-2], _NEVER)
        best, move = torch.stack(sources).max(0)  # the first of equals
        totals = best + frame[emitted]
        moves.append(move.byte())
    total, from_end = totals.flip(0)[:2].max(0)
    states = [len(emitted) - 1 - int(from_end)]
    for move in reversed(moves):
        states.append(states[-1] - int(move[states[-1]]))
    return float(total), states[:-1][::-1]


def ctc_align(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | None = None,
    target_lengths: Tensor | None = None,
    blank: int = 0,
    *,
    batch_first: bool = False,
    normalize: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    """`torchops.ctc_align` on batched tensors."""
    sequences = (log_probs if batch_first else log_probs.transpose(0, 1)).detach().double()
    batch, frames, classes = sequences.shape
    width = targets.shape[1] if targets.dim() == 2 else min(len(targets), frames)
    targets, label_counts = _padded_targets(targets.detach(), target_lengths, targets.shape[-1])
    path, spans = torch.full((batch, frames), -1), torch.full((batch, width, 2), -1)
    score = torch.full((batch,), math.nan, dtype=torch.float64)
    for b, length in enumerate(_lengths(input_lengths, batch, frames)):
        scores, labels = sequences[b, :length], targets[b, : label_counts[b]].long()
        emitted = torch.full((2 * len(labels) + 1,), blank % classes)
        emitted[1::2] = labels
        if not (scores if normalize else scores[:, emitted.unique()]).lt(math.inf).all():
            continue
        log_divisor = 0.0
        if normalize:  # the same for every path, so its rounding is kept out of the search
            scores = scores - scores.amax(1, keepdim=True).nan_to_num(neginf=0)
            log_divisor = float(scores.logsumexp(1).nan_to_num(neginf=0).sum())
        total, states = _best_states(scores, emitted)
        score[b] = total - log_divisor
        if math.isfinite(total):
            visited, label_states = torch.tensor(states).long(), torch.arange(len(labels)) * 2 + 1
            path[b, :length] = emitted[visited]
            spans[b, : len(labels), 0] = torch.searchsorted(visited, label_states)
            spans[b, : len(labels), 1] = torch.searchsorted(visited, label_states, right=True)
    return path, score.to(torch.promote_types(log_probs.dtype, torch.float32)), spans


def _best_durations(scores: Tensor, shortest: int, longest: int) -> tuple[float, list[int]]:
    """totals[e] is the best for the tokens so far on the frames before e."""
    frames = scores.shape[1]
    ends = torch.arange(frames + 1)
    lengths = ends - ends[:, None]  # of the run from each start to each end
    allowed = (shortest <= lengths) & (lengths <= longest)
    totals = F.pad(scores.new_zeros(1), (0, frames), value=_NEVER)
    starts = []
    for token in scores:
        sums = torch.where(lengths > 0, F.pad(token, (1, 0)), 0).cumsum(1)
        totals, start = torch.where(allowed, totals[:, None] + sums, _NEVER).max(0)  # the first
        starts.append(start)
    bounds = [frames]
    for start in reversed(starts):
        bounds.append(int(start[bounds[-1]]))
    return float(totals[-1]), torch.tensor(bounds[::-1]).diff().tolist()


def monotonic_align(
    scores: Tensor,
    token_lengths: Tensor | None = None,
    frame_lengths: Tensor | None = None,
    *,
    min_frames: int = 1,
    max_frames: int | None = None,
) -> tuple[Tensor, Tensor]:
    """`torchops.monotonic_align` on batched tensors."""
    batch, tokens, frames = scores.shape
    longest = frames if max_frames is None else max_frames
    durations = torch.zeros(batch, tokens, dtype=torch.int64)
    score = torch.full((batch,), _NEVER, dtype=torch.float64)
    sizes = _lengths(token_lengths, batch, tokens), _lengths(frame_lengths, batch, frames)
    for b, (count, length) in enumerate(zip(*sizes, strict=True)):
        if not count * min_frames <= length <= count * longest:
            continue
        own = scores[b, :count, :length].detach().double()
        total, best = _best_durations(own, min_frames, longest)
        score[b] = total if own.lt(math.inf).all() else math.nan
        if score[b].isfinite():
            durations[b, :count] = torch.tensor(best)
    return durations, score.to(torch.promote_types(scores.dtype, torch.float32))
