"""``python -m torchops`` prints the build facts and checks every op on each device."""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import torchops
from torchops._native import cuda_obstacle
from torchops._self_check import Check, checks
from torchops._wiring.private import tree_leaves

TOLERANCE = 2e-5


def results(function: Callable[..., Any], inputs: list[Tensor]) -> list[Tensor]:
    """The outputs and, if they have any, the gradients of a scalar that depends on them all."""
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    outputs = tree_leaves(function(*inputs))
    scalar = torch.stack([output.square().sum() for output in outputs]).sum()
    gradients = torch.autograd.grad(scalar, inputs) if scalar.requires_grad else ()
    return [tensor.detach().cpu().double() for tensor in (*outputs, *gradients)]


def worst_error(check: Check, device: str) -> float:
    torch.manual_seed(0)
    inputs = [torch.randn(shape) / shape[-1] ** 0.5 for shape in check.shapes]
    expected = results(check.reference, [tensor.double() for tensor in inputs])
    actual = results(check.ours, [tensor.to(device) for tensor in inputs])
    errors = [(a - e).norm() / e.norm() for a, e in zip(actual, expected, strict=True)]
    return float(torch.stack(errors).max())


def main(arguments: Sequence[str] = ()) -> int:
    other = "`torchops run COMMAND` runs a program on our kernels."
    parser = argparse.ArgumentParser(prog="torchops", description=__doc__, epilog=other)
    parser.add_argument("--require", choices=["cpu", "cuda"], help="fail without this device")
    required = parser.parse_args(arguments).require
    info = torchops.build_info()
    print(f"torchops {info['version']} on torch {torch.__version__}")
    print(f"CPU: {info['isa']} of {', '.join(info['isas'])}; {torch.get_num_threads()} threads")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if info["cuda"] else []
    names = ", ".join(map(torch.cuda.get_device_name, gpus))
    print(f"CUDA: {cuda_obstacle or names or 'built, but there is no GPU'}")
    if required == "cuda" and not gpus:
        print("A GPU is required, and there is none to check: FAILED")
        return 1
    print("Relative float32 error of outputs and gradients against the float64 reference:")
    torch.backends.cudnn.allow_tf32 = False
    failures = 0
    for device in ["cpu", *gpus]:
        for check in checks():
            error = worst_error(check, device)
            verdict = "ok" if error <= TOLERANCE else "FAILED"
            failures += verdict != "ok"
            print(f"  {device:7}{check.name:28}{error:.0e}  {verdict}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
