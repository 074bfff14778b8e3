"""Vocabularies, lists of words and Hugging Face's folders, however people save them."""

import json
from types import SimpleNamespace

import pytest
import torch

from text import arpa
from text.spelling import spoken
from torchops import CTCDecoder

TOKENS = ["<blk>", "|", *"ACHETU'É"]
HEARD = spoken([*"THE|C", {"A": -1, "U": 0}, "T"], TOKENS)
WAYS = {
    "clean": str,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "byte order mark": "\ufeff".__add__,
    "empty lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "trailing spaces": lambda text: text.replace("\n", " \t\n") + "  \n",
    "no last line feed": str.rstrip,
}


@pytest.fixture(params=WAYS)
def saved(request, tmp_path):
    return lambda text, name="list.txt": arpa.write(tmp_path, WAYS[request.param](text), name)


def numbered(separator, tokens=TOKENS):
    return "".join(f"{token}{separator}{c}\n" for c, token in reversed(list(enumerate(tokens))))


def test_vocabularies(saved):
    expected, classes = CTCDecoder(TOKENS)(HEARD), {token: c for c, token in enumerate(TOKENS)}
    assert expected.text == "THE CUT"
    texts = [
        "\n".join(TOKENS) + "\n",
        *map(numbered, [*" \t,;:", ", "]),
        numbered(" ", [*TOKENS, "#0", "#1"]),
    ]
    for text in [*texts, numbered(" ").replace("|", " "), numbered(" ").replace("|", "")]:
        assert CTCDecoder(saved(text))(HEARD) == expected
    for value in classes, TOKENS, {"eng": classes}, {"model": {"vocab": classes}}:
        text = json.dumps(value, indent=1, ensure_ascii=False)
        assert CTCDecoder(saved(text, "vocab.json"))(HEARD) == expected


def test_a_line_of_one_space_is_the_space(tmp_path):
    path = arpa.write(tmp_path, "\r\n".join(TOKENS).replace("|", " "), "tokens.txt")
    assert CTCDecoder(path)(HEARD).text == "THE CUT"


@pytest.mark.parametrize("line", ["{}", "{} 17", "{0} {1} |", "{0}\t{1}", "{0},{1}", "{0};0.5;{1}"])
def test_lexicons(saved, line):
    path = saved(
        "".join(line.format(word, " ".join(word)) + "\n" for word in ("the", "cat", "thé"))
    )
    expected = CTCDecoder(TOKENS, lexicon=["the", "cat", "thé"])(HEARD)
    assert expected.text == "THE CAT"
    assert CTCDecoder(TOKENS, lexicon=path)(HEARD) == expected
    assert CTCDecoder(TOKENS, known_words=path, unknown_penalty=5)(HEARD).text == "THE CAT"


@pytest.mark.parametrize("weight", ["\t3", ",3.0", "; +3", " :3", ",3E+00,\n,,\n# cut", ""])
def test_hotwords(saved, weight):
    decoder = CTCDecoder(TOKENS)
    found = decoder(HEARD, hotwords=saved(f"the cat{weight}\nthé\n"), hotword_bonus=4)
    assert found == decoder(HEARD, hotwords={"the cat": 3 if weight else 4, "thé": 4})
    assert found.text == "THE CAT"


@pytest.mark.parametrize(
    ("argument", "name", "content", "message"),
    [
        ("vocabulary", "tokens.txt", "a\nb\n".encode("utf-16"), "saved as UTF-8"),
        ("vocabulary", "tokens.txt", "a\nb\n".encode("utf-16-le"), "saved as UTF-8"),
        ("lexicon", "words.txt", "a\nthé\n".encode("cp1252"), "UTF-8, .*0xe9 in line 2"),
        ("vocabulary", "dict.txt", "| 94802\nE 51860\n", "classes, from 0"),
        ("vocabulary", "spm.vocab", "<unk>\t0\n▁a\t-2.5\n", "line 1: .*on every line or on none"),
        ("vocabulary", "tokens.txt", "_,|,A,B\n", "a token a line"),
        ("vocabulary", "tokens.txt", "\n|\nA\n", "line 1: .*whether this empty line is a token"),
        ("vocabulary", "tokens.txt", "", "no tokens"),
        ("vocabulary", "vocab.json", '{"a": 0,', "not valid JSON"),
        ("vocabulary", "vocab.json", '{"eng": {"a": 0}, "fra": {"a": 0}}', "2 languages"),
        ("lexicon", "words.txt", "the,cat,hat\n", "one word in each entry or line"),
        ("lexicon", "words.txt", "cat K AE1 T\n", "the vocabulary's tokens, got 'cat K AE1 T'"),
        ("known_words", "words.txt", "the\nthe a\ncat\n", "one word in each entry or line"),
        ("vocabulary", "tokens.txt", "<blk>\n\nA\n</s>\n", "line 2: .*whether this empty line"),
        ("vocabulary", "tokens.txt", "0,_\n1,A\n", "must start with a token"),
        ("hotwords", "names.txt", "the 3\ncat 4\n", "one hotword a line"),
        ("hotwords", "names.txt", "the, cat\n", "one hotword a line"),
    ],
)
def test_an_unreadable_file_gets_its_cause(tmp_path, argument, name, content, message):
    settings = {"vocabulary": TOKENS, argument: arpa.write(tmp_path, content, name)}
    hotwords = settings.pop("hotwords", ())
    with pytest.raises(ValueError, match=message):
        CTCDecoder(**settings)(HEARD, hotwords=hotwords)


def test_counts_are_no_spellings_where_digits_and_commas_are_tokens():
    tokens = [*TOKENS, *"0123456789,"]
    for lexicon in ["the 120", "cat 7"], ["the,1", "cat,7"], ["the 1 t h e", "cat 1.0 c a t"]:
        assert CTCDecoder(tokens, lexicon=lexicon)(spoken("THE|CAT", tokens)).text == "THE CAT"


class TestHuggingFace:
    NAMES = ("'", "|", *"ACHETU", "[UNK]", "[PAD]")
    HEARD = spoken([*"THE|C", {"A": -1, "U": 0}, "[PAD]", "T"], NAMES)
    MODEL = {"the": -1, "cat": -1, "cut": -3}

    def test_a_folder(self, saved):
        classes = {name: c for c, name in enumerate(self.NAMES)}
        folder = saved(json.dumps(classes), "vocab.json").parent
        saved('{"<s>": 10, "</s>": 11}', "added_tokens.json")
        saved('{"pad_token": {"content": "[PAD]"}, "do_lower_case": true}', "tokenizer_config.json")
        assert CTCDecoder.from_pretrained(folder)(self.HEARD).text == "the cut"

        (folder / "language_model").mkdir()
        with pytest.raises(FileNotFoundError, match="no ARPA or KenLM file"):
            CTCDecoder.from_pretrained(folder)
        arpa.write(folder, self.MODEL, "language_model/3gram.arpa")
        saved('{"alpha": 0.7, "beta": 1.5}', "language_model/attrs.json")
        decoder = CTCDecoder.from_pretrained(str(folder), word_bonus=2)
        assert (decoder(self.HEARD).text, decoder.lm_weight, decoder.word_bonus) == (
            "the cat",
            0.7,
            2,
        )
        assert CTCDecoder.from_pretrained(folder, language_model=None)(self.HEARD).text == "the cut"

    def test_a_name_on_the_hub(self):
        with pytest.raises(FileNotFoundError, match="snapshot_download"):
            CTCDecoder.from_pretrained("facebook/wav2vec2-base-960h")

    def test_a_processor_with_a_model_and_added_tokens(self, tmp_path):
        tokenizer = SimpleNamespace(
            get_vocab=lambda: {name: c for c, name in enumerate([*self.NAMES, "<s>", "</s>"])},
            pad_token_id=9,
            word_delimiter_token="|",
        )
        kenlm = SimpleNamespace(BaseScore=None, path=bytes(arpa.write(tmp_path, self.MODEL)))
        model = SimpleNamespace(_kenlm_model=kenlm, alpha=0.7, beta=1.5)
        decoder = CTCDecoder.from_tokenizer(
            SimpleNamespace(tokenizer=tokenizer, language_model=model)
        )
        assert (decoder(self.HEARD).text, decoder.lm_weight) == ("THE CAT", 0.7)
        assert decoder.stream().push(self.HEARD).text == decoder.align(self.HEARD, "THE CAT").text

    def test_the_trainers_padding_is_no_speech(self):
        decoder, padded = CTCDecoder(self.NAMES), torch.full((2, 20, 10), -100.0)
        padded[0, :8] = self.HEARD
        expected = decoder(self.HEARD)
        assert decoder(padded.numpy(), batch_first=True) == [expected, ("", 0, [])]
        assert decoder.stream().push(padded[0]) == expected
        assert decoder.align(padded[0], "the cut") == decoder.align(self.HEARD, "the cut")

    def test_decode_beams(self):
        decoder = CTCDecoder(self.NAMES)
        best = decoder(self.HEARD)
        for scores in self.HEARD.numpy(), self.HEARD.softmax(1):
            first, second = decoder.decode_beams(scores, beam_prune_logp=-5, token_min_logp=-3)
            assert first[:3] == ("THE CUT", None, [("THE", (0, 3)), ("CUT", (4, 8))])
            assert first[3:] == pytest.approx((best.acoustic_score, best.score))
            assert second[0] == "THE CAT"
        assert (
            decoder.decode_beams(self.HEARD, 5, hotwords=["cat"], hotword_weight=2)[0][0]
            == "THE CAT"
        )
