"""A source install has no dead ends."""

import sys
from pathlib import Path

import pytest

from adoption.models import python
from building import compiler, progress, recipe

IN_ROOT = {"cwd": recipe.ROOT}


@pytest.mark.parametrize(
    ("command", "cause"),
    [("no-such-compiler", "there is no no-such-compiler"), ("c++ -nostdinc++", "says: .*error")],
)
def test_an_unfit_compiler_stops_the_build_and_names_the_wheel(monkeypatch, command, cause):
    monkeypatch.setenv("CXX", command)
    with pytest.raises(SystemExit, match=rf"(?s){cause}.*torchops-VERSION-cp3\d+-cp3\d+-\w+\.whl"):
        compiler.require()


def test_windows_is_sent_to_its_wheel(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr("platform.machine", lambda: "AMD64")
    with pytest.raises(SystemExit, match=r"-win_amd64\.whl"):
        compiler.require()


@pytest.mark.parametrize(("version", "fetched"), [("2.10.0+cpu", []), ("2.9.1", ["torch>=2.10"])])
def test_an_isolated_build_borrows_the_installed_torch(tmp_path, version, fetched):
    """As under pip, the environment's packages are not on the path, but setuptools is."""
    import setuptools

    python("-m", "venv", "--without-pip", tmp_path / "env")
    [site] = tmp_path.glob("env/lib/*/site-packages")
    (site / "torch-0.dist-info").mkdir()
    (site / "torch-0.dist-info" / "METADATA").write_text(f"Name: torch\nVersion: {version}\n")
    for name in "setuptools", "_distutils_hack":
        (tmp_path / name).symlink_to(Path(setuptools.__file__).parents[1] / name)
    program = f"""if True:
        import sys
        sys.path.append({str(tmp_path)!r})
        sys.prefix = {str(tmp_path / "env")!r}
        from building import backend
        print(backend.get_requires_for_build_wheel(), {str(site)!r} in sys.path)
    """
    assert (
        python("-S", "-c", program, env={"PATH": "/usr/bin"}, **IN_ROOT).stdout
        == f"{fetched} {not fetched}\n"
    )


@pytest.mark.parametrize("status", [0, 3])
def test_a_build_shows_its_output_only_if_it_fails(capsys, status):
    script = f"print('[1/1] c++ -c a.cpp -o a.o -O3'); print('a.cpp: error'); exit({status})"
    assert progress.run([sys.executable, "-c", script], "Building", 1) == status
    said = capsys.readouterr().err
    assert said.startswith("Building")
    assert ("a.cpp: error" in said, "c++" in said) == (bool(status), False)
