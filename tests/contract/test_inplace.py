"""The in-place forms of inc, set and the beam's add, against their out-of-place twins."""

from functools import partial

import pytest
import torch

import torchops
from contract.pytorch import RawCalls
from sample import assert_close, assert_same_bits, randn


def beam_add(x, values, indices, **options):
    return torchops.multi_batch_beam_add(x, values, indices, torch.full((3,), 4), **options)


@pytest.fixture(params=[torchops.advanced_inc_subtensor, torchops.advanced_set_subtensor, beam_add])
def op(request):
    """Takes x (4, 3), values (3, 3) and three indices."""
    return request.param


@pytest.fixture
def args(device):
    return tuple(t.to(device) for t in (randn(4, 3), randn(3, 3), torch.tensor([1.0, 3.0, 1.0])))


class OnView(torch.nn.Module):
    """Updates a strided view of an intermediate result, and goes on with its base."""

    def __init__(self, op, inplace=True):
        super().__init__()
        self.op, self.inplace = op, inplace

    def forward(self, x, values, indices):
        base = torch.cat([x, x * 2], 1)
        view = base[:, ::2]
        if self.inplace:
            self.op(view, values, indices, inplace=True)
        else:
            view.copy_(self.op(view, values, indices))
        return base.sin()


def derivatives(function, x, values, indices):
    inputs = x.clone().requires_grad_(), values.clone().requires_grad_()
    result = function(*inputs, indices)
    return result, torch.autograd.grad(result.sum(), inputs)


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.emulated
def test_changes_and_returns_the_target_without_a_copy(op, args, recorded):
    x, values, indices = args
    expected, saved = op(*args), x * randn().requires_grad_()
    with RawCalls() as raw:
        assert op(x, values.requires_grad_(recorded), indices, inplace=True) is x
    assert_same_bits(x, expected)
    assert [called._schema.is_mutable for called, _ in raw.calls] == [True]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.sum().backward()


@pytest.mark.emulated
def test_derivatives_through_a_view(op, args):
    function = partial(OnView(op), indices=args[2])
    inputs = [tensor.requires_grad_() for tensor in args[:2]]
    options = {"check_batched_grad": True, "fast_mode": True}
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(function, inputs, **options)


def test_function_transforms(op, args):
    def transformed(module):
        gradient = torch.func.grad(lambda *given: module(*given).sum(), (0, 1))
        batch = [torch.stack([tensor, tensor.flip(0)]) for tensor in args]
        return torch.vmap(gradient)(*batch), torch.func.jacfwd(module, (0, 1))(*args)

    assert_close(transformed(OnView(op)), transformed(OnView(op, inplace=False)))


def test_compile_and_export(op, args):
    torch.compiler.reset()
    expected = derivatives(OnView(op, inplace=False), *args)
    compiled = torch.compile(OnView(op), fullgraph=True, dynamic=True, backend="aot_eager")
    exported = torch.export.export(OnView(op), args).module()
    for function in (compiled, exported):
        assert_close(derivatives(function, *args), expected)
        assert_close(function(*args), expected[0])


def test_compiled_call_changes_its_input(op, args):
    torch.compiler.reset()
    expected = op(*args)
    torch.compile(partial(op, inplace=True), fullgraph=True)(*args)
    assert_same_bits(args[0], expected)


def test_opcheck(op, args):
    with RawCalls() as raw:
        op(*args, inplace=True)
    torch.library.opcheck(*raw.calls[0])


def test_targets_that_autograd_refuses_stay_unchanged(op, args):
    leaf = args[0].clone().requires_grad_()
    with torch.no_grad():
        untracked_view = args[0].clone()[:]
    for target in (leaf, leaf[:], (leaf * 1)[None].unbind()[0], untracked_view):
        with pytest.raises(RuntimeError, match=r"in-?place"):
            op(target, args[1].requires_grad_(), args[2], inplace=True)
        assert_same_bits(target.detach(), args[0])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_leaf_may_change_when_nothing_is_recorded(op, args, mode):
    leaf = args[0].clone().requires_grad_()
    with mode():
        op(leaf, *args[1:], inplace=True)
    assert_same_bits(leaf, op(*args))
    assert leaf._version == 1


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.emulated
def test_a_bad_index_changes_nothing(op, args, recorded):
    x = args[0].clone()
    with pytest.raises(ValueError, match=r"\[2\] must be finite"):
        op(x, args[1].requires_grad_(recorded), [0, 1, torch.nan], inplace=True)
    assert_same_bits(x, args[0])
    assert (x._version, x.grad_fn) == (0, None)


@pytest.mark.emulated
def test_inputs_may_be_part_of_the_target(op, device):
    def run(inplace, leaf):
        x = leaf * 1
        result = op(x, x[:3], x[1] if inplace else x[1].clone(), inplace=inplace)
        return result, leaf.requires_grad and torch.autograd.grad(result.sin().sum(), leaf)

    for recorded in (False, True):
        leaf = torch.tensor([[0.0, 0, 3], [1, 2, 1], [3, 0, 2], [2, 2, 2]], device=device)
        leaf.requires_grad_(recorded)
        assert_close(run(True, leaf), run(False, leaf))


@pytest.mark.parametrize("strides", [(0, 1), (2, 1), (1, 1)])
@pytest.mark.emulated
def test_a_target_that_overlaps_itself_is_refused(op, args, strides):
    with pytest.raises(ValueError, match="elements may overlap"):
        op(args[0].clone().as_strided((4, 3), strides), *args[1:], inplace=True)
