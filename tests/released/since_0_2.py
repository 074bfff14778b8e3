"""The layers, ops and decoders that 0.2.0 added."""

import torch
from torch import nn

import torchops

FIRST, PREFIX = "0.2.0", "since_0_2_"
MODEL_INPUT = 2, 1, 4, 4, 4


def _drawn(module):
    """With other weights and running statistics than a fresh one has."""
    for tensor in module.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    return module.eval()


def layers():
    ours = torchops.nn
    found = {
        "LSTM": ours.LSTM(3, 2, recurrent_dropout=0.25),
        "LSTMCell": ours.LSTMCell(3, 2),
        "GroupNorm": ours.GroupNorm(2, 4, eps=0.1),
        "InstanceNorm3d": ours.InstanceNorm3d(4, affine=True),
        "BatchNorm3d": ours.BatchNorm3d(4, momentum=0.3),
        "MaxPool3d": ours.MaxPool3d(2, ceil_mode=True),
        "Upsample": ours.Upsample(scale_factor=1.5, mode="trilinear", align_corners=True),
        "PReLU": ours.PReLU(4),
        "GELU": ours.GELU(),
        "LIF": ours.LIF(dt=0.01, tau_rc=0.03, surrogate_slope=5),
        "FractionalMaxPool2d": ours.FractionalMaxPool2d(1.5),
    }
    return {name: _drawn(layer) for name, layer in found.items()}


def layer_arguments():
    sequences, volume = torch.randn(4, 2, 3), torch.randn(1, 4, 2, 3, 3)
    return dict.fromkeys(layers(), (volume,)) | {
        "LSTM": (sequences,),
        "LSTMCell": (sequences[0],),
        "LIF": (3 + 2 * sequences,),
        "FractionalMaxPool2d": (torch.randn(2, 1, 5, 6), [[5, 6], [3, 4]]),
    }


def stock_model():
    down = nn.Conv3d(1, 2, 1), nn.BatchNorm3d(2), nn.GELU(), nn.MaxPool3d(2), nn.GroupNorm(1, 2)
    up = nn.PReLU(), nn.Upsample(scale_factor=2), nn.InstanceNorm3d(2, affine=True)
    return _drawn(nn.Sequential(*down, *up, nn.Flatten(), nn.LSTMCell(128, 1)))


def model_loss(model, video):
    return model[-1](model[:-1](video) / 16)


class EveryOp(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = torchops.nn.BLSTM(3, 1)

    def forward(self, x, lengths, edges):
        sequences, scales = x[0, 0], x[0, :, 0, 0, 0]
        return (
            self.lstm(sequences, lengths=lengths),
            torchops.volume_norm(x, 1, scales, -scales, 0.1),
            torchops.volume_norm(x, 2, across_batch=True),
            torchops.max_pool3d(x, 2, 1, 1, ceil_mode=True),
            torchops.upsample3d(x, (2, 5, 2)),
            torchops.upsample3d(x, None, 1.5, "trilinear"),
            torchops.upsample3d(x, (2, 5, 2), None, "trilinear", True),
            torchops.prelu(x, scales),
            torchops.gelu(x),
            torchops.lif(3 + 2 * sequences, dt=0.01, tau_ref=0.015),
            torchops.fractional_max_pool2d(x[0], edges, edges),
            torchops.histogram(x, 3, -1, 2, normalize=False),
            torchops.skip_align(sequences[:, :2], max_skip=2),
            torchops.limb_darkening(scales / 8, sequences.abs(), 0.3, sequences),
        )


def program_arguments():
    edges = torch.tensor([[0, 1, 2], [0, 2, -1]])
    return torch.randn(1, 2, 2, 3, 3), torch.tensor([2, 1, 2]), edges


def decoders():
    """The tokens and the settings of each."""
    letters, pieces = "_ ACEHTU\u00c9", ["<blk>", "\u2581the", "\u2581c", "at", "ut", "<s>"]
    return {
        "letters": (letters, {"language_model": "bigrams.arpa", "known_words": ["Teach"]}),
        "lexicon": (letters, {"lexicon": ["the", "cat", "Cut\u00e9"], "beam_width": 7}),
        "pieces": (pieces, {"known_words": ["cat"], "unknown_penalty": 2}),
        "ideographs": ("\u4f60\u597d_", {"blank": -1, "word_delimiter": ""}),
    }
