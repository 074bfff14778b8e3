"""breakpoint: when it stops, what it shows, and that it changes nothing."""

import io
import pdb
import sys

import pytest
import torch
from torch.func import grad, jacfwd, jacrev, vmap

import torchops


def root(x, events, **options):
    return torchops.breakpoint(x * 1, action=events.append, **options).sqrt().sum()


@pytest.mark.parametrize(
    ("value", "on", "phases"),
    [
        (1.0, "both", []),
        (0.0, "both", ["backward"]),
        (torch.inf, "both", ["forward"]),
        (torch.nan, "both", ["forward", "backward"]),
        (torch.nan, "forward", ["forward"]),
        (torch.nan, "backward", ["backward"]),
    ],
)
def test_stops_on_what_is_not_finite(value, on, phases):
    events = []
    root(torch.tensor([4, value], requires_grad=True), events, on=on).backward()
    assert [event.phase for event in events] == phases


def check_stop_at_zero(event):
    assert event.value.flatten().tolist() == [4, 0]
    assert event.gradient.flatten().tolist() == [0.25, torch.inf]
    assert (event.site.file, event.site.line) == (__file__, root.__code__.co_firstlineno + 1)
    assert "return torchops.breakpoint(x * 1" in str(event)


@pytest.mark.parametrize(
    "differentiate",
    [
        lambda f, x: f(x).backward(),
        lambda f, x: torch.compile(f, backend="aot_eager")(x).backward(),
        lambda f, x: torch.autograd.functional.jacobian(f, x, vectorize=True),
        lambda f, x: grad(f)(x),
        lambda f, x: jacrev(f)(x),
        lambda f, x: vmap(grad(f))(x),
        lambda f, x: grad(lambda x: vmap(f)(x).sum())(x),
        lambda f, x: vmap(f)(x).sum().backward(),
    ],
)
def test_event_holds_plain_tensors_and_the_line(differentiate):
    events, x = [], torch.tensor([4.0, 0], requires_grad=True)
    differentiate(lambda x: root(x, events, watch={"twice": 2 * x}), x)
    (event,) = events
    check_stop_at_zero(event)
    assert event.watch["twice"].numpy().tolist() == [8, 0]


def test_watched_tensors_get_no_gradient():
    x, watched = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
    root(x, [], watch=[watched]).backward()
    assert (x.grad.tolist(), watched.grad) == ([0.5, 0.5], None)


@pytest.mark.parametrize("condition", [lambda t: t.max().item() > 5, lambda t: t > 5])
def test_sees_only_its_own_gradient_even_after_an_in_place_op(condition):
    events, x = [], torch.ones(2, requires_grad=True)
    y = torchops.breakpoint(x, condition, action=events.append).mul_(7)
    (y + x).sum().backward()
    assert [(e.value.tolist(), e.gradient.tolist()) for e in events] == [([1, 1], [7, 7])]


def test_is_the_identity_to_every_order():
    def f(x):
        return torchops.breakpoint(x.sin(), action=pytest.fail).square()

    x = torch.randn(3, dtype=torch.float64, requires_grad=True)
    torch.autograd.gradcheck(f, x, check_forward_ad=True, check_batched_grad=True)
    torch.autograd.gradgradcheck(f, x, check_fwd_over_rev=True)
    torch.testing.assert_close(jacfwd(jacfwd(f))(x), jacrev(jacrev(lambda x: x.sin() ** 2))(x))


def test_integer_meta_and_sparse_tensors():
    events = []
    assert torchops.breakpoint(torch.tensor([3]), action=events.append) == 3
    assert torchops.breakpoint(torch.empty(2, device="meta")).is_meta
    table = torchops.breakpoint(torch.ones(3, 2, requires_grad=True), action=events.append)
    (torchops.advanced_subtensor(table, [1], sparse_grad=True) / 0).sum().backward()
    assert [event.gradient.is_sparse for event in events] == [True]


def test_export_drops_the_check_and_keeps_the_gradient():
    class Model(torch.nn.Module):
        def forward(self, x):
            return root(x, events)

    events, x = [], torch.tensor([4.0, 0])
    exported = torch.export.export(Model(), (x,)).module()
    assert (grad(exported)(x).tolist(), events) == ([0.25, torch.inf], [])


def test_default_action_is_the_debugger(monkeypatch, capsys):
    screen = io.StringIO()
    keys = io.StringIO("p event.watch\ncontinue\n")
    debugger = pdb.Pdb(stdin=keys, stdout=screen, nosigint=True, readrc=False)
    monkeypatch.setattr(sys, "breakpointhook", lambda: debugger.set_trace(sys._getframe(1)))
    x = torch.zeros(1, requires_grad=True)
    torchops.breakpoint(x, watch=x + 7).sqrt().backward()
    assert "tensor([7.])" in screen.getvalue()
    message = capsys.readouterr().err
    assert f"stopped by the gradient of a [1] tensor at {__file__}:" in message
    assert "torchops.breakpoint(x, watch=x + 7)" in message


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": 1.0}, TypeError, "x must be a tensor"),
        ({"on": "never"}, ValueError, "on must be 'forward', 'backward' or 'both', got 'never'"),
        ({"condition": torch.tensor(True)}, TypeError, "condition must be callable"),
        ({"action": "print"}, TypeError, "action must be callable"),
    ],
)
def test_bad_input(change, error, message):
    with pytest.raises(error, match=message):
        torchops.breakpoint(**{"x": torch.ones(1)} | change)
