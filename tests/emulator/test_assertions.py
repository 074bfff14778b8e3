"""Kernels assert on the discrete inputs that the host cannot read without waiting.

A failed assertion ends a process's use of the GPU, so there each case runs this file by itself.
"""

import math
import os
import subprocess
import sys

import pytest
import torch
from torch import tensor, zeros

import declared
import emulator
import torchops


def ctc(*args):
    return torchops.ctc_loss(zeros(4, 2, 3), *(arg and tensor(arg) for arg in args))


def distance(*args):
    return torchops.edit_distance(*map(tensor, args))


def lstm(name, values):
    return torchops.lstm(zeros(2, 1, 4), zeros(4, 1), **{name: tensor(values)})


def beam(start, length):
    return torchops.multi_batch_beam(zeros(3, 1), tensor([start]), tensor([length]), 2)


CASES = [
    (lambda: ctc([[1], [3]]), "a class other than the blank"),
    (lambda: ctc([[1], [0]]), "a class other than the blank"),
    (lambda: ctc([[1], [1.5]]), "finite whole number"),
    (lambda: ctc([[1], [math.nan]]), "finite whole number"),
    (lambda: ctc([[1], [2]], [4, 5]), "within its axis"),
    (lambda: ctc([[1], [2]], None, [1, -1]), "within its axis"),
    (lambda: ctc([1, 2], None, [2, 1]), "add up"),
    (lambda: ctc([[1, -0.5], [2, 1]]), "whole number"),
    (lambda: distance([[1, -0.5]], [[1]]), "whole number"),
    (lambda: distance([[1.5]], [[-1]]), "whole number"),
    (lambda: lstm("lengths", [3]), "within its axis"),
    (lambda: lstm("mask", [[1], [2]]), "only 0 and 1"),
    (lambda: beam(0, 0), "cannot wrap around"),
    (lambda: torchops.advanced_subtensor(zeros(3, 2), tensor([0.0, 3.0])), "in range"),
    (lambda: torchops.advanced_inc_subtensor(zeros(3, 2), 1, tensor([0, -4])), "in range"),
    (lambda: torchops.monotonic_align(zeros(1, 2, 3), tensor([2]), tensor([4])), "its axis"),
    *declared.entries("assertions"),
]


@pytest.mark.skipif(not emulator.AVAILABLE, reason="this build has real CUDA kernels")
@pytest.mark.parametrize(("call", "message"), CASES)
def test_on_the_emulator(call, message):
    with emulator.running(discrete_on_host=False), pytest.raises(RuntimeError, match=message):
        call()


@pytest.mark.gpu_only
@pytest.mark.parametrize("case", range(len(CASES)))
def test_on_a_gpu(device, case):
    environment = os.environ | {"PYTHONPATH": str(emulator.ROOT)}
    command = [sys.executable, __file__, str(case)]
    ran = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert CASES[case][1] in ran.stderr
    assert "device-side assert" in ran.stderr
    assert torch.ones((), device=device) == 1, "other processes keep their use of the GPU"


if __name__ == "__main__":
    with torch.device("cuda"):
        CASES[int(sys.argv[1])][0]()
    torch.cuda.synchronize()
