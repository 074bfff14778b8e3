"""Decoding while the frames still arrive."""

import sys
import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchops._native import _C
from torchops.text._checks import PREFIX
from torchops.text._language import Language
from torchops.text._scores import (
    PADDING,
    as_scores,
    safe_after_fork,
    unpadded_lengths,
    warn_of_probabilities,
)
from torchops.text.transcript import Transcript, Word, noting


class _Link(NamedTuple):
    word: Word
    before: Any  # the link of the word before, or None
    words: int  # in the transcript, up to and with this one
    letters: int


class _Words(Sequence[Word]):
    """A transcript's words, shared with the transcripts before it and listed only when read."""

    def __init__(self, last: _Link | None, settled: int) -> None:
        """Those that start before the frame `settled` are final."""
        self._last, self._settled = last, settled

    def _backwards(self) -> Iterator[Word]:
        link = self._last
        while link:
            word = link.word
            yield word if word.start < self._settled else noting(Word(*word), final=False)
            link = link.before

    @cached_property
    def _list(self) -> list[Word]:
        return list(self._backwards())[::-1]

    def __len__(self) -> int:
        return self._last.words if self._last else 0

    def __getitem__(self, index: Any) -> Any:
        places = range(len(self))[index]
        if not isinstance(places, range):
            return self[places:][0] if index < 0 else self._list[places]
        if not places or places.start == 0 or places.step != 1:
            return self._list[index]
        # The last few, which a live display reads, cost only their number.
        tail = zip(range(len(self) - places.start), self._backwards(), strict=False)
        return [word for _, word in tail][::-1][: len(places)]

    def __iter__(self) -> Iterator[Word]:
        return iter(self._list)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._list == list(other)

    def __repr__(self) -> str:
        return repr(self._list)

    def __reduce__(self) -> Any:
        return list, (self._list,)


class Stream:
    """One recording's search, made by `CTCDecoder.stream`."""

    def __init__(self, problem: _C.WordDecoding, language: Language) -> None:
        self._search, self._language = _C.WordStream(problem), language
        self._last: _Link | None = None
        self._text = ""
        self._classes = 0  # those of the first chunk
        self._has_frames = False
        self._obstacle: str | None = None
        self._lock = threading.Lock()

    @safe_after_fork
    def push(self, chunk: Tensor) -> Transcript:
        """Takes the next (T, C) frames, and returns what one call on all so far would."""
        scores = as_scores("chunk", chunk, self._language.vocabulary)
        if scores.dim() != 2 or self._classes not in (0, scores.shape[1]):
            shape = f"(T, {self._classes or 'C'})"
            raise ValueError(f"{PREFIX} chunk must have shape {shape}, got {tuple(scores.shape)}")
        frames, self._classes = scores.shape
        if frames and scores[-1, 0].item() == PADDING:
            scores = scores[: unpadded_lengths(scores[None])[0]]
        if not self._has_frames and len(scores):
            warn_of_probabilities("chunk", scores)
            self._has_frames = True
        return self._advance(scores, None)

    def finish(self) -> Transcript:
        """Ends the stream, and returns what one call on all its frames would."""
        classes = self._classes or len(self._language.vocabulary.tokens)
        found = self._advance(torch.empty(0, classes, device="cpu"), "has finished")
        return found._replace(words=list(_Words(self._last, sys.maxsize)))

    def _advance(self, scores: Tensor, then: str | None) -> Transcript:
        with self._lock:
            if self._obstacle:
                raise RuntimeError(f"{PREFIX} this stream {self._obstacle}. Start another")
            self._obstacle = "was cut short in the middle of a chunk"
            [(score, acoustic, lm, first_frame, words, marks)], settled = self._search.push(scores)
            self._revise(first_frame, *self._language.words_of(words, marks))
            self._obstacle = then
            found = Transcript(self._text, score, _Words(self._last, settled))
            return noting(found, acoustic_score=acoustic, lm_score=lm)

    def _revise(self, first_frame: int, words: list[Word], gaps: list[str]) -> None:
        """Replaces the words from `first_frame` on."""
        last = self._last
        while last and last.word.start >= first_frame:
            last = last.before
        count, letters = (last.words, last.letters) if last else (0, 0)
        parts = [self._text[:letters]]
        for word, gap in zip(words, gaps, strict=True):
            parts.append(gap + word.text if last else word.text)
            count, letters = count + 1, letters + len(parts[-1])
            last = _Link(word, last, count, letters)
        self._text, self._last = "".join(parts), last
