"""What each private name of PyTorch's is relied on to do."""

import ast
import importlib
import re
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import torchops
from torchops._wiring import private

PACKAGE = Path(torchops.__file__).parent
# Protocols that subclasses of torch.nn's layers use, and a named tuple's.
ALLOWED = re.compile(r"torch\.nn\.modules\.conv\._ConvNd|.*\.__\w+__")


def leaf(*shape):
    return torch.ones(shape, requires_grad=True)


def test_no_other_file_names_any():
    found = []
    for path in set(PACKAGE.rglob("*.py")) - {Path(private.__file__)}:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                found += [f"{node.module}.{alias.name}" for alias in node.names]
            elif isinstance(node, ast.Attribute | ast.alias):
                found.append(ast.unparse(node))
    hidden = filter(re.compile(r"(torch|forward_ad|F|nn)(\.\w+)*\._").match, found)
    assert [name for name in hidden if not ALLOWED.fullmatch(name)] == []


def test_a_missing_one_fails_the_import_and_names_the_versions(monkeypatch):
    monkeypatch.delattr(torch._C, "_has_storage")
    spec = importlib.util.spec_from_file_location("again", private.__file__)
    with pytest.raises(ImportError, match=r"works with torch 2\.10 to 2\.16.*_has_storage"):
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


def test_run_kernel_is_beneath_autograd_and_autocast():
    with torch.autocast("cpu"):
        result = private.run_kernel(torch.ops.aten.mm.default, (leaf(1, 1), leaf(1, 1)))
    assert result.dtype == torch.float32
    results = private.run_kernel(
        torch.ops.torchops.lstm_cell.default, (leaf(1, 4), leaf(1, 1), None)
    )
    assert not results[0].requires_grad


def test_run_kernel_honours_torch_function():
    class Tagged(torch.Tensor):
        pass

    tagged = torch.ones(1).as_subclass(Tagged)
    assert type(private.run_kernel(torch.ops.aten.neg.default, (tagged,))) is Tagged


def test_bare_apply_and_save():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(x):
            return x * x, x + 0

        @staticmethod
        def setup_context(ctx, inputs, output):
            private.save(ctx, *inputs)

        @staticmethod
        def backward(ctx, grad, unused):
            assert unused is None
            return 2 * grad * ctx.saved_tensors[0]

        @staticmethod
        def jvp(ctx, tangent):
            return 2 * tangent * ctx.saved_tensors[0], tangent + 0

    x = leaf()
    with forward_ad.dual_level():
        y, _ = private.bare_apply(Square)(forward_ad.make_dual(x, torch.tensor(3.0)))
        assert forward_ad.unpack_dual(y).tangent == 6
    assert torch.autograd.grad(y, x) == (2,)


def test_forward_mode():
    assert not private.in_dual_level()
    with forward_ad.dual_level():
        assert private.in_dual_level()
        dual = forward_ad.make_dual(torch.ones(()), torch.tensor(3.0))
        assert private.unpack_dual(dual, private.DUAL_LEVEL).tangent == 3
        assert (private.has_tangent(dual), private.has_tangent(leaf())) == (True, False)
    with private.set_forward_grad_enabled(False):
        assert not private.forward_grad_enabled()
    assert private.forward_grad_enabled()


def test_transforms_and_their_wrappers():
    kept, x = [], torch.ones(2)

    def inside(wrapper):
        assert private.transforms_active()
        assert private.is_wrapper(wrapper)
        assert private.unwrap(wrapper) is x
        with private.no_transforms():
            assert not private.is_wrapper(x + 1)
        kept.append(wrapper)
        return wrapper.sum()

    torch.func.grad(inside)(x)
    assert not private.transforms_active()
    assert (private.has_storage(x), private.has_storage(kept[0])) == (True, False)


def test_batched_gradients():
    seen, x = [], leaf(2)
    y = x * 1
    y.register_hook(
        lambda g: seen.append((private.is_batched_grad(g), private.remove_batch_dim(g, 1, 2, 0)))
    )
    torch.autograd.grad(y, x, torch.eye(2), is_grads_batched=True)
    assert seen[0][0]
    assert torch.equal(seen[0][1], torch.eye(2))


@pytest.mark.parametrize("key", [private.TRANSFORMS_KEY, private.BATCHED_GRADS_KEY])
def test_dispatch_keys(key):
    with torch.library._scoped_library("private_names", "DEF") as library:
        library.define("op(Tensor x) -> Tensor")
        library.impl("op", torch.neg, key)
        assert torch.ops.private_names.op.default.has_kernel_for_dispatch_key(key)


def test_versions_and_views():
    x = leaf(2, 2) * 1
    private.increment_version([x])
    assert x._version == 1
    assert private.base_of(x[0]) is private.base_of(x) is x
    assert (private.is_plain_view(x[0]), private.is_plain_view(x.unbind()[0])) == (True, False)


def test_saved_tensor_hooks():
    packed = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: packed.append(t) or t, lambda t: t):
        with private.no_saved_tensor_hooks():
            leaf().sin()
        assert not packed
        leaf().sin()
        assert not private.in_checkpoint()
    assert len(packed) == 1


def test_in_checkpoint():
    seen = []
    checkpoint(
        lambda x: seen.append(private.in_checkpoint()) or x.sin(), leaf(), use_reentrant=False
    ).backward()
    assert seen == [True, True]


def test_autocast():
    with torch.autocast("cpu"):
        assert private.any_autocast_enabled()
        with private.no_autocast():
            assert not private.any_autocast_enabled()


def test_node_numbers():
    x, seen = torch.ones(1, requires_grad=True), []
    number, y = private.next_node_number(), x.sin()
    assert (private.next_node_number(), private.running_node_number()) == (number + 1, None)
    y.grad_fn.register_prehook(lambda _: seen.append(private.running_node_number()))
    y.backward()
    assert seen == [number]


def test_functionalize():
    seen = []
    for transform in torch.func.functionalize, torch.func.grad:
        transform(lambda x: seen.append(private.in_functionalize()) or x.sum())(torch.ones(1))
    assert seen == [True, False]


def test_assertions():
    graph = torch.fx.symbolic_trace(lambda x: private.assert_in_graph(x.dim() == 1, "why"))
    with pytest.raises(AssertionError, match="why"):
        graph(torch.ones(1, 1))
    with pytest.raises(RuntimeError, match="why"):
        private.assert_async(torch.tensor(False), "why")
    with pytest.raises(ValueError, match="why"):
        private.check_value(False, lambda: "why")


def test_tracers():
    seen = []
    make_fx(lambda x: seen.append(private.in_make_fx()) or x)(torch.ones(1))
    assert (seen, private.in_make_fx()) == ([True], False)
    hidden = private.disable_dynamo(lambda x: x + torch.compiler.is_dynamo_compiling())
    assert torch.compile(lambda x: hidden(x + 1), backend="eager")(torch.zeros(())) == 1
    assert importlib.import_module(private.DYNAMO_MODULE).reset


def test_pre_dispatch():
    seen = []
    make_fx(lambda x: seen.append(private.in_pre_dispatch()) or x, pre_dispatch=True)(torch.ones(1))
    assert (seen, private.in_pre_dispatch()) == ([True], False)


def test_stock_layers():
    volume = torch.ones(2, 2, 3, 3, 3).to(memory_format=torch.channels_last_3d)
    layer = [1] * 3, [0] * 3, [1] * 3, False, [0] * 3, 1
    for x in volume, volume.double():
        layout = private.conv_memory_format(x, x[..., :2], *layer)
        assert torch.convolution(x, x[..., :2], None, *layer).is_contiguous(memory_format=layout)
    axes = [private.log_softmax_axis(leaf(1, 2, 3).log_softmax(axis)) for axis in (-1, 1)]
    assert (axes, private.log_softmax_axis(leaf().sin())) == ([-1, 1], None)

    lstm = nn.LSTM(1, 1)
    del lstm._flat_weights
    private.list_stock_weights(lstm)
    assert lstm._flat_weights == list(lstm.parameters())


def test_script_overload_and_the_tracer():
    seen = []
    torch.jit.trace(
        lambda x: seen.append(private.is_tracing()) or -x, torch.ones(1), check_trace=False
    )
    assert (seen, private.is_tracing()) == ([True], False)
    scripted = torch.jit.script(torchops.nn.LSTM(1, 1))
    assert {"forward__0", "forward__1"} <= set(scripted._c._method_names())


def test_trees():
    class Pair(NamedTuple):
        first: int
        second: str

    private.register_namedtuple(Pair, serialized_type_name="private_names.Pair")
    tree = {"a": Pair(1, "x")}
    assert private.tree_leaves(private.tree_map_only(int, lambda n: n + 1, tree)) == [2, "x"]
    path, _ = private.tree_flatten_with_path(tree)[0][0]
    assert private.keystr(path) == "['a'].first"


def test_dispatch_modes_are_counted_and_a_fake_one_is_known():
    assert (private.dispatch_mode_count(), private.in_fake_mode()) == (0, False)
    with FlopCounterMode(display=False):
        assert (private.dispatch_mode_count(), private.in_fake_mode()) == (1, False)
    with torch._subclasses.FakeTensorMode():
        assert (private.dispatch_mode_count(), private.in_fake_mode()) == (1, True)
