"""Hypothesis strategies for strided and broadcast tensors, and the dtypes that slices can have."""

import torch
from hypothesis import strategies as st

OTHER_DTYPES = [
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
    torch.complex64,
    torch.complex128,
]


def whole_numbers(*shape, dtype=torch.float64):
    """Small, so that their sums are exact in any order."""
    parts = torch.randint(-3, 4, (2, *shape)).double()
    return (torch.complex(*parts) if dtype.is_complex else parts[0].long()).to(dtype)


@st.composite
def strided(draw, tensor):
    """The same values, with the axes stored in any order and with gaps."""
    order = draw(st.permutations(range(tensor.dim())))
    steps = [draw(st.integers(1, 2)) for _ in order]
    storage = tensor.new_zeros([tensor.size(a) * s for a, s in zip(order, steps, strict=True)])
    view = storage[tuple(slice(None, None, step) for step in steps)]
    return view.permute([order.index(axis) for axis in range(tensor.dim())]).copy_(tensor)


@st.composite
def broadcastable(draw, shape):
    """A tensor that broadcasts to `shape`."""
    kept = shape[draw(st.integers(0, len(shape))) :]
    return draw(strided(whole_numbers(*(draw(st.sampled_from([size, 1])) for size in kept))))
