from typing import NamedTuple

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map, tree_map_only

import torchops
from contract import Contract
from sample import assert_close, assert_same_bits, leaves, randn
from torchops import dynamic_rnn


def one_by_one(step, inputs, state, lengths, static_inputs=(), reverse=False):
    """The definition: each sequence alone, as a batch of one."""
    frames, results = len(leaves(inputs)[0]), []
    for b, length in enumerate(lengths):
        own, statics = tree_map_only(torch.Tensor, lambda v, b=b: v[[b]], (state, static_inputs))
        xs = [tree_map(lambda v, t=t, b=b: v[t, [b]], inputs) for t in range(frames)]
        ys = [tree_map(torch.zeros_like, step(xs[0], own, *statics)[0])] * frames
        for t in reversed(range(length)) if reverse else range(length):
            ys[t], own = step(xs[t], own, *statics)
        results.append((tree_map(lambda *rows: torch.stack(rows), *ys), own))
    outputs, finals = zip(*results, strict=True)
    return (
        tree_map(lambda *columns: torch.cat(columns, 1), *outputs),
        tree_map(lambda *rows: torch.cat(rows), *finals),
    )


def with_gradients(results, sources):
    energy = Contract.energy([each for each in leaves(results) if each.is_floating_point()])
    energy = energy + 0 * sum(source.nansum() for source in sources)
    return results, torch.autograd.grad(energy, sources)


def running_sum(x, total):
    total = (total + x).tanh()
    return total, total


class Carry(NamedTuple):
    h: torch.Tensor
    count: torch.Tensor


def nested_step(x, state, side, gain):
    h = (gain * state["carry"].h + x["values"] * side["scale"] + x["ids"][:, None]).tanh()
    carry, trace = Carry(h, state["carry"].count + 1), state["trace"][0] + h[:, :, None]
    return (h, {"sum": trace.sum((1, 2)), "count": carry.count}), {"trace": [trace], "carry": carry}


@settings(max_examples=40)
@given(st.lists(st.integers(0, 5), min_size=1, max_size=5), st.booleans(), st.booleans())
def test_equals_a_loop_over_each_sequence(lengths, batch_first, reverse):
    batch = len(lengths)
    values, h, trace, scale = (
        randn(5, batch, 3),
        randn(batch, 3),
        randn(batch, 3, 2),
        randn(batch, 1),
    )
    sources = [each.requires_grad_() for each in (values, h, trace, scale)]
    inputs = {"values": values, "ids": torch.randint(2, (5, batch))}
    state = {"carry": Carry(h, torch.arange(batch)), "trace": [trace]}
    rest = state, lengths, ({"scale": scale}, 0.5)
    expected = one_by_one(nested_step, inputs, *rest, reverse)

    def arranged(tree):
        return tree_map(lambda each: each.transpose(0, int(batch_first)), tree)

    padding = torch.arange(5)[:, None] >= torch.tensor(lengths)
    spoiled = arranged(inputs | {"values": values.masked_fill(padding[..., None], torch.nan)})
    outputs, final = dynamic_rnn(
        nested_step, spoiled, *rest, batch_first=batch_first, reverse=reverse
    )
    assert final["carry"].count.tolist() == [b + length for b, length in enumerate(lengths)]
    assert outputs[1]["count"].dtype == torch.int64
    actual = arranged(outputs), {key: final[key] for key in expected[1]}
    torch.testing.assert_close(with_gradients(actual, sources), with_gradients(expected, sources))


def test_lstm_with_local_attention():
    batch, hidden, features, radius = 4, 5, 3, 2
    x, memory = randn(6, batch, 4 * hidden), randn(batch, 9, features)
    weight, query, pace = (
        randn(hidden + features, 4 * hidden),
        randn(hidden, features),
        randn(hidden),
    )
    state = randn(batch, hidden), randn(batch, hidden), torch.zeros(batch).double()
    sources = [each.requires_grad_() for each in (x, memory, weight, query, *state[:2])]
    lengths, memory_lengths = [3, 6, 0, 5], torch.tensor([9, 2, 5, 7])

    def plain_window(memory, starts, lengths):
        places = starts.round().long()[:, None] + torch.arange(2 * radius + 1)
        rows = memory[torch.arange(len(memory))[:, None], places.clamp(0, 8)]
        return rows * ((places >= 0) & (places < lengths[:, None]))[..., None]

    def plain_cell(gates, c):
        i, f, g, o = gates.chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c

    def beam(*args):
        return torchops.multi_batch_beam(*args, 2 * radius + 1, "pad", idx_dim=1, batch_dim=0)

    def step_of(window_at, cell):
        def step(x, state, memory, memory_lengths):
            h, c, centre = state
            window = window_at(memory, centre - radius, memory_lengths)
            weights = (window @ (h @ query)[..., None]).softmax(1)
            h, c = cell(x + torch.cat([h, (weights * window).sum(1)], 1) @ weight, c)
            return (h, weights), (h, c, centre + 2 * (h @ pace).sigmoid())

        return step

    arguments = x, state, lengths, (memory, memory_lengths)
    actual = dynamic_rnn(step_of(beam, torchops.lstm_cell), *arguments)
    expected = one_by_one(step_of(plain_window, plain_cell), *arguments)
    assert_close(with_gradients(actual, sources), with_gradients(expected, sources))


def test_step_sees_only_the_live_sequences():
    seen = []

    def step(x, state, names):
        seen.append(names.tolist())
        return None, state

    x, names = [torch.zeros(6, 4), None], torch.arange(4)
    assert dynamic_rnn(step, x, None, [2, 0, 3, 2], [names]) == (None, None)
    assert seen == [[2, 0, 3], [2, 0, 3], [2]]


@pytest.mark.parametrize(("frames", "lengths"), [(3, [0, 0]), (0, [0, 0]), (3, []), (0, None)])
def test_nothing_alive(frames, lengths):
    batch = 2 if lengths is None else len(lengths)
    x, state = randn(frames, batch, 4).requires_grad_(), randn(batch, 4).requires_grad_()
    outputs, final = dynamic_rnn(running_sum, x, state, lengths)
    grads = torch.autograd.grad(outputs.sum() + final.sum(), [x, state])
    expected = torch.zeros_like(x), state, torch.zeros_like(x), torch.ones_like(state)
    assert_same_bits([outputs, final, *grads], expected)


def test_forms_of_lengths():
    x, state = randn(3, 2, 4), randn(2, 4)
    expected = dynamic_rnn(running_sum, x, state, [3, 3])
    for lengths in None, torch.tensor([3.0, 3], requires_grad=True), torch.tensor([3, 3]).byte():
        assert_same_bits(dynamic_rnn(running_sum, x, state, lengths), expected)


def test_step_may_change_its_state_in_place():
    def step(x, total):
        return x, total.add_(x)

    x, state = torch.ones(3, 2, requires_grad=True), torch.zeros(2)
    final = dynamic_rnn(step, x, state, [3, 1])[1]
    assert (final.tolist(), state.tolist()) == ([3, 1], [0, 0])
    assert torch.autograd.grad(final.sum(), x)[0].tolist() == [[1, 1], [1, 0], [1, 0]]


def test_backward_work_is_linear_in_time():
    class Written(TorchDispatchMode):
        elements = 0

        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            results = op(*args, **(kwargs or {}))
            self.elements += sum(result.numel() for result in leaves(results))
            return results

    def work(frames):
        x, state = randn(frames, 4, 8).requires_grad_(), randn(4, 8).requires_grad_()
        lengths = [frames // 2, frames, frames // 4, frames]
        energy = Contract.energy(dynamic_rnn(running_sum, x, state, lengths))
        with Written() as written:
            energy.backward()
        return written.elements

    assert work(200) <= 10 * work(20)


def test_derivatives_and_transforms():
    x, state, lengths = randn(3, 3, 2), randn(3, 2), torch.tensor([2, 0, 3])

    def ours(x, state, lengths=lengths):
        return dynamic_rnn(running_sum, x, state, lengths)

    def per_item_gradients(function):
        gradient = torch.func.grad(lambda *args: Contract.energy(function(*args)))
        return torch.vmap(gradient, (0, None, None))(torch.stack([x, x / 2]), state, lengths)

    def plain(x, state, _):
        return one_by_one(running_sum, x, state, [2, 0, 3])

    assert_close(per_item_gradients(ours), per_item_gradients(plain))
    inputs = x.requires_grad_(), state.requires_grad_()
    assert torch.autograd.gradcheck(ours, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(ours, inputs)


def test_lengths_stay_on_the_host():
    """Meta tensors stand in for a GPU's."""
    x, state = torch.empty(3, 2, 4, device="meta"), torch.empty(2, 4, device="meta")
    results = dynamic_rnn(running_sum, x, state, [1, 3])
    assert [(each.shape, each.is_meta) for each in results] == [
        (x.shape, True),
        (state.shape, True),
    ]


def test_compiled_caller_takes_other_lengths():
    def model(x, state, lengths):
        return dynamic_rnn(running_sum, x.sin(), state, lengths)[0].cos()

    torch.compiler.reset()
    compiled, x, state = torch.compile(model, backend="eager"), randn(4, 2, 3), randn(2, 3)
    compiled(x, state, torch.tensor([1, 2]))
    with torch.compiler.set_stance("fail_on_recompile"):
        lengths = torch.tensor([4, 0])
        assert_same_bits(compiled(x, state, lengths), model(x, state, lengths))


@pytest.mark.parametrize(
    ("changes", "error", "pattern"),
    [
        ({"step": None}, TypeError, "step must be callable"),
        ({"inputs": [1, 2]}, TypeError, "inputs must hold a tensor, got list"),
        ({"inputs": randn(3)}, ValueError, r"a time and a batch axis, got shape \(3,\)"),
        (
            {"inputs": [randn(3, 2), randn(2, 2)]},
            ValueError,
            r"inputs\[1\] .* \(3, 2\), got \(2, 2",
        ),
        ({"state": {"h": randn(3, 4)}}, ValueError, r"state\['h'\] .* \(2, 4\), got \(3, 4\)"),
        ({"state": 0}, TypeError, "state must be a tensor or None, got int"),
        ({"lengths": [3]}, ValueError, r"lengths must have shape \(2,\), got \(1,\)"),
        ({"lengths": [3, 4]}, ValueError, r"lengths\[1\] .* between 0 and 3, got 4"),
        ({"lengths": [-1, 1]}, ValueError, r"lengths\[0\] .* got -1"),
        ({"lengths": [1, 1.5]}, ValueError, r"lengths\[1\] must be a whole number .* got 1.5"),
        ({"lengths": [1, torch.nan]}, ValueError, r"lengths\[1\] .* got nan"),
        ({"lengths": [True, False]}, ValueError, "integer or float dtype, got torch.bool"),
        ({"inputs": randn(257, 2), "lengths": torch.ones(2).bfloat16()}, ValueError, "too coarse"),
        ({"static_inputs": randn(2, 4)}, TypeError, "static_inputs must be a tuple or a list"),
        ({"static_inputs": [1, randn(5, 2)]}, ValueError, r"static_inputs\[1\] .* \(5, 2\)"),
        ({"step": lambda x, s: x}, TypeError, r"must return a pair \(y_t, state\), got Tensor"),
        (
            {"step": lambda x, s: (x, (s, s))},
            TypeError,
            "state must still be a tensor after step 0",
        ),
        ({"step": lambda x, s: (x, x), "state": None}, TypeError, "state must still be None"),
        ({"step": lambda x, s: (x, x), "state": ()}, TypeError, "state must keep its structure"),
        ({"step": lambda x, s: (x, s[:, :1])}, ValueError, r"state .* \(2, 4\) after step 0"),
        ({"step": lambda x, s: (x.sum(), s)}, ValueError, r"y_t .* \(2,\) after step 0, got \(\)"),
        ({"step": lambda x, s: (x @ x.T, s)}, ValueError, r"y_t .* \(1, 2\) after step 1"),
    ],
)
def test_bad_call(changes, error, pattern):
    good = {"step": running_sum, "inputs": randn(3, 2, 4), "state": randn(2, 4), "lengths": [1, 3]}
    with pytest.raises(error, match=rf"torchops\.dynamic_rnn: .*{pattern}"):
        dynamic_rnn(**good | changes)
