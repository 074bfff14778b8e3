"""The Levenshtein distance between token sequences."""

from typing import Any

import torch
from torch import Tensor

from torchops._arguments import Discrete, as_discrete, as_lengths, check_tensor
from torchops._native import ops
from torchops._wiring.autograd import wire
from torchops._wiring.function import NonDifferentiableFunction
from torchops._wiring.private import run_kernel

_OP = "edit_distance"


class EditDistance(NonDifferentiableFunction):
    """The Function of `torchops.edit_distance`.

    ``apply(hypotheses, references, hypothesis_lengths, reference_lengths)`` returns the distances.
    Every argument gets None.
    """

    op, tensor_count = _OP, 4

    @classmethod
    def apply(
        cls,
        hypotheses: Discrete,
        references: Discrete,
        hypothesis_lengths: Discrete | None = None,
        reference_lengths: Discrete | None = None,
    ) -> Tensor:
        return cls.run(*_checked(hypotheses, references, hypothesis_lengths, reference_lengths))

    @staticmethod
    def forward(
        hypotheses: Tensor,
        references: Tensor,
        hypothesis_lengths: Tensor | None,
        reference_lengths: Tensor | None,
    ) -> Tensor:
        args = hypotheses, references, hypothesis_lengths, reference_lengths
        return run_kernel(ops.edit_distance.default, args)

    @staticmethod
    def fake(hypotheses: Tensor, references: Tensor, *_: Any) -> Tensor:
        beside = references if hypotheses.is_cpu else hypotheses
        return beside.new_empty(hypotheses.shape[:1], dtype=torch.int64)


_edit_distance = wire(EditDistance)


def _as_tokens(name: str, value: Any, words: dict[str, int]) -> Tensor:
    """Pads rows of any lengths with -1. A character is its code point, and `words` numbers the
    longer strings from there on."""

    def number(token: Any) -> Any:
        if not isinstance(token, str):
            return token
        return ord(token) if len(token) == 1 else words.setdefault(token, 0x110000 + len(words))

    if isinstance(value, str):
        value = list(map(ord, value))
    elif isinstance(value, list | tuple):
        rows = [row.tolist() if isinstance(row, Tensor) else row for row in value]
        if rows and all(isinstance(row, list | tuple | str) for row in rows):
            width = max(map(len, rows))
            value = [[*map(number, row), *[-1] * (width - len(row))] for row in rows]
    tokens = as_discrete(_OP, name, value)
    check_tensor(_OP, name, tokens)
    return tokens


def _checked(hypotheses: Discrete, references: Discrete, *lengths: Discrete | None) -> Any:
    words: dict[str, int] = {}
    return (
        _as_tokens("hypotheses", hypotheses, words),
        _as_tokens("references", references, words),
        as_lengths(_OP, "hypothesis_lengths", lengths[0]),
        as_lengths(_OP, "reference_lengths", lengths[1]),
    )


def edit_distance(
    hypotheses: Discrete,
    references: Discrete,
    hypothesis_lengths: Discrete | None = None,
    reference_lengths: Discrete | None = None,
) -> Tensor:
    """The fewest insertions, deletions and substitutions that turn each hypothesis into its
    reference, as (B,) int64. Two flat lists of words are read as pairs of words: for the errors in
    a sentence, see `word_errors`.

    Args:
        hypotheses: (B, L) tokens, or (L,) for one pair. A list may have rows of any lengths, which
            may be strings or lists of words.
        references: likewise, with an L of their own.
        hypothesis_lengths: (B,) tokens per row, which may then have any value. By default a row
            ends at its first negative token (-1, -100).
        reference_lengths: likewise.
    """
    first, second, *lengths = _checked(
        hypotheses, references, hypothesis_lengths, reference_lengths
    )
    if first.dim() == second.dim() == 1:
        return _edit_distance(first[None], second[None], *lengths)[0]
    return _edit_distance(first, second, *lengths)
