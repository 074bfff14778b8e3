"""The FFT product and convolution in plain PyTorch."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def _on_complex(product: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    if a.is_complex():
        return product(a, b)
    return torch.view_as_real(product(torch.complex(*a.unbind(-1)), torch.complex(*b.unbind(-1))))


def fft_product(a: Tensor, b: Tensor) -> Tensor:
    return _on_complex(torch.matmul, a, b)


def spectral_product(input: Tensor, weight: Tensor) -> Tensor:
    if weight.dim() < input.dim():
        return _on_complex(torch.mul, input, weight)
    return _on_complex(lambda x, w: (x[:, :, None] * w).sum(1), input, weight)


def fft_conv(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Tensor:
    rank = weight.dim() - 2
    if padding in ("same", "full", "causal"):
        spacings = [dilation] * rank if isinstance(dilation, int) else dilation
        widths: list[int] = []
        for size, spacing in zip(weight.shape[2:], spacings, strict=True):
            spare = (size - 1) * spacing
            ends = {"same": (spare // 2, spare - spare // 2), "full": (spare, spare)}
            widths[:0] = ends.get(str(padding), (spare, 0))
        input, padding = F.pad(input, widths), 0
    convolve = (F.conv1d, F.conv2d, F.conv3d)[rank - 1]
    return convolve(input, weight, bias, stride, padding, dilation, groups)
