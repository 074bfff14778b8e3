"""Instance, group and batch norm in plain PyTorch."""

import torch
from torch import Tensor


def _sets(input: Tensor, groups: int) -> Tensor:
    wide = input.to(torch.promote_types(input.dtype, torch.float32))
    return wide.unflatten(1, (groups, input.shape[1] // groups))


def _moments(x: Tensor, across_batch: bool) -> tuple[Tensor, Tensor]:
    axes = [0, 2, 3, 4, 5] if across_batch else [2, 3, 4, 5]
    mean = x.mean(axes, keepdim=True)
    variance = (x - mean).square().mean(axes, keepdim=True)
    # An overflow would give a scale of 0, and so results that look sound.
    return mean, variance + 0 * variance.detach()


def factors(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    groups: int,
    across_batch: bool,
    eps: float,
) -> Tensor:
    """Each plane's mean, slope and bias, as (3, N, C)."""
    x = _sets(input, groups)
    mean, variance = (
        t[..., 0, 0, 0].expand(x.shape[:3]).flatten(1) for t in _moments(x, across_batch)
    )
    slope = (variance + eps).rsqrt() * (1 if weight is None else weight)
    constant = torch.zeros_like(mean) + (0 if bias is None else bias)
    return torch.stack([mean, slope, constant]).to(x.dtype)


def with_statistics(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    groups: int,
    across_batch: bool,
    eps: float,
) -> tuple[Tensor, Tensor]:
    """The output, and each set's mean and biased variance as (2, sets)."""
    x = _sets(input, groups)
    if mean is None or variance is None:
        mean, variance = _moments(x, across_batch)
    else:
        mean, variance = (t.detach().to(x.dtype).reshape(-1, 1, 1, 1, 1) for t in (mean, variance))
    output = ((x - mean) * (variance + eps).rsqrt()).flatten(1, 2)
    if weight is not None:
        output = output * weight[:, None, None, None]
    if bias is not None:
        output = output + bias[:, None, None, None]
    return output.to(input.dtype), torch.stack(
        [mean.flatten(), variance.flatten()]
    ).detach().double()


def volume_norm(
    input: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    across_batch: bool = False,
    mean: Tensor | None = None,
    variance: Tensor | None = None,
) -> Tensor:
    return with_statistics(input, weight, bias, mean, variance, groups, across_batch, eps)[0]
