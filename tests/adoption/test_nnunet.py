"""nnU-Net's resampling and labelling, on a stand-in that has its names and its rules."""

import sys
from functools import wraps
from types import ModuleType

import numpy as np
import pytest
from scipy import ndimage

import torchops
from sample import kernels
from torchops.adoption import nnunet


def zoomed(image, shape, order):
    factors = np.divide(shape, image.shape)
    found = ndimage.zoom(image.astype(float), factors, order=order, mode="nearest", grid_mode=True)
    return found.clip(image.min(), image.max())


def resample(
    data,
    new_shape,
    is_seg=False,
    axis=None,
    order=3,
    do_separate_z=False,
    order_z=0,
    dtype_out=None,
):
    def by_slices(volume):
        plane, count = np.delete(new_shape, axis), volume.shape[axis]
        places = count / new_shape[axis] * (np.arange(new_shape[axis]) + 0.5) - 0.5
        chosen = ndimage.map_coordinates(np.arange(count), [places], order=0, mode="nearest")
        return np.stack([zoomed(volume.take(i, axis), plane, order) for i in chosen], axis)

    each = by_slices if do_separate_z else lambda volume: zoomed(volume, new_shape, order)
    return np.stack([*map(each, data)]).astype(data.dtype)


class LabelManager:
    has_regions = False

    def convert_probabilities_to_segmentation(self, predicted_probabilities):
        return predicted_probabilities.argmax(0)


@pytest.fixture
def install(monkeypatch):
    def with_function(function):
        module = ModuleType("stand_in")
        module.resample_data_or_seg, module.LabelManager = function, LabelManager
        for name in nnunet._RESAMPLING, nnunet._LABELS:
            monkeypatch.setitem(sys.modules, name, module)
        torchops.enable()
        return module

    yield with_function
    torchops.disable()


def volumes(dtype=np.float32):
    return np.random.default_rng(0).normal(size=(3, 10, 6, 14)).astype(dtype)[:, ::-1]


@pytest.mark.parametrize("order", [1, 3])
@pytest.mark.parametrize("axis", [None, 0, 1, 2])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_resampling(install, order, axis, dtype):
    ours = install(resample).resample_data_or_seg
    for shape in (15, 9, 7), (10, 4, 21):
        args = volumes(dtype), shape, False, axis, order, axis is not None
        assert {op for op, kernel in kernels(ours, *args) if kernel != "pytorch"} == {
            "nnunet_resample"
        }
        assert ours(*args).dtype == dtype
        np.testing.assert_allclose(ours(*args), resample(*args), 0, 32 * np.finfo(dtype).eps)


@wraps(resample)
def with_other_values(data, new_shape, **_):
    return resample(data, new_shape, order=0)


def with_other_arguments(data, new_shape, order, smoothing=0):
    return resample(data, new_shape, order=0)


@pytest.mark.parametrize("changed", [with_other_values, with_other_arguments])
def test_it_steps_aside_if_nnunet_has_changed(install, changed):
    ours, args = install(changed).resample_data_or_seg, (volumes(), (15, 9, 7))
    with torchops.explain() as report:
        np.testing.assert_array_equal(ours(*args, order=1), changed(*args, order=1))
    assert [call.reason for call in report.calls] == [nnunet._CHANGED]


def test_other_calls_are_left_and_disable_undoes_it(install):
    module, data = install(resample), volumes()
    assert not kernels(module.resample_data_or_seg, data, (15, 9, 7), is_seg=True, order=1)
    data[0, 0, 0, 0] = np.nan
    assert not kernels(module.resample_data_or_seg, data, (15, 9, 7), order=1)
    torchops.disable()
    assert module.resample_data_or_seg is resample


def test_labels_with_ties(install):
    install(resample)
    scores, label = (
        volumes(np.float16).round(),
        LabelManager().convert_probabilities_to_segmentation,
    )
    assert [op for op, _ in kernels(label, scores)] == ["nnunet_labels"]
    np.testing.assert_array_equal(label(scores), scores.argmax(0), strict=True)
