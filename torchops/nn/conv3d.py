"""3D convolutions as modules."""

from typing import TYPE_CHECKING, Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchops._arguments import PerAxis
from torchops._wiring.reasons import declined
from torchops.nn._layer import Layer
from torchops.ops.conv3d import conv3d, conv_transpose3d
from torchops.ops.conv3d.arguments import Algorithm, Padding, algorithm_number
from torchops.routing import like_stock, rules

PaddingMode = Literal["zeros", "reflect", "replicate", "circular"]


class _Convolution(Layer):
    if TYPE_CHECKING:  # TorchScript would read these
        algorithm: Algorithm
        stride: tuple[int, ...]
        dilation: tuple[int, ...]
        groups: int

    def _set_up(self, algorithm: Algorithm, *arguments: Any) -> None:
        algorithm_number(f"nn.{type(self).__name__}", algorithm)
        super().__init__(*arguments)
        self.algorithm = algorithm

    def _goes_to_pytorch(
        self, input: Tensor, weight: Tensor, bias: Tensor | None, padding: Any, extra: Any = None
    ) -> bool:
        if not self._swapped:
            return declined("conv3d", rules.any_layer(input, weight))
        layer = self.stride, padding, self.dilation, self.groups, extra
        return declined("conv3d", rules.stock_convolution(input, weight, bias, *layer))

    def extra_repr(self) -> str:
        chosen = "" if self.algorithm == "auto" else f", algorithm={self.algorithm!r}"
        return super().extra_repr() + chosen


class Conv3d(_Convolution, nn.Conv3d):
    """``torch.nn.Conv3d``, with one more keyword, `algorithm`. See `torchops.conv3d`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: PaddingMode = "zeros",
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        *,
        algorithm: Algorithm = "auto",
    ) -> None:
        shape = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        self._set_up(algorithm, *shape, bias, padding_mode, device, dtype)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.padding_mode == "zeros":
            if not torch.jit.is_scripting():
                if not self._goes_to_pytorch(input, weight, bias, self.padding):
                    return self._natively(input, weight, bias, self.padding)
            return F.conv3d(
                input, weight, bias, self.stride, self.padding, self.dilation, self.groups
            )
        input = F.pad(input, self._reversed_padding_repeated_twice, mode=self.padding_mode)
        if not torch.jit.is_scripting():
            if not self._goes_to_pytorch(input, weight, bias, (0, 0, 0)):
                return self._natively(input, weight, bias, (0, 0, 0))
        return F.conv3d(input, weight, bias, self.stride, 0, self.dilation, self.groups)

    def _natively(self, input: Tensor, weight: Tensor, bias: Tensor | None, padding: Any) -> Tensor:
        layer = self.stride, padding, self.dilation, self.groups
        layout = like_stock.memory_format(input, weight, *layer) if self._swapped else None
        return conv3d(input, weight, bias, *layer, algorithm=self.algorithm, memory_format=layout)


class ConvTranspose3d(_Convolution, nn.ConvTranspose3d):
    """``torch.nn.ConvTranspose3d``, with one more keyword, `algorithm`.

    See `torchops.conv_transpose3d`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: PerAxis = 1,
        padding_mode: Literal["zeros"] = "zeros",
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        *,
        algorithm: Algorithm = "auto",
    ) -> None:
        shape = in_channels, out_channels, kernel_size, stride, padding, output_padding, groups
        self._set_up(algorithm, *shape, bias, dilation, padding_mode, device, dtype)

    if TYPE_CHECKING:
        padding: tuple[int, ...]

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if not torch.jit.is_scripting():
            call = None if output_size is None else self._fx_call(input, output_size)
            if call is not None:
                return call
        if self.padding_mode != "zeros":
            raise ValueError("Only `zeros` padding mode is supported for ConvTranspose3d")
        weight, stride, dilation = self.weight, list(self.stride), list(self.dilation)
        padding, kernel = list(self.padding), list(self.kernel_size)
        extra = self._output_padding(input, output_size, stride, padding, kernel, 3, dilation)
        if not torch.jit.is_scripting():
            if not self._goes_to_pytorch(input, weight, self.bias, self.padding, extra):
                return self._natively(input, weight, extra)
        return F.conv_transpose3d(
            input, weight, self.bias, stride, padding, extra, self.groups, dilation
        )

    def _natively(self, input: Tensor, weight: Tensor, extra: list[int]) -> Tensor:
        layer: Any = self.stride, self.padding, extra, self.groups, self.dilation
        geometry = self.stride, self.padding, self.dilation, self.groups, extra
        layout = like_stock.memory_format(input, weight, *geometry) if self._swapped else None
        return conv_transpose3d(
            input, weight, self.bias, *layer, algorithm=self.algorithm, memory_format=layout
        )
