"""The benchmarks' own arithmetic, and that every sweep makes calls which give the right result."""

from itertools import islice

import pytest
import torch

cores = pytest.importorskip("benchmarks.cores")  # an installed package lacks them


def test_a_plan_hands_queued_tasks_to_whoever_is_free():
    plan = cores.Plan(serial=1, loops=[([2, 2], []), ([0, 0], [3, 1, 1, 1])])
    assert plan.parallel == 10
    assert plan.tasks == 2
    assert plan.duration == pytest.approx(1 + 2 + 3 + 2 * cores.LOOP_COST)


def test_sweeps_repeat_and_their_first_calls_are_right():
    from benchmarks import bench_sweep, harness

    for sweep in bench_sweep.SUITES:
        assert list(islice(sweep.calls(), 20)) == list(islice(sweep.calls(), 20))
        for arguments in islice(sweep.calls(), 4 * harness.installed(sweep.needs)):
            case = sweep.case(arguments)
            with torch.set_grad_enabled(case.grad):
                harness.verify(case)
