"""A swapped layer's results have stock's strides and dtypes, however ambiguous its input is."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

import torchops
from sample import leaves

pytestmark = pytest.mark.filterwarnings("ignore:.*oneDNN", "ignore:.*padding='same'")
SIZES = st.sampled_from([1, 1, 2, 3])


@st.composite
def permuted(draw, shape):
    """Any order of the axes in memory, channels-last most often."""
    last = [0, *range(2, len(shape)), 1] if len(shape) == 5 else [*range(1, len(shape)), 0]
    order = draw(st.just(last) | st.permutations(range(len(shape))))
    return torch.randn([shape[axis] for axis in order]).permute(
        *torch.tensor(order).argsort().tolist()
    )


def traits(results):
    """The stride of an axis of size 1 reaches no element, but tells PyTorch's ops a format."""
    return [(t.dtype, t.shape, t.stride()) for t in leaves(results)]


def assert_like_stock(stock, autocast, *inputs):
    with torch.autocast("cpu", enabled=autocast):
        expected = traits(stock(*inputs))
        assert traits(torchops.accelerate(copy.deepcopy(stock))(*inputs)) == expected
        with torchops.accelerated():
            assert traits(stock(*inputs)) == expected


@settings(max_examples=400)
@given(st.data(), st.booleans(), st.sampled_from([torch.float32, torch.float64]))
def test_convolutions(data, autocast, dtype):
    kind = data.draw(st.sampled_from([nn.Conv3d, nn.ConvTranspose3d]))
    groups, kernel = data.draw(st.sampled_from([1, 1, 2])), data.draw(st.sampled_from([1, 3, 4]))
    inputs, outputs = (groups * data.draw(SIZES) for _ in range(2))
    padding = kernel // 2 if kind is nn.Conv3d else 0
    stock = kind(inputs, outputs, kernel, data.draw(SIZES), padding, groups=groups, dtype=dtype)
    if data.draw(st.booleans()):
        stock.to(memory_format=torch.channels_last_3d)
    batch = data.draw(st.sampled_from([(), (1,), (2,)]))
    x = data.draw(permuted([*batch, inputs, *(data.draw(SIZES) for _ in range(3))]))
    assert_like_stock(stock, autocast, x.to(dtype))


def test_a_single_channel_that_was_permuted_to_the_front():
    x = torch.randn(6, 6, 6, 1).permute(3, 0, 1, 2)[None]
    for layer in torchops.accelerate(nn.Conv3d(1, 4, 3)), torchops.nn.Conv3d(1, 4, 3):
        assert layer(x).view(1, -1).shape == (1, 256)


def test_a_function_can_be_told_the_format():
    x, weight = torch.randn(1, 2, 3, 3, 3), torch.randn(2, 2, 1, 1, 1)
    for function in torchops.conv3d, torchops.conv_transpose3d:
        assert function(x, weight, memory_format=torch.channels_last_3d).stride(1) == 1
        with pytest.raises(ValueError, match="memory_format must be"):
            function(x, weight, memory_format=torch.channels_last)


@settings(max_examples=200)
@given(st.data(), st.booleans(), st.sampled_from(["padded", "packed", "unbatched"]))
def test_lstms(data, autocast, form):
    if autocast and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        autocast = form == "packed"  # PyTorch's other forms then fail
    flags = {name: data.draw(st.booleans()) for name in ("batch_first", "bidirectional", "bias")}
    stock = nn.LSTM(
        data.draw(SIZES), 3, data.draw(SIZES), proj_size=data.draw(st.integers(0, 2)), **flags
    )
    frames, batch = data.draw(SIZES), (data.draw(SIZES),) * (form != "unbatched")
    shape = [*batch, frames] if stock.batch_first else [frames, *batch]
    x = data.draw(permuted([*shape, stock.input_size]))
    x = x.bfloat16() if autocast and data.draw(st.booleans()) else x
    if form == "packed":
        lengths = [data.draw(st.integers(1, frames)) for _ in range(*batch)]
        x = pack_padded_sequence(x, lengths, stock.batch_first, enforce_sorted=False)
    count = stock.num_layers * (1 + stock.bidirectional)
    state = tuple(data.draw(permuted([count, *batch, size])) for size in (stock.proj_size or 3, 3))
    assert_like_stock(stock, autocast, x, data.draw(st.sampled_from([None, state])))


@pytest.mark.parametrize("size", [1, 2])
def test_compiled_and_exported_layers_too(size):
    stock, x = nn.Conv3d(size, 4, 3), torch.randn(size, 6, 6, 6, size).permute(0, 4, 1, 2, 3)
    ours = torchops.accelerate(copy.deepcopy(stock))
    program = torch.export.export(ours, (x,))
    assert "convolution" not in program.graph_module.code
    for model in torch.compile(ours, backend="aot_eager", fullgraph=True), program.module():
        assert traits(model(x)) == traits(stock(x))
