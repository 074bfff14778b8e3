"""An installed CUDA build, which needs no GPU to load. `make check-cuda` runs these."""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torchops

LIBRARY = Path(importlib.util.find_spec("torchops._cuda").origin)


def test_every_op_has_a_cuda_kernel():
    assert torchops.build_info()["cuda"]
    names = [n for n in torch._C._dispatch_get_all_op_names() if n.startswith("torchops::")]
    public = [name for name in names if not name.startswith("torchops::_")]
    has_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key
    assert public
    assert [name for name in public if not has_kernel(name, "CUDA")] == []


def test_code_for_each_architecture_asked_for():
    image = LIBRARY.read_bytes()
    assert b"-arch sm_75" in image
    assert b"-arch sm_120" in image


def test_self_check_passes():
    subprocess.run([sys.executable, "-I", "-m", "torchops"], check=True)


@pytest.mark.parametrize(
    ("state", "reason"), [("missing", "has no CUDA kernels"), ("damaged", "does not load")]
)
def test_cpu_ops_outlive_the_cuda_library(tmp_path, state, reason):
    ignore = shutil.ignore_patterns(LIBRARY.name)
    copy = shutil.copytree(LIBRARY.parent, tmp_path / "torchops", ignore=ignore)
    if state == "damaged":
        (copy / LIBRARY.name).write_text("not a library")
    code = """
import torch, torchops
scores, labels = torch.zeros(1, 1, 2), torch.ones(1, 1)
print(torchops.build_info()["cuda"], f"{torchops.ctc_loss(scores, labels):.3f}")
op = torch.ops.torchops.ctc_posteriors.default
op._op_dk(torch._C.DispatchKey.CUDA, scores, labels, None, None, 0, False)
"""
    ran = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert ran.stdout == "False 0.693\n"
    assert reason in ran.stderr
    assert "TORCHOPS_CUDA=1 pip install" in ran.stderr
