"""N-gram models in files: ARPA, which is read natively, and KenLM's binary format."""

import bz2
import gzip
import lzma
import math
import mmap
import os
import struct
import zlib
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from torchops._native import _C
from torchops.text._checks import PREFIX

UNKNOWN, MARKERS = "<unk>", frozenset({"<s>", "</s>", "<unk>"})
NEVER = -98 * math.log(10)  # toolkits write -99 for the log of 0, and KenLM -100 for no <unk>
_BINARY = b"mmap lm http://kheafield.com/code"
_PACKED: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


class NGramFile(NamedTuple):
    path: str
    model: "_C.NGrams | KenLM"  # which takes a word by its place in `words`, or else as it is
    words: list[str]  # <unk> is among them
    log_probs: list[float]  # of each, without context


def read(source: Any) -> NGramFile:
    """From a path, or a kenlm.Model."""
    is_loaded = hasattr(source, "BaseScore")
    path = os.fsdecode(source.path if is_loaded else source)
    with open(path, "rb") as file:
        start = file.read(len(_BINARY))
    if start == _BINARY:
        return _read_binary(path, source if is_loaded else None)
    opener = next((own for magic, own in _PACKED.items() if start.startswith(magic)), open)
    reader = _C.ArpaReader()
    try:
        with opener(path, "rb") as file:
            while text := file.read(1 << 18):
                reader.feed(text)
        model, words = reader.finish(), reader.words().decode().split("\n")[:-1]
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start)
        word = error.object.split(b"\n")[number]
        raise ValueError(
            f"{PREFIX} {path}, line {reader.line_of(number)}: the file must be in UTF-8, but has "
            f"the word {word!r}"
        ) from None
    except ValueError as error:
        raise ValueError(f"{PREFIX} {path}, {error}") from None
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        raise ValueError(f"{PREFIX} {path} is damaged or cut short: {error}") from None
    return NGramFile(path, model, words, model.log_probs())


class KenLM:
    """As a `LanguageModel`."""

    def __init__(self, model: Any, state: Callable[[], Any]) -> None:
        self._model, self._state = model, state
        self._no_context = state()
        model.NullContextWrite(self._no_context)
        self.least_end = NEVER

    def start(self) -> Hashable:
        self._model.BeginSentenceWrite(state := self._state())
        return state

    def score(self, state: Any, word: str) -> tuple[float, Hashable]:
        after = self._state()
        return math.log(10) * self._model.BaseScore(state, self._find(word), after), after

    def end(self, state: Any) -> float:
        log_prob = self.score(state, "</s>")[0]
        return log_prob if log_prob > NEVER else self.least_end

    def log_prob(self, word: str) -> float:
        return self.score(self._no_context, word)[0]

    def _find(self, word: str) -> str:
        """A file may not list its words, so its own case is found by trying."""
        return next(filter(self._model.__contains__, (word, word.lower(), word.upper())), UNKNOWN)


def _listed_words(path: str) -> list[bytes]:
    """A binary file ends with them, from <unk> on, unless it was built without."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        has_words, count = struct.unpack_from("<100x?7xQ", data)
        first, words = len(data), list[bytes]()
        while has_words and len(words) < count and first >= 0:  # another word may end in <unk>
            first = data.rfind(b"<unk>\0", 0, first)
            words = data[first:].split(b"\0")[:-1]
        return words if has_words and first >= 0 else [UNKNOWN.encode()]


def _read_binary(path: str, loaded: Any) -> NGramFile:
    try:
        import kenlm
    except ImportError as error:
        raise ImportError(
            f"{PREFIX} {path} is in KenLM's binary format, which needs the extra torchops[lm]. "
            "Pass the ARPA file that it was built from, or\n    pip install kenlm"
        ) from error
    try:
        model = KenLM(loaded or kenlm.Model(os.fsencode(path)), kenlm.State)
        words = [word.decode() for word in _listed_words(path)]
    except (OSError, UnicodeDecodeError) as error:
        raise ValueError(f"{PREFIX} KenLM cannot read {path}: {error.__cause__ or error}") from None
    log_probs = list(map(model.log_prob, words))
    model.least_end = min((own for own in log_probs if own > NEVER), default=0)
    return NGramFile(path, model, words, log_probs)
