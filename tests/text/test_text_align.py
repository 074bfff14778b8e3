import pytest
import torch

from text.spelling import LETTERS, Bigrams, every_text, spoken
from torchops import CTCDecoder


def places(frames, text, vocabulary=LETTERS, **settings):
    found = CTCDecoder(vocabulary, **settings).align(spoken(frames, vocabulary), text)
    assert all(0 <= word.confidence <= 1 for word in found.words)
    return [word[:3] for word in found.words]


def test_text_as_people_type_it():
    typed = "“Don\u2019t,” said\nRenée."
    assert places("_DON'T _SAID RENE_E_ ", typed) == [
        ("“Don\u2019t,”", 1, 6),
        ("said", 8, 12),
        ("Renée.", 13, 19),
    ]
    assert places("IL_L", "Ill") == [("Ill", 0, 4)]


@pytest.mark.parametrize("unspelled", ["*", "1995", "$20", "…", "кот"])
def test_words_without_tokens_stand_for_any_frames(unspelled):
    found = places("IN_ __NINE TEN__ _NOW", f"in {unspelled} now")
    assert found == [("in", 0, 2), (unspelled, 6, 14), ("now", 18, 21)]


def test_wildcards_at_the_ends_together_and_within_words():
    assert places("SO WE GO ON", "* we go *") == [
        ("*", 0, 2),
        ("we", 3, 5),
        ("go", 6, 8),
        ("*", 9, 11),
    ]
    assert places("WE GO", "* we * go *") == [
        ("*", 0, 0),
        ("we", 0, 2),
        ("*", 2, 3),
        ("go", 3, 5),
        ("*", 5, 5),
    ]
    assert places("A TEN SIX B", "a 10 6 b")[1:3] == [("10", 2, 5), ("6", 6, 9)]
    assert places("MAY FIRST", "May 1st") == [("May", 0, 3), ("1st", 4, 9)]
    assert places("_AB_", "*") == [("*", 1, 3)]


def test_word_pieces_follow_the_model():
    pieces = ["_", "▁", "▁the", "▁th", "▁there", "ere", "re", "e", "x"]
    frames = ["▁th", "ere", "_", "▁", "x", "▁the", "▁there"]
    expected = [("There", 0, 2), ("x", 4, 5), ("the", 5, 6)]
    assert places(frames[:-1], "There x the", pieces) == expected
    assert places(["▁th", "ere", "_"], "theree", pieces) == [("theree", 0, 3)]
    marked = ["_", "play", "##ing", "##s"]
    assert places(["play", "##ing", "play"], "Playing, play", marked) == [
        ("Playing,", 0, 2),
        ("play", 2, 3),
    ]


@pytest.mark.parametrize("second", ["▁mail", "mail"])
def test_a_dash_between_word_pieces(second):
    pieces = ["_", "▁e", "▁mail", "mail"]
    [word] = CTCDecoder(pieces).align(spoken(["▁e", second, "_"], pieces), "E-mail,").words
    assert word == ("E-mail,", 0, 2, pytest.approx(1, abs=1e-3))


def test_each_token_as_a_word():
    found = places(["你", "_", "好"], "你好", ["_", "你", "好"], word_delimiter="")
    assert found == [("你", 0, 1), ("好", 2, 3)]


def test_it_agrees_with_the_search():
    logits = spoken("_ THE_ CAT_ _") + torch.randn(13, 29)
    decoder = CTCDecoder(LETTERS, language_model=Bigrams())
    found = decoder(logits)
    aligned = decoder.align(logits, found.text.lower())
    assert aligned.text == "the cat"
    assert aligned.score == pytest.approx(found.score, abs=1e-3)
    assert [word[1:] for word in aligned.words] == [pytest.approx(word[1:]) for word in found.words]


def test_the_score_sums_over_paths():
    """With one frame to spare, no path has two delimiters in a row."""
    logits = torch.randn(4, 4)
    texts = every_text(logits, ["", " ", "a", "b"])
    for text in "a b", "aba", "aa":
        score = CTCDecoder(["", " ", "a", "b"]).align(logits, text).score
        assert score == pytest.approx(texts[tuple(text.split())][0], abs=1e-5)


def test_batches_and_empty_texts():
    decoder = CTCDecoder(LETTERS)
    logits = torch.stack([spoken("A B"), spoken("C__"), spoken("___")])
    logits[1, 2] = torch.nan
    found = decoder.align(logits, ["a b", "c", " "], [3, 2, 0], batch_first=True)
    assert found[:2] == [decoder.align(logits[0], "a b"), decoder.align(logits[1, :2], "c")]
    assert found[2] == ("", 0, [])


def test_bad_calls():
    decoder, logits = CTCDecoder(LETTERS), spoken("ABC")
    with pytest.raises(ValueError, match="does not fit the 3 frames"):
        decoder.align(logits, "ab c")
    with pytest.raises(ValueError, match="NaN"):
        decoder.align(logits * torch.nan, "a")
    with pytest.raises(ValueError, match=r"2 texts for 3 sequences.*pass batch_first"):
        decoder.align(logits.expand(2, -1, -1), ["a", "b"])
    with pytest.raises(TypeError, match="one string per sequence"):
        decoder.align(logits, ["a", "b"])
