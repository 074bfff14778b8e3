"""`enable` takes PyTorch's calls over wherever they come from, and changes nothing else."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import torchops
from adoption.models import LipReader, batch, ops_run, python, with_gradients
from sample import assert_close, assert_same_bits, kernels, leaves, randn
from torchops import memory
from torchops.routing import volume_rules

pytestmark = pytest.mark.filterwarnings("error:(?s).*Overriding")


@pytest.fixture(autouse=True)
def _any_size_and_off_afterwards(monkeypatch):
    monkeypatch.setattr(volume_rules, "FEWEST_VOLUME_ELEMENTS", 0)
    yield
    torchops.disable()


def off_and_on(call):
    torchops.disable()
    expected = call()
    torchops.enable()
    return call(), expected


def assert_all_ours(ran):
    assert ran
    assert not {op for op in ran if op.endswith("!")}


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        layers = (
            nn.Conv3d(2, 4, 3, padding=1, bias=False),
            nn.InstanceNorm3d(4, affine=True),
            nn.PReLU(),
        )
        layers += nn.GroupNorm(2, 4), nn.GELU(), nn.MaxPool3d(2), nn.ConvTranspose3d(4, 2, 2)
        self.volumes = nn.Sequential(*layers, nn.Upsample(None, 2, "trilinear"))
        self.lstm, self.cell = nn.LSTM(36, 3), nn.LSTMCell(3, 2)
        self.double()

    def forward(self, x):
        features = self.volumes(x).flatten(3).flatten(1, 2)
        return self.cell(self.lstm(features)[0][-1])[0]


def volume():
    return randn(2, 2, 4, 4, 4).requires_grad_()


def test_pytorchs_own_samples():
    pytest.importorskip("expecttest")
    ran = set(python(Path(__file__).with_name("op_infos.py")).stdout.split())
    assert ran >= {"conv3d", "conv3d_input", "conv3d_weight", "upsample3d"}
    for op in "volume_norm", "max_pool3d", "prelu", "ctc_loss", "lstm":
        assert {op, f"{op}_backward"} <= ran


def test_disable_leaves_the_dispatcher_as_it_was():
    def table():
        return [torch._C._dispatch_dump(f"aten::{op}") for op in ("_convolution", "lstm.input")]

    torchops.disable()
    before, model, args = table(), LipReader(), batch()
    for _ in range(2):
        torchops.enable(), torchops.enable()
        assert_all_ours(ops_run(with_gradients, model, *args))
        torchops.disable()
        assert table() == before
        assert all(op.endswith("!") for op in ops_run(with_gradients, model, *args))


def test_either_pass_may_be_pytorchs():
    model, x = Everything(), volume()
    expected = torch.autograd.grad(model(x).sum(), x)
    for first, second in (torchops.enable, torchops.disable), (torchops.disable, torchops.enable):
        first()
        loss = model(x).sum()
        second()
        assert_close(torch.autograd.grad(loss, x), expected)


def test_it_comes_and_goes_inside_explain():
    conv, x = nn.Conv3d(1, 1, 1), torch.ones(1, 1, 1, 1)
    with torchops.explain() as report:
        off_and_on(lambda: conv(x))
    assert sorted(call.ran for call in report.calls) == ["pytorch", "torchops"]
    assert ops_run(conv, x) == {"conv3d"}


def in_a_thread(model, x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(with_gradients, model, x).result()


def checkpointed(reentrant, model, x):
    x = x.detach().requires_grad_()
    checkpoint(model, x, use_reentrant=reentrant).sum().backward()
    return x.grad


def with_tangent(model, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(model.volumes(forward_ad.make_dual(x, x.cos())))


def twice_derived(model, x):
    (grad,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    return torch.autograd.grad(grad.square().sum(), x)


def counted(model, x):
    with FlopCounterMode(display=False):
        return with_gradients(model, x)


WAYS = {
    "thread": in_a_thread,
    "checkpoint": partial(checkpointed, False),
    "reentrant checkpoint": partial(checkpointed, True),
    "func.grad": lambda model, x: torch.func.grad(lambda x: model(x).sum())(x),
    "vmap of grad": lambda model, x: torch.vmap(
        torch.func.grad(lambda x: model.volumes(x[None]).square().sum())
    )(x),
    "func.jvp": lambda model, x: torch.func.jvp(model, (x,), (x.cos(),)),
    "dual numbers": with_tangent,
    "second derivative": twice_derived,
    "mode": counted,
    "script": lambda model, x: with_gradients(torch.jit.script(model), x),
    "trace": lambda model, x: with_gradients(torch.jit.trace(model, x, check_trace=False), x),
    "compile": lambda model, x: with_gradients(torch.compile(model, backend="aot_eager"), x),
    "inference mode": lambda model, x: torch.inference_mode()(model)(x),
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_run_a_model(way):
    model, x = Everything(), volume()
    assert_close(*off_and_on(lambda: WAYS[way](model, x)))
    ran = ops_run(WAYS[way], model, x)
    assert ran >= {"conv3d", "conv3d_input", "max_pool3d"}
    if way not in (
        "trace",
        "compile",
        "inference mode",
        "reentrant checkpoint",
    ):  # PReLU is not there
        assert_all_ours(ran)


def test_a_subclass_with_kernels_of_its_own():
    model, x = Everything(), randn(4, 3)
    with torch.no_grad():
        found, expected = off_and_on(lambda: model.cell(TwoTensor(x, x.clone()))[0])
    assert_same_bits(found, expected)


def scripted(model, x):
    traced = torch.jit.trace(model, x, check_trace=False)
    torch.jit.save(traced, file := io.BytesIO())
    return str(torch.jit.load(io.BytesIO(file.getvalue())).inlined_graph).count("aten::")


RECORDS = {
    "export": lambda model, x: torch.export.export(model, (x,)).graph_module.code,
    "decomposed": lambda model, x: (
        torch.export.export(model, (x,)).run_decompositions().graph_module.code
    ),
    "make_fx": lambda model, x: make_fx(model)(x).code,
    "functionalize": lambda model, x: make_fx(torch.func.functionalize(model))(x).code,
    "trace": scripted,
    "pickle": lambda model, x: (model(x), pickle.dumps(model))[1],
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("way", RECORDS)
def test_no_record_shows_a_sign_of_it(way):
    model, x = Everything(), volume()
    found, expected = off_and_on(lambda: RECORDS[way](model, x))
    assert found == expected


LAYERS = {
    "conv": lambda c: nn.Conv3d(c, 2, 2, (1, 2, 1), 1),
    "transposed": lambda c: nn.ConvTranspose3d(c, 3, 2, 2, (0, 0, 1), 1),
    "batch": nn.BatchNorm3d,
    "frozen": lambda c: nn.BatchNorm3d(c).eval(),
    "plain batch": lambda c: nn.BatchNorm3d(c, affine=False),
    "instance": lambda c: nn.InstanceNorm3d(c, affine=True, track_running_stats=True),
    "group": lambda c: nn.GroupNorm(1, c),
    "plain group": lambda c: nn.GroupNorm(c, c, affine=False),
    "pool": lambda _: nn.MaxPool3d(2, padding=1, ceil_mode=True, return_indices=True),
    "trilinear": lambda _: nn.Upsample(None, 1.5, "trilinear"),
    "nearest": lambda _: nn.Upsample(None, 2),
    "nearest-exact": lambda _: nn.Upsample(None, 2, "nearest-exact"),
    "gelu": lambda _: nn.GELU(),
}


@pytest.mark.parametrize("name", LAYERS)
@settings(max_examples=40)
@given(st.data())
def test_values_dtypes_and_strides_in_both_passes(name, data):
    shape = [data.draw(st.sampled_from(sizes)) for sizes in ((1, 2), (1, 5), (1, 3), (1, 2), (4,))]
    dtypes = torch.float64, torch.float32, torch.bfloat16
    # PyTorch's own convolution has wrong gradients on so small a bfloat16 volume.
    dtype = data.draw(st.sampled_from(dtypes[: 2 if name in ("conv", "transposed") else 3]))
    last = data.draw(st.sampled_from([torch.contiguous_format, torch.channels_last_3d]))
    stock = LAYERS[name](shape[1]).to(
        data.draw(st.sampled_from([dtype, torch.promote_types(dtype, torch.float32)]))
    )
    x = torch.randn(shape, dtype=dtype).to(memory_format=last).requires_grad_()

    def run():
        layer = copy.deepcopy(stock)
        output, *rest = leaves(layer(x))
        grads = torch.autograd.grad(output, [x, *layer.parameters()], output.detach().cos())
        return output, *rest, *grads, *layer.buffers()

    tolerance = {torch.float64: 1e-10, torch.float32: 1e-4, torch.bfloat16: 0.15}[dtype]
    for found, expected in zip(*off_and_on(run), strict=True):
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)
        assert found.stride() == expected.stride()


@settings(max_examples=200)
@given(st.data(), st.sampled_from(["nearest", "nearest-exact"]), st.sampled_from([1, 4]))
def test_the_nearest_voxel_is_pytorchs(data, mode, channels):
    dtype = data.draw(st.sampled_from([torch.float32, torch.float64]))
    x = torch.randn(1, 2, 3, data.draw(st.integers(1, 300)), channels, dtype=dtype).movedim(-1, 1)
    x = (x if data.draw(st.booleans()) else x.contiguous()).requires_grad_()
    sizes = st.fixed_dictionaries({"size": st.tuples(st.just(3), st.just(2), st.integers(1, 300))})
    options = data.draw(sizes | st.fixed_dictionaries({"scale_factor": st.floats(1, 3)}))

    def run():
        output = F.interpolate(x, mode=mode, **options)
        return output, *torch.autograd.grad(output.sum(), x)

    assert_same_bits(*off_and_on(run))


def test_nearest_exact_is_ours_at_ties_too():
    torchops.enable()
    for inputs, outputs in (256, 151), (176, 128), (20, 35):
        x = torch.randn(1, 1, 2, 2, inputs)
        assert ops_run(F.interpolate, x, (2, 2, outputs), mode="nearest-exact") == {"upsample3d"}


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv1d(2, 2, 1001, padding=500), (2, 2, 8000)),
        (nn.Conv1d(4, 4, 2048, padding="same", groups=4, bias=False), (4, 6000)),
        (nn.Conv2d(3, 4, 41, padding=(3, 20)), (1, 3, 100, 120)),
        (nn.Conv2d(3, 4, 41).to(memory_format=torch.channels_last), (1, 3, 160, 160)),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_long_kernels_go_to_the_fft(layer, shape):
    layer, x = copy.deepcopy(layer).double(), randn(*shape).requires_grad_()

    def run():
        output = layer(x)
        return output, *torch.autograd.grad(output.sin().sum(), [x, *layer.parameters()])

    found, expected = off_and_on(run)
    assert_close(found, expected)
    assert [t.stride() for t in found] == [t.stride() for t in expected]
    assert ops_run(run) >= {"fft_conv", "fft_conv_backward"}


def test_short_kernels_and_a_direct_method_do_not():
    torchops.enable()
    x = torch.randn(1, 1, 20000)
    assert not ops_run(F.conv1d, x, torch.randn(1, 1, 9))
    ran = kernels(torchops.fft_conv, x, torch.randn(1, 1, 4001), method="direct")
    assert not any(kernel.startswith("fft") for _, kernel in ran)


@pytest.mark.parametrize("normalised", [False, True])
@pytest.mark.parametrize("transformed", [False, True])
@pytest.mark.parametrize("frames", [6, 2], ids=["possible", "impossible"])
@pytest.mark.parametrize("zero_infinity", [False, True])
def test_ctc_keeps_pytorchs_gradient(normalised, transformed, frames, zero_infinity):
    scores = randn(6, 2, 4)
    scores = (scores.log_softmax(2) if normalised else scores).requires_grad_()
    rest = torch.tensor([[1, 2, 2], [3, 1, 0]]), *torch.tensor([[frames, 5], [3, 2]])

    def loss(scores):
        return F.ctc_loss(scores, *rest, zero_infinity=zero_infinity)

    def run():
        if transformed:
            return torch.func.grad_and_value(loss)(scores)
        return *torch.autograd.grad(value := loss(scores), scores), value

    torch.testing.assert_close(*off_and_on(run), equal_nan=True)
    if frames == 6 or zero_infinity:
        assert ("ctc_loss_backward" in ops_run(run)) == normalised


def test_freed_pages_are_kept_from_the_first_volume_on():
    others = set(memory._users)
    torchops.enable()
    F.conv2d(*torch.ones(2, 1, 1, 2, 2))
    assert set(memory._users) <= others
    F.conv3d(*torch.ones(2, 1, 1, 2, 2, 2))
    assert set(memory._users) - others
    torchops.disable()
    assert set(memory._users) <= others
