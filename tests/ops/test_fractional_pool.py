import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

import torchops
from contract import Contract
from contract.pytorch import RawCalls
from sample import Sample, also_emulated, assert_same_bits, randn
from torchops.reference.fractional_pool import fractional_max_pool2d as reference


def make(channels, heights, widths, factor=1.5):
    rows, columns = (torchops.fractional_edges(sizes, factor) for sizes in (heights, widths))
    input = randn(len(heights), channels, max(heights, default=2), max(widths, default=2))
    return Sample(input=input, row_edges=rows, column_edges=columns)


def with_edges(shape, rows, columns):
    edges = {"row_edges": torch.tensor(rows), "column_edges": torch.tensor(columns)}
    return Sample(input=randn(*shape), **edges)


class TestFractionalPool(Contract):
    op, reference = staticmethod(torchops.fractional_max_pool2d), staticmethod(reference)
    differentiable, discrete = ("input",), ("row_edges", "column_edges")
    autocast_result = torch.float32

    def samples(self):
        for width, factor in itertools.product([2, 9, 17, 18, 32, 33, 34, 67], [1.1, 2]):
            yield make(1, [5, 3], [max(width - 7, 2), width], factor)
        yield with_edges((1, 2, 24, 70), [[2, 17, 18, 22]], [list(range(1, 69, 3))])
        yield with_edges((2, 1, 4, 20), [[1, -1, -1], [0, 1, 3]], [[0, 1, 2], [1, 16, 19]])
        yield with_edges((2, 1, 3, 3), [[-1, -1], [0, 2]], [[0, 1], [-1, -1]])
        yield with_edges((1, 2, 3, 3), [[0]], [[0, 1]])
        yield make(0, [4], [4])
        yield make(2, [], [])

    def small_samples(self):
        return make(2, [4, 3], [3, 5]), with_edges((1, 1, 5, 5), [[1, 4]], [[0, 3, 4]])

    def large_samples(self):
        return make(3, [90, 50, 77], [150, 200, 99]), make(1, [500], [300], 1.2)

    def cuda_samples(self):
        return [make(2, [9, 40], [100, 60])]

    def resized_samples(self):
        return make(2, [6, 8, 4], [17, 5, 9]), make(3, [11, 6], [40, 23]), make(4, [5, 9], [12, 6])

    def padding(self, sample):
        masks, outside = {}, []
        for name, size in zip(self.discrete, sample["input"].shape[2:], strict=True):
            edges, places = sample[name], torch.arange(size)
            masks[name] = (edges < 0).cumsum(1) > 1
            outside.append((places < edges[:, :1]) | (places > edges.amax(1, keepdim=True)))
        return {"input": outside[0][:, None, :, None] | outside[1][:, None, None], **masks}

    def bad_samples(self):
        good = with_edges((1, 2, 4, 30), [[0, 1, 3]], [[0, 2]])
        for changes, error, pattern in [
            ({"input": None}, TypeError, "input must be a tensor"),
            ({"input": randn(2, 4, 4)}, ValueError, r"input must have shape \(B, C, H, W\)"),
            ({"input": good["input"].long()}, ValueError, "input must be float32, .* got int64"),
            ({"row_edges": None}, TypeError, "row_edges must be a tensor"),
            ({"row_edges": [0, 1]}, ValueError, r"row_edges must have shape \(1, M \+ 1\)"),
            ({"row_edges": [[]]}, ValueError, r"got \(1, 0\)"),
            ({"row_edges": [[0, 2, 4]]}, ValueError, r"row_edges\[0, 2\] must be below 4, got 4"),
            ({"row_edges": [[0, 1.5]]}, ValueError, "whole number"),
            ({"column_edges": [[0, 2, 2]]}, ValueError, r"\[0, 2\] must be 1 to 15 more"),
            ({"column_edges": [[0, 16]]}, ValueError, "than the edge before, 0, got 16"),
        ]:
            yield good.but(**changes), error, pattern


def both_passes(pool, input):
    output = pool(input := input.detach().requires_grad_())
    grad = torch.arange(output.numel(), dtype=output.dtype).view(output.shape)
    return output, *torch.autograd.grad(output, input, grad)


@pytest.mark.parametrize("step", [1, 2, 3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_equals_max_pool2d_on_regular_edges_with_ties_and_nans(everywhere, step, dtype):
    values = torch.tensor([math.nan, math.inf, *[-math.inf] * 9, *[0, 1] * 9], dtype=dtype)
    input = values[torch.randint(len(values), (2, 2, 13, 79))]
    edges = [torch.arange(0, size, step).expand(2, -1) for size in input.shape[2:]]
    expected = both_passes(lambda x: F.max_pool2d(x, step + 1, step), input)
    for pool in torchops.fractional_max_pool2d, reference:
        actual = both_passes(lambda x, pool=pool: pool(x, *edges), input)
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def test_an_image_alone_and_in_a_padded_batch_agree(everywhere):
    heights, widths = [9, 14, 2], [50, 21, 37]
    input, rows, columns = make(2, heights, widths).values()
    output = torchops.fractional_max_pool2d(input, rows, columns)
    for b, (height, width) in enumerate(zip(heights, widths, strict=True)):
        edges = [own[b][own[b] >= 0][None] for own in (rows, columns)]
        alone = torchops.fractional_max_pool2d(input[b : b + 1, :, :height, :width], *edges)[0]
        room = 0, output.shape[3] - alone.shape[2], 0, output.shape[2] - alone.shape[1]
        assert torch.equal(F.pad(alone, room), output[b])


@pytest.mark.parametrize("even", [False, True])
@pytest.mark.parametrize("factor", [1.001, 1.2, 2**0.5, 1.5, 2])
def test_edges_follow_the_rule(factor, even):
    sizes = list(range(2, 70))
    edges = torchops.fractional_edges(sizes, factor, even=even)
    assert edges.dtype == torch.int64
    assert edges[-1, -1] == 68
    for size, own in zip(sizes, edges.tolist(), strict=True):
        count = math.ceil(size / factor) - (math.ceil(size / factor) == size)
        steps = sorted(later - earlier for earlier, later in itertools.pairwise(own[: count + 1]))
        assert steps == [1] * (2 * count + 1 - size) + [2] * (size - count - 1)
        assert (own[0], set(own[count + 1 :]) - {-1}) == (0, set())
        assert not even or all(abs(own[k] - k * (size - 1) / count) < 0.51 for k in range(count))


def test_sizes_are_the_same_with_a_gpus_division():
    class ByReciprocal(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func.__name__ in ("div", "__truediv__") and isinstance(args[1], float):
                return args[0] * (1 / args[1])
            return func(*args, **kwargs or {})

    assert math.ceil(21 / 1.4) != math.ceil(21 * (1 / 1.4))
    with ByReciprocal():
        output, sizes = torchops.nn.FractionalMaxPool2d(1.4)(randn(1, 1, 21, 42))
    assert sizes.tolist() == [list(output.shape[2:])]


def test_every_order_of_steps_is_as_likely_and_a_generator_repeats_them():
    def draw():
        generator = torch.Generator().manual_seed(3)
        return torchops.fractional_edges([7] * 6000 + [30], 1.75, generator=generator)[:-1]

    state, edges = torch.get_rng_state(), draw()
    assert torch.equal(draw(), edges)
    assert torch.equal(torch.get_rng_state(), state)
    counts = edges.unique(dim=0, return_counts=True)[1]
    assert counts.tolist() == pytest.approx([1000] * 6, abs=120)


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda: torchops.fractional_edges([4], 1), "factor must be above 1 and at most 2"),
        (lambda: torchops.fractional_edges([4, 1], 1.5), "sizes must be whole, from 2 .* got 1"),
        (lambda: torchops.fractional_edges([4.5], 1.5), "got 4.5"),
        (lambda: torchops.fractional_edges(4, 1.5), r"sizes must have shape \(B,\)"),
        (lambda: torchops.nn.FractionalMaxPool2d(2.1), "factor must be"),
        (lambda: torchops.nn.FractionalMaxPool2d(2)(randn(1, 1, 1, 4)), "H and W at least 2"),
        (lambda: torchops.nn.FractionalMaxPool2d(2)(randn(1, 1, 4, 5), [4, 4]), r"\(1, 2\)"),
        (lambda: torchops.nn.FractionalMaxPool2d(2)(randn(1, 1, 4, 5), [[5, 4]]), "to 4, got 5"),
    ],
)
def test_bad_sizes_and_factors(call, pattern):
    with pytest.raises(ValueError, match=rf"torchops\..*{pattern}"):
        call()


@also_emulated
def test_module_is_random_only_in_training():
    module, input = torchops.nn.FractionalMaxPool2d(1.5), randn(2, 1, 30, 21)
    sizes = torch.tensor([[30, 10], [7, 21]])
    output, pooled = module(input, sizes)
    assert pooled.tolist() == [[20, 7], [5, 14]]
    assert (output != 0).sum((1, 2, 3)).tolist() == [140, 70]
    assert not torch.equal(module(input, sizes)[0], output)
    edges = [torchops.fractional_edges(own, 1.5, even=True) for own in sizes.T]
    assert_same_bits(module.eval()(input, sizes)[0], torchops.fractional_max_pool2d(input, *edges))
    assert_same_bits(module(input), module(input, [[30, 21]] * 2))


def test_module_compiles_once_and_ships_in_plain_aten():
    torch.compiler.reset()
    module = torchops.nn.FractionalMaxPool2d(2**0.5).eval()
    first = randn(3, 4, 9, 12), torch.tensor([[9, 5], [4, 12], [7, 7]])
    second = randn(5, 6, 17, 10), torch.tensor([[17, 8]] * 5)
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same_bits(compiled(*first), module(*first))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_bits(compiled(*second), module(*second))
        with pytest.raises(RuntimeError, match="sizes must be whole"):
            compiled(second[0], second[1] + 1)
    lowered = torch.export.export(module, first).run_decompositions(torchops.decompositions())
    assert "ops.torchops" not in lowered.graph_module.code
    assert_same_bits(lowered.module()(*first), module(*first))


class Pooled(torchops.nn.FractionalMaxPool2d):
    def forward(self, input):
        return super().forward(input)[0]


def own_modules():
    yield "FractionalMaxPool2d", (lambda: Pooled(1.5).eval(), (2, 8, 90, 120), ())


def own_applications():
    input, *edges = make(1, [4, 3], [3, 5]).values()
    args = input, *(own.float() for own in edges)
    yield "FractionalMaxPool2d", (args, lambda: torchops.fractional_max_pool2d(*args))


def own_assertions():
    def pool(*edges):
        return torchops.fractional_max_pool2d(torch.ones(1, 1, 3, 3), *[torch.tensor([edges])] * 2)

    yield lambda: pool(0, 3), "within its axis"
    yield lambda: pool(1, 1), "more than the one before"


@pytest.mark.parametrize("even", [False, True])
@pytest.mark.parametrize("factor", [1.01, 2**0.5, 2])
def test_the_kernel_draws_the_edges_that_a_graph_does(even, factor):
    def edges():
        generator = torch.Generator().manual_seed(0)
        return torchops.fractional_edges(range(2, 300), factor, even=even, generator=generator)

    with RawCalls() as watched:  # which plain inference is not
        expected = edges()
    assert not watched.calls
    assert torch.equal(edges(), expected)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_the_module_can_be_traced_at_one_size():
    pool, (example, other) = torchops.nn.FractionalMaxPool2d(1.5).eval(), randn(2, 2, 3, 9, 11)
    torch.testing.assert_close(torch.jit.trace(pool, example)(other), pool(other))
