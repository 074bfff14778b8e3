"""What ``FlopCounterMode`` counts for our ops: the same as for their stock counterparts, however
few multiplications Winograd or the FFT need."""

import math
from typing import Any

from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from torchops._native import ops
from torchops.ops.lstm.call import GradientCall, LayerCall


def _convolution(output: Tensor, weight: Tensor) -> int:
    return 2 * output.numel() * math.prod(weight.shape[1:])


def _weight_gradient(input: Tensor, output: Tensor, kernel: Any) -> int:
    """PyTorch counts this one as if there were no groups."""
    return 2 * output.numel() * input.shape[1] * math.prod(kernel)


@register_flop_formula(ops.conv3d, get_raw=True)
def _conv3d(input: Tensor, weight: Tensor, *_: Any, out_val: Tensor) -> int:
    return _convolution(out_val, weight)


@register_flop_formula(ops.conv3d_input, get_raw=True)
def _conv3d_input(grad_output: Tensor, weight: Tensor, *_: Any, out_val: Tensor) -> int:
    return _convolution(grad_output, weight)


@register_flop_formula(ops.conv3d_weight, get_raw=True)
def _conv3d_weight(input: Tensor, grad_output: Tensor, *_: Any, out_val: Tensor) -> int:
    is_bias_sum = input.shape[1] == 1 and not any(input.stride()[2:]) and out_val[0].numel() == 1
    return 0 if is_bias_sum else _weight_gradient(input, grad_output, out_val.shape[2:])


@register_flop_formula([ops.fft_conv, ops.fft_conv_forward], get_raw=True)
def _fft_conv(input: Tensor, weight: Tensor, *_: Any, out_val: Any) -> int:
    return _convolution(out_val if isinstance(out_val, Tensor) else out_val[0], weight)


@register_flop_formula(ops.fft_conv_backward, get_raw=True)
def _fft_conv_backward(
    grad: Tensor, input: Tensor, weight: Tensor, *rest: Any, out_val: Any
) -> int:
    _, for_input, for_weight = rest[:3]
    of_weight = _weight_gradient(input, grad, weight.shape[2:])
    return for_input * _convolution(grad, weight) + for_weight * of_weight


def _products(layer: LayerCall, *names: str) -> int:
    """With these weights of each direction."""
    weights = [getattr(layer, name + way) for name in names for way in ("", "_reverse")]
    return 2 * layer.rows * sum(w.numel() for w in weights if w is not None)


@register_flop_formula([ops.lstm_layer, ops.lstm_layer_forward], get_raw=True)
def _lstm(*args: Any, out_val: Any) -> int:
    layer = LayerCall.sized(args)
    return _products(layer, "weight_ih", "weight_hh", "weight_hr")


@register_flop_formula(ops.lstm_layer_backward, get_raw=True)
def _lstm_backward(*args: Any, out_val: Any) -> int:
    """A weight is used once to pass the gradient on, and once for its own."""
    _, _, layer, wanted = GradientCall.of(args)
    names = [LayerCall._fields[index] for index in wanted]
    passed_on = ["weight_hh", "weight_hr", *["weight_ih"] * ("input" in names)]
    own = [name for name in ("weight_ih", "weight_hh", "weight_hr") if name in names]
    return _products(layer, *passed_on, *own)
