"""Best alignments of frames to a known sequence of tokens."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchops._arguments import Discrete, as_int64, as_lengths, check_tensor
from torchops._native import ops
from torchops._wiring.autograd import wire
from torchops._wiring.function import NonDifferentiableFunction
from torchops._wiring.private import register_namedtuple, run_kernel
from torchops.ops.ctc import batched_inputs, checked_inputs


class CtcAlignment(NamedTuple):
    path: Tensor  # (B, T) each frame's class; -1 on padding
    score: Tensor  # (B,) the path's log-probability
    spans: Tensor  # (B, L, 2) each label's frames, [first, last + 1); -1 on padding


class MonotonicAlignment(NamedTuple):
    durations: Tensor  # (B, N) frames per token; 0 on padding
    score: Tensor  # (B,) the sum of the chosen scores


# So that an exported program that returns one can be saved.
register_namedtuple(CtcAlignment, serialized_type_name="torchops.CtcAlignment")
register_namedtuple(MonotonicAlignment, serialized_type_name="torchops.MonotonicAlignment")


def _empty_score(scores: Tensor, batch: int) -> Tensor:
    return scores.new_empty(batch, dtype=torch.promote_types(scores.dtype, torch.float32))


class CTCAlign(NonDifferentiableFunction):
    """The Function of `torchops.ctc_align`.

    ``apply(log_probs, targets, input_lengths, target_lengths, blank, batch_first, normalize)``
    returns ``path, score, spans``. Every argument gets None.
    """

    op, tensor_count = "ctc_align", 4

    @classmethod
    def apply(
        cls,
        log_probs: Tensor,
        targets: Discrete,
        input_lengths: Discrete | None = None,
        target_lengths: Discrete | None = None,
        blank: int = 0,
        batch_first: bool = False,
        normalize: bool = True,
    ) -> tuple[Tensor, Tensor, Tensor]:
        given = log_probs, targets, input_lengths, target_lengths, blank, batch_first
        return cls.run(*checked_inputs(cls.op, *given), normalize)

    @staticmethod
    def forward(
        log_probs: Tensor,
        targets: Tensor,
        input_lengths: Tensor | None,
        target_lengths: Tensor | None,
        blank: int,
        batch_first: bool,
        normalize: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        batch = log_probs, targets, input_lengths, target_lengths, blank, batch_first
        return run_kernel(ops.ctc_align.default, (*batch, normalize))

    @staticmethod
    def fake(log_probs: Tensor, targets: Tensor, *rest: Any) -> tuple[Tensor, ...]:
        _, _, _, batch_first, _ = rest
        frames, batch, _ = (log_probs.transpose(0, 1) if batch_first else log_probs).shape
        labels = targets.shape[1] if targets.dim() == 2 else torch.sym_min(targets.shape[0], frames)
        path = log_probs.new_empty(batch, frames, dtype=torch.int64)
        return path, _empty_score(log_probs, batch), path.new_empty(batch, labels, 2)


class MonotonicAlign(NonDifferentiableFunction):
    """The Function of `torchops.monotonic_align`.

    ``apply(scores, token_lengths, frame_lengths, min_frames, max_frames)`` returns
    ``durations, score``. Every argument gets None.
    """

    op, tensor_count = "monotonic_align", 3

    @classmethod
    def apply(
        cls,
        scores: Tensor,
        token_lengths: Discrete | None = None,
        frame_lengths: Discrete | None = None,
        min_frames: int = 1,
        max_frames: int | None = None,
    ) -> tuple[Tensor, Tensor]:
        given = token_lengths, frame_lengths, min_frames, max_frames
        return cls.run(scores, *checked_bounds(cls.op, "frames", scores, *given))

    @staticmethod
    def forward(
        scores: Tensor,
        token_lengths: Tensor | None,
        frame_lengths: Tensor | None,
        min_frames: int,
        max_frames: int | None,
    ) -> tuple[Tensor, Tensor]:
        args = scores, token_lengths, frame_lengths, min_frames, max_frames
        return run_kernel(ops.monotonic_align.default, args)

    @staticmethod
    def fake(scores: Tensor, *_: Any) -> tuple[Tensor, ...]:
        batch, tokens, _frames = scores.shape
        return scores.new_empty(batch, tokens, dtype=torch.int64), _empty_score(scores, batch)


_ctc_align, _monotonic_align = wire(CTCAlign), wire(MonotonicAlign)


def checked_bounds(op: str, of: str, scores: Tensor, *given: Any) -> tuple[Any, ...]:
    """What follows the scores: both lengths, and the least and the most `of` something."""
    token_lengths, frame_lengths, least, most = given
    check_tensor(op, "scores", scores)
    return (
        as_lengths(op, "token_lengths", token_lengths),
        as_lengths(op, "frame_lengths", frame_lengths),
        as_int64(op, f"min_{of}", least),
        None if most is None else as_int64(op, f"max_{of}", most),
    )


def ctc_align(
    log_probs: Tensor,
    targets: Discrete,
    input_lengths: Discrete | None = None,
    target_lengths: Discrete | None = None,
    blank: int = 0,
    *,
    batch_first: bool = False,
    normalize: bool = True,
) -> CtcAlignment:
    """The most probable CTC path that gives each target. Arguments are as for `ctc_loss`.

    Of equally probable paths it returns the one in which every label begins and ends earliest. A
    target that cannot fit gets the score -inf, and -1 throughout its path and spans.
    """
    inputs = batched_inputs(
        "ctc_align", log_probs, targets, input_lengths, target_lengths, blank, batch_first
    )
    path, score, spans = _ctc_align(*inputs, normalize)
    if log_probs.dim() == 2:
        return CtcAlignment(path[0], score[0], spans[0])
    return CtcAlignment(path, score, spans)


def monotonic_align(
    scores: Tensor,
    token_lengths: Discrete | None = None,
    frame_lengths: Discrete | None = None,
    *,
    min_frames: int = 1,
    max_frames: int | None = None,
) -> MonotonicAlignment:
    """Splits the frames into one run per token, in order, with the highest total score.

    Of equally good splits it returns the one in which every run begins earliest. A sequence with
    no split gets the score -inf and durations of 0.

    Args:
        scores: (B, N, T), or (N, T): how well token n suits frame t. -inf forbids the pair.
        token_lengths: (B,) tokens per sequence. By default N.
        frame_lengths: (B,) frames per sequence. By default T.
        min_frames: the shortest run. With 0, tokens may be skipped.
        max_frames: the longest run. By default there is no limit.
    """
    given = token_lengths, frame_lengths, min_frames, max_frames
    bounds = checked_bounds("monotonic_align", "frames", scores, *given)
    unbatched = scores.dim() == 2
    durations, score = _monotonic_align(scores[None] if unbatched else scores, *bounds)
    if unbatched:
        return MonotonicAlignment(durations[0], score[0])
    return MonotonicAlignment(durations, score)
