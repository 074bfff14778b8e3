"""The object that turns a CTC model's scores into words."""

import math
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from torch import Tensor

from torchops._arguments import Discrete
from torchops._native import _C
from torchops.text import hugging_face
from torchops.text._checks import PREFIX, as_count, as_weight
from torchops.text._language import Language
from torchops.text._scores import are_probabilities, as_batch, as_scores, safe_after_fork
from torchops.text.alignment import Aligner
from torchops.text.files import as_hotwords, as_lines, read_vocabulary
from torchops.text.language_model import LanguageModel
from torchops.text.stream import Stream
from torchops.text.tokens import Token, read_tokens
from torchops.text.transcript import Transcript, joined, noting
from torchops.text.vocabulary import Vocabulary

Words = Iterable[str] | os.PathLike[str]
Hotwords = Words | Mapping[str, float]
_WIDEST_BEAM = 2**20
_THRESHOLD = 12


class CTCDecoder:
    """A beam search for words, with their times and confidences. It runs on the CPU.

    A transcript's score is its CTC log-probability, plus the bonus of each hotword in it.
    A language model adds `lm_weight` times its log-probability, and `word_bonus` for each word.
    Of the words that a file's model lacks, none is likelier than its tokens drawn at random.
    The weights and the beam's limits are attributes, which may be changed between calls.

    Args:
        vocabulary: each class's token, as a list, a dict from token to class, or the `Path` of a
            vocab.json or a tokens.txt. Pieces may be marked as any common tokenizer marks them.
            Tokens such as `<s>` and `[UNK]` spell nothing.
        blank: the blank's class. A negative one counts from the last. By default it is 0, unless
            that spells something. Then it is the token that names a blank or padding, or else the
            class after the last token.
        word_delimiter: the token between words. With "" each token is a word.
        language_model: the path of an ARPA or KenLM binary file, or a `text.LanguageModel`.
        known_words: the words that guide unfinished ones, besides those that the file lists.
        lexicon: the only words allowed. After a word, an entry may give its spelling in tokens.
        beam_width: the prefixes kept after each frame.
        beam_threshold: once the beam has filled, also drops prefixes this far below the best.
            By default it follows the weights, and there is none with `lexicon` or `n_best`.
        unknown_penalty: is subtracted for each word that is neither known nor part of a hotword.
        cache_size: how many answers of a model that is no ARPA file are kept.
        lm_unit: what the language model scores. By default tokens, if its file lists those.
    """

    def __init__(
        self,
        vocabulary: Sequence[str] | Mapping[str, int] | os.PathLike[str],
        *,
        blank: int | None = None,
        word_delimiter: str | None = " ",
        language_model: str | os.PathLike[str] | LanguageModel | None = None,
        lm_weight: float = 0.5,
        word_bonus: float = 1.0,
        known_words: Words | None = None,
        lexicon: Words | None = None,
        beam_width: int = 100,
        beam_threshold: float | None = None,
        unknown_penalty: float = 0.0,
        cache_size: int = 2**18,
        lm_unit: Literal["word", "token"] | None = None,
    ) -> None:
        self.lm_weight, self.word_bonus = lm_weight, word_bonus
        self.beam_width, self.beam_threshold = beam_width, beam_threshold
        self.unknown_penalty = unknown_penalty
        self._settings()  # before a model takes minutes to load
        if lm_unit not in ("word", "token", None):
            raise ValueError(f"{PREFIX} lm_unit must be 'word' or 'token', got {lm_unit!r}")
        names = read_vocabulary(vocabulary) if isinstance(vocabulary, os.PathLike) else vocabulary
        separator = "" if word_delimiter == "" else " "
        self._spelling = *read_tokens(names, blank, word_delimiter), separator
        self._sources = (
            language_model,
            None if known_words is None else as_lines("known_words", known_words),
            None if lexicon is None else as_lines("lexicon", lexicon),
            as_count("cache_size", cache_size, 2**30),
            lm_unit,
        )
        self._language = Language(Vocabulary(*self._spelling), *self._sources)

    @classmethod
    def from_tokenizer(cls, tokenizer: Any, **settings: Any) -> "CTCDecoder":
        """From a Hugging Face CTC tokenizer, or a processor that has one, and perhaps a language
        model. Its padding token is the blank. `settings` are the constructor's."""
        names, settings = hugging_face.of_tokenizer(tokenizer, settings)
        return cls(names, **settings)

    @classmethod
    def from_pretrained(cls, folder: str | os.PathLike[str], **settings: Any) -> "CTCDecoder":
        """From a Hugging Face model's folder, with the model and the weights in its
        language_model/, if it has one. `settings` are the constructor's."""
        names, settings = hugging_face.of_folder(folder, settings)
        return cls(names, **settings)

    @safe_after_fork
    def __call__(
        self,
        log_probs: Tensor,
        input_lengths: Discrete | None = None,
        *,
        batch_first: bool = False,
        n_best: int | None = None,
        hotwords: Hotwords = (),
        hotword_bonus: float = 10.0,
    ) -> Any:
        """A `Transcript`, or for a batch a list of them.

        Args:
            log_probs: logits or log-probabilities: (T, C), (T, B, C), or `batch_first` (B, T, C).
            input_lengths: (B,) frames per sequence. By default T.
            n_best: gives a list of up to this many different texts in place of each, best first.
            hotwords: words or phrases, of which each occurrence adds `hotword_bonus`. A dict or a
                file may give each its own.
        """
        scores, lengths, batched = as_batch(log_probs, input_lengths, batch_first, self._vocabulary)
        count = 1 if n_best is None else as_count("n_best", n_best, self._settings()[3])
        results = []
        for found in self._problem(hotwords, hotword_bonus, count).decode(scores, lengths):
            ranked = self._transcripts(found)[:count]
            results.append(ranked[0] if n_best is None else ranked)
        return results if batched else results[0]

    @safe_after_fork
    def decode_beams(
        self,
        logits: Any,
        beam_width: int | None = None,
        beam_prune_logp: float = -10.0,
        token_min_logp: float | None = None,
        prune_history: bool = False,
        hotwords: Hotwords | None = None,
        hotword_weight: float = 10.0,
        lm_start_state: None = None,
    ) -> list[tuple[str, None, list[tuple[str, tuple[int, int]]], float, float]]:
        """pyctcdecode's call, which Hugging Face's pipeline makes, on (T, C) logits or
        probabilities. For each text down to `beam_prune_logp` below the best, it gives
        (text, None, [(word, (start, end)), ...], acoustic score, score). The first is that of a
        plain call. `token_min_logp` and `prune_history` are ignored: they only save time.
        """
        if lm_start_state is not None:
            raise ValueError(f"{PREFIX} there is no lm_start_state. To go on decoding, use stream")
        scores = as_scores("logits", logits, self._vocabulary)
        if scores.dim() != 2:
            raise ValueError(f"{PREFIX} logits must have shape (T, C), got {tuple(scores.shape)}")
        scores = scores.log() if len(scores) and are_probabilities(scores) else scores
        scores, lengths, _ = as_batch(scores, None, False, self._vocabulary)
        if beam_width is not None:
            beam_width = as_count("beam_width", beam_width, _WIDEST_BEAM)
        problem = self._problem(hotwords or (), hotword_weight, 1, beam_width, reports_all=True)
        [found] = problem.decode(scores, lengths)
        floor = found[0][0] + min(beam_prune_logp, 0)
        return [
            (own.text, None, [(w.text, w[1:3]) for w in own.words], own.acoustic_score, own.score)
            for own in self._transcripts([own for own in found if not own[0] < floor])
        ]

    def stream(self, hotwords: Hotwords = (), hotword_bonus: float = 10.0) -> Stream:
        """A search that takes one recording's frames in chunks."""
        return Stream(self._problem(hotwords, hotword_bonus, 1), self._language)

    @safe_after_fork
    def align(
        self,
        log_probs: Tensor,
        text: str | Iterable[str],
        input_lengths: Discrete | None = None,
        *,
        batch_first: bool = False,
    ) -> Any:
        """The `Transcript` of a known text, or for a batch and its texts a list of them.

        Words keep their case and punctuation. A *, or a word with no token at all, such as a number
        in digits, stands for any frames.
        """
        scores, lengths, batched = as_batch(log_probs, input_lengths, batch_first, self._vocabulary)
        texts = list(text) if batched and not isinstance(text, str) else [text]
        if len(texts) != len(lengths):
            fix = "(T, B, C), leave out" if batch_first else "(B, T, C), pass"
            raise ValueError(
                f"{PREFIX} there are {len(texts)} texts for {len(lengths)} sequences"
                + f". If log_probs is {fix} batch_first=True" * (len(texts) == scores.shape[1])
            )
        results = []
        for frames, length, own in zip(scores, lengths, texts, strict=True):
            if not isinstance(own, str):
                raise TypeError(f"{PREFIX} text must be one string per sequence, got {own!r}")
            results.append(self._aligned(frames[:length], own.replace("\ufeff", "")))
        return results if batched else results[0]

    @property
    def _vocabulary(self) -> Vocabulary:
        return self._language.vocabulary

    def _settings(self) -> tuple[float, float, float, int]:
        threshold = self.beam_threshold
        if not isinstance(threshold, numbers.Real | None):
            raise TypeError(f"{PREFIX} beam_threshold must be a number, got {threshold!r}")
        if threshold is not None and not threshold > 0:
            raise ValueError(f"{PREFIX} beam_threshold must be positive, got {threshold}")
        return (
            as_weight("lm_weight", self.lm_weight, 0),
            as_weight("word_bonus", self.word_bonus),
            as_weight("unknown_penalty", self.unknown_penalty, 0),
            as_count("beam_width", self.beam_width, _WIDEST_BEAM),
        )

    def _problem(
        self,
        hotwords: Hotwords,
        bonus: float,
        n_best: int,
        width: int | None = None,
        reports_all: bool = False,
    ) -> _C.WordDecoding:
        language = self._language
        lm_weight, word_bonus, penalty, own_width = self._settings()
        bonuses = language.hotwords(as_hotwords(hotwords, as_weight("hotword_bonus", bonus)))
        if penalty and not language.has_words:
            raise ValueError(f"{PREFIX} unknown_penalty needs known_words")

        if self.beam_threshold is not None:
            threshold = self.beam_threshold
        elif (
            language.has_lexicon or n_best > 1
        ):  # a leader may be a dead end; runners-up are wanted
            threshold = math.inf
        else:  # the lead that a prefix may yet make up grows with each weight
            scale = 1 if language.model is None else max(1, 2 * lm_weight, abs(word_bonus) / 4)
            threshold = _THRESHOLD * scale + penalty + max(map(abs, bonuses.values()), default=0)
        width = width or own_width
        # Several of the search's results may be one text, grouped into other words.
        reported = width if reports_all or (language.regroups and n_best > 1) else n_best
        hot, weights = (list(bonuses), list(bonuses.values())), (lm_weight, word_bonus, penalty)
        return _C.WordDecoding(language.native, *hot, *weights, width, threshold, n_best, reported)

    def _transcripts(self, found: list[Any]) -> list[Transcript]:
        by_text: dict[str, Transcript] = {}
        for score, acoustic, lm, _, listed, marks in found:
            words, gaps = self._language.words_of(listed, marks)
            own = Transcript(joined(words, gaps), score, words)
            by_text.setdefault(own.text, noting(own, acoustic_score=acoustic, lm_score=lm))
        return list(by_text.values())

    def _aligned(self, frames: Tensor, text: str) -> Transcript:
        language, found = self._language, Aligner(self._language, frames).align(text)
        lm_weight, word_bonus, unknown_penalty, _ = self._settings()
        unknown = sum(not language.knows(spelling) for _, spelling, _ in found.spelled)
        score, lm = found.log_prob - unknown_penalty * unknown, 0.0
        if language.model is not None:
            lm = language.log_prob(found.spelled, found.classes)
            score += word_bonus * len(found.spelled) + (lm_weight and lm_weight * lm)
        own = Transcript(joined(found.words, found.gaps), score, found.words)
        return noting(own, acoustic_score=found.log_prob, lm_score=lm)

    def __getstate__(self) -> dict[str, Any]:
        """A copy loads the language model again."""
        return {name: value for name, value in vars(self).items() if name != "_language"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_from_0_2(**state) if "_vocabulary" in state else state)
        self._language = Language(Vocabulary(*self._spelling), *self._sources)


def _from_0_2(_vocabulary: Any, _aligner: Any, _sources: Any, **weights: Any) -> dict[str, Any]:
    """That release stored whole objects. To open, its pickles need Aligner, and from
    vocabulary.py the names Token, _Translation, and Vocabulary with its two methods for letters.
    """
    separator = _vocabulary.separator
    tokens = [
        Token(token.text, token.starts_word and bool(separator or not token.text), name=token.text)
        for token in _vocabulary.tokens
    ]
    spelling = tokens, _vocabulary.blank, separator
    return weights | {"_spelling": spelling, "_sources": (*_sources, "word")}
