"""Files that earlier releases wrote still load, and give what they gave then. See released.py."""

from functools import partial

import pytest
import torch

import released
import torchops
from sample import assert_close, tolerance

LAYERS = list(released.layers())
SCHEMA_COUNTS = {"0.1.0": 33, "0.2.0": 56}

pytestmark = pytest.mark.parametrize("version", SCHEMA_COUNTS)


def assert_as_recorded(version, name, function):
    args, expected = torch.load(released.read(version, "calls.pt"))[name]
    assert_close(released.outcome(function, *args), expected, name, tolerance(torch.float32))


def state_dict(version, name):
    return torch.load(released.read(version, "state_dicts.pt"))[name]


def unpickled(version, name):
    return torch.load(released.read(version, "pickles.pt"), weights_only=False)[name]


def test_schemas_are_unchanged(version):
    recorded = (released.FOLDER / version / "schemas.txt").read_text().splitlines()
    assert len(recorded) == SCHEMA_COUNTS[version]
    assert not set(recorded) - set(released.schemas())


@pytest.mark.parametrize("name", LAYERS)
def test_state_dict_of_a_layer(version, name):
    layer = released.layers()[name]
    layer.load_state_dict(state_dict(version, name))
    assert_as_recorded(version, name, layer)


@pytest.mark.parametrize("accelerated", [False, True])
def test_state_dict_of_an_accelerated_model(version, accelerated):
    model = released.stock_model()
    (torchops.accelerate(model) if accelerated else model).load_state_dict(
        state_dict(version, "model")
    )
    assert_as_recorded(version, "model", partial(released.model_loss, model))


@pytest.mark.parametrize("name", LAYERS)
def test_pickled_layer(version, name):
    layer = unpickled(version, name)
    assert type(layer) is getattr(torchops.nn, name)
    assert repr(layer) == repr(released.layers()[name])
    assert_as_recorded(version, name, layer)


def test_pickled_accelerated_model(version):
    model, fresh = unpickled(version, "model"), torchops.accelerate(released.stock_model())
    assert list(map(type, model.modules())) == list(map(type, fresh.modules()))
    assert_as_recorded(version, "model", partial(released.model_loss, model))


def test_exported_program(version):
    assert_as_recorded(
        version, "program", torch.export.load(released.read(version, "program.pt2")).module()
    )
