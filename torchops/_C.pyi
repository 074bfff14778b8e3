from collections.abc import Sequence

from torch import Tensor

def isa() -> str: ...
def isas() -> list[str]: ...
def set_isa(name: str, /) -> None: ...
def begin_rehearsal(threads: int, /) -> None: ...
def end_rehearsal() -> list[tuple[list[float], list[float]]]: ...
def set_poison(enabled: bool, /) -> None: ...
def is_intel() -> bool: ...
def has_bfloat16_tiles() -> bool: ...
def count_edits(hypothesis: list[int], reference: list[int], /) -> list[int]: ...

# Each transcript's score, the frame from which its words are given, and those words.
_Ranked = list[tuple[float, int, list[tuple[str, int, int, float]]]]

class Language:
    def __init__(
        self,
        tokens: Sequence[tuple[str, bool]],
        blank: int,
        words: list[str],
        log_probs: list[float],
        words_alone: bool,
        model: object,
        cache_size: int,
        foreign: tuple[float, float] | None,
        lifts_hotwords: bool,
        /,
    ) -> None: ...

class WordDecoding:
    def __init__(
        self,
        language: Language,
        hotwords: list[str],
        hotword_bonus: float,
        lm_weight: float,
        word_bonus: float,
        unknown_penalty: float,
        beam_width: int,
        beam_threshold: float,
        n_best: int,
        /,
    ) -> None: ...
    def decode(self, scores: Tensor, lengths: list[int], /) -> list[_Ranked]: ...

class WordStream:
    def __init__(self, problem: WordDecoding, /) -> None: ...
    def push(self, scores: Tensor, /) -> _Ranked: ...
