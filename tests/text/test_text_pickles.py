"""Decoders that 0.2.0 pickled still open, and give what they gave then. See released.py."""

import pickle

import pytest
import torch

import released


@pytest.mark.parametrize("name", ["letters", "lexicon", "pieces", "ideographs"])
def test_a_decoder_of_0_2(name, monkeypatch):
    monkeypatch.chdir(released.FOLDER.parent)
    stored = torch.load(released.read("0.2.0", "decoders.pt"), weights_only=False)
    decoder, scores, expected = stored[name]
    for own in decoder, pickle.loads(pickle.dumps(decoder)):
        found = own(scores)
        assert (found.text, found.score) == (expected.text, pytest.approx(expected.score, abs=1e-4))
        assert [w[:3] for w in found.words] == [w[:3] for w in expected.words]
        assert own.align(scores, found.text).text == found.text
    assert expected.words[0].final
