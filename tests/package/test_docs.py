"""The README and the pages under docs/ stay true: their examples run and their links resolve."""

import json
import re
from pathlib import Path

import pytest

import released
from released import PAGES, examples

OPTIONAL_PACKAGES = {"recogniser.md": ["sklearn"], "speed_up.md": ["onnxruntime", "onnxscript"]}


def programs():
    """Each page's examples, today's and those that a release showed and that have changed since."""
    found = {tuple(examples(page)): page.name for page in PAGES}
    for version in sorted(path.parent.name for path in released.FOLDER.glob("*/examples.json.gz")):
        for name, sources in json.load(released.read(version, "examples.json")).items():
            found.setdefault(tuple(sources), f"{version}/{name}")
    return [pytest.param(name, sources, id=name) for sources, name in found.items() if sources]


@pytest.mark.parametrize(("name", "sources"), programs())
def test_examples_run(name, sources, tmp_path, monkeypatch):
    for package in OPTIONAL_PACKAGES.get(Path(name).name, []):
        pytest.importorskip(package)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": Path(name).stem}
    for number, source in enumerate(sources, 1):
        exec(compile(source, f"{name}, example {number}", "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
        assert (page.parent / target).exists(), target
