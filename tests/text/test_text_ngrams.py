"""The reader of ARPA files, and what the decoder makes of their models."""

import bz2
import gzip
import lzma
import math
import random
import string
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

from text import arpa
from text.arpa import ARPA
from text.spelling import LETTERS, every_text, spoken
from torchops import _C, CTCDecoder
from torchops.text import ngrams

FRENCH = [*LETTERS, "É"]
HEARD = spoken([*"THE C", {"A": -1, "U": 0}, *"T THE CAF", {"É": -2, "E": 0}], FRENCH)
DATA = Path(__file__).parents[1] / "data"
WORDS = ["a", "b", "cc", "é", "a-long-word-of-many-bytes"]


@pytest.fixture
def kenlm():
    return pytest.importorskip("kenlm", reason="needs the extra torchops[lm]")


@pytest.fixture
def saved(tmp_path):
    return partial(arpa.write, tmp_path)


def native_log_prob(file, words):
    total, state = 0, file.model.start()
    for word in words:
        log_prob, state = file.model.score(
            state, file.words.index(word if word in file.words else "<unk>")
        )
        total += log_prob
    return total + file.model.end(state)


def sentences(count=300):
    chance = random.Random(0)
    return [chance.choices([*WORDS, "other"], [9, 9, 9, 9, 9, 1], k=k % 12) for k in range(count)]


@pytest.mark.parametrize("leaves_out", ["", "suffixes", "contexts"])
@pytest.mark.parametrize("order", [2, 3, 5, 9])
def test_scores_are_those_of_the_definition(saved, order, leaves_out):
    table = arpa.random_table(order, order, WORDS, leaves_out)
    file = ngrams.read(saved(table))
    listed = [[w for w in gram.split() if w[0] != "<"] for gram in table]
    for words in sentences() + listed:
        expected = arpa.sentence_log_prob(table, words)
        assert native_log_prob(file, words) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("order", [2, 3, 4, 6])
def test_scores_are_kenlms(kenlm, saved, order):
    path = saved(arpa.random_table(0, order, WORDS))
    file, model = ngrams.read(path), kenlm.Model(str(path))
    for words in sentences():
        expected = math.log(10) * model.score(" ".join(words))
        assert native_log_prob(file, words) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("size", [1, 2, 7, 100])
def test_the_text_may_come_in_any_pieces(saved, size):
    text, reader = ("\ufeff" + ARPA.replace("\n", "\r\n")).encode(), _C.ArpaReader()
    for start in range(0, len(text), size):
        reader.feed(text[start : start + size])
    assert reader.finish().log_probs() == ngrams.read(saved(ARPA)).log_probs


def test_the_search_adds_the_models_score(saved):
    """This <unk> is less likely than five random letters, so no word is held below it."""
    table = {"<unk>": -4.0, "<s>": (-99, -0.3), "a": (-1.4, -0.2), "cat": -1.2, "a cat": -0.1}
    path, logits = saved(table), 2 * torch.randn(5, 5)
    expected = {
        " ".join(words): (ctc, arpa.sentence_log_prob(table, words))
        for words, (ctc, _) in every_text(logits, ["", " ", *"cat"]).items()
    }
    for source, known in (path, None), (str(path), ["a"]):
        decoder = CTCDecoder(
            ["", " ", *"CAT"], language_model=source, known_words=known, beam_width=2000
        )
        found = decoder(logits, n_best=2000)
        assert len(found) == len(expected)
        for own in found:
            ctc, lm = expected[own.text.lower()]
            assert (own.acoustic_score, own.lm_score) == pytest.approx((ctc, lm), abs=2e-5)
            assert own.score == pytest.approx(ctc + 0.5 * lm + len(own.words), abs=2e-5)


AS_SAVED = {
    "CRLF": ARPA.replace("\n", "\r\n"),
    "gzip": gzip.compress(ARPA.encode()),
    "bzip2": bz2.compress(ARPA.encode()),
    "xz": lzma.compress(ARPA.encode()),
    "text above": "Corpus: 5 sentences\nwhich follow \\data\\ below\n\n" + ARPA,
    "text below": ARPA + "saved by a toolkit",
    "capitals": ARPA.replace("<unk>", "<UNK>"),
    "decomposed": ARPA.replace("é", "e\u0301"),
    "spaces": ARPA.replace("\t", "  ").replace("=", " = "),
    "trailing spaces": ARPA.replace("\n", " \t\n"),
    "byte order mark": "\ufeff" + ARPA,
    "no empty lines": ARPA.replace("\n\n", "\n").strip(),
    "more empty lines": ARPA.replace("\n", "\n\n"),
    "exponents": ARPA.replace("-0.3\t", "-3e-01\t")
    .replace("-1.2", "-.012E+2")
    .replace("-99", "-inf"),
    "above zero": ARPA.replace("-99", "+1e-7"),
    "an empty order": ARPA.replace("2=3", "2=3\nngram 3=0"),
    "a word twice": ARPA.replace("1=9", "1=10").replace("cut\n", "cut\n-0.9\t</s>\n"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("way", AS_SAVED)
def test_arpa_files_as_people_save_them(saved, monkeypatch, way):
    monkeypatch.setitem(sys.modules, "kenlm", None)
    assert CTCDecoder(FRENCH)(HEARD).text == "THE CUT THE CAFE"
    clean = CTCDecoder(FRENCH, language_model=saved(ARPA), beam_width=3)(HEARD)
    assert clean.text == "THE CAT THE CAFÉ"
    path = saved(AS_SAVED[way], "modèle 模型")
    assert CTCDecoder(FRENCH, language_model=path, beam_width=3)(HEARD) == clean


def test_a_model_of_unigrams(saved):
    path = saved({"the": (-0.7, -2), "cat": -1.2, "cut": -3.0, "café": -1.6})
    found = CTCDecoder(FRENCH, language_model=path)(HEARD)
    assert (found.text, found.lm_score) == ("THE CAT THE CAFÉ", pytest.approx(-5.2 * math.log(10)))


@pytest.mark.parametrize("end", ["-inf\t</s>", "-99\t</s>", "-1\tzebra"])
def test_an_end_that_is_ruled_out_costs_no_words(saved, end):
    decoder = CTCDecoder(FRENCH, language_model=saved(ARPA.replace("-0.9\t</s>", end)))
    assert decoder(HEARD).text == "THE CAT THE CAFÉ"
    assert (
        -20
        < decoder(HEARD).score
        == pytest.approx(decoder.align(HEARD, "the cat the café").score, abs=0.01)
    )


DAMAGED = {
    "UTF-16": (ARPA.encode("utf-16"), r"line \d+: .*no line was .data.* UTF-8"),
    "CR alone": (ARPA.replace("\n", "\r"), "line 1: .*LF or CRLF"),
    "Latin-1": (ARPA.encode("latin-1"), r"line 12: .*UTF-8, but has the word b'caf\\xe9'"),
    "empty": (b"", "no line was"),
    "no text": (bytes(range(128, 256)) * 10000, "line 1: it does not end"),
    "cut short": (ARPA[: ARPA.index("-0.5")], "line 18: .*cut short"),
    "packed and cut short": (gzip.compress(ARPA.encode())[:-30], "damaged or cut short"),
    "too few": (
        ARPA.replace("1=9", "1=10"),
        "line 16: the header counts 10 1-grams, but there were 9",
    ),
    "too many": (ARPA.replace("2=3", "2=2"), "line 19: there are more 2-grams than the 2"),
    "far too few": (ARPA.replace("2=3", "2=99999999999"), "line 3: .* at most"),
    "no count": (ARPA.replace("ngram 1=9\n", ""), "line 2: expected the count of order 1"),
    "no heading": (ARPA.replace("\\2-grams:", "\\3-grams:"), "line 16: expected .2-grams:"),
    "decimal comma": (ARPA.replace("-1.2", "-1,2"), "line 11: expected a log-probability.*'-1,2'"),
    "NaN": (ARPA.replace("-0.4", "nan"), "line 9: .*back-off weight"),
    "probability": (ARPA.replace("-1.2", "0.06"), "line 11: .* up to 0"),
    "short n-gram": (ARPA.replace("the cat", "cat"), "line 18: a 2-gram has only 1 words"),
    "long n-gram": (ARPA.replace("the cat", "the cat a"), "line 18: .*got 'a'"),
    "unlisted word": (ARPA.replace("the cat", "the dog"), "line 18: 'dog' is not among"),
    "IRSTLM's": ("iARPA\n" + ARPA, "line 1: .*compile-lm"),
}


@pytest.mark.parametrize("way", DAMAGED)
def test_a_damaged_file_gets_an_error_with_its_line(saved, way):
    with pytest.raises(ValueError, match=f"model.arpa.*{DAMAGED[way][1]}"):
        CTCDecoder(FRENCH, language_model=saved(DAMAGED[way][0]))


def test_spoiled_files_load_or_raise(saved):
    chance, clean, loaded = (
        random.Random(0),
        arpa.as_text(arpa.random_table(0, 4, WORDS)).encode(),
        0,
    )
    for _ in range(400):
        text = bytearray(clean)
        place = chance.randrange(chance.choice([80, len(text)]))
        text[place : place + chance.randint(0, 3)] = chance.choices(
            b"019-.e\\ \t\n\0\xffa", k=chance.randint(0, 2)
        )
        try:
            file = ngrams.read(saved(bytes(text)))
        except ValueError as error:
            assert ", line " in str(error)  # noqa: PT017
        else:
            loaded += not math.isnan(native_log_prob(file, WORDS * 2))
    assert 20 < loaded < 380


def test_binary_files(kenlm, saved):
    """KenLM's build_binary made them of ARPA: as a trie, and with -v, which omits the words."""
    clean = CTCDecoder(FRENCH, language_model=saved(ARPA))(HEARD)
    expected = clean.text, pytest.approx(clean.score, abs=1e-3)
    for source in (
        DATA / "bigrams.kenlm",
        *(kenlm.Model(str(p)) for p in (DATA / "bigrams.kenlm", saved(ARPA))),
    ):
        assert CTCDecoder(FRENCH, language_model=source)(HEARD)[:2] == expected
    wordless = DATA / "bigrams_without_words.kenlm"
    with pytest.warns(UserWarning, match="does not list its words"):
        assert CTCDecoder(FRENCH, language_model=wordless)(HEARD).text == clean.text
    known = ["the", "cat", "café"]
    assert CTCDecoder(FRENCH, language_model=wordless, known_words=known)(HEARD)[:2] == expected


def test_a_binary_file_with_a_word_that_ends_in_unk(kenlm, saved):
    words = ngrams.read(DATA / "bigrams.kenlm").words
    changed = saved((DATA / "bigrams.kenlm").read_bytes().replace(b"\0cut\0", b"\0cut<unk>\0"))
    assert ngrams.read(changed).words == [word.replace("cut", "cut<unk>") for word in words]
    assert len(words) == 9


def test_only_a_binary_file_needs_kenlm(monkeypatch):
    monkeypatch.setitem(sys.modules, "kenlm", None)
    with pytest.raises(ImportError, match=r"torchops\[lm\]"):
        CTCDecoder(LETTERS, language_model=DATA / "bigrams.kenlm")


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        CTCDecoder(LETTERS, language_model=tmp_path / "none.arpa")


class TestUnknownWords:
    def test_a_likely_unk_does_not_swallow_words(self, saved):
        """IRSTLM and SRILM give <unk> the probability of all the words that they lack together."""
        path = saved(ARPA.replace("-4.0\t<unk>", "-0.1\t<unk>"))
        decoder = CTCDecoder(FRENCH, language_model=path, word_bonus=0)
        assert decoder(spoken(["A", {" ": 0, "_": 0}, *"CUT"], FRENCH)).text == "A CUT"

        logits, by_chance = spoken("ZOÉ", FRENCH, 40), 4 * math.log(1 / 29)
        expected = pytest.approx(0.5 * (by_chance - 0.9 * math.log(10)), abs=1e-4)
        assert decoder(logits).score == expected
        assert decoder.align(logits, "Zoé").score == expected
        as_unk = pytest.approx(0.5 * math.log(10) * (-0.3 - 0.1 - 0.9), abs=1e-4)
        assert decoder(logits, hotwords=["Zoé"], hotword_bonus=0).score == as_unk
        named = CTCDecoder(FRENCH, language_model=path, word_bonus=0, known_words=["Zoé"])
        assert named(logits).score == as_unk

    def test_a_model_without_unk(self, saved):
        path = saved(ARPA.replace("1=9", "1=8").replace("-4.0\t<unk>\n", ""))
        with pytest.warns(UserWarning, match="has no <unk>") as caught:
            decoder = CTCDecoder(FRENCH, language_model=path)
        assert caught[0].filename == __file__
        assert decoder(HEARD).text == "THE CAT THE CAFÉ"
        assert decoder(spoken("THE COT", FRENCH)).text == "THE CAT"
        assert decoder(spoken("THE COT", FRENCH), hotwords=["cot"]).text == "THE COT"

    @pytest.mark.parametrize("unknown", [-1.0, -5.0, -7.0])
    def test_clear_pieces_are_kept(self, saved, unknown):
        pieces = ["<blk>", "▁", "▁the", "▁micro", "services", "▁run", *"abcdefghijklmnopqrstuvwxyz"]
        path = saved({"<unk>": unknown, "the": -1, "services": -2.5, "run": -2})
        logits = spoken(["▁the", "▁micro", "services", "▁run"], pieces, 7)
        assert CTCDecoder(pieces, language_model=path)(logits).text == "the microservices run"

    def test_a_clear_ideograph_is_kept(self, saved):
        letters = ["<blk>", *map(chr, range(0x4E00, 0x4E00 + 9000))]
        path = saved({"<unk>": -3, "我们": -1, "去": -2})
        assert (
            CTCDecoder(letters, language_model=path)(spoken("我们去京", letters, 7)).text
            == "我们去京"
        )


class TestModelsOfTokens:
    PIECES = ("<blk>", "▁a", "▁ab", "b", "▁")

    @pytest.mark.parametrize("written", ["as they are", "by NeMo"])
    def test_each_token_is_scored(self, saved, isa, written):
        names = self.PIECES if written == "as they are" else [chr(100 + c) for c in range(5)]
        table, logits = arpa.random_table(1, 3, list(names[1:])), 2 * torch.randn(4, 5)
        expected = {}
        for words, (ctc, _) in every_text(logits, ["", *(f" {c}" for c in range(1, 5))]).items():
            text = "".join(self.PIECES[int(c)] for c in words).replace("▁", " ").split()
            score = ctc + 0.5 * arpa.sentence_log_prob(table, [names[int(c)] for c in words])
            expected[" ".join(text)] = expected.get(" ".join(text), 0) + math.exp(score + len(text))
        decoder = CTCDecoder(self.PIECES, language_model=saved(table), beam_width=2000)
        found = {own.text: math.exp(own.score) for own in decoder(logits, n_best=2000)}
        assert found == pytest.approx(expected, rel=1e-4)

    @pytest.mark.parametrize("space", ["|", "<space>", ""])
    def test_a_model_of_letters(self, saved, space):
        table = dict.fromkeys([*"abcdefghijklmnopqrstuvwxyz", *space.split()], -1.5) | {"c a": -0.1}
        decoder = CTCDecoder(FRENCH, language_model=saved(table))
        found = decoder(HEARD[:7])
        tokens = [*"the", *space.split(), *"cat"]
        assert (found.text, found.lm_score) == (
            "THE CAT",
            pytest.approx(arpa.sentence_log_prob(table, tokens)),
        )
        assert decoder.align(HEARD[:7], "the cat").lm_score == pytest.approx(found.lm_score)

    def test_a_model_with_more_letters_than_the_vocabulary(self, saved):
        path = saved(dict.fromkeys(string.ascii_letters + string.digits, -1.5) | {"C A": -0.1})
        assert CTCDecoder(FRENCH, language_model=path)(HEARD[:7]).text == "THE CAT"
        with pytest.raises(ValueError, match="is a model of letters"):
            CTCDecoder(self.PIECES, language_model=path)

    def test_words_that_are_also_pieces_stay_words(self, saved):
        pieces, path = ["<blk>", "▁in", "▁on", "in", "on"], saved({"in": -3, "on": -1})
        logits = spoken([{"▁in": 0, "▁on": -1}], pieces)
        assert CTCDecoder(pieces, language_model=path)(logits).text == "on"
        assert CTCDecoder(pieces, language_model=path, lm_unit="token")(logits).text == "in"

    def test_a_model_that_fits_neither_way(self, saved):
        with pytest.raises(ValueError, match=r"can spell only 0 .* not its tokens either"):
            CTCDecoder(["", " ", "я"], language_model=saved(ARPA))
        with pytest.raises(ValueError, match="none of the words"):
            CTCDecoder(["", " ", "я"], language_model=saved(ARPA), lm_unit="token")
        with pytest.warns(UserWarning, match="can spell only 0"):
            CTCDecoder(["", " ", "я"], language_model=saved(ARPA), lm_unit="word")
