"""The one account of spelling: how tokens join into words, and how a typed word maps onto tokens.

The search, the lists of words, the hotwords and `align` all go by it. A *spelling* is a word as the
tokens write it.
"""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial

from torchops.text.scripts import ANY_WITHOUT_SPACES, WITHOUT_SPACES, Edge, front_of, script_of
from torchops.text.tokens import Token

JOINS, PARTS, JOINS_KNOWN = 1, 2, 4  # see Joint in words/spelling.h
_APOSTROPHES = dict.fromkeys("'\u2019\u02bc", "'\u2019\u02bc")
_TURKISH_CASES = {"\u0130": "i", "i": "\u0130"}
_FINAL_SIGMA = re.compile(r"(?<=\w)\u03a3(?!\w)")
_MOST_COMBINATIONS = 256
_nfc, _nfd = partial(unicodedata.normalize, "NFC"), partial(unicodedata.normalize, "NFD")


def some_combinations(choices: Sequence[Sequence[str]]) -> list[tuple[str, ...]]:
    """All, unless they are very many. Those that choose alike everywhere come first."""
    ranks = range(max(map(len, choices)) if choices and all(choices) else 0)
    alike = [tuple(own[min(rank, len(own) - 1)] for own in choices) for rank in ranks]
    others = itertools.islice(itertools.product(*choices), _MOST_COMBINATIONS) if alike else ()
    return list(dict.fromkeys([*alike, *others]))


class _Translation(dict[int, str]):
    """A table for str.translate that fills itself."""

    def __init__(self, rule: Callable[[str], str]) -> None:
        self.rule = rule

    def __missing__(self, code: int) -> str:
        return self.setdefault(code, self.rule(chr(code)))


class Vocabulary:
    def __init__(self, tokens: Sequence[Token], blank: int, separator: str) -> None:
        """Without a `separator` each token is a word."""
        self.tokens, self.blank, self.separator = tokens, blank, separator
        # Silent tokens at the end, such as a <s> that was added later, need no class.
        self.fewest_classes = 1 + max(blank, *(c * (not t.is_silent) for c, t in enumerate(tokens)))
        texts = "".join(token.text for token in tokens if not token.is_fallback)
        self.letters = frozenset(letter for letter in texts if letter.isprintable()) - {" "}
        self.letters |= {"\u200c", "\u200d"} & set(texts)  # Persian and Indic words have these
        self._bytes = {token.data for token in tokens if len(token.data) == 1}
        self._has_bytes = any(byte >= b"\x80" for byte in self._bytes)
        self.has_pieces = any(token.starts_word and token.text for token in tokens)
        self.has_closers = any(token.ends_word for token in tokens)
        self.pieces_mark_words = self.has_pieces or self.has_closers
        self.delimiters = [c for c, token in enumerate(tokens) if token.is_delimiter]
        self._nearest = _Translation(self._nearest_letters)
        self._unaccented = _Translation(self._unaccented_letters)

        self.scripts = WITHOUT_SPACES if self._has_bytes or self.is_unspaced(texts) else []
        # A model that was taught a delimiter parts its ideographs into words by itself.
        has_delimiter = any(tokens[c].name != "▁" for c in self.delimiters) and not self.has_pieces
        self._parts_ideographs = not has_delimiter

    # How tokens join into words.

    def front(self, token: Token) -> Edge:
        if token.starts_word:
            return Edge.SPACE
        return front_of(token.text) if token.text else Edge.LETTER

    def joint(self, before: Edge, front: Edge, regroups: bool = False) -> int:
        """How a token may follow a text. Where no space tells, known words may `regroup` it."""
        if front == Edge.SPACE or before == Edge.CLOSED:
            return PARTS
        if before in (Edge.SPACE, Edge.INSIDE) or (front == Edge.INSIDE and self.separator):
            return JOINS
        front = before if front == Edge.UNSURE else front
        stands_alone = not self.separator or (front == Edge.IDEOGRAPH and self._parts_ideographs)
        if front != before or stands_alone:
            return PARTS | JOINS_KNOWN * regroups
        return JOINS | PARTS * (regroups and (front != Edge.LETTER or not self.marks_words))

    @cached_property
    def marks_words(self) -> bool:
        return bool(self.delimiters) or self.pieces_mark_words

    def is_unspaced(self, text: str) -> bool:
        """Whether any letter is of a script without spaces."""
        return bool(ANY_WITHOUT_SPACES.search(text))

    def split(self, typed: str) -> list[str]:
        """The words of a text without spaces, as the search would part them without known words.
        Punctuation stays with its neighbour."""
        if self.separator and not self.is_unspaced(typed):
            return [typed]
        words, before = [""], Edge.SPACE
        for letter in typed:
            if letter.isalnum() or letter == "*" or letter in self.letters:
                words += [""] * (self.joint(before, front_of(letter)) == PARTS)
                before = script_of(letter)
            words[-1] += letter
        return words

    def as_hotwords(self, words: Sequence[str]) -> set[str]:
        """As the search may show a phrase: each letter of a script without spaces is a word."""
        phrases = {" ".join(words)}
        if not self.separator:  # and so is each token, unless it is part of a known word
            classes = (c for word in words for c in self.tokenize(word, opens=None, closes=None))
            phrases.add(" ".join(self.spelling_of([c]) for c in classes if c is not None))
        return {
            re.sub(" +", " ", ANY_WITHOUT_SPACES.sub(r" \g<0> ", own)).strip(" ") for own in phrases
        } - {""}

    def data_of(self, classes: Iterable[int]) -> bytes:
        return b"".join(self.tokens[c].data for c in classes)

    def spelling_of(self, classes: Iterable[int]) -> str:
        return self.data_of(classes).decode(errors="replace")

    # How a typed word maps onto tokens.

    def can_spell(self, word: str) -> bool:
        if self.letters.issuperset(word):
            return True
        lacking = "".join(set(word) - self.letters).encode(errors="replace")
        return all(bytes([byte]) in self._bytes for byte in lacking)

    def _nearest_letters(self, letter: str) -> str:
        cases = [letter, letter.upper(), _TURKISH_CASES.get(letter, letter), letter.lower()]
        forms = [*cases, letter.casefold(), *map(_nfd, cases), *_APOSTROPHES.get(letter, "")]
        found = next((form for form in forms if self.letters.issuperset(form)), None)
        return found or (self._recase(letter) if self._has_bytes else letter)

    @cached_property
    def _recase(self) -> Callable[[str], str]:
        """To the vocabulary's case, if it has only one."""
        letters = "".join(self.letters)
        return str.lower if letters.islower() else str.upper if letters.isupper() else str

    def _unaccented_letters(self, letter: str) -> str:
        if self.can_spell(letter):
            return letter
        parts = unicodedata.normalize("NFKD", letter.casefold()).translate(self._nearest)
        return "".join(part for part in parts if not unicodedata.combining(part))

    @cached_property
    def _doubts(self) -> dict[str, list[str]]:
        """What is typed in place of more than one spelling, such as I for i and the dotless one, or
        SS for ss and the sharp s; or in place of one that no single letter leads to."""
        others = defaultdict(list)
        for letter in sorted(self.letters - {"\u03c2"}):
            cases = {letter.upper(), letter.lower(), _TURKISH_CASES.get(letter, letter)}
            for typed in {_nfc(case) for case in cases if not self.letters.issuperset(case)}:
                others[typed].append(letter)
            others[_nfc(letter)] += filter(self.letters.issuperset, (letter, _nfd(letter)))
        doubts = {}
        for typed, spellings in others.items():
            usual = typed.translate(self._nearest)
            spellings = list(dict.fromkeys([usual] * self.letters.issuperset(usual) + spellings))
            if spellings != [usual]:
                doubts[typed] = spellings
        return doubts

    @cached_property
    def _doubtful(self) -> re.Pattern[str]:
        longest_first = sorted(self._doubts, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def _respell(self, word: str) -> list[str]:
        word = _nfc(word)
        if "\u03a3" in word and "\u03a3" not in self.letters and "\u03c2" in self.letters:
            word = _FINAL_SIGMA.sub("\u03c2", word)
        if len(parts := self._doubtful.split(word)) == 1:
            return [word.translate(self._nearest)]
        choices = [
            self._doubts[part] if k % 2 else [part.translate(self._nearest)]
            for k, part in enumerate(parts)
        ]
        return ["".join(way) for way in some_combinations(choices)]

    def exact_spellings(self, word: str) -> list[str]:
        """In the vocabulary's case, with its apostrophe and its form of accents. The usual one
        comes first, and there is none if it lacks a letter."""
        return list(filter(self.can_spell, self._respell(word)))

    def approximations(self, word: str) -> list[str]:
        """The same, also without the accents that it lacks. Other letters that it lacks stay."""
        spellings = [spelling.translate(self._unaccented) for spelling in self._respell(word)]
        if self._has_bytes and self._recase is str.lower:  # they spell letters that no token shows
            spellings += (
                word.lower(),
                word.replace("I", "\u0131").lower(),
                word.replace("SS", "ß").lower(),
            )
        return list(dict.fromkeys(spellings + [word] * (self._has_bytes and not word.isascii())))

    def spellings(self, word: str) -> list[str]:
        return [own for own in self.approximations(word) if own and self.can_spell(own)]

    @cached_property
    def _by_name(self) -> dict[str, int]:
        return {token.name: c for c, token in reversed(list(enumerate(self.tokens))) if token.name}

    def class_of(self, name: str) -> int | None:
        """Of a token as a file names it, perhaps in the other case."""
        forms = name, _nfc(name), name.upper(), name.lower()
        found = next((self._by_name[form] for form in forms if form in self._by_name), None)
        if found is None and self.delimiters and name.lower() in ("|", "▁", "<space>", "<sp>"):
            return self.delimiters[0]
        return found

    @cached_property
    def _by_data(self) -> dict[bytes, list[int]]:
        classes: dict[bytes, list[int]] = defaultdict(list)
        for c, token in enumerate(self.tokens):
            classes[token.data] += [c] * bool(token.text)
        return dict(classes)

    @cached_property
    def _longest(self) -> int:
        return max(map(len, self._by_data))

    def tokenize(
        self,
        spelling: str,
        cost: Callable[[int], float] = lambda _: 1,
        opens: bool | None = True,
        closes: bool | None = True,
    ) -> list[int | None]:
        """The cheapest classes, with None for each byte that has no token. Where the vocabulary
        marks words, the first one `opens` a word and the last `closes` it; None is either."""
        misplaced, unspelled, data = 1e3, 1e6, spelling.encode(errors="replace")
        opens, closes = opens and self.has_pieces, closes and self.has_closers
        best: list[tuple[float, list[int | None]]] = [(0, [])]
        for end in range(1, len(data) + 1):
            ways = [(best[-1][0] + unspelled, [*best[-1][1], None])]
            for begin in range(max(end - self._longest, 0), end):
                total, before = best[begin]
                wanted = opens if begin == 0 else False, closes if end == len(data) else False
                for c in self._by_data.get(data[begin:end], ()):
                    token = self.tokens[c]
                    marks = zip(wanted, (token.starts_word, token.ends_word), strict=True)
                    faults = sum(mark is not None and mark != own for mark, own in marks)
                    ways.append((total + cost(c) + misplaced * faults, [*before, c]))
                    if wanted[0] and not token.starts_word and self.delimiters:
                        space = self.delimiters[0]
                        ways.append((cost(space) + cost(c) + misplaced * (faults - 1), [space, c]))
            best.append(min(ways, key=lambda way: way[0]))
        return best[-1][1]
