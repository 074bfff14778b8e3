"""Long training with changing shapes leaves memory flat."""

import ctypes
import gc
import random
import sys

import pytest

from every_op import step_through_every_op


class HeapFigures(ctypes.Structure):
    """glibc's struct mallinfo2."""

    _fields_ = [
        ("_sizes", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("_unused", ctypes.c_size_t * 2),
        ("in_use", ctypes.c_size_t),
        ("_free", ctypes.c_size_t * 2),
    ]


def test_thousands_of_steps_keep_nothing():
    process = ctypes.CDLL(None)
    if not hasattr(process, "mallinfo2") or hasattr(process, "__asan_init"):
        pytest.skip("needs glibc's own allocator")
    process.mallinfo2.restype = HeapFigures
    sizes = random.Random(0)

    def held_after(steps):
        for _ in range(steps):
            step_through_every_op(sizes.randint(2, 40), sizes.randint(1, 5), sizes.randint(2, 12))
        gc.collect()
        heap = process.mallinfo2()
        return heap.mapped + heap.in_use, sys.getallocatedblocks()

    bytes_before, objects_before = held_after(1500)  # enough to fill fft_conv's cache of plans
    bytes_after, objects_after = held_after(2000)
    # Less than one tensor's header, and one Python object, per step.
    assert bytes_after - bytes_before < 2000 * 128
    assert objects_after - objects_before < 2000
