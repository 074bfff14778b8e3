"""multi_batch_beam against advanced indexing and two torch.where."""

import torch
from torch import Tensor

import torchops
from benchmarks.harness import Case, Comparison, Overhead, Scaling, TinyCalls, with_gradients


def padded(frames: int, batch: int, features: int, width: int) -> Case:
    array = torch.randn(frames, batch, features, requires_grad=True)
    left, right = (torch.randn(features, requires_grad=True) for _ in range(2))
    lengths = torch.linspace(frames, frames // 2, batch).long()
    starts = (torch.linspace(0, 1, batch) * lengths).long() - width // 2  # centred on a frame
    offsets, items = torch.arange(width)[:, None], torch.arange(batch)

    def ours() -> Tensor:
        return torchops.multi_batch_beam(array, starts, lengths, width, "pad", left, right)

    def peer() -> Tensor:
        rows = starts + offsets
        beam = array[rows.clamp(0, frames - 1), items]
        beam = torch.where((rows >= lengths)[..., None], right, beam)
        return torch.where((rows < 0)[..., None], left, beam)

    inputs = [array, left, right]
    return Case(
        ours=with_gradients(ours, inputs),
        peers={"PyTorch": with_gradients(peer, inputs)},
        bytes=4 * batch * features * (frames + 3 * width),
    )


def work(frames: int, batch: int, features: int, width: int) -> float:
    return batch * features * (frames + 3 * width)


def tiny() -> TinyCalls:
    array, starts, lengths = torch.randn(5, 2, 3), torch.tensor([-1, 3]), torch.tensor([5, 4])
    offsets, items = torch.arange(3)[:, None], torch.arange(2)
    return (
        lambda: torchops.multi_batch_beam(array, starts, lengths, 3),
        lambda: array[(starts + offsets) % lengths, items],
        [array],
    )


ROWS = [(1000, 32, 256, 32), (200, 64, 64, 16), (500, 16, 512, 200)]
TENFOLD = [
    *(((t, b, f, w), (10 * t, b, f, w)) for t, b, f, w in ROWS),
    *(((t, b, f, w), (t, 10 * b, f, w)) for t, b, f, w in ROWS),
]
SUITES = [
    Comparison("Beam with learned pads", "T, B, features, width", padded, ROWS, gate=2.5),
    Scaling("Beam at ten times the length or batch", padded, TENFOLD, work),
    Overhead("Beam on a tiny input", {"multi_batch_beam": tiny}),
]
