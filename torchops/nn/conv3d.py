"""3D convolutions as modules."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from torchops.ops.conv3d import algorithm_number, conv3d, conv_transpose3d


class _WithAlgorithm(nn.Module):
    def __init__(
        self, *args: Any, device: Any = None, algorithm: str = "auto", **kwargs: Any
    ) -> None:
        algorithm_number(f"nn.{type(self).__name__}", algorithm)
        if device is not None:  # named here because nn.utils.skip_init looks for it
            kwargs["device"] = device
        super().__init__(*args, **kwargs)
        self.algorithm = algorithm

    def extra_repr(self) -> str:
        chosen = "" if self.algorithm == "auto" else f", algorithm={self.algorithm!r}"
        return super().extra_repr() + chosen


class Conv3d(_WithAlgorithm, nn.Conv3d):
    """``torch.nn.Conv3d``, with one more keyword, `algorithm`. See `torchops.conv3d`."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding: Any = self.padding
        if self.padding_mode != "zeros":
            input = F.pad(input, self._reversed_padding_repeated_twice, mode=self.padding_mode)
            padding = 0
        layer = self.stride, padding, self.dilation, self.groups
        return conv3d(input, weight, bias, *layer, algorithm=self.algorithm)


class ConvTranspose3d(_WithAlgorithm, nn.ConvTranspose3d):
    """``torch.nn.ConvTranspose3d``, with one more keyword, `algorithm`.

    See `torchops.conv_transpose3d`.
    """

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        sizes: tuple[Any, ...] = self.stride, self.padding, self.kernel_size, 3, self.dilation
        extra = self._output_padding(input, output_size, *sizes)
        layer = sizes[0], sizes[1], extra, self.groups, self.dilation
        return conv_transpose3d(input, self.weight, self.bias, *layer, algorithm=self.algorithm)
