"""What the decoder returns. Programs unpack these tuples, so further facts are attributes."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

Result = TypeVar("Result", "Word", "Transcript")


def noting(result: Result, **attributes: Any) -> Result:
    vars(result).update(attributes)
    return result


class _Word(NamedTuple):
    text: str
    start: int
    end: int
    confidence: float


class Word(_Word):
    """It lasts from its first token's first frame, `start`, to the frame after its last token's
    last, `end`. `confidence` is the geometric mean of its tokens' probabilities over their frames.
    In a stream it is `final` once no later frame can change it."""

    final: bool = True

    def _replace(self, **fields: Any) -> "Word":
        return noting(super()._replace(**fields), **vars(self))


class _Transcript(NamedTuple):
    text: str
    score: float
    words: Sequence[Word]


class Transcript(_Transcript):
    """`text` is the `words`, with spaces where the tokens have them. `CTCDecoder` defines the
    `score`. Two of its terms, without their weights, are `acoustic_score` and `lm_score`."""

    acoustic_score: float = math.nan
    lm_score: float = math.nan

    def _replace(self, **fields: Any) -> "Transcript":
        return noting(super()._replace(**fields), **vars(self))


def joined(words: Iterable[Word], gaps: Iterable[str]) -> str:
    """`gaps` are what stands before each word."""
    return "".join([gap + word.text for gap, word in zip(gaps, words, strict=True)]).lstrip(" ")
