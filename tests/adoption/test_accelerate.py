"""`accelerate` changes how fast a model runs, and nothing else."""

import copy
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn.utils import parametrizations, prune
from torch.nn.utils.rnn import pack_padded_sequence
from torch.overrides import TorchFunctionMode

import torchops
from adoption.models import LipReader, batch, native_ops, with_gradients
from sample import assert_close, assert_same_bits, randn
from torchops import accelerate
from torchops.routing import rules


def test_swaps_each_kind_once_and_keeps_the_results(log):
    model, args = LipReader(), batch()
    expected, layers = with_gradients(model, *args), list(model.modules())
    random_state = torch.get_rng_state()
    assert accelerate(accelerate(model)) is model
    assert list(model.modules()) == layers
    ours = torchops.nn.Conv3d, torchops.nn.ConvTranspose3d, torchops.nn.LSTM, torchops.nn.CTCLoss
    assert [kind for layer in layers for kind in ours if isinstance(layer, kind)] == list(ours)
    assert_close(with_gradients(model, *args), expected)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert log("INFO")[-1] == "torchops.accelerate swapped losses.ctc (CTCLoss)"
    assert (len(log("INFO")), log("WARNING")) == (4, [])


@pytest.mark.parametrize(
    ("name", "args"),
    [("LSTM", (2, 3)), ("Conv3d", (2, 3, 1)), ("ConvTranspose3d", (2, 3, 1)), ("CTCLoss", ())],
)
def test_a_swapped_root_has_all_that_a_constructed_one_has(name, args):
    stock, ours = getattr(nn, name), getattr(torchops.nn, name)
    layer = accelerate(stock(*args))
    assert isinstance(layer, ours)
    assert vars(layer).keys() >= vars(ours(*args)).keys()
    assert isinstance(layer, stock)
    assert type(layer).__name__ == name
    assert set(dir(layer)) >= set(dir(stock(*args)))


def test_optimizers_and_checkpoints_carry_on():
    models, args = [LipReader()], batch()
    models.append(copy.deepcopy(models[0]))
    for model in models:
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        for step in range(4):
            optimizer.zero_grad()
            model(*args).backward()
            if step == 1 and model is models[1]:
                accelerate(model)
            optimizer.step()
    stock, ours = models
    assert list(ours.state_dict()) == list(stock.state_dict())
    assert_close(ours.state_dict(), stock.state_dict())
    fresh = LipReader()
    ours.load_state_dict(fresh.state_dict(), assign=True)
    stock.load_state_dict(ours.state_dict())
    assert_close([ours(*args), stock(*args)], [fresh(*args)] * 2)


def test_sharing_modes_and_frozen_weights_survive(log):
    twice, tied = nn.Conv3d(2, 2, 1), nn.ConvTranspose3d(2, 2, 1).eval()
    tied.weight = twice.weight
    tied.bias.requires_grad_(False)
    parameters = [twice.weight, twice.bias, tied.bias]
    model = accelerate(nn.Sequential(twice, tied, twice))
    assert model[0] is model[2] is twice
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert [layer.training for layer in model] == [True, False, True]
    assert not tied.bias.requires_grad
    assert len(log("INFO")) == 2


def test_evaluation_mode_keeps_dropout_off():
    lstm, x = nn.LSTM(2, 3, 2, dropout=0.5).double().eval(), randn(4, 2, 2)
    expected = lstm(x)
    assert_close(accelerate(lstm)(x), expected)


def test_hooks_fire_and_their_handles_still_remove_them():
    lstm, calls = nn.LSTM(2, 3), []
    hooks = ["forward_pre", "forward", "full_backward", "state_dict_pre", "load_state_dict_pre"]
    handles = [
        getattr(lstm, f"register_{hook}_hook")(lambda m, *_, hook=hook: calls.append((hook, m)))
        for hook in hooks
    ]
    accelerate(lstm)
    for _ in range(2):
        lstm(torch.ones(4, 1, 2, requires_grad=True))[0].sum().backward()
        lstm.load_state_dict(lstm.state_dict())
        assert calls == [(hook, lstm) for hook in hooks]
        for handle in handles:
            handle.remove()


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
@pytest.mark.parametrize(
    "change", [nn.utils.weight_norm, lambda *args: prune.l1_unstructured(*args, 0.5)]
)
def test_weights_that_a_hook_computes(change):
    for layer, name, x in [
        (nn.LSTM(2, 3), "weight_hh_l0", randn(4, 2, 2)),
        (nn.Conv3d(2, 3, 2), "weight", randn(1, 2, 3, 3, 3)),
    ]:
        change(layer.double(), name)
        expected = with_gradients(layer, x)
        assert isinstance(accelerate(layer), torchops.nn.LSTM | torchops.nn.Conv3d)
        assert_close(with_gradients(layer, x), expected)


def test_complex_convolution():
    layer = nn.Conv3d(2, 3, 2, dtype=torch.complex128)
    x = torch.randn(1, 2, 3, 3, 3, dtype=torch.complex128)
    expected = with_gradients(layer, x)
    assert type(accelerate(layer)) is torchops.nn.Conv3d
    assert_close(with_gradients(layer, x), expected)


def test_ctc_scores_that_are_not_normalised_keep_their_loss():
    scores, rest = randn(5, 2, 4).requires_grad_(), (torch.tensor([[1, 2], [3, 0]]), [5, 4], [2, 1])
    loss = accelerate(nn.CTCLoss())
    assert_close(loss(scores, *rest), F.ctc_loss(scores, *rest))
    assert torch.autograd.gradcheck(lambda scores: loss(scores, *rest), scores)
    loss.normalize = True
    assert_close(loss(scores, *rest), F.ctc_loss(scores.log_softmax(2), *rest))


def test_a_swapped_lstm_compiles_and_takes_parametrizations():
    lstm, x = nn.LSTM(2, 3).double(), randn(4, 2, 2)
    expected = lstm(x)
    model, graphs = nn.Sequential(accelerate(lstm)), []
    assert_close(torch.compile(model, backend="eager")(x), expected)
    torch.compiler.reset()
    with torch._dynamo.config.patch(allow_rnn=True):
        whole = torch.compile(model, backend=lambda g, _: graphs.append(g) or g, fullgraph=True)
        assert_close(whole(x), expected)
    assert "torchops.lstm" in graphs[0].code
    assert_close(parametrizations.weight_norm(lstm, "weight_hh_l0")(x), expected)


class Doubled(nn.Conv3d):
    def forward(self, input):
        return 2 * super().forward(input)


class Tagged(torch.Tensor):
    pass


def conv_with(**attributes):
    layer = nn.Conv3d(1, 1, 1, bias=False)
    for name, value in attributes.items():
        setattr(layer, name, value)
    return layer


def scripted():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.jit.script(conv_with())


def weight(**options):
    return nn.Parameter(torch.ones(1, 1, 1, 1, 1, **options), requires_grad=False)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Doubled(1, 1, 1), "(Doubled): it is a subclass of nn.Conv3d"),
        (lambda: parametrizations.weight_norm(conv_with()), "has parametrizations"),
        (lambda: parametrizations.orthogonal(nn.LSTM(2, 2), "weight_hh_l0"), "parametrizations"),
        (lambda: nn.LazyConvTranspose3d(1, 1), "run a batch through it first"),
        (lambda: conv_with(forward=abs), "method forward has been replaced"),
        (lambda: conv_with(algorithm="mine"), "attribute algorithm"),
        (lambda: conv_with(weight=nn.Parameter(weight().as_subclass(Tagged))), "is a Tagged"),
        (lambda: conv_with(weight=weight(dtype=torch.int64)), "no kernel for torch.int64"),
        (lambda: nn.LSTM(1, 1, dtype=torch.complex64), "no kernel for torch.complex64"),
        (scripted, "TorchScript"),
    ],
)
def test_leaves_what_it_cannot_swap_and_says_why(log, make, reason):
    layer = make()
    kind, attributes = type(layer), set(vars(layer))
    model = accelerate(nn.Sequential(layer, conv_with()))
    assert (type(layer), set(vars(layer))) == (kind, attributes)
    assert type(model[1]) is torchops.nn.Conv3d
    [message] = log("WARNING")
    assert message.startswith("torchops.accelerate left 0 (")
    assert reason in message


def test_a_model_with_nothing_to_swap_is_told_of_the_context(log):
    accelerate(nn.Sequential(nn.Linear(1, 1)))
    [message] = log("WARNING")
    assert "no layer to swap in Sequential" in message
    assert "torchops.accelerated()" in message


def test_a_printed_model_shows_which_layers_are_ours():
    lines = repr(accelerate(nn.Sequential(conv_with(), Doubled(1, 1, 1), nn.LSTM(1, 1)))).split(
        "\n"
    )
    assert ["torchops" in line for line in lines[1:-1]] == [True, False, True]


def test_the_algorithm_goes_to_each_convolution():
    model = LipReader()
    with pytest.raises(ValueError, match=r"torchops\.accelerate: algorithm must be one of"):
        accelerate(model, algorithm="fast")
    assert type(model.lstm) is nn.LSTM
    accelerate(accelerate(model), algorithm="direct")
    assert model.front[0].algorithm == model.front[2].algorithm == "direct"


@pytest.mark.parametrize("packed", [False, True])
def test_a_seed_gives_stocks_dropout(packed):
    stock, x = nn.LSTM(2, 3, 3, dropout=0.5, bidirectional=True).double(), randn(4, 3, 2)
    x = pack_padded_sequence(x, [2, 4, 3], enforce_sorted=False) if packed else x
    results = []
    for lstm in stock, accelerate(copy.deepcopy(stock)):
        torch.manual_seed(1)
        output, state = lstm(x)
        results.append([output.data, state])
    assert_close(*results)


@pytest.mark.parametrize("axis", [-1, 2])
def test_ctc_behind_a_log_softmax_keeps_stocks_accuracy_on_confident_logits(axis):
    path = torch.tensor([0, 1, 1, 0, 2, 0, 0, 3] * 5)
    logits = torch.randn(1, 40, 30) + 15 * F.one_hot(path, 30)
    rest = torch.tensor([[1, 2, 3] * 5]), [40], [15]

    def gradient(loss, logits):
        logits = logits.detach().requires_grad_()
        return torch.autograd.grad(loss(logits.log_softmax(axis).transpose(0, 1), *rest), logits)

    assert_close(gradient(accelerate(nn.CTCLoss()), logits), gradient(F.ctc_loss, logits.double()))


@pytest.mark.parametrize(
    "scores",
    [lambda x: x.log_softmax(0), lambda x: x.log_softmax(2)[..., :4]],
    ids=["axis", "part"],
)
def test_ctc_does_not_normalise_behind_another_log_softmax(scores):
    x, rest = randn(5, 2, 5).requires_grad_(), (torch.tensor([[1, 2], [3, 0]]), [5, 4], [2, 1])
    assert_close(accelerate(nn.CTCLoss())(scores(x), *rest), F.ctc_loss(scores(x), *rest))


@pytest.mark.parametrize("unseen", [False, True])
def test_ctc_sees_a_penalty_that_was_written_into_the_log_softmax(unseen):
    scores = randn(5, 2, 4).requires_grad_().log_softmax(2)
    with torch.no_grad():
        (scores.data if unseen else scores)[..., 0] -= 2
    rest = torch.tensor([[1, 2], [3, 0]]), [5, 4], [2, 1]
    assert_close(accelerate(nn.CTCLoss())(scores, *rest), F.ctc_loss(scores, *rest))


def test_a_device_without_kernels_runs_pytorchs_ops():
    """Fake tensors stand in for an Apple GPU's."""
    ours = accelerate(nn.ModuleList([conv_with(), nn.ConvTranspose3d(1, 1, 1), nn.CTCLoss()]))
    seen = []

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function in (torch.conv3d, torch.conv_transpose3d, F.ctc_loss, torch.lstm):
                seen.append(function.__name__)
                return args[0]
            return function(*args, **(kwargs or {}))

    with FakeTensorMode(allow_non_fake_inputs=True), Watch():
        volume = torch.empty(1, 1, 2, 2, 2, device="mps")
        ours[0](volume), ours[1](volume)
        ours[2](torch.empty(3, 1, 2, device="mps"), torch.ones(1, 1), [3], [1])
    assert seen == ["conv3d", "conv_transpose3d", "ctc_loss"]


class TestOnCuda:
    """Fake tensors stand in for a GPU's, and no op runs."""

    @pytest.fixture(autouse=True)
    def _with_cuda_kernels(self, monkeypatch):
        monkeypatch.setattr(rules, "cuda_obstacle", None)

    def first_op(self, call, *shapes):
        """Whose op the call reaches first."""

        class Stop(TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                stock = (
                    torch.conv3d,
                    torch.conv_transpose3d,
                    F.ctc_loss,
                    torch.lstm,
                    torch.lstm_cell,
                )
                if function in stock or str(function).startswith("torchops."):
                    raise StopIteration("pytorch" if function in stock else "torchops")
                return function(*args, **(kwargs or {}))

        with FakeTensorMode(allow_non_fake_inputs=True):
            tensors = [torch.empty(shape, device="cuda") for shape in shapes]
            with torch.no_grad(), Stop(), pytest.raises(StopIteration) as stopped:
                call(*tensors)
        return stopped.value.value

    @pytest.mark.parametrize("compiling", [False, True])
    @pytest.mark.parametrize(
        ("name", "args", "shapes"),
        [
            ("Conv3d", (1, 1, 1), [(1, 1, 2, 2, 2)]),
            ("ConvTranspose3d", (1, 1, 1), [(1, 1, 2, 2, 2)]),
            ("LSTM", (2, 3), [(4, 1, 2)]),
            ("CTCLoss", (), [(3, 1, 2), (1, 1), (1,), (1,)]),
        ],
    )
    def test_only_a_layer_built_by_name_is_ours(self, monkeypatch, name, args, shapes, compiling):
        monkeypatch.setattr(rules, "_is_compiling", lambda: compiling)
        stock, by_name = getattr(nn, name)(*args), getattr(torchops.nn, name)(*args)

        def inside(*tensors):
            with torchops.accelerated(algorithm="direct"):
                stock(*tensors)

        assert self.first_op(inside, *shapes) == "pytorch"
        assert self.first_op(accelerate(stock, algorithm="direct"), *shapes) == "pytorch"
        assert self.first_op(by_name, *shapes) == "torchops"
        monkeypatch.setattr(rules, "cuda_obstacle", "this build has no CUDA kernels")
        assert self.first_op(by_name, *shapes) == "pytorch"


@pytest.mark.gpu_only
@pytest.mark.filterwarnings("error:RNN module weights")
def test_no_stock_call_reaches_our_kernels_on_a_gpu(device):
    stock, (video, lengths, targets) = LipReader(), batch()
    model = accelerate(copy.deepcopy(stock)).to(device)
    args = video.to(device), lengths, targets.to(device)
    assert_close(with_gradients(model, *args), with_gradients(stock, video, lengths, targets))
    assert native_ops(model, *args) == native_ops(torchops.accelerated()(stock.to(device)), *args)
    assert native_ops(model, *args) == set()


def test_our_own_modules_are_not_touched(log):
    layers = torchops.nn.FFTConv3d(1, 1, 1), torchops.nn.Conv3d(1, 1, 1, algorithm="direct")
    model, x = nn.Sequential(*layers, torchops.nn.CTCLoss()), torch.randn(1, 1, 2, 2, 2)
    before = repr(model), model[:2](x)
    assert repr(accelerate(model)) == before[0]
    assert_same_bits(model[:2](x), before[1])
    assert log("INFO") == log("WARNING") == []


def test_refuses_what_is_no_module():
    with pytest.raises(TypeError, match=r"torchops\.accelerate: model must be .*Module, got list"):
        accelerate([nn.CTCLoss()])


def test_one_warning_sums_up_what_was_left(log):
    layers = [Doubled(1, 1, 1) for _ in range(5)]
    accelerate(nn.Sequential(*layers, nn.LazyConv3d(1, 1), conv_with()))
    [message] = log("WARNING")
    assert "left 0 (Doubled), 1 (Doubled), 2 (Doubled) and 2 more: it is a subclass" in message
    assert "left 5 (LazyConv3d): it is lazy" in message
