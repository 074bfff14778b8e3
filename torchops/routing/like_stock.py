"""What a call that was written for a stock layer expects beyond its values."""

from typing import Any

import torch
from torch import Tensor

from torchops._operands import is_channels_last
from torchops._wiring.autocast import autocast_dtype
from torchops._wiring.autograd import can_read
from torchops._wiring.private import base_of, conv_memory_format, log_softmax_axis


def memory_format(
    input: Tensor,
    weight: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    output_padding: Any = None,
) -> torch.memory_format | None:
    """That of PyTorch's convolution, or with `output_padding` of its transpose, on which a later
    ``view`` may rely. It depends on both operands, and on the library that PyTorch would choose."""
    steps, taps = input.stride(), weight.stride()
    if len(steps) not in (4, 5) or len(taps) != 5:  # under a compiler, which has not checked yet
        return None
    if steps[-4] > steps[-1] and taps[1] > taps[4]:
        return torch.contiguous_format
    input = input if input.dim() == 5 else input[None]
    if torch.compiler.is_exporting():  # which hides oneDNN, so that any answer is "contiguous"
        last = any(is_channels_last(t) and t.shape[1] > 1 for t in (input, weight))
        return torch.channels_last_3d if last else torch.contiguous_format
    if dtype := autocast_dtype(input):
        input, weight = (
            t.new_empty_strided(t.shape, t.stride(), dtype=dtype) for t in (input, weight)
        )
    if isinstance(padding, str):
        padding = [size * max(dilation) for size in weight.shape[2:]]  # any that fits will do
    transposed = output_padding is not None
    layer = stride, padding, dilation, transposed, output_padding or (0, 0, 0), groups
    if torch.compiler.is_dynamo_compiling():  # which cannot ask, but drops an unused result
        last = is_channels_last(torch.convolution(input.detach(), weight.detach(), None, *layer))
        return torch.channels_last_3d if last else torch.contiguous_format
    return conv_memory_format(input, weight, *layer)


def batch_norm_puts_channels_last(input: Tensor) -> bool:
    """It goes by which format is dense, and takes contiguous for a tensor that is both."""
    dense_last = input.is_contiguous(memory_format=torch.channels_last_3d)
    return not input.is_contiguous() and (dense_last or is_channels_last(input))


def are_normalised(log_probs: Tensor) -> bool:
    return bool(log_probs.detach().exp().sum(-1).sub_(1).abs_().lt(1e-5).all())


def comes_from_log_softmax(log_probs: Tensor) -> bool:
    """Normalising such scores again changes neither the loss nor any gradient before the
    log-softmax. But the gradient is then softmax minus posterior, as PyTorch's is, and so keeps the
    digits that the log-softmax's backward pass would cancel."""
    if not can_read(log_probs) or log_probs.is_leaf:
        return False
    base = base_of(log_probs)
    axis = log_softmax_axis(base)
    if axis is None or base.element_size() < 4 or log_probs.dim() == 0:
        return False
    if (base.size(axis), base.stride(axis)) != (log_probs.size(-1), log_probs.stride(-1)):
        return False
    return are_normalised(log_probs)  # autograd does not see an edit through `.data`
