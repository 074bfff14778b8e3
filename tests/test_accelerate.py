"""`accelerate` changes how fast a model runs, and nothing else."""

import copy
import logging
import logging.handlers
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn.utils import parametrizations, prune
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import torchops
from sample import assert_close, assert_same_bits, leaves, randn
from torchops import accelerate


class LipReader(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(
            nn.Conv3d(1, 4, 3, (1, 2, 2), 1, padding_mode="replicate"),
            nn.Tanh(),
            nn.ConvTranspose3d(4, 2, (1, 2, 2), groups=2),
        )
        self.lstm = nn.LSTM(18, 6, 2, batch_first=True, bidirectional=True, proj_size=3)
        self.losses = nn.ModuleDict({"ctc": nn.CTCLoss(blank=5)})
        self.double()

    def forward(self, video, lengths, targets):
        features = self.front(video).transpose(1, 2).flatten(2)
        packed = pack_padded_sequence(features, lengths, batch_first=True, enforce_sorted=False)
        scores = pad_packed_sequence(self.lstm(packed)[0])[0]
        return self.losses["ctc"](scores.log_softmax(2), targets, lengths, [2, 1, 2])


def batch():
    return randn(3, 1, 6, 4, 4), [4, 6, 5], torch.tensor([[0, 1], [4, 0], [2, 2]])


def with_gradients(model, *args):
    outputs = leaves(model(*args))
    energy = sum(output.abs().square().sum() for output in outputs)
    return [*outputs, *torch.autograd.grad(energy, list(model.parameters()))]


@pytest.fixture
def log():
    logger, handler = logging.getLogger("torchops"), logging.handlers.BufferingHandler(100)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    yield lambda level: [r.getMessage() for r in handler.buffer if r.levelname == level]
    logger.setLevel(logging.NOTSET)
    logger.removeHandler(handler)


def test_swaps_each_kind_once_and_keeps_the_results(log):
    model, args = LipReader(), batch()
    expected, layers = with_gradients(model, *args), list(model.modules())
    random_state = torch.get_rng_state()
    assert accelerate(accelerate(model)) is model
    assert list(model.modules()) == layers
    ours = torchops.nn.Conv3d, torchops.nn.ConvTranspose3d, torchops.nn.LSTM, torchops.nn.CTCLoss
    assert tuple(type(layer) for layer in layers if isinstance(layer, ours)) == ours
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
    assert type(layer) is ours
    assert vars(layer).keys() >= vars(ours(*args)).keys()
    assert isinstance(layer, stock) == (name != "LSTM")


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
        assert type(accelerate(layer)) in (torchops.nn.LSTM, torchops.nn.Conv3d)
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
    assert_close(torch.compile(accelerate(lstm), fullgraph=True, backend="eager")(x), expected)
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


@pytest.mark.parametrize(
    ("device", "reason"), [("mps", "no kernel for mps"), ("cuda", "but there is no toolkit")]
)
def test_a_loss_stays_beside_a_model_on_a_device_without_kernels(log, monkeypatch, device, reason):
    monkeypatch.setattr(torchops._accelerate, "cuda_obstacle", "there is no toolkit")
    model = nn.Sequential(nn.CTCLoss())
    with FakeTensorMode():
        model.scale = nn.Parameter(torch.empty(1, device=device), requires_grad=False)
    assert type(accelerate(model)[0]) is nn.CTCLoss
    assert reason in log("WARNING")[0]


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
