"""A list of words, each with its spellings."""

import re
from typing import NamedTuple

from torchops.text._checks import PREFIX, some, warn
from torchops.text.vocabulary import Vocabulary

_NUMBER = re.compile(r"[-+]?[0-9]*\.?[0-9]+(e[-+]?[0-9]+)?")
_VARIANT = re.compile(r"(?<=.)\([0-9]+\)$")  # as in the CMU dictionary
_MARKER = re.compile(r"<\S+>|\[\S+\]|!SIL")


class Entry(NamedTuple):
    word: str
    spelling: str
    classes: tuple[int, ...] = ()  # if the list gives a spelling other than the word's letters


def _rows(lines: list[str], vocabulary: Vocabulary) -> list[list[str]]:
    """Each line's word and tokens. What the columns are is decided for the whole list, since a
    comma or a digit may be a token too."""
    for sign in ",;":
        having = sum(sign in line.strip(sign) for line in lines)
        if having == len(lines) or (having > len(lines) / 2 and sign not in vocabulary.letters):
            lines = [line.replace(sign, " ") if line.strip(sign) else line for line in lines]
    rows = [line.split() for line in lines]
    has_counts = all(row[1:] and _NUMBER.fullmatch(row[1]) for row in rows)
    for row in rows:
        del row[1 : 1 + has_counts]
        while row[1:] and _NUMBER.fullmatch(row[1]) and vocabulary.class_of(row[1]) is None:
            del row[1]
    return [row for row in rows if not _MARKER.fullmatch(row[0])]


def _given(word: str, fields: list[str], vocabulary: Vocabulary) -> list[Entry]:
    """Of a line with tokens after its word. Empty if they are not all tokens."""
    classes = [c for c in map(vocabulary.class_of, fields) if c is not None]
    if vocabulary.class_of("|") is None and fields[-1] == "|":
        fields = fields[:-1]
    if len(classes) < len(fields):
        return []
    while classes and vocabulary.tokens[classes[-1]].is_delimiter:
        classes.pop()
    tokens = [vocabulary.tokens[c] for c in classes]
    if not tokens or any(token.starts_word for token in tokens[1:]):  # that would be several words
        return []
    word, spelling = _VARIANT.sub("", word), vocabulary.spelling_of(classes)
    if spelling in vocabulary.spellings(word):
        return [Entry(word, spelling)]
    return [Entry(word, spelling, tuple(c for c in classes if vocabulary.tokens[c].text))]


def read_entries(name: str, lines: list[str], vocabulary: Vocabulary) -> list[Entry]:
    """A line is a word, then perhaps a count or a probability, then perhaps its tokens."""
    rows = _rows(lines, vocabulary)
    given = [_given(row[0], row[1:], vocabulary) if row[1:] else [] for row in rows]
    is_spelled = sum(map(bool, given)) > len(rows) / 2
    entries: dict[Entry, None] = {}
    unspellable = []
    for (word, *fields), found in zip(rows, given, strict=True):
        # Among plain words, "vitamin c" is a phrase.
        if fields and not is_spelled and (not found or (len(fields) == 1 and found[0].classes)):
            raise ValueError(
                f"{PREFIX} {name} must have one word in each entry or line, and after it only its "
                f"spelling in the vocabulary's tokens, got {' '.join([word, *fields])[:60]!r}"
            )
        if not fields:
            found = [Entry(word, spelling) for spelling in vocabulary.spellings(word)]
        unspellable += [word] * (not found)
        entries |= dict.fromkeys(found)
    problem = f"the vocabulary cannot spell {some(unspellable)} of {name}"
    if not entries:
        lack = f"{problem}, which leaves no word" if unspellable else f"{name} has no words"
        raise ValueError(f"{PREFIX} {lack}")
    if unspellable and name == "lexicon":
        warn(problem)
    # Of words that differ only as they are typed, the first stands for all.
    firsts = {(own.spelling, own.classes and own.word): own for own in reversed(entries)}
    return list(reversed(firsts.values()))
