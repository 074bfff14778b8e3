"""`make gpu-verdict`, rehearsed on the CPU, and what it does when a stage goes wrong."""

import os
import subprocess
import sys

import pytest

import gpu
from benchmarks.verdict.__main__ import give_verdict
from benchmarks.verdict.jobs import ROOT, Job
from benchmarks.verdict.stages import Stage, stages


def make(folder, *settings):
    command = ["make", "gpu-verdict", f"VENV={sys.prefix}", f"OUT={folder}", *settings]
    environment = os.environ | {"TORCHOPS_WERROR": "1"}  # as `make build`, or all would rebuild
    status = subprocess.run(command, cwd=ROOT, env=environment).returncode
    return status, (folder / "verdict.md").read_text()


def test_rehearsal(tmp_path):
    status, verdict = make(tmp_path, "DEVICE=cpu")
    assert status == 0, verdict
    for stage in stages("cpu"):
        assert f"| {stage.name} | passed |" in verdict
    for expected in "torch 2.", "Commit: ", "### CTC loss", "Geometric mean", "speed-up on 2":
        assert expected in verdict


@pytest.mark.skipif(gpu.AVAILABLE, reason="needs a machine without a GPU")
def test_one_stage_alone_does_not_pass_without_a_gpu(tmp_path):
    status, verdict = make(tmp_path, "STAGES=self-check")
    assert status != 0
    assert "| self-check | FAILED |" in verdict
    assert "| contract |" not in verdict


def script(name, code):
    return Job(name, [sys.executable, "-c", code], shown=True)


def test_a_crash_or_a_hang_loses_no_other_result(tmp_path):
    jobs = [
        script("crash", "import os; print('FAILED test_x'); os.abort()"),
        script(
            "hang", "import signal as s; s.signal(s.SIGINT, s.SIG_IGN); print('half'); s.pause()"
        ),
        Job("absent", ["no-such-program"]),
        script("sound", "print('2.00x')"),
    ]
    later = script("later", f"print('| first | FAILED' in open('{tmp_path}/verdict.md').read())")
    chosen = [Stage("first", 100, jobs, seconds_per_job=2), Stage("second", 100, [later])]
    assert not give_verdict(chosen, "cpu", tmp_path, 200)
    verdict = (tmp_path / "verdict.md").read_text()
    assert "## crash: exit status -6\n\n```text\nFAILED test_x\n" in verdict
    assert "## hang: stopped after 2 s\n\n```text\nhalf\n" in verdict
    assert "## absent: not run" in verdict
    assert "## sound: passed\n\n2.00x" in verdict
    assert "## later: passed\n\nTrue" in verdict


@pytest.mark.parametrize(
    ("build", "seconds", "expected"),
    [("exit(1)", 100, "| next | NOT RUN |"), ("pass", 0, "not run, for lack of time")],
)
def test_an_unrun_stage_fails(tmp_path, build, seconds, expected):
    chosen = [Stage("build", 50, [script("a", build)]), Stage("next", 50, [script("b", "pass")])]
    assert not give_verdict(chosen, "cpu", tmp_path, seconds)
    assert expected in (tmp_path / "verdict.md").read_text()
