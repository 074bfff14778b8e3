import itertools
import math

import pytest
import torch
import torch.nn.functional as F

import torchops
from contract.alignment import AlignmentContract, assert_same_alignment, ragged
from ops.test_ctc import concatenated
from sample import Sample, assert_same_bits, golden_cases, randn
from torchops.reference import align as reference


def batch(frames, size, classes, labels, **options):
    blank = options.get("blank", 0) % classes
    shape = (size, frames) if options.get("batch_first") else (frames, size)
    return Sample(
        log_probs=2 * randn(*shape, classes),
        targets=(torch.randint(1, max(classes, 2), (size, labels)) + blank) % classes,
        input_lengths=ragged(frames, size, frames * 3 // 4),
        target_lengths=ragged(labels, size),
        **options,
    )


def collapsed(path):
    return [label for label, _ in itertools.groupby(path) if label != 0]


class TestContract(AlignmentContract):
    op, reference = staticmethod(torchops.ctc_align), staticmethod(reference.ctc_align)
    scores = "log_probs"

    def samples(self):
        for labels in (1, 3, 4, 7, 8, 15, 16, 17, 32, 33):
            yield batch(labels * 3 // 2 + 2, 2, 6, labels)
        for classes in (2, 16, 17, 32, 33, 64, 65, 200):  # permuted in registers, then gathered
            yield batch(9, 2, classes, 3, blank=-1, normalize=classes % 2 == 0)
        for frames in (1, 2, 16, 17):  # as many labels as frames: the narrowest band
            yield batch(frames, 2, 300, frames, batch_first=True)
        yield concatenated(batch(12, 4, 5, 7, blank=2))
        yield batch(4, 3, 5, 9)
        for sizes in (0, 2, 3, 0), (0, 2, 3, 2), (4, 0, 3, 2), (4, 2, 1, 0):
            yield batch(*sizes)

    def resized_samples(self):
        yield batch(12, 3, 7, 5)
        yield batch(50, 4, 70, 35)
        yield concatenated(batch(11, 3, 6, 4, normalize=False))

    def large_samples(self):
        yield batch(60, 9, 300, 20)
        yield batch(1700, 1, 5, 1150)  # several tiles and blocks
        yield batch(300, 2, 3000, 290)  # a band narrower than a block's cone

    def cuda_samples(self):
        """The width of the targets asks for checkpoints, and the first target needs them."""
        sample = batch(2100, 2, 9, 2100)
        lengths = {"input_lengths": [800, 40], "target_lengths": [530, 11]}
        yield sample.but(**{name: torch.tensor(values) for name, values in lengths.items()})

    def padding(self, sample):
        frames, labels = len(sample["log_probs"]), sample["targets"].shape[-1]
        masks = {"log_probs": (torch.arange(frames)[:, None] >= sample["input_lengths"])[..., None]}
        if sample["targets"].dim() == 2:
            masks["targets"] = torch.arange(labels) >= sample["target_lengths"][:, None]
        return masks

    def frames(self, sample):
        return sample["input_lengths"]

    def aligned_frames(self, result):
        return (result.path >= 0).sum(1)

    def bad_samples(self):
        good = Sample(log_probs=randn(4, 2, 3), targets=[[1, 2], [2]])
        yield good.but(log_probs=[1.0]), TypeError, "log_probs must be a tensor"
        yield good.but(log_probs=randn(4)), ValueError, r"log_probs .*\(T, B, C\)"
        yield good.but(log_probs=torch.zeros(4, 2, 3).long()), ValueError, "got int64"
        yield good.but(log_probs=randn(4, 2, 0)), IndexError, "blank"
        yield good.but(blank=3), IndexError, "blank must be one of the 3 classes"
        yield good.but(targets=[[1, 3], [2]]), IndexError, r"targets\[0, 1\] .* got 3"
        yield good.but(targets=[[1], [0]]), ValueError, r"targets\[1, 0\] must not be the blank"
        yield good.but(targets=[[1], [1.5]]), ValueError, "whole number"
        yield good.but(targets=[[1]]), ValueError, r"targets must have shape \(2, L\)"
        yield good.but(targets=[1, 2]), ValueError, "need target_lengths"
        yield good.but(input_lengths=[4, 5]), ValueError, r"input_lengths\[1\] .* got 5"
        yield good.but(input_lengths=[4]), ValueError, "input_lengths"
        yield good.but(target_lengths=[3, 1]), ValueError, r"target_lengths\[0\] .* got 3"


def enumerated(scores, target):
    """The best of all paths; of equals, the one whose labels begin and end earliest."""
    frames, classes = len(scores), len(scores[0])
    found = []
    for path in itertools.product(range(classes), repeat=frames):
        if collapsed(path) == target:
            runs = [
                list(run)
                for label, run in itertools.groupby(range(frames), path.__getitem__)
                if label
            ]
            cost = -sum(row[c] for row, c in zip(scores, path, strict=True))
            found.append((cost, [[run[0], run[-1] + 1] for run in runs], list(path)))
    cost, spans, path = min(found, default=(math.inf, None, None))
    if cost == math.inf:
        return [-1] * frames, -math.inf, [[-1, -1]] * len(target)
    return path, -cost, spans


def test_equals_the_best_of_all_paths(everywhere):
    for trial in range(90):
        frames, target = 1 + trial % 6, torch.randint(1, 3, (trial % 5,))
        scores = torch.randint(-2, 1, (frames, 3)).double() if trial % 4 else randn(frames, 3)
        scores[torch.rand(frames, 3) < 0.05] = -math.inf
        path, total, spans = enumerated(scores.tolist(), target.tolist())
        divisor = float(scores.logsumexp(1).nan_to_num(neginf=0).sum())
        for normalize in (False, True):
            result = torchops.ctc_align(scores, target, normalize=normalize)
            assert (result.path.tolist(), result.spans.tolist()) == (path, spans)
            assert float(result.score) == pytest.approx(total - normalize * divisor)


def test_a_tie_between_two_better_moves(everywhere):
    scores = torch.tensor([[-5.0, 0, -5], [0, 0, -5], [-5, -5, 0]])
    assert torchops.ctc_align(scores, [1, 2]).path.tolist() == [1, 0, 2]


def test_a_target_that_cannot_fit_leaves_the_others_alone(everywhere):
    scores = torch.full((2, 3, 3), math.log(1 / 3))
    path, score, spans = torchops.ctc_align(scores, [[1, 1], [2], [1, 2, 1]])
    assert path.tolist() == [[-1, -1], [2, 0], [-1, -1]]
    assert score.tolist() == pytest.approx([-math.inf, math.log(1 / 9), -math.inf])
    assert (spans >= 0).all(2).tolist() == [[False] * 3, [True, False, False], [False] * 3]


def test_the_size_of_a_frame_of_logits_does_not_matter(everywhere):
    logits, targets = torch.randn(30, 2, 5), torch.randint(1, 5, (2, 8))
    logits[3] = 0
    expected = torchops.ctc_align(logits, targets)
    logits[3] = torch.finfo(torch.float32).min
    assert_same_bits(torchops.ctc_align(logits, targets), expected)


def test_a_small_lead_counts_after_a_large_total(everywhere):
    scores = torch.tensor([[-1e6, -math.inf], [0, -1e-3], [0, 0]])
    assert torchops.ctc_align(scores, [1], normalize=False).path.tolist() == [0, 0, 1]


def test_without_normalizing_other_classes_are_ignored(everywhere):
    scores = torch.randn(9, 4)
    expected = torchops.ctc_align(scores, [1, 3], normalize=False)
    scores[:, 2] = math.nan
    assert_same_bits(torchops.ctc_align(scores, [1, 3], normalize=False), expected)


def test_no_path_outweighs_all_paths_of_the_original_op(everywhere):
    for case in golden_cases("ctc"):
        inputs = case["logits"], case["labels"], case["seq_lengths"], None, -1
        result = torchops.ctc_align(*inputs)
        assert_same_alignment(result, reference.ctc_align(*inputs))
        fits = result.score.isfinite()
        assert torch.equal(fits, torchops.ctc_loss(*inputs, "none").isfinite())
        assert (result.score <= 1e-4 - case["errs"])[fits].all()


def test_finds_a_planted_path_through_blocks_of_several_rounds(isa):
    for frames, labels in (17000, 4200), (34000, 5000):
        target = torch.randint(1, 9, (labels,))
        path = torch.zeros(frames, dtype=torch.int64)
        path[torch.randperm(frames // 2)[:labels].sort().values * 2] = target
        logits = torch.rand(frames, 9) + F.one_hot(path, 9)
        assert torch.equal(torchops.ctc_align(logits, target).path, path)


@pytest.mark.huge
@pytest.mark.parametrize(("frames", "labels"), [(70000, 16000), (180000, 50000)])
def test_an_hour_of_audio_takes_under_a_gigabyte(frames, labels):
    from benchmarks.measure import peak_memory  # an installed package lacks it

    logits, target, results = torch.randn(frames, 32), torch.randint(1, 32, (labels,)), []
    assert not peak_memory(lambda: results.extend(torchops.ctc_align(logits, target))) > 1e9
    path, score, _ = results
    assert collapsed(path.tolist()) == target.tolist()
    torch.testing.assert_close(
        score, -F.cross_entropy(logits.double(), path, reduction="sum").float()
    )
