"""The slow steps round nnU-Net's network: its resampling, and its choice of each voxel's label.

Before ours serves a kind of call, it is compared with nnU-Net's own function on a tiny volume. If
they differ, nnU-Net has changed, and its function stays in charge.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial, wraps
from numbers import Integral
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from torchops.ops.volume.upsample3d import upsample3d
from torchops.routing.explain import as_one_call, unrecorded
from torchops_launch.imports import once_imported

Array = Any  # NumPy's, which nnU-Net has imported by the time that any of this runs

_RESAMPLING = "nnunetv2.preprocessing.resampling.default_resampling"
_LABELS = "nnunetv2.utilities.label_handling.label_handling"
_PARAMETERS = "(data, new_shape, is_seg, axis, order, do_separate_z, order_z, dtype_out)"
_CHANGED = "this version of nnU-Net does it in another way"


def _spline_weights(inputs: int, outputs: int) -> Tensor:
    """(outputs, inputs): what scikit-image's cubic spline makes of each unit vector."""
    from scipy.ndimage import zoom

    units = torch.eye(inputs, dtype=torch.float64, device="cpu").numpy()
    columns = [
        zoom(unit, outputs / inputs, order=3, mode="nearest", grid_mode=True) for unit in units
    ]
    return torch.stack([*map(torch.from_numpy, columns)], 1)


def _cubic(volumes: Tensor, shape: Sequence[int], axes: Sequence[int]) -> Tensor:
    """A spline is a matrix along each axis. It may not overshoot the values that it joins."""
    matrices = {
        a: _spline_weights(volumes.shape[1 + a], shape[a])
        for a in axes
        if volumes.shape[1 + a] != shape[a]
    }
    result = volumes.new_empty(len(volumes), *shape)
    for volume, place in zip(volumes, result, strict=True):
        least, most = volume.amin(axes, keepdim=True), volume.amax(axes, keepdim=True)
        volume = volume.double()
        for axis, matrix in matrices.items():
            volume = torch.tensordot(matrix, volume, ([1], [axis])).movedim(0, axis)
        place.copy_(volume).clamp_(least, most)
    return result


def _resample(order: int, thick_axis: int | None, shape: Sequence[int], volumes: Tensor) -> Tensor:
    """Along an axis of thick slices, each output takes the nearest."""
    if thick_axis is not None:
        slices, wanted = volumes.shape[1 + thick_axis], shape[thick_axis]
        centres = torch.arange(wanted, dtype=torch.float64, device="cpu") + 0.5
        nearest = (slices / wanted * centres - 0.5 + 0.5).long()  # rounded as nnU-Net rounds it
        volumes = volumes.index_select(1 + thick_axis, nearest.clamp(0, slices - 1))
    if order == 1:
        return upsample3d(volumes[None], shape, mode="trilinear")[0]
    return _cubic(volumes, shape, [axis for axis in range(3) if axis != thick_axis])


def _best_class(scores: Tensor) -> Tensor:
    return scores.max(0).indices


def _as_tensor(data: Array) -> Tensor | None:
    """None unless it is a plain stack of finite volumes."""
    import numpy

    floats = type(data) is numpy.ndarray and data.dtype in ("float16", "float32", "float64")
    if not floats or data.ndim != 4 or not data.size:
        return None
    tensor = torch.from_numpy(numpy.require(data, requirements=("C", "W")))
    return tensor if all(end.isfinite() for end in tensor.aminmax()) else None


@unrecorded()
def _agree(
    ours: Callable[[Tensor], Tensor], theirs: Callable[[Array], Array], channels: int = 2
) -> bool:
    tiny = (
        torch.arange(120 * channels, dtype=torch.float32, device="cpu")
        .square()
        .sin()
        .view(-1, 4, 6, 5)
    )
    with suppress(Exception):  # whatever a changed function makes of such a call
        expected = torch.from_numpy(theirs(tiny.numpy()))
        found = ours(tiny)
        return found.shape == expected.shape and found.allclose(expected, rtol=0, atol=1e-5)
    return False


def _run(
    op: str, agrees: bool, ours: Callable[[Tensor], Tensor], data: Tensor, stock: Any
) -> Array:
    if not agrees:
        return as_one_call(op, data, _CHANGED, stock)
    return as_one_call(op, data, None, lambda: ours(data).numpy())


def _resampling_in_place_of(original: Callable[..., Array]) -> Callable[..., Array]:
    signature = inspect.signature(original)
    is_known = f"({', '.join(signature.parameters)})" == _PARAMETERS

    @cache
    def agrees(order: int, axis: int | None) -> bool:
        options = {"axis": axis, "order": order, "do_separate_z": axis is not None}
        return all(
            _agree(
                partial(_resample, order, axis, shape),
                partial(original, new_shape=shape, **options),
            )
            for shape in ((6, 9, 3), (3, 4, 10))
        )

    def resample(*args: Any, **kwargs: Any) -> Array:
        stock = partial(original, *args, **kwargs)
        if not is_known:
            return as_one_call("nnunet_resample", None, _CHANGED, stock)
        (call := signature.bind(*args, **kwargs)).apply_defaults()
        data, shape, is_seg, axis, order, by_slices, order_z, dtype = call.arguments.values()
        usual = not is_seg and order in (1, 3) and dtype is None
        usual &= not by_slices or (axis in (0, 1, 2) and order_z == 0)
        usual &= len(shape) == 3 and all(isinstance(n, Integral) for n in shape) and min(shape) > 0
        if not usual or tuple(shape) == data.shape[1:] or (volumes := _as_tensor(data)) is None:
            return stock()
        kind = order, int(axis) if by_slices else None
        ours = partial(_resample, *kind, [*map(int, shape)])
        return _run("nnunet_resample", agrees(*kind), ours, volumes, stock)

    return resample


def _labelling_in_place_of(original: Callable[..., Array]) -> Callable[..., Array]:
    def label(manager: Any, *args: Any, **kwargs: Any) -> Array:
        stock = partial(original, manager, *args, **kwargs)
        usual = len(args) == 1 and not kwargs and not getattr(manager, "has_regions", True)
        if not usual or (scores := _as_tensor(args[0])) is None:
            return stock()
        agrees = _agree(_best_class, partial(original, manager), len(scores))
        return _run("nnunet_labels", agrees, _best_class, scores, stock)

    return label


@contextmanager
def taken_over() -> Iterator[None]:
    def replace(owner: Any, name: str, make: Callable[..., Any]) -> None:
        if original := getattr(owner, name, None):
            setattr(owner, name, wraps(original)(make(original)))
            undo.callback(setattr, owner, name, original)

    def resampling(module: ModuleType) -> None:
        replace(module, "resample_data_or_seg", _resampling_in_place_of)

    def labels(module: ModuleType) -> None:
        manager = getattr(module, "LabelManager", None)
        replace(manager, "convert_probabilities_to_segmentation", _labelling_in_place_of)

    with (
        ExitStack() as undo,
        once_imported(_RESAMPLING, resampling),
        once_imported(_LABELS, labels),
    ):
        yield
