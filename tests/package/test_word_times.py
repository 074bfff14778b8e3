"""The subtitle example, apart from its model."""

import pytest
import torch

from examples import word_times
from torchops.text import Word


@pytest.mark.parametrize("samples", [400, 320_000, 320_399, 320_400, 700_001])
def test_windows_give_each_frame_once(samples):
    def model(audio):
        return audio.unfold(0, word_times.FIELD, word_times.HOP).argmax(1)

    audio = torch.randn(samples)
    assert torch.equal(torch.cat(list(word_times.in_windows(model, audio))), model(audio))


def test_subtitles():
    words = [
        Word("Fish", 5, 20, 1),
        Word("&", 25, 30, 0.5),
        Word("chips.", 31, 50, 1),
        Word("Yes", 60, 65, 1),
        Word("*", 66, 180_000, 1),
        Word("please", 183_051, 183_075, 1),
    ]
    assert word_times.webvtt(words).split("\n\n") == [
        "WEBVTT",
        "00:00:00.100 --> 00:00:01.000\nFish <00:00:00.500><i>&amp;</i> <00:00:00.620>chips.",
        "00:00:01.200 --> 00:00:01.300\nYes",
        "01:01:01.020 --> 01:01:01.500\nplease",
    ]
    assert list(map(len, word_times.cues(Word("seventy", t, t + 1, 1) for t in range(7)))) == [5, 2]


def test_a_transcript_may_be_a_file(tmp_path):
    (tmp_path / "said").write_bytes(b"\xef\xbb\xbfFish\r\n")
    assert word_times.read_transcript(str(tmp_path / "said")).split() == ["Fish"]
    assert word_times.read_transcript("Fish and chips. " * 99) == "Fish and chips. " * 99
    with pytest.raises(FileNotFoundError):
        word_times.read_transcript(str(tmp_path / "missing.txt"))
