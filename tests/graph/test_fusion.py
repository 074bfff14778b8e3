"""What is fused, what keeps its meaning beside that, and what is left alone."""

import copy
import re
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import torchops
from adoption.models import python, with_gradients
from sample import assert_close, assert_same_bits, kernels, other_thread_counts, randn
from torchops.adoption import fusion
from torchops.graph import values


def block(inputs, outputs, stride=1):
    layers = (
        nn.Conv3d(inputs, outputs, 3, stride, 1, bias=False),
        nn.InstanceNorm3d(outputs, affine=True),
    )
    return nn.Sequential(*layers, nn.LeakyReLU(inplace=True))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.down, self.joined = block(1, 8), block(8, 16), block(24, 8)
        self.residual = nn.Sequential(nn.Conv3d(8, 8, 3, padding=1), nn.BatchNorm3d(8))
        self.last = nn.Conv3d(8, 3, 1)

    def forward(self, x):
        skip = self.first(x)
        low = self.down(F.max_pool3d(skip, 2))
        x = self.joined(torch.cat([F.interpolate(low, scale_factor=2), skip], 1))
        return self.last(F.gelu(self.residual(x) + x))


def compiled(model, **options):
    return torch.compile(model, backend="torchops", **options)


@pytest.fixture(autouse=True)
def _afresh(monkeypatch):
    monkeypatch.setattr(fusion, "FEWEST_ELEMENTS_PER_LAYER", 0)
    # Such as Inductor's kernels, which an earlier test may have left in this process.
    monkeypatch.setattr(fusion, "_foreign_extension", lambda _: None)
    torch.compiler.reset()
    yield
    torchops.disable()


def enabled(model):
    torchops.enable()
    return model


def calls(model, *args):
    with torchops.explain() as report:
        model(*args)
    return report.calls


WAYS = {
    "compiled": compiled,
    "swapped and compiled": lambda model: compiled(torchops.accelerate(model)),
    "enabled": enabled,
    "swapped and enabled": lambda model: enabled(torchops.accelerate(model)),
}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


@each_way
@torch.no_grad()
def test_only_convolutions_and_pooling_pass_over_memory(way):
    model, x = UNet().double().eval(), randn(1, 1, 32, 32, 16)
    expected, fast = model(x), way(model)
    assert_close(fast(x), expected)
    rows = calls(fast, x)
    rows = [call for call in rows if (call.op, call.shapes) != ("copy", "1x1x32x32x16 float64")]
    assert {call.op for call in rows} == {"conv3d", "max_pool3d", "volume_norm"}
    assert {call.ran for call in rows} == {"torchops"}
    [joined] = (call for call in rows if "cat" in call.kernel)
    assert joined.shapes == "1x16x16x16x8 + 1x8x32x32x16, 8x24x3x3x3 float64"
    assert re.match(
        r"in: norm \+ leaky_relu \+ upsample \+ cat, .*, out: statistics", joined.kernel
    )
    assert any("out: norm + residual" in call.kernel for call in rows)


def test_the_back_end_needs_no_import_and_no_compiler():
    text = """if True:
        import sys, torch
        layer = torch.nn.Sequential(torch.nn.Conv3d(1, 1, 1), torch.nn.ReLU())
        torch.compile(layer, backend="torchops")(torch.ones(1, 1, 2, 2, 2)).sum().backward()
        print("torchops.graph.rewrite" in sys.modules)
    """
    assert python("-c", f"import os; os.environ['PATH'] = ''\n{text}").stdout == "True\n"


def test_training_stores_only_the_convolutions_results():
    model, x, saved = UNet().double(), randn(2, 1, 8, 8, 8), set()
    fast = compiled(copy.deepcopy(model))
    assert_close(with_gradients(fast, x)[:8], with_gradients(model, x)[:8])

    def pack(tensor):
        if tensor.shape == (2, 8, 8, 8, 8):
            saved.add(tensor.data_ptr())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        fast(x)
    assert len(saved) == 4  # of three convolutions, and of the sum


def test_a_second_derivative_is_an_error():
    x = randn(1, 1, 4, 4, 4).requires_grad_()
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(compiled(UNet().double())(x).sum(), x, create_graph=True)


@torch.no_grad()
def test_a_plan_keeps_no_number_that_may_change():
    conv, x = nn.Conv3d(1, 8, 1).double(), randn(1, 1, 2, 2, 2)
    fast = compiled(scaled := lambda x, slope: F.leaky_relu(conv(x), slope) * slope)
    for slope in 1.5, 2.5, 3.5, 4.5:
        assert_close(fast(x, slope), scaled(x, slope))


@pytest.mark.parametrize("transform", ["grad", "jvp", "checkpoint", "autocast"])
def test_under_other_machinery(transform):
    model, x = UNet().double().eval(), randn(1, 1, 4, 4, 4).requires_grad_()
    if transform == "autocast":
        model, x = model.float(), x.float()

    def run(x):
        if transform == "grad":
            return torch.func.grad(lambda x: model(x).sin().sum())(x)
        if transform == "jvp":
            return torch.func.jvp(model.first[::2], (x,), (x.cos(),))
        if transform == "autocast":
            with torch.autocast("cpu"):
                return model(x)
        return checkpoint(model, x, use_reentrant=False)

    found, expected = compiled(run)(x), torchops.accelerated()(run)(x)
    assert_close(found, expected)
    if transform == "checkpoint":
        assert_close(*(torch.autograd.grad(y.sin().sum(), x) for y in (found, expected)))


@each_way
@torch.no_grad()
def test_weights_are_read_afresh_at_any_size(way):
    model = UNet().double().eval()
    fast = way(twin := copy.deepcopy(model))
    for size in (4, 4, 4), (6, 8, 10), (8, 4, 12):
        for ours, theirs in zip(
            twin.state_dict().values(), model.state_dict().values(), strict=True
        ):
            if ours.is_floating_point():
                theirs.copy_(ours.data.uniform_(0.1, 1))
        x = randn(1, 1, *size)
        assert_close(fast(x), model.forward(x))


@pytest.mark.parametrize("way", [compiled, enabled])
@torch.no_grad()
def test_hooks_and_branches_keep_their_meaning(way):
    model, x, kept = UNet().double().eval(), randn(1, 1, 4, 4, 4), []
    model.first[0].register_forward_hook(lambda _, __, y: kept.append(y))
    model.first[1].register_forward_hook(lambda _, __, y: kept.append(y))  # which is then edited
    model.down.register_forward_hook(lambda _, __, y: y.neg() if y.sum().item() > 0 else None)
    model.joined[0].register_forward_hook(lambda layer, _, y: (layer.weight.neg_(), y)[1])
    expected = model(x), *kept
    kept.clear(), model.joined[0].weight.neg_()
    found = way(model)(x), *kept
    assert_close(found, expected)
    assert [(type(t), t.stride()) for t in found] == [(type(t), t.stride()) for t in expected]
    assert_same_bits(torch.from_numpy(kept[0].numpy()), kept[0])


@pytest.mark.parametrize("way", [compiled, enabled])
@torch.no_grad()
def test_volumes_are_freed_early(way, monkeypatch):
    model, made, most = nn.Sequential(*(block(8, 8) for _ in range(6))), [], []
    fast = way(model)

    def new_volume(*args):
        made.append(weakref.ref(volume := values.new_volume(*args)))
        most.append(sum(each() is not None for each in made))
        return volume

    monkeypatch.setattr("torchops.graph.nodes.new_volume", new_volume)
    fast(torch.randn(1, 8, 4, 4, 4))
    assert max(most) == 2


LARGE = {
    "winograd": lambda: nn.Conv3d(16, 24, 3, padding=1),
    "direct": lambda: nn.Conv3d(16, 72, (1, 1, 2)),
    "depthwise": lambda: nn.Conv3d(16, 16, 3, padding=1, groups=16),
    "few channels": lambda: nn.ConvTranspose3d(16, 3, 2, 2),
    "pooled": lambda: nn.Sequential(nn.Conv3d(16, 16, 1), nn.MaxPool3d(3, 1, 1)),
}


@pytest.mark.parametrize("name", LARGE)
@torch.no_grad()
def test_statistics_that_are_gathered_on_the_way_out(isa, name):
    """They survive a huge mean, and have the same bits on any number of threads."""
    model, x = (
        nn.Sequential(LARGE[name](), nn.GroupNorm(1, 1, affine=False)),
        torch.randn(2, 16, 38, 43, 41),
    )
    next(layer for layer in model.modules() if hasattr(layer, "bias")).bias.add_(1000)
    raw = torchops.accelerated()(model[0])(x)
    found = enabled(model)(x)
    torch.testing.assert_close(found, F.group_norm(raw.double(), 1).float(), rtol=0, atol=1e-3)
    for threads in other_thread_counts():
        with threads:
            assert_same_bits(model(x), found)


@pytest.mark.parametrize("scale", [1e25, torch.nan])
@torch.no_grad()
def test_statistics_that_overflow_or_are_not_numbers(scale):
    model, x = (
        nn.Sequential(nn.Conv3d(8, 8, 1, groups=8, bias=False), nn.InstanceNorm3d(8)),
        torch.randn(1, 8, 64, 64, 40),
    )
    x[:, 0] *= scale
    expected = copy.deepcopy(model).double()(x.double()).float()
    torch.testing.assert_close(enabled(model)(x), expected, rtol=0, atol=1e-4, equal_nan=True)


@pytest.mark.parametrize("outlier", [torch.nan, -torch.inf, 1e20])
@torch.no_grad()
def test_an_outlier_reaches_only_its_own_outputs(isa, outlier):
    layers = nn.Conv3d(16, 16, 1, groups=16), nn.ReLU(), nn.MaxPool3d(2), nn.Upsample(None, 2)
    model, x = (
        nn.Sequential(*layers, nn.Conv3d(16, 16, 3, padding=1)),
        torch.randn(1, 16, 24, 24, 24),
    )
    x[0, :, 9, 9, 9] = outlier
    expected = copy.deepcopy(model).double()(x.double()).float()
    torch.testing.assert_close(enabled(model)(x), expected, rtol=1e-2, atol=1e-4, equal_nan=True)


def scripted_inside():
    model = UNet().eval()
    model.down = torch.jit.script(model.down)
    return model


@torch.no_grad()
def test_torchscript_inside_a_network_gets_real_tensors():
    model, x = scripted_inside(), torch.randn(1, 1, 4, 4, 4)
    expected = model(x)
    assert_close(enabled(model)(x), expected)
    assert any("cat" in kernel for _, kernel in kernels(model, x))


class WithEncoder(UNet):
    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1
        )


@pytest.mark.parametrize(
    ("make", "dtype", "reason"),
    [
        (lambda: torch.jit.script(block(1, 2)), torch.float32, "TorchScript"),
        (lambda: UNet().bfloat16(), torch.bfloat16, "only float32 and float64"),
        (WithEncoder, torch.float32, "MultiheadAttention"),
    ],
)
@torch.no_grad()
def test_a_network_that_runs_unfused_says_why(make, dtype, reason):
    rows = calls(enabled(make()), torch.ones(1, 1, 4, 4, 4, dtype=dtype))
    assert [reason in call.reason for call in rows if call.op == "fusion"] == [True]
    assert {call.ran for call in rows if call.op == "conv3d"} == {"torchops"}


@torch.no_grad()
def test_it_can_be_turned_off_and_leaves_no_trace():
    model, x, call = UNet(), torch.ones(1, 1, 4, 4, 4), vars(nn.Module)["_call_impl"]
    for switch in lambda: torchops.enable(fusion=False), torchops.disable:
        torchops.enable(), switch()
        assert vars(nn.Module)["_call_impl"] is call
        assert not any("in:" in kernel for _, kernel in kernels(model, x))


@pytest.mark.parametrize("options", [(), ("--no-fusion",)])
def test_a_command_is_fused_from_its_first_call(options):
    text = """if True:
        import torch
        from torch import nn
        model = nn.Sequential(nn.Conv3d(1, 8, 1), nn.ReLU(), nn.Conv3d(8, 1, 1))
        torch.no_grad()(model)(torch.ones(1, 1, 32, 32, 32))
        assert "torch._dynamo" not in __import__("sys").modules
    """
    done = python("-m", "torchops", "run", "--report", *options, sys.executable, "-c", text)
    assert ("in: relu" in done.stderr) == (not options)


@torch.no_grad()
def test_an_error_is_pytorchs_and_the_next_call_is_sound():
    model, x = UNet().eval(), torch.randn(1, 1, 4, 4, 4)
    expected = model(x)
    with pytest.raises(RuntimeError, match="Sizes of tensors must match"):
        enabled(model)(torch.randn(1, 1, 5, 4, 4))
    assert_close(model(x), expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("way", ["export", "compile", "trace"])
@torch.no_grad()
def test_tracers_see_nothing_of_it(way):
    model, x = enabled(UNet().eval()), torch.randn(1, 1, 4, 4, 4)
    graphs = []
    if way == "compile":
        torch.compile(
            model, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True
        )(x)
        text = graphs[0].print_readable(False)
    elif way == "export":
        text = torch.export.export(model, (x,)).graph_module.print_readable(False)
    else:
        text = str(torch.jit.trace(model, x).inlined_graph)
    assert "conv" in text
    assert not re.search(r"torchops[./](adoption|graph|ops)|torchops::", text)


class Running(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.conv, self.body = nn.Conv3d(8, 8, 1).double(), body

    def forward(self, x):
        return self.body(self.conv, x.clone())


def writes_through_numpy(conv, x):
    array, weight = x.numpy(), conv.weight.detach().clone().numpy()
    results = conv(x), F.conv3d(conv(x), torch.from_numpy(weight))
    array += 1
    weight += 1
    return results


def writes_unseen(conv, x):
    result = conv(x)
    with torch._C.DisableTorchFunction():
        x.relu_()
    return result


class Square(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: ctx.save_for_backward(x) or x * x)
    backward = staticmethod(lambda ctx, grad: 2 * ctx.saved_tensors[0] * grad)


def differentiates(conv, x):
    (y := conv(x)).requires_grad_()
    assert y.double() is y
    with torch.enable_grad():
        return *torch.autograd.grad((Square.apply(y) + conv(y)).sum(), y), y.requires_grad * x


def uses_threads(conv, x):
    y = conv(x).relu()
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda job: job(y), [torch.sin, lambda y: torch.tensor(y.numpy())]))


BODIES = {
    **{
        body.__name__: body
        for body in (writes_through_numpy, writes_unseen, differentiates, uses_threads)
    },
    "compiled": lambda conv, x: torch.compile(lambda a: a.sin() + 1, backend="eager")(conv(x)),
    "func.grad": lambda conv, x: torch.func.grad(lambda a: a.sin().sum())(conv(x)),
    "subclass": lambda conv, x: conv(x).as_subclass(nn.Parameter) + nn.Parameter(conv(x)),
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
@torch.no_grad()
def test_whatever_a_forward_pass_does(body):
    model, x = Running(body), randn(1, 8, 2, 3, 4)
    expected = model(x)
    assert_close(enabled(model)(x), expected)


@torch.no_grad()
def test_the_programs_own_mode_sees_each_layer():
    class Rounding(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            return result.round() if function is torch.conv3d else result

    model = enabled(Running(lambda conv, x: conv(x)))
    with Rounding():
        assert not model(randn(1, 8, 2, 2, 2)).frac().any()


@pytest.mark.parametrize("kind", [KeyboardInterrupt, torch.OutOfMemoryError])
@torch.no_grad()
def test_a_kernels_error_comes_through(kind, monkeypatch):
    def fail(*_):
        raise kind

    monkeypatch.setattr("torchops.graph.nodes.fused.conv3d", fail)
    with pytest.raises(kind):
        enabled(Running(lambda conv, x: conv(conv(x)).sum()))(randn(1, 8, 2, 2, 2))


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("backend_name", ["eager", "torchops"])
def test_compiling_after_enable(grad, backend_name):
    model, x = enabled(UNet().double().eval()), randn(1, 1, 4, 4, 4)
    with torch.set_grad_enabled(grad):
        assert_close(torch.compile(model, backend=backend_name)(x), model(x))


@torch.no_grad()
def test_an_extension_stops_fusion_but_a_native_op_does_not(monkeypatch):
    model, x = enabled(UNet()), torch.ones(1, 1, 4, 4, 4)
    for name, stops in ("torchops_k3x", False), ("their_kernels", True):
        monkeypatch.setattr(fusion, "compiled_extensions", [name].copy)
        assert any(name in call.reason for call in calls(model, x)) == stops
