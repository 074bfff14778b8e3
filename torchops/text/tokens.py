"""From the names of a model's classes to what each one spells, by its tokenizer's convention."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from torchops._arguments import as_int
from torchops.text._checks import OP, PREFIX
from torchops.text.scripts import Edge, script_of

_SPECIAL = re.compile(r"<\S+>|\[\S+\]")
_BYTE = re.compile(r"<0x([0-9a-f]{2})>", re.IGNORECASE)
_SPACE = re.compile(r"<space>|\[space\]", re.IGNORECASE)
_BLANK = re.compile(r"[<\[](blank|blk|ctc_blank|pad|eps|epsilon|b)[>\]]|BLANK|PAD|", re.IGNORECASE)
_STANDS_FOR_BLANK = {
    "",
    "blank",
    "blk",
    "pad",
    "sil",
    "eps",
    *"_-*#~\u03b5\u03f5\u2205",
}  # as class 0
_UNKNOWNS = "<unk>", "[unk]"

# Byte-level BPE writes a printable byte of Latin-1 as itself, and the others in turn from U+0100.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE}
_BYTE_OF |= {chr(0x100 + k): byte for k, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))}


class Token(NamedTuple):
    """A delimiter has no text and starts a word. A token that does neither counts as a blank.
    Bytes that are no whole letter stand in `text` as Python's surrogates for them."""

    text: str
    starts_word: bool
    ends_word: bool = False
    name: str = ""

    @property
    def data(self) -> bytes:
        return self.text.encode(errors="surrogateescape")

    @property
    def is_silent(self) -> bool:
        return not self.text and not self.starts_word

    @property
    def is_delimiter(self) -> bool:
        return not self.text and self.starts_word

    @property
    def is_fallback(self) -> bool:
        return bool(_BYTE.fullmatch(self.name))


def in_class_order(vocabulary: Iterable[str] | Mapping[str, int]) -> list[str]:
    if not isinstance(vocabulary, Iterable) or isinstance(vocabulary, set | frozenset):
        raise TypeError(f"{PREFIX} vocabulary must be a list or a dict, got {vocabulary!r}")
    if isinstance(vocabulary, str) and vocabulary.endswith((".json", ".txt")):
        raise TypeError(f"{PREFIX} to read the vocabulary {vocabulary!r}, pass a pathlib.Path")
    names = list(vocabulary)
    for name in names:
        if not isinstance(name, str):
            raise TypeError(
                f"{PREFIX} vocabulary must be a list of strings, or a dict from string to class, "
                f"got the token {name!r}"
            )
    if not names:
        raise ValueError(f"{PREFIX} vocabulary has no tokens")
    if not isinstance(vocabulary, Mapping):
        return names
    of_class = {as_int(OP, f"the class of {name!r}", vocabulary[name]): name for name in names}
    if missing := set(range(len(names))) - set(of_class):
        raise ValueError(
            f"{PREFIX} vocabulary must number its {len(names)} tokens from 0, once each, but has "
            f"none of class {min(missing)}"
        )
    return [of_class[c] for c in range(len(names))]


def is_special(name: str) -> bool:
    return bool(_SPECIAL.fullmatch(name)) and not _BYTE.fullmatch(name)


def names_a_blank(name: str) -> bool:
    """In a vocabulary of pieces, a bare "pad" or "blank" is one of those."""
    return bool(_BLANK.fullmatch(name)) and not name.isalpha()


def _find_blank(names: list[str], delimiter: str | None) -> int:
    first, has_pieces = names[0], sum(name.isalpha() and len(name) > 1 for name in names) > 3
    named = [
        c
        for c, name in enumerate(names)
        if names_a_blank(name) or (not has_pieces and _BLANK.fullmatch(name))
    ]
    parts_words = first in (delimiter, "|") or first.isspace() or _SPACE.fullmatch(first)
    if not named and not has_pieces and names[-1] in ("_", "\u2205"):
        named = [len(names) - 1]
    is_sign = not re.search(r"[\w'\u2019▁]", first)
    # <unk> and punctuation are tokens of their own, unless nothing else can be the blank.
    is_doubtful = first.lower() in _UNKNOWNS or (is_sign and first not in _STANDS_FOR_BLANK)
    may_be_blank = is_special(first) or is_sign or first.lower() in _STANDS_FOR_BLANK
    if may_be_blank and not parts_words and not (is_doubtful and named):
        return 0
    return named[0] if named else len(names)


def _is_ideograph(letter: str) -> bool:
    return script_of(letter) == Edge.IDEOGRAPH


class _Convention:
    """How a tokenizer marks the edges of words, as far as its names show."""

    def __init__(self, names: list[str], delimiter: str | None) -> None:
        def seen(pattern: str) -> bool:
            return any(map(re.compile(pattern).search, names))

        self.delimiter = delimiter
        has_marks = seen("^▁")
        self.is_byte_level = not has_marks and (seen("^Ġ.") or {"Ġ", "Ċ", "Ā"} <= set(names))
        self.closing = "</w>" if seen(".</w>$") else ""
        is_plain = not (has_marks or self.is_byte_level or self.closing)
        self.continuing = "##" if is_plain and seen("^##[^#]") else ""
        self.continued = "@@" if is_plain and not self.continuing and seen("[^@]@@$") else ""
        self.marks_ideographs = any(n[1:].endswith("@@") and _is_ideograph(n[-3]) for n in names)

    def token(self, name: str) -> Token:
        if name and (name == self.delimiter or _SPACE.fullmatch(name)):
            return Token("", True, name=name)
        text, starts, ends = name, False, False
        if byte := _BYTE.fullmatch(name):
            text = bytes.fromhex(byte[1]).decode(errors="surrogateescape")
        elif self.closing and name.endswith(self.closing):
            text, ends = name.removesuffix(self.closing), True
        elif not name or _SPECIAL.fullmatch(name):
            return Token("", False, name=name)
        elif self.continuing:
            text = name.removeprefix(self.continuing) or name
            starts = text == name and not _is_ideograph(text[0])
        elif self.continued:
            text = name.removesuffix(self.continued) or name
            ends = text == name and (self.marks_ideographs or not _is_ideograph(text[-1]))
        if self.is_byte_level and not byte and _BYTE_OF.keys() >= set(text):
            text = bytes(map(_BYTE_OF.__getitem__, text)).decode(errors="surrogateescape")
        text = text.replace("▁", " ")
        if not (inner := " ".join(text.split())):
            return Token("", True, name=name)
        return Token(inner, starts or text[0].isspace(), ends or text[-1].isspace(), name)


def read_tokens(
    vocabulary: Iterable[str] | Mapping[str, int], blank: int | None, delimiter: str | None
) -> tuple[list[Token], int]:
    """A token for each class, and the blank's class. Unless a token names it, the blank may be one
    past the vocabulary, and then gets a token too."""
    names = in_class_order(vocabulary)
    if not isinstance(delimiter, str | None):
        raise TypeError(f"{PREFIX} word_delimiter must be a string, got {delimiter!r}")
    chosen = _find_blank(names, delimiter) if blank is None else as_int(OP, "blank", blank)
    if not -len(names) <= chosen <= len(names):
        raise IndexError(
            f"{PREFIX} blank must be one of the vocabulary's {len(names)} classes, or the one "
            f"after them, got {chosen}"
        )
    chosen += len(names) if chosen < 0 else 0
    # NeMo's pieces start with <unk>, and leave the blank out.
    if chosen == len(names) or (
        blank is None and names[chosen].lower() in _UNKNOWNS and not any(map(names_a_blank, names))
    ):
        names.append("")
    names[chosen] = ""

    tokens = list(map(_Convention(names, delimiter).token, names))
    if delimiter and not any(token.starts_word or token.ends_word for token in tokens):
        if delimiter != " ":
            raise ValueError(
                f"{PREFIX} the vocabulary lacks the word_delimiter {delimiter!r}. Pass the "
                f"token that parts words{', such as |' * ('|' in names)}, or None if none does"
            )
        tokens = [Token("", True, name="|") if own.name == "|" else own for own in tokens]
    return tokens, chosen
