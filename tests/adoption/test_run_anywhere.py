"""What `torchops run` promises on every system, Windows too."""

import os
import re
import subprocess
import sys
import textwrap

import pytest

from adoption.models import python

RUN = "-m", "torchops", "run"
PROGRAM = """
    import multiprocessing, sys, torch
    from torch import nn

    def segment(_=None):
        torch.manual_seed(0)
        block = lambda c: (nn.Conv3d(c, 16, 3, padding=1), nn.InstanceNorm3d(16), nn.LeakyReLU())
        with torch.no_grad():
            return nn.Sequential(*block(1), *block(16))(torch.randn(1, 1, 24, 24, 24)).std().item()

    if __name__ == "__main__":
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(segment(), *pool.map(segment, [0]))
"""


def test_a_program_and_its_child_in_a_folder_outside_ascii(tmp_path):
    (folder := tmp_path / "Zoë 数据").mkdir()
    (script := folder / "program.py").write_text(textwrap.dedent(PROGRAM))
    home = os.path.dirname(os.path.dirname(sys.modules["torchops"].__file__))
    env = os.environ | dict.fromkeys(("TMPDIR", "TEMP"), str(folder)) | {"PYTHONPATH": home}
    done = python(*RUN, "--report", "--no-fusion", sys.executable, script, env=env)
    expected = list(map(float, python(script).stdout.split()))
    assert list(map(float, done.stdout.split())) == pytest.approx(expected, rel=1e-5)
    assert re.search(r" 2  conv3d +1x16x24x24x24.* torchops", done.stderr)


@pytest.mark.parametrize("status", [0, 7, 255, *[0xC000013A] * (sys.platform == "win32")])
def test_arguments_streams_and_status_pass_through(status):
    text = "import sys; print(ascii(sys.argv[1:]), input(), {'torch', 'torchops'} & {*sys.modules})"
    arguments = ["--report", "a b", "", "--", 'say "é" \\', "%PATH%"]
    signed = status - (status >> 31 << 32)
    command = sys.executable, "-c", f"{text}; exit({signed})", *arguments
    done = python(*RUN, *command, input="in", check=False)
    assert (done.returncode, done.stdout) == (status, f"{arguments!a} in set()\n")
    assert re.fullmatch(r"torchops run took over no call: no process .*\n", done.stderr)


def test_a_missing_command():
    done = python(*RUN, "no-such-command", check=False)
    assert (done.returncode, done.stdout) == (127, "")
    assert done.stderr == "torchops run: no-such-command: command not found\n"


def test_a_script_on_the_path(tmp_path):
    if sys.platform == "win32":
        (tmp_path / "greet.bat").write_text("@echo hello %1\n")
    else:
        (tmp_path / "greet").write_text('echo hello "$1"')  # with no first line
        (tmp_path / "greet").chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    assert python(*RUN, "greet", "you", env=env).stdout == "hello you\n"


def test_killing_the_launcher_ends_the_command():
    if sys.platform == "darwin":
        pytest.skip("macOS cannot pass SIGKILL on")
    home = os.path.dirname(os.path.dirname(sys.modules["torchops"].__file__))
    command = sys.executable, "-uc", "import time; time.sleep(0.5); print('ready'); time.sleep(600)"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, *RUN, *command], cwd=home, text=True, **pipes
    ) as launcher:
        assert launcher.stdout.readline() == "ready\n"
        launcher.kill()
        assert launcher.communicate(timeout=60)[0] == ""
