import pytest


def test_learns_to_read_held_out_digits(tmp_path):
    handwriting = pytest.importorskip("examples.handwriting")  # it needs scikit-learn and tqdm
    picture = tmp_path / "line.png"
    assert handwriting.main(["--steps", "400", "--picture", str(picture)]) < 0.05
    assert picture.read_bytes().startswith(b"\x89PNG")
