"""Which scripts are written without spaces."""

import re
import unicodedata
from enum import IntEnum


class Edge(IntEnum):
    """What a text ends in, or a token begins with. The search has a copy, in words/spelling.h."""

    SPACE = 0
    LETTER = 1  # of a script with spaces, or a digit or sign
    UNSPACED = 2  # a letter of Thai and its like
    IDEOGRAPH = 3  # Chinese and Japanese, where one may be a word
    INSIDE = 4  # between a letter's bytes, or before its accent
    UNSURE = 5  # a first byte that several scripts share
    CLOSED = 6  # after a token that ends its word


WITHOUT_SPACES = [
    (0x0E00, 0x0EFF, Edge.UNSPACED),  # Thai, Lao
    (0x0F00, 0x0FFF, Edge.UNSPACED),  # Tibetan
    (0x1000, 0x109F, Edge.UNSPACED),  # Myanmar
    (0x1780, 0x17FF, Edge.UNSPACED),  # Khmer
    (0x3000, 0x312F, Edge.IDEOGRAPH),  # their punctuation, kana, bopomofo
    (0x3190, 0x9FFF, Edge.IDEOGRAPH),
    (0xF900, 0xFAFF, Edge.IDEOGRAPH),
    (0xFF00, 0xFF9F, Edge.IDEOGRAPH),  # full-width forms, half-width kana
    (0x20000, 0x3FFFF, Edge.IDEOGRAPH),
]
ANY_WITHOUT_SPACES = re.compile(
    "[" + "".join(f"{chr(first)}-{chr(last)}" for first, last, _ in WITHOUT_SPACES) + "]"
)


def script_of(letter: str) -> Edge:
    code = ord(letter)
    return next(
        (edge for first, last, edge in WITHOUT_SPACES if first <= code <= last), Edge.LETTER
    )


def front_of(text: str) -> Edge:
    """A byte that is no whole letter stands in `text` as Python's surrogate for it."""
    if 0x80 <= (byte := ord(text[0]) - 0xDC00) <= 0xFF:
        return (
            Edge.INSIDE if byte < 0xC0 else Edge.IDEOGRAPH if 0xE3 <= byte <= 0xE9 else Edge.UNSURE
        )
    if unicodedata.category(text[0])[0] == "M":
        return Edge.INSIDE
    return script_of(text[0])
