"""Whether the words of an n-gram file are words, or a vocabulary's tokens."""

from torchops.text._checks import PREFIX, some, warn
from torchops.text.ngrams import MARKERS, NGramFile
from torchops.text.vocabulary import Vocabulary

_NEMO_OFFSET = 100  # NeMo writes class c as the letter with this number plus c
_MOST, _SMALLEST_ALPHABET = 0.9, 16


def token_numbers(file: NGramFile, vocabulary: Vocabulary, unit: str | None) -> dict[int, int]:
    """From classes to the file's words. Empty for a model of words."""
    words = {number: word for number, word in enumerate(file.words) if word not in MARKERS}
    tokens = vocabulary.tokens
    letters = [word for word in words.values() if len(word) == 1]
    is_of_letters = len(letters) >= max(_MOST * len(words), _SMALLEST_ALPHABET)
    if unit == "word" or not (unit or is_of_letters or len(words) * _MOST <= len(tokens)):
        return {}
    by_name, by_nemo = dict[int, int](), dict[int, int]()
    for number, word in words.items():
        if (c := vocabulary.class_of(word)) is not None and (
            c not in by_name or tokens[c].name == word
        ):
            by_name[c] = number
        if len(word) == 1 and 0 <= ord(word) - _NEMO_OFFSET < len(tokens):
            by_nemo[ord(word) - _NEMO_OFFSET] = number
    found = max(by_name, by_nemo, key=len)
    if unit == "token":
        if not found:
            raise ValueError(
                f"{PREFIX} lm_unit is 'token', but none of the words in {file.path} is a token of "
                f"the vocabulary: {some(list(words.values()))}"
            )
        return found
    # Whole words may also be pieces that continue one. A model of pieces has the marked ones too.
    marked = [token.name != token.text and bool(token.text) for token in tokens]
    lacks_marks = any(marked) and not any(marked[c] for c in found)
    if len(found) >= _MOST * len(words) and not lacks_marks:
        return found
    if not is_of_letters or vocabulary.is_unspaced("".join(letters)):  # where a letter is a word
        return {}
    if lacks_marks or len(by_name) < sum(bool(token.text) for token in tokens) / 2:
        raise ValueError(
            f"{PREFIX} {file.path} is a model of letters, and they are not the vocabulary's "
            f"tokens: {some(letters)}. If it is the right model, pass lm_unit"
        )
    return by_name


def check_fit(file: NGramFile, usable: int, unit: str | None) -> None:
    """`usable` is how many of a model's words the decoder can write."""
    words = [word for word in file.words if word not in MARKERS]
    if usable >= len(words) / 10:
        return
    problem = f"the vocabulary can spell only {usable} of the words in {file.path}"
    if unit is None:
        raise ValueError(
            f"{PREFIX} {problem}, and they are not its tokens either: {some(words)}. If it is the "
            "right model, pass lm_unit"
        )
    warn(problem)
