"""What users keep from a release: state dicts, pickles, exported programs and examples.

Each folder of data/released was made by its version, by `python -m released` with that version
first on the path. The files stand for those that users hold, so they are never recorded again.
A release that brings more to store adds a part like those here.
"""

import gzip
import io
import re
from pathlib import Path

import torch
from torch.torch_version import TorchVersion

from released import since_0_1, since_0_2, since_0_3
from sample import leaves

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "tests" / "data" / "released"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
PARTS = since_0_1, since_0_2, since_0_3


def parts_of(version):
    return [part for part in PARTS if TorchVersion(part.FIRST) <= version]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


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


def read(version, name):
    return io.BytesIO(gzip.decompress((FOLDER / version / f"{name}.gz").read_bytes()))
