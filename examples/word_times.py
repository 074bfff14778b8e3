"""Turns a recording of English speech into WebVTT subtitles, in which each word has its time.

Given a transcript, it times that text in place of its own. Needs transformers and SciPy, and
downloads wav2vec 2.0 (380 MB) on first use.
"""

import argparse
import html
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import torch
from scipy.io import wavfile
from scipy.signal import resample_poly
from torch import Tensor

from torchops import CTCDecoder
from torchops.text import Word

MODEL = "facebook/wav2vec2-base-960h"
RATE, HOP, FIELD = 16000, 320, 400  # samples: in a second, between frames, and seen by a frame
WINDOW, CONTEXT = 1000 * HOP, 100 * HOP
LINE = 42  # a cue's most letters
PAUSE, STOP = 35, 10  # the frames of silence that end a cue: anywhere, and after a sentence
DOUBTFUL = 0.8


def read_audio(path: Path) -> Tensor:
    """One channel at the model's rate."""
    rate, samples = wavfile.read(path)
    mono = samples.mean(1) if samples.ndim == 2 else samples.astype(float)
    return torch.tensor(resample_poly(mono, RATE, rate), dtype=torch.float32)


def read_transcript(given: str) -> str:
    is_name = re.fullmatch(r".*\w\.(txt|text|lab)", given, re.IGNORECASE)
    return (
        Path(given).read_text(encoding="utf-8-sig") if is_name or os.path.isfile(given) else given
    )


def in_windows(model: Callable[[Tensor], Tensor], audio: Tensor) -> Iterator[Tensor]:
    """The (T, C) logits, 20 seconds at a time, since attention's cost grows with the square."""
    for start in range(0, len(audio) - FIELD + 1, WINDOW):
        before = min(start, CONTEXT)
        heard = audio[start - before : start + WINDOW + CONTEXT]
        yield model(torch.layer_norm(heard, heard.shape))[before // HOP :][: WINDOW // HOP]


def goes_on(line: list[Word], word: Word) -> bool:
    fits = len(" ".join(own.text for own in [*line, word])) <= LINE
    return fits and word.start - line[-1].end < (STOP if line[-1].text[-1] in ".?!" else PAUSE)


def cues(words: Iterable[Word]) -> list[list[Word]]:
    lines: list[list[Word]] = []
    for word in words:
        if not lines or not goes_on(lines[-1], word):
            lines.append([])
        lines[-1].append(word)
    return lines


def clock(frame: int) -> str:
    minutes, milliseconds = divmod(frame * HOP * 1000 // RATE, 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def webvtt(words: Iterable[Word]) -> str:
    """A cue's later words follow their start times. Doubtful ones are in italics."""

    def styled(word: Word) -> str:
        text = html.escape(word.text, quote=False)
        return f"<i>{text}</i>" if word.confidence < DOUBTFUL else text

    blocks = ["WEBVTT"]
    for first, *rest in cues(word for word in words if word.text != "*"):
        later = "".join(f" <{clock(word.start)}>{styled(word)}" for word in rest)
        end = max([first, *rest][-1].end, first.start + 1)
        blocks.append(f"{clock(first.start)} --> {clock(end)}\n{styled(first)}{later}")
    return "\n\n".join(blocks)


@torch.inference_mode()
def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.word_times", description=__doc__)
    parser.add_argument("recording", type=Path, help="a WAV file")
    parser.add_argument(
        "transcript",
        nargs="?",
        help="what is said, or a file with that; a * stands for what it omits",
    )
    parser.add_argument("--language-model", type=Path, help="an ARPA or KenLM binary file")
    parser.add_argument("--hotword", action="append", default=[], help="a name or phrase to expect")
    options = parser.parse_args(argv)

    from transformers import AutoModelForCTC, AutoTokenizer

    try:
        audio = read_audio(options.recording)
        transcript = options.transcript and read_transcript(options.transcript)
        if len(audio) < FIELD:
            raise ValueError(f"{options.recording} is too short to hold speech")
        tokenizer = AutoTokenizer.from_pretrained(MODEL)
        decoder = CTCDecoder.from_tokenizer(tokenizer, language_model=options.language_model)
        model = AutoModelForCTC.from_pretrained(MODEL)
        windows = in_windows(lambda samples: model(samples[None]).logits[0], audio)
        if transcript:
            found = decoder.align(torch.cat(list(windows)), transcript)
        else:
            stream = decoder.stream(options.hotword)
            for logits in windows:
                print("...", stream.push(logits).text[-70:], file=sys.stderr)
            found = stream.finish()
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(webvtt(found.words))


if __name__ == "__main__":
    main()
