"""One account of spelling, for every tokenizer and script."""

import io
import math
import unicodedata

import pytest
import torch

from text import arpa
from text.spelling import LETTERS, Bigrams, every_text, sentence_log_prob, spoken
from torchops import CTCDecoder

SENTENCES = {
    "English": "it's a good day today",
    "German": "die große straße ist schön",
    "Turkish": "\u0131rmak ile i\u0307zmir aras\u0131nda",
    "Vietnamese": "tiếng việt rất hay",
    "Greek": "\u03bf λόγος είναι καλός",
    "Russian": "сегодня хороший день",
    "Arabic": "اليوم يوم جميل",
    "Hebrew": "היום יום יפה",
    "Hindi": "आज का दिन अच्छा है",
    "Bengali": "আজ সময় ভালো",
    "Korean": "오늘은 좋은 날입니다",
    "Thai": "วันนี้อากาศดี มาก",
    "Chinese": "请打开 wifi吧",
    "Japanese": "今日は良い天気です",
}
UNSEEN = "ქართული 𠮷野 naïve"  # for bytes alone


def with_sentencepiece(**options):
    sentencepiece, model = pytest.importorskip("sentencepiece"), io.BytesIO()
    options |= {"character_coverage": 1, "normalization_rule_name": "identity", "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*SENTENCES.values()] * 3),
        model_writer=model,
        hard_vocab_limit=False,
        **options,
    )
    own = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return list(map(own.id_to_piece, range(len(own)))), own.encode


def with_tokenizers(kind, **options):
    tokenizers = pytest.importorskip("tokenizers")
    own = tokenizers.Tokenizer(getattr(tokenizers.models, kind)(**options))
    own.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    if kind == "BPE" and not options:
        own.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        options = {"initial_alphabet": own.pre_tokenizer.alphabet()}
    trainer = getattr(tokenizers.trainers, f"{kind.replace('BPE', 'Bpe')}Trainer")
    own.train_from_iterator(
        SENTENCES.values(),
        trainer(vocab_size=400, special_tokens=["[UNK]"], show_progress=False, **options),
    )
    return list(
        map(own.id_to_token, range(own.get_vocab_size()))
    ), lambda text: own.encode(text).ids


def with_at_signs():
    names, encode = with_tokenizers("BPE", end_of_word_suffix="</w>")
    return names[:1] + [
        n.removesuffix("</w>") if n.endswith("</w>") else n + "@@" for n in names[1:]
    ], encode


TOKENIZERS = {
    "unigram": lambda: with_sentencepiece(vocab_size=220),
    "byte fallback": lambda: with_sentencepiece(
        vocab_size=520, model_type="bpe", byte_fallback=True
    ),
    "byte level": lambda: with_tokenizers("BPE"),
    "##": lambda: with_tokenizers("WordPiece"),
    "</w>": lambda: with_tokenizers("BPE", end_of_word_suffix="</w>"),
    "@@": with_at_signs,
}


def clearly(classes, count):
    """With the blank, which is one past the vocabulary, after each."""
    return 15 * torch.eye(count + 1)[[c for own in classes for c in (own, count)]]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("kind", TOKENIZERS)
def test_round_trip_through_real_tokenizers(kind, tmp_path):
    names, encode = TOKENIZERS[kind]()
    decoder = CTCDecoder(names, beam_width=8)
    for text in [*SENTENCES.values(), *[UNSEEN] * ("byte" in kind)]:
        logits = clearly(encode(text), len(names))
        found = decoder(logits)
        assert found.text == text
        aligned = decoder.align(logits, unicodedata.normalize("NFD", text) if "ế" in text else text)
        assert aligned.acoustic_score == pytest.approx(found.acoustic_score, abs=0.01), text
        hot = decoder(logits, hotwords={text.split()[-1]: 3})
        assert (hot.text, hot.score) == (text, pytest.approx(found.score + 3, abs=0.01))
        words = [word.text for word in found.words]
        assert CTCDecoder(names, lexicon=words, beam_width=8)(logits).text == text
        stream = decoder.stream()
        for frame in logits.split(1):
            stream.push(frame)
        assert stream.finish() == found


@pytest.mark.parametrize(
    ("pieces", "text", "words"),
    [
        ("▁caf <0xC3> <0xA9>", "café", None),
        ("Ġgood Ġday Ċ Ã ©", "good day é", None),
        ("to@@ day is", "today is", None),
        ("a <space> b", "a b", None),
        ("▁a▁b ▁▁ c", "a b c", ["a b", "c"]),
        ("▁a <0xC3> ▁b", "a\ufffd b", None),
        ("打 开 ▁WI FI 吧", "打开 WIFI吧", ["打", "开", "WIFI", "吧"]),
        ("打 开 wi@@ fi 吧", "打开wifi 吧", ["打", "开", "wifi", "吧"]),
        ("打 开 | W I 吧", "打开 WI吧", ["打开", "WI", "吧"]),
        ("ว ั น | ด ี", "วัน ดี", None),
    ],
)
def test_tokens_join_into_words(pieces, text, words):
    vocabulary = ["<blank>", *dict.fromkeys(pieces.split())]
    found = CTCDecoder(vocabulary)(spoken(pieces.split(), vocabulary))
    assert (found.text, [word.text for word in found.words]) == (text, words or text.split())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("others", "typed", "heard"),
    [
        ("i", "Irmak", "\u0131rmak"),
        ("i", "IRMAK", "\u0131rmak"),
        ("i", "SINIFLANDIRILMASI", "siniflandirilmasi".replace("i", "\u0131")),
        ("\u0131", "İZMİR", "izmir"),
        ("I", "izmir", "İZMİR"),
        ("İ", "\u0131rmak", "IRMAK"),
        ("\u03c3", "ΛΟΓΟΣ", "λογος"),
        ("", "λογος", "λογοσ"),
        ("s", "STRASSE", "straße"),
        ("ß", "STRASSE", "strasse"),
        ("", "Straße", "strasse"),
        ("", "Straße", "STRASSE"),
        ("", "সম\u09df", "সম\u09df"),
        ("", "সম\u09af\u09bc", "সম\u09df"),
        ("\u09af\u09bc", "সম\u09af\u09bc", "সম\u09df"),
        ("", "সম\u09df", "সম\u09af\u09bc"),
        ("", "Café", "CAFE"),
        ("", "Café", "cafe\u0301"),
        ("", "it\u2019s", "IT'S"),
    ],
)
def test_a_typed_word_meets_the_heard_one_everywhere(others, typed, heard):
    vocabulary = ["_", " ", *sorted({*others, *heard})]
    logits = spoken([frame for letter in heard for frame in (letter, "_")], vocabulary, 20)
    plain = pytest.approx(0, abs=1e-3)
    assert CTCDecoder(vocabulary)(logits, hotwords={typed: 4}).score - 4 == plain
    assert CTCDecoder(vocabulary, lexicon=[typed])(logits)[:2] == (heard, plain)
    assert CTCDecoder(vocabulary, known_words=[typed], unknown_penalty=5)(logits).score == plain
    assert CTCDecoder(vocabulary).align(logits, typed)[:2] == (typed, plain)


@pytest.mark.parametrize("delimiter", [" ", ""])
class TestChinese:
    LETTERS = ("<blk>", *"我们去北京背景的")
    HEARD = spoken([*"我们去", {"背": 0, "北": -1}, {"景": 0, "京": -1}], LETTERS)
    WORDS = ("我们", "去", "北京")

    def test_words_of_several_letters_apply(self, delimiter, tmp_path):
        model = arpa.write(tmp_path, dict.fromkeys(self.WORDS, -1) | {"背景": -4, "我": -2})
        for settings in {"lexicon": self.WORDS}, {"language_model": model}:
            decoder = CTCDecoder(self.LETTERS, word_delimiter=delimiter, **settings)
            for found in decoder(self.HEARD), decoder.align(self.HEARD, "我们去北京"):
                assert found.text == "我们去北京"
                assert [word[:3] for word in found.words] == [
                    ("我们", 0, 2),
                    ("去", 2, 3),
                    ("北京", 3, 5),
                ]
                assert found.score == pytest.approx(decoder(self.HEARD).score, abs=1e-3)
            texts = [own.text for own in decoder(self.HEARD, n_best=5)]
            assert len(set(texts)) == len(texts) > 1

    def test_hotwords_match_however_the_letters_are_grouped(self, delimiter):
        for known in None, ["去北", "京"]:
            decoder = CTCDecoder(
                self.LETTERS, word_delimiter=delimiter, known_words=known, beam_width=4
            )
            assert decoder(self.HEARD).text == "我们去背景"
            assert decoder(self.HEARD, hotwords=["北京"]).text == "我们去北京"

    def test_a_wide_beam_finds_each_texts_best_grouping(self, delimiter, isa):
        letters, logits, known = ["_", "北", "京"], 2 * torch.randn(6, 3), ["北京", "京京", "北"]

        def groupings(text):
            starts = [text[:n] for n in range(1, len(text) + 1) if n == 1 or text[:n] in known]
            return (
                [[w, *rest] for w in starts for rest in groupings(text[len(w) :])] if text else [[]]
            )

        expected = {
            "".join(words): ctc
            + max(
                0.5 * sentence_log_prob(Bigrams(), own) + len(own)
                for own in groupings("".join(words))
            )
            for words, (ctc, _) in every_text(logits, ["", "北", "京"]).items()
        }
        settings = {"language_model": Bigrams(), "known_words": known, "beam_width": 3000}
        found = CTCDecoder(letters, word_delimiter=delimiter, **settings)(logits, n_best=3000)
        assert {own.text: own.score for own in found} == pytest.approx(expected, abs=2e-5)


def test_thai_is_parted_into_the_models_words(tmp_path):
    letters, model = ["_", *sorted(set("วันนี้ดี"))], arpa.write(tmp_path, {"วันนี้": -1, "ดี": -1})
    found = CTCDecoder(letters, language_model=model)(spoken([*"วัน", "_", *"นี้ดี"], letters))
    assert (found.text, [word.text for word in found.words]) == ("วันนี้ดี", ["วันนี้", "ดี"])


class TestPhonemes:
    TOKENS = ("<blank>", "T", "UW", "G", "OW", "AH", "AH0", "|")
    LEXICON = ("go G OW |", "to T UW |", "to(2) T AH0 |", "two T UW |")

    @pytest.mark.parametrize(
        ("delimiter", "text"), [("", "G OW T AH0"), ("", "GOWTAH0"), (None, "g ow t ah0")]
    )
    def test_align_matches_tokens_of_several_letters(self, delimiter, text):
        logits = spoken(["G", "OW", "OW", "T", "AH0"], self.TOKENS[:-1])
        found = CTCDecoder(self.TOKENS[:-1], word_delimiter=delimiter).align(logits, text)
        assert [word[1:3] for word in found.words] == [(0, 1), (1, 3), (3, 4), (4, 5)]
        assert found.score > -0.01

    @pytest.mark.parametrize("space", [["|"], []])
    def test_the_model_tells_homophones_apart_by_what_follows(self, space, tmp_path):
        tokens = self.TOKENS if space else self.TOKENS[:-1]
        model = arpa.write(tmp_path, {"go": -3, "to": -2, "two": -1, "to go": -0.1})
        decoder = CTCDecoder(tokens, lexicon=self.LEXICON, language_model=model)
        logits = spoken(["T", "UW", *space, "G", "OW", *space, "T", "UW"], tokens)
        found = decoder(logits)
        assert found.text == decoder.stream().push(logits).text == "to go two"
        assert found.lm_score == pytest.approx(-4.1 * math.log(10))
        aligned = decoder.align(logits, "To go two.")
        assert [word[1:3] for word in aligned.words] == [word[1:3] for word in found.words]
        assert aligned.score == pytest.approx(found.score, abs=1e-3)
        assert decoder(spoken(["T", "AH0"], tokens)).text == "to"


def test_a_lexicon_may_spell_its_words_in_letters():
    logits = spoken("THE CAT")
    expected = CTCDecoder(LETTERS, lexicon=["the", "cut"])(logits)
    assert CTCDecoder(LETTERS, lexicon=["the\tt h e |", "cut C U T"])(logits) == expected


def test_two_phonemes_are_not_the_one_with_their_letters():
    tokens = ["<blank>", "IH", "N", "G", "NG"]
    decoder = CTCDecoder(tokens, lexicon=["ingot IH N G", "ing IH NG"])
    assert [decoder(spoken(own, tokens)).text for own in (["IH", "N", "G"], ["IH", "NG"])] == [
        "ingot",
        "ing",
    ]
    assert decoder(spoken(["IH", "NG"], tokens), hotwords={"ingot": 3}).score < 0


def test_hotwords_match_whole_tokens_where_each_is_a_word():
    tokens = ["<blank>", "hello", "world", "or"]
    decoder, logits = CTCDecoder(tokens, word_delimiter=""), spoken(["hello", "world"], tokens, 30)
    scores = [decoder(logits, hotwords=own).score for own in ("or", "world", "helloworld")]
    assert scores == pytest.approx([0, 10, 10], abs=1e-3)


@pytest.mark.parametrize(
    ("typed", "heard"), [("e-mail", "e-mail"), ("ΛΟΓΟΣ", "λογος"), ("STRASSE", "straße")]
)
def test_hotwords_in_letters_that_only_bytes_spell(typed, heard):
    tokens = ["<blank>", "▁", *"aeilmrst", *(f"<0x{byte:02X}>" for byte in range(256))]
    frames = [f for byte in heard.encode() for f in (f"<0x{byte:02X}>", "<blank>")]
    found = CTCDecoder(tokens)(spoken(frames, tokens, 30), hotwords=[typed])
    assert (found.text, found.score) == (heard, pytest.approx(10, abs=1e-3))
