"""The sliding-window example, and whole networks from MONAI."""

import copy

import numpy as np
import pytest
import torch

import torchops
from benchmarks.bench_networks import OTHERS, ROWS, network
from sample import assert_close

pytest.importorskip("monai")
nibabel = pytest.importorskip("nibabel")
from examples import segment  # noqa: E402

QUICK = ["--network", "unet", "--classes", "3", "--window", "32", "32", "32"]


@pytest.mark.parametrize("name", [name for name, _ in [*ROWS, OTHERS[0]]])
def test_a_network_gives_stocks_result(name):
    stock, channels = network(name)
    ours, x = torchops.accelerate(copy.deepcopy(stock)), torch.randn(1, channels, 16, 32, 48)
    with torch.no_grad():
        assert_close(ours.eval()(x), stock.eval()(x), limit=1e-4)


def labels_of(image, path):
    image.to_filename(path)
    segment.main([str(path), "--output", str(output := path.parent / f"{path.name}.nii"), *QUICK])
    found = nibabel.load(output)
    assert found.shape == image.shape[:3]
    assert np.allclose(found.affine, image.affine)
    return nibabel.as_closest_canonical(found).get_fdata()


def test_a_scan_has_the_same_labels_however_it_was_saved(tmp_path, capsys):
    voxels = np.random.default_rng(0).integers(0, 9, (40, 20, 33)).astype(np.float32)
    plain = nibabel.Nifti1Image(voxels, np.eye(4))
    expected = labels_of(plain, tmp_path / "plain.nii")
    assert len(np.unique(expected)) > 1
    assert "s with it" in capsys.readouterr().out
    for name, image in {
        "turned.nii.gz": plain.as_reoriented([[2, -1], [0, 1], [1, -1]]),
        "short.nii": nibabel.Nifti2Image(voxels.astype(">i2")[..., None], np.eye(4)),
        "masked.img": nibabel.Nifti1Pair(np.where(voxels > 0, voxels, np.nan), np.eye(4)),
    }.items():
        assert np.array_equal(labels_of(image, tmp_path / name), expected), name


def test_bad_files_are_named_and_nothing_is_overwritten(tmp_path, capsys):
    flat, cut = tmp_path / "flat.nii", tmp_path / "cut.nii.gz"
    nibabel.Nifti1Image(np.ones((4, 4)), np.eye(4)).to_filename(flat)
    cut.write_bytes(segment.SAMPLE.read_bytes()[:5000])
    for *option, path in [flat], [cut], ["--output", flat], ["--weights", flat]:
        with pytest.raises(SystemExit):
            segment.main([*option, str(path), *QUICK])
        assert path.name in capsys.readouterr().err
