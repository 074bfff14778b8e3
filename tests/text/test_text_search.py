import copy
import math
import pickle
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torchops
from adoption.models import python
from text.spelling import LETTERS, Bigrams, every_text, occurrences, sentence_log_prob, spoken
from torchops import CTCDecoder

# Each vocabulary, and what its classes spell.
VOCABULARIES = {
    "letters": (["_", " ", "a", "b"], ["", " ", "a", "b"]),
    "special tokens": (["<pad>", "<unk>", " ", "a", "b"], ["", "", " ", "a", "b"]),
    "sentence pieces": (["_", "▁", "▁a", "▁ab", "b"], ["", " ", " a", " ab", "b"]),
    "closing pieces": (["_", "a@@", "b@@", "a", "b"], ["", "a", "b", "a ", "b "]),
    "word pieces": (["[PAD]", "a", "##a", "##b", "##ab"], ["", " a", "a", "b", "ab"]),
}
WORDS = ["a", "ab", "abb", "b", "ba"]
SETTINGS = {
    "plain": {},
    "model": {"language_model": Bigrams(), "lm_weight": 0.8, "word_bonus": 1.5},
    "known words": {"language_model": Bigrams(), "known_words": WORDS, "word_bonus": -0.5},
    "penalty": {"language_model": Bigrams(), "known_words": WORDS, "unknown_penalty": 2},
    "lexicon": {"lexicon": WORDS[1:]},
    "lexicon and model": {"language_model": Bigrams(), "lexicon": WORDS[:3]},
}
TALK = ["_", " ", *"abc"]


def talk(frames, scale=3):
    return scale * torch.randn(frames, len(TALK))


def worth(words, hotwords, bonus, language_model=None, lexicon=None, **settings):
    if lexicon and not set(words) <= set(lexicon):
        return -math.inf
    weights = hotwords if isinstance(hotwords, dict) else dict.fromkeys(hotwords, bonus)
    total = sum(weight * occurrences([phrase], words) for phrase, weight in weights.items())
    total -= settings.get("unknown_penalty", 0) * sum(word not in WORDS for word in words)
    if language_model:
        total += settings.get("lm_weight", 0.5) * sentence_log_prob(language_model, words)
        total += settings.get("word_bonus", 1) * len(words)
    return total


@pytest.mark.parametrize("kind", VOCABULARIES)
def test_a_wide_beam_equals_exhaustive_search(isa, kind):
    vocabulary, spellings = VOCABULARIES[kind]
    logits = 2 * torch.randn(11 - len(vocabulary) - (len(vocabulary) > 4), len(vocabulary))
    texts = every_text(logits, spellings)
    for name, settings in SETTINGS.items():
        decoder = CTCDecoder(vocabulary, beam_width=4000, **settings)
        phrases = ["ab", "ab ab"] if "lexicon" in name else ["a", "a a", "a ab", "ab a a"]
        weighted = dict(zip(phrases, [3, -2, 0.5, 7], strict=False))
        for hotwords, bonus in ([], 0), (phrases, 2.5), (phrases, -1), (weighted, 9):
            scores = {
                words: log_prob + worth(words, hotwords, bonus, **settings)
                for words, (log_prob, _) in texts.items()
            }
            found = decoder(logits, n_best=4000, hotwords=hotwords, hotword_bonus=bonus)
            assert {tuple(own.text.split()): own.score for own in found} == pytest.approx(
                {words: score for words, score in scores.items() if score > -math.inf}, abs=2e-5
            ), name
            assert [own.score for own in found] == sorted(
                (own.score for own in found), reverse=True
            )
            assert decoder(logits, hotwords=hotwords, hotword_bonus=bonus) == found[0]
    if kind != "special tokens":  # whose likeliest path counts them and the blank as one
        for own in CTCDecoder(vocabulary, beam_width=4000)(logits, n_best=4000):
            places = texts[tuple(own.text.split())][1]
            assert [word[1:] for word in own.words] == [pytest.approx(p, rel=1e-4) for p in places]


@pytest.mark.parametrize("name", SETTINGS)
def test_a_narrow_beam_only_loses_paths(isa, name):
    vocabulary, spellings = VOCABULARIES["letters"]
    logits = 2 * torch.randn(6, 4)
    texts = every_text(logits, spellings)
    for width in 1, 2, 5, 17:
        for own in CTCDecoder(vocabulary, beam_width=width, **SETTINGS[name])(logits, n_best=width):
            words = tuple(own.text.split())
            assert (
                -math.inf
                < own.score
                < texts[words][0] + worth(words, [], 0, **SETTINGS[name]) + 1e-5
            )


def test_without_words_it_is_the_token_search(isa):
    logits = 3 * torch.randn(12, 37)
    vocabulary = [chr(0x4E00 + c) for c in range(37)]
    tokens = torchops.ctc_beam_search(logits, beam_width=20, n_best=20)
    found = CTCDecoder(vocabulary, blank=0, beam_width=20)(logits, n_best=20)
    spelled = ["".join(vocabulary[c] for c in row if c >= 0) for row in tokens.tokens.tolist()]
    assert [own.text for own in found] == spelled
    assert [own.score for own in found] == pytest.approx(tokens.score.tolist())


def test_words_have_frames_and_confidences():
    found = CTCDecoder(LETTERS)(spoken([*"_ IL_LL_  _", {"M": 0, "N": -1}, *"AN_ "]))
    assert found.text == "ILL MAN"
    assert [word[:3] for word in found.words] == [("ILL", 2, 7), ("MAN", 11, 14)]
    doubt = (1 / (1 + math.exp(-1))) ** (1 / 3)
    assert [word.confidence for word in found.words] == pytest.approx([1, doubt], abs=1e-3)


@pytest.mark.parametrize("name", SETTINGS)
def test_silence(name):
    settings = SETTINGS[name]
    decoder = CTCDecoder(TALK, **settings)
    for frames in "", "____", "_ _ ":
        text, score, words = decoder(spoken(frames, TALK, 30))
        assert (text, words) == ("", [])
        assert score == pytest.approx(worth([], [], 0, **settings), abs=1e-6)
    assert decoder(torch.zeros(5, 0, 5)) == []


def test_no_ctc_score_exceeds_zero(isa):
    logits = torch.stack([torch.zeros(300), torch.arange(300) / 16 + 5], 1).expand(2, -1, -1)
    assert max(own.score for own in CTCDecoder(["_", "a"])(logits)) <= 0
    for dtype in torch.float32, torch.float64:
        assert torchops.ctc_beam_search(logits.to(dtype)).score.max() <= 0


def test_special_values_stay_in_their_sequence(isa):
    logits = spoken("A_B")[:, None].repeat(1, 5, 1)
    logits[1, 0, 3], logits[1, 1, 3], logits[1, 2] = math.nan, math.inf, -math.inf
    logits[:, 3][logits[:, 3] == 0] = -math.inf
    logits[2, 4] = math.nan
    found = CTCDecoder(LETTERS)(logits, [3, 3, 3, 3, 2])
    assert [own.text for own in found] == ["", "", "", "AB", "A"]
    assert str([own.score for own in found[:4]]) == "[nan, nan, -inf, 0.0]"


def test_hotwords_change_from_call_to_call():
    logits = spoken([*"NEW ", {"W": 0, "Y": -6}, *"ORK NEWS"])
    decoder = CTCDecoder(LETTERS, beam_width=4)
    plain = decoder(logits)
    assert plain.text == "NEW WORK NEWS"
    for hotwords in ["York"], ["new  york\n"], "new-york", ["york", "YORK"], iter(["Yörk"]):
        found = decoder(logits, hotwords=hotwords)
        assert found.text == "NEW YORK NEWS"
        assert found.score == pytest.approx(plain.score - 6 + 10, abs=0.01)
    assert decoder(logits, hotwords=["work"], hotword_bonus=-10).text == "NEW YORK NEWS"
    for hotwords in ["old york"], ["yor"], ["ork"], ["york new"], []:
        assert decoder(logits, hotwords=hotwords).text == plain.text
    with pytest.warns(UserWarning, match="cannot spell the hotwords 'R2D2'"):
        assert decoder(logits, hotwords=["R2D2"]) == plain


def test_a_hotword_survives_until_its_bonus_is_due():
    rivals = [{right: -1.5, wrong: 0} for right, wrong in zip("KUBRIK", "CABLES", strict=True)]
    assert CTCDecoder(LETTERS, beam_width=3)(spoken(rivals), hotwords=["kubrik"]).text == "KUBRIK"


def test_a_hotword_survives_in_pieces_that_begin_no_known_word():
    pieces = ["_", "▁by", "▁cab", "▁cub", "▁ku", "le", "brik"]
    logits = spoken(["▁by", {"▁cab": 0, "▁cub": 0, "▁ku": -2}, {"le": 0, "brik": -2}], pieces)
    words = ["by", "cable", "cub"]
    decoder = CTCDecoder(pieces, language_model=Bigrams(), known_words=words, beam_width=1)
    assert decoder(logits).text == "by cable"
    assert decoder(logits, hotwords=["Kubrik"]).text == "by kubrik"


def test_known_words_keep_a_narrow_beam_from_running_words_together():
    class TwoWords(Bigrams):
        def score(self, state, word):
            return -8 if word in ("good", "day", "</s>") else -40, word

    logits = spoken([*"GO_OD", {" ": 0, "_": -1}, *"DAY"])
    settings = {"language_model": TwoWords(), "beam_width": 3}
    assert CTCDecoder(LETTERS, **settings)(logits).text == "GOODDAY"
    assert CTCDecoder(LETTERS, known_words=["good", "day"], **settings)(logits).text == "GOOD DAY"


def test_a_lexicon_allows_its_words_alone():
    lines = ["\ufeffcar\r\n", "\r\n", " the \r\n", "cartwheel"]
    assert CTCDecoder(LETTERS, lexicon=lines)(spoken("THE CAT", margin=30)).text == "THE CAR"
    cut_short = CTCDecoder(LETTERS, lexicon=lines, beam_width=1)(spoken("THE CARTWH"))
    assert cut_short.text == "THE CAR"
    assert cut_short.score > -math.inf
    with pytest.warns(UserWarning, match="the lexicon lacks the hotwords 'cat'"):
        assert CTCDecoder(LETTERS, lexicon=lines)(spoken("CAT"), hotwords=["cat"]).text == "CAR"


def test_old_doubts_do_not_fill_the_beam():
    """Each "A or B" would double the texts, and leave no room for the late, weak hotword."""
    doubts = [{"A": 0, "B": -0.01}, *" C "] * 12
    logits = spoken([*doubts, {"X": 0, "Y": -7}, *"ES"])
    decoder = CTCDecoder(LETTERS, beam_width=8)
    assert decoder(logits, hotwords=["yes"]).text == "A C " * 12 + "YES"


def test_the_model_is_asked_once_per_state_and_word():
    model, logits = Bigrams(), talk(900).view(300, 3, -1)
    decoder = CTCDecoder(TALK, language_model=model)
    found = decoder(logits)
    assert decoder(logits) == found
    assert len(model.questions) == len(set(model.questions)) > 100
    forgetful = CTCDecoder(TALK, language_model=Bigrams(), cache_size=20)
    assert forgetful(logits) == found


def test_batches_threads_and_layouts_agree(device):
    decoder = CTCDecoder(TALK, language_model=Bigrams(), beam_width=20)
    logits, lengths = talk(400).view(100, 4, -1).bfloat16().float(), [100, 0, 37, 99]
    alone = [decoder(logits[:length, b]) for b, length in enumerate(lengths)]
    logits = logits.to(device)
    assert decoder(logits.clone().requires_grad_(), torch.tensor(lengths, device=device)) == alone
    assert decoder(logits.transpose(0, 1).double(), lengths, batch_first=True) == alone
    assert decoder(logits.mT.contiguous().mT.bfloat16(), [100.0, 0, 37, 99]) == alone
    assert decoder(logits.cpu().numpy(), lengths) == alone
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(decoder, [logits] * 3, [lengths] * 3)) == [alone] * 3
    assert [own[0].text for own in decoder(logits, lengths, n_best=1)] == [
        own.text for own in alone
    ]


def test_copies_and_changed_weights():
    logits = talk(40)
    decoder = CTCDecoder(TALK, language_model=Bigrams(), known_words=iter(WORDS))
    before = decoder(logits)
    decoder.lm_weight = 2
    expected = CTCDecoder(TALK, language_model=Bigrams(), known_words=WORDS, lm_weight=2)(logits)
    assert expected != before
    for own in decoder, copy.deepcopy(decoder), pickle.loads(pickle.dumps(decoder)):
        assert own(logits) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="only there do processes start by fork")
def test_a_forked_child_decodes_a_batch():
    program = """if True:
        import multiprocessing, torch, torchops
        torch.set_num_threads(2)
        decoder, logits = torchops.CTCDecoder("_ abc"), 3 * torch.randn(4000, 4, 5).double()

        def work():
            tokens = torchops.ctc_beam_search(logits[:300]).tokens.tolist()
            return decoder(logits.numpy()), decoder.align(logits[:, 0], "a b"), tokens

        expected = work()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(work).get(120) == expected
    """
    python("-c", program)


def test_results_keep_their_attributes():
    found = CTCDecoder(TALK, language_model=Bigrams())(talk(30))
    assert found.score == pytest.approx(
        found.acoustic_score + 0.5 * found.lm_score + len(found.words)
    )
    assert found.lm_score == pytest.approx(sentence_log_prob(Bigrams(), found.text.split()))
    for own in pickle.loads(pickle.dumps(found)), found._replace(text=""):
        assert (own.acoustic_score, own.lm_score) == (found.acoustic_score, found.lm_score)


class TestStream:
    @pytest.mark.parametrize("name", SETTINGS)
    def test_a_final_word_never_changes(self, name):
        stream, final = CTCDecoder(TALK, beam_width=12, **SETTINGS[name]).stream(), []
        for chunk in talk(6000).split(7):
            words = list(stream.push(chunk).words)
            now = [word for word in words if word.final]
            assert words[: len(now)] == now
            assert now[: len(final)] == final
            final = now
        words = stream.finish().words
        assert len(words) - 10 < len(final) < len(words)
        assert words[: len(final)] == final
        assert all(word.final for word in words)

    @pytest.mark.parametrize("name", SETTINGS)
    def test_every_push_gives_what_one_call_would(self, name):
        decoder = CTCDecoder(TALK, beam_width=12, cache_size=50, **SETTINGS[name])
        logits, chance = talk(150, 2), random.Random(0)
        stream, done, results = decoder.stream(["ab ab"], 3), 0, []
        while done < len(logits):
            size = chance.choice([0, 1, 1, 2, 9])
            results.append((done + size, stream.push(logits[done : done + size])))
            done += size
        for frames, found in [*results, (done, stream.finish())]:
            assert found == decoder(logits[:frames], hotwords=["ab ab"], hotword_bonus=3)

    @pytest.mark.parametrize("delimiter", [" ", ""])
    def test_a_long_one(self, delimiter):
        """Long enough for the history to be pruned many times."""
        decoder, logits = CTCDecoder(TALK, word_delimiter=delimiter, beam_width=8), talk(20000)
        stream = decoder.stream()
        for chunk in logits.split(37):
            last = stream.push(chunk)
        whole = decoder(logits)
        assert stream.finish() == whole == pickle.loads(pickle.dumps(last))
        for index in (
            -1,
            3,
            -len(whole.words),
            slice(-4, None),
            slice(-4, -2),
            slice(None, None, -3),
        ):
            assert last.words[index] == whole.words[index]

    def test_a_bad_chunk_changes_nothing(self):
        stream = CTCDecoder(LETTERS).stream()
        stream.push(spoken("HE"))
        for chunk in torch.zeros(2, 3), spoken("X")[None]:
            with pytest.raises(ValueError, match="chunk"):
                stream.push(chunk)
        assert stream.push(spoken("EY")).text == stream.finish().text == "HEY"
        with pytest.raises(RuntimeError, match="has finished"):
            stream.push(spoken("A"))

    def test_a_failed_push_ends_it(self):
        model = Bigrams()
        model.score = lambda state, word: 1 / 0
        stream = CTCDecoder(LETTERS, language_model=model).stream()
        with pytest.raises(ZeroDivisionError):
            stream.push(spoken("A B"))
        with pytest.raises(RuntimeError, match="cut short"):
            stream.finish()
