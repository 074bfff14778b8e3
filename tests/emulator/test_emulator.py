"""What only the emulator can show of the CUDA code, and that the emulator itself catches faults."""

import os
import subprocess
import sys

import pytest
import torch

import emulator
import torchops
from sample import assert_close, randn
from torchops.ops import fused

pytestmark = pytest.mark.skipif(not emulator.AVAILABLE, reason="this build has real CUDA kernels")


def test_every_op_has_a_cuda_kernel():
    with emulator.running():
        ops = [op for op in emulator.raw_ops() if op.has_kernel_for_dispatch_key("CPU")]
        lacking = {op.name() for op in ops if not op.has_kernel_for_dispatch_key("CUDA")}
    cpu_only = "_vector_function", "_matrix_product", "_ctc_beam_search_on_host"
    cpu_only += "_lstm_stack", "_cut_spectra", "_paste_spectra", "_mend", "_fractional_edges"
    cpu_only += "_advanced_subtensor_gradient", "_multi_batch_beam_gradients"
    assert lacking - {op.name() for op in fused.RAW_OPS} == {
        f"torchops::{name}" for name in cpu_only
    }


@pytest.mark.parametrize(
    ("source", "right", "wrong", "test"),
    [
        ("lstm/cuda/resident.cu", "__syncthreads();  // the product is whole", "", "TestLstm"),
        (
            "ctc/cuda/results.cu",
            "across_warp(place.label_count)",
            "across_warp(place.label_count - 1)",
            "TestLoss",
        ),
    ],
    ids=["a removed barrier", "an index off by one"],
)
def test_catches(source, right, wrong, test):
    original = emulator.ROOT / "csrc" / "ops" / source
    mutant = emulator.BUILD / "mutants" / original.name
    mutant.parent.mkdir(parents=True, exist_ok=True)
    assert original.read_text().count(right) == 1
    mutant.write_text(original.read_text().replace(right, wrong))
    library = emulator.build("mutant", {original: mutant})
    file = f"tests/ops/test_{original.parent.parent.name}.py"
    command = [sys.executable, "-m", "pytest", "-q", f"{file}::{test}", "-k", "in_any_order"]
    environment = os.environ | {"EMULATED_LIBRARY": str(library)}
    ran = subprocess.run(
        command, cwd=emulator.ROOT, env=environment, capture_output=True, text=True
    )
    assert "AssertionError: result" in ran.stdout
    assert "1 failed" in ran.stdout


@pytest.mark.parametrize("shared_bytes", [4 << 10, 48 << 10, 227 << 10])
def test_any_amount_of_shared_memory_will_do(shared_bytes):
    """The LSTM takes fewer sequences at once, or goes step by step."""
    logits, labels = randn(120, 2, 5), torch.randint(1, 5, (2, 40))
    gates, weight = randn(3, 2, 4 * 70), randn(4 * 70, 70) / 8

    def results():
        return torchops.ctc_posteriors(logits, labels, None, [40, 3]), torchops.lstm(gates, weight)

    expected = results()
    with emulator.running(shared_bytes=shared_bytes):
        assert_close(results(), expected)


@pytest.mark.skipif(torch.__version__ < "2.13", reason="PyTorch only logs the message")
@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered")
@pytest.mark.parametrize("op", ["mm.out", "convolution"])
def test_an_error_of_cublas_or_cudnn_keeps_its_message(op):
    def fail(*args, **kwargs):
        raise RuntimeError("STATUS_ALLOC_FAILED")

    def both():
        torchops.nn.LSTM(2, 3)(torch.ones(4, 1, 2))
        torchops.nn.Conv3d(64, 64, 3)(torch.ones(1, 64, 3, 3, 3))

    with emulator.running(), torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(op, fail, "CPU", allow_override=True)
        with pytest.raises(RuntimeError, match=r"torchops: aten::\w+ failed: .*ALLOC_FAILED"):
            both()
