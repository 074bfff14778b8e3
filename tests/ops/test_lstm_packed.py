"""Packed rows and recurrent dropout: the raw layer, and the modules over it."""

import pickle

import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence, pad_packed_sequence
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import torchops
from contract import Contract
from ops import test_lstm_module
from ops.test_lstm import padding_of
from ops.test_lstm_module import twins, with_gradients
from sample import also_emulated, assert_close, assert_same_bits, leaves, randn
from torchops.reference.lstm import Packing, general_layer

Plain = test_lstm_module.TestLayer()


class TestPackedLayer(Contract):
    differentiable = Plain.differentiable
    discrete = ("lengths", "reset")
    dtypes = Plain.dtypes
    test_autocast = None  # which is the module's business

    @staticmethod
    def arguments(dropout, packed=True, rows=None, **sample):
        *tensors, reverse, return_cells = Plain.arguments(**sample)
        x, reset = tensors[0], tensors[-1]
        sizes = reset.shape[0], x.shape[0] if rows is None else rows
        dropout = dropout.to(x.device, x.dtype if x.itemsize > 2 else torch.float32)
        if not x.is_meta:
            tensors[-3] = tensors[-3].cpu()  # the lengths
        return (
            *tensors,
            dropout,
            reverse,
            return_cells,
            *sizes,
            packed,
            False,
        )

    def op(self, **sample):
        return torch.ops.torchops.lstm_layer(*self.arguments(**sample))

    def reference(self, **sample):
        return general_layer(*self.arguments(**sample))

    def make(self, *sizes, padded_input=False, **options):
        sample = Plain.make(*sizes).but(**options)
        sample["dropout"] = 2.0 * (torch.rand(sample["h0"].shape) < 0.6)
        x, lengths = sample["x"], sample["lengths"]
        if padded_input:
            return sample.but(rows=int(lengths.sum()))
        return sample.but(x=Packing(x, len(x), int(lengths.sum()), lengths, None).pack(x))

    def samples(self):
        for padded_input in (False, True):
            for packed in (False, True):
                for sizes in (4, 5, 3, 17), (4, 5, 17, 20, 7), (40, 15, 9, 6), (0, 2, 3, 4):
                    yield self.make(*sizes, padded_input=padded_input, packed=packed)

    def small_samples(self):
        return [self.make(3, 4, 2, 3, 2)]

    def large_samples(self):
        return self.make(25, 30, 33, 40), self.make(4, 3, 20, 400, 210, padded_input=True)

    def cuda_samples(self):
        return [self.make(3, 3, 5, 130, padded_input=True), self.make(2, 3, 5, 330)]

    def resized_samples(self):
        return [self.make(*sizes, 8, 6) for sizes in [(19, 7), (3, 4), (9, 5)]]

    def padding(self, sample):
        return {"x": padding_of(sample, *sample["reset"].shape)} if "rows" in sample else {}

    def bad_samples(self):
        good = self.make(3, 3, 2, 3, 2)
        yield good.but(x=good["x"][1:]), ValueError, r"there are \d rows for \d live steps"
        yield good.but(rows=10), ValueError, "rows must be between 0 and 9, got 10"
        yield good.but(dropout=torch.ones(2, 3, 3)), ValueError, r"dropout .* \(2, 3, 2\), got"

    def calls(self):
        yield from super().calls()
        weights = [weight.detach() for weight in torch.nn.LSTM(2, 3, 2).parameters()]
        discrete = torch.tensor([3, 1]), None, None
        for x in torch.randn(3, 2, 2), torch.randn(4, 2):
            arguments = x, weights, *torch.randn(2, 2, 2, 3), *discrete, True, 2, False, False
            yield lambda arguments=arguments: torch.ops.torchops._lstm_stack(*arguments)


class LargestTensor(TorchDispatchMode):
    """In elements, among the results that do not have one of the `allowed` shapes."""

    def __init__(self, allowed):
        super().__init__()
        self.allowed, self.size = allowed, 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        results = op(*args, **(kwargs or {}))
        sizes = [t.numel() for t in leaves(results) if t.shape not in self.allowed]
        self.size = max([self.size, *sizes])
        return results


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("form", ["packed", "lengths", "mask"])
def test_memory_follows_the_live_steps(form, training):
    lengths, module = torch.tensor([400] + [2] * 63), torchops.nn.BLSTM(9, 16, 2, dropout=0.5)
    x = torch.randn(400, 64, 9)
    extra = {"lengths": lengths, "mask": torch.arange(400)[:, None] < lengths}
    packed = pack_padded_sequence(x, lengths)
    padded = [] if form == "packed" else [(400, 64, 9), (400, 64, 32)]
    with LargestTensor(padded) as largest, torch.set_grad_enabled(training):
        if form == "packed":
            output = module(packed._replace(data=packed.data.requires_grad_()))[0].data
        else:
            output = module(x.requires_grad_(), **{form: extra[form]})[0]
        if training:
            output.sum().backward()
    saved_per_step = 2 * 6 * 16
    assert largest.size <= lengths.sum() * saved_per_step < x.numel()


@also_emulated
@pytest.mark.parametrize("proj_size", [0, 5])
@pytest.mark.parametrize("form", ["lengths", "mask"])
def test_counted_padding_equals_pytorch(form, proj_size):
    """Enough padding for the module to count the live steps, and pack them between layers."""
    ours, stock = twins(3, 64, 2, bidirectional=True, proj_size=proj_size)
    x, lengths = randn(8, 64, 3).requires_grad_(), torch.tensor([1] * 62 + [8, 3], device="cpu")
    extra = {"lengths": lengths, "mask": torch.arange(8, device="cpu")[:, None] < lengths}
    packed, state = stock(pack_padded_sequence(x, lengths, enforce_sorted=False))
    expected = with_gradients(stock, (pad_packed_sequence(packed)[0], state), [x])
    assert_close(with_gradients(ours, ours(x, **{form: extra[form]}), [x]), expected)


def test_compiled_module_takes_a_packed_sequence():
    module, packed = torchops.nn.LSTM(3, 4), pack_sequence([torch.randn(3, 3), torch.randn(1, 3)])
    assert_same_bits(torch.compile(module, backend="eager")(packed), module(packed))


def test_malformed_packed_sequence():
    packed = pack_sequence([torch.ones(2, 3), torch.ones(1, 3)])
    with pytest.raises(ValueError, match="batch_sizes of a PackedSequence must not grow"):
        torchops.nn.LSTM(3, 4)(packed._replace(batch_sizes=torch.tensor([1, 2])))


def by_cells(module, x):
    """Recurrent dropout as a user would write it, with the masks that the seed gives."""
    count, (frames, batch, _) = len(module.all_weights), x.shape
    masks = F.dropout(x.new_ones(count, batch, module.hidden_size), module.recurrent_dropout)
    finals = []
    for first in range(0, count, 2):
        halves = []
        for at, times in (first, range(frames)), (first + 1, reversed(range(frames))):
            h = c = torch.zeros_like(masks[at])
            outputs = {}
            for t in times:
                h, c = torch.lstm_cell(x[t], (h * masks[at], c), *module.all_weights[at])
                outputs[t] = h
            halves.append(torch.stack([outputs[t] for t in range(frames)]))
            finals.append((h, c))
        x = torch.cat(halves, 2)
    return x, *map(torch.stack, zip(*finals, strict=True))


def seeded(function, *args, **kwargs):
    torch.manual_seed(3)
    return function(*args, **kwargs)


@also_emulated
def test_recurrent_dropout_is_one_mask_for_all_steps():
    module = torchops.nn.BLSTM(3, 9, 2, recurrent_dropout=0.4).double()
    x = randn(5, 4, 3).requires_grad_()
    actual = with_gradients(module, seeded(module, x), [x])
    assert_close(actual, with_gradients(module, seeded(by_cells, module, x), [x]))
    assert not torch.equal(module(x)[0], actual[0][0])
    with torch.no_grad():
        assert_same_bits(seeded(module, x), actual[0])


def test_recurrent_dropout_is_the_same_padded_and_packed():
    module = torchops.nn.BLSTM(3, 9, 2, proj_size=4, recurrent_dropout=0.4)
    x, lengths = torch.randn(5, 3, 3), [2, 5, 4]
    packed, state = seeded(module, pack_padded_sequence(x, lengths, enforce_sorted=False))
    assert_close((pad_packed_sequence(packed)[0], state), seeded(module, x, lengths=lengths))


def test_recurrent_dropout_ends_with_training():
    module, x = torchops.nn.LSTM(3, 9, recurrent_dropout=0.4), torch.randn(5, 2, 3)
    assert "recurrent_dropout=0.4" in repr(module)
    with pytest.raises(NotImplementedError, match="no recurrent_dropout"):
        torch.jit.trace(module, x)
    expected = module.eval()(x)
    assert_close(torch.jit.trace(module, x)(x), expected)
    assert type(torchops.restore(module)) is torchops.nn.LSTM
    del module.recurrent_dropout  # as in a pickle from before there was any
    assert_same_bits(pickle.loads(pickle.dumps(module)).train()(x), expected)
    with pytest.raises(ValueError, match="recurrent_dropout must be a probability"):
        torchops.nn.BLSTM(3, 9, recurrent_dropout=1.5)


@pytest.mark.parametrize("reentrant", [False, True])
def test_dropout_under_checkpointing(reentrant):
    """Only the first pass is watched, which must not change the masks."""
    module = torchops.nn.BLSTM(3, 64, 2, dropout=0.3, recurrent_dropout=0.4)
    x, lengths = torch.randn(8, 64, 3, requires_grad=True), torch.tensor([2] * 63 + [8])

    def run(x):
        return module(x, lengths=lengths)[0]

    expected = torch.autograd.grad(seeded(run, x).square().sum(), [x, *module.parameters()])
    with FlopCounterMode(display=False):
        output = seeded(checkpoint, run, x, use_reentrant=reentrant)
    output.square().sum().backward()
    assert_close([leaf.grad for leaf in (x, *module.parameters())], expected)


def test_recurrent_dropout_under_compile():
    module = torchops.nn.BLSTM(3, 9, 2, recurrent_dropout=0.4)
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")
    for frames, stance in (5, "default"), (7, "fail_on_recompile"):
        x, lengths = torch.randn(frames, 4, 3, requires_grad=True), torch.tensor([1, frames, 3, 2])
        with torch.compiler.set_stance(stance):
            actual = with_gradients(module, seeded(compiled, x, lengths=lengths), [x])
        assert_close(actual, with_gradients(module, seeded(module, x, lengths=lengths), [x]))


def test_jacobian_rows_share_a_forward_pass():
    ours, stock = twins(3, 9, bidirectional=True)
    x = randn(4, 2, 3)
    assert_close(*(torch.func.jacrev(lambda x, m=m: m(x)[0][-1])(x) for m in (ours, stock)))
