"""DistributedDataParallel under torchrun. This file is also the script that each process runs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn

import torchops
from sample import assert_close, assert_same_bits, randn

PROCESSES, BATCH, STEPS = 2, 4, 3  # DDP rebuilds its buckets after the first step


class Model(nn.Module):
    """A layer of every family."""

    def __init__(self):
        super().__init__()
        self.video = nn.Sequential(nn.Conv3d(1, 3, 3, padding=1), nn.ConvTranspose3d(3, 1, 1))
        self.filter = torchops.nn.FFTConv1d(4, 4, 5, padding="causal", method="fft")
        self.window = torchops.nn.MultiBatchBeam(8, "pad", nn.Parameter(torch.randn(4)))
        self.speakers = nn.Parameter(torch.randn(3, 4))
        self.lstm = nn.LSTM(4, 3, 2, bidirectional=True)
        self.loss = nn.CTCLoss()

    def forward(self, video, speakers, lengths, targets):
        x = self.filter(self.video(video).flatten(3)[:, 0].mT).permute(2, 0, 1)
        x = self.window(x, -speakers, lengths)
        x = x + torchops.advanced_subtensor(self.speakers, speakers)
        scores = self.lstm(x, lengths=lengths)[0].log_softmax(2)
        return self.loss(scores, targets, lengths, [2] * len(targets))


def train(wrap, share):
    """Each step's gradients, from this process's share of each batch."""
    torch.manual_seed(0)
    model = wrap(torchops.accelerate(Model().double()))
    optimizer, gradients = torch.optim.SGD(model.parameters(), 0.1), []
    for _ in range(STEPS):
        speakers, lengths = torch.arange(BATCH) % 3, torch.randint(4, 9, (BATCH,))
        batch = randn(BATCH, 1, 8, 2, 2), speakers, lengths, torch.randint(1, 6, (BATCH, 2))
        optimizer.zero_grad()
        model(*(tensor[share] for tensor in batch)).backward()
        gradients += [parameter.grad.clone() for parameter in model.parameters()]
        optimizer.step()
    return gradients


@pytest.mark.skipif(not (dist.is_available() and dist.is_gloo_available()), reason="needs gloo")
def test_two_processes_give_the_gradients_of_one(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={PROCESSES}"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "PYTHONPATH": os.pathsep.join(
            str(Path(f).parents[1]) for f in (torchops.__file__, __file__)
        ),
    }
    command = [*torchrun, *loopback, __file__, tmp_path]
    ran = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert ran.returncode == 0, ran.stderr
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(PROCESSES))
    expected = train(lambda model: model, slice(None))
    assert all(gradient.any() for gradient in expected)
    assert_same_bits(first, second)
    assert_close(first, expected)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    found = train(nn.parallel.DistributedDataParallel, slice(rank, None, PROCESSES))
    torch.save(found, Path(sys.argv[1]) / f"{rank}.pt")
    dist.destroy_process_group()
