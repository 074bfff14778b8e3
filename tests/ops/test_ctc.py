import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import torchops
from contract import Contract
from contract.pytorch import RawCalls
from sample import Sample, also_emulated, assert_close, golden_cases, randn, relative_error
from torchops.reference import ctc as reference


def batch(frames, size, classes, labels, **options):
    """The first sequence fills both axes, and the others are shorter."""
    input_lengths = torch.randint(frames * 3 // 4, frames + 1, (size,))
    target_lengths = torch.randint(0, labels + 1, (size,))
    input_lengths[:1], target_lengths[:1] = frames, labels
    blank = options.get("blank", 0) % classes
    shape = (size, frames) if options.get("batch_first") else (frames, size)
    return Sample(
        log_probs=2 * randn(*shape, classes),
        targets=(torch.randint(1, max(classes, 2), (size, labels)) + blank) % classes,
        input_lengths=input_lengths,
        target_lengths=target_lengths,
        **options,
    )


def concatenated(sample):
    rows = zip(sample["targets"], sample["target_lengths"], strict=True)
    return sample.but(targets=torch.cat([row[:length] for row, length in rows]))


def loss_and_grad(function, logits, *args, **options):
    logits = logits.detach().requires_grad_()
    loss = function(logits, *args, **options)
    return loss.detach(), torch.autograd.grad(loss.sum(), logits)[0]


def stock_loss(logits, *args, **options):
    return F.ctc_loss(logits.log_softmax(-1), *args, **options)


class CtcContract(Contract):
    differentiable = ("log_probs",)
    discrete = ("targets", "input_lengths", "target_lengths")
    autocast_result = torch.float32

    def samples(self):
        for labels in (1, 3, 4, 7, 8, 15, 16, 17, 32, 33):
            yield batch(2 * labels + 2, 3, 6, labels)
        for classes in (2, 3, 8, 15, 16, 17, 33, 200):
            yield batch(9, 2, classes, 3, blank=-1)
        for frames in (1, 2, 3, 16, 17, 33):  # as many labels as frames: the narrowest band
            yield batch(frames, 3, 300, frames)
        yield batch(170, 2, 400, 150)  # an alphabet too large to permute in registers
        yield batch(12, 4, 5, 4, batch_first=True, blank=2)
        yield concatenated(batch(12, 4, 5, 4))
        yield concatenated(batch(3, 4, 5, 6))
        yield batch(5, 2, 4, 0)
        yield batch(5, 2, 1, 0)
        yield batch(0, 2, 4, 0)
        yield batch(0, 2, 4, 2)

    def small_samples(self):
        yield Sample(
            log_probs=randn(6, 3, 4),
            targets=torch.tensor([[1, 1, 3], [2, 3, 1], [1, 2, 3]]),
            input_lengths=torch.tensor([6, 4, 3]),
            target_lengths=torch.tensor([3, 2, 0]),
        )
        yield concatenated(batch(5, 2, 3, 2, batch_first=True, blank=1))

    def large_samples(self):
        yield batch(60, 9, 300, 12)
        yield batch(500, 1, 20, 130)  # a lone sequence, in several checkpointed blocks
        yield batch(40, 2, 4000, 5)

    def cuda_samples(self):
        return batch(50, 3, 40, 35), batch(6, 40, 5, 2), batch(560, 1, 90, 520)  # two strips

    def gpu_samples(self):
        return batch(300, 150, 30, 60), batch(2000, 2, 12, 1100)

    def resized_samples(self):
        return batch(11, 3, 7, 4), batch(20, 5, 7, 2), batch(31, 2, 7, 9)

    def padding(self, sample):
        frames = sample["log_probs"].shape[1 if sample.get("batch_first") else 0]
        late = torch.arange(frames) >= sample["input_lengths"][:, None]
        masks = {"log_probs": (late if sample.get("batch_first") else late.T)[..., None]}
        if sample["targets"].dim() == 2:
            places = torch.arange(sample["targets"].shape[1])
            masks["targets"] = places >= sample["target_lengths"][:, None]
        return masks

    def bad_samples(self):
        good = Sample(log_probs=randn(4, 2, 3), targets=torch.tensor([[1, 2], [2, 1]]))
        for changes, error, pattern in [
            ({"targets": [[1, 2], [1, 3]]}, IndexError, r"targets\[1, 1\] .* 3 classes, got 3"),
            ({"targets": [[1, 0], [1, 2]]}, ValueError, r"targets\[0, 1\] .* blank, got 0"),
            ({"targets": [[1, -1]] * 2, "target_lengths": [2, 1]}, IndexError, "got -1"),
            ({"targets": [[1, 1.5], [1, 2]]}, ValueError, r"targets\[0, 1\] .* whole .* 1.5"),
            ({"targets": [[1, math.nan], [1, 2]]}, ValueError, "finite .* nan"),
            ({"targets": [[1, 2]]}, ValueError, r"targets must have shape \(2, L\).* \(1, 2\)"),
            ({"targets": [1, 2]}, ValueError, "need target_lengths"),
            ({"targets": [1, 2], "target_lengths": [2, 1]}, ValueError, "add up .* 2 .* got 3"),
            ({"targets": "ab"}, TypeError, "targets must be a tensor or a list"),
            ({"targets": None}, TypeError, "targets must be a tensor"),
            ({"targets": torch.ones(2, 2).bool()}, ValueError, "targets .* dtype, got bool"),
            ({"input_lengths": [4, 5]}, ValueError, r"input_lengths\[1\] .* 0 and 4, got 5"),
            ({"input_lengths": [-1, 4]}, ValueError, r"input_lengths\[0\] .* got -1"),
            ({"input_lengths": [4]}, ValueError, r"input_lengths .* \(2,\), got \(1,\)"),
            ({"target_lengths": [3, 1]}, ValueError, r"target_lengths\[0\] .* 0 and 2, got 3"),
            ({"blank": 3}, IndexError, "blank .* 3 classes, got 3"),
            ({"blank": 0.5}, TypeError, "blank must be an integer"),
            ({"log_probs": randn(4)}, ValueError, r"log_probs .* \(T, B, C\), got \(4,\)"),
            ({"log_probs": torch.ones(4, 2, 3).long()}, ValueError, "log_probs .* got int64"),
            ({"log_probs": [[0.0]]}, TypeError, "log_probs must be a tensor, got list"),
            (
                {"log_probs": randn(4, 2, 300), "targets": torch.ones(2, 2).bfloat16()},
                ValueError,
                "targets is bfloat16, which is too coarse .* 300",
            ),
        ]:
            yield good.but(**changes), error, pattern


class TestLoss(CtcContract):
    op = staticmethod(torchops.ctc_loss)
    reference = staticmethod(reference.ctc_loss)

    def samples(self):
        for index, sample in enumerate(super().samples()):
            yield sample.but(reduction="none", normalize=index % 3 != 2)
            yield sample.but(reduction=("mean", "sum")[index % 2], zero_infinity=True)
        yield batch(5, 0, 4, 2, reduction="sum")

    def small_samples(self):
        first, second = super().small_samples()
        return first.but(reduction="none"), second, first.but(normalize=False, reduction="sum")

    def bad_samples(self):
        yield from super().bad_samples()
        yield batch(4, 2, 3, 1, reduction="max"), ValueError, "reduction .* got 'max'"


class TestPosteriors(CtcContract):
    op = staticmethod(torchops.ctc_posteriors)
    reference = staticmethod(reference.ctc_posteriors)


def collapse(path):
    return [label for label, _ in itertools.groupby(path) if label != 0]


@pytest.mark.parametrize("frames", range(1, 7))
def test_equals_enumeration_of_all_paths(everywhere, frames):
    scores = randn(frames, 3)
    paths = torch.tensor(list(itertools.product(range(3), repeat=frames)))
    weights = scores.gather(1, paths.T).sum(0).exp()
    for target in ([], [1], [1, 1], [1, 2], [2, 1, 2], [2, 2, 1]):
        kept = weights * torch.tensor([collapse(path) == target for path in paths.tolist()])
        loss = torchops.ctc_loss(scores, target, reduction="sum", normalize=False)
        assert_close(loss, -kept.sum().log())
        occupancy = torch.einsum("p,ptc->tc", kept, F.one_hot(paths).double()) / kept.sum()
        assert_close(torchops.ctc_posteriors(scores, target), occupancy.nan_to_num())


@also_emulated
@settings(max_examples=150)
@given(
    st.tuples(st.integers(1, 70), st.integers(1, 4), st.integers(2, 40), st.integers(0, 40)),
    st.sampled_from(["none", "mean", "sum"]),
    st.booleans(),
    st.integers(0, 39),
)
def test_equals_pytorch(sizes, reduction, concatenate, blank):
    torch.manual_seed(blank)
    sample = batch(*sizes, blank=blank % sizes[2], reduction=reduction, zero_infinity=True)
    sample["input_lengths"].clamp_(min=1)
    sample = concatenated(sample) if concatenate else sample
    logits = sample.pop("log_probs")
    expected = loss_and_grad(stock_loss, logits, **sample)
    assert_close(loss_and_grad(torchops.ctc_loss, logits, **sample), expected)


@pytest.mark.parametrize("reduction", ["none", "mean"])
@pytest.mark.parametrize("lengths", [(torch.tensor(7), torch.tensor(3)), ((7,), (3,))])
def test_unbatched_input(reduction, lengths):
    args = randn(8, 5), torch.tensor([1, 4, 4]), *lengths
    expected = loss_and_grad(stock_loss, *args, reduction=reduction)
    assert_close(loss_and_grad(torchops.ctc_loss, *args, reduction=reduction), expected)


def test_lengths_default_to_all_frames_and_the_first_negative_label():
    logits = randn(6, 3, 4)
    padded = torch.tensor([[1, 2, -100], [3, -1, 99], [-1, -1, -1]])
    expected = stock_loss(logits, padded.clamp(0, 3), [6, 6, 6], [2, 1, 0])
    assert_close(torchops.ctc_loss(logits, padded), expected)
    assert_close(torchops.ctc_loss(logits, [[1, 2], [3], []]), expected)
    assert_close(reference.ctc_loss(logits, padded), expected)


def test_module():
    sample = batch(9, 3, 5, 3, blank=4, batch_first=True, reduction="sum", zero_infinity=True)
    module = torchops.nn.CTCLoss(4, "sum", True, batch_first=True)
    assert torch.equal(module(**sample.tensors()), torchops.ctc_loss(**sample))


def test_no_gradient_work_unless_wanted():
    sample = batch(9, 3, 5, 3).map(torch.Tensor.requires_grad_, ["log_probs"])
    with torch.no_grad(), RawCalls() as raw:
        torchops.ctc_loss(**sample)
    assert [op for op, _ in raw.calls] == [torch.ops.torchops.ctc_loss.default]


def test_unnormalized_gradient_is_minus_the_posteriors(everywhere):
    uniform = torch.full((2, 1, 3), math.log(1 / 3))
    loss, grad = loss_and_grad(torchops.ctc_loss, uniform, [[1]], normalize=False)
    assert_close([loss, grad], [torch.tensor(3.0).log(), torch.tensor([[[-1, -2, 0]]] * 2) / 3])


@pytest.mark.parametrize("masked", [-math.inf, -1e9, torch.finfo(torch.float32).min])
def test_masked_class(everywhere, masked):
    logits = torch.tensor([[[0, 0, masked]]] * 2)
    loss, grad = loss_and_grad(torchops.ctc_loss, logits, [[1]])
    assert_close([loss, grad], [-torch.tensor(0.75).log(), torch.tensor([[[1, -1, 0]]] * 2) / 6])


@pytest.mark.parametrize("masked", [-1e7, -1e9, -1e30])
def test_target_that_needs_a_masked_class_still_gets_a_distribution(everywhere, masked):
    logits = torch.randn(40, 1, 4).index_fill(2, torch.tensor(2), masked)
    assert_close(torchops.ctc_loss(logits, [[1, 2, 3]], reduction="sum"), torch.tensor(-masked))
    assert_close(torchops.ctc_posteriors(logits, [[1, 2, 3]]).sum(2), torch.ones(40, 1))


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("cause", ["repeat", "length", "class", "frame"])
def test_impossible_target_spares_its_neighbour(everywhere, cause, normalize):
    logits = torch.randn(2, 2, 3)
    target = {"repeat": [1, 1], "length": [1, 2, 1]}.get(cause, [2])
    if cause == "class":
        logits[:, 0, 2] = -math.inf
    if cause == "frame":
        logits[1, 0] = -math.inf
    options = {"reduction": "none", "normalize": normalize}

    def squared(*args):  # sends an infinite gradient back
        return torchops.ctc_loss(*args, **options) ** 2

    loss, grad = loss_and_grad(squared, logits, [target, [1]])
    assert loss[0] == math.inf
    assert not grad[:, 0].any()
    assert_close([loss[1:], grad[:, 1:]], loss_and_grad(squared, logits[:, 1:], [[1]]))
    assert torchops.ctc_loss(logits, [target, [1]], zero_infinity=True, **options)[0] == 0


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_nan_is_reported_and_stays_in_its_sequence(everywhere, value, normalize):
    logits = torch.randn(5, 2, 3)
    logits[2, 0, 1] = value
    options = {"reduction": "none", "zero_infinity": True, "normalize": normalize}
    loss, grad = loss_and_grad(torchops.ctc_loss, logits, [[1], [2]], **options)
    assert loss.isnan().tolist() == [True, False]
    assert grad.isnan().any(2).any(0).tolist() == [True, False]


def test_empty_targets_and_inputs(everywhere):
    logits = randn(4, 3, 3)
    losses = torchops.ctc_loss(logits, [[], [], [1]], [4, 0, 0], reduction="none")
    all_blank = -logits[:, 0].log_softmax(1)[:, 0].sum()
    assert_close(losses, torch.tensor([all_blank, 0, math.inf]))


@pytest.mark.parametrize(
    ("frames", "classes", "labels", "scale"),
    [(4000, 32, 800, 1), (8000, 5, 3, 0), (2300, 30, 1100, 1), (300, 8, 40, 100)],
    ids=["long", "flat", "many labels", "confidently wrong"],
)
def test_float32_stays_exact(everywhere, frames, classes, labels, scale):
    logits = scale * torch.randn(frames, 1, classes)
    args = torch.arange(labels)[None] % (classes - 1) + 1, [frames], [labels]
    loss, grad = loss_and_grad(torchops.ctc_loss, logits, *args, reduction="sum")
    exact_loss, exact_grad = loss_and_grad(stock_loss, logits.double(), *args, reduction="sum")
    assert relative_error(loss, exact_loss) < 2e-7
    assert relative_error(grad, exact_grad) < 2e-5
    assert scale or loss.item() == pytest.approx(12828.159, abs=2e-3)


@pytest.mark.parametrize("margin", [4, 9, 15, 20, 25])
@pytest.mark.parametrize(
    ("frames", "classes", "labels"), [(200, 30, 40), (90, 3, 1), (60, 500, 25)]
)
def test_float32_stays_exact_on_confident_logits(everywhere, margin, frames, classes, labels):
    """As a trained model's are: noise, and a margin along a right path."""
    targets = torch.arange(labels) % (classes - 1) + 1
    states = torch.arange(frames) * (2 * labels + 1) // frames
    path = torch.where(states % 2 == 1, targets[(states // 2).clamp(max=labels - 1)], 0)
    logits = (torch.randn(frames, classes) + margin * F.one_hot(path, classes))[:, None]
    args = targets[None], [frames], [labels]
    exact = loss_and_grad(stock_loss, logits.double(), *args)
    for ours, theirs in zip(loss_and_grad(torchops.ctc_loss, logits, *args), exact, strict=True):
        assert relative_error(ours, theirs) < 2e-5
    assert relative_error(torchops.ctc_loss(logits, *args), exact[0]) < 2e-5


def test_a_certain_path_has_no_loss_and_no_gradient(everywhere):
    logits = F.one_hot(torch.tensor([[1], [0], [2]]), 40).float().log()
    loss, grad = loss_and_grad(torchops.ctc_loss, logits, [[1, 2]])
    assert loss == 0
    assert not grad.any()


def test_oversized_call_is_refused():
    logits = torch.zeros(1, 1, 4).expand(2**58, 2, 4).requires_grad_()
    with pytest.raises(ValueError, match=r"torchops\.ctc_loss: .*too large"):
        torchops.ctc_loss(logits, [[1], [2]])


@pytest.mark.parametrize("case", golden_cases("ctc"))
def test_matches_the_original_op(everywhere, case):
    args = case["logits"].to(torch.get_default_device()), case["labels"], case["seq_lengths"]
    options = {"blank": -1, "reduction": "none", "zero_infinity": True}
    loss, grad = loss_and_grad(torchops.ctc_loss, *args, **options)
    priors = torchops.ctc_posteriors(*args, blank=-1).sum(0)
    for key, ours in {"errs": loss, "err_sigs": grad, "priors": priors}.items():
        if key not in case["disagrees"]:
            assert_close(ours, case[key], key, limit=1e-4)  # the original ran in float32
