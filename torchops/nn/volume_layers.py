"""The layers between convolutions. They run natively on large volumes on the CPU, and otherwise as
their parents."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.fx import Proxy

from torchops.nn._layer import Layer
from torchops.routing import volume_calls as ours


class GroupNorm(Layer, nn.GroupNorm):
    """``torch.nn.GroupNorm``. See `torchops.volume_norm`."""

    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            output = ours.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)
            if output is not None:
                return output
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class InstanceNorm3d(Layer, nn.InstanceNorm3d):
    """``torch.nn.InstanceNorm3d``. Unless it was swapped in, it keeps the memory format."""

    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            if not isinstance(input, Proxy):
                return super().forward(input)
            call = self._fx_call(input) if self.track_running_stats and self.training else None
            if call is not None:
                return call
        elif input.dim() not in (4, 5):
            raise ValueError("expected 4D or 5D input")
        volumes = input.reshape(-1, input.size(-4), input.size(-3), input.size(-2), input.size(-1))
        return self._apply_instance_norm(volumes).view_as(input)

    def _apply_instance_norm(self, input: Tensor) -> Tensor:
        mean, variance, weight, bias = self.running_mean, self.running_var, self.weight, self.bias
        measures = self.training or not self.track_running_stats
        momentum = 0.0 if self.momentum is None else self.momentum
        if not torch.jit.is_scripting():
            layer = mean, variance, weight, bias, measures, momentum, self.eps
            output = ours.instance_norm(input, *layer, keeps_format=not self._swapped)
            if output is not None:
                return output
        return F.instance_norm(input, mean, variance, weight, bias, measures, momentum, self.eps)


class BatchNorm3d(Layer, nn.BatchNorm3d):
    """``torch.nn.BatchNorm3d``. See `torchops.volume_norm`."""

    def _check_input_dim(self, input: Tensor) -> None:
        if not torch.jit.is_scripting():
            if not isinstance(input, Proxy):
                super()._check_input_dim(input)
        elif input.dim() != 5:
            raise ValueError("expected 5D input")

    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            call = self._fx_call(input) if self.training else None
            if call is not None:
                return call
        self._check_input_dim(input)
        momentum = 0.0 if self.momentum is None else self.momentum
        if self.training and self.track_running_stats:
            if self.num_batches_tracked is not None:
                self.num_batches_tracked.add_(1)
                if self.momentum is None:  # the plain average of all batches
                    momentum = 1.0 / float(self.num_batches_tracked)
        uses_running = self.track_running_stats or not self.training
        mean = self.running_mean if uses_running else None
        variance = self.running_var if uses_running else None
        measures = self.training or (mean is None and variance is None)
        weight, bias = self.weight, self.bias
        if not torch.jit.is_scripting():
            layer = mean, variance, weight, bias, measures, momentum, self.eps
            output = ours.batch_norm(input, *layer)
            if output is not None:
                return output
        return F.batch_norm(input, mean, variance, weight, bias, measures, momentum, self.eps)


class MaxPool3d(Layer, nn.MaxPool3d):
    """``torch.nn.MaxPool3d``. See `torchops.max_pool3d`."""

    def forward(self, input: Tensor):
        """TorchScript infers the result's type from `return_indices`."""
        if not torch.jit.is_scripting():
            window = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
            output = ours.max_pool3d(input, *window, self.return_indices)
            if output is not None:
                return output
        return F.max_pool3d(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
            ceil_mode=self.ceil_mode,
            return_indices=self.return_indices,
        )


class Upsample(Layer, nn.Upsample):
    """``torch.nn.Upsample``. See `torchops.upsample3d`."""

    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            rule = self.mode, self.align_corners, self.recompute_scale_factor
            output = ours.interpolate(input, self.size, self.scale_factor, *rule)
            if output is not None:
                return output
        return F.interpolate(
            input,
            self.size,
            self.scale_factor,
            self.mode,
            self.align_corners,
            recompute_scale_factor=self.recompute_scale_factor,
        )


class PReLU(Layer, nn.PReLU):
    """``torch.nn.PReLU``. See `torchops.prelu`."""

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        if not torch.jit.is_scripting():
            output = ours.prelu(input, weight)
            if output is not None:
                return output
        return F.prelu(input, weight)


class GELU(Layer, nn.GELU):
    """``torch.nn.GELU``. See `torchops.gelu`."""

    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            output = ours.gelu(input, approximate=self.approximate)
            if output is not None:
                return output
        return F.gelu(input, approximate=self.approximate)
