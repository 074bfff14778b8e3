"""What projects do to every module: copy it, save it, move it, and run it in other processes."""

import copy
import io
import multiprocessing
import pickle

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import declared
import torchops
from sample import assert_close, assert_same_bits, leaves, threads
from torchops import accelerate
from torchops import nn as ours

TARGETS = torch.arange(1, 9).view(4, 2), [60, 9, 30, 44], [2, 2, 1, 2]
VOLUME = 2, 4, 26, 26, 26
WINDOWS = [-2, 0, 58, 7], [60, 9, 60, 8]


def norm(kind, *sizes):
    """Without a large eps and a bias, the sum of its squares would have no gradient."""
    layer = kind(*sizes, eps=1, affine=True)
    nn.init.ones_(layer.bias)
    return layer


# How to make each module, its input's shape (enough for several threads), and its other arguments.
MODULES = {
    "LSTM": (lambda: ours.LSTM(8, 32, 2, proj_size=5), (30, 16, 8), ()),
    "BLSTM": (lambda: ours.BLSTM(8, 32), (30, 16, 8), ()),
    "LSTMCell": (lambda: ours.LSTMCell(8, 32), (16, 8), ()),
    "CTCLoss": (lambda: ours.CTCLoss(9, "none", normalize=False), (60, 4, 300), TARGETS),
    "Conv3d": (lambda: ours.Conv3d(4, 8, 3, algorithm="direct"), (2, 4, 12, 12, 12), ()),
    "ConvTranspose3d": (lambda: ours.ConvTranspose3d(4, 8, 2, 2), (2, 4, 8, 8, 8), ()),
    "FFTConv1d": (lambda: ours.FFTConv1d(4, 4, 33, padding="causal"), (4, 4, 3000), ()),
    "FFTConv2d": (lambda: ours.FFTConv2d(2, 3, 5, method="fft"), (2, 2, 40, 40), ()),
    "FFTConv3d": (lambda: ours.FFTConv3d(2, 3, 3, method="fft"), (2, 2, 9, 9, 9), ()),
    "MultiBatchBeam": (
        lambda: ours.MultiBatchBeam(50, "pad", nn.Parameter(torch.randn(1)), torch.randn(1)),
        (60, 4, 500),
        WINDOWS,
    ),
    "BatchNorm3d": (lambda: norm(ours.BatchNorm3d, 4), VOLUME, ()),
    "GroupNorm": (lambda: norm(ours.GroupNorm, 2, 4), VOLUME, ()),
    "InstanceNorm3d": (lambda: norm(ours.InstanceNorm3d, 4), VOLUME, ()),
    "MaxPool3d": (lambda: ours.MaxPool3d(2), VOLUME, ()),
    "Upsample": (lambda: ours.Upsample(30, mode="trilinear"), VOLUME, ()),
    "swapped LSTM": (lambda: accelerate(nn.LSTM(8, 32, bidirectional=True)), (30, 16, 8), ()),
    "swapped CTCLoss": (lambda: accelerate(nn.CTCLoss()), (60, 4, 300), TARGETS),
    "swapped Conv3d": (lambda: accelerate(nn.Conv3d(4, 8, 3)), (2, 4, 12, 12, 12), ()),
    "swapped ConvTranspose3d": (lambda: accelerate(nn.ConvTranspose3d(4, 2, 2)), (4, 8, 8, 8), ()),
    **dict(declared.entries("modules")),
}
each_module = pytest.mark.parametrize("name", MODULES)


def make(name):
    return MODULES[name][0]()


def run(name, module, **conversion):
    """The outputs and every gradient, for an input that is always the same."""
    _, shape, rest = MODULES[name]
    x = torch.randn(shape, generator=torch.Generator().manual_seed(1))
    x = x.to(**conversion).requires_grad_()
    outputs = leaves(module(x, *rest))
    energy = sum(output.square().sum() for output in outputs)
    grads = torch.autograd.grad(energy, [x, *module.parameters()])
    return [result.detach() for result in (*outputs, *grads)]


def saved_and_loaded(module):
    file = io.BytesIO()
    torch.save(module, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def test_no_module_is_left_out():
    assert MODULES.keys() >= set(torchops.nn.__all__)


@each_module
@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module)), saved_and_loaded],
    ids=["deepcopy", "pickle", "torch.save"],
)
def test_a_copy_is_equal_and_independent(name, duplicate):
    module = make(name)
    expected, twin = run(name, module), duplicate(module)
    for tensor in module.state_dict().values():
        tensor.zero_()
    assert (type(twin), repr(twin)) == (type(module), repr(module))
    assert_same_bits(run(name, twin), expected)


@each_module
def test_to_other_dtypes_layouts_and_devices(name, device):
    module = make(name)
    expected = run(name, module)
    wide = run(name, module.to(device, torch.float64), device=device, dtype=torch.float64)
    assert {result.dtype for result in wide} == {torch.float64}
    assert_close(expected, wide)
    assert_same_bits(run(name, module.to("cpu", torch.float32)), expected)
    if name.endswith("3d"):
        assert_close(run(name, module.to(memory_format=torch.channels_last_3d)), wide)
    narrow = run(name, module.to(torch.bfloat16), dtype=torch.bfloat16)
    assert {result.dtype for result in narrow} == {torch.bfloat16}


@each_module
@pytest.mark.parametrize("assign", [False, True], ids=["to_empty", "assign"])
def test_construction_on_the_meta_device(name, assign):
    real = make(name)
    expected = run(name, real)
    with torch.device("meta"):
        module = make(name)
    assert all(tensor.is_meta for tensor in module.state_dict().values())
    shapes = [result.shape for result in run(name, module, device="meta")]
    assert shapes == [result.shape for result in expected]
    if not assign:
        module.to_empty(device="cpu")
    module.load_state_dict(real.state_dict(), assign=assign)
    assert_same_bits(run(name, module), expected)


@pytest.mark.parametrize("name", [name for name in ours.__all__ if "Conv" in name or "LS" in name])
def test_skip_init(name):
    random_state = torch.get_rng_state()
    module = nn.utils.skip_init(getattr(ours, name), 2, 2, 1)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert all(parameter.is_cpu for parameter in module.parameters())


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*use of fork", "ignore:This DataLoader will create")
def test_dataloader_workers_after_a_fork():
    """The parent's threads have run each kernel, and do not exist in the workers."""
    modules = {name: make(name) for name in MODULES}

    def collate(name):
        return run(name, modules[name])

    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 300}
    with threads(3):
        expected = list(map(collate, modules))
        actual = list(DataLoader(list(modules), None, collate_fn=collate, **options))
        assert_close(actual, expected)
        assert_close(list(map(collate, modules)), expected)
