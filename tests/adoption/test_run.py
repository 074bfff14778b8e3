"""`torchops run` reaches every process of a command, and stays out of its way."""

import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import venv
from pathlib import Path

import pytest

import torchops
from adoption.models import python

HOME = Path(torchops.__file__).parents[1]
RUN = "-m", "torchops", "run"


def run(*command, **options):
    return python(*RUN, *command, **options)


def program(folder, text, name="program.py"):
    (folder / name).write_text(textwrap.dedent(text))
    return folder / name


def test_every_kind_of_child_is_reached_and_reported(tmp_path):
    script = program(
        tmp_path,
        """
        import multiprocessing, os, sys, threading, torch

        def work(width, *_):
            torch.conv3d(torch.ones(1, 1, 1, 1, width), torch.ones(1, 1, 1, 1, 1))
            return width

        if __name__ == "__main__":
            work(11)
            with multiprocessing.get_context("spawn").Pool(1) as pool:  # which kills its worker
                pool.map(work, [12, 12])
            fork = multiprocessing.get_context("fork")
            for kind, width in (fork.Process, 13), (threading.Thread, 14):
                (child := kind(target=work, args=[width])).start()
                child.join()
            options = {"num_workers": 1, "multiprocessing_context": fork, "collate_fn": work}
            print(*torch.utils.data.DataLoader([15, 11], None, **options))
        """,
    )
    done = run("--report", "sh", "-c", f"{sys.executable} {script}; echo end")
    assert done.stdout == "15 11\nend\n"
    rows = re.findall(r"(\d+)  conv3d +1x1x1x1x(\d+),.* torchops", done.stderr)
    assert {int(width): int(count) for count, width in rows} == {11: 2, 12: 2, 13: 1, 14: 1, 15: 1}
    assert "Overriding" not in done.stderr


def test_torchrun(tmp_path):
    script = program(tmp_path, "import torch; torch.nn.LSTM(2, 3)(torch.ones(4, 2))")
    launcher = sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    done = run("--report", *launcher, "--local-addr=127.0.0.1", script)
    assert re.search(r" 2  lstm .* torchops", done.stderr)


@pytest.mark.parametrize("first", ["torch", "torchops"])
def test_it_is_silent_once_a_call_is_reached(first):
    text = f"import {first}, torch; torch.conv3d(*torch.ones(2, *[1] * 5)); print(torch.__loader__)"
    done = run(sys.executable, "-W", "error::UserWarning", "-c", text)
    assert (done.stderr, "SourceFileLoader" in done.stdout) == ("", True)


def test_it_names_the_likely_cause_otherwise():
    done = run(sys.executable, "-c", "import torch")
    assert re.fullmatch(r"torchops run took over no call: it made no call .*\n", done.stderr)


def test_the_launcher_does_not_import_torch():
    imported = python("-X", "importtime", *RUN, "true").stderr
    assert "torchops_launch.command" in imported
    assert not re.search(r"\| +torch$", imported, re.MULTILINE)


def test_importing_torch_alone_loads_nothing_of_ours():
    assert "torchops" not in python("-c", "import sys, torch; print(*sys.modules)").stdout


def test_a_command_that_cannot_start():
    done = run(os.devnull, check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (126, "", 1)
    assert os.devnull in done.stderr


def test_the_programs_own_settings_stay_in_force(tmp_path):
    program(tmp_path, "import sys; sys.customised = True", "sitecustomize.py")
    text = "import sys, torch; print(sys.customised, sys.path, torch.get_num_threads())"
    env = {**os.environ, "PYTHONPATH": f"{tmp_path}{os.pathsep}{HOME}", "OMP_NUM_THREADS": "1"}
    assert run(sys.executable, "-c", text, env=env).stdout == python("-c", text, env=env).stdout


def test_another_environment_is_left_alone(tmp_path):
    venv.create(tmp_path / "other")
    [site] = tmp_path.glob("other/lib/*/site-packages")
    program(site, "", "torch.py")
    done = run(
        tmp_path / "other/bin/python", "-c", "import sys, torch; print('torchops' in sys.modules)"
    )
    assert done.stdout == "False\n"
    is_installed = (HOME / "torchops.pth").exists()  # and then nothing of ours even starts there
    assert ("no process" if is_installed else "python, which has a torch of its own") in done.stderr


def started(text):
    command = sys.executable, *RUN, sys.executable, "-uc", textwrap.dedent(text)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    launcher = subprocess.Popen(command, cwd=HOME, start_new_session=True, **options)
    assert launcher.stdout.readline() == "ready\n"
    return launcher


def test_each_signal_arrives_once():
    text = """
        import signal
        numbers = signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        print("ready")
        while (number := signal.sigwait(numbers)) != signal.SIGTERM:
            print(number.name)
    """
    with started(text) as launcher:
        for send, number in (os.killpg, signal.SIGUSR1), (os.kill, signal.SIGUSR2):
            send(launcher.pid, number)
            assert launcher.stdout.readline() == f"{number.name}\n"
        launcher.terminate()
        assert (launcher.stdout.read(), launcher.wait()) == ("", 0)


def test_a_fatal_signal_ends_both():
    with started("import time; print('ready'); time.sleep(600)") as launcher:
        launcher.terminate()
        assert (launcher.communicate(timeout=60)[0], launcher.returncode) == ("", -signal.SIGTERM)


def test_an_unbuilt_clone_does_not_hide_the_installed_package(tmp_path):
    shutil.copytree(HOME / "torchops", tmp_path / "torchops", ignore=shutil.ignore_patterns("*.so"))
    done = python("-c", "import torchops; print(torchops.nn.__file__)", cwd=tmp_path)
    assert done.stdout.startswith(str(HOME))
