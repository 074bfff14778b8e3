"""Transcribes English speech with wav2vec 2.0, and prints when each word is spoken.

Given the true transcript, it aligns that instead and scores the decoders against it. Needs
transformers and SciPy, and downloads the model (380 MB) on first use.
"""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

import torch
from scipy.io import wavfile
from scipy.signal import resample_poly
from torch import Tensor
from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2ForCTC

import torchops

MODEL = "facebook/wav2vec2-base-960h"
RATE = 16000


def read_audio(path: Path) -> Tensor:
    """One channel at the model's rate, with zero mean and unit variance."""
    rate, samples = wavfile.read(path)
    mono = samples.reshape(len(samples), -1).mean(1)
    audio = torch.tensor(resample_poly(mono, RATE, rate), dtype=torch.float32)
    return (audio - audio.mean()) / (audio.std() + 1e-7)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.word_times", description=__doc__)
    parser.add_argument("recording", type=Path, help="a WAV file")
    parser.add_argument("transcript", nargs="?", help="what is said, with numbers in words")
    options = parser.parse_args(argv)

    audio = read_audio(options.recording)
    model = Wav2Vec2ForCTC.from_pretrained(MODEL)
    tokenizer = Wav2Vec2CTCTokenizer.from_pretrained(MODEL)
    blank, gap = tokenizer.pad_token_id, tokenizer.word_delimiter_token
    with torch.inference_mode():
        logits = model(audio[None]).logits[0]  # (T, C)

    def words_of(tokens: Tensor) -> list[str]:
        letters = tokenizer.convert_ids_to_tokens(tokens[tokens >= 0].tolist())
        return "".join(letters).replace(gap, " ").split()

    heard = {
        "greedy": words_of(torchops.ctc_greedy_decode(logits, blank=blank).tokens),
        "beam search": words_of(torchops.ctc_beam_search(logits, blank=blank).tokens[0]),
    }
    words = re.findall(r"[A-Z']+", (options.transcript or " ".join(heard["beam search"])).upper())
    for decoder, found in heard.items():
        errors = int(torchops.edit_distance([found], [words]))
        score = f" ({errors} errors in {len(words)} words)" if options.transcript else ""
        print(f"{decoder}{score}: {' '.join(found)}")

    text = gap.join(words)
    alignment = torchops.ctc_align(logits, tokenizer.convert_tokens_to_ids(list(text)), blank=blank)
    if not alignment.score.isfinite():
        parser.error("the transcript is too long for the recording")
    seconds = alignment.spans * model.config.inputs_to_logits_ratio / RATE
    for word in re.finditer(f"[^{gap}]+", text):
        print(f"{seconds[word.start(), 0]:7.2f} {seconds[word.end() - 1, 1]:7.2f}  {word[0]}")


if __name__ == "__main__":
    main()
