"""The words of a typed text, and of their spellings the one that a recording favours."""

import itertools
import re
import unicodedata
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from torchops.ops.decode import ctc_greedy_decode
from torchops.text._language import Language, without_signs_around

_DASH = re.compile(r"(?<=\w)[-/\u2010-\u2015]+(?=\w)")
_LONGEST_WORD = 16  # in letters of a script without spaces


class Spelled(NamedTuple):
    word: str  # as typed
    classes: list[int | None]  # at least one. None is spoken but has no token, as with digits


def _as_one(words: list[Spelled]) -> Spelled:
    return Spelled("".join(own.word for own in words), [c for own in words for c in own.classes])


class Speller:
    def __init__(self, language: Language, log_probs: Tensor) -> None:
        self.language, self.vocabulary, self.log_probs = language, language.vocabulary, log_probs

    def words(self, text: str) -> tuple[list[Spelled], list[str]]:
        """And what stands before each."""
        runs, words, gaps = text.split(), [], []
        spelled = {run: self._words_of(run) for run in set(runs)}
        for run in runs:
            words += spelled[run]
            gaps += [self.vocabulary.separator] + [""] * (len(spelled[run]) - 1)
        return words, gaps

    def _words_of(self, run: str) -> list[Spelled]:
        """Of a text without spaces."""
        parts = self.vocabulary.split(run)
        if len(parts) == 1 or self.language.pronounced(run):
            return [self._word(run)]
        if self.language.pronunciations:
            return [
                self._word(own.word) for own in self._regrouped([Spelled(p, []) for p in parts])
            ]
        words = self._at_edges_of_tokens(parts)
        return self._regrouped(words) if self.language.regroups else words

    def _word(self, word: str) -> Spelled:
        ways: list[list[int | None]] = [list(own.classes) for own in self.language.pronounced(word)]
        ways = ways or [
            [c for part in self._parts(own) for c in self._spell(part)]
            for own in self.vocabulary.approximations(word)
        ]
        return Spelled(word, min(ways, key=self._doubt) if ways[1:] else ways[0])

    def _at_edges_of_tokens(self, parts: list[str]) -> list[Spelled]:
        """A token may span several parts, which are then one word."""
        spellings = [self.vocabulary.approximations(part)[0] for part in parts]
        classes, words = deque(self._spell("".join(spellings))), list[Spelled]()
        owed = 0  # the bytes of the parts so far, less those of their tokens
        for part, spelling in zip(parts, spellings, strict=True):
            runs, own, is_at_edge = self._runs(spelling), Spelled(part, []), owed == 0
            owed += sum(len(text.encode()) for is_spellable, text in runs if is_spellable)
            has_gap = not all(is_spellable for is_spellable, _ in runs)
            while classes and (owed > 0 or (has_gap and classes[0] is None)):
                own.classes.append(c := classes.popleft())
                owed -= 0 if c is None else len(self.vocabulary.tokens[c].data)
            if words and not (is_at_edge and own.classes and words[-1].classes):
                own = _as_one([words.pop(), own])
            words.append(own)
        words[-1].classes.extend(classes)
        return words

    def _regrouped(self, parts: list[Spelled]) -> list[Spelled]:
        """Into the longest known words, from the left."""
        words, begin = [], 0
        while begin < len(parts):
            ends = range(min(begin + _LONGEST_WORD, len(parts)), begin + 1, -1)
            known = (end for end in ends if self._is_known(_as_one(parts[begin:end]).word))
            words.append(_as_one(parts[begin : (end := next(known, begin + 1))]))
            begin = end
        return words

    def _is_known(self, word: str) -> bool:
        spellings = self.vocabulary.spellings(without_signs_around(word))
        return any(map(self.language.knows, spellings)) or bool(self.language.pronounced(word))

    def _doubt(self, classes: list[int | None]) -> tuple[bool, float]:
        tokens = [c for c in classes if c is not None]
        data = self.vocabulary.data_of(tokens)
        return data not in self._heard_text, sum(map(self._cost, tokens)) - len(tokens)

    def _cost(self, c: int) -> float:
        """Word pieces can spell a text in many ways. This favours those that score best anywhere in
        the recording, and then the fewest."""
        return 1 - self._evidence[c] if len(self.log_probs) else 1

    @cached_property
    def _evidence(self) -> list[float]:
        return self.log_probs.amax(0).clamp(-30).tolist()

    @cached_property
    def _best_path(self) -> list[int]:
        found = ctc_greedy_decode(self.log_probs, blank=self.vocabulary.blank)
        return found.tokens[: int(found.lengths)].tolist()

    @cached_property
    def _heard_text(self) -> bytes:
        return self.vocabulary.data_of(self._best_path)

    @cached_property
    def _heard(self) -> dict[bytes, list[int]]:
        """The tokens of each word on the best path."""
        tokens, words = self.vocabulary.tokens, [list[int]()]
        for c in self._best_path:
            words += [[]] if tokens[c].starts_word else []
            if tokens[c].text or (self.vocabulary.has_pieces and tokens[c].starts_word):
                words[-1].append(c)
            words += [[]] if tokens[c].ends_word else []
        return {self.vocabulary.data_of(word): word for word in words}

    def _parts(self, spelling: str) -> list[str]:
        """Word pieces that lack the dash write "ill-disposed" as two words, unless heard as one."""
        letters, marked = self.vocabulary.letters, self.vocabulary.pieces_mark_words
        if not marked or any(map(letters.issuperset, _DASH.findall(spelling))):
            return [spelling]
        joined = "".join(filter(letters.__contains__, spelling)).encode()
        return [spelling] if joined in self._heard else _DASH.split(spelling)

    def _runs(self, spelling: str) -> list[tuple[bool, str]]:
        """Those of letters with tokens, and of others. Punctuation without a token is skipped."""
        letters, can_spell = self.vocabulary.letters, self.vocabulary.can_spell

        def is_spoken(letter: str) -> bool:
            kind = unicodedata.category(letter)[0]
            return kind in "LNS" or letter == "*" or (kind == "M" and can_spell(letter))

        def has_token(letter: str) -> bool:
            return letter in letters or (letter != "*" and can_spell(letter))

        kept = [letter for letter in spelling if letter in letters or is_spoken(letter)]
        return [(own, "".join(run)) for own, run in itertools.groupby(kept, has_token)]

    def _spell(self, spelling: str) -> Iterator[int | None]:
        vocabulary, runs = self.vocabulary, [] if spelling == "*" else self._runs(spelling)
        if not runs:
            yield None
        for k, (spellable, text) in enumerate(runs):
            if not spellable:
                yield None
            elif k == 0 and text.encode() in self._heard:
                yield from self._heard[text.encode()]
            else:
                # A tokenizer may or may not mark the start of a script without spaces.
                opens = None if vocabulary.is_unspaced(text[0]) else k == 0
                closes = None if vocabulary.is_unspaced(text[-1]) else k == len(runs) - 1
                classes = vocabulary.tokenize(text, self._cost, opens, closes)
                for c, run in itertools.groupby(classes):
                    yield from [None] if c is None else run
