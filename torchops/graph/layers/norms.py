"""Batch, instance and group norm."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from torchops._native import ops
from torchops._operands import is_channels_last
from torchops.graph import nodes
from torchops.graph.layers.registry import is_plain, layer_of, node_of
from torchops.graph.nodes import Node


def _norm(
    input: Any,
    affine: Sequence[Any],
    running: Sequence[Any],
    sets: tuple[Any, bool, float],
    momentum: float | None,
    keeps_format: bool = True,
) -> Node | None:
    """Without a number of groups, each channel is one."""
    if not (node := node_of(input)):
        return None
    batch, channels, *size = node.shape
    groups, across_batch, eps = sets[0] or channels, *sets[1:]
    if not all(
        t is None or (is_plain(t, node.dtype) and t.shape == (channels,))
        for t in (*affine, *running)
    ):
        return None
    tracks = [t is not None and not t.requires_grad for t in running]
    if not (all(tracks) or (momentum is not None and running[0] is running[1] is None)):
        return None
    count = size[0] * size[1] * size[2] * (batch if across_batch else 1)
    if groups < 1 or channels % groups or not eps > 0 or (momentum is not None and count < 2):
        return None
    return nodes.Norm(
        node,
        node.last and keeps_format,
        affine,
        running,
        (groups, across_batch or momentum is None, eps),
        momentum,
    )


@layer_of(F.batch_norm)
def _batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Node | None:
    running = running_mean, running_var
    return _norm(input, (weight, bias), running, (None, True, eps), momentum if training else None)


@layer_of(F.instance_norm)
def _instance_norm(
    input: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Node | None:
    running, rate = (running_mean, running_var), momentum if use_input_stats else None
    return _norm(input, (weight, bias), running, (None, False, eps), rate, keeps_format=False)


@layer_of(F.group_norm)
def _group_norm(
    input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Node | None:
    return _our_norm(input, num_groups, weight, bias, eps, False)


@layer_of(ops._fusable_norm.default)
def _our_norm(
    input: Any, groups: int, weight: Any, bias: Any, eps: float, across_batch: bool
) -> Node | None:
    return _norm(input, (weight, bias), (None, None), (groups or -1, across_batch, eps), 0.0)


def norm_output(*args: Any) -> Tensor:
    """Of our raw op, for a graph that leaves its statistics unused."""
    return ops.volume_norm.default(*args)[0]


@layer_of(norm_output)
def _our_raw_norm(
    input: Any, weight: Any, bias: Any, mean: Any, _: Any, *options: Any
) -> Node | None:
    groups, across_batch, eps, last = options
    if mean is not None or is_channels_last(input) != last:
        return None
    return _our_norm(input, groups, weight, bias, eps, across_batch)
