import copy
import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import torchops
from contract import Contract
from ops.test_lstm import padding_of, ragged
from sample import Sample, also_emulated, assert_close, assert_same_bits, leaves, randn
from torchops.ops.lstm.first_schema import upgraded
from torchops.reference.lstm import layer


class TestLayer(Contract):
    """The raw layer as the module calls it: shared input, input weights, bias and projection."""

    differentiable = ("x", "ih", "bias", "hh", "hr", "h0", "c0")
    discrete = ("lengths", "reset")
    dtypes = (torch.float32, torch.float64)

    @staticmethod
    def arguments(x, ih, bias, hh, h0, c0, lengths, reset, hr=(None, None)):
        ways = [(ih[way], bias[way], hh[way], hr[way]) for way in (0, 1)]
        lengths, reset = torch.as_tensor(lengths), torch.as_tensor(reset)
        return x, *ways[0], None, *ways[1], h0, c0, lengths, None, reset, False, True

    def op(self, **sample):
        return torch.ops.torchops.lstm_layer(*upgraded(self.arguments(**sample)))

    def reference(self, **sample):
        return layer(*self.arguments(**sample))

    def make(self, frames, batch, inputs, hidden, projected=0):
        width = projected or hidden
        sample = Sample(
            x=randn(frames, batch, inputs),
            ih=randn(2, 4 * hidden, inputs) / inputs**0.5,
            bias=randn(2, 4 * hidden),
            hh=randn(2, 4 * hidden, width) / width**0.5,
            h0=randn(2, batch, width),
            c0=randn(2, batch, hidden),
            lengths=ragged(frames, batch),
            reset=torch.arange(frames * batch).view(frames, batch) % 7 == 5,
        )
        return sample.but(hr=randn(2, width, hidden) / hidden**0.5) if projected else sample

    def samples(self):
        for size in (1, 3, 8, 15, 16, 17, 63, 65):
            for batch in (3, 9):  # few enough rows to read the weights in place, and too many
                yield self.make(3, batch, size, 5)
                yield self.make(3, batch, 5, size)
                yield self.make(3, batch, 5, 70, size)
        yield self.make(40, 15, 300, 6, 4)
        yield self.make(0, 2, 3, 4, 2)
        yield self.make(2, 0, 3, 4, 2)

    def small_samples(self):
        return [self.make(3, 3, 2, 3, 2)]

    def large_samples(self):
        return self.make(25, 30, 33, 40), self.make(4, 3, 20, 400, 210)

    def cuda_samples(self):
        return [self.make(3, 3, 5, 130)]

    def resized_samples(self):
        return [self.make(*sizes, 8, 6) for sizes in [(3, 4), (5, 7), (9, 5)]]

    def padding(self, sample):
        return {"x": padding_of(sample, *sample["x"].shape[:2])}

    def bad_samples(self):
        good = self.make(3, 3, 2, 3, 2)
        yield good.but(x=randn(3, 3, 4)), ValueError, r"input .* \(3, 3, 2\), got \(3, 3, 4\)"
        yield good.but(bias=randn(2, 3)), ValueError, r"bias must have shape \(12,\)"
        yield good.but(hr=[randn(2, 3), None]), ValueError, "weight_hr_reverse is missing"
        yield good.but(hr=randn(2, 1, 3)), ValueError, r"weight_hr must have shape \(2, 3\)"

    @pytest.mark.parametrize("lengths", [None, [4, 2]])
    def test_autocast(self, device, lengths):
        """Autocast is the module's business, and gives one dtype with and without lengths."""
        module, x = (
            torchops.nn.BLSTM(3, 5, 2).to(device),
            torch.randn(4, 2, 3).bfloat16().to(device),
        )
        with torch.autocast(device, torch.bfloat16):
            results = module(x, lengths=lengths)
        assert {result.dtype for result in leaves(results)} == {torch.bfloat16}
        assert_close(results, module.double()(x.double(), lengths=lengths))


def twins(*args, **options):
    stock = torch.nn.LSTM(*args, **options, dtype=torch.float64)
    ours = torchops.nn.LSTM(*args, **options, dtype=torch.float64)
    ours.load_state_dict(stock.state_dict())
    return ours, stock


def with_gradients(module, results, inputs):
    results = [result for result in leaves(results) if result.is_floating_point()]
    return results, torch.autograd.grad(Contract.energy(results), [*inputs, *module.parameters()])


@also_emulated
@settings(max_examples=120)
@given(
    st.tuples(st.integers(1, 6), st.integers(1, 8), st.integers(1, 20), st.integers(2, 20)),
    st.fixed_dictionaries(
        {
            "num_layers": st.integers(1, 3),
            "bias": st.booleans(),
            "batch_first": st.booleans(),
            "bidirectional": st.booleans(),
            "proj_size": st.sampled_from([0, 0, 1, 7]),
        }
    ),
    st.sampled_from(["full", "unbatched", "packed", "sorted", "lengths", "mask"]),
    st.booleans(),
)
def test_equals_pytorch(sizes, options, form, with_state):
    torch.manual_seed(sum(sizes))
    frames, batch, inputs, hidden = sizes
    options["proj_size"] %= hidden
    ours, stock = twins(inputs, hidden, **options)
    first = options["batch_first"]
    batched = () if form == "unbatched" else (batch,)
    x = randn(*((*batched, frames) if first else (frames, *batched)), inputs).requires_grad_()
    shape = options["num_layers"] * (1 + options["bidirectional"]), *batched
    state = [randn(*shape, size).requires_grad_() for size in (ours.proj_size or hidden, hidden)]
    hx = tuple(state) if with_state else None
    lengths = ragged(frames, batch).clamp(min=1)
    if form == "sorted":
        lengths = lengths.sort(descending=True).values

    def pack():
        return pack_padded_sequence(x, lengths.cpu(), first, enforce_sorted=form == "sorted")

    if form in ("full", "unbatched"):
        actual, expected = ours(x, hx), stock(x, hx)
    elif form in ("packed", "sorted"):
        actual, expected = ours(pack(), hx), stock(pack(), hx)
        assert_same_bits(actual[0][1:], expected[0][1:])
    else:
        mask = torch.arange(frames) < lengths[:, None]
        extra = {"lengths": lengths} if form == "lengths" else {"mask": mask if first else mask.T}
        packed, finals = stock(pack(), hx)
        actual, expected = ours(x, hx, **extra), (pad_packed_sequence(packed, first)[0], finals)
    sources = [x, *(hx or ())]
    assert_close(with_gradients(ours, actual, sources), with_gradients(stock, expected, sources))


def test_same_parameters_initialisation_and_repr():
    modules = []
    for kind in (torchops.nn.LSTM, torch.nn.LSTM):
        torch.manual_seed(1)
        modules.append(kind(3, 5, 2, True, True, 0.5, True, 2))
        modules[-1].flatten_parameters()
    ours, stock = modules
    assert list(ours.state_dict()) == list(stock.state_dict())
    assert_same_bits(ours.all_weights, stock.all_weights)
    assert repr(ours) == f"torchops.nn.{stock!r}"
    stock.load_state_dict(torchops.nn.BLSTM(3, 5, 2, proj_size=2).state_dict())


def test_dropout_acts_between_layers_in_training_only():
    ours, stock = twins(3, 5, 3, dropout=0.5)
    x, results = randn(4, 2, 3), []
    for module in (ours, stock):
        torch.manual_seed(2)
        results.append([module(x), module.eval()(x)])
    assert_close(*results)
    assert not torch.equal(results[0][0][0], results[0][1][0])
    with pytest.warns(UserWarning, match="between layers"):
        torchops.nn.LSTM(3, 5, dropout=0.5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_16_bit_module_rounds_once(dtype):
    narrow = torchops.nn.BLSTM(6, 20, 2, dtype=dtype)
    x = torch.randn(9, 4, 6).to(dtype)
    actual = narrow(x, return_cells=True)
    expected = copy.deepcopy(narrow).double()(x.double(), return_cells=True)
    assert {result.dtype for result in leaves(actual)} == {dtype}
    assert_close(actual, expected)


def test_compiled_and_exported_modules_take_other_lengths():
    module = torchops.nn.BLSTM(4, 6, 2, batch_first=True)
    x, lengths = torch.randn(2, 3, 4), torch.tensor([3, 1])
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")
    compiled(x, lengths=lengths)
    shapes = {"input": {1: torch.export.Dim("T")}, "lengths": None}
    exported = torch.export.export(
        module, (x,), {"lengths": lengths}, dynamic_shapes=shapes
    ).module()
    x, lengths = torch.randn(2, 5, 4), torch.tensor([2, 5])
    expected = with_gradients(module, module(x, lengths=lengths), [])
    with torch.compiler.set_stance("fail_on_recompile"):
        for other in (compiled, exported):
            assert_close(with_gradients(other, other(x, lengths=lengths), []), expected)


def test_output_may_be_changed_in_place():
    ours, stock = twins(3, 5, bidirectional=True)
    x = randn(4, 2, 3)
    assert_close(*(with_gradients(module, module(x)[0].relu_(), []) for module in (ours, stock)))


def test_reset_follows_batch_first():
    module = torchops.nn.LSTM(3, 5, 2, batch_first=True)
    x = torch.randn(1, 6, 3)
    assert_same_bits(module(x, reset=[[0, 0, 0, 1, 0, 0]])[1], module(x[:, 3:])[1])


@pytest.mark.parametrize("form", ["padded", "batch_first", "unbatched", "packed"])
def test_cells_are_the_last_layers(form):
    ours, stock = twins(3, 5, 2, batch_first=form == "batch_first", proj_size=2)
    x, lengths = randn(4, 2, 3).requires_grad_(), [3, 4]
    if form == "packed":
        packed = ours(pack_padded_sequence(x, lengths, enforce_sorted=False), return_cells=True)[2]
        cells = pad_packed_sequence(packed)[0]
    elif form == "unbatched":
        columns = [ours(x[:, b], lengths=lengths[b], return_cells=True)[2] for b in range(2)]
        cells = torch.stack(columns, 1)
    else:
        time = int(ours.batch_first)
        cells = ours(x.movedim(0, time), lengths=lengths, return_cells=True)[2].movedim(time, 0)
    expected = torch.zeros_like(cells)
    for b, length in enumerate(lengths):
        for t in range(length):
            expected[t, b] = stock(x[: t + 1, b])[1][1][-1]
    assert_close(
        *([each, torch.autograd.grad(Contract.energy(each), x)] for each in (cells, expected))
    )


def test_parametrized_and_pickled_modules():
    module, x = torchops.nn.LSTM(3, 5), torch.randn(4, 2, 3)
    expected = module(x)
    assert_same_bits(pickle.loads(pickle.dumps(module))(x), expected)
    assert_close(torch.nn.utils.parametrizations.weight_norm(module, "weight_hh_l0")(x), expected)


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ({"input": torch.ones(4, 2, 9)}, r"last of size 3, got \(4, 2, 9\)"),
        ({"input": torch.ones(4, 2, 3).double()}, "weight_hh must be float64, got float32"),
        ({"hx": (torch.ones(2, 5), torch.ones(2, 5))}, r"h0 must have shape \(1, 2, 5\)"),
        ({"mask": torch.ones(2, 4)}, r"mask must have shape \(4, 2\)"),
        ({"lengths": [4, 2, 1]}, r"lengths must have shape \(2,\)"),
        ({"input": pack_padded_sequence(torch.ones(4, 1, 3), [4]), "lengths": [4]}, "no lengths"),
    ],
)
def test_bad_call(arguments, pattern):
    with pytest.raises(ValueError, match=rf"torchops\.nn\.LSTM: .*{pattern}"):
        torchops.nn.LSTM(3, 5)(**{"input": torch.ones(4, 2, 3), **arguments})


@pytest.mark.parametrize(
    "options",
    [{"hidden_size": 0}, {"num_layers": 0}, {"proj_size": 5}, {"dropout": 2}, {"bidirectional": 0}],
)
def test_bad_constructor_argument(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        torchops.nn.BLSTM(**{"input_size": 3, "hidden_size": 5, **options})


def test_the_first_schema_still_runs_and_differentiates():
    raw, sample = torch.ops.torchops, TestLayer().make(5, 3, 4, 6)
    x = sample["x"].requires_grad_()
    arguments = TestLayer.arguments(**sample)
    actual, expected = raw.lstm(*arguments), layer(*arguments)
    assert_close(actual, expected)
    grad = randn(*actual[0].shape)
    found, exact = (torch.autograd.grad(each[0], x, grad) for each in (actual, expected))
    assert_close(found, exact)
    pull = torch.func.vjp(lambda x: raw.lstm(x, *arguments[1:])[0], x)[1]
    assert_same_bits(pull(grad), found)
    saved = raw.lstm_forward(*arguments)[-1]
    assert_same_bits(raw.lstm_backward(grad, None, None, None, saved, *arguments, 1)[:1], found)
