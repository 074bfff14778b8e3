"""native_op's compiler: its errors, its cache, and processes that race or die."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import torchops
from torchops.tools import _native_build

LINES = Path(__file__).read_text().split("\n")


def line_of(ending):
    (number,) = (n for n, line in enumerate(LINES, 1) if line.endswith(ending))
    return f"{__file__}:{number}:"


def unary(forward, backward=None, **options):
    return torchops.native_op(
        "unary", {"x": "real[N]"}, {"y": "real[N]"}, forward, backward, **options
    )


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "my cache"))
    return tmp_path / "my cache" / "torchops"


def test_compile_errors_point_at_the_python_line(cache):
    op = unary(
        """
        y(0) = x(0);
        y(1) = x(0, 1);  // too many indices
        y(2) = x(x(0));  // a float index
        """,
        f"""\
        grad_x(0) = {2} * grad_y(0);
        x(0) = 1;  // read-only
        """,
        support="int helper() { return missing; }",  # in support
    )
    with pytest.raises(RuntimeError, match="does not compile") as caught:
        op(torch.ones(3))
    for ending in ("// too many indices", "// a float index", "// read-only", "# in support"):
        assert f"{line_of(ending)} error" in str(caught.value)
    assert "\n    y(2) = x(x(0));" in str(caught.value)
    assert "-std=" not in str(caught.value)
    assert not list(cache.iterdir())


@pytest.mark.parametrize(("missing", "advice"), [("c++", "Install the package"), ("ninja", "pip")])
def test_a_missing_tool_is_named(missing, advice, tmp_path, monkeypatch):
    for tool in {"c++", "ninja"} - {missing}:
        (tmp_path / tool).symlink_to(shutil.which(tool))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(RuntimeError, match=f"unary. needs .*{advice}"):
        unary("y(0) = x(0);")(torch.ones(1))


def test_run_time_errors_become_exceptions():
    op = unary("""
        require(N != 1, "N must not be 1");  // a requirement
        if (N == 2) y(-1) = 0;  // before the start
        if (N == 3) x.size(1);  // no such axis
        if (N == 4) throw std::runtime_error("100%s custom");
        if (N == 5) throw 5;
    """)
    for size, error, text in [
        (1, ValueError, f"{line_of('// a requirement')} N must not be 1"),
        (2, IndexError, f"{line_of('// before the start')} index -1 is outside axis 0 of y"),
        (3, ValueError, f"{line_of('// no such axis')} size() of a missing axis"),
        (4, RuntimeError, "100%s custom"),
        (5, RuntimeError, "not a std::exception"),
    ]:
        with pytest.raises(error) as caught:
            op(torch.ones(size))
        assert text in str(caught.value)


def test_redefining_a_name_leaves_the_old_op_alone(cache):
    ops = [unary(f"y(0) = {value};") for value in (1, 2, 1)]
    assert not cache.exists()
    assert [op(torch.zeros(1)).item() for op in ops] == [1, 2, 1]
    assert len(list(cache.iterdir())) == 2


SCRIPT = """
import sys, torch, torchops
op = torchops.native_op("f", {"x": "real"}, {"y": "real"}, "y = 3 * x;", "grad_x = 3 * grad_y;")
x = torch.ones((), requires_grad=True)
op(x).backward()
print(x.grad.item(), "torch.utils.cpp_extension" in sys.modules, "torch._dynamo" in sys.modules)
"""


def start(script=SCRIPT, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", script],
        cwd=Path(torchops.__file__).parent.parent,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def test_killed_build_then_racing_builds_then_the_cache(cache, tmp_path):
    stalled = tmp_path / "ninja"
    stalled.write_text("#!/bin/sh\nsleep 600\n")
    stalled.chmod(0o755)
    with start(PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}") as victim:
        while not list(cache.glob("*/lock")) and victim.poll() is None:
            time.sleep(0.05)
        os.killpg(victim.pid, signal.SIGKILL)
    assert list(cache.glob("*/lock"))

    racers = [start(), start()]
    for racer in racers:
        assert racer.communicate(timeout=600)[0].startswith("3.0 ")
    assert len(list(cache.glob("*.so"))) == 1

    moved = start("\n\n" + SCRIPT, PATH="")
    assert moved.communicate(timeout=600)[0] == "3.0 False False\n"


def test_unusable_cached_library_is_rebuilt(cache, tmp_path, monkeypatch):
    source = 'extern "C" [[gnu::visibility("default")]] int answer() { return 42; }'
    _native_build.load(source)
    (library,) = cache.iterdir()
    damaged = tmp_path / "other" / "torchops" / library.name
    damaged.parent.mkdir(parents=True)
    damaged.write_text("not a library")
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "other"))
    assert _native_build.load(source).answer() == 42
