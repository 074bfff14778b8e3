import pytest
import torch

import torchops
from contract import Contract
from sample import Sample, also_emulated, assert_close, assert_same_bits, golden_cases, randn
from torchops.reference.lstm_cell import lstm_cell as reference


def make(batch, hidden, masked=True):
    sample = Sample(gates=randn(batch, 4 * hidden), cell=randn(batch, hidden))
    return sample.but(mask=torch.arange(batch) % 3 != 1) if masked else sample


class TestCell(Contract):
    op, reference = staticmethod(torchops.lstm_cell), staticmethod(reference)
    differentiable, discrete = ("gates", "cell"), ("mask",)
    autocast_result = torch.float32

    def samples(self):
        for hidden in (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 255, 256, 257, 530):
            yield make(3, hidden, masked=hidden % 2 == 1)
        yield make(1, 20)
        yield make(2, 20).but(mask=torch.zeros(2))
        yield make(0, 3)
        yield make(2, 0)

    def small_samples(self):
        return make(3, 2), make(2, 3, masked=False)

    def large_samples(self):
        return make(700, 40), make(1, 70000)

    def cuda_samples(self):
        return [make(9, 150)]

    def resized_samples(self):
        return [make(*sizes) for sizes in [(3, 5), (7, 6), (2, 19)]]

    def padding(self, sample):
        return {"gates": sample["mask"][:, None] == 0} if "mask" in sample else {}

    def bad_samples(self):
        good = make(3, 2)
        for changes, error, pattern in [
            ({"gates": randn(3, 7)}, ValueError, r"gates must have shape \(3, 8\), got \(3, 7\)"),
            ({"gates": randn(2, 8)}, ValueError, r"gates must have shape \(3, 8\), got \(2, 8\)"),
            ({"gates": randn(8)}, ValueError, r"gates must have shape \(B, 4H\), got \(8,\)"),
            ({"cell": randn(1, 3, 2)}, ValueError, r"cell must have shape \(B, H\), got \(1, 3"),
            ({"gates": good["gates"].long()}, ValueError, "gates must be float32, .* got int64"),
            ({"cell": torch.ones(3, 2)}, ValueError, "cell must be float64, got float32"),
            ({"gates": good["gates"].half()}, ValueError, "float16 or float32, got float64"),
            ({"gates": None}, TypeError, "gates must be a tensor"),
            ({"cell": (good["cell"],) * 2}, TypeError, "cell must be a tensor, got tuple"),
            ({"mask": torch.ones(3, 1)}, ValueError, r"mask must have shape \(3,\), got \(3, 1\)"),
            ({"mask": [1, 2, 0]}, ValueError, r"mask\[1\] must be 0 or 1, got 2"),
            ({"mask": [1, 0, torch.nan]}, ValueError, r"mask\[2\] must be a finite whole number"),
            ({"mask": torch.ones(3) * 1j}, ValueError, "mask must have an integer or float dtype"),
            ({"mask": "all"}, TypeError, "mask must be a tensor or a list"),
        ]:
            yield good.but(**changes), error, pattern

    def test_saturated_gates(self, device, isa):
        sample = make(5, 20)
        sample["gates"][1:4] = 100 * sample["gates"][1:4].sign()
        results = self.check(self.convert(sample, torch.float32, device))
        assert all(result.isfinite().all() for result in results)

    @pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
    def test_16_bit_gates_beside_a_float32_cell(self, device, isa, dtype):
        sample = self.convert(make(4, 37), torch.float32, device)
        results = self.check(sample.map(lambda t: t.to(dtype), ["gates"]))
        assert [t.dtype for t in results] == [torch.float32, torch.float32, dtype, torch.float32]

    @pytest.mark.parametrize("used", [0, 1], ids=["h", "c"])
    @pytest.mark.parametrize("wanted", ["gates", "cell"])
    def test_one_result_and_one_gradient(self, device, isa, used, wanted):
        sample = self.convert(make(4, 19), torch.float64, device)
        leaf = sample[wanted].requires_grad_()

        def derivatives(op):
            (first,) = torch.autograd.grad(self.energy(op(**sample)[used]), leaf, create_graph=True)
            return first, torch.autograd.grad(self.energy(first), leaf)

        assert_close(derivatives(self.op), derivatives(reference))

    def test_masked_row_passes_any_cell_through(self, device, isa):
        sample = self.convert(make(3, 4), torch.float32, device)
        sample["cell"][1] = torch.tensor([torch.inf, -torch.inf, torch.nan, 1])
        h, c, *grads = self.run(self.op, sample)
        torch.testing.assert_close(c[1], sample["cell"][1], rtol=0, atol=0, equal_nan=True)
        assert not h[1].any()
        assert all(grad.isfinite().all() for grad in grads)


def test_equals_pytorch():
    stock = torch.nn.LSTMCell(5, 7, dtype=torch.float64)
    x, h, c = randn(3, 5), randn(3, 7), randn(3, 7)
    gates = x @ stock.weight_ih.T + h @ stock.weight_hh.T + stock.bias_ih + stock.bias_hh
    assert_close(torchops.lstm_cell(gates, c), stock(x, (h, c)))


@also_emulated
def test_steps_make_up_the_lstm():
    gates, weight, mask = randn(6, 4, 20), randn(20, 5), torch.rand(6, 4) < 0.6
    h, c = state = randn(4, 5), randn(4, 5)
    outputs = []
    for z, live in zip(gates, mask, strict=True):
        output, c = torchops.lstm_cell(z + h @ weight.T, c, live)
        h = torch.where(live[:, None], output, h)
        outputs.append(output)
    assert_close([torch.stack(outputs), h, c], torchops.lstm(gates, weight, state, mask=mask))


@pytest.mark.parametrize("case", golden_cases("lstm"))
def test_feeding_h_back_gives_the_original_op(case):
    def reorder(tensor):  # from the original's g, i, f, o
        return tensor.unflatten(-1, (4, -1))[..., [1, 2, 0, 3], :].flatten(-2)

    h, c, outputs = torch.zeros_like(case["c"]), case["c"], []
    for z, live in zip(case["Z"], case["i"], strict=True):
        h, c = torchops.lstm_cell(reorder(z + h @ case["V_h"]), c, live)
        outputs.append(h)
    assert_close([torch.stack(outputs), c], [case["Y"], case["d"]])


@pytest.mark.parametrize(
    ("gates", "cell", "result"),
    [
        (torch.bfloat16, torch.bfloat16, torch.bfloat16),
        (torch.bfloat16, torch.float32, torch.float32),
        (torch.float32, torch.bfloat16, torch.float32),
    ],
    ids=str,
)
def test_autocast_promotes_as_the_plain_step_does(gates, cell, result):
    gates, cell = randn(2, 12).to(gates), randn(2, 3).to(cell)
    with torch.autocast("cpu", torch.bfloat16):
        h, c = torchops.lstm_cell(gates, cell)
    assert h.dtype == c.dtype == result
    assert_close([h, c], reference(gates.double(), cell.double()))


def test_vmap_edges():
    gates, cell = randn(0, 2, 12), randn(2, 3)
    assert torch.vmap(torchops.lstm_cell, (0, None))(gates, cell)[0].shape == (0, 2, 3)
    with pytest.raises(ValueError, match=r"torchops\.lstm_cell: .*batch axis"):
        torch.vmap(torchops.lstm_cell, (None, None, 0))(randn(2, 12), cell, torch.ones(2))


@also_emulated
@pytest.mark.parametrize(
    ("grads", "pattern"),
    [
        ((randn(2, 4), None), r"grad_h must have shape \(2, 3\), got \(2, 4\)"),
        ((None, torch.ones(2, 3)), "grad_c must be float64, got float32"),
    ],
)
def test_raw_backward_checks_its_gradients(grads, pattern):
    with pytest.raises(ValueError, match=pattern):
        torch.ops.torchops.lstm_cell_backward(*grads, randn(2, 12), randn(2, 3), None, True, True)


@also_emulated
def test_extreme_sizes():
    one = torch.zeros(1)
    with pytest.raises(ValueError, match=r"torchops\.lstm_cell: .*(too large|out of memory)"):
        torchops.lstm_cell(one.expand(2**40, 2**22), one.expand(2**40, 2**20))
    nothing = torch.empty(2**60, 0)
    assert_same_bits(torchops.lstm_cell(nothing, nothing), [nothing, nothing])
