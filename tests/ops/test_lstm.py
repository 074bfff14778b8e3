import pytest
import torch

import torchops
from contract import Contract
from sample import Sample, assert_close, assert_same_bits, golden_cases, randn
from torchops.reference.lstm import layer


def ragged(frames, batch):
    """Unsorted lengths, with a full and an empty sequence when there is room."""
    lengths = torch.randint(0, frames + 1, (batch,))
    lengths[:1], lengths[-1:] = 0, frames
    return lengths


def padding_of(sample, frames, batch):
    dead = torch.arange(frames)[:, None] >= sample.get("lengths", torch.full((batch,), frames))
    return (dead | (sample.get("mask", torch.ones(())) == 0))[..., None]


def state_of(h0, c0):
    return None if h0 is None else (h0, c0)


def by_reference(directions, h0=None, c0=None, reverse=False, return_cells=False, **discrete):
    operands = [x for gates, weight in directions for x in (gates, None, None, weight, None)]
    discrete = [discrete.get(name) for name in ("lengths", "mask", "reset")]
    results = layer(*[*operands, *[None] * 5][:10], h0, c0, *discrete, reverse, return_cells)
    return results[: 4 if return_cells else 3]


class RecurrenceContract(Contract):
    discrete = ("lengths", "mask", "reset")
    autocast_result = torch.bfloat16
    directions = ()  # the names of each one's gates and weight

    def make(self, frames, batch, hidden, *extras, **options):
        sample = Sample(options)
        for gates, weight in self.directions:
            sample[gates] = randn(frames, batch, 4 * hidden)
            sample[weight] = randn(4 * hidden, hidden) / max(hidden, 1) ** 0.5
        if "state" in extras:
            shape = (batch, hidden) if len(self.directions) == 1 else (2, batch, hidden)
            sample.update(h0=randn(*shape), c0=randn(*shape))
        if "lengths" in extras:
            sample["lengths"] = ragged(frames, batch)
        if "mask" in extras:
            sample["mask"] = torch.rand(frames, batch) < 0.8
        if "reset" in extras:
            sample["reset"] = torch.rand(frames, batch) < 0.25
        return sample

    def samples(self):
        for hidden in (1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 33, 63, 64, 65):
            yield self.make(4, 3, hidden, "state", "lengths")
            yield self.make(2, 5, hidden, "state")  # enough rows to pack the weights
        for hidden in (1, 7, 16, 17, 65):
            yield self.make(4, 3, hidden, "state", "mask", "reset", return_cells=True)
        for batch in (1, 2, 5, 6, 7, 13, 49):
            yield self.make(3, batch, 5, "mask")
        yield self.make(6, 4, 18, "state", "lengths", "mask", "reset", return_cells=True)
        yield self.make(30, 20, 3, "lengths", "reset")  # several chunks
        yield self.make(3, 300, 2, "state")  # one step is more than a chunk
        yield self.make(0, 2, 3, "state", "reset", return_cells=True)
        yield self.make(2, 0, 3, "state", "lengths", "reset", return_cells=True)
        yield self.make(2, 2, 0, return_cells=True)

    def small_samples(self):
        everything = self.make(4, 3, 2, "state", return_cells=True)
        yield everything.but(
            lengths=torch.tensor([3, 0, 4]),
            mask=torch.tensor([[1, 1, 1], [0, 1, 1], [1, 1, 1], [1, 1, 1]]),
            reset=torch.tensor([[0, 1, 0], [1, 0, 0], [0, 0, 1], [0, 0, 0]]),
        )
        yield self.make(3, 2, 3)

    def large_samples(self):
        yield self.make(20, 40, 40, "state", "lengths", "reset", return_cells=True)  # shards
        yield self.make(4, 3, 300, "state", "mask", "reset", return_cells=True)  # slices

    def cuda_samples(self):
        """A block alone, a team, a team with a narrow last member and several tasks, and on the
        emulator, which has few multiprocessors, step by step."""
        for frames, batch, hidden in (4, 3, 40), (5, 3, 130), (3, 15, 200), (2, 2, 330):
            yield self.make(frames, batch, hidden, "state", "mask", "reset", return_cells=True)

    def gpu_samples(self):
        for sizes in (300, 70, 128), (40, 37, 320), (9, 70, 515), (5, 30, 1024), (3, 4, 1030):
            yield self.make(*sizes, "state", "lengths", "reset", return_cells=True)
        yield self.make(3, 2000, 20)

    def resized_samples(self):
        extras, shapes = ("state", "lengths", "mask", "reset"), [(3, 4), (5, 7), (9, 2)]
        return [self.make(*sizes, 6, *extras, return_cells=True) for sizes in shapes]

    def padding(self, sample):
        dead = padding_of(sample, *sample[self.directions[0][0]].shape[:2])
        return {gates: dead for gates, _ in self.directions}

    def bad_samples(self):
        good = self.make(4, 3, 2, "state")
        gates, weight = self.directions[-1]
        for changes, error, pattern in [
            ({"lengths": [4, 2]}, ValueError, r"lengths must have shape \(3,\), got \(2,\)"),
            ({"lengths": [4, 5, 1]}, ValueError, r"lengths\[1\] must be between 0 and 4, got 5"),
            ({"lengths": [4, -1, 1]}, ValueError, r"lengths\[1\] .* got -1"),
            ({"lengths": [4, 1.5, 1]}, ValueError, r"lengths\[1\] .* whole number, got 1.5"),
            ({"mask": torch.ones(3, 4)}, ValueError, r"mask must have shape \(4, 3\), got \(3, 4"),
            ({"mask": torch.full((4, 3), 0.5)}, ValueError, r"mask\[0, 0\] .* got 0.5"),
            ({"reset": torch.ones(4)}, ValueError, r"reset must have shape \(4, 3\), got \(4,\)"),
            ({"reset": torch.full((4, 3), 2)}, ValueError, r"reset\[0, 0\] must be 0 or 1, got 2"),
            ({gates: randn(4, 3, 7)}, ValueError, rf"{gates} .* \(4, 3, 8\), got \(4, 3, 7\)"),
            ({gates: randn(4, 8)}, ValueError, rf"{gates} must have shape .* got \(4, 8\)"),
            ({gates: good[gates].long()}, ValueError, rf"{gates} must be .* got int64"),
            ({gates: None}, TypeError, f"{gates} must be a tensor"),
            ({weight: randn(7, 2)}, ValueError, rf"{weight} .* \(8, 2\), got \(7, 2\)"),
            ({weight: torch.ones(8, 2)}, ValueError, f"{weight} must be float64, got float32"),
            ({self.directions[0][0]: good[gates].half()}, ValueError, "must be torch.float16"),
            ({"h0": randn(3, 3)}, ValueError, r"h0 must have shape .* got \(3, 3\)"),
            ({"c0": None}, TypeError, "c0 must be a tensor"),
        ]:
            yield good.but(**changes), error, pattern


class TestLstm(RecurrenceContract):
    differentiable = ("gates", "weight_hh", "h0", "c0")
    directions = [("gates", "weight_hh")]

    @staticmethod
    def op(gates, weight_hh, h0=None, c0=None, **options):
        return torchops.lstm(gates, weight_hh, state_of(h0, c0), **options)

    @staticmethod
    def reference(gates, weight_hh, **options):
        return by_reference([(gates, weight_hh)], **options)

    def samples(self):
        for index, sample in enumerate(super().samples()):
            yield sample.but(reverse=index % 2 == 1)

    def test_saturated_gates(self, device, isa):
        sample = self.make(5, 3, 4, "state")
        sample["gates"][1:4] = 100 * sample["gates"][1:4].sign()
        results = self.check(self.convert(sample, torch.float32, device))
        assert all(result.isfinite().all() for result in results)


class TestBlstm(RecurrenceContract):
    differentiable = ("gates_fwd", "gates_bwd", "weight_fwd", "weight_bwd", "h0", "c0")
    directions = [("gates_fwd", "weight_fwd"), ("gates_bwd", "weight_bwd")]

    @staticmethod
    def op(h0=None, c0=None, **arguments):
        return torchops.blstm(state=state_of(h0, c0), **arguments)

    @staticmethod
    def reference(gates_fwd, gates_bwd, weight_fwd, weight_bwd, **options):
        return by_reference([(gates_fwd, weight_fwd), (gates_bwd, weight_bwd)], **options)


@pytest.mark.parametrize("reverse", [False, True])
def test_empty_sequence_keeps_its_state(reverse):
    h0, c0 = randn(2, 2, 3)
    args = randn(3, 2, 12), randn(12, 3), (h0, c0)
    output, (h_n, c_n) = torchops.lstm(*args, lengths=[3, 0], reverse=reverse)
    assert not output[:, 1].any()
    assert_same_bits([h_n[1], c_n[1]], [h0[1], c0[1]])


def test_masked_steps_are_as_if_removed():
    gates, weight = randn(6, 1, 12), randn(12, 3)
    kept = torch.tensor([0, 1, 0, 0, 1, 1]).bool()
    output, state = torchops.lstm(gates, weight, mask=kept[:, None])
    assert_same_bits([output[kept], state], torchops.lstm(gates[kept], weight))
    assert not output[~kept].any()


def test_reset_starts_a_new_sequence():
    gates, weight = randn(6, 1, 12), randn(12, 3)
    reset = [[0], [0], [1], [0], [0], [0]]
    output, state, cells = torchops.lstm(gates, weight, reset=reset, return_cells=True)
    assert_same_bits([output[2:], state], torchops.lstm(gates[2:], weight))
    assert_same_bits(cells[1], torchops.lstm(gates[:2], weight)[1][1])


def test_state_must_be_a_pair():
    with pytest.raises(TypeError, match=r"torchops\.lstm: state must be a pair"):
        torchops.lstm(randn(3, 2, 12), randn(12, 3), randn(2, 3))


def test_oversized_call_is_refused():
    with pytest.raises(ValueError, match=r"torchops\.lstm: .*too large"):
        torchops.lstm(torch.zeros(1).expand(2**40, 2**19, 8), torch.zeros(8, 2))


@pytest.mark.parametrize("case", golden_cases("lstm"))
def test_matches_the_original_op(everywhere, case):
    case = Sample(case).map(lambda tensor: tensor.to(torch.get_default_device()))
    gates, weight, c0 = (case[key].clone().requires_grad_() for key in ("Z", "V_h", "c"))
    mask = case["i"]

    def reorder(tensor):  # from the original's g, i, f, o
        g, i, f, o = tensor.chunk(4, -1)
        return torch.cat([i, f, g, o], -1)

    # The original's recurrent input is its previous output, which is zero after a masked step.
    # Cutting the run at every step and passing the output on as h reproduces that.
    h, c, outputs = torch.zeros_like(c0), c0, []
    has_holes = bool((mask[1:] > mask[:-1]).any())
    for steps in torch.arange(len(mask)).split(1 if has_holes else len(mask)):
        output, (_, c) = torchops.lstm(
            reorder(gates[steps]), reorder(weight).T, (h, c), mask=mask[steps]
        )
        h = output[-1]
        outputs.append(output)
    output = torch.cat(outputs)
    grads = torch.autograd.grad([output, c], [gates, weight, c0], [case["Y_grad"], case["d_grad"]])
    for key, ours in zip(
        ["Y", "d", "grad_Z", "grad_V_h", "grad_c"], [output, c, *grads], strict=True
    ):
        if key not in case["disagrees"].split():
            assert_close(ours, case[key], key)
