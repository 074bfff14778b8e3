"""CTC decoding in plain PyTorch and Python, in float64."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

Tokens = tuple[int, ...]
Hypothesis = tuple[Tokens, Tokens, float]  # tokens, their first frames, log-probability


def _sequences(log_probs: Tensor, lengths: Tensor | None, batch_first: bool) -> Iterator[Tensor]:
    """Each sequence's normalised frames. A frame of only -inf stays so."""
    for b, scores in enumerate(log_probs if batch_first else log_probs.transpose(0, 1)):
        scores = scores[: None if lengths is None else int(lengths[b])].detach().double()
        yield scores.log_softmax(1).masked_fill(scores.isneginf().all(1, keepdim=True), -math.inf)


def _as_tensors(
    found: Sequence[Hypothesis], log_probs: Tensor, batch_first: bool, *n_best: int
) -> tuple[Tensor, ...]:
    batch, width, _ = (log_probs if batch_first else log_probs.transpose(0, 1)).shape
    tokens, frames = torch.full((2, len(found), width), -1)
    for row, (own_tokens, own_frames, _) in enumerate(found):
        tokens[row, : len(own_tokens)] = torch.tensor(own_tokens)
        frames[row, : len(own_frames)] = torch.tensor(own_frames)
    score = log_probs.new_tensor([log_prob for *_, log_prob in found])
    fields = tokens, (tokens >= 0).sum(1), frames, score
    return tuple(field.view(batch, *n_best, *field.shape[1:]) for field in fields)


def collapse(path: Sequence[int], blank: int) -> tuple[Tokens, Tokens]:
    """A path's tokens, and the frame at which each starts."""
    steps = enumerate(itertools.pairwise([blank, *path]))
    onsets = tuple(t for t, (before, token) in steps if token not in (before, blank))
    return tuple(path[t] for t in onsets), onsets


def ctc_greedy_decode(
    log_probs: Tensor,
    input_lengths: Tensor | None = None,
    blank: int = 0,
    *,
    batch_first: bool = False,
) -> tuple[Tensor, ...]:
    """`torchops.ctc_greedy_decode` on batched tensors."""
    found = []
    for frames in _sequences(log_probs, input_lengths, batch_first):
        best, path = frames.max(1)
        score = float(best.sum())
        kept = path.tolist() if math.isfinite(score) else []
        found.append((*collapse(kept, blank % frames.shape[1]), score))
    return _as_tensors(found, log_probs, batch_first)


class _Paths:
    """A set of paths: their summed log-probability, and the likeliest one's with its onsets."""

    def __init__(self, total: float = -math.inf, best: float = -math.inf, onsets: Tokens = ()):
        self.total, self.best, self.onsets = total, best, onsets

    def __or__(self, other: "_Paths") -> "_Paths":
        low, high = sorted([self.total, other.total])
        total = high if low == -math.inf else high + math.log1p(math.exp(low - high))
        likelier = other if other.best > self.best else self
        return _Paths(total, likelier.best, likelier.onsets)

    def then(self, log_prob: float, *onset: int) -> "_Paths":
        return _Paths(self.total + log_prob, self.best + log_prob, self.onsets + onset)


def _search(frames: Tensor, blank: int, width: int, threshold: float) -> list[Hypothesis]:
    # For each prefix, its paths that end in a blank and those that end in its last token.
    beam: dict[Tokens, list[_Paths]] = {(): [_Paths(0, 0), _Paths()]}
    for t, frame in enumerate(frames.tolist()):
        grown: dict[Tokens, list[_Paths]] = defaultdict(lambda: [_Paths(), _Paths()])
        for prefix, (to_blank, to_token) in beam.items():
            both = to_blank | to_token
            for token, log_prob in enumerate(frame):
                if token == blank:
                    grown[prefix][0] |= both.then(log_prob)
                elif prefix[-1:] == (token,):
                    grown[prefix][1] |= to_token.then(log_prob)
                    grown[(*prefix, token)][1] |= to_blank.then(log_prob, t)
                else:
                    grown[(*prefix, token)][1] |= both.then(log_prob, t)
        totals = {prefix: (ends[0] | ends[1]).total for prefix, ends in grown.items()}
        floor = max(totals.values(), default=0) - threshold
        ranked = sorted(totals, key=totals.__getitem__, reverse=True)
        beam = {prefix: grown[prefix] for prefix in ranked[:width] if totals[prefix] > floor}
    merged = {prefix: to_blank | to_token for prefix, (to_blank, to_token) in beam.items()}
    return [(prefix, paths.onsets, paths.total) for prefix, paths in merged.items()]


def ctc_beam_search(
    log_probs: Tensor,
    input_lengths: Tensor | None = None,
    blank: int = 0,
    *,
    beam_width: int = 16,
    n_best: int = 1,
    beam_threshold: float = math.inf,
    batch_first: bool = False,
) -> tuple[Tensor, ...]:
    """`torchops.ctc_beam_search` on batched tensors. It tries every class after every prefix."""
    found = []
    for frames in _sequences(log_probs, input_lengths, batch_first):
        broken = bool(frames.isnan().any())
        ranked = (
            [] if broken else _search(frames, blank % frames.shape[1], beam_width, beam_threshold)
        )
        found += (ranked + [((), (), math.nan if broken else -math.inf)] * n_best)[:n_best]
    return _as_tensors(found, log_probs, batch_first, n_best)
