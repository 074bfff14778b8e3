"""Convolution by FFT as modules."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from torchops.nn._layer import Layer
from torchops.nn.conv3d import PaddingMode
from torchops.ops.fft_conv import fft_conv
from torchops.ops.fft_conv.arguments import METHODS, Ints, Method, NamedPadding, padding_ends
from torchops.routing import rules


class _FFTConv(Layer, _ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints | NamedPadding = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: PaddingMode = "zeros",
        device: Any = None,
        dtype: Any = None,
        *,
        method: Method = "auto",
    ) -> None:
        if method not in METHODS:
            name = type(self).__name__
            raise ValueError(f"torchops.nn.{name}: method must be one of {METHODS}, got {method!r}")
        named = isinstance(padding, str)  # torch.nn knows only two of the names
        shape: Any = in_channels, out_channels, kernel_size, stride, 0 if named else padding
        options: Any = dilation, groups, bias, padding_mode, device, dtype
        super().__init__(*shape, *options)
        if isinstance(padding, str):
            padding_ends(padding, self.kernel_size, self.stride, self.dilation)  # checks it
            self.padding = padding
        self.method = method

    def _unpadded(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        raise NotImplementedError

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not torch.jit.is_scripting():
            if not rules.any_layer(input, weight):
                return self._natively(input, weight, bias)
        mode = "constant" if self.padding_mode == "zeros" else self.padding_mode
        widths = self._reversed_padding_repeated_twice
        if not torch.jit.is_scripting():
            widths = self._widths()
        padded = F.pad(input, widths, mode)
        return self._unpadded(padded, weight, bias)

    def __prepare_scriptable__(self) -> nn.Module:
        self._reversed_padding_repeated_twice = self._widths()
        return self

    def _widths(self) -> list[int]:
        """The padding as ``F.pad`` takes it."""
        ends = padding_ends(self.padding, self.kernel_size, self.stride, self.dilation)
        return [end[d] for d in reversed(range(len(self.stride))) for end in ends]

    def _natively(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding: Any = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._widths(), self.padding_mode), 0
        return fft_conv(
            input,
            weight,
            bias,
            self.stride,
            padding,
            self.dilation,
            self.groups,
            method=self.method,
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, method={self.method!r}"


class FFTConv1d(_FFTConv, nn.Conv1d):
    """A drop-in for ``torch.nn.Conv1d`` with long kernels. See `torchops.fft_conv`."""

    def _unpadded(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return F.conv1d(input, weight, bias, self.stride, 0, self.dilation, self.groups)


class FFTConv2d(_FFTConv, nn.Conv2d):
    """A drop-in for ``torch.nn.Conv2d`` with large kernels. See `torchops.fft_conv`."""

    def _unpadded(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return F.conv2d(input, weight, bias, self.stride, 0, self.dilation, self.groups)


class FFTConv3d(_FFTConv, nn.Conv3d):
    """A drop-in for ``torch.nn.Conv3d`` with large kernels. See `torchops.fft_conv`."""

    def _unpadded(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return F.conv3d(input, weight, bias, self.stride, 0, self.dilation, self.groups)
