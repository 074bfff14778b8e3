"""The contract for the four convolutions, and for conv3d under each algorithm."""

import pytest
import torch

import torchops
from contract import Contract
from sample import Sample, randn
from torchops.reference import conv3d as reference


def layer(batch, inputs, outputs, size, kernel, bias=True, last=False, **options):
    """The arguments of conv3d. Sizes may be one number for all three axes."""
    size, kernel = ((value,) * 3 if isinstance(value, int) else value for value in (size, kernel))
    layout = torch.channels_last_3d if last else torch.contiguous_format
    return Sample(
        input=randn(batch, inputs, *size).to(memory_format=layout),
        weight=randn(outputs, inputs // options.get("groups", 1), *kernel).to(memory_format=layout),
        **({"bias": randn(outputs)} if bias else {}),
        **options,
    )


def without(sample, *names):
    return Sample({name: value for name, value in sample.items() if name not in names})


def by_any_algorithm(function):
    return staticmethod(lambda algorithm="auto", **arguments: function(**arguments))


def unit_stride_layers():
    for index, (inputs, outputs) in enumerate(
        [(1, 1), (1, 33), (3, 16), (4, 7), (8, 9), (15, 2), (17, 4), (33, 65), (70, 17), (16, 130)]
    ):
        yield layer(2, inputs, outputs, (2, 3, 5), 3, padding=1, last=index % 2)
    for width in (1, 4, 7, 9, 16, 17, 35):
        yield layer(1, 5, 6, (3, 2, width), 3, padding=1, bias=width % 2)
    yield layer(2, 6, 4, (5, 6, 7), 3, padding=(0, 2, 4))
    yield layer(3, 4, 6, 4, (1, 3, 3), padding="same", groups=2, last=True)
    yield layer(1, 9, 5, 5, (3, 1, 1), padding="valid")
    yield layer(2, 18, 20, (2, 3, 6), 1)
    yield layer(1, 6, 9, (5, 4, 7), 5, padding=2)
    yield layer(1, 3, 4, (5, 6, 7), (3, 5, 1), padding=1, last=True)
    yield layer(2, 2, 4, (3, 4, 37), 3, padding=1, groups=2)
    yield layer(0, 3, 4, 4, 3)


def general_layers():
    yield layer(2, 3, 20, (7, 8, 9), (3, 4, 5), stride=2, padding=(1, 2, 2))
    yield layer(1, 18, 17, (7, 6, 11), 3, stride=(1, 2, 3), padding=1, last=True)
    yield layer(2, 4, 6, (6, 7, 8), (2, 3, 2), dilation=(3, 1, 2), padding="same", groups=2)
    yield layer(1, 5, 3, 9, 2, stride=(2, 4, 3), dilation=(2, 6, 2), padding=(0, 3, 1))
    yield layer(2, 8, 8, 7, 1, stride=3, padding=2)
    yield layer(1, 2, 3, (2, 2, 50), (1, 1, 3), dilation=20, padding=(0, 0, 5))
    yield layer(2, 3, 5, (4, 8, 8), 4, stride=4)
    yield layer(1, 1, 2, (5, 4, 40), (2, 2, 4), stride=(2, 1, 1), dilation=2, padding=1)


def depthwise_layers():
    for index, channels in enumerate((2, 7, 16, 17, 40)):
        yield layer(2, channels, channels, (3, 4, 9), 3, padding=1, groups=channels, last=index % 2)
    for width in (1, 2, 4, 5, 7, 9):
        yield layer(1, 9, 9, (3, 5, 15), (2, 5, width), padding="same", groups=9)
    for width in (1, 4, 11, 14, 28, 35):
        yield layer(1, 5, 10, (2, 2, width), (1, 2, 3), padding=1, groups=5)
    yield layer(1, 20, 20, 7, 5, padding=2, stride=2, groups=20, last=True)
    yield layer(2, 9, 27, 4, 3, padding=2, dilation=2, groups=9, last=True)
    yield layer(1, 54, 36, 4, 2, stride=(1, 1, 2), groups=18)
    for height, stride, dilation in (
        (4, 1, 1),
        (6, 1, 1),
        (7, 1, 1),
        (16, 2, 1),
        (5, 4, 2),
        (3, 2, 3),
    ):
        steps = {"stride": (1, stride, 1), "dilation": (1, dilation, 1)}
        yield layer(1, 2, 2, (2, 37, 3), (2, height, 2), padding=1, groups=2, **steps)


class ConvolutionContract(Contract):
    on_cuda_kernels = False
    """Samples are those of conv3d, which a subclass turns into its own."""

    autocast_result = torch.bfloat16

    @pytest.fixture(autouse=True)
    def _note_backend(self, request):
        callspec = getattr(request.node, "callspec", None)
        self.on_cuda_kernels = callspec and callspec.params.get("backend") in ("emulated", "cuda")

    def convert(self, sample, dtype, device):
        """With CUDA, "auto" gives dense layers to PyTorch, whose 16-bit kernels make no promise of
        one rounding. Ours do."""
        if self.on_cuda_kernels and dtype.itemsize == 2:
            sample = Sample({"algorithm": "direct", **sample})
        return super().convert(sample, dtype, device)

    def adapt(self, sample):
        return sample

    def layers(self):
        return [
            *list(unit_stride_layers())[1::3],
            *general_layers(),
            *list(depthwise_layers())[::3],
        ]

    def small_layers(self):
        yield layer(
            2,
            2,
            4,
            (3, 2, 4),
            (2, 1, 2),
            stride=(1, 1, 2),
            padding=(0, 0, 1),
            dilation=(2, 1, 1),
            groups=2,
        )

    def large_layers(self):
        yield layer(1, 16, 16, (9, 16, 17), 3, padding=1)

    def resized_layers(self):
        for batch, size in ((2, (7, 11, 9)), (3, (5, 8, 12))):
            yield layer(batch, 4, 10, size, 3, stride=(1, 2, 1), padding=1)

    def samples(self):
        return map(self.adapt, self.layers())

    def small_samples(self):
        return map(self.adapt, self.small_layers())

    def large_samples(self):
        return map(self.adapt, self.large_layers())

    def cuda_samples(self):
        # The last two have several slabs in their weight's gradient.
        yield self.adapt(layer(1, 5, 34, (2, 3, 5), 3, padding=1, last=True))
        yield self.adapt(layer(2, 1, 16, (6, 6, 19), 3, padding=1))
        yield self.adapt(layer(1, 2, 2, (30, 10, 5), (1, 5, 3), padding=1, groups=2, last=True))

    def gpu_samples(self):
        for last in False, True:
            yield self.adapt(layer(2, 44, 44, (9, 27, 30), 3, padding=1, groups=44, last=last))
            yield self.adapt(layer(3, 3, 5, (20, 33, 41), (1, 5, 3), padding=1, last=last))

    def resized_samples(self):
        return map(self.adapt, self.resized_layers())

    def bad_samples(self):
        good = self.adapt(layer(2, 4, 6, 5, 3))
        first, second = self.differentiable[:2]
        for name in ("stride", "dilation"):
            yield good.but(**{name: 0}), ValueError, f"{name} must be .* got 0"
            yield good.but(**{name: (1, 1)}), ValueError, rf"{name} must be .* got \(1, 1\)"
            yield good.but(**{name: 1.5}), TypeError, f"{name} must be an integer"
        yield good.but(padding=-1), ValueError, "padding must be .* got -1"
        yield good.but(padding=2**70), ValueError, "padding must be"
        yield good.but(groups=0), ValueError, "groups must be positive"
        yield good.but(groups=4), ValueError, "do not divide into 4 groups"
        yield good.but(algorithm="fft"), ValueError, "algorithm must be one of .* got 'fft'"
        yield good.but(**{first: [1.0]}), TypeError, f"{first} must be a tensor"
        yield good.but(**{first: good[first][0, 0]}), ValueError, r"got .*\(\d, \d, \d\)"
        yield good.but(**{second: good[second].float()}), ValueError, "must be float.., got float"
        yield good.map(torch.Tensor.long), ValueError, "must be float32, .* got int64"
        strided = self.adapt(layer(2, 4, 6, 5, 3, stride=2))
        yield strided.but(algorithm="winograd"), ValueError, r"'winograd' needs .* \(2, 2, 2\)"


class TestConv3d(ConvolutionContract):
    op = staticmethod(torchops.conv3d)
    reference = by_any_algorithm(reference.conv3d)
    differentiable = ("input", "weight", "bias")

    def large_layers(self):
        yield from super().large_layers()
        yield layer(2, 3, 24, (8, 20, 21), 3, padding=1, stride=2, last=True)

    def bad_samples(self):
        yield from super().bad_samples()
        good = layer(2, 4, 6, 5, 3)
        yield good.but(groups=2), ValueError, r"input \(2, 4, 5, 5, 5\) .* \(6, 4, 3, 3, 3\)"
        yield good.but(dilation=3), ValueError, r"\(6, 4, 3, 3, 3\) .* larger than input \(2, 4, 5,"
        yield good.but(bias=randn(5)), ValueError, r"bias must have shape \(6,\), got \(5,\)"
        yield good.but(bias=randn(6).float()), ValueError, "bias must be float64"
        yield good.but(weight=randn(6, 4, 0, 3, 3)), ValueError, "impossible kernel"
        yield good.but(padding="full"), ValueError, "padding must be 'same', 'valid' or"
        yield good.but(padding="same", stride=2), ValueError, "'same' needs a stride of 1"
        yield good.but(padding=2**30), ValueError, "too large"
        yield good.but(padding=2**15), ValueError, "cannot allocate"


class TestDirect(TestConv3d):
    def adapt(self, sample):
        return sample.but(algorithm="direct")

    def layers(self):
        return [*unit_stride_layers(), *general_layers()]

    def large_layers(self):
        yield from super().large_layers()
        yield layer(1, 100, 70, (3, 5, 6), 3, padding=1)  # several blocks of the weight gradient


class TestDepthwise(TestConv3d):
    def adapt(self, sample):
        return sample.but(algorithm="depthwise")

    def layers(self):
        return [*depthwise_layers(), *general_layers()]

    def large_layers(self):
        yield layer(1, 20, 20, (9, 12, 21), 3, padding=1, groups=20, last=True)


class TestWinograd(TestConv3d):
    def adapt(self, sample):
        return sample.but(algorithm="winograd")

    def layers(self):
        return unit_stride_layers()

    def small_layers(self):
        yield layer(2, 2, 2, (3, 2, 3), 3, padding=(0, 1, 1), groups=2)

    def large_layers(self):
        yield layer(1, 3, 5, (22, 24, 41), 3, padding=1)  # several slabs of the weight gradient
        yield layer(1, 80, 150, 4, 3, padding=1, last=True)  # several shares of the channels

    def resized_layers(self):
        return (sample.but(stride=1) for sample in super().resized_layers())


def with_output(sample):
    output = reference.conv3d(**sample)
    return without(sample, "bias").but(grad_output=torch.randn_like(output))


class TestInputGradient(ConvolutionContract):
    differentiable = ("grad_output", "weight")

    def adapt(self, sample):
        return without(with_output(sample), "input").but(input_size=tuple(sample["input"].shape))

    def bad_samples(self):
        yield from super().bad_samples()
        good = self.adapt(layer(2, 4, 6, 5, 3))
        yield good.but(input_size=(2, 4, 5, 5, 6)), ValueError, r"shape \(2, 6, 3, 3, 4\), got"
        yield good.but(input_size=(5, 5, 5)), ValueError, "input_size must be 5 sizes"
        yield good.but(input_size=(2, 4, 5, 5, -1)), ValueError, "input_size must be sizes"
        yield good.but(input_size=5), TypeError, "input_size must be a sequence"

    def resized_samples(self):
        for sample in super().resized_samples():
            yield without(sample, "input_size").but(like=randn(*sample["input_size"]))

    @staticmethod
    def op(like=None, **arguments):
        """A compiled or exported call takes its size from a tensor."""
        size = {} if like is None else {"input_size": like.shape}
        return torchops.conv3d_input(**size, **arguments)

    @staticmethod
    def reference(like=None, algorithm="auto", **arguments):
        size = {} if like is None else {"input_size": like.shape}
        return reference.conv3d_input(**size, **arguments)


class TestWeightGradient(ConvolutionContract):
    op = staticmethod(torchops.conv3d_weight)
    reference = by_any_algorithm(reference.conv3d_weight)
    differentiable = ("input", "grad_output")

    def adapt(self, sample):
        return without(with_output(sample), "weight").but(weight_size=tuple(sample["weight"].shape))

    def bad_samples(self):
        yield from super().bad_samples()
        good = self.adapt(layer(2, 4, 6, 5, 3))
        yield good.but(weight_size=(6, 4, 3, 3, 2)), ValueError, r"shape \(2, 6, 3, 3, 4\), got"
        yield good.but(weight_size=(6, 4, 3)), ValueError, "weight_size must be 5 sizes"


class TestTransposed(ConvolutionContract):
    op = staticmethod(torchops.conv_transpose3d)
    reference = by_any_algorithm(reference.conv_transpose3d)
    differentiable = ("input", "weight", "bias")

    def adapt(self, sample):
        if isinstance(sample.get("padding"), str):
            sample = sample.but(padding=1)
        stride, dilation = (torch.tensor(sample.get(name, 1)) for name in ("stride", "dilation"))
        return sample.but(
            input=with_output(sample)["grad_output"],
            bias=randn(sample["input"].shape[1]),
            output_padding=(stride.maximum(dilation) - 1).expand(3).tolist(),
        )

    def bad_samples(self):
        yield from super().bad_samples()
        good = self.adapt(layer(2, 4, 6, 5, 3))
        yield good.but(output_padding=1), ValueError, "output_padding must be less than"
        yield good.but(padding=3), ValueError, r"at least one voxel .* input \(2, 6, 3, 3, 3\)"
        yield good.but(input=randn(2, 5, 3, 3, 3)), ValueError, r"input \(2, 5, 3, 3, 3\), weight"
        yield good.but(bias=randn(6)), ValueError, r"bias must have shape \(4,\)"
