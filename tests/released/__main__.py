"""Records the files of the torchops that is first on the path, but for those that are there."""

import gzip
import io
import json
import os

import torch

import torchops
from released import FOLDER, PAGES, ROOT, examples, outcome, parts_of, schemas

HOME = FOLDER / torchops.__version__


def write(name, value, save=torch.save):
    if not (path := HOME / f"{name}.gz").exists():
        save(value, stored := io.BytesIO())
        path.write_bytes(gzip.compress(stored.getvalue(), mtime=0))


def record_models(part):
    torch.manual_seed(0)
    modules, arguments = part.layers(), part.layer_arguments()
    results = {name: outcome(modules[name], *args) for name, args in arguments.items()}

    model, video = torchops.accelerate(part.stock_model()), torch.randn(part.MODEL_INPUT)
    modules["model"], arguments["model"] = model, (video,)
    results["model"] = outcome(lambda video: part.model_loss(model, video), video)
    write(f"{part.PREFIX}pickles.pt", modules)
    write(f"{part.PREFIX}state_dicts.pt", {name: own.state_dict() for name, own in modules.items()})

    args = part.program_arguments()
    program = torch.export.export(every_op := part.EveryOp(), args)
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            node.meta.pop("stack_trace", None)  # holds the paths of the machine that records
    write(f"{part.PREFIX}program.pt2", program, torch.export.save)
    arguments["program"], results["program"] = args, outcome(every_op, *args)
    write(f"{part.PREFIX}calls.pt", {name: (arguments[name], results[name]) for name in arguments})


def record_decoders(parts):
    os.chdir(FOLDER.parent)  # from where the files of language models are named
    torch.manual_seed(0)
    found = {}
    for part in parts:
        for name, (tokens, settings) in part.decoders().items():
            decoder, scores = (
                torchops.CTCDecoder(tokens, **settings),
                4 * torch.randn(12, len(tokens)),
            )
            found[name] = decoder, scores, decoder(scores)
            decoder.align(scores, found[name][2].text)  # which fills its tables
    write("decoders.pt", found)


def record_native_op():
    cube = torchops.native_op(
        "cube",
        {"x": "real[N]"},
        {"y": "real[N]"},
        "for (int i = 0; i < N; ++i) y(i) = x(i) * square(x(i));",
        "for (int i = 0; i < N; ++i) grad_x(i) = 3 * square(x(i)) * grad_y(i);",
        support="template <class T> T square(T x) { return x * x; }",
    )
    write("native_op.pt", cube)


HOME.mkdir(exist_ok=True)
if not (listing := HOME / "schemas.txt").exists():
    listing.write_text("\n".join(schemas()) + "\n")
for part in (parts := parts_of(torchops.__version__)):
    record_models(part)
record_decoders(parts)
record_native_op()
shown = {page.relative_to(ROOT).as_posix(): examples(page) for page in PAGES}
write("examples.json", shown, lambda value, file: file.write(json.dumps(value).encode()))
