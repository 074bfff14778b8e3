import random

import pytest

import torchops
from torchops import word_errors
from torchops.text import Transcript


def pairs():
    """Their lengths lie around a word of bits and a block of columns."""
    chance = random.Random(0)
    for length in [*range(9)] * 20 + [63, 64, 65, 127, 128, 129, 200, 700] * 3:
        words = "abcdefgh"[: chance.choice([2, 3, 8])]
        lengths = max(length + chance.choice([-3, 0, 0, 1, 40]), 0), max(length, 1)
        yield tuple(" ".join(chance.choices(words, k=k)) for k in lengths)


def test_kinds_of_error():
    assert word_errors("the cat sat down", "cat sat down now") == (0.5, 0, 1, 1, 4)
    assert word_errors(["a b", " c\td\n"], ["a x y", "c d"]) == (0.4, 1, 1, 0, 5)
    assert word_errors(Transcript("a b", 0, []), "A b") == (0.5, 1, 0, 0, 2)
    assert word_errors("a b", "") == (2, 0, 0, 2, 0)
    assert word_errors([], []) == (0, 0, 0, 0, 0)


def test_the_total_is_the_edit_distance():
    for hypothesis, reference in pairs():
        found = word_errors(hypothesis, reference)
        assert sum(found[1:4]) == torchops.edit_distance([hypothesis.split()], [reference.split()])
        assert found.insertions - found.deletions == len(hypothesis.split()) - found.words


def test_it_agrees_with_jiwer():
    jiwer = pytest.importorskip("jiwer", reason="needs jiwer, to compare with")
    for hypothesis, reference in pairs():
        theirs = jiwer.process_words(reference, hypothesis)
        expected = theirs.wer, theirs.substitutions, theirs.deletions, theirs.insertions
        assert word_errors(hypothesis, reference)[:4] == expected


def test_bad_calls():
    with pytest.raises(ValueError, match="2 hypotheses for 1 references"):
        word_errors(["a", "b"], "a b")
    for bad in None, [["a", "b"]]:
        with pytest.raises(TypeError, match="hypotheses must be a string or a list of them"):
            word_errors(bad, "a")
