"""The benchmarks' own checks, their pages and their fits. Nothing here is timed."""

from functools import partial
from itertools import islice

import pytest
import torch

import torchops
from torchops import _C

pages = pytest.importorskip("benchmarks.pages")  # an installed package lacks them


def test_the_pages_show_the_data():
    for path, text in pages.texts():
        assert path.read_text("utf-8") == text, "run `python -m benchmarks.pages`"


def test_a_table_that_was_not_measured_keeps_its_figures(monkeypatch, tmp_path):
    from benchmarks import table

    monkeypatch.setattr(table, "DATA", tmp_path)
    monkeypatch.setattr(pages, "draw", lambda: None)

    def measured(title, time):
        return table.Table(title, {"ms": table.TIME}, [[[time, 0.05]]], machine="this")

    pages.record("page", "abc", [measured("a", 1), measured("b", 2), measured("c", 3)])
    pages.record("page", "ba", [measured("a", 12.345678)])
    assert table.load("page") == [measured("b", 2), measured("a", 12.346)]
    assert "| 12.3 ± 5% |" in pages.markdown(table.load("page")[1])


@pytest.mark.parametrize("wrong", [1.001, torch.nan])
def test_a_wrong_result_fails_its_row(wrong):
    from benchmarks import harness

    x = torch.randn(100)
    with pytest.raises(AssertionError, match="relative error"):
        harness.verify(harness.Case(lambda: [x, x * wrong], {"peer": lambda: [x, x]}))


def test_pytorch_is_not_timed_against_itself():
    from benchmarks import harness

    pool, x = torchops.nn.MaxPool3d(2), torch.randn(1, 8, 32, 32, 32)
    last = x.to(memory_format=torch.channels_last_3d)
    assert not harness.is_handed_over(harness.Case(partial(pool, x)))
    assert harness.is_handed_over(harness.Case(partial(pool, last)))


def test_the_search_keeps_only_changes_that_pay():
    from benchmarks.fit import search

    def time_of(costs):
        return 1 + abs(costs["far"] - 4) + 1e-3 * costs["idle"]

    assert search({"far": 1, "idle": 1}, time_of, rounds=3) == {"far": 4, "idle": 1}


def test_each_table_of_costs_steers_its_planner():
    from benchmarks.fit import Problem, fft_conv
    from benchmarks.harness import Case

    volume, signal = torch.randn(1, 32, 16, 16, 16), torch.randn(4, 16, 4096)
    conv3d = partial(torchops.conv3d, volume, torch.randn(32, 32, 3, 3, 3))
    by_fft = partial(torchops.fft_conv, signal, torch.randn(16, 16, 257))
    lstm = partial(torchops.lstm, torch.randn(1, 1, 64), torch.randn(64, 16))
    for call, update, changes in [
        (conv3d, _C.conv3d_costs, {"winograd_setup": 1e12}),
        (by_fft, fft_conv.update, {"call": 1e12}),
        (lstm, _C.lstm_costs, {"most_rows": 0}),
    ]:
        problem = Problem(Case(call), update, start := update({}))
        try:
            assert problem.plan(start | changes) != problem.plan(start)
        finally:
            assert update(start) == start


def test_sweeps_repeat_and_their_first_calls_are_right():
    from benchmarks import bench_sweep, harness

    for sweep in bench_sweep.SUITES:
        assert list(islice(sweep.calls(), 20)) == list(islice(sweep.calls(), 20))
        for arguments in islice(sweep.calls(), 4 * harness.installed(sweep.needs)):
            case = sweep.case(arguments)
            if not harness.is_handed_over(case):
                with torch.set_grad_enabled(case.grad):
                    harness.verify(case)
