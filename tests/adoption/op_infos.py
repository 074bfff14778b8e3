"""Runs PyTorch's own samples of the ops that are taken over, and their gradients, with and without
`enable`. It is a program of its own, since importing them changes global settings."""

import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves

import torchops
from torchops.routing import volume_rules

FUNCTIONS = """conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d batch_norm
instance_norm group_norm max_pool3d interpolate upsample_nearest gelu prelu ctc_loss"""
NAMES = {"native_batch_norm", "_native_batch_norm_legit", "native_group_norm"}
NAMES |= {f"nn.functional.{name}" for name in FUNCTIONS.split()}
MODULES = """LSTM LSTMCell CTCLoss Conv3d ConvTranspose3d LazyConv3d BatchNorm3d InstanceNorm3d
GroupNorm MaxPool3d PReLU GELU"""
# In float32, PyTorch's own CTC gradient is over 1e-4 off.
TOLERANCES = {torch.float64: 1e-10, torch.float32: 2e-4}


def outcome(call, operands):
    """The results and gradients, or the error."""
    torch.manual_seed(0)
    try:
        results = [t for t in tree_leaves(call()) if isinstance(t, torch.Tensor)]
    except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
        return type(error), str(error)
    inputs = [t for t in tree_leaves(operands()) if getattr(t, "requires_grad", False)]
    outputs = [t for t in results if t.requires_grad]
    if inputs and outputs:
        grads = [torch.randn(t.shape, dtype=t.dtype) for t in outputs]
        try:
            results += torch.autograd.grad(outputs, inputs, grads, materialize_grads=True)
        except NotImplementedError as error:
            return type(error), str(error)
    return [t.detach().clone() for t in results]


def compare(label, call, operands, dtype):
    state = [
        t
        for t in tree_leaves(operands())
        if isinstance(t, torch.Tensor)
        and not torch.nn.parameter.is_lazy(t)
        and not t.requires_grad
        and t.is_contiguous()
    ]
    before, outcomes = [t.clone() for t in state], []
    for switch in torchops.disable, torchops.enable:
        switch()
        outcomes.append((outcome(call, operands), [t.clone() for t in state]))
        for tensor, saved in zip(state, before, strict=True):
            tensor.copy_(saved)
    (expected, _), (found, _) = outcomes
    if isinstance(expected, tuple) or isinstance(found, tuple):
        assert found == expected, (label, found, expected)
        return
    tolerance = dict.fromkeys(("rtol", "atol"), TOLERANCES[dtype])
    for ours, theirs in zip(*map(tree_leaves, outcomes[::-1]), strict=True):
        scale = theirs.nan_to_num(0, 0, 0).abs().max().clamp(min=1) if theirs.numel() else 1
        torch.testing.assert_close(
            ours / scale,
            theirs / scale,
            **tolerance,
            equal_nan=True,
            msg=lambda text: f"{label}: {text}",
        )
    assert found[0].stride() == expected[0].stride(), label


def compare_function(info, sample, dtype):
    operands = sample.input, sample.args, sample.kwargs
    compare(
        f"{info.name} {sample.summary()}",
        lambda: info(sample.input, *sample.args, **sample.kwargs),
        lambda: operands,
        dtype,
    )


def compare_module(info, sample, dtype, training):
    made, given = sample.constructor_input, sample.forward_input
    layer = info.module_cls(*made.args, **made.kwargs).to(dtype).train(training)
    layer(*given.args, **given.kwargs)  # a lazy one takes its shape
    compare(
        f"{layer} {sample.desc}",
        lambda: layer(*given.args, **given.kwargs),
        lambda: (given.args, given.kwargs, layer.state_dict(keep_vars=True)),
        dtype,
    )


def main():
    warnings.simplefilter("ignore")
    volume_rules.FEWEST_VOLUME_ELEMENTS = 0
    with torchops.explain() as report:
        for dtype in TOLERANCES:
            for info in (info for info in op_db if info.name in NAMES):
                samples = [*info.reference_inputs("cpu", dtype, requires_grad=True)]
                if info.error_inputs_func:
                    samples += [error.sample_input for error in info.error_inputs("cpu")]
                for sample in samples:
                    compare_function(info, sample, dtype)
            for info in (info for info in module_db if info.module_cls.__name__ in MODULES.split()):
                for training in False, True:
                    options = {
                        "device": "cpu",
                        "dtype": dtype,
                        "requires_grad": True,
                        "training": training,
                    }
                    for sample in info.module_inputs_func(info, **options):
                        compare_module(info, sample, dtype, training)
    print(*sorted({call.op for call in report.calls if call.ran == "torchops"}))


if __name__ == "__main__":
    main()
