import math

import pytest
import torch

import torchops
from contract import Contract
from sample import FLOAT_DTYPES, Sample, also_emulated, assert_close, assert_same_bits, randn
from torchops.reference import lif as definition


def by_tensors(lif):
    """With the state as two arguments, and back in the current's dtype."""

    def call(current, voltage=None, refractory=None, state=None, **options):
        spikes, last = lif(current, state if voltage is None else (voltage, refractory), **options)
        return spikes, *(t if t.dtype == spikes.dtype else t.to(spikes.dtype) for t in last)

    return call


def make(steps, *shape, state=True, **options):
    """Every dtype holds these values. A neuron that comes so near the threshold that float32 might
    fire a step off gets no current."""
    options = {"dt": 0.25, "tau_rc": 1.1, "tau_ref": 0.4, "surrogate_slope": 3.0, **options}
    current = (16 * (2 * randn(steps, *shape) + 2)).round() / 16 + 1 / 32
    first = [(torch.randint(25, shape) * 2 + 1).double() / 64 for _ in range(2 * state)]
    current = current.clamp(-7, 7)
    for nudge in 1 - 1e-4, 1 + 1e-4:
        plain, nudged = (definition.lif(c, first, **options)[0] for c in (current, current * nudge))
        current = torch.where((plain != nudged).any(0), 0, current)
    return Sample(current=current, **dict(zip(("voltage", "refractory"), first)), **options)  # noqa: B905


class TestLIF(Contract):
    op, reference = staticmethod(by_tensors(torchops.lif)), staticmethod(by_tensors(definition.lif))
    differentiable = "current", "voltage", "refractory"
    autocast_result = torch.float32

    def samples(self):
        for neurons in 1, 3, 8, 15, 16, 17, 35:
            yield make(9, neurons, state=neurons % 2 == 1)
        for steps in 0, 1, 8, 16, 17, 32, 50:
            yield make(steps, 2, 5)
        yield make(12)
        yield make(9, 20, tau_ref=0.0, surrogate_slope=0.0)
        yield make(3, 2, 0)

    def small_samples(self):
        sample = make(3, 3)
        sample["current"][:2] = torch.tensor([[6.5, -4, 1.5], [5, 7, 6.25]])
        sample["refractory"][:] = torch.tensor([1 / 16, 3 / 8, 7 / 16])
        return sample, make(5, 2, 2, state=False)

    def large_samples(self):
        return [make(20, 5, 1001)]

    def cuda_samples(self):
        return [make(19, 150)]

    def gpu_samples(self):
        return [make(20, 300_000)]

    def resized_samples(self):
        return [make(*sizes) for sizes in [(4, 3, 5), (7, 2, 6), (18, 4, 19)]]

    def checkable(self, sample):
        function, inputs = self.closure(sample)
        return lambda *values: function(*values)[1:], inputs

    def bad_samples(self):
        good, plain = make(3, 2), make(3, 2, state=False)
        for changes, error, pattern in [
            ({"current": [1.0]}, TypeError, "current must be a tensor"),
            ({"current": randn()}, ValueError, r"current must have shape \(T, \.\.\.\)"),
            ({"current": good["current"].long()}, ValueError, "current must be float32, .* int64"),
            ({"voltage": randn(3)}, ValueError, r"voltage must have shape \(2,\), got \(3,\)"),
            ({"refractory": torch.ones(2)}, ValueError, "refractory must be float64, got float32"),
            ({"refractory": None}, TypeError, "refractory must be a tensor"),
            ({"dt": 0}, ValueError, "dt must be positive and finite, got 0"),
            ({"tau_rc": math.nan}, ValueError, "tau_rc must be positive"),
            ({"tau_rc": torch.ones(())}, TypeError, "tau_rc must be a number, got Tensor"),
            ({"tau_ref": -1}, ValueError, "tau_ref must be finite and not negative"),
            ({"surrogate_slope": math.inf}, ValueError, "surrogate_slope must be finite"),
        ]:
            yield good.but(**changes), error, pattern
        yield plain.but(state=randn(2, 2)), TypeError, r"state must be \(voltage, refractory\)"

    @pytest.mark.parametrize("used", [0, 1, 2], ids=["spikes", "voltage", "refractory"])
    def test_one_result(self, device, isa, used):
        sample = self.convert(make(19, 21), torch.float64, device)
        ours, exact = (lambda op=op, **s: op(**s)[used] for op in (self.op, self.reference))
        assert_close(self.run(ours, sample), self.run(exact, sample))

    def test_zero_current_has_a_gradient(self, device, isa):
        sample = Sample(current=torch.zeros(5, 3, dtype=torch.float64, device=device))
        assert self.check(sample)[-1].all()


def test_fires_at_the_closed_form_rate(everywhere):
    currents, tau_rc, tau_ref = torch.tensor([0.9, 1.05, 1.5, 3, 10, 50]).double(), 0.02, 0.002
    spikes, _ = torchops.lif(currents.expand(30_000, -1), dt=1e-5, tau_rc=tau_rc, tau_ref=tau_ref)
    assert not spikes[:, 0].any()
    for current, train in zip(currents[1:].tolist(), spikes.T[1:], strict=True):
        rate = 1 / (1e-5 * train.nonzero()[:, 0].diff().double().mean())
        assert float(rate) == pytest.approx(
            1 / (tau_ref - tau_rc * math.log(1 - 1 / current)), 3e-3
        )


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_a_run_split_in_two_is_the_same_run(everywhere, dtype):
    current = (4 * randn(90, 3, 7) + 5).to(dtype)
    early, state = torchops.lif(current[:41])
    late, state = torchops.lif(current[41:], state)
    assert late.any()
    assert state[0].dtype == torch.promote_types(dtype, torch.float32)
    assert_same_bits([torch.cat([early, late]), state], torchops.lif(current))


def test_float32_has_the_bits_of_the_plain_loop(everywhere):
    current = 4 * torch.randn(200, 40) + 5
    assert_same_bits(torchops.lif(current), definition.lif(current))


def test_equals_snntorch_without_a_refractory_time():
    snntorch = pytest.importorskip("snntorch", reason="needs snnTorch")
    current = (3 * torch.rand(60, 30)).requires_grad_()
    surrogate = pytest.importorskip("snntorch.surrogate").fast_sigmoid(25)
    layer = snntorch.Leaky(0.75, spike_grad=surrogate, reset_mechanism="zero")
    expected = torch.stack([layer(step / 4)[0] for step in current])
    spikes, _ = torchops.lif(current, dt=1, tau_rc=4, tau_ref=0)
    assert torch.equal(spikes, expected)
    assert_close(*(torch.autograd.grad(result.sum(), current) for result in (spikes, expected)))


def test_the_surrogate_is_the_documented_one(everywhere):
    current = torch.tensor([[4.0, 19, 21, 60]], dtype=torch.float64, requires_grad=True)
    spikes, _ = torchops.lif(current)
    assert spikes.tolist() == [[0, 0, 1, 1]]
    expected = 0.05 / (1 + 25 * (0.05 * current - 1).abs()) ** 2
    assert_close(torch.autograd.grad(spikes.sum(), current), [expected])


def test_nan_stays_in_its_neuron_and_shows_in_its_voltage(everywhere):
    current = torch.full((9, 3), 30.0)
    current[2, 1] = math.nan
    spikes, (voltage, _) = torchops.lif(current)
    assert voltage.isnan().tolist() == [False, True, False]
    assert torch.equal(spikes[:, 0], spikes[:, 2])


def test_module_ships_in_plain_aten():
    module, current = torchops.nn.LIF(tau_rc=0.005), 4 * torch.randn(6, 2, 3) + 5
    assert_same_bits(module(current), torchops.lif(current, tau_rc=0.005))
    lowered = torch.export.export(module, (current,)).run_decompositions(torchops.decompositions())
    assert "torchops" not in lowered.graph_module.code
    assert_same_bits(lowered.module()(current), module(current))


@also_emulated
def test_raw_backward_checks_its_gradients():
    arguments = randn(2, 3), None, None, 1.0, 1.0, 1.0, 1.0, True, False, False
    with pytest.raises(ValueError, match=r"grad_spikes must have shape \(2, 3\)"):
        torch.ops.torchops.lif_backward(randn(3, 3), None, None, *arguments)


class Spikes(torchops.nn.LIF):
    def forward(self, current):
        return super().forward(current)[0]


def own_modules():
    yield "LIF", (lambda: Spikes(dt=0.5, tau_rc=0.5, tau_ref=0.0), (4, 8, 3000), ())


def own_applications():
    current, *state = make(4, 3).tensors().values()
    options = {"dt": 0.25, "tau_rc": 1.1, "tau_ref": 0.4, "surrogate_slope": 1e12}  # for gradcheck
    args = current, *state, *options.values()
    yield "LIF", (args, lambda: torchops.lif(current, state, **options))
