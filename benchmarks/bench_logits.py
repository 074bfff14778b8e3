"""The decoders and aligners of tokens on a real recogniser's logits."""

import logging
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

import torchops
from benchmarks import bench_align, speech
from benchmarks.bench_decode import best_paths, on_one_thread
from benchmarks.harness import Case, Comparison

DECIBELS = 6
FIRST_LETTER = 0x4E00  # of 20,000 code points in a row that no decoder treats specially
# pyctcdecode's default pruning, which all sides get as far as they have it.
BEAM_THRESHOLD, LEAST_LOG_PROBABILITY, MOST_CANDIDATES = 10, -5, 8

Search = Callable[[Any], list[int]]


def _clips(units: str) -> speech.Speech:
    return {"letters": speech.recognized, "pieces": speech.in_pieces}[units](DECIBELS)


def windows(units: str, frames: int, batch: int) -> Tensor:
    """Stretches of all the clips, which are played end to end."""
    stream = torch.cat(_clips(units).logits)
    starts = torch.linspace(0, len(stream), batch + 1).long()[:-1, None]
    return stream[(starts + torch.arange(frames)) % len(stream)]


def utterances(units: str, clips: int, batch: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Padded logits and transcripts of so many clips each, and the lengths of both."""
    _, logits, texts = _clips(units)
    chosen = torch.randint(len(logits), (batch, clips)).tolist()
    scores = [torch.cat([logits[index] for index in item]) for item in chosen]
    spoken = (" ".join(texts[index] for index in item) for item in chosen)
    labels = [torch.tensor(speech.spelled(text, _clips(units).vocabulary)) for text in spoken]
    frames, counts = (torch.tensor(list(map(len, side))) for side in (scores, labels))
    return pad_sequence(scores, True), pad_sequence(labels, True), frames, counts


def _searches(classes: int, width: int) -> dict[str, Search]:
    """Each takes one item's log-probabilities, as an array."""
    import fast_ctc_decode
    import numpy
    from flashlight.lib.text import decoder as flashlight
    from pyctcdecode import build_ctcdecoder

    logging.getLogger("pyctcdecode").setLevel(logging.ERROR)  # it misses a language model
    alphabet = ["", *(chr(FIRST_LETTER + c) for c in range(1, classes))]
    in_python = build_ctcdecoder(alphabet)
    options = flashlight.LexiconFreeDecoderOptions(
        width, MOST_CANDIDATES, BEAM_THRESHOLD, 0, 0, True, flashlight.CriterionType.CTC
    )
    in_cpp = flashlight.LexiconFreeDecoder(options, flashlight.ZeroLM(), 0, 0, [])
    cut = min(math.exp(LEAST_LOG_PROBABILITY), 0.99 / classes)  # the most that it accepts

    def tokens_of(text: str) -> list[int]:
        return [ord(letter) - FIRST_LETTER for letter in text]

    def by_flashlight(scores: Any) -> list[int]:
        path = in_cpp.decode(scores.ctypes.data, *scores.shape)[0].tokens
        return [c for c, before in zip(path[1:], path, strict=False) if c not in (0, before)]

    def in_rust(scores: Any) -> list[int]:
        return tokens_of(fast_ctc_decode.beam_search(numpy.exp(scores), alphabet, width, cut)[0])

    return {
        "pyctcdecode": lambda scores: tokens_of(in_python.decode(scores, beam_width=width)),
        "Flashlight": by_flashlight,
        "fast-ctc-decode": in_rust,
    }


def beam_search(units: str, frames: int, batch: int, width: int) -> Case:
    log_probs = windows(units, frames, batch).log_softmax(2)
    arrays = list(log_probs.numpy())

    def ours() -> Tensor:
        options: Any = {"beam_width": width, "beam_threshold": BEAM_THRESHOLD}
        return torchops.ctc_beam_search(log_probs, batch_first=True, **options).tokens[:, 0]

    def each_item(search: Search) -> list[list[int]]:
        return list(map(search, arrays))

    def loss(tokens: Any) -> Tensor:
        return torchops.ctc_loss(log_probs, tokens, reduction="sum", batch_first=True)

    searches = _searches(log_probs.shape[2], width)
    peers = {name: partial(each_item, search) for name, search in searches.items()}

    def check() -> None:
        """Inexact searches need not agree. Our transcripts must be as likely as some peer's."""
        own, theirs = loss(ours()), max(float(loss(peer())) for peer in peers.values())
        if own > 1.001 * theirs:
            raise AssertionError(f"a loss of {own}, where the peers have at most {theirs}")

    return Case(partial(on_one_thread, ours), peers, check=check)


def ctc_alignment(units: str, clips: int, batch: int) -> Case:
    return bench_align.aligned(*utterances(units, clips, batch), normalize=True)


def monotonic_alignment(units: str, clips: int, batch: int) -> Case:
    """A token's score on a frame is its log-probability."""
    logits, labels, frames, counts = utterances(units, clips, batch)
    by_class = logits.log_softmax(2).transpose(1, 2)
    return bench_align.split(by_class[torch.arange(batch)[:, None], labels], counts, frames)


UNITS = "letters", "pieces"
WINDOWS = [(units, *size) for units in UNITS for size in [(250, 32), (1500, 4), (30000, 1)]]
SEARCHES = [(units, 500, 4, width) for units in UNITS for width in (16, 100)]
UTTERANCES = [(units, *size) for units in UNITS for size in [(1, 1), (1, 32), (6, 4), (60, 1)]]
_table = partial(Comparison, needs="transformers")
SUITES = [
    _table("Greedy decoding", "units, T, B", lambda *row: best_paths(windows(*row)), WINDOWS, 1),
    _table("Beam search, one thread each", "units, T, B, beam", beam_search, SEARCHES, 1),
    _table("CTC alignment", "units, clips, B", ctc_alignment, UTTERANCES, 3),
    _table("Monotonic alignment", "units, clips, B", monotonic_alignment, UTTERANCES[:3], 2),
]
