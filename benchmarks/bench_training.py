"""Whole training steps of a stock model, before and after `accelerate`."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import torchops
from benchmarks import measure
from benchmarks.bench_lstm import without_packing
from benchmarks.harness import Case, Comparison, keeping_memory, under_autocast
from benchmarks.truth import assert_close, in_float64, largest_error, smoothed
from examples.unet3d import UNet

FEATURES = 80


class SpeechModel(nn.Module):
    def __init__(self, hidden: int, classes: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(FEATURES, hidden, num_layers=3, bidirectional=True)
        self.classify = nn.Linear(2 * hidden, classes)
        self.criterion = nn.CTCLoss()

    def encode(self, features: Tensor, lengths: Tensor) -> Tensor:
        packed = pack_padded_sequence(features, lengths, enforce_sorted=False)
        return pad_packed_sequence(self.lstm(packed)[0])[0]

    def forward(self, features: Tensor, lengths: Tensor, labels: Tensor) -> Tensor:
        log_probs = self.classify(self.encode(features, lengths)).log_softmax(2)
        return self.criterion(log_probs, labels, lengths, lengths // 5)


class PaddedSpeechModel(SpeechModel):
    """The same function, as an expert would write it for a CPU."""

    def encode(self, features: Tensor, lengths: Tensor) -> Tensor:
        for layer in range(self.lstm.num_layers):
            features = without_packing(self.lstm, features, lengths, layer)
        return features


def training(
    stock: nn.Module,
    peers: Mapping[str, nn.Module],
    loss_of: Callable[[Any], Tensor],
    precision: str,
) -> Case:
    """Forward, backward and Adam. The rate is 0, so that every step meets the same numbers."""
    rounded_loss_of = under_autocast(loss_of, precision)
    scale = 1024 if precision == "float16" else 1  # as a GradScaler would, against underflow

    def step_of(model: nn.Module) -> Callable[[], list[Tensor]]:
        optimizer = torch.optim.Adam(model.parameters(), lr=0)

        def step() -> list[Tensor]:
            optimizer.zero_grad()
            loss = rounded_loss_of(model)
            (scale * loss).backward()
            optimizer.step()
            return [loss, *(p.grad for p in model.parameters() if p.grad is not None)]

        return step

    def accelerated(model: nn.Module) -> nn.Module:
        return torchops.accelerate(copy.deepcopy(model)).to(measure.device)  # flattens it for cuDNN

    def check() -> None:
        """PyTorch's float32 CTC gradient is too inexact to be the truth. In TF32 and 16 bits, ours
        may be twice as far from that as PyTorch's own."""
        smooth = smoothed(stock)
        loss = loss_of(in_float64(smooth, torch.float32))
        exact = [loss, *torch.autograd.grad(scale * loss, list(smooth.parameters()))]
        rounds = precision != "float32" or measure.on_gpu()
        tolerance = 2 * largest_error(step_of(smooth)(), exact) if rounds else 1e-4
        assert_close(step_of(accelerated(smooth))(), exact, tolerance)

    steps = {name: step_of(peer) for name, peer in peers.items()}
    return Case(step_of(accelerated(stock)), steps, check=check)


def speech(
    way: str, frames: int, batch: int, hidden: int, classes: int, precision: str = "float32"
) -> Case:
    """Lengths run evenly from T down to T / 2, in random order, with a label per five frames."""
    features = torch.randn(frames, batch, FEATURES)
    lengths = torch.linspace(frames, frames // 2, batch)[torch.randperm(batch)].long().cpu()
    labels = torch.randint(1, classes, (batch, frames // 5))
    stock = SpeechModel(hidden, classes)
    peer = (PaddedSpeechModel if way == "padded" else SpeechModel)(hidden, classes)
    peer.load_state_dict(stock.state_dict())
    peers = {f"PyTorch, {way}": peer}
    return training(stock, peers, lambda model: model(features, lengths, labels), precision)


def unet(batch: int, side: int, width: int, layout: str, precision: str = "float32") -> Case:
    clean = torch.randn(batch, 1, side, side, side)
    noisy, model = clean + torch.randn_like(clean), UNet(nn, width)
    if layout == "channels-last":
        noisy = noisy.to(memory_format=torch.channels_last_3d)
        model.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
    peers = {"PyTorch": model}
    case = training(model, peers, lambda model: F.mse_loss(model(noisy), clean), precision)
    return keeping_memory(case)


SPEECH_ROWS = [(200, 32, 128, 32), (300, 16, 256, 32), (400, 16, 320, 500)]
LAYOUTS = "contiguous", "channels-last"
UNET_ROWS = [
    (*size, layout) for size in [(2, 48, 16), (2, 48, 32), (1, 64, 32)] for layout in LAYOUTS
]
SUITES = [
    *(
        Comparison(
            f"3-layer BLSTM-CTC on ragged batches, against {name}",
            "T, B, H, C",
            partial(speech, way),
            SPEECH_ROWS,
            gate,
            brief_row=(20, 4, 32, 32),
        )
        for name, way, gate in [("packing", "packed", 5), ("padding", "padded", 1)]
    ),
    Comparison("3D U-Net", "batch, side, width, layout", unet, UNET_ROWS, gate=1.5),
]
CUDA_SUITES = [
    Comparison(
        SUITES[0].title,
        "T, B, H, C, precision",
        partial(speech, "packed"),
        [(*row, precision) for precision in ("float32", "float16") for row in SPEECH_ROWS],
    ),
    Comparison(
        SUITES[-1].title,
        "batch, side, width, layout, precision",
        unet,
        [(2, 64, 32, layout, p) for p in ("float32", "bfloat16") for layout in LAYOUTS],
    ),
]
