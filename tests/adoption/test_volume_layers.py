"""The layers between convolutions do whatever their parents do."""

import copy
import itertools
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import torchops
from adoption.models import native_ops, ops_run
from sample import assert_close, leaves, randn
from torchops import accelerate
from torchops.routing import volume_rules

LAYERS = {
    "instance": partial(nn.InstanceNorm3d, 6),
    "tracking instance": partial(nn.InstanceNorm3d, 6, affine=True, track_running_stats=True),
    "group": partial(nn.GroupNorm, 2, 6),
    "batch": partial(nn.BatchNorm3d, 6, momentum=0.3),
    "averaging batch": partial(nn.BatchNorm3d, 6, momentum=None, affine=False),
    "forgetful batch": partial(nn.BatchNorm3d, 6, track_running_stats=False),
    "pool": partial(nn.MaxPool3d, 3, 2, 1),
    "nearest": partial(nn.Upsample, scale_factor=(1, 2, 2)),
    "nearest-exact": partial(nn.Upsample, (11, 20, 29), mode="nearest-exact"),
    "trilinear": partial(nn.Upsample, (9, 20, 30), mode="trilinear", align_corners=True),
    "prelu": nn.PReLU,
    "channel prelu": partial(nn.PReLU, 6),
    "gelu": nn.GELU,
}
SHAPE = 2, 6, 8, 14, 16
each_layer = pytest.mark.parametrize("name", LAYERS)


@pytest.fixture(autouse=True)
def _take_smaller_volumes_too(monkeypatch):
    monkeypatch.setattr(volume_rules, "FEWEST_VOLUME_ELEMENTS", 1 << 14)
    monkeypatch.setattr(volume_rules, "_FROZEN_EFFORT", 1)


def pair(make):
    """A stock layer and its swapped twin."""
    stock = make()
    for parameter in stock.parameters():
        parameter.data.normal_()
    return stock, accelerate(nn.Sequential(copy.deepcopy(stock), nn.Conv3d(1, 1, 1)))[0]


@each_layer
@pytest.mark.parametrize("last", [False, True])
def test_results_and_running_statistics_through_training_and_evaluation(name, last):
    stock, ours = (layer.double() for layer in pair(LAYERS[name]))
    inside = copy.deepcopy(stock)
    for training in True, True, False:
        x = 2 * randn(*SHAPE) + 1
        x = (x.to(memory_format=torch.channels_last_3d) if last else x).requires_grad_()
        results = []
        for layer, run in (stock, stock), (ours, ours), (inside, torchops.accelerated()(inside)):
            layer.train(training)
            output = run(x)
            grads = torch.autograd.grad(output.sin().sum(), [x, *layer.parameters()])
            results.append([output, grads, [t.double() for t in layer.buffers()]])
            assert output.stride() == results[0][0].stride()
        assert_close(results[1:], results[:1] * 2)


@each_layer
def test_both_ways_in_reach_the_kernels(name):
    (stock, ours), x = pair(LAYERS[name]), torch.randn(SHAPE)
    assert native_ops(ours, x)
    assert ops_run(ours, x) == ops_run(torchops.accelerated()(stock), x)


@each_layer
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("order", [(0, 1, 2, 3, 4), (0, 2, 3, 4, 1), (1, 0, 4, 2, 3)])
def test_dtypes_and_strides_under_autocast(name, dtype, order):
    x = torch.randn([SHAPE[axis] for axis in order], dtype=dtype).permute(
        *torch.tensor(order).argsort()
    )
    with torch.autocast("cpu"):
        expected, actual = (layer(x) for layer in pair(LAYERS[name]))
    assert (actual.dtype, actual.stride()) == (expected.dtype, expected.stride())


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (LAYERS["group"], (200, 6, 50)),
        (LAYERS["batch"], (2, 6, 2, 2, 2)),
        (partial(nn.MaxPool3d, 2, return_indices=True), SHAPE),
        (partial(nn.Upsample, scale_factor=2, recompute_scale_factor=True), SHAPE),
        (partial(nn.Upsample, scale_factor=2, mode="area"), SHAPE),
        (partial(nn.GELU, "tanh"), SHAPE),
        (nn.GELU, (200, 6, 50)),
        (nn.PReLU, (200, 6, 50)),
    ],
)
def test_other_calls_go_to_the_parent(make, shape):
    (stock, ours), x = pair(make), torch.randn(shape)
    assert not native_ops(copy.deepcopy(ours), x)
    assert all(map(torch.equal, leaves(ours(x)), leaves(stock(x))))


@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("batch", torch.ones(2, 5, 8, 14, 16)),
        ("batch", torch.ones(SHAPE, dtype=torch.float64)),
        ("batch", torch.ones(SHAPE[1:])),
        ("group", torch.ones(2, 5, 8, 14, 16)),
        ("instance", torch.ones(4000, 6, 1, 1, 1)),
        ("channel prelu", torch.ones(2, 5, 8, 14, 16)),
        ("prelu", torch.ones(SHAPE, dtype=torch.float64)),
    ],
)
def test_errors_are_the_parents(name, x):
    errors = []
    for layer in pair(LAYERS[name]):
        with pytest.raises((ValueError, RuntimeError)) as caught:
            layer(x)
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


def test_prelu_without_gradients_goes_to_the_parent():
    assert not native_ops(pair(nn.PReLU)[1].requires_grad_(False), torch.randn(SHAPE))


def test_they_are_swapped_only_beside_a_3d_convolution():
    model = nn.Sequential(nn.GroupNorm(1, 1), nn.LSTM(1, 1))
    assert type(accelerate(model)[0]) is nn.GroupNorm
    model.append(nn.ConvTranspose3d(1, 1, 1))
    assert type(accelerate(model)[0]) is torchops.nn.GroupNorm
    assert type(torchops.restore(model)[0]) is nn.GroupNorm


@each_layer
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("by_torchscript", [False, True])
def test_recorded_models_hold_only_pytorchs_ops(name, by_torchscript):
    (stock, ours), x = (
        (nn.Sequential(layer).eval() for layer in pair(LAYERS[name])),
        torch.randn(SHAPE),
    )
    if by_torchscript:
        recorded = torch.jit.trace(ours, x), torch.jit.script(ours)
    else:
        recorded = torch.fx.symbolic_trace(ours), torch.export.export(ours, (x,)).module()
    for model in recorded:
        assert not native_ops(model, x)
        assert_close(model(x), stock(x))


@pytest.mark.parametrize("name", [name for name in LAYERS if name != "averaging batch"])
@pytest.mark.parametrize("grad", [False, True])
def test_compiled_layers_at_two_sizes(name, grad):
    torch.compiler.reset()
    stock, ours = (layer.double() for layer in pair(LAYERS[name]))
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True, dynamic=True)
    for shape, stance in (SHAPE, "default"), ((3, 6, 5, 7, 9), "fail_on_recompile"):
        x, results = randn(*shape).requires_grad_(), []
        for layer in compiled, stock:
            with torch.set_grad_enabled(grad), torch.compiler.set_stance(stance):
                output = layer(x)
            inputs = [x, *layer.parameters()]
            grads = torch.autograd.grad(output.sin().sum(), inputs) if grad else []
            results.append([output, grads, [t.double() for t in layer.buffers()]])
        assert_close(*results)


@pytest.mark.parametrize(
    ("make", "shape"),
    [(LAYERS["batch"], SHAPE), (partial(nn.LSTM, 2, 3, 2, dropout=0.5), (4, 2, 2))],
)
def test_fx_keeps_the_mode_of_a_layer_that_is_still_training(make, shape):
    stock, ours = (torch.fx.symbolic_trace(nn.Sequential(layer)) for layer in pair(make))
    x = torch.randn(shape)
    for training in True, False:
        torch.manual_seed(1)
        expected = stock.train(training)(x)
        torch.manual_seed(1)
        assert_close(ours.train(training)(x), expected)


@pytest.mark.parametrize("name", ["batch", "tracking instance"])
def test_running_statistics_in_a_checkpoint_and_in_an_ensemble(name):
    x, found = torch.randn(SHAPE) + 1, []
    for layer in pair(LAYERS[name]):
        checkpoint(layer, x.detach().requires_grad_(), use_reentrant=False).sum().backward()
        state = torch.func.stack_module_state([layer, copy.deepcopy(layer)])
        torch.vmap(partial(torch.func.functional_call, layer, args=x))(state)
        found.append([layer.running_mean, state[1]["running_var"]])
    assert_close(*found)


@pytest.mark.parametrize("name", ["prelu", "gelu"])
def test_activations_keep_the_strides_of_axes_of_size_one(name):
    stock, ours = pair(LAYERS[name])
    for axes in itertools.product([False, True], repeat=5):
        if not any(axes):
            continue
        shape = [round(2 ** (15 / sum(axes))) if long else 1 for long in axes]
        last = torch.empty(shape, memory_format=torch.channels_last_3d).zero_()
        for x in torch.zeros(shape), last, last.transpose(0, 2), last[..., ::2]:
            assert ours(x).stride() == stock(x).stride(), (x.shape, x.stride())


@pytest.mark.parametrize("name", ["prelu", "gelu"])
def test_activations_are_left_for_the_compiler_to_fuse(name):
    torch.compiler.reset()
    targets = []

    def backend(graph, _):
        targets.extend(node.target for node in graph.graph.nodes if node.op == "call_function")
        return graph

    torch.compile(pair(LAYERS[name])[1], backend=backend, fullgraph=True)(torch.randn(SHAPE))
    assert targets == [getattr(nn.functional, name)]


def test_batch_norm_of_one_item_that_was_permuted():
    x = torch.randn(16, 16, 16, 6).permute(3, 0, 1, 2)[None]
    expected, actual = (layer(x).stride() for layer in pair(LAYERS["batch"]))
    assert actual == expected


@pytest.mark.parametrize("name", ["batch", "instance"])
def test_a_scripted_norm_checks_the_rank(name):
    with pytest.raises(torch.jit.Error, match="5D input"):
        torch.jit.script(pair(LAYERS[name])[1])(torch.ones(1, *SHAPE))


@pytest.mark.parametrize("name", ["instance", "tracking instance"])
@pytest.mark.parametrize("batch", [(), (1,), (2,)])
def test_a_small_instance_norm_reads_a_channels_last_gradient(name, batch):
    """PyTorch's own misreads it for a lone item."""
    (stock, ours), x = pair(LAYERS[name]), torch.randn(*batch, 6, 3, 4, 5, requires_grad=True)
    grad = torch.randn(*batch, 3, 4, 5, 6).movedim(-1, -4)
    expected = torch.autograd.grad(stock(x), [x, *stock.parameters()], grad.contiguous())
    for run, layer in (ours, ours), (torchops.accelerated()(stock), stock):
        assert_close(torch.autograd.grad(run(x), [x, *layer.parameters()], grad), expected)


@each_layer
def test_a_subclass_that_only_wraps_results(name):
    meta_tensor = pytest.importorskip("monai.data").MetaTensor
    (stock, ours), x = pair(LAYERS[name]), torch.randn(SHAPE, requires_grad=True)
    expected, wrapped = stock(x), meta_tensor(x, affine=2 * torch.eye(4))
    for run in ours, torchops.accelerated()(stock):
        assert not any(
            op.endswith("!") for op in ops_run(lambda f: f(wrapped).sum().backward(), run)
        )
        output = run(wrapped)
        assert (type(output), output.affine[0, 0]) == (meta_tensor, 2)
        torch.testing.assert_close(output.as_tensor(), expected)


def test_layers_in_plain_containers_are_swapped_and_restored():
    model = nn.Sequential(nn.Conv3d(1, 1, 1))
    model.pools, model.more = [nn.MaxPool3d(2), model], {"up": (nn.Sequential(nn.Upsample(2)),)}
    layers = model.pools[0], model.more["up"][0][0]
    accelerate(model)
    assert [*map(type, layers)] == [torchops.nn.MaxPool3d, torchops.nn.Upsample]
    torchops.restore(model)
    assert [*map(type, layers)] == [nn.MaxPool3d, nn.Upsample]
