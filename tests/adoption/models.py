"""Stock models, and helpers for the tests of `accelerate` and its kin."""

import os
import subprocess
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import torchops
from contract.pytorch import RawCalls
from sample import kernels, leaves, randn


class LipReader(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(
            nn.Conv3d(1, 4, 3, (1, 2, 2), 1, padding_mode="replicate"),
            nn.Tanh(),
            nn.ConvTranspose3d(4, 2, (1, 2, 2), groups=2),
        )
        self.lstm = nn.LSTM(18, 6, 2, batch_first=True, bidirectional=True, proj_size=3)
        self.losses = nn.ModuleDict({"ctc": nn.CTCLoss(blank=5)})
        self.double()

    def forward(self, video, lengths, targets):
        features = self.front(video).transpose(1, 2).flatten(2)
        packed = pack_padded_sequence(features, lengths, batch_first=True, enforce_sorted=False)
        scores = pad_packed_sequence(self.lstm(packed)[0])[0]
        return self.losses["ctc"](scores.log_softmax(2), targets, lengths, [2, 1, 2])


def batch():
    return randn(3, 1, 6, 4, 4), [4, 6, 5], torch.tensor([[0, 1], [4, 0], [2, 2]])


def with_gradients(model, *args):
    outputs = leaves(model(*args))
    energy = sum(output.abs().square().sum() for output in outputs)
    return [*outputs, *torch.autograd.grad(energy, list(model.parameters()))]


def native_ops(function, *args, **kwargs):
    """The names of our raw ops that a call reaches."""
    with RawCalls() as recorded:
        function(*args, **kwargs)
    return {op.name().removeprefix("torchops::") for op, _ in recorded.calls}


def ops_run(function, *args, **kwargs):
    """The same as `explain` names them, which also sees beneath a mode. PyTorch's end in "!"."""
    return {op + "!" * (ran == "pytorch") for op, ran in kernels(function, *args, **kwargs)}


def python(*arguments, check=True, **options):
    """Runs beside the package under test, which may be an installed one."""
    home = str(Path(torchops.__file__).parents[1])
    options = {"env": {**os.environ, "PYTHONPATH": home}, "cwd": home, **options}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert not (check and done.returncode), done.stderr
    return done
