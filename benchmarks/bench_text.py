"""CTCDecoder against pyctcdecode and Flashlight on real speech, and a stream over an hour."""

import logging
import math
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks import speech
from benchmarks.table import RATIO, WORDS, Table
from torchops import CTCDecoder, word_errors
from torchops.text.ngrams import MARKERS, read

DECIBELS = 10, 6, 3
FRAMES_PER_SECOND = 50


@cache
def ngrams() -> Any:
    import kenlm

    config = kenlm.Config()
    config.show_progress, config.arpa_complain = False, kenlm.ARPALoadComplain.NONE
    return kenlm.Model(str(speech.trigrams()), config)


@cache
def model_words() -> list[str]:
    return sorted(set(read(speech.trigrams()).words) - MARKERS)


def our_decoder(vocabulary: list[str], with_model: bool) -> CTCDecoder:
    delimiter, model = "|" if "|" in vocabulary else " ", speech.trigrams() if with_model else None
    return CTCDecoder(vocabulary, word_delimiter=delimiter, language_model=model)


def pyctcdecode(vocabulary: list[str], with_model: bool) -> Callable[[Tensor], str]:
    from pyctcdecode import Alphabet, BeamSearchDecoderCTC, LanguageModel

    logging.getLogger("pyctcdecode").setLevel(logging.ERROR)
    model = with_model and LanguageModel(ngrams(), model_words(), alpha=0.5, beta=1.0)
    decoder = BeamSearchDecoderCTC(Alphabet.build_alphabet(vocabulary), model or None)
    return lambda clip: decoder.decode(clip.numpy())


def flashlight(letters: list[str], with_model: bool) -> Callable[[Tensor], str]:
    """Through torchaudio. With a model it does less than ours: it spells only the model's words."""
    from torchaudio.models.decoder import ctc_decoder

    lexicon = speech.KEPT / "lexicon.txt"
    words = (word for word in model_words() if "<" not in word)
    lexicon.write_text("".join(f"{word} {' '.join(word)} |\n" for word in words))
    model = {"lm": str(speech.trigrams()), "lm_weight": 0.5 * math.log(10), "word_score": 1}
    decoder = ctc_decoder(
        str(lexicon) if with_model else None,
        letters,
        beam_size=100,
        beam_size_token=8,
        beam_threshold=10,
        log_add=True,
        blank_token=letters[0],
        **(model if with_model else {}),
    )

    def decode(clip: Tensor) -> str:
        best = decoder(clip.log_softmax(1)[None])[0][0]
        return " ".join(best.words or "".join(decoder.idxs_to_tokens(best.tokens)).split("|"))

    return decode


def timed(call: Callable[[Any], Any], inputs: Any) -> tuple[float, list[Any]]:
    start = time.perf_counter()
    results = list(map(call, inputs))
    return time.perf_counter() - start, results


@dataclass
class Decoding:
    """A call decodes one clip, and so runs on one thread."""

    title: str
    clips: Callable[[int], speech.Speech]
    with_model: bool
    peer: Callable[[list[str], bool], Callable[[Tensor], str]] = pyctcdecode
    gate: float = 5
    needs: str = "pyctcdecode"

    def run(self, seconds: float) -> Table:
        name = self.peer.__name__
        header = {"signal to noise": WORDS, "ours ms": "{:.0f}", f"{name} ms": "{:.0f}"}
        header |= {"ratio": RATIO, "our WER": "{:.1%}", "its WER": "{:.1%}"}
        table, excess = Table(self.title, header, has_mean=True), 0
        peer = self.peer(self.clips(DECIBELS[0]).vocabulary, self.with_model)
        decoder = our_decoder(self.clips(DECIBELS[0]).vocabulary, self.with_model)
        for decibels in DECIBELS:
            _, logits, texts = self.clips(decibels)
            turns: list[tuple[float, float]] = []
            while not turns or sum(map(sum, turns)) < seconds:
                our_time, ours = timed(decoder, logits)
                peer_time, theirs = timed(peer, logits)
                turns.append((our_time, peer_time))
            times = [1e3 * statistics.median(side) for side in zip(*turns, strict=True)]
            errors = [word_errors(side, texts) for side in (ours, theirs)]
            excess += sum(errors[0][1:4]) - sum(errors[1][1:4])
            rates = (side.rate for side in errors)
            table.rows.append([f"{decibels} dB", *times, times[1] / times[0], *rates])
        mean = statistics.geometric_mean(table.ratios)
        table.passed = mean >= self.gate and excess <= 0
        table.demand = f"The gate is {self.gate:g}x, with no more errors."
        words = len(DECIBELS) * errors[0].words
        table.remark = ["Against the peer, {:+} errors in {} words.", excess, words]
        return table


@dataclass
class Streaming:
    """The time per chunk may grow by at most half from the first minutes to the last."""

    title: str
    needs: str = "pyctcdecode"  # which comes with the data

    def run(self, seconds: float) -> Table:
        header = {"language model": WORDS, "first 10 minutes µs": "{:.0f}"}
        header |= {"last 10 minutes µs": "{:.0f}", "slowest chunk µs": "{:.0f}"}
        table, (vocabulary, logits, _) = Table(self.title, header), speech.recognized(DECIBELS[0])
        frames = torch.cat(logits)
        hour = frames[torch.arange(3600 * FRAMES_PER_SECOND) % len(frames)]
        for with_model in False, True:
            decoder = our_decoder(vocabulary, with_model)
            stream = decoder.stream()
            push = partial(timed, stream.push)
            times = [1e6 * push([chunk])[0] for chunk in hour.split(FRAMES_PER_SECOND // 5)]
            if stream.finish() != decoder(hour):
                raise AssertionError("the stream ends with another result than one call's")
            sixth = len(times) // 6
            first, last = statistics.mean(times[:sixth]), statistics.mean(times[-sixth:])
            table.rows.append(["trigrams" if with_model else "none", first, last, max(times)])
            table.passed &= last <= 1.5 * first
        table.demand = "The mean may grow by half at most."
        return table


_LOADERS = {
    "the table": "ngrams.read(path)",
    "a whole decoder": "CTCDecoder(letters, language_model=path)",
    "KenLM": "kenlm.Model(path)",
}
_LOADING = """
import sys, time, kenlm, torch
from torchops import CTCDecoder
from torchops.text import ngrams
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1e3
path, letters = sys.argv[1], "_ ABCDEFGHIJKLMNOPQRSTUVWXYZ'"
before, start = peak(), time.perf_counter()
loaded = {}
print(time.perf_counter() - start, peak() - before)
"""


@dataclass
class Loading:
    """Each in a process of its own, three times in turns. MB is how far its peak rises."""

    title: str
    needs: str = "kenlm"

    def run(self, _: float) -> Table:
        columns = {"million n-grams": "{:.1f}"}
        for name in _LOADERS:
            columns |= {f"{name} s": "{:.2f}", f"{name} MB": "{:.0f}"}
        table = Table(self.title, columns, demand="The table may take no more than KenLM's.")
        for path in speech.trigrams(), speech.five_grams():
            turns = [
                [x for call in _LOADERS.values() for x in self._load(call, path)] for _ in "abc"
            ]
            row = list(map(statistics.median, zip(*turns, strict=True)))
            with path.open() as file:
                counts = re.findall(r"ngram +\d+= *(\d+)", file.read(999))
            table.rows.append([sum(map(int, counts)) / 1e6, *row])
        table.passed = row[0] <= row[4] and row[1] <= row[5]
        return table

    @staticmethod
    def _load(call: str, path: Path) -> list[float]:
        command = sys.executable, "-c", _LOADING.format(call), str(path)
        return list(
            map(float, subprocess.run(command, capture_output=True, check=True).stdout.split())
        )


SUITES = [
    Decoding("Letters, no language model", speech.recognized, False),
    Decoding("Letters, trigrams", speech.recognized, True),
    Decoding(
        "Letters, no language model, against Flashlight", speech.recognized, False, flashlight, 1
    ),
    Decoding("Letters, trigrams, against Flashlight", speech.recognized, True, flashlight, 1),
    Decoding("1000 word pieces, no language model", speech.in_pieces, False),
    Decoding("1000 word pieces, trigrams", speech.in_pieces, True),
    Streaming("An hour's stream, in chunks of 0.2 s"),
    Loading("Loading an ARPA file"),
]
