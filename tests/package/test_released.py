"""Files that releases wrote still load, and give what they gave then. See released/."""

from functools import partial
from typing import Any, NamedTuple

import pytest
import torch

import released
import torchops
from sample import assert_close, tolerance

SCHEMA_COUNTS = {"0.1.0": 33, "0.2.0": 56, "0.3.0": 56}


class Stored(NamedTuple):
    version: str
    part: Any

    def __str__(self):
        return f"{self.version}, since {self.part.FIRST}"

    def read(self, name):
        return released.read(self.version, self.part.PREFIX + name)

    def state_dict(self, name):
        return torch.load(self.read("state_dicts.pt"))[name]

    def unpickled(self, name):
        return torch.load(self.read("pickles.pt"), weights_only=False)[name]

    def assert_as_recorded(self, name, function):
        args, expected = torch.load(self.read("calls.pt"))[name]
        assert_close(released.outcome(function, *args), expected, name, tolerance(torch.float32))


STORED = [Stored(version, part) for version in SCHEMA_COUNTS for part in released.parts_of(version)]
every_part = pytest.mark.parametrize("stored", STORED, ids=str)
every_layer = pytest.mark.parametrize(
    ("stored", "name"), [(own, name) for own in STORED for name in own.part.layers()], ids=str
)


def test_every_module_has_been_stored():
    assert {name for part in released.PARTS for name in part.layers()} == set(torchops.nn.__all__)


@pytest.mark.parametrize("version", SCHEMA_COUNTS)
def test_schemas_are_unchanged(version):
    recorded = (released.FOLDER / version / "schemas.txt").read_text().splitlines()
    assert len(recorded) == SCHEMA_COUNTS[version]
    assert not set(recorded) - set(released.schemas())


@every_layer
def test_state_dict_of_a_layer(stored, name):
    layer = stored.part.layers()[name]
    layer.load_state_dict(stored.state_dict(name))
    stored.assert_as_recorded(name, layer)


@every_part
@pytest.mark.parametrize("accelerated", [False, True])
def test_state_dict_of_an_accelerated_model(stored, accelerated):
    model = stored.part.stock_model()
    if accelerated:
        torchops.accelerate(model)
    model.load_state_dict(stored.state_dict("model"))
    stored.assert_as_recorded("model", partial(stored.part.model_loss, model))


@every_layer
def test_pickled_layer(stored, name):
    layer = stored.unpickled(name)
    assert type(layer) is getattr(torchops.nn, name)
    assert repr(layer) == repr(stored.part.layers()[name])
    stored.assert_as_recorded(name, layer)


@every_part
def test_pickled_accelerated_model(stored):
    model, fresh = stored.unpickled("model"), torchops.accelerate(stored.part.stock_model())
    assert list(map(type, model.modules())) == list(map(type, fresh.modules()))
    stored.assert_as_recorded("model", partial(stored.part.model_loss, model))


@every_part
def test_exported_program(stored):
    stored.assert_as_recorded("program", torch.export.load(stored.read("program.pt2")).module())


@pytest.mark.parametrize("version", list(SCHEMA_COUNTS)[1:])
def test_pickled_native_op(version):
    cube = torch.load(released.read(version, "native_op.pt"), weights_only=False)
    x = torch.randn(5)
    assert_close(released.outcome(cube, x), released.outcome(lambda x: x**3, x), "cube", 1e-5)
