"""Local attention over a padded batch, with learned pads: ``python -m examples.local_attention``.

Each sequence attends to a window around a position of its own. Where the window leaves the
sequence it sees a learned vector, one for each side. The task is to tell whether the position is
near the start, near the end or in the middle, and as the frames are noise only the pads can say.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import torchops

FRAMES, FEATURES, RADIUS = 16, 8, 2


class LocalAttention(nn.Module):
    def __init__(self, features: int, radius: int) -> None:
        super().__init__()
        self.radius = radius
        before, after = (nn.Parameter(torch.randn(features)) for _ in range(2))
        self.window = torchops.nn.MultiBatchBeam(2 * radius + 1, "pad", before, after)
        self.score = nn.Linear(features, 1, bias=False)

    def forward(self, memory: Tensor, lengths: Tensor, centres: Tensor) -> Tensor:
        """(T, B, features) memory, (B,) lengths and (B,) float centres -> (B, features)."""
        window = self.window(memory, centres - self.radius, lengths)
        return (self.score(window).softmax(0) * window).sum(0)


def make_batch(size: int) -> tuple[tuple[Tensor, Tensor, Tensor], Tensor]:
    lengths = torch.randint(FRAMES // 2, FRAMES + 1, (size,))
    centres = torch.rand(size) * (lengths - 1)
    frames = centres.round()
    labels = (frames >= RADIUS).long() + (frames >= lengths - RADIUS).long()
    return (torch.randn(FRAMES, size, FEATURES), lengths, centres), labels


def main(steps: int = 200) -> float:
    torch.manual_seed(0)
    attention, classify = LocalAttention(FEATURES, RADIUS), nn.Linear(FEATURES, 3)
    optimizer = torch.optim.Adam([*attention.parameters(), *classify.parameters()], lr=0.05)
    for _ in range(steps):
        inputs, labels = make_batch(64)
        optimizer.zero_grad()
        F.cross_entropy(classify(attention(*inputs)), labels).backward()
        optimizer.step()
    inputs, labels = make_batch(1000)
    accuracy = (classify(attention(*inputs)).argmax(1) == labels).float().mean().item()
    print(f"start, middle or end: {accuracy:.1%} right after {steps} steps")
    return accuracy


if __name__ == "__main__":
    main()
