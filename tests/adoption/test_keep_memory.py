"""The pages of freed tensors serve new ones, within a limit, and change no result."""

import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn

import torchops
from torchops import memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs mremap")
MB = 1 << 20


def block(megabytes, value=1):
    return torch.full((int(megabytes * MB),), value, dtype=torch.uint8)


@pytest.fixture(autouse=True)
def empty_pool(monkeypatch):
    monkeypatch.setattr(memory, "_limit_was_chosen", False)
    torchops.keep_memory()
    torchops.release_memory()
    yield
    torchops.keep_memory(0)
    torchops.release_memory()


def released(megabytes):
    """Whether that many come back, give or take the pages shared with other tests' tensors."""
    return megabytes - 4 <= torchops.release_memory() / MB <= megabytes + 2


def test_a_freed_block_serves_the_next_tensor():
    address = block(20).data_ptr()
    assert block(20).data_ptr() == address
    assert released(20)
    assert torchops.release_memory() == 0


def test_it_never_holds_more_than_was_once_in_use():
    kept = [block(20) for _ in range(4)]
    del kept[::2]  # leaves two gaps, each too short for the next tensor
    kept.append(block(40, 2))
    assert torchops.release_memory() == 0
    assert [(t.min(), t.max()) for t in kept] == [(1, 1), (1, 1), (2, 2)]
    del kept
    torchops.release_memory()
    for megabytes in (6, 30, 12.3, 32, 4):
        block(megabytes)
    assert released(32)


def test_blocks_of_any_size_keep_their_contents():
    chance, kept = random.Random(0), {}
    for turn in range(300):
        slot = chance.randrange(12)
        if slot in kept:
            tensor, value = kept.pop(slot)
            assert tensor.min() == tensor.max() == value
            del tensor
        else:
            kept[slot] = block(chance.uniform(0.2, 3) ** 2, turn % 256), turn % 256
        if turn % 50 == 0:
            torchops.release_memory()


@pytest.mark.parametrize(("limit", "kept"), [(0, 0), (8 * MB, 8 * MB), (9 * MB, 8 * MB)])
def test_the_limit_holds(limit, kept):
    torchops.keep_memory(limit)
    tensors = [block(6) for _ in range(5)]
    del tensors
    assert torchops.release_memory() == kept


def test_small_tensors_are_left_to_pytorch():
    tensors = [block(0.2) for _ in range(50)]
    del tensors
    assert torchops.release_memory() == 0


def test_tensors_outlive_every_change_of_the_pool():
    torchops.keep_memory(0)
    before = block(8, 3)
    torchops.keep_memory()
    during = block(8, 4)
    torchops.keep_memory(0)
    torchops.release_memory()
    for tensor, value in ((before, 3), (during, 4)):
        assert tensor.resize_(20 * MB)[: 8 * MB].eq(value).all()


def test_threads_never_share_a_block():
    def fill_and_check(value):
        return all(block(4 + 2 * (turn % 3), value).numpy().min() == value for turn in range(10))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(fill_and_check, range(4)))


def test_stock_ops_give_the_same_bits_on_used_pages():
    conv, volume = nn.Conv3d(8, 16, 3, padding=1), torch.randn(2, 8, 32, 32, 32)
    torchops.keep_memory(0)
    expected = conv(volume), conv(volume).to_mkldnn().to_dense()
    torchops.keep_memory()
    block(64, 255)  # NaNs
    assert all(map(torch.equal, expected, (conv(volume), conv(volume).to_mkldnn().to_dense())))


def test_kernels_draw_their_scratch_from_it():
    input, weight = torch.randn(1, 256, 2, 4, 4), torch.randn(256, 256, 3, 3, 3)
    torchops.conv3d(input, weight, padding=1, algorithm="direct")  # which packs the weights
    assert torchops.release_memory() >= weight.nbytes - 4 * MB


def test_the_profiler_sees_each_block():
    with torch.profiler.profile(profile_memory=True) as profile:
        block(8)
    assert 8 * MB in {event.cpu_memory_usage for event in profile.events()}


def test_a_failed_allocation_is_pytorchs_error():
    with pytest.raises(RuntimeError, match="can't allocate memory"):
        torch.empty(1 << 60, dtype=torch.uint8)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_has_its_own_tensors_and_keeps_nothing():
    inherited = block(8, 5)
    block(8)
    if (child := os.fork()) == 0:
        intact = inherited.numpy().min() == 5
        inherited.numpy().fill(0)
        del inherited
        os._exit(0 if intact and torchops.release_memory() == 0 else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert inherited.min() == 5
    assert released(8)


def printed_by(program):
    start = """
import copy, gc, re, resource, time, torch, torchops
def status(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
def touch(megabytes):
    torch.ones(megabytes << 20, dtype=torch.uint8)
def kept():
    touch(8)
    return torchops.release_memory() >> 20
def wait_until(holds):
    deadline = time.time() + 60
    while not holds() and time.time() < deadline:
        time.sleep(0.01)
    return holds()
"""
    command, folder = [sys.executable, "-c", start + program], Path(torchops.__file__).parents[1]
    return subprocess.check_output(command, cwd=folder, text=True).split()


def test_it_is_on_while_an_accelerated_3d_model_lives_on_the_cpu():
    program = """
def after(model):
    print(kept())
    return model
lstm = after(torchops.accelerate(torch.nn.LSTM(1, 1)))
first = after(torchops.accelerate(torch.nn.Conv3d(1, 1, 1)))
second = copy.deepcopy(first)
after(torchops.restore(first))
after(second.to("meta"))
after(second.to_empty(device="cpu"))
touch(8)
torchops.restore(second)
print(torchops.release_memory(), kept())
torchops.accelerate(first)
del first
gc.collect()
after(torchops.accelerate(torch.nn.Conv3d(1, 1, 1, device="meta")))
torchops.keep_memory(0)
after(torchops.accelerate(second))
torchops.keep_memory()
after(torchops.restore(second))
"""
    assert printed_by(program) == ["0", "8", "8", "0", "8", "0", "0", "0", "0", "8"]


@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_it_maps_only_what_it_uses_and_respects_a_later_limit(limit):
    field = {"RLIMIT_AS": "VmSize", "RLIMIT_DATA": "VmData"}[limit]
    program = f"""
torch.set_num_threads(1)
before = status("{field}")
layer = torchops.accelerate(torch.nn.Conv3d(4, 4, 3))
touch(400)
print(status("{field}") - before < 400 + 100)
resource.setrlimit(resource.{limit}, ((before + 600) << 20, -1))
print(layer(torch.ones(1, 4, 32, 32, 32)).shape[-1])
touch(450)
torchops.keep_memory(100 << 20)
touch(90)
touch(450)
"""
    assert printed_by(program) == ["True", "30"]


def test_what_is_kept_makes_way_for_the_rest_of_the_program():
    program = """
torchops.keep_memory()
touch(400)
peak = status("VmRSS")
others = b"1" * (300 << 20)
print(wait_until(lambda: touch(1) or status("VmRSS") < 1.05 * peak), status("VmRSS") > 0.95 * peak)
del others
print(wait_until(lambda: status("VmRSS") < peak - 380))
"""
    assert printed_by(program) == ["True"] * 3


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/pod/job", "pod/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_what_is_kept_fits_a_container(tmp_path, line, file):
    (tmp_path / "groups").write_text(f"5:cpu,cpuacct:/job\n{line}\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / file).parent.mkdir(parents=True)
    program = f"""
from pathlib import Path
from torchops import memory
memory._OWN_GROUPS, memory._ALL_GROUPS = Path("{tmp_path}/groups"), Path("{tmp_path}")
before = status("VmRSS")
Path("{tmp_path / file}").write_text(str((before + 500) << 20))
torchops.keep_memory()
touch(400)
print(wait_until(lambda: touch(1) or status("VmRSS") < before + 150))
"""
    assert printed_by(program) == ["True"]


@pytest.mark.parametrize(
    ("limit", "error"), [(-1, ValueError), (1 << 63, ValueError), ("1 GB", TypeError)]
)
def test_a_bad_limit_is_refused(limit, error):
    with pytest.raises(error, match="keep_memory: limit"):
        torchops.keep_memory(limit)
