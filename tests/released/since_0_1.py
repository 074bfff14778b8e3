"""The layers and ops of 0.1.0."""

import torch
from torch import nn

import torchops

FIRST, PREFIX = "0.1.0", ""
MODEL_INPUT = 1, 1, 5, 2, 2


def layers():
    """One of each module, by name."""
    ours = torchops.nn
    return {
        "LSTM": ours.LSTM(3, 3, num_layers=2, proj_size=2, batch_first=True),
        "BLSTM": ours.BLSTM(3, 2),
        "Conv3d": ours.Conv3d(2, 2, 3, padding=1, groups=2, algorithm="direct"),
        "ConvTranspose3d": ours.ConvTranspose3d(2, 1, 2, stride=2),
        "FFTConv1d": ours.FFTConv1d(2, 2, 3, padding="causal", method="fft"),
        "FFTConv2d": ours.FFTConv2d(2, 1, 2, padding="same", padding_mode="circular"),
        "FFTConv3d": ours.FFTConv3d(2, 1, 2, bias=False, method="fft"),
        "MultiBatchBeam": ours.MultiBatchBeam(
            4, "pad", nn.Parameter(torch.randn(3)), torch.ones(3)
        ),
        "CTCLoss": ours.CTCLoss(blank=2, reduction="sum", batch_first=True),
    }


def layer_arguments():
    sequences, volume = torch.randn(2, 4, 3), torch.randn(1, 2, 2, 3, 3)
    return {
        "LSTM": (sequences,),
        "BLSTM": (sequences,),
        "Conv3d": (volume,),
        "ConvTranspose3d": (volume,),
        "FFTConv1d": (torch.randn(1, 2, 7),),
        "FFTConv2d": (volume[0],),
        "FFTConv3d": (volume,),
        "MultiBatchBeam": (sequences, [-1, 0, 1, -2], [2, 1, 2, 2]),
        "CTCLoss": (sequences, [[0, 1], [1, 1]]),
    }


def stock_model():
    """Of stock classes alone, so that its pickle names nothing in the tests."""
    volume = nn.Sequential(nn.Conv3d(1, 2, 2), nn.Tanh(), nn.ConvTranspose3d(2, 1, 2))
    return nn.ModuleDict(
        {"volume": volume, "lstm": nn.LSTM(4, 2, bidirectional=True), "loss": nn.CTCLoss()}
    )


def model_loss(model, video):
    frames = model["volume"](video).view(5, 1, 4)
    log_probs = model["lstm"](frames)[0].log_softmax(2)
    return model["loss"](log_probs, torch.tensor([[1, 3]]), [5], [2])


class EveryOp(nn.Module):
    """Sets the options that a program stores as numbers, since their meaning must hold too."""

    def __init__(self):
        super().__init__()
        self.lstm = torchops.accelerate(nn.LSTM(4, 1))
        self.conv = torchops.accelerate(nn.Conv3d(1, 1, 3, padding=1))

    def forward(self, x, labels, lengths):
        rows, volume = labels[0] + 0.6, x[None, None]
        beam = torchops.multi_batch_beam(x, labels[0], lengths, 3, "pad", x[0], 2.0)
        taken = torchops.advanced_subtensor(x, rows, rounding="nearest")
        return (
            self.lstm(x, lengths=lengths),
            torchops.lstm_cell(x[0], x[1, :, :1]),
            self.conv(volume),
            torchops.conv3d_input(volume.shape, self.conv.weight, volume, padding=1),
            torchops.conv3d_weight(volume, (1, 1, 1, 1, 1), volume, algorithm="depthwise"),
            torchops.fft_conv(x, x[:2, :, :3], padding="causal", method="fft"),
            torchops.spectral_product(x.view(5, 2, 2, 2), x[:2].view(2, 2, 2, 2)),
            torchops.ctc_loss(x, labels, lengths, reduction="sum"),
            torchops.ctc_posteriors(x, labels, lengths),
            torchops.multi_batch_beam_add(x, beam, labels[1], lengths),
            torchops.advanced_inc_subtensor(x * 2, taken, rows, rounding="floor", inplace=True),
            torchops.advanced_set_subtensor(x, taken, -rows, rounding="trunc"),
            torchops.ctc_align(x, labels, lengths),
            torchops.monotonic_align(x, max_frames=3),
            torchops.ctc_greedy_decode(x, lengths),
            torchops.ctc_beam_search(x, lengths, n_best=2),
            torchops.edit_distance(labels, labels.flip(0)),
        )


def program_arguments():
    return torch.randn(5, 2, 4), torch.tensor([[1, 2], [3, 3]]), torch.tensor([4, 5])


def decoders():
    return {}
