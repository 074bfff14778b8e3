"""Decoders that releases pickled still open, and give what they gave then. See released/."""

import pickle

import pytest
import torch

import released

STORED = [
    (newest.FIRST, name)
    for newest in released.PARTS
    for part in released.parts_of(newest.FIRST)
    for name in part.decoders()
]


@pytest.mark.parametrize(("version", "name"), STORED)
def test_a_pickled_decoder(version, name, monkeypatch):
    monkeypatch.chdir(released.FOLDER.parent)
    stored = torch.load(released.read(version, "decoders.pt"), weights_only=False)
    decoder, scores, expected = stored[name]
    for own in decoder, pickle.loads(pickle.dumps(decoder)):
        found = own(scores)
        assert (found.text, found.score) == (expected.text, pytest.approx(expected.score, abs=1e-4))
        assert [w[:3] for w in found.words] == [w[:3] for w in expected.words]
        assert own.align(scores, found.text).text == found.text
    assert expected.words[0].final
