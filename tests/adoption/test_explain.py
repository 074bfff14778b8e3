"""`torchops.explain`: what it sees, what it says, and that it changes nothing."""

import copy
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import torchops
from adoption.models import LipReader, batch, with_gradients
from sample import assert_same_bits, kernels
from torchops import _C, accelerate, explain
from torchops.routing.counterparts import COUNTERPARTS


def network():
    layers = nn.Conv3d(2, 8, 3, padding=1), nn.InstanceNorm3d(8, affine=True), nn.PReLU()
    layers += nn.GroupNorm(2, 8), nn.BatchNorm3d(8), nn.GELU(), nn.MaxPool3d(2)
    return nn.Sequential(*layers, nn.Upsample(None, 2, "trilinear"), nn.Upsample(None, 2))


def both_passes(*ops):
    return {op + suffix for op in ops for suffix in ("", "_backward")}


VOLUME_OPS = both_passes("volume_norm", "prelu", "gelu", "max_pool3d")


def explained(call, *args):
    with explain() as report:
        call(*args)
    return report.calls


def test_a_row_for_each_kind_of_call():
    x, weight = torch.randn(1, 16, 12, 12, 12), torch.randn(16, 16, 3, 3, 3, requires_grad=True)
    with explain() as report:
        for _ in range(3):
            output = torchops.conv3d(x, weight, algorithm="winograd")
        output.sum().backward()
    rows = {call.op: call for call in report.calls}
    assert {op: call.count for op, call in rows.items()} == {"conv3d": 3, "conv3d_weight": 1}
    assert rows["conv3d"].shapes == "1x16x12x12x12, 16x16x3x3x3 float32"
    for call in report.calls:
        assert (call.ran, call.reason) == ("torchops", "")
        assert re.fullmatch(rf"winograd F\([24x]+,[3x]+\) {_C.isa()}", call.kernel)
    assert report.calls[0].seconds >= report.calls[1].seconds > 0
    headline, header, *lines = str(report).splitlines()
    assert re.match(r"torchops ran \d+% of .* s\. PyTorch ran 0%", headline)
    assert [line[header.index("op") :].split()[0] for line in lines] == list(rows)


def test_a_stock_model_is_told_what_to_change():
    calls = explained(with_gradients, network(), torch.randn(1, 2, 8, 8, 8))
    assert {call.op for call in calls} == VOLUME_OPS | both_passes("conv3d", "upsample3d")
    assert all(call.ran == "pytorch" and "use accelerate(model)" in call.reason for call in calls)


def test_an_accelerated_model_is_all_ours():
    calls = explained(with_gradients, accelerate(network()), torch.randn(1, 2, 32, 32, 16))
    assert {call.op for call in calls} == VOLUME_OPS | {"conv3d", "conv3d_weight", "upsample3d"}
    assert {call.ran for call in calls} == {"torchops"}


@pytest.mark.parametrize("way", [accelerate, torchops.accelerated()], ids=["swapped", "context"])
def test_both_passes_get_the_rules_reason(way):
    model = network()
    run = way(model) if way is accelerate else way(model.forward)
    calls = explained(lambda: run(torch.randn(1, 2, 4, 4, 4)).sum().backward())
    theirs = [call for call in calls if call.ran == "pytorch"]
    assert {call.op for call in theirs} == VOLUME_OPS | both_passes("upsample3d")
    assert all("so small a volume" in call.reason for call in theirs)


def test_a_reason_stays_with_its_own_call():
    x = torch.randn(1, 8, 32, 32, 32)
    with explain() as report:
        torchops.nn.GELU()(x[0])  # no volume, and so no row
        F.gelu(x)
        torchops.nn.GELU("tanh")(x.double())
        torchops.nn.Upsample(3)(x[0])
        F.interpolate(x.half(), 3)
        torchops.nn.MaxPool3d(2, return_indices=True)(x.bfloat16())
    reasons = {call.shapes.split()[-1]: call.reason for call in report.calls}
    assert "never reached" in reasons.pop("float32")
    assert "never reached" in reasons.pop("float16")
    assert reasons.pop("bfloat16") == "our layer has no return_indices"
    assert reasons == {"float64": "our GELU is the exact one"}


@pytest.mark.parametrize("swapped", [False, True])
def test_sequences(swapped):
    model = accelerate(LipReader()) if swapped else LipReader()
    ran = {call.op: call.ran for call in explained(with_gradients, model, *batch())}
    assert ran.keys() >= {"conv3d", "lstm", *both_passes("ctc_loss")}
    assert set(ran.values()) == {"torchops" if swapped else "pytorch"}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", ["LSTM", "LSTMCell"])
def test_a_stock_lstm_is_one_call(name, mode):
    layer = getattr(nn, name)(3, 4)
    with mode():
        [call] = explained(layer, torch.randn(5, 3))
    assert (call.op.replace("_", ""), call.ran, call.count) == (name.lower(), "pytorch", 1)


def test_fft_conv_names_its_tiles_or_its_reason():
    x, weight = torch.randn(1, 2, 500), torch.randn(2, 2, 31, requires_grad=True)

    def run(method):
        return explained(lambda: torchops.fft_conv(x, weight, method=method).sum().backward())

    assert {call.op for call in run("fft")} == both_passes("fft_conv")
    assert all(re.match(r"fft \d+, ", call.kernel) for call in run("fft"))
    reasons = {call.op: call.reason for call in run("direct")}
    assert reasons == dict.fromkeys(both_passes("fft_conv"), 'method="direct" was asked for')
    assert not explained(F.conv1d, x[..., 1:], weight)


def test_an_op_that_hands_over_inside_is_pytorchs():
    x, weight = torch.randn(1, 2, 50), torch.randn(2, 2, 3)
    options = [1], [0], [0], [1], 1, "direct", False, 0, 0
    [call] = explained(torch.ops.torchops.fft_conv, x, weight, None, *options)
    assert (call.op, call.ran, call.reason) == (
        "fft_conv",
        "pytorch",
        'method="direct" was asked for',
    )


def test_every_thread_counts():
    x, started = torch.randn(1, 1, 4, 4, 4), threading.Barrier(3)

    def work(_):
        started.wait()
        for _ in range(20):
            torchops.gelu(x), F.max_pool3d(x, 2)

    with ThreadPoolExecutor(3) as pool, explain() as report:
        list(pool.map(work, range(3)))
    counts = {(call.op, call.ran): call.count for call in report.calls}
    assert counts == {("gelu", "torchops"): 60, ("max_pool3d", "pytorch"): 60}


def test_blocks_may_end_while_another_thread_is_in_a_call():
    """A freed watcher would crash it: glibc is told to overwrite what is freed."""
    code = """if True:
        import time, torch, torchops
        from concurrent.futures import ThreadPoolExecutor
        conv, x, busy = torch.nn.Conv3d(2, 2, 1), torch.randn(1, 2, 2, 2, 2), True
        def work():
            while busy:
                conv(x), torchops.gelu(x)
        job = ThreadPoolExecutor().submit(work)
        try:
            for _ in range(60):
                with torchops.explain():
                    time.sleep(0.001)
        finally:
            busy = False
        job.result()
    """
    settings = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0", "MALLOC_PERTURB_": "165"}
    folder = Path(torchops.__file__).parents[1]
    subprocess.run([sys.executable, "-c", code], cwd=folder, env=os.environ | settings, check=True)


def test_a_backward_pass_alone_claims_no_reason():
    output = torchops.nn.GELU()(torch.randn(1, 1, 2, 2, 2, requires_grad=True))
    [call] = explained(output.sum().backward)
    assert call.reason == "PyTorch ran its forward pass"


def test_blocks_nest_and_end_even_by_an_error():
    x = torch.randn(1, 1, 2, 2, 2)
    before = [torch._C._dispatch_dump(f"aten::{name}") for name in COUNTERPARTS]
    with explain() as outer:
        torchops.gelu(x)
        with pytest.raises(ValueError, match="gelu"), explain() as inner:  # noqa: PT012
            torchops.gelu(x)
            torchops.gelu(x[0])
        torchops.gelu(x)
    torchops.gelu(x)
    assert [report.calls[0].count for report in (outer, inner)] == [3, 1]
    assert [torch._C._dispatch_dump(f"aten::{name}") for name in COUNTERPARTS] == before


def test_a_block_without_such_calls_says_so():
    with explain() as report:
        F.gelu(F.conv2d(torch.randn(1, 1, 4, 4), torch.randn(1, 1, 3, 3)))
    assert (report.calls, "ran nothing" in str(report)) == ([], True)


def counted(model, x):
    with FlopCounterMode(display=False) as counter:
        return model(x), torch.tensor(counter.get_total_flops())


ROUTES = {
    "gradients": with_gradients,
    "func.grad": lambda model, x: torch.func.grad(lambda x: model(x)[0].square().sum())(x),
    "autocast": lambda model, x: torch.autocast("cpu")(model)(x.double()),
    "a dispatch mode": counted,
    "export": lambda model, x: torch.export.export(model, (x,)).module()(x),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("name", ["Conv3d", "LSTM"])
def test_it_changes_no_result(name, swapped, route):
    model, shape = (
        (nn.LSTM(3, 4), (5, 2, 3)) if name == "LSTM" else (network()[:4], (1, 2, 4, 4, 4))
    )
    model = (accelerate(model) if swapped else model).double()
    run = partial(ROUTES[route], model, torch.randn(shape).double())
    with explain() as report:
        actual = run()
    assert_same_bits(actual, run())
    assert report.calls


def test_a_compiled_model_is_seen_and_not_compiled_again():
    model = accelerate(nn.Sequential(nn.Conv3d(2, 8, 3), nn.GELU()))
    x = torch.randn(1, 2, 8, 8, 8)
    compiled = torch.compile(copy.deepcopy(model), backend="aot_eager", fullgraph=True)
    compiled(x)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert kernels(compiled, x) == kernels(model, x)
