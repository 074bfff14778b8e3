"""Every way out of Python that a stock model has, an accelerated one has too."""

import copy
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.flop_counter import FlopCounterMode

import torchops
from adoption.models import native_ops
from sample import assert_close, leaves
from torchops import functions

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning",
    "ignore::UserWarning",
    "ignore::DeprecationWarning",
    "ignore::FutureWarning",
)


class Volumes(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.Conv3d(2, 4, 3, padding=1, padding_mode="replicate"),
            nn.Conv3d(4, 4, 2, 2, groups=2, bias=False),
            nn.ConvTranspose3d(4, 3, 3, 2, 1, 1),
        )

    @staticmethod
    def inputs(size):
        return (torch.randn(size - 2, 2, size, 4, 6),)


class Signals(nn.Sequential):
    def __init__(self):
        super().__init__(torchops.nn.FFTConv1d(2, 3, 4, padding="causal", method="fft"))

    @staticmethod
    def inputs(size):
        return (torch.randn(size - 2, 2, 3 * size),)


class Sequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 3, 2, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.lstm(x)

    @staticmethod
    def inputs(size):
        return (torch.randn(size - 2, size, 2),)


class WithLengths(Sequences):
    def forward(self, x, lengths):
        return self.lstm(x, lengths=lengths)

    @staticmethod
    def inputs(size):
        lengths, x = torch.tensor([size, 0, 2, 3][: size - 2]), torch.randn(size - 2, size, 2)
        return x.masked_fill(
            (torch.arange(size) >= lengths[:, None])[..., None], torch.nan
        ), lengths


class WithMaskAndState(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = torchops.nn.BLSTM(2, 3, bias=False)

    def forward(self, x, mask, h0, c0):
        return self.lstm(x, (h0, c0), mask=mask)

    @staticmethod
    def inputs(size):
        states = [torch.randn(2, size - 2, 3) for _ in range(2)]
        return torch.randn(size, size - 2, 2), torch.rand(size, size - 2) < 0.6, *states


class Packed(Sequences):
    def forward(self, x, lengths):
        output, state = self.lstm(pack_padded_sequence(x, lengths, True, False))
        return pad_packed_sequence(output)[0], state

    @staticmethod
    def inputs(size):
        return torch.randn(size - 2, size, 2), torch.tensor([2, size, 1, 3][: size - 2])


class Loss(nn.Module):
    def __init__(self):
        super().__init__()
        self.swapped = nn.CTCLoss(reduction="none")
        self.built = torchops.nn.CTCLoss(-1, batch_first=True)

    def forward(self, x, targets, frames, labels):
        first = self.swapped(x.log_softmax(2), targets, frames, labels)
        return first, self.built(x.transpose(0, 1), targets)

    @staticmethod
    def inputs(size):
        batch = size - 2
        lengths = torch.full((batch,), size), torch.full((batch,), 2)
        return torch.randn(size, batch, 4), torch.randint(1, 3, (batch, 2)), *lengths


DENSE = [Volumes, Signals, Sequences, WithLengths, WithMaskAndState]
# Loads each file and its inputs, and saves the results over those.
RUN_WITHOUT_US = """
import sys
sys.modules["torchops"] = None
import torch
for path in sys.argv[1:]:
    if path.endswith("pt2"):
        model = torch.export.load(path).module()
    elif path.endswith("jit"):
        model = torch.jit.load(path)
    else:
        model = torch.load(path, weights_only=False)
    torch.save(model(*torch.load(path + ".io")), path + ".io")
"""


def accelerated(kind):
    return torchops.accelerate(kind()).eval()


@pytest.mark.parametrize("by_torchscript", [False, True])
def test_saved_files_run_without_the_package(tmp_path, by_torchscript):
    """TorchScript and fx also take other sizes than they were shown."""
    expected = {}

    def expect(model, name, size):
        path, inputs = str(tmp_path / f"{type(model).__name__}.{name}"), model.inputs(size)
        expected[path] = model(*inputs)
        torch.save(inputs, path + ".io")
        return path

    for model in map(accelerated, [*DENSE, Packed, Loss]):
        example = model.inputs(4)
        if by_torchscript:
            torch.jit.trace(model, example).save(expect(model, "traced.jit", 6))
            torch.jit.script(model).save(expect(model, "scripted.jit", 6))
        elif not isinstance(model, Packed):  # which neither of these can do with a stock model
            torch.save(torch.fx.symbolic_trace(model), expect(model, "fx", 6))
            program = torch.export.export(model, example)
            assert "torchops" in program.graph_module.code
            lowered = program.run_decompositions(torchops.decompositions())
            torch.export.save(lowered, expect(model, "pt2", 4))
        assert native_ops(model, *example), "the model itself stays accelerated"
    subprocess.run([sys.executable, "-c", RUN_WITHOUT_US, *expected], check=True, cwd=tmp_path)
    for path, results in expected.items():
        assert_close(torch.load(path + ".io"), results, path)


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("kind", DENSE)
def test_onnx(tmp_path, kind, dynamo):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    model, path = accelerated(kind), str(tmp_path / "model.onnx")
    example = model.inputs(4)
    names = [f"input{index}" for index in range(len(example))]
    axes = (
        {"dynamic_axes": {name: [0, 1] for name in names}}
        if kind is WithLengths and not dynamo
        else {}
    )
    if axes:
        axes["dynamic_axes"]["input1"] = [0]
    torch.onnx.export(model, example, path, input_names=names, dynamo=dynamo, **axes)
    inputs = model.inputs(6 if axes else 4)
    feed = {name: tensor.numpy() for name, tensor in zip(names, inputs, strict=True)}
    results = runtime.InferenceSession(path).run(None, feed)
    assert_close(list(map(torch.from_numpy, results)), model(*inputs))


@pytest.mark.parametrize("kind", [WithLengths, WithMaskAndState])
def test_a_traced_lstm_has_the_same_gradients(kind):
    model = accelerated(kind).double()
    inputs = [t.double() if t.is_floating_point() else t for t in model.inputs(6)]

    def gradients(model):
        energy = sum(result.square().sum() for result in leaves(model(*inputs)))
        return torch.autograd.grad(energy, list(model.parameters()))

    assert_close(gradients(torch.jit.trace(model, inputs)), gradients(model))


@pytest.mark.parametrize("shape", [(4, 2), (3, 4, 2)])
@pytest.mark.parametrize("record", [torch.jit.script, torch.fx.symbolic_trace])
def test_one_recording_serves_input_with_and_without_a_batch(record, shape):
    model, x = Sequences(), torch.randn(shape)
    model.lstm = nn.LSTM(2, 3, batch_first=True, proj_size=2)
    assert_close(record(torchops.accelerate(copy.deepcopy(model)))(x), model(x))


class WithReset(Sequences):
    def forward(self, x, reset):
        return self.lstm(x, reset=reset)[0]


@pytest.mark.parametrize(
    "ship",
    [
        torch.jit.trace,
        lambda model, inputs: torch.jit.script(model)(*inputs),
        lambda model, _: torch.fx.symbolic_trace(model),
    ],
)
def test_what_pytorch_lacks_is_refused_with_a_way_out(ship):
    with pytest.raises((NotImplementedError, torch.jit.Error), match=r"reset .*torchops\.restore"):
        ship(accelerated(WithReset), (torch.randn(2, 3, 2), torch.zeros(2, 3)))


class FourierOperator(nn.Module):
    def __init__(self):
        super().__init__()
        self.mixing, self.filters = map(
            nn.Parameter, (torch.randn(3, 4, 5, 2), torch.randn(4, 5, 2))
        )

    def forward(self, x):
        modes = torch.fft.rfft(x)[..., :5]
        for weight in self.mixing, self.filters:
            modes = torchops.spectral_product(modes, torch.view_as_complex(weight))
        return torch.view_as_real(torchops.fft_product(modes, modes.transpose(1, 2)))


def test_a_fourier_operator_ships(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model, x, batch = FourierOperator(), torch.randn(6, 3, 16), torch.export.Dim("batch")
    program = torch.export.export(model, (x[:2],), dynamic_shapes=[{0: batch}])
    lowered = program.run_decompositions(torchops.decompositions())
    assert "torchops" not in lowered.graph_module.code
    assert_close(lowered.module()(x), model(x))
    torch.onnx.export(lowered, f=tmp_path / "model.onnx", verbose=False)
    (served,) = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": x.numpy()})
    assert_close(torch.from_numpy(served), model(x))


class Rare(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.beam = torchops.nn.LSTM(2, 8), torchops.nn.MultiBatchBeam(3, "pad", 1, 2)

    def forward(self, x, lengths, volume):
        output, _, cells = self.lstm(x, reset=x[..., 0] > 0, return_cells=True)
        weight, last = volume[0, :, None], volume.to(memory_format=torch.channels_last_3d)
        return (
            self.beam(output, lengths - 2, lengths),
            torchops.lstm_cell(cells[0], x[0]),
            torchops.conv3d(last, weight, None, 1, "same", 1, 2).permute(0, 2, 3, 4, 1).view(-1),
            torchops.conv3d_input((1, 2, 2, 2, 4), weight, volume, 1, "same", 1, 2),
        )


class Applied(nn.Module):
    """The Functions whose ops also return a workspace."""

    def forward(self, x, lengths, volume):
        gates, weight, edges = x.repeat(1, 1, 2), x[:, 0, :1], [[0, 1]]
        return (
            functions.BLSTM.apply(gates, -gates, weight, weight, lengths=lengths),
            functions.LSTM.apply(gates, weight_hh=weight, lengths=lengths)[:3],
            functions.CTCLoss.apply(x, [[1], [1]], lengths)[0],
            functions.FFTConv.apply(volume, volume[..., :2], padding="causal")[0],
            functions.FractionalMaxPool2d.apply(volume[0, :1], edges, edges)[0],
        )


@pytest.mark.parametrize("kind", [Rare, Applied])
def test_lowering_the_rarer_calls(kind):
    model, inputs = kind(), (torch.randn(4, 2, 2), torch.tensor([4, 1]), torch.randn(1, 2, 2, 2, 4))
    lowered = torch.export.export(model, inputs).run_decompositions(torchops.decompositions())
    assert "torchops" not in lowered.graph_module.code
    assert not native_ops(lowered.module(), *inputs)
    assert_close(lowered.module()(*inputs), model(*inputs))


@pytest.mark.parametrize(
    ("stock", "shape"),
    [
        (nn.Conv3d(4, 4, 3), (1, 4, 6, 6, 6)),
        (nn.Conv3d(1, 4, 1), (2, 1, 3, 3, 3)),
        (Volumes(), (2, 2, 4, 4, 6)),
        (nn.LSTM(2, 3, 2, bidirectional=True, proj_size=2), (5, 4, 2)),
        (nn.Conv1d(2, 4, 5, groups=2), (3, 2, 30)),
    ],
)
def test_flops_are_counted_as_stocks(stock, shape):
    ours = torchops.accelerate(copy.deepcopy(stock))
    if isinstance(stock, nn.Conv1d):
        ours = torchops.nn.FFTConv1d(2, 4, 5, groups=2, method="fft")
    x = torch.randn(shape, requires_grad=True)
    state = [(torch.randn(4, 4, 2, requires_grad=True), torch.randn(4, 4, 3))] * isinstance(
        stock, nn.LSTM
    )

    def flops(model):
        with FlopCounterMode(display=False) as counter:
            with torch.no_grad():
                model(x, *state)
            inference = counter.get_total_flops()
            sum(result.sum() for result in leaves(model(x, *state))).backward()
        return inference, counter.get_total_flops()

    assert flops(ours) == flops(stock)
    assert flops(stock)[0] > 0


class LengthsFromSizes(Loss):
    def forward(self, x, targets):
        return self.swapped(x, targets, (x.size(0),) * 2, (targets.size(1),) * 2)


@pytest.mark.parametrize(
    "record", [torch.jit.trace, lambda model, _: torch.fx.symbolic_trace(model)]
)
def test_lengths_that_come_from_sizes_follow_them(record):
    model, targets = accelerated(LengthsFromSizes), torch.tensor([[1, 2], [3, 1]])
    short, long = (torch.randn(frames, 2, 4).log_softmax(2) for frames in (6, 9))
    assert_close(record(model, (short, targets))(long, targets), model(long, targets))


def test_fx_and_an_output_size():
    class Up(nn.Sequential):
        def forward(self, x, like):
            return self[0](x, output_size=like.size())

    model = torchops.accelerate(Up(nn.ConvTranspose3d(1, 1, 3, 2)))
    inputs = torch.randn(1, 1, 2, 2, 2), torch.empty(1, 1, 5, 6, 5)
    assert_close(
        torchops.restore(torch.fx.symbolic_trace(copy.deepcopy(model)))(*inputs), model(*inputs)
    )


def test_onnx_when_the_exporter_falls_back_on_dynamo(tmp_path):
    class WithNumPy(Volumes):
        def forward(self, x):
            return self[0](x + torch.from_numpy(abs(x.numpy())))

    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    model, (x,), path = accelerated(WithNumPy), Volumes.inputs(4), str(tmp_path / "model.onnx")
    torch.onnx.export(model, (x,), path, input_names=["x"])
    assert_close(
        torch.from_numpy(runtime.InferenceSession(path).run(None, {"x": x.numpy()})[0]), model(x)
    )


@pytest.mark.parametrize(
    ("stock", "shape"), [(nn.Conv3d(1, 1, 1), (1, 2, 2, 2)), (nn.LSTMCell(2, 2), (3, 2))]
)
def test_fx_leaves_hooks_to_run_once_in_every_call(stock, shape):
    model, x, seen = nn.Sequential(copy.deepcopy(stock)), torch.randn(shape), []
    model[0].register_forward_pre_hook(lambda _, args: seen.append(args) or 2 * args[0])
    expected = model(x)
    graph = torch.fx.symbolic_trace(torchops.accelerate(model))
    assert_close(graph(x), expected)
    assert [args[0] is x for args in seen] == [True, True]
