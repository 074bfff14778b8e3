import math

import numpy as np
import pytest
import torch
from scipy.integrate import quad

import torchops
from contract import Contract
from sample import Sample, assert_close, assert_same_bits, randn
from torchops.reference.limb_darkening import limb_darkening as reference

RADII = 0.001, 0.01, 0.1, 0.5, 0.9, 1.0, 1.1, 2.0, 3.5, 10.0


def coefficients(order):
    return torch.tensor([0.4, 0.26, -0.2, 0.15, 0.1, -0.05] * 20, dtype=torch.float64)[:order]


def make(order, *shape, one_radius=False, los=True, largest=1.5):
    r = (0.1 + largest * torch.rand(() if one_radius else shape, dtype=torch.float64)).clamp(
        min=0.3
    )
    b = r + 2.2 * torch.rand(shape, dtype=torch.float64) - 1.1
    sample = Sample(u=coefficients(order), b=b, r=r if one_radius else r * randn(*shape).sign())
    return (
        sample.but(los=1 - torch.arange(b.numel()).view(shape) % 5 // 2 // 2 * 2) if los else sample
    )


class TestLimbDarkening(Contract):
    op, reference = staticmethod(torchops.limb_darkening), staticmethod(reference)
    differentiable, discrete = ("u", "b", "r"), ("los",)
    autocast_result = torch.float32

    def samples(self):
        for points in 2, 7, 8, 9, 31, 33, 1030:
            yield make(2, points, one_radius=points % 2 == 1, los=points > 8)
        for order in 0, 1, 3, 4, 7:
            yield make(order, 3, 20, largest=9)
        yield make(13, 9, one_radius=True)
        yield make(2, 4, 6).but(r=torch.rand(4, 1).double() + 0.2, los=torch.tensor([1, 0] * 3))
        yield make(2, 9).but(r=torch.full((1, 1), 0.75).double(), los=torch.tensor(1))
        yield make(3, 9, los=False).but(b=torch.tensor(0.75).double())
        yield make(2, los=False).but(b=torch.tensor(0.5).double())
        yield make(2, 0, 3)
        yield make(2, 0, one_radius=True)

    def small_samples(self):
        b, r, los = torch.tensor(
            [[0.3, 0.9, 0.5, -0.1, 2], [0.2, 0.35, 0.1, -0.6, 0.3], [1, 1, 0, 2, 1]]
        )
        yield Sample(u=coefficients(2), b=b.double(), r=r.double(), los=los.long())
        yield make(3, 2, 3, one_radius=True, los=False, largest=9)

    def large_samples(self):
        return make(2, 9000, one_radius=True), make(3, 9, 1001)

    def cuda_samples(self):
        return [make(4, 300, one_radius=True, largest=9)]

    def gpu_samples(self):
        return [make(1, 270_000, one_radius=True)]

    def resized_samples(self):
        return make(2, 3, 5), make(4, 7, 6), make(3, 2, 19)

    def padding(self, sample):
        if "los" not in sample:
            return {}
        behind = sample["los"] <= 0
        return {name: behind for name in "br" if sample[name].shape == behind.shape}

    def bad_samples(self):
        good = make(2, 3)
        for changes, error, pattern in [
            ({"u": randn(1, 2)}, ValueError, r"u must have shape \(N,\), got \(1, 2\)"),
            ({"u": [randn(2), 0.1]}, ValueError, r"entries of u must have one shape, got \(2,\)"),
            ({"b": None}, TypeError, "b must be a tensor"),
            ({"r": "large"}, TypeError, "r must be a tensor or a list"),
            ({"r": randn(4)}, ValueError, r"must broadcast, got \(3,\) and \(4,\)"),
            ({"b": good["b"] * 1j}, ValueError, "b must be real"),
        ]:
            yield good.but(**changes), error, pattern


def near_contacts(r):
    offsets = [0, *(sign * 10.0**-power for sign in (1, -1) for power in (3, 8, 13))]
    contacts = 0, r, abs(1 - r), 1 + r, 1
    return sorted({abs(b + offset) for b in contacts for offset in offsets} | {r + 0.3, r + 0.8})


def by_quadrature(order, b, r):
    """Ring by ring: the brightness, times the angle that the disc covers."""
    u = coefficients(order).tolist()

    def ring(rho):
        t = 1 - math.sqrt(1 - rho * rho)
        return rho * (1 - sum(coefficient * t**n for n, coefficient in enumerate(u, 1)))

    def covered(rho):
        inner, outer = (r - b + rho) * (r + b - rho), (b - r + rho) * (b + r + rho)
        return 4 * math.atan2(math.sqrt(max(inner, 0)), math.sqrt(max(outer, 0))) * ring(rho)

    def integral(function, low, high):  # with the nodes drawn toward both ends
        def smoothed(x):
            return function(low + (high - low) * math.sin(x) ** 2) * math.sin(2 * x)

        return (high - low) * quad(smoothed, 0, math.pi / 2, epsabs=1e-13, epsrel=1e-13, limit=99)[
            0
        ]

    start, end = min(abs(b - r), 1), min(b + r, 1)
    hidden = integral(covered, start, end) + 2 * math.pi * integral(ring, 0, start) * (r > b)
    return -hidden / (2 * math.pi * integral(ring, 0, 1))


@pytest.fixture(scope="module")
def contacts():
    """b, r, and the flux for each order."""
    pairs = [(b, r) for r in RADII for b in near_contacts(r)]
    fluxes = [[by_quadrature(order, *pair) for pair in pairs] for order in range(7)]
    return *np.array(pairs).T.copy(), np.array(fluxes)


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
def test_equals_scipys_quadrature_at_every_contact(contacts, everywhere):
    b, r, fluxes = map(torch.tensor, contacts)
    for order, expected in enumerate(fluxes):
        actual = torchops.limb_darkening(coefficients(order), b, r)
        assert (actual - expected).abs().max() < 1e-11
        assert (reference(coefficients(order), b, r) - expected).abs().max() < 1e-11
        assert actual.max() <= 0


def test_gradients_at_every_contact(contacts, everywhere):
    """They change as the root of the distance from a contact, so rounding moves them by 1e-8."""
    b, r = (torch.tensor(values, requires_grad=True) for values in contacts[:2])
    rim = (r == 1) & (b > 0) & (b < 1e-7)  # where the reference's own gradient cancels
    for order in 6, 5, 2, 1, 0:
        u = coefficients(order).requires_grad_()
        actual, expected = (
            torch.autograd.grad(op(u, b, r).sum(), [u, b, r], materialize_grads=True)
            for op in (torchops.limb_darkening, reference)
        )
        assert all(grad.isfinite().all() for grad in actual)
        actual, expected = (
            [of_u, of_b[~rim], of_r[~rim]] for of_u, of_b, of_r in (actual, expected)
        )
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-6)
    # Half of the edge is on the uniform star there.
    of_b, of_r = torch.autograd.grad(torchops.limb_darkening([], b, r).sum(), [b, r])
    assert of_b[rim].tolist() == pytest.approx([2 / math.pi] * 2)
    assert of_r[rim].tolist() == pytest.approx([-1] * 2)


def test_equals_exoplanet_core(everywhere):
    core = pytest.importorskip("exoplanet_core", reason="needs exoplanet-core")
    for r in RADII:
        b = np.concatenate([near_contacts(r), np.linspace(-1.1, 1.1, 99) + r])
        actual = torchops.limb_darkening(coefficients(2), torch.tensor(b), r).cpu()
        np.testing.assert_allclose(
            actual, core.quad_limbdark_light_curve(0.4, 0.26, b, r), 0, 1e-10
        )


@pytest.mark.parametrize(
    ("order", "r"), [(2, 100.0), (2, 1000.0), (6, 1000.0), (20, 0.6), (20, 1.4)]
)
def test_high_orders_and_huge_occultors(everywhere, order, r):
    arguments = (
        coefficients(order),
        torch.linspace(-1, 1, 60).double() + r,
        torch.tensor(r).double(),
    )
    assert (torchops.limb_darkening(*arguments) - reference(*arguments)).abs().max() < 1e-10


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
@pytest.mark.parametrize("order", [12, 13, 100])
def test_any_order_at_every_contact(everywhere, order):
    pairs = [(b, r) for r in (0.01, 0.6, 10.0) for b in near_contacts(r)[::3]]
    b, r = torch.tensor(pairs, dtype=torch.float64).T
    expected = b.new_tensor([by_quadrature(order, *pair) for pair in pairs])
    assert (torchops.limb_darkening(coefficients(order), b, r) - expected).abs().max() < 1e-11


@pytest.mark.parametrize("order", [12, 13, 40])
def test_gradients_of_high_orders(everywhere, order):
    inputs = [t.requires_grad_() for t in make(order, 20, los=False, largest=3).values()]
    actual, expected = (
        torch.autograd.grad(op(*inputs).sum(), inputs)
        for op in (torchops.limb_darkening, reference)
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-10)


def test_a_depth_whose_square_underflows(everywhere):
    u, b = coefficients(2), torch.tensor([1e-300, 1e-160, 1e-140], dtype=torch.float64)
    for op in torchops.limb_darkening, reference:
        assert op(u, b, torch.ones_like(b)).tolist() == pytest.approx([-1] * 3, abs=1e-12)


def test_tensors_in_a_list_keep_their_gradients():
    def by_lists(u1, b1, r1):
        return torchops.limb_darkening((u1, 0.26), [[0.3, b1], [0.1, 0.2]], [r1])

    inputs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (0.4, 0.95, 0.1)]
    assert_close(by_lists(*inputs)[0, 0], torchops.limb_darkening([0.4, 0.26], 0.3, inputs[2]))
    assert torch.autograd.gradcheck(by_lists, inputs)


def test_float32_shows_a_transit_of_depth_1e_4(everywhere):
    b, u = torch.linspace(0, 1.009, 500), coefficients(2).float()
    flux = torchops.limb_darkening(u, b, 0.01)
    assert flux.dtype == torch.float32
    assert float(flux[0]) == pytest.approx(-1.2e-4, rel=0.02)
    exact = reference(u, b.double(), torch.tensor(0.01))
    torch.testing.assert_close(flux.double(), exact, rtol=2e-7, atol=0)


@pytest.mark.parametrize(("b", "r"), [(0.0, 0.3), (0.3, 0.3), (0.7, 0.7)])
def test_second_derivatives_at_the_smooth_contacts(b, r):
    inputs = [t.requires_grad_() for t in (coefficients(3), *torch.tensor([b, r]).double().clone())]
    assert torch.autograd.gradgradcheck(torchops.limb_darkening, inputs)


def test_nothing_everything_and_nan(everywhere):
    nan, inf = math.nan, math.inf
    cases = [  # b, r, los, flux
        *[(1.5, 0.5, 1, 0), (-inf, 1, 1, 0), (0.3, 0, 1, 0), (0, 0, 1, 0), (0.1, 0.2, 0, 0)],
        *[(nan, nan, -1, 0), (0, 1, 1, -1), (2, -3, 0.1, -1), (1, inf, 1, -1)],
        *[(nan, 0.1, 1, nan), (0.1, nan, 1, nan)],
    ]
    b, r, los, expected = torch.tensor(cases).T
    flux = torchops.limb_darkening([0.4, 0.2], b.requires_grad_(), r.requires_grad_(), los)
    torch.testing.assert_close(flux, expected, rtol=0, atol=0, equal_nan=True)
    for grad in torch.autograd.grad(flux.sum(), [b, r]):
        torch.testing.assert_close(grad, expected * 0, rtol=0, atol=0, equal_nan=True)


def test_numbers_and_mixed_dtypes():
    b, u = torch.linspace(0, 1, 5, dtype=torch.float64), coefficients(2)
    expected = torchops.limb_darkening(u, b, torch.tensor(0.1, dtype=torch.float64))
    assert_same_bits(torchops.limb_darkening(u.tolist(), b, 0.1, los=1), expected)
    assert_same_bits(torchops.limb_darkening(u, b.half(), 0.1, b >= 0), expected)
    assert_same_bits(torchops.limb_darkening(u.numpy(), b.numpy(), 0.1), expected)
    assert_close(torchops.limb_darkening([], 0, 0.5), torch.tensor(-0.25))


def test_the_example_finds_the_radius():
    from examples import transit  # which an installed package does not have beside it

    assert transit.main() == pytest.approx(transit.TRUE_RADIUS, abs=5e-4)


def own_applications():
    u, b, r, los = next(TestLimbDarkening().small_samples()).values()
    args = u, b, r, los.float()
    yield "LimbDarkening", (args, lambda: torchops.limb_darkening(*args))
