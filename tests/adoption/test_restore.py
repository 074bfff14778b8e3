"""After `restore`, nothing tells a model from one that was never accelerated."""

import copy
import io
import pickletools
import zipfile

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize

import torchops
from adoption.models import LipReader, batch, native_ops, with_gradients
from sample import assert_close, assert_same_bits, randn
from torchops import accelerate, restore

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*deprecated", "ignore:(?s).*observers")


def description(model):
    """Every attribute but the tensors, which `state_dict` has."""
    unordered = "_parameters", "_modules", "_flat_weights", "_flat_weight_refs"
    return [
        (type(layer), {k: len(v) if k in unordered else v for k, v in vars(layer).items()})
        for layer in model.modules()
    ]


def test_undoes_accelerate_and_keeps_what_was_learned(log):
    stock, args = LipReader(), batch()
    model = accelerate(copy.deepcopy(stock), algorithm="direct")
    parameters = list(model.parameters())
    model(*args).backward()
    torch.optim.SGD(parameters, 0.1).step()
    stock.load_state_dict(model.state_dict())
    assert restore(model) is model
    assert description(model) == description(stock)
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert_same_bits(with_gradients(model, *args), with_gradients(stock, *args))
    assert native_ops(model, *args) == set()
    assert log("WARNING") == []


@pytest.mark.parametrize("scripts", [False, True])
def test_its_pickle_never_names_the_package(scripts):
    model = accelerate(nn.ModuleList([nn.LSTM(1, 2), nn.Conv3d(1, 1, 1), nn.CTCLoss()]))
    if scripts:
        torch.jit.script(model[1])

    def names_it():
        """As a module to import. The file may also hold paths, and those may hold any word."""
        stored = io.BytesIO()
        torch.save(model, stored)
        with zipfile.ZipFile(stored) as archive:
            steps = pickletools.genops(archive.read("archive/data.pkl"))
        return any(op.name == "GLOBAL" and name.startswith("torchops") for op, name, _ in steps)

    assert names_it()
    restore(model)
    assert not names_it()


@pytest.mark.parametrize(
    ("name", "stock", "args", "options", "shape"),
    [
        ("LSTM", nn.LSTM, (2, 3, 2), {"proj_size": 2, "bias": False}, (4, 2, 2)),
        ("BLSTM", nn.LSTM, (2, 3), {"bidirectional": True}, (4, 2, 2)),
        ("Conv3d", nn.Conv3d, (2, 3, 2), {"padding": 1}, (2, 3, 3, 3)),
        ("ConvTranspose3d", nn.ConvTranspose3d, (2, 3, 2), {"stride": 2}, (2, 3, 3, 3)),
        ("FFTConv1d", nn.Conv1d, (2, 3, 3), {"padding": "same", "padding_mode": "reflect"}, (2, 9)),
        ("FFTConv2d", nn.Conv2d, (2, 3, 2), {"padding": (1, 2)}, (2, 4, 4)),
        ("FFTConv3d", nn.Conv3d, (2, 3, 2), {"padding": "valid"}, (2, 3, 3, 3)),
    ],
)
def test_layers_that_were_built_as_ours(name, stock, args, options, shape):
    layer, x = getattr(torchops.nn, name)(*args, **options).double(), randn(*shape)
    expected = layer(x)
    assert description(restore(layer)) == description(stock(*args, **options))
    assert_close(layer(x), expected)


def test_full_padding_becomes_numbers():
    layer, x = torchops.nn.FFTConv1d(1, 1, 3, padding="full", dilation=2).double(), randn(1, 9)
    expected = layer(x)
    assert restore(layer).padding == (4,)
    assert_close(layer(x), expected)


@pytest.mark.parametrize(
    ("stock", "name", "shape"),
    [(nn.LSTM(2, 3), "weight_hh_l0", (4, 2, 2)), (nn.Conv3d(2, 3, 2), "weight", (2, 3, 3, 3))],
)
def test_parametrizations_that_came_after_accelerate(stock, name, shape):
    layer = parametrizations.weight_norm(accelerate(copy.deepcopy(stock).double()), name)
    x, twin = randn(*shape), copy.deepcopy(layer)
    assert_close(with_gradients(restore(layer), x), with_gradients(twin, x))
    assert (native_ops(layer, x), bool(native_ops(twin, x))) == (set(), True)
    assert type(parametrize.remove_parametrizations(layer, name)) is type(stock)


class Mine(torchops.nn.Conv3d):
    pass


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (torchops.nn.CTCLoss(), "takes logits"),
        (torchops.nn.CTCLoss(normalize=False, batch_first=True), "batch_first"),
        (torchops.nn.CTCLoss(-1, normalize=False), "negative blank"),
        (torchops.nn.FFTConv1d(1, 1, 3, padding="causal"), "causal"),
        (torchops.nn.MultiBatchBeam(3), "no such layer"),
        (Mine(1, 1, 1), "subclass"),
    ],
)
def test_leaves_what_would_change_and_says_why(log, layer, reason):
    before = description(layer)
    assert description(restore(layer)) == before
    [message] = log("WARNING")
    assert reason in message


def test_fusing_and_quantizing():
    from torch.ao import quantization

    def quantized(volumes, sequences):
        stubs = quantization.QuantStub(), quantization.DeQuantStub()
        model = nn.Sequential(stubs[0], *volumes, stubs[1]).eval()
        model = quantization.fuse_modules(model, [["1", "2", "3"]])
        model.qconfig = quantization.default_qconfig
        model = quantization.prepare(model)
        model(volume)
        lstm = quantization.quantize_dynamic(sequences)
        assert type(lstm[0]) is torch.ao.nn.quantized.dynamic.LSTM
        return quantization.convert(model)(volume), lstm(volume[0, 0])

    volume = torch.randn(1, 2, 4, 4, 4)
    volumes = nn.Sequential(nn.Conv3d(2, 3, 3), nn.BatchNorm3d(3), nn.ReLU())
    stock = nn.ModuleList([volumes, nn.Sequential(nn.LSTM(4, 3))])
    restored = restore(accelerate(copy.deepcopy(stock)))
    assert_same_bits(quantized(*restored), quantized(*stock))


def test_refuses_what_is_no_module():
    with pytest.raises(TypeError, match=r"torchops\.restore: model must be .*Module, got list"):
        restore([])
