"""Long training with changing shapes leaves memory flat."""

import ctypes
import gc
import random
import sys

import pytest
import torch

import declared
import torchops


class HeapFigures(ctypes.Structure):
    """glibc's struct mallinfo2."""

    _fields_ = [
        ("_sizes", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("_unused", ctypes.c_size_t * 2),
        ("in_use", ctypes.c_size_t),
        ("_free", ctypes.c_size_t * 2),
    ]


@pytest.fixture
def held():
    """Bytes of the heap, and Python objects."""
    process = ctypes.CDLL(None)
    if not hasattr(process, "mallinfo2") or hasattr(process, "__asan_init"):
        pytest.skip("needs glibc's own allocator")
    process.mallinfo2.restype = HeapFigures

    def measure():
        gc.collect()
        heap = process.mallinfo2()
        return heap.mapped + heap.in_use, sys.getallocatedblocks()

    return measure


def assert_flat(held, step, warm_steps, steps):
    for _ in range(warm_steps):
        step()
    bytes_before, objects_before = held()
    for _ in range(steps):
        step()
    bytes_after, objects_after = held()
    # Less than one tensor's header, and one Python object, per step.
    assert bytes_after - bytes_before < steps * 128
    assert objects_after - objects_before < steps


def test_every_op_keeps_nothing(held):
    def step():
        for call in declared.calls():
            call()

    assert_flat(held, step, 150, 100)  # the first fill the interpreter's own caches


def test_plans_for_ever_new_sizes_do_not_pile_up(held):
    sizes = random.Random(0)

    def step():
        shapes = (1, 1, sizes.randint(20, 400)), (1, 1, sizes.randint(2, 20))
        leaves = [torch.randn(shape, requires_grad=True) for shape in shapes]
        torchops.fft_conv(*leaves, method="fft").sum().backward()

    assert_flat(held, step, 1500, 2000)  # the first fill the cache
