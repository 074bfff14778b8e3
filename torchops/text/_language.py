"""Puts a vocabulary, a language model and lists of words into the form that the search reads."""

import itertools
import math
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torchops._native import _C
from torchops.text import ngrams
from torchops.text._checks import PREFIX, as_weight, some, warn
from torchops.text._units import check_fit, token_numbers
from torchops.text.language_model import LanguageModel
from torchops.text.lexicon import Entry, read_entries
from torchops.text.scripts import Edge
from torchops.text.tokens import Token
from torchops.text.transcript import Word
from torchops.text.vocabulary import Vocabulary, some_combinations

_LARGEST_ALPHABET = 32  # so that one clear token always pays for itself
_END_OF_PHONEME = "\x1f"


def _folded(word: str) -> str:
    return unicodedata.normalize("NFC", word).casefold()


def without_signs_around(word: str) -> str:
    return word.strip("".join(c for c in set(word) if unicodedata.category(c)[0] == "P"))


class Language:
    def __init__(
        self,
        vocabulary: Vocabulary,
        model: Any,
        known_words: list[str] | None,
        lexicon: list[str] | None,
        cache_size: int,
        unit: str | None,
    ) -> None:
        self.vocabulary, self.has_lexicon = vocabulary, lexicon is not None
        known = [] if known_words is None else read_entries("known_words", known_words, vocabulary)
        listed = known if lexicon is None else read_entries("lexicon", lexicon, vocabulary)
        listed = self._keeping_phonemes_apart(listed)
        self._note_pronunciations(listed)

        # The search's words: each one's spelling, log-probability without context, and number.
        spellings = [entry.spelling for entry in listed]
        words = spellings, [-math.log(len(listed) or 1)] * len(listed), list(range(len(listed)))
        self._names = [entry.word for entry in listed]  # by number, for a model in Python
        self._token_numbers: Mapping[int, int] = {}
        self._foreign: tuple[float, float, int] | None = None
        self._lacks_unknown = False
        self.model: Any = model
        if isinstance(model, str | os.PathLike) or hasattr(model, "BaseScore"):
            words = self._adopt(ngrams.read(model), listed, unit) or words
        elif model is not None and (
            not isinstance(model, LanguageModel) or isinstance(model, type)
        ):
            raise TypeError(
                f"{PREFIX} language_model must be a path, or an object with the methods start, "
                f"score and end, got {model!r}"
            )
        elif model is not None and unit == "token":
            self._names = [token.name for token in vocabulary.tokens]
            self._token_numbers = {c: c for c in range(len(self._names))}

        self.has_words = bool(words[0])
        # Without any mark of a word's end, pronunciations are all that tells.
        self.parts_by_lexicon = bool(self.pronunciations) and not vocabulary.marks_words
        self.regroups = self.parts_by_lexicon or (self.has_words and not vocabulary.separator)
        self.regroups |= bool(vocabulary.scripts) and any(map(vocabulary.is_unspaced, words[0]))
        self.native = _C.Language(
            self._spelling(),
            *words,
            self.has_lexicon,
            self.model,
            self._names,
            cache_size,
            bool(self._token_numbers),
            self._foreign,
            self._lacks_unknown and self.has_words,
        )

    def _keeping_phonemes_apart(self, listed: list[Entry]) -> list[Entry]:
        """N G is not NG. So under a lexicon of phonemes, a mark follows each token's text."""
        vocabulary = self.vocabulary
        has_pieces = vocabulary.pieces_mark_words or vocabulary.scripts
        is_marked = self.has_lexicon and not has_pieces and any(own.classes for own in listed)
        self._mark = _END_OF_PHONEME * is_marked
        if not is_marked:
            return listed
        marked = []
        for word, spelling, classes in listed:
            if not classes:
                word, classes = (
                    spelling,
                    tuple(c for c in vocabulary.tokenize(spelling) if c is not None),
                )
            marked.append(Entry(word, self.spelling_of(classes), classes))
        return marked

    def spelling_of(self, classes: Iterable[int]) -> str:
        tokens = map(self.vocabulary.tokens.__getitem__, classes)
        return b"".join(map(self._data, tokens)).decode(errors="replace")

    def _data(self, token: Token) -> bytes:
        return token.data + self._mark.encode() if token.text else b""

    def _note_pronunciations(self, listed: list[Entry]) -> None:
        self.pronunciations: dict[str, list[Entry]] = {}  # by folded word
        self.renamed: dict[tuple[str, int], str] = {}  # by spelling, and place among its words
        alike: dict[str, int] = defaultdict(int)
        for entry in listed if any(entry.classes for entry in listed) else ():
            if entry.classes:
                self.pronunciations.setdefault(_folded(entry.word), []).append(entry)
                self.renamed[entry.spelling, alike[entry.spelling]] = entry.word
            alike[entry.spelling] += 1

    def _spelling(self) -> _C.Spelling:
        vocabulary = self.vocabulary
        tokens = [
            (
                self._data(token),
                vocabulary.front(token),
                token.ends_word,
                self._token_numbers.get(c, -1),
            )
            for c, token in enumerate(vocabulary.tokens)
        ]
        joints = [[vocabulary.joint(a, b, self.regroups) for b in Edge] for a in Edge]
        return _C.Spelling(tokens, vocabulary.blank, joints, vocabulary.scripts)

    def _adopt(
        self, file: ngrams.NGramFile, listed: list[Entry], unit: str | None
    ) -> tuple[list[str], list[float], list[int]] | None:
        """The search's words, unless the file is a model of tokens."""
        vocabulary, unknown = self.vocabulary, file.words.index(ngrams.UNKNOWN)
        self.model, is_binary = file.model, isinstance(file.model, ngrams.KenLM)
        self._unknown = unknown
        self._names = file.words if is_binary else []
        if numbers := token_numbers(file, vocabulary, unit):
            heard = (c for c, token in enumerate(vocabulary.tokens) if token.text)
            self._token_numbers = dict.fromkeys(heard, unknown) | numbers
            return None

        self._lacks_unknown = file.log_probs[unknown] < ngrams.NEVER
        if self._lacks_unknown:
            warn(f"{file.path} has no <unk>, so a word that it lacks is all but ruled out")
        if is_binary and len(file.words) == 1:
            if not listed:
                warn(
                    f"{file.path} does not list its words. The search does better with known_words"
                )
            self._names = [entry.word for entry in listed]
            log_probs = list(map(self.model.log_prob, self._names))
            return [entry.spelling for entry in listed], log_probs, list(range(len(listed)))

        # Of words that become the same, such as "us" and "US", the likeliest stands for all.
        ranked = sorted(range(len(file.words)), key=file.log_probs.__getitem__, reverse=True)
        ranked = [number for number in ranked if file.words[number] not in ngrams.MARKERS]
        own: dict[str, int] = {}
        for number in ranked:
            for spelling in vocabulary.exact_spellings(file.words[number]):
                own.setdefault(spelling, number)
        by_word = {_folded(file.words[number]): number for number in reversed(ranked) if listed}
        pairs = []
        for word, spelling, classes in listed:
            by_letters = unknown if classes else own.get(spelling, unknown)
            pairs.append((spelling, by_word.get(_folded(word), by_letters)))
        check_fit(file, len(own) if not self.pronunciations else len(ranked), unit)
        if not self.has_lexicon:
            taken = {entry.spelling for entry in listed}
            pairs += [pair for pair in own.items() if pair[0] not in taken]
            draw = -math.log(min(len(vocabulary.letters), _LARGEST_ALPHABET) + 1)
            self._foreign = file.log_probs[unknown], draw, unknown
        spellings, found = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        return spellings, [file.log_probs[number] for number in found], found

    def words_of(self, found: list[Any], marks: list[int]) -> tuple[list[Word], list[str]]:
        """The words that the search reports, and what stands before each."""
        words, separator = list(map(Word._make, found)), self.vocabulary.separator
        if self.renamed:
            names = (
                self.renamed.get((w.text, mark // 2), w.text)
                for w, mark in zip(words, marks, strict=True)
            )
            words = [word._replace(text=name) for word, name in zip(words, names, strict=True)]
        gaps = " " * self.parts_by_lexicon, separator
        return words, [gaps[mark % 2] for mark in marks]

    def knows(self, spelling: str) -> bool:
        return bool(self.native.numbers(spelling))

    def pronounced(self, word: str) -> list[Entry]:
        if not (listed := self.pronunciations):
            return []
        return listed.get(_folded(word)) or listed.get(_folded(without_signs_around(word)), [])

    def _spellings_of_hotword(self, word: str) -> list[str]:
        vocabulary = self.vocabulary
        spellings = [own.spelling for own in self.pronounced(word)] or vocabulary.spellings(word)
        if not self.has_lexicon or not vocabulary.separator:
            return spellings
        # In a script without spaces, one typed word may be several of the lexicon's.
        return [own for own in spellings if self.knows(own) or vocabulary.is_unspaced(own)]

    def hotwords(self, weights: Mapping[str, Any]) -> dict[str, float]:
        """As the search will meet them. Punctuation that the vocabulary lacks parts words."""
        vocabulary, usable, unusable = self.vocabulary, dict[str, float](), []
        for phrase, weight in weights.items():
            bonus = as_weight(f"the weight of {phrase!r} in hotwords", weight)
            readings = {
                tuple(phrase.split()),
                tuple(p for w in phrase.split() for p in self._parts(w)),
            }
            ways = [
                some_combinations(list(map(self._spellings_of_hotword, own))) for own in readings
            ]
            found = [own for way in itertools.chain(*ways) for own in vocabulary.as_hotwords(way)]
            usable |= dict.fromkeys(found, bonus)
            unusable += [phrase] * (not found)
        if unusable:
            lack = "the lexicon lacks" if self.has_lexicon else "the vocabulary cannot spell"
            warn(f"{lack} the hotwords {some(unusable)}")
        return usable

    def _parts(self, word: str) -> list[str]:
        if self.pronounced(word):
            return [word]

        def is_kept(letter: str) -> bool:
            near = self.vocabulary.approximations(letter)[0]
            return unicodedata.category(letter)[0] in "LMN" or self.vocabulary.letters >= set(near)

        return "".join(letter if is_kept(letter) else " " for letter in word).split()

    def log_prob(self, words: Iterable[tuple[str, str, int]], classes: Sequence[int]) -> float:
        """The language model's, of a sentence: as each word, its spelling and how many tokens that
        has, and as the tokens' classes."""
        model, total = self.model, 0.0
        state = model.start()

        def ask(word: int | str) -> float:
            nonlocal state
            is_named = isinstance(word, int) and not isinstance(model, _C.NGrams)
            log_prob, state = model.score(state, self._names[int(word)] if is_named else word)
            return float(log_prob)

        if self._token_numbers:
            total = sum(ask(self._token_numbers[c]) for c in classes if c in self._token_numbers)
        for word, spelling, tokens in () if self._token_numbers else words:
            if numbers := self.native.numbers(spelling):
                meant = {own.word for own in self.pronounced(word)}
                alike = (
                    n for k, n in enumerate(numbers) if self.renamed.get((spelling, k)) in meant
                )
                total += ask(next(alike, numbers[0]))
            elif self._foreign:
                total += min(ask(self._foreign[2]), self._foreign[1] * (tokens + 1))
            else:
                total += ask(self._unknown if isinstance(model, _C.NGrams) else spelling)
        return total + float(model.end(state))
