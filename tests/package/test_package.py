"""Importing the package, each time in a fresh interpreter."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import layering
import torchops
from torchops import __main__ as self_check

PACKAGE = Path(torchops.__file__).parent


def run(code, folder=PACKAGE.parent, **environment):
    command = [sys.executable, "-c", code]
    env = os.environ | environment
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def test_build_info():
    info = torchops.build_info()
    assert set(info) == {"version", "isa", "isas", "cuda"}
    assert info["version"] == torchops.__version__
    assert info["isa"] in info["isas"]
    assert info["isas"][-1] == "baseline"


def test_self_check(capsys, monkeypatch):
    assert self_check.main() == 0
    assert f"torchops {torchops.__version__}" in capsys.readouterr().out
    right = torchops.ctc_loss
    monkeypatch.setattr(torchops, "ctc_loss", lambda *args: right(*args) * 1.001)
    assert self_check.main() == 1
    assert capsys.readouterr().out.count("FAILED") >= 1


@pytest.mark.parametrize("version", ["2.9.1+cpu", "1.13.0"])
def test_an_old_torch_gets_a_clear_message(version):
    code = f"import torch; torch.__version__ = type(torch.__version__)('{version}')"
    done = run(f"{code}; import torchops")
    assert f"needs torch 2.10 or later, and found {version}" in done.stderr


def test_instruction_set_can_be_forced():
    code = "import torchops; print(torchops.build_info()['isa'])"
    assert run(code, TORCHOPS_ISA="baseline").stdout == "baseline\n"
    assert "baseline), got 'mmx'" in run(code, TORCHOPS_ISA="mmx").stderr


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="needs THP")
def test_huge_pages_can_be_turned_off():
    code = """
import torch, torchops
def advised():
    return open("/proc/self/smaps").read().count(" hg")
before = advised()
result = torchops.advanced_subtensor(torch.zeros(1, 2**22), [0, 0, 0])
print(advised() > before)
"""
    assert run(code, TORCHOPS_HUGE_PAGES="1").stdout == "True\n"
    assert run(code, TORCHOPS_HUGE_PAGES="0").stdout == "False\n"


def test_training_needs_neither_dynamo_nor_numpy():
    code = """
import sys
sys.modules["numpy"] = None
import torch, torchops
output = torchops.nn.BLSTM(2, 3)(torch.randn(5, 1, 2))[0]
torchops.ctc_loss(output, [[1]]).backward()
print("torch._dynamo" in sys.modules)
"""
    assert run(code).stdout == "False\n"


@pytest.mark.parametrize("state", ["missing", "damaged"])
def test_unusable_library_says_how_to_rebuild(tmp_path, state):
    copy = shutil.copytree(PACKAGE, tmp_path / "torchops", ignore=shutil.ignore_patterns("*.so"))
    if state == "damaged":
        (copy / Path(torchops._C.__file__).name).write_text("not a library")
    message = run("import torchops", tmp_path).stderr
    assert "ImportError: torchops could not load its native library" in message
    assert "pip install" in message


def test_lint_finds_an_include_against_the_layers(tmp_path):
    includes = {"core/a.h": "cpu/b.h", "ops/a/a.h": "ops/b/b.h", "ops/b/cpu/c.h": "ops/b/b.h"}
    for name, header in includes.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f'#include "{header}"')
    assert [line.split()[0] for line in layering.violations(tmp_path)] == ["core/a.h", "ops/a/a.h"]


def test_imports_may_only_go_down(tmp_path):
    imports = {
        "ops/a.py": "from torchops._wiring.private import save",
        "ops/b.py": "def late():\n    from torchops import routing",
        "nn/c.py": "import torchops.adoption.swap",
        "routing/d.py": "from torchops import conv3d",
    }
    for name, text in imports.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    found = [line.split()[0] for line in layering.import_violations(tmp_path)]
    assert found == ["nn/c.py", "ops/b.py", "routing/d.py"]
