"""The vocabularies, language models and mistakes that people bring to CTCDecoder."""

import gzip
import math
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from text.spelling import LETTERS, Bigrams, every_text, spoken
from torchops import CTCDecoder

# Most unigrams have no back-off weight.
ARPA = """\\data\\
ngram 1=9
ngram 2=3

\\1-grams:
-4.0\t<unk>
-99\t<s>\t-0.3
-0.9\t</s>
-0.7\tthe\t-0.4
-3.5\tThe
-1.2\tcat
-1.6\tcafé
-1.4\ta
-3.0\tcut

\\2-grams:
-0.2\t<s> the
-0.3\tthe cat
-0.5\tthe café

\\end\\
"""
FRENCH = [*LETTERS, "É"]
HEARD = spoken([*"THE C", {"A": -1, "U": 0}, *"T THE CAF", {"É": -2, "E": 0}], FRENCH)


@pytest.fixture
def kenlm():
    return pytest.importorskip("kenlm", reason="needs the extra torchops[lm]")


@pytest.fixture
def saved(kenlm, tmp_path):
    def save(content, name="model.arpa"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def test_ngram_scores_are_kenlms(kenlm, saved):
    """This <unk> is less likely than five random letters, so no word is held below it."""
    path, logits = saved(ARPA), 2 * torch.randn(5, 5)
    model = kenlm.Model(str(path))
    expected = {
        " ".join(words): ctc + 0.5 * math.log(10) * model.score(" ".join(words)) + len(words)
        for words, (ctc, _) in every_text(logits, ["", " ", *"cat"]).items()
    }
    for source, known in (path, None), (str(path), ["a"]), (model, None):
        decoder = CTCDecoder(
            ["", " ", *"CAT"], language_model=source, known_words=known, beam_width=2000
        )
        found = {own.text.lower(): own.score for own in decoder(logits, n_best=2000)}
        assert found == pytest.approx(expected, abs=2e-5)


@pytest.mark.filterwarnings("error")
def test_arpa_files_as_people_save_them(saved):
    assert CTCDecoder(FRENCH)(HEARD).text == "THE CUT THE CAFE"
    clean = CTCDecoder(FRENCH, language_model=saved(ARPA), beam_width=3)(HEARD)
    assert clean.text == "THE CAT THE CAFÉ"
    for path in (
        saved(ARPA.replace("\n", "\r\n"), "crlf.arpa"),
        saved(gzip.compress(ARPA.encode()), "model.arpa.gz"),
        saved("# made by a toolkit\n\n" + ARPA.replace("<unk>", "<UNK>"), "modèle"),
        saved(ARPA.replace("é", "e\u0301"), "decomposed.arpa"),
    ):
        assert CTCDecoder(FRENCH, language_model=path, beam_width=3)(HEARD) == clean


def test_binary_files(saved):
    """KenLM's build_binary made them of ARPA: as a trie, and with -v, which omits the words."""
    clean, data = (
        CTCDecoder(FRENCH, language_model=saved(ARPA))(HEARD),
        Path(__file__).parents[1] / "data",
    )
    assert CTCDecoder(FRENCH, language_model=data / "bigrams.kenlm")(HEARD) == clean
    wordless = data / "bigrams_without_words.kenlm"
    with pytest.warns(UserWarning, match="does not list its words"):
        assert CTCDecoder(FRENCH, language_model=wordless)(HEARD).text == clean.text
    found = CTCDecoder(FRENCH, language_model=wordless, known_words=["the", "cat", "café"])(HEARD)
    assert (found.text, found.score) == (clean.text, pytest.approx(clean.score, abs=1e-3))


def test_a_likely_unk_does_not_swallow_words(kenlm, saved):
    """IRSTLM and SRILM give <unk> the probability of all the words that they lack together."""
    path = saved(ARPA.replace("-4.0\t<unk>", "-0.1\t<unk>"))
    decoder = CTCDecoder(FRENCH, language_model=path, word_bonus=0)
    assert decoder(spoken(["A", {" ": 0, "_": 0}, *"CUT"], FRENCH)).text == "A CUT"

    logits, by_chance = spoken("ZOÉ", FRENCH, 40), 4 * math.log(1 / 29)
    expected = pytest.approx(0.5 * (by_chance - 0.9 * math.log(10)), abs=1e-4)
    assert decoder(logits).score == expected
    assert decoder.align(logits, "Zoé").score == expected
    as_unk = pytest.approx(0.5 * math.log(10) * kenlm.Model(str(path)).score("zoé"), abs=1e-4)
    assert decoder(logits, hotwords=["Zoé"], hotword_bonus=0).score == as_unk
    named = CTCDecoder(FRENCH, language_model=path, word_bonus=0, known_words=["Zoé"])
    assert named(logits).score == as_unk


def test_a_model_without_unk(saved):
    path = saved(ARPA.replace("1=9", "1=8").replace("-4.0\t<unk>\n", ""))
    with pytest.warns(UserWarning, match="has no <unk>") as caught:
        decoder = CTCDecoder(FRENCH, language_model=path)
    assert caught[0].filename == __file__
    assert decoder(HEARD).text == "THE CAT THE CAFÉ"
    assert decoder(spoken("THE COT", FRENCH)).text == "THE CAT"
    assert decoder(spoken("THE COT", FRENCH), hotwords=["cot"]).text == "THE COT"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\ufeff" + ARPA, "byte order mark"),
        (ARPA.encode("utf-16"), "UTF-8"),
        (ARPA.encode("latin-1"), r"must be in UTF-8, but has the word b'caf\\xe9'"),
        (ARPA.replace("\t", " "), "tabs"),
        (ARPA[:150], "KenLM cannot read"),
        (b"", "KenLM cannot read"),
        (bytes(range(128, 256)) + b"\n", "KenLM cannot read"),
    ],
    ids=["BOM", "UTF-16", "Latin-1", "spaces", "cut short", "empty", "no text"],
)
def test_unreadable_models(saved, content, message):
    with pytest.raises(ValueError, match=message):
        CTCDecoder(FRENCH, language_model=saved(content))


def test_a_missing_file(kenlm, tmp_path):
    with pytest.raises(FileNotFoundError):
        CTCDecoder(LETTERS, language_model=tmp_path / "none.arpa")


def test_a_model_of_another_script(saved):
    with pytest.warns(UserWarning, match="can spell only 0 of the words"):
        CTCDecoder(["", " ", "я"], language_model=saved(ARPA))


def test_a_missing_kenlm(monkeypatch):
    monkeypatch.setitem(sys.modules, "kenlm", None)
    with pytest.raises(ImportError, match=r"torchops\[lm\]"):
        CTCDecoder(LETTERS, language_model="model.arpa")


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
        ({"vocabulary": ["", "|", "a"]}, ValueError, r"word_delimiter ' '.* such as \|"),
        ({"vocabulary": ["", "▁a▁b"]}, ValueError, "only at its start"),
        ({"blank": 29}, IndexError, "29 classes, got 29"),
        ({"beam_width": 0}, ValueError, "beam_width"),
        ({"beam_threshold": math.nan}, ValueError, "beam_threshold"),
        ({"lm_weight": -1}, ValueError, "lm_weight"),
        ({"word_bonus": math.inf}, ValueError, "word_bonus"),
        ({"word_bonus": "1"}, TypeError, "word_bonus"),
        ({"language_model": len}, TypeError, "start, score and end"),
        ({"lexicon": "words.txt"}, TypeError, "an open text file"),
        ({"lexicon": []}, ValueError, "no words"),
        ({"lexicon": ["cat\tc a t |"]}, ValueError, "first column"),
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
