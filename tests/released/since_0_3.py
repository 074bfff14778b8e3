"""The options and decoders that 0.3.0 added."""

import torch
from torch import nn

import torchops
from torchops import functions

FIRST, PREFIX = "0.3.0", "since_0_3_"
MODEL_INPUT = 1, 1, 2, 3, 3


def layers():
    return {"Upsample": torchops.nn.Upsample((3, 2, 4), mode="nearest-exact")}


def layer_arguments():
    return {"Upsample": (torch.randn(MODEL_INPUT),)}


def stock_model():
    return nn.Sequential(nn.Conv3d(1, 2, 1), nn.Upsample((3, 2, 4), mode="nearest-exact"))


def model_loss(model, video):
    return model(video)


class EveryOp(nn.Module):
    def forward(self, x):
        gates, weight = x[0], x[1, 0, 0, :, None]
        return (
            torchops.upsample3d(x[None], (2, 5, 3), mode="nearest-exact"),
            torchops.spectral_product(x.view(2, 3, 4, 2), x[0].view(3, 4, 2)),
            functions.BLSTM.apply(gates, -gates, weight, weight, lengths=[3, 1]),
        )


def program_arguments():
    return (torch.randn(2, 3, 2, 4),)


def decoders():
    of_tokens = {"language_model": "bigrams.arpa", "lm_unit": "token", "word_delimiter": ""}
    return {
        "bytes": (["<pad>", "\u2581caf", "<0xC3>", "<0xA9>", "\u2581a"], {}),
        "continued": (["c@@", "at", "ut", "the", "<blank>"], {"language_model": "bigrams.arpa"}),
        "phonemes": (["_", "|", "K", "AE", "T"], {"lexicon": ["cat K AE T |", "at AE T |"]}),
        "model of tokens": (["_", "the", "cat", "a", "cut"], of_tokens),
    }
