"""The vocabularies, settings and mistakes that people bring to CTCDecoder."""

import math
from types import SimpleNamespace

import pytest
import torch

from text.spelling import LETTERS, Bigrams, spoken
from torchops import CTCDecoder


@pytest.mark.parametrize(
    ("vocabulary", "settings", "frames", "text"),
    [
        (["<pad>", "<s>", "|", "I", "L"], {"word_delimiter": "|"}, "1 3 4 0 4 2 1 3", "ILL I"),
        (["a", "b", " ", "blank"], {"blank": -1}, "0 3 0 2 1", "aa b"),
        (["", "▁the", "re", "▁", "<unk>", "x"], {}, "1 2 3 5 4 1", "there x the"),
        (["[PAD]", "play", "##ing", "[UNK]", "#"], {}, "1 2 1 3 4", "playing play #"),
        (["", "<", ">", "[", "\n"], {}, "1 2 4 3", "<> ["),
        (["", "1", "|"], {"word_delimiter": None}, "1 2 1", "1|1"),
        (["", "你", "好"], {"word_delimiter": ""}, "1 2", "你好"),
    ],
)
def test_vocabularies(vocabulary, settings, frames, text):
    logits = 20 * torch.eye(len(vocabulary))[list(map(int, frames.split()))]
    as_dict = dict(reversed([(name, c) for c, name in enumerate(vocabulary)]))
    for given in vocabulary, as_dict:
        found = CTCDecoder(given, **settings)(logits)
        assert found.text == text
        assert [word.text for word in found.words] == (list(text) if "你" in text else text.split())


@pytest.mark.parametrize(
    ("vocabulary", "blank"),
    [
        ("_ | a b", 0),
        ("- | a b", 0),
        ("blank | a b", 0),
        ("<s> <pad> | a b", 0),
        ("a b | <blank>", 3),
        ("| a b [UNK] [PAD]", 4),
        ("' a b | <pad>", 4),
        ("! a b | [PAD]", 4),
        ("- | a b <pad>", 0),
        ("blk | a b <pad>", 0),
        ("<unk> | a b _", 4),
        ("<unk> | a b BLANK", 4),
        ("a b | _", 3),
        ("a b | BLANK", 3),
        ("| a b '", 4),
        ("<unk> ▁ a b", 4),
        ("▁ a b pad blank the of", 7),
    ],
)
def test_the_blank_is_found(vocabulary, blank):
    names = vocabulary.split()
    space = names.index("|" if "|" in names else "▁")
    frames = [names.index("a"), blank, names.index("a"), space, names.index("b"), blank]
    logits = 20 * torch.eye(max(len(names), blank + 1))[frames]
    assert CTCDecoder(names)(logits).text == CTCDecoder(names, blank=blank)(logits).text == "aa b"


def test_a_blank_that_cannot_be_found_is_asked_for():
    with pytest.raises(ValueError, match="Pass blank"):
        CTCDecoder([" ", "a", "b"])(torch.zeros(2, 3))


def test_from_tokenizer():
    tokenizer = SimpleNamespace(
        get_vocab=lambda: {"|": 0, "I": 1, "L": 2, "UNK": 3, "PAD": 4},
        pad_token_id=4,
        word_delimiter_token="|",
        all_special_tokens=["UNK", "PAD", "|"],
        do_lower_case=False,
    )
    logits = 20 * torch.eye(5)[[1, 2, 4, 2, 0, 3, 1]]
    assert CTCDecoder.from_tokenizer(tokenizer, beam_width=5)(logits).text == "ILL I"
    tokenizer.do_lower_case = True
    assert CTCDecoder.from_tokenizer(SimpleNamespace(tokenizer=tokenizer))(logits).text == "ill i"
    with pytest.raises(TypeError, match="Hugging Face"):
        CTCDecoder.from_tokenizer("a name")


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"vocabulary": []}, ValueError, "no tokens"),
        ({"vocabulary": {"a", "b"}}, TypeError, "a list or a dict"),
        ({"vocabulary": {0: "a"}}, TypeError, "from string to class"),
        ({"vocabulary": {"a": 0, "b": 2}}, ValueError, "none of class 1"),
        ({"vocabulary": ["", "|"], "word_delimiter": "/"}, ValueError, r"'/'.* such as \|"),
        ({"vocabulary": "vocab.json"}, TypeError, "pathlib.Path"),
        ({"blank": 30}, IndexError, "29 classes, or the one after them, got 30"),
        ({"lm_unit": "char"}, ValueError, "lm_unit"),
        ({"beam_width": 0}, ValueError, "beam_width"),
        ({"beam_threshold": math.nan}, ValueError, "beam_threshold"),
        ({"lm_weight": -1}, ValueError, "lm_weight"),
        ({"word_bonus": math.inf}, ValueError, "word_bonus"),
        ({"word_bonus": "1"}, TypeError, "word_bonus"),
        ({"language_model": len}, TypeError, "start, score and end"),
        ({"lexicon": "words.txt"}, TypeError, "an open text file"),
        ({"lexicon": []}, ValueError, "no words"),
        ({"lexicon": ["new york"]}, ValueError, "one word in each entry"),
        ({"lexicon": ["кот"]}, ValueError, "cannot spell 'кот'"),
        ({"known_words": [b"cat"]}, TypeError, "strings"),
    ],
)
def test_bad_settings(settings, error, message):
    with pytest.raises(error, match=f"^torchops.CTCDecoder: .*{message}"):
        CTCDecoder(**{"vocabulary": LETTERS, **settings})


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"log_probs": torch.zeros(4, 30)}, ValueError, "29 tokens, .* 30 classes"),
        ({"log_probs": torch.zeros(29)}, ValueError, "must have shape"),
        ({"log_probs": torch.zeros(4, 29).long()}, ValueError, "floating-point"),
        ({"log_probs": [[0.0]]}, TypeError, "must be a tensor"),
        ({"input_lengths": [2] * 7}, ValueError, "pass batch_first"),
        ({"input_lengths": [7, 8]}, ValueError, r"input_lengths\[1\] .* got 8"),
        ({"input_lengths": [1.5, 2]}, ValueError, "whole number"),
        ({"input_lengths": [math.nan, 2]}, ValueError, "whole number"),
        ({"n_best": 101}, ValueError, "n_best"),
        ({"hotwords": [1]}, TypeError, "hotwords"),
        ({"hotwords": {"a": "b"}}, TypeError, "the weight of 'a'"),
        ({"hotwords": "names.txt"}, TypeError, "pathlib.Path"),
        ({"hotword_bonus": math.nan}, ValueError, "hotword_bonus"),
    ],
)
def test_bad_calls(arguments, error, message):
    with pytest.raises(error, match=f"^torchops.CTCDecoder: .*{message}"):
        CTCDecoder(LETTERS)(**{"log_probs": torch.zeros(7, 2, 29), **arguments})


def test_likely_mistakes_get_a_warning():
    decoder, logits = CTCDecoder(LETTERS), spoken("AB")
    for call in decoder, decoder.stream().push, lambda scores: decoder.align(scores, "ab"):
        with pytest.warns(UserWarning, match="looks like probabilities"):
            call(logits.softmax(1))
    with pytest.warns(UserWarning, match="batch_first"):
        decoder(logits[None])


@pytest.mark.parametrize(
    ("reply", "error", "message"),
    [
        (-1.0, TypeError, "must return"),
        (("x", 0), TypeError, "must be numbers"),
        ((math.nan, 0), ValueError, "below inf"),
        ((-1.0, []), TypeError, "hashable"),
    ],
)
def test_bad_answers(reply, error, message):
    model = Bigrams()
    model.score, model.end = lambda state, word: reply, lambda state: 0
    with pytest.raises(error, match=f"language model's .*{message}"):
        CTCDecoder(LETTERS, language_model=model)(torch.randn(300, 4, 29))


def test_a_model_may_rule_words_out():
    model = Bigrams()
    model.score = lambda state, word: (-math.inf if word == "B" else -1, 0)
    logits = spoken([{"A": -3, "B": 0}, *" C"])
    assert CTCDecoder(LETTERS, language_model=model)(logits).text == "A C"
    assert CTCDecoder(LETTERS, language_model=model, lm_weight=0)(logits).text == "B C"
