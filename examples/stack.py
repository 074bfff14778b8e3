"""A batch of stacks whose pointers are a float tensor: ``python -m examples.stack``.

A shift-reduce network evaluates trees of different shapes side by side. Its transitions come as
floats, 0 to shift and 1 to reduce, and the pointers are plain arithmetic on them. Here it learns
subtraction from the values of whole expressions.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import torchops

# The five ways to bracket four numbers.
TREES = ["0001011", "0000111", "0010011", "0001101", "0010101"]


class ShiftReduce(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.compose = nn.Linear(2 * features, features)

    def forward(self, tokens: Tensor, transitions: Tensor) -> Tensor:
        """(B, N, features) tokens and (B, 2N - 1) transitions -> (B, features) roots."""
        batch, count, features = tokens.shape
        bottom = torch.arange(batch, dtype=torch.float32) * count
        buffer, stack = tokens.flatten(0, 1), tokens.new_zeros(batch * count, features)
        top, last_read = bottom - 1, bottom - 1
        for reduce in transitions.T:
            pair = torchops.advanced_subtensor(stack, torch.stack([top - 1, top], 1))
            last_read, top = last_read + 1 - reduce, top + 1 - 2 * reduce
            token = torchops.advanced_subtensor(buffer, last_read)
            pushed = torch.where(reduce[:, None] == 1, self.compose(pair.flatten(1)), token)
            torchops.advanced_set_subtensor(stack, pushed, top, inplace=True)
        return torchops.advanced_subtensor(stack, top)


def make_batch(size: int) -> tuple[Tensor, Tensor, Tensor]:
    tokens, trees = torch.randn(size, 4, 1), torch.randint(len(TREES), (size,))
    a, b, c, d = tokens.unbind(1)
    values = [
        a - ((b - c) - d),
        a - (b - (c - d)),
        (a - b) - (c - d),
        a - (b - c) - d,
        a - b - c - d,
    ]
    transitions = torch.tensor([[float(step) for step in tree] for tree in TREES])
    return tokens, transitions[trees], torch.stack(values)[trees, torch.arange(size)]


def main(steps: int = 200) -> float:
    torch.manual_seed(0)
    model = ShiftReduce(1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(steps):
        tokens, transitions, values = make_batch(32)
        optimizer.zero_grad()
        F.mse_loss(model(tokens, transitions), values).backward()
        optimizer.step()
    tokens, transitions, values = make_batch(1000)
    error = F.mse_loss(model(tokens, transitions), values).item()
    left, right = model.compose.weight[0].tolist()
    print(f"compose(a, b) = {left:.3f} a {right:+.3f} b; mean squared error {error:.1e}")
    return error


if __name__ == "__main__":
    main()
