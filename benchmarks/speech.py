"""Real input for the decoder: wav2vec 2.0's logits for read speech, and a model of public text.

The recordings and the text come from Debian's packages. What is made of them stays in build/speech.
"""

import gzip
import io
import re
import subprocess
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchops.text.tokens import in_class_order

CLIPS = Path("/usr/share/pocketsphinx/test/data/librivox")
DICTIONARY = Path("/usr/share/dictd/gcide.dict.dz")
FORTUNES = Path("/usr/share/games/fortunes")
KEPT = Path(__file__).parent.parent / "build" / "speech"
MODEL = "facebook/wav2vec2-base-960h"
DRAWS = 8  # of noise for each clip
PIECES, PATHS = 1000, 64


class Speech(NamedTuple):
    vocabulary: list[str]  # the blank is first
    logits: list[Tensor]
    texts: list[str]


@cache
def recognized(decibels: int) -> Speech:
    """The clips under white noise, at this ratio of signal to noise."""
    kept = KEPT / f"{decibels}dB.pt"
    if not kept.exists():
        KEPT.mkdir(parents=True, exist_ok=True)
        torch.save(tuple(_recognize(decibels)), kept)
    return Speech(*torch.load(kept))


@torch.inference_mode()
def _recognize(decibels: int) -> Speech:
    from scipy.io import wavfile
    from transformers import AutoModelForCTC, AutoTokenizer

    model, tokenizer = AutoModelForCTC.from_pretrained(MODEL), AutoTokenizer.from_pretrained(MODEL)
    speech = Speech(in_class_order(tokenizer.get_vocab()), [], [])
    generator = torch.Generator().manual_seed(decibels)
    for text, name in re.findall(r"<s> (.*) </s> \((.*)\)", (CLIPS / "transcription").read_text()):
        clean = torch.tensor(wavfile.read(CLIPS / f"{name}.wav")[1], dtype=torch.float32)
        noise = torch.randn(DRAWS, len(clean), generator=generator)
        audio = clean + clean.std() * 10 ** (-decibels / 20) * noise
        speech.logits.extend(model(torch.layer_norm(audio, clean.shape)).logits)
        speech.texts.extend([text.upper()] * DRAWS)
    return speech


@cache
def _sentences() -> list[str]:
    """Webster's dictionary of 1913 and the fortune cookies, in capitals. Neither has the clips."""
    entries = gzip.decompress(DICTIONARY.read_bytes()).decode("latin-1")
    entries = re.sub(r"\[[^\]]*\]|\\[^\\\n]*\\|--[A-Z].*", ".", entries)  # not prose
    cookies = "%".join(path.read_text() for path in sorted(FORTUNES.glob("*.u8")))
    clauses = re.split(r"[.;:!?%]", (entries + cookies).upper())
    listed = (re.findall(r"[A-Z]+(?:'[A-Z]+)?", clause) for clause in clauses)
    return list(dict.fromkeys(" ".join(words) for words in listed if len(words) >= 4))


def _estimated(name: str, *settings: str) -> Path:
    """By IRSTLM."""
    text, model = KEPT / "sentences.txt", KEPT / f"{name}.arpa"
    if not model.exists():
        KEPT.mkdir(parents=True, exist_ok=True)
        text.write_text("".join(f"<s> {sentence} </s>\n" for sentence in _sentences()))
        options = f"-tr={text}", "-lm=ikn", "-bo=yes", f"-o={model}", *settings
        subprocess.run(["irstlm", "tlm", *options], check=True, capture_output=True)
    return model


def trigrams() -> Path:
    """An ARPA file of 1.5 million n-grams."""
    return _estimated("trigrams", "-n=3")


def five_grams() -> Path:
    """One of 9 million."""
    return _estimated("five_grams", "-n=5", "-ps=no")


@cache
def _tokenizer() -> Any:
    from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(_sentences()[::10]),
        model_writer=model,
        model_type="bpe",
        vocab_size=PIECES,
        character_coverage=1.0,
        minloglevel=2,
    )
    return SentencePieceProcessor(model_proto=model.getvalue())


def spelled(text: str, vocabulary: list[str]) -> list[int]:
    """In the classes of `recognized` or of `in_pieces`."""
    if len(vocabulary) == PIECES:
        return _tokenizer().encode(text)
    return [vocabulary.index(letter) for letter in text.replace(" ", "|")]


@cache
def in_pieces(decibels: int) -> Speech:
    """Imitates a model of word pieces that has the same doubts. It draws paths of letters, puts
    each piece on its first letter's frame, and counts. The other classes share about 2%."""
    letters, tokenizer = recognized(decibels), _tokenizer()
    spelling = [name.replace("|", " ") if len(name) == 1 else "" for name in letters.vocabulary]
    speech = Speech(["", *map(tokenizer.id_to_piece, range(1, PIECES))], [], letters.texts)
    generator = torch.Generator().manual_seed(decibels)
    for logits in letters.logits:
        paths = logits.softmax(1).multinomial(PATHS, replacement=True, generator=generator).T
        pieces = torch.zeros_like(paths)
        for path, row in zip(paths.tolist(), pieces, strict=True):
            onsets = [t for t, c in enumerate(path) if spelling[c] and path[t - 1 : t] != [c]]
            text = "".join(spelling[path[t]] for t in onsets)
            frames = [t for t in onsets if spelling[path[t]] != " "]
            for piece in tokenizer.encode(text):
                row[frames[0]] = piece
                del frames[: len(speech.vocabulary[piece].lstrip("▁"))]
        tail = (2 * torch.randn(len(logits), PIECES, generator=generator) - 13).exp()
        shares = torch.full(pieces.T.shape, 1 / PATHS)
        speech.logits.append(tail.scatter_add(1, pieces.T, shares).log())
    return speech
