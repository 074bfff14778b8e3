"""The best choice of one frame for each token."""

from typing import NamedTuple

from torch import Tensor

from torchops._arguments import Discrete
from torchops._native import ops
from torchops._wiring.autograd import wire
from torchops._wiring.function import NonDifferentiableFunction
from torchops._wiring.private import register_namedtuple, run_kernel
from torchops.ops.align import MonotonicAlign, checked_bounds

_OP = "skip_align"


class SkipAlignment(NamedTuple):
    frames: Tensor  # (B, N) each token's frame; -1 on padding
    score: Tensor  # (B,) the sum of the chosen scores


register_namedtuple(SkipAlignment, serialized_type_name="torchops.SkipAlignment")


class SkipAlign(NonDifferentiableFunction):
    """The Function of `torchops.skip_align`.

    ``apply(scores, token_lengths, frame_lengths, min_skip, max_skip)`` returns ``frames, score``.
    Every argument gets None.
    """

    op, tensor_count = _OP, 3
    fake = staticmethod(MonotonicAlign.fake)

    @classmethod
    def apply(
        cls,
        scores: Tensor,
        token_lengths: Discrete | None = None,
        frame_lengths: Discrete | None = None,
        min_skip: int = 1,
        max_skip: int | None = None,
    ) -> tuple[Tensor, Tensor]:
        given = token_lengths, frame_lengths, min_skip, max_skip
        return cls.run(scores, *checked_bounds(_OP, "skip", scores, *given))

    @staticmethod
    def forward(
        scores: Tensor,
        token_lengths: Tensor | None,
        frame_lengths: Tensor | None,
        min_skip: int,
        max_skip: int | None,
    ) -> tuple[Tensor, Tensor]:
        args = scores, token_lengths, frame_lengths, min_skip, max_skip
        return run_kernel(ops.skip_align.default, args)


_skip_align = wire(SkipAlign)


def skip_align(
    scores: Tensor,
    token_lengths: Discrete | None = None,
    frame_lengths: Discrete | None = None,
    *,
    min_skip: int = 1,
    max_skip: int | None = None,
) -> SkipAlignment:
    """Chooses one frame per token, in order, with the highest total score.

    The first lies among the first `max_skip` frames, and the last is the last frame. Of equally
    good choices it returns the earliest. A sequence with no choice gets the score -inf and frames
    of -1.

    Args:
        scores: (B, N, T), or (N, T): how well token n suits frame t. -inf forbids the pair.
        token_lengths: (B,) tokens per sequence. By default N.
        frame_lengths: (B,) frames per sequence. By default T.
        min_skip: the least distance between consecutive frames. With 0, tokens may share one.
        max_skip: the greatest. By default there is no limit.
    """
    bounds = checked_bounds(_OP, "skip", scores, token_lengths, frame_lengths, min_skip, max_skip)
    unbatched = scores.dim() == 2
    frames, score = _skip_align(scores[None] if unbatched else scores, *bounds)
    return SkipAlignment(frames[0], score[0]) if unbatched else SkipAlignment(frames, score)
