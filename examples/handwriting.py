"""Trains a bidirectional LSTM with CTC to read lines of handwritten digits.

The digits are scikit-learn's copy of the UCI optical digits (Alpaydin and Kaynak), 8 x 8 pixels
each. A line is a few of them side by side, and the model reads it one pixel column per frame.
"""

import argparse
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence
from tqdm import trange

import torchops

BLANK = 10


class Batch(NamedTuple):
    columns: Tensor  # (T, B, 8)
    lengths: Tensor
    labels: Tensor  # (B, L), padded with -1
    label_counts: Tensor


def compose_lines(images: Tensor, digits: Tensor, count: int) -> Batch:
    """Lines of 3 to 12 digits, each followed by a gap of 0 to 2 columns."""
    lines, labels = [], []
    for size in torch.randint(3, 13, (count,)).tolist():
        chosen = torch.randint(len(images), (size,))
        kept = torch.arange(10) < torch.randint(8, 11, (size, 1))
        lines.append(F.pad(images[chosen], (0, 2)).transpose(1, 2)[kept])
        labels.append(digits[chosen])
    return Batch(
        pad_sequence(lines),
        torch.tensor([len(line) for line in lines]),
        pad_sequence(labels, batch_first=True, padding_value=-1),
        torch.tensor([len(row) for row in labels]),
    )


class Reader(nn.Module):
    def __init__(self, lstm: type[nn.Module] = torchops.nn.LSTM) -> None:
        super().__init__()
        self.lstm = lstm(8, 64, num_layers=2, bidirectional=True)
        self.classify = nn.Linear(128, BLANK + 1)

    def forward(self, batch: Batch) -> Tensor:
        return self.classify(self.lstm(batch.columns, lengths=batch.lengths)[0])

    def loss(self, batch: Batch) -> Tensor:
        return torchops.ctc_loss(self(batch), batch.labels, batch.lengths, blank=BLANK)


class StockReader(Reader):
    """The same model on PyTorch's own LSTM and loss."""

    def __init__(self) -> None:
        super().__init__(nn.LSTM)

    def forward(self, batch: Batch) -> Tensor:
        packed = pack_padded_sequence(batch.columns, batch.lengths, enforce_sorted=False)
        return self.classify(pad_packed_sequence(self.lstm(packed)[0])[0])

    def loss(self, batch: Batch) -> Tensor:
        log_probs = self(batch).log_softmax(2)
        return F.ctc_loss(log_probs, batch.labels, batch.lengths, batch.label_counts, BLANK)


def take_step(model: Reader, optimizer: torch.optim.Optimizer, batch: Batch) -> float:
    optimizer.zero_grad()
    loss = model.loss(batch)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()
    return loss.item()


def train(model: Reader, images: Tensor, digits: Tensor, steps: int) -> None:
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps)
    progress = trange(steps, desc="training")
    for _ in progress:
        noisy = images + 0.1 * torch.randn_like(images)
        loss = take_step(model, optimizer, compose_lines(noisy, digits, 32))
        schedule.step()
        progress.set_postfix(loss=f"{loss:.3f}", refresh=False)


def character_error_rate(tokens: Tensor, batch: Batch) -> float:
    return float(torchops.edit_distance(tokens, batch.labels).sum() / batch.label_counts.sum())


def spell(digits: Tensor) -> str:
    return "".join(map(str, digits[digits >= 0].tolist()))


def step_milliseconds(models: list[Reader], batch: Batch) -> list[float]:
    """The median time of a training step for each model, measured in turns."""
    optimizers = [torch.optim.Adam(model.parameters(), fused=True) for model in models]
    times: list[list[float]] = [[] for _ in models]
    for _ in range(15):
        for model, optimizer, own in zip(models, optimizers, times, strict=True):
            start = time.perf_counter()
            take_step(model, optimizer, batch)
            own.append(1e3 * (time.perf_counter() - start))
    return [statistics.median(own) for own in times]


def draw(columns: Tensor, posteriors: Tensor, path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=[1, 2.4])
    above.imshow(columns.T.numpy(), cmap="gray_r", aspect="auto")
    above.set(title="A held-out line and its CTC posteriors", yticks=[])
    below.imshow(posteriors.T.numpy(), cmap="Blues", aspect="auto", vmin=0, vmax=1)
    below.set(xlabel="frame", yticks=range(BLANK + 1), yticklabels=[*"0123456789", "blank"])
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main(arguments: list[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--picture", type=Path, default=Path("build/handwriting.png"))
    options = parser.parse_args(arguments)

    torch.manual_seed(0)
    dataset = load_digits()
    images, digits = torch.tensor(dataset.images).float() / 16, torch.tensor(dataset.target)
    held_out, seen = torch.randperm(len(images)).tensor_split([len(images) // 5])
    model = Reader()
    train(model, images[seen], digits[seen], options.steps)

    test = compose_lines(images[held_out], digits[held_out], 500)
    with torch.no_grad():
        logits = model(test)
    greedy = torchops.ctc_greedy_decode(logits, test.lengths, BLANK).tokens
    searched = torchops.ctc_beam_search(logits, test.lengths, BLANK).tokens[:, 0]
    for written, read in zip(test.labels[:5], searched, strict=False):
        print(f"  written {spell(written):12}  read {spell(read)}")
    error_rate = character_error_rate(searched, test)
    print(
        f"character error rate on {len(held_out)} held-out images: {error_rate:.2%} "
        f"({character_error_rate(greedy, test):.2%} by greedy decoding)"
    )

    longest = int(test.lengths.argmax())
    posteriors = torchops.ctc_posteriors(logits[:, longest], test.labels[longest], blank=BLANK)
    draw(test.columns[:, longest], posteriors, options.picture)
    print(f"saved {options.picture}")

    stock = StockReader()
    stock.load_state_dict(model.state_dict())
    ours, theirs = step_milliseconds([model, stock], compose_lines(images, digits, 32))
    print(f"step: {ours:.1f} ms, against {theirs:.1f} ms on stock PyTorch ({theirs / ours:.1f}x)")
    return error_rate


if __name__ == "__main__":
    main()
