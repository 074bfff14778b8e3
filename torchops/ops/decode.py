"""From a CTC model's scores to token sequences."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchops._arguments import Discrete, as_int64, as_lengths, check_tensor
from torchops._native import ops
from torchops._wiring.autograd import wire
from torchops._wiring.function import NonDifferentiableFunction
from torchops._wiring.private import register_namedtuple, run_kernel


class Decoded(NamedTuple):
    """Beam search adds an `n_best` axis after B. Unbatched scores leave B out."""

    tokens: Tensor  # (B, T), -1 on padding
    lengths: Tensor  # (B,)
    frames: Tensor  # (B, T): each token's first frame, -1 on padding
    score: Tensor  # (B,) log-probabilities, in float32 at least


# So that an exported program that returns one can be saved.
register_namedtuple(Decoded, serialized_type_name="torchops.Decoded")


def _fake(log_probs: Tensor, batch_first: bool, *n_best: int) -> tuple[Tensor, ...]:
    batch, frames, _ = (log_probs if batch_first else log_probs.transpose(0, 1)).shape
    tokens = log_probs.new_empty((batch, *n_best, frames), dtype=torch.int64)
    lengths = tokens.new_empty((batch, *n_best))
    score = torch.empty_like(lengths, dtype=torch.promote_types(log_probs.dtype, torch.float32))
    return tokens, lengths, torch.empty_like(tokens), score


class CTCGreedyDecode(NonDifferentiableFunction):
    """The Function of `torchops.ctc_greedy_decode`.

    ``apply(log_probs, input_lengths, blank, batch_first)`` returns ``tokens, lengths, frames,
    score``. Every argument gets None.
    """

    op, tensor_count = "ctc_greedy_decode", 2

    @classmethod
    def apply(
        cls,
        log_probs: Tensor,
        input_lengths: Discrete | None = None,
        blank: int = 0,
        batch_first: bool = False,
    ) -> tuple[Tensor, ...]:
        return cls.run(log_probs, *_checked(cls.op, log_probs, input_lengths, blank), batch_first)

    @staticmethod
    def forward(
        log_probs: Tensor, input_lengths: Tensor | None, blank: int, batch_first: bool
    ) -> tuple[Tensor, ...]:
        batch = log_probs, input_lengths, blank, batch_first
        return run_kernel(ops.ctc_greedy_decode.default, batch)

    @staticmethod
    def fake(log_probs: Tensor, lengths: Any, blank: int, batch_first: bool) -> Any:
        return _fake(log_probs, batch_first)


class CTCBeamSearch(NonDifferentiableFunction):
    """The Function of `torchops.ctc_beam_search`.

    ``apply(log_probs, input_lengths, blank, batch_first, beam_width, n_best, beam_threshold)``
    returns ``tokens, lengths, frames, score``. Every argument gets None.
    """

    op, tensor_count = "ctc_beam_search", 2

    @classmethod
    def apply(
        cls,
        log_probs: Tensor,
        input_lengths: Discrete | None = None,
        blank: int = 0,
        batch_first: bool = False,
        beam_width: int = 16,
        n_best: int = 1,
        beam_threshold: float = math.inf,
    ) -> tuple[Tensor, ...]:
        beam = _checked_beam(beam_width, n_best, beam_threshold)
        return cls.run(
            log_probs, *_checked(cls.op, log_probs, input_lengths, blank), batch_first, *beam
        )

    @staticmethod
    def forward(
        log_probs: Tensor,
        input_lengths: Tensor | None,
        blank: int,
        batch_first: bool,
        beam_width: int,
        n_best: int,
        beam_threshold: float,
    ) -> tuple[Tensor, ...]:
        batch = log_probs, input_lengths, blank, batch_first
        return run_kernel(ops.ctc_beam_search.default, (*batch, beam_width, n_best, beam_threshold))

    @staticmethod
    def fake(log_probs: Tensor, lengths: Any, blank: int, batch_first: bool, *beam: Any) -> Any:
        _, n_best, _ = beam
        return _fake(log_probs, batch_first, n_best)


_greedy_decode, _beam_search = wire(CTCGreedyDecode), wire(CTCBeamSearch)


def _checked(
    op: str, log_probs: Tensor, input_lengths: Discrete | None, blank: int
) -> tuple[Tensor | None, int]:
    check_tensor(op, "log_probs", log_probs)
    return as_lengths(op, "input_lengths", input_lengths), as_int64(op, "blank", blank)


def _checked_beam(width: int, n_best: int, threshold: float) -> tuple[int, int, float]:
    op = "ctc_beam_search"
    if not isinstance(threshold, int | float | torch.SymFloat):
        raise TypeError(f"torchops.{op}: beam_threshold must be a number, got {threshold!r}")
    return as_int64(op, "beam_width", width), as_int64(op, "n_best", n_best), threshold


def _decode(
    op: str,
    native: Callable[..., Any],
    log_probs: Tensor,
    input_lengths: Discrete | None,
    blank: int,
    batch_first: bool,
    *options: float,
) -> Decoded:
    lengths, blank = _checked(op, log_probs, input_lengths, blank)
    if log_probs.dim() == 2:
        return Decoded(
            *[field[0] for field in native(log_probs[None], lengths, blank, True, *options)]
        )
    return Decoded(*native(log_probs, lengths, blank, batch_first, *options))


def ctc_greedy_decode(
    log_probs: Tensor,
    input_lengths: Discrete | None = None,
    blank: int = 0,
    *,
    batch_first: bool = False,
) -> Decoded:
    """Takes each frame's best class, merges repeats and drops blanks.

    The score is that one path's log-probability.

    Args:
        log_probs: (T, B, C) logits or log-probabilities; (B, T, C) with `batch_first`; or (T, C).
        input_lengths: (B,) frames per sequence. By default T.
        blank: the blank's class. A negative one counts from the last.
    """
    return _decode(
        "ctc_greedy_decode", _greedy_decode, log_probs, input_lengths, blank, batch_first
    )


def ctc_beam_search(
    log_probs: Tensor,
    input_lengths: Discrete | None = None,
    blank: int = 0,
    *,
    beam_width: int = 16,
    n_best: int = 1,
    beam_threshold: float = math.inf,
    batch_first: bool = False,
) -> Decoded:
    """The likeliest token sequences by prefix beam search, best first. It runs on the CPU.

    A score sums over the sequence's paths that stayed in the beam, and its frames are those of the
    likeliest of them. Other arguments are as for `ctc_greedy_decode`.

    Args:
        beam_width: the prefixes kept after each frame.
        n_best: the results per sequence. Any that are lacking have length 0 and the score -inf.
        beam_threshold: also drops prefixes whose log-probability is this far below the best.
    """
    beam = _checked_beam(beam_width, n_best, beam_threshold)
    return _decode(
        "ctc_beam_search", _beam_search, log_probs, input_lengths, blank, batch_first, *beam
    )
