"""What users keep from a release: state dicts, pickles, exported programs and examples.

Each folder of data/released was made by its version, by running this script with that version
first on the path. The files stand for those that users hold, so they are never recorded again.
"""

import gzip
import io
import json
import os
import re
from pathlib import Path

import torch
from torch import nn

import torchops
from sample import leaves

FOLDER = Path(__file__).parent / "data" / "released"
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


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
    """`video` is (1, 1, 5, 2, 2)."""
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
        """`x` is (5, 2, 4), and `labels` (2, 2)."""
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


def outcome(function, first, *rest):
    """The results, and then a gradient for the first argument."""
    first = first.detach().requires_grad_()
    results = leaves(function(first, *rest))
    loss = sum(result.sin().sum() for result in results if result.requires_grad)
    return [found.detach().double() for found in (*results, *torch.autograd.grad(loss, first))]


def schemas():
    """Of the ops that a program can hold. One with a leading underscore runs inside others."""
    found = [str(schema) for schema in torch._C._jit_get_all_schemas()]
    ours = [text for text in found if text.startswith("torchops::")]
    return sorted(text for text in ours if not text.startswith("torchops::_"))


def decoders():
    """Each with its scores. A model's file is named relative to tests/data."""
    letters, pieces = "_ ACEHTU\u00c9", ["<blk>", "\u2581the", "\u2581c", "at", "ut", "<s>"]
    settings = {
        "letters": (letters, {"language_model": "bigrams.arpa", "known_words": ["Teach"]}),
        "lexicon": (letters, {"lexicon": ["the", "cat", "Cut\u00e9"], "beam_width": 7}),
        "pieces": (pieces, {"known_words": ["cat"], "unknown_penalty": 2}),
        "ideographs": ("\u4f60\u597d_", {"blank": -1, "word_delimiter": ""}),
    }
    return {
        name: (torchops.CTCDecoder(tokens, **own), 4 * torch.randn(12, len(tokens)))
        for name, (tokens, own) in settings.items()
    }


def _record_decoders():
    os.chdir(FOLDER.parent)
    torch.manual_seed(0)
    found = {name: (*own, own[0](own[1])) for name, own in decoders().items()}
    for decoder, scores, transcript in found.values():
        decoder.align(scores, transcript.text)  # which fills its tables
    _write("decoders.pt", found)


def read(version, name):
    return io.BytesIO(gzip.decompress((FOLDER / version / f"{name}.gz").read_bytes()))


def _write(name, value, save=torch.save):
    save(value, stored := io.BytesIO())
    packed = gzip.compress(stored.getvalue(), mtime=0)
    (FOLDER / torchops.__version__ / f"{name}.gz").write_bytes(packed)


def _record():
    torch.manual_seed(0)
    (FOLDER / torchops.__version__ / "schemas.txt").write_text("\n".join(schemas()) + "\n")

    modules, arguments = layers(), layer_arguments()
    results = {name: outcome(modules[name], *args) for name, args in arguments.items()}

    model, arguments["model"] = torchops.accelerate(stock_model()), (torch.randn(1, 1, 5, 2, 2),)
    results["model"] = outcome(lambda video: model_loss(model, video), *arguments["model"])
    modules["model"] = model
    _write("pickles.pt", modules)
    _write("state_dicts.pt", {name: module.state_dict() for name, module in modules.items()})

    args = torch.randn(5, 2, 4), torch.tensor([[1, 2], [3, 3]]), torch.tensor([4, 5])
    program = torch.export.export(every_op := EveryOp(), args)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # holds the paths of the machine that records
    _write("program.pt2", program, torch.export.save)
    arguments["program"], results["program"] = args, outcome(every_op, *args)
    _write("calls.pt", {name: (arguments[name], results[name]) for name in arguments})


if __name__ == "__main__":
    _record()
    _record_decoders()
    shown = {page.relative_to(ROOT).as_posix(): examples(page) for page in PAGES}
    _write("examples.json", shown, lambda value, file: file.write(json.dumps(value).encode()))
